"""A signature as the model of spots takes it, and the spots' counts of its genes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._genes import GeneMap, collapse, match_genes
from scdeconv._matrix import buffers, wrap_csr
from scdeconv._messages import InputError, listed
from scdeconv._signature import STANDARD_ERROR, components


@dataclass(frozen=True)
class Components:
    """A signature's types, or their states, over the genes that it shares with the spots."""

    #: The types' labels, and for each component its type among them and its state's name.
    labels: list[str]
    type_of: np.ndarray
    states: np.ndarray
    is_malignant: np.ndarray
    #: The normal components that a tumour could be taken for.
    is_kin: np.ndarray
    #: As the signature has them, if it does.
    lineages: np.ndarray | None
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


def align_components(signature: AnnData, var: pd.DataFrame, gene_map: GeneMap | None) -> Components:
    """Match the genes of one tissue's signature with those of the spots, and keep the ones that it expresses."""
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
    gene_of = np.append(np.where(expressed, np.cumsum(expressed) - 1, -1), -1)[match.bulk]
    depths = totals * [_counts_per_unit(*pair) for pair in zip(values, parts.layers[STANDARD_ERROR], strict=True)]
    type_of, labels = pd.factorize(parts.obs["cell_type"].to_numpy(dtype=object))
    return Components(
        labels=list(map(str, labels)),
        type_of=type_of,
        states=states,
        is_malignant=np.zeros(len(type_of), dtype=bool),
        is_kin=np.zeros(len(type_of), dtype=bool),
        lineages=parts.obs["lineage"].to_numpy(dtype=object) if "lineage" in parts.obs else None,
        rna_content=parts.obs["rna_content"].to_numpy(dtype=float),
        genes=match.names[expressed],
        shares=shared.compress(expressed, axis=1) / totals[:, None],
        depths=depths,
        gene_of=gene_of.astype(np.int32),
        record=match.record,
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


def _counts_per_unit(means: np.ndarray, errors: np.ndarray) -> float:
    """Return the counts behind a mean of 1, as a mean of n counts has an error of mean / sqrt(n); else infinity."""
    with np.errstate(all="ignore"):
        ratios = means / errors**2
    known = np.sort(ratios[(ratios > 0) & (ratios < np.inf)])  # quicker than np.median
    return float(known[len(known) // 2]) if len(known) else np.inf
