"""One slide in three passes: sum its genes, learn from a sample of its spots, and fit them all."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from scdeconv._matrix import Matrix, buffers, wrap_csr
from scdeconv._model import spots as model
from scdeconv._model.spots_parameters import SpotParameters
from scdeconv._model.spots_variation import match_reference, pool_neighbours
from scdeconv._spots.components import Components, keep_genes, narrow
from scdeconv._spots.tumour import settle_tumour

MEASURES = ("n_counts", "n_genes", "correlation", "unexplained", "converged")


class SlideFit(NamedTuple):
    """What was estimated for one slide."""

    #: Spots x components: the counts that each accounts for. The last column is normal cells that the reference lacks.
    rna: np.ndarray
    #: Spots x `MEASURES`.
    measures: np.ndarray
    #: The relative RNA per cell of each column of `rna`.
    cell_sizes: np.ndarray
    #: The fitted genes' names, factors and weights, and the slide's row of `uns[key]["slides"]`.
    genes: tuple[np.ndarray, np.ndarray, np.ndarray]
    summary: dict[str, float]


def fit_slide(
    matrix: Matrix, positions: np.ndarray | None, known: Components, parameters: SpotParameters, n_jobs: int | None
) -> SlideFit | None:
    """Fit the spots of one slide, if it has any counts. Memory beyond the chunks in flight is spots x components."""
    from scdeconv._model.spots_kernels import sum_excess

    totals, sums = _sum_counts(matrix, known.gene_of, n_jobs)
    if not sums.any():
        return None
    sampled = _choose_sample(totals, parameters, parameters.tumour_sample if known.is_malignant.any() else 1)
    columns = matrix.take(sampled, n_jobs=n_jobs)
    sample = keep_genes(columns, known.gene_of)

    smooth = model.smooth_profiles(known.shares, known.depths, known.type_of, parameters)
    genes, weights = model.choose_genes(smooth, known.type_of, sums, parameters)
    gene_of, fitted_of = known.gene_of, narrow(known.gene_of, genes)
    learnt = model.learn_mixture(keep_genes(columns, fitted_of), smooth[:, genes], weights, known.type_of, parameters)
    unscaled = _over_all_genes(learnt, smooth, genes)
    # Every shared gene gets the factor that matches its sum, to count each component's RNA on this platform.
    expected = unscaled * (sums * totals[sampled].sum() / totals.sum() / (learnt.amounts.sum(axis=0) @ unscaled))
    mixture, per_amount = learnt.mixture, np.append(expected[:-1].sum(axis=1), 0)  # the background is no cell's

    def fit_chunk(chunk: sparse.csr_matrix, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, limits = keep_genes(chunk, fitted_of), (parameters.unexplained_fold, parameters.unexplained_margin)
        amounts, converged = model.fit_spots(counts, mixture, parameters)
        amounts *= (counts @ weights)[:, None]
        excess = sum_excess(buffers(chunk), gene_of, expected, model.with_usual_background(amounts, mixture), *limits)
        n_counts, correlation = _correlate(counts, amounts, mixture.normalised()[0])
        measures = n_counts, np.diff(counts.indptr), correlation, excess / np.maximum(totals, 1e-100), converged
        return amounts * per_amount, np.column_stack(measures)

    rna, measures = np.empty((len(totals), len(expected))), np.empty((len(totals), len(MEASURES)))
    for rows, found in matrix.map(fit_chunk, totals, n_jobs=n_jobs, label="Fitting spots"):
        rna[rows], measures[rows] = found

    factor_sd = np.sqrt(np.average(np.log(learnt.factors) ** 2, weights=weights))
    summary = {"platform_gap": learnt.gap, "factor_sd": factor_sd, "background": mixture.usual[-1]}
    amounts = model.with_usual_background(learnt.amounts, mixture)
    summary |= match_reference(sample, amounts, expected, unscaled, parameters)
    if known.is_malignant.any():
        summary["aneuploidy"] = settle_tumour(rna, matrix, sample, sampled, known, learnt.gap, parameters, n_jobs)
    summary["fits_reference"] = _fits_reference(summary, parameters)
    sizes = _cell_sizes(rna[sampled], known, learnt.gap, parameters)
    if positions is not None and not parameters.max_types:
        pool_neighbours(rna, measures[:, 0], positions, sampled, parameters, n_jobs)
    return SlideFit(rna, measures, sizes, (known.genes[genes], learnt.factors, weights), summary)


def _over_all_genes(learnt: model.Learnt, smooth: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Return the profiles and the background over all shared genes: without factors, and for an amount of 1."""
    normalised, totals = learnt.mixture.normalised()
    profiles = np.vstack([smooth, np.zeros(smooth.shape[1])])
    profiles /= totals[:, None]
    profiles[:, genes] = normalised / learnt.factors
    return profiles


def _sum_counts(matrix: Matrix, gene_of: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts of the shared genes by spot and by gene."""
    from scdeconv._model.spots_kernels import add_counts

    shared, totals, sums = gene_of >= 0, np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
    # Minute differences between genes break ties between spots, so that their order does not choose the sample.
    weights = shared * (1 + gene_of * 2.0**-32)
    for rows, (by_spot, by_column) in matrix.map(lambda chunk: add_counts(buffers(chunk), weights), n_jobs=n_jobs):
        totals[rows] = by_spot
        sums += by_column
    return totals, np.bincount(gene_of[shared], sums[shared])


def _choose_sample(totals: np.ndarray, parameters: SpotParameters, times: int) -> np.ndarray:
    """Choose spots evenly from the poorest to the richest. Nearly empty ones, as on bare glass, are seldom taken."""
    order = np.argsort(totals, kind="stable")[np.count_nonzero(totals == 0) :]
    typical = np.average(totals, weights=totals)
    n_spots = times * max(parameters.sampled_spots, int(parameters.sampled_counts / typical))
    if len(order) <= n_spots:
        return order
    ends = np.cumsum(np.minimum(totals[order], typical / 4))
    return order[np.unique(np.searchsorted(ends, (np.arange(n_spots) + 0.5) / n_spots * ends[-1]))]


def _correlate(counts: sparse.csr_matrix, amounts: np.ndarray, profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each spot's total, and Pearson's r of its counts with `amounts @ profiles`, with neither made dense."""
    ones = np.ones(counts.shape[1])
    centred, totals = profiles - profiles.mean(axis=1, keepdims=True), counts @ ones
    own = wrap_csr(counts.data**2, counts.indices, counts.indptr, len(ones)) @ ones - totals**2 / len(ones)
    spreads = own * ((amounts @ (centred @ centred.T)) * amounts).sum(axis=1)
    return totals, ((counts @ centred.T) * amounts).sum(axis=1) / np.sqrt(np.where(spreads > 0, spreads, np.nan))


def _cell_sizes(rna: np.ndarray, known: Components, gap: float, parameters: SpotParameters) -> np.ndarray:
    """Trust the reference's RNA per cell as far as the slide is of its platform, and learn the rest from `rna`."""
    if known.cell_sizes is not None:  # normal cells that the reference lacks are as large as the tumour's
        return np.append(known.cell_sizes, known.cell_sizes[known.is_malignant.argmax()])
    counted = known.rna_content * known.shares.sum(axis=1)
    trust = 1 - gap if (counted > 0).all() else 0
    prior = counted**trust / np.exp(np.log(counted**trust).mean())
    prior, type_of = np.append(prior, 1), np.append(known.type_of, len(known.labels))
    cells = rna / prior @ np.eye(type_of.max() + 1)[type_of]
    return prior * model.learn_cell_sizes(cells, (1 - trust) * parameters.size_variance, parameters)[type_of]


def _fits_reference(summary: dict[str, float], parameters: SpotParameters) -> bool:
    """Tell whether a slide is of the reference's tissue. A tumour's own genes are foreign to any reference."""
    strain = max(
        summary["foreign_genes"] / parameters.most_foreign_genes,
        summary["factor_sd"] / parameters.most_factor_sd,
        summary["background"] / parameters.most_background,
    )
    follows = summary["explained_variation"] >= parameters.least_explained * strain
    return strain <= 1 or follows or summary.get("aneuploidy", 0) != 0
