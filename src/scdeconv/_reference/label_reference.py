"""The profiles that cells are compared with, the genes that tell them apart, and the markers that check a label."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import GeneMap, collapse, match_genes
from scdeconv._matrix import select_matrix
from scdeconv._measurement import Scale, to_linear
from scdeconv._messages import InputError, listed, warn
from scdeconv._model.markers import Contrasts
from scdeconv._reference.cells import is_aggregated
from scdeconv._reference.groups import resolve_groups
from scdeconv._reference.summarise import summarise
from scdeconv._signature import is_signature

TOTAL = 1e4
_FEWEST_GENES = 10
_NEIGHBOURS = 8
_GENES_IN_ALL = 2000  # the budget that is shared out among the comparisons; many pick the same genes
Markers = Mapping[str, Iterable[str]]
_MARKERS_A_LABEL = 3
_CELL_NOISE = 0.3  # in 10,000: a smaller difference does not show in single cells


class LabelGenes(NamedTuple):
    """The genes to correlate on, and the profiles' logs of them."""

    names: np.ndarray
    logs: np.ndarray
    #: For each of the cells' genes, its position among these or -1, and whether the profiles have it at all.
    position: np.ndarray
    is_shared: np.ndarray


def read_profiles(
    reference: AnnData, groupby: str, scale: Scale, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Return linear profiles, their labels and their `var`. Cells and samples are averaged by label and tissue."""
    if is_signature(reference):
        values = to_linear(reference.X[:], str(reference.uns["scale"]))
    elif is_aggregated(reference):
        values = np.asarray(reference.layers["mean"])
    else:
        groups, matrix = resolve_groups(reference, groupby, donor_key=None), select_matrix(reference, scale=scale)
        summary = summarise(reference.obs, matrix, groups, n_jobs=n_jobs)
        return summary.layers["mean"], summary.obs["cell_type"], summary.var
    return values, reference.obs["cell_type"].astype(str).to_numpy(dtype=object), reference.var


def choose_label_genes(
    profiles: np.ndarray,
    label_of: np.ndarray,
    profiles_var: pd.DataFrame,
    cells_var: pd.DataFrame,
    genes: Iterable[str] | None,
    gene_map: GeneMap | None,
) -> LabelGenes:
    """Match the profiles' genes to the cells', and keep `genes` or those that tell the profiles apart."""
    match = match_genes(profiles_var, cells_var, gene_map=gene_map)
    shared = collapse(profiles, match.reference, len(match.names), "sum")
    known = np.flatnonzero(np.isfinite(shared).all(axis=0))
    logs = np.log1p(shared[:, known] * (TOTAL / np.maximum(shared[:, known].sum(axis=1, keepdims=True), 1e-300)))
    logs = logs.astype(np.float32)
    chosen = informative_genes(logs, label_of) if genes is None else pd.Index(match.names[known]).isin(list(genes))
    if chosen.sum() < _FEWEST_GENES:
        raise InputError(
            f"Only {chosen.sum()} shared genes tell the profiles apart, and a correlation needs {_FEWEST_GENES}. "
            "Use a reference with more genes, or name more of its genes in genes=."
        )
    position = pd.Index(known[chosen]).get_indexer(match.bulk)
    return LabelGenes(match.names[known[chosen]], logs[:, chosen], position, np.isin(match.bulk, known))


def informative_genes(logs: np.ndarray, label_of: np.ndarray) -> np.ndarray:
    """Mark the genes by which each profile most exceeds the average, and each of the profiles most like it."""
    n_profiles = len(logs)
    n_neighbours = min(_NEIGHBOURS, n_profiles - 1)
    n_top = int(np.clip(_GENES_IN_ALL // (n_profiles * (n_neighbours + 1)), 10, 100))
    if logs.shape[1] <= 2 * n_top:
        return np.ones(logs.shape[1], dtype=bool)
    standard = standardise(logs)
    likeness = standard @ standard.T
    likeness[label_of[:, None] == label_of] = -np.inf
    neighbours = np.argsort(-likeness, axis=1, kind="stable")[:, :n_neighbours]
    # Genes that no profile lacks, such as ribosomal ones, make any cell resemble every profile.
    everywhere = np.quantile(logs, 0.2, axis=0) > np.maximum(
        0.5 * logs.max(axis=0), np.quantile(logs.mean(axis=0), 0.9)
    )
    chosen = np.zeros(logs.shape[1], dtype=bool)
    for rival in chain([logs.mean(axis=0)], (logs[rows] for rows in neighbours.T)):
        excess = np.where(everywhere, 0, logs - rival)
        # By threshold, so that ties do not depend on the order of the genes.
        least = np.sort(excess, axis=1)[:, -n_top, None]  # with so many ties, quicker than a partition
        chosen |= ((excess >= least) & (excess > 0)).any(axis=0)
    return chosen


def standardise(rows: np.ndarray) -> np.ndarray:
    """Give each row mean 0 and length 1, so that products are correlations. A constant row becomes 0."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)


def given_markers(markers: Markers, labels: list[str], var: pd.DataFrame) -> pd.DataFrame:
    """Return `label`, `gene` and `column` for the user's markers."""
    if strange := [label for label in markers if str(label) not in labels]:
        raise InputError(f"markers= names {listed(strange)}, which no cell can get. Use {listed(labels, 40)}.")
    names = [var[name] for name in var.select_dtypes(exclude=["number", "bool"])] + [var.index]
    column_of = {str(gene): column for genes in names for column, gene in enumerate(genes)}
    rows = [
        (str(label), str(gene), column_of.get(str(gene), -1))
        for label, genes in markers.items()
        for gene in ([genes] if isinstance(genes, str) else genes)
    ]
    table = pd.DataFrame(rows, columns=["label", "gene", "column"]).astype({"column": np.int64})
    if len(missing := table["gene"][table["column"] < 0]):
        warn(f"These markers are not among the cells' genes, and are not checked: {listed(missing, 20)}.")
    return table[table["column"] >= 0]


def reference_markers(logs: np.ndarray, labels: np.ndarray, columns: np.ndarray, var: pd.DataFrame) -> pd.DataFrame:
    """Return `label`, `gene` and `column` for each label's best markers, from `LabelGenes.logs` of these `columns`."""
    means = np.expm1(pd.DataFrame(logs).groupby(labels, sort=False).mean())
    best = Contrasts.of(means.to_numpy(), np.full(means.shape, _CELL_NOISE)).markers(_MARKERS_A_LABEL)
    found = columns[np.concatenate(best)]
    return pd.DataFrame({"label": means.index.repeat(list(map(len, best))), "gene": var.index[found], "column": found})


def marker_table(markers: pd.DataFrame, detections: np.ndarray, n_cells: np.ndarray, n_labelled: int) -> pd.DataFrame:
    """Set each marker's detection rate in its label beside that in the others. Labels with no cell are left out."""
    own, everywhere = detections
    with np.errstate(invalid="ignore"):
        rates = {"detection": own / n_cells, "detection_elsewhere": (everywhere - own) / (n_labelled - n_cells)}
    table = markers[["label", "gene"]].astype(object).assign(n_cells=n_cells, **rates)
    return table[n_cells > 0].reset_index(drop=True).astype({"label": "category", "gene": "category"})
