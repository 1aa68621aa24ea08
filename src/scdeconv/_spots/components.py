"""A signature as the model of spots takes it, and the spots' counts of its genes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._deconvolve.tumour import find_compartments
from scdeconv._genes import GeneMap, collapse, gene_symbols, match_genes
from scdeconv._matrix import buffers, wrap_csr
from scdeconv._messages import InputError, listed
from scdeconv._model.spots import type_means
from scdeconv._model.spots_parameters import SpotParameters
from scdeconv._priors import Priors
from scdeconv._signature import STANDARD_ERROR, components
from scdeconv._slots import UNKNOWN


class Components(NamedTuple):
    """A signature's types, or their states, over the genes that it shares with the spots."""

    #: The types' labels, and for each component its type among them and its state's name.
    labels: list[str]
    type_of: np.ndarray
    states: np.ndarray
    is_malignant: np.ndarray
    #: The normal components that a tumour could be taken for.
    is_kin: np.ndarray
    #: Counts per cell in the reference, or NaN.
    rna_content: np.ndarray
    genes: np.ndarray
    #: Each gene's share of a component's RNA, and the number of counts that such shares rest on.
    shares: np.ndarray
    depths: np.ndarray
    #: For each column of the spots, its position among `genes`, or -1.
    gene_of: np.ndarray
    #: How the genes were matched.
    record: dict[str, str | int]
    #: The RNA per cell to use, unless each slide's is to be learnt.
    cell_sizes: np.ndarray | None = None


def align_components(
    signature: AnnData, var: pd.DataFrame, gene_map: GeneMap | None, malignant: list[str], parameters: SpotParameters
) -> Components:
    """Match one tissue's signature with the spots' genes. A `malignant` label that it lacks is added as a type."""
    parts = components(signature)
    match = match_genes(parts.var, var, gene_map=gene_map)
    values, states = np.maximum(parts.X, 0), parts.obs["state"].to_numpy(dtype=object)
    shared = collapse(values, match.reference, len(match.names), "sum")
    if not (present := shared.any(axis=1)).all():
        raise InputError(
            f"The signature's {listed(pd.unique(states[~present]))} have none of the {len(match.names):,} "
            "genes that it shares with the spots. Build it with all genes and statistic='mean', or without those types."
        )
    expressed, totals = shared.any(axis=0), values.sum(axis=1)
    genes, shares = match.names[expressed], shared.compress(expressed, axis=1) / totals[:, None]
    gene_of = np.append(np.where(expressed, np.cumsum(expressed) - 1, -1), -1)[match.bulk].astype(np.int32)
    depths = totals * [_counts_per_unit(*pair) for pair in zip(values, parts.layers[STANDARD_ERROR], strict=True)]
    types, rna_content = parts.obs["cell_type"].to_numpy(dtype=str), parts.obs["rna_content"].to_numpy(dtype=float)
    is_kin = _find_kin(parts.obs, shares, genes, malignant) if malignant else np.zeros(len(types), dtype=bool)

    if malignant and not np.isin(types, malignant).any():
        generic = np.quantile(type_means(shares, pd.factorize(types)[0]), 0.25, axis=0, method="lower")
        generic += parameters.foreign_level / 1e6
        shares = np.vstack([shares, generic * shares.sum(axis=1).mean() / generic.sum()])
        types, states, is_kin = np.append(types, malignant), np.append(states, malignant), np.append(is_kin, False)
        rna_content, depths = np.append(rna_content, np.nan), np.append(depths, np.inf)
    labels, type_of, is_malignant = pd.unique(types).tolist(), pd.factorize(types)[0], np.isin(types, malignant)
    return Components(
        labels, type_of, states, is_malignant, is_kin, rna_content, genes, shares, depths, gene_of, match.record
    )


def narrow(gene_of: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Turn each column's place among the shared genes into its place among some of those, or -1."""
    places = np.full(gene_of.max() + 2, -1, dtype=np.int32)
    places[genes] = np.arange(len(genes))
    return places[gene_of]


def keep_genes(chunk: sparse.csr_matrix, gene_of: np.ndarray) -> sparse.csr_matrix:
    """Return spots x the genes that `gene_of` gives to columns. The columns of one gene are summed."""
    from scdeconv._model.spots_kernels import copy_entries

    counts, genes = np.empty(chunk.nnz + 1), np.empty(chunk.nnz + 1, dtype=np.int32)
    ends = copy_entries(buffers(chunk), gene_of, counts, genes)
    kept = wrap_csr(counts[: ends[-1]], genes[: ends[-1]], ends, int(gene_of.max()) + 1)
    if np.count_nonzero(gene_of >= 0) > kept.shape[1]:
        kept.sum_duplicates()
    return kept


def _find_kin(obs: pd.DataFrame, shares: np.ndarray, genes: np.ndarray, malignant: list[str]) -> np.ndarray:
    """Mask the normal components that a tumour could be taken for."""
    priors, types = Priors(), obs["cell_type"].to_numpy(dtype=str)
    if (is_malignant := np.isin(types, malignant)).all():
        raise InputError("malignant= names every type of the signature. Add its normal cells, or leave malignant= out.")
    if "lineage" in obs:
        lineages = obs["lineage"].to_numpy(dtype=object)
    else:
        lineages = priors.name_lineages(shares, gene_symbols(pd.DataFrame(index=genes)))
    is_parenchyma = find_compartments(lineages, is_malignant, priors.lineages).parenchyma[:-1]
    return (is_parenchyma | (types == UNKNOWN)) & ~is_malignant


def _counts_per_unit(means: np.ndarray, errors: np.ndarray) -> float:
    """Return the counts behind a mean of 1, as a mean of n counts has an error of mean / sqrt(n); else infinity."""
    with np.errstate(all="ignore"):
        ratios = means / errors**2
    known = np.sort(ratios[(ratios > 0) & (ratios < np.inf)])  # quicker than np.median
    return float(known[len(known) // 2]) if len(known) else np.inf
