"""A tumour on a slide. The fit finds what is not stroma, and copy number tells which of that is malignant."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._genes import gene_loci, gene_symbols
from scdeconv._matrix import Matrix
from scdeconv._model import spots as model
from scdeconv._model.aneuploidy import Baseline, arm_dosage, diploid_baseline, residuals
from scdeconv._model.profiles import per_million
from scdeconv._model.spots_parameters import SpotParameters
from scdeconv._model.spots_variation import split_regions
from scdeconv._spots.components import Components, keep_genes, narrow


def settle_tumour(
    rna: np.ndarray,
    matrix: Matrix,
    sample: sparse.csr_matrix,
    sampled: np.ndarray,
    known: Components,
    gap: float,
    parameters: SpotParameters,
    n_jobs: int | None,
) -> float:
    """Share out the RNA of the malignant types and their kin anew, in place, where copy number shows a tumour.

    One spot has too few counts for that, so it is measured in regions of like spots, of which each spot is a mixture.
    Return the aneuploidy: the SD between arms in the clearest region, 0 if none is clear, or NaN if none can be.
    """
    if (baseline := _baseline(known, parameters)) is None:
        return np.nan
    regions = split_regions(sample, parameters)
    counts, by_region = regions @ sample, regions @ rna[sampled]
    doses, aneuploidy = _tumour_doses(counts, baseline, parameters)
    if aneuploidy == 0:
        return 0.0
    malignant = np.flatnonzero(known.is_malignant)
    normal = np.flatnonzero(known.is_kin) if known.is_kin.any() else np.array([len(known.type_of)])
    by_region /= by_region.sum(axis=1, keepdims=True) + 1e-300
    parenchyma = by_region[:, np.append(malignant, normal)].sum(axis=1) + 1e-9
    # The region with most tumour is taken to have no normal parenchyma.
    missed = np.clip(doses * parenchyma[doses.argmax()], 0, parenchyma) - by_region[:, malignant].sum(axis=1)
    if np.isfinite(known.rna_content[malignant]).all():
        missed *= gap  # a reference's own tumour cells, on its own platform, say more than copy number does
    usual = rna[sampled].mean(axis=0) + 1e-9

    for rows, (shares, _) in _mix_regions(matrix, counts, known.gene_of, parameters, n_jobs):
        block, mix = rna[rows], shares[:, :-1] + 1e-9
        fitted, total = block[:, malignant].sum(axis=1), block[:, np.append(malignant, normal)].sum(axis=1)
        settled = np.clip(fitted + total * (mix @ missed) / (mix @ parenchyma), 0, total)
        for columns, amount in ((malignant, settled), (normal, total - settled)):
            portions = block[:, columns] + 1e-3 * usual[columns]
            block[:, columns] = portions * (amount / portions.sum(axis=1))[:, None]
        rna[rows] = block
    return aneuploidy


def _baseline(known: Components, parameters: SpotParameters) -> Baseline | None:
    if (loci := gene_loci(gene_symbols(pd.DataFrame(index=known.genes)))) is None:
        return None
    normal = model.type_means(known.shares, known.type_of)[np.unique(known.type_of[~known.is_malignant])]
    return diploid_baseline(normal * per_million(normal)[:, None], loci.arm, loci.traits, parameters.copy_number_floor)


def _tumour_doses(counts: np.ndarray, baseline: Baseline, parameters: SpotParameters) -> tuple[np.ndarray, float]:
    """Return each region's share of tumour, against that of the most aneuploid one, and the SD of that one's arms."""
    levels = (counts[:, baseline.genes] + 0.5) * per_million(counts)[:, None]
    left = residuals(np.log(levels + parameters.copy_number_floor), baseline)
    dosage = arm_dosage(left, baseline)
    beyond_normal = np.sqrt(np.fmax(dosage.variance - 2 * dosage.error - parameters.normal_arm_sd**2, 0))
    if not beyond_normal.any():
        return beyond_normal, 0.0
    top = beyond_normal.argmax()
    if not beyond_normal.all():  # a normal region shows what the platform does to the arms
        left = left - left[(dosage.variance + 2 * dosage.error).argmin()]
    together, apart = (arm_dosage(left + sign * left[top], baseline).variance for sign in (1, -1))
    # A little tumour shows as a trace of the same gains and losses, and another clone as large ones of its own.
    alike = (together - apart) / max(together[top], 1e-9)
    return np.maximum(alike, beyond_normal / beyond_normal[top]), float(np.sqrt(dosage.variance[top]))


def _mix_regions(
    matrix: Matrix, counts: np.ndarray, gene_of: np.ndarray, parameters: SpotParameters, n_jobs: int | None
) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """Yield the rows of each chunk, and the fit of its spots as mixtures of the regions, whose `counts` are given."""
    regions, depths = np.arange(len(counts)), counts.sum(axis=1)
    profiles = model.smooth_profiles(counts / depths[:, None] + 1e-12, depths, regions, parameters)
    genes, weights = model.choose_genes(profiles, regions, counts.sum(axis=0), parameters)
    mixture = model.Mixture(profiles[:, genes], weights, regions, model.even_shares(regions, parameters))
    fitted_of = narrow(gene_of, genes)
    return matrix.map(lambda chunk: model.fit_spots(keep_genes(chunk, fitted_of), mixture, parameters), n_jobs=n_jobs)
