"""Label each cell with the reference profile that it correlates with best."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._genes import GeneMap, GeneMatch, collapse, match_genes
from scdeconv._grouping import group_of
from scdeconv._matrix import Matrix, buffers, select_matrix
from scdeconv._matrix.chunks import as_float_csr, pick_columns, with_data
from scdeconv._measurement import Scale, to_linear
from scdeconv._messages import InputError, check_choice, listed, logger, warn
from scdeconv._model.markers import Contrasts
from scdeconv._reference.cells import is_aggregated, summarise
from scdeconv._reference.groups import resolve_groups
from scdeconv._signature import is_signature
from scdeconv.datasets import find_signature
from scdeconv.io import as_reference

Markers = Mapping[str, Iterable[str]]

_OBJECTS = (".h5ad", ".zarr", ".h5", ".loom", ".rds", ".rda", ".rdata")
_TOTAL = 1e4
_FEWEST_GENES = 10
_NEIGHBOURS = 8
_GENES_IN_ALL = 2000  # the budget that is shared out among the comparisons; many pick the same genes
_MARKERS_A_LABEL = 3
_CELL_NOISE = 0.3  # in 10,000: a smaller difference does not show in single cells


def label_cells(
    adata: AnnData | str | os.PathLike,
    reference: AnnData | pd.DataFrame | str | os.PathLike,
    *,
    merge: Mapping[str, str] | Mapping[str, Iterable[str]] | None = None,
    key_added: str = "cell_type",
    method: Literal["pearson", "spearman"] = "pearson",
    min_score: float = 0.2,
    genes: Iterable[str] | None = None,
    markers: Markers | None = None,
    reference_groupby: str = "cell_type",
    reference_scale: Scale = "auto",
    gene_map: GeneMap | None = None,
    layer: str | None = None,
    scale: Scale = "auto",
    n_jobs: int | None = None,
) -> AnnData | None:
    """Label each cell with the reference profile that it correlates with best.

    Cells and profiles are scaled to 10,000 over the genes that they share, and compared as `log(1 + x)` on the
    genes that tell the profiles apart.

    Parameters
    ----------
    adata
        Cells in memory, backed or on dask, or the path of an h5ad or zarr.
    reference
        A genes x types table, a signature, profiles, sorted samples or annotated cells, or the path of one;
        or a name in the catalogue. Samples and cells are averaged by label and tissue.
    merge
        Major types, as `{fine: major}` or `{major: [fine, ...]}`. Labels that it does not name stay as they are.
    key_added
        The `obs` column for the labels, and the start of the other keys.
    method
        The kind of correlation.
    min_score
        A cell whose best correlation is lower stays unassigned.
    genes
        The reference's genes to correlate on, in place of those chosen.
    markers
        Known markers to check, as `{label: [gene, ...]}`. By default, each label's three best in the reference.
    reference_groupby
        The `obs` column of labels, for a reference of samples or cells.
    reference_scale
        The scale of the reference's values.
    gene_map
        A table, GTF or platform table that maps one side's gene names to the other's.
    layer, scale, n_jobs
        How the cells are read, as for :func:`build_signature`.

    Returns
    -------
    `None`; or for a path, an AnnData whose matrices are still on disk. The file is not changed. Writes:

    `obs[key_added]`
        The label. It is missing for an unassigned cell, which signatures then leave out. Labels and scores
        from elsewhere are kept: `key_added` in their keys becomes `key_added + "_previous"`.
    `obs[key_added + "_score"]`, `obs[key_added + "_margin"]`
        The best correlation, and its lead over the best with any other label after merging.
    `uns[key_added]`
        `method`, `min_score`, `slot`, the `genes` used, and `markers`: for each label and marker, the share of
        the label's cells (`detection`) and of the other labelled cells (`detection_elsewhere`) that have it.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> sd.tl.label_cells(cells, sd.tl.build_signature(cells), key_added="found")
    >>> bool((cells.obs["found_score"] > 0.2).all())
    True
    """
    check_choice("method", method, ("pearson", "spearman"))
    cells = as_reference(adata)
    if cells.is_view and cells.isbacked:
        raise InputError("A view of a backed file cannot hold labels. Label the whole object, and subset afterwards.")
    matrix = select_matrix(cells, layer=layer, scale=scale, recover=False)  # a cell's total is scaled away below
    if not isinstance(reference, AnnData):
        is_object = isinstance(reference, str | os.PathLike) and Path(reference).suffix.lower() in _OBJECTS
        reference = as_reference(reference) if is_object else find_signature(reference, scale=reference_scale)
    profiles, fine, var = _read_profiles(reference, reference_groupby, reference_scale, n_jobs)
    major = group_of(fine, merge if merge is not None and len(merge) else None, "merge", "the reference lacks")
    label_of, labels = pd.factorize(np.array([major.get(name, name) for name in fine], dtype=object))
    if len(labels) < 2:
        raise InputError(f"The reference has one label only, {listed(labels)}. Give two or more to choose between.")
    shared = _choose_genes(profiles, label_of, match_genes(var, matrix.var, gene_map=gene_map), genes)
    if markers is None:
        checks = _reference_markers(shared, labels, matrix.var)
    else:
        checks = _given_markers(markers, list(labels), matrix.var)
    checks = checks.assign(code=pd.Index(labels).get_indexer(checks["label"]))

    codes, (score, margin), detections = _assign_labels(matrix, shared, checks, method == "spearman", min_score, n_jobs)
    sizes = np.bincount(codes[codes >= 0], minlength=len(labels))
    logger.info(
        f"Labelled {sizes.sum():,} of {matrix.shape[0]:,} cells from {matrix.slot} ({matrix.scale}), "
        f"on {len(shared.genes):,} genes. The median score is {np.median(np.nan_to_num(score)):.2f}."
    )
    if sizes.sum() < matrix.shape[0] / 2:
        warn(f"Most cells match no profile with a score of {min_score}. Check that the reference covers this tissue.")
    found = pd.Categorical.from_codes(codes, list(labels)).remove_unused_categories()
    record = {"method": method, "min_score": min_score, "slot": matrix.slot, "genes": shared.genes}
    record["markers"] = _marker_table(checks, detections, sizes)
    _store_labels(cells, key_added, {"": found, "_score": score, "_margin": margin}, record)
    return None if cells is adata else cells


class _Profiles(NamedTuple):
    """The reference's profiles, on the genes that cells are correlated on."""

    genes: np.ndarray
    logs: np.ndarray
    label_of: np.ndarray
    #: For each of the cells' genes, its position among these or -1, and whether the reference has it at all.
    position: np.ndarray
    is_shared: np.ndarray


def _read_profiles(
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


def _choose_genes(
    profiles: np.ndarray, label_of: np.ndarray, match: GeneMatch, genes: Iterable[str] | None
) -> _Profiles:
    """Of the genes that the profiles share with the cells, keep `genes` or those that tell the profiles apart."""
    shared = collapse(profiles, match.reference, len(match.names), "sum")
    known = np.flatnonzero(np.isfinite(shared).all(axis=0))
    logs = np.log1p(shared[:, known] * (_TOTAL / np.maximum(shared[:, known].sum(axis=1, keepdims=True), 1e-300)))
    logs = logs.astype(np.float32)
    chosen = _informative_genes(logs, label_of) if genes is None else pd.Index(match.names[known]).isin(list(genes))
    if chosen.sum() < _FEWEST_GENES:
        raise InputError(
            f"Only {chosen.sum()} shared genes tell the profiles apart, and a correlation needs {_FEWEST_GENES}. "
            "Use a reference with more genes, or name more of its genes in genes=."
        )
    position = pd.Index(known[chosen]).get_indexer(match.bulk)
    return _Profiles(match.names[known[chosen]], logs[:, chosen], label_of, position, np.isin(match.bulk, known))


def _informative_genes(logs: np.ndarray, label_of: np.ndarray) -> np.ndarray:
    """Mark the genes by which each profile most exceeds the average, and each of the profiles most like it."""
    n_profiles = len(logs)
    n_neighbours = min(_NEIGHBOURS, n_profiles - 1)
    n_top = int(np.clip(_GENES_IN_ALL // (n_profiles * (n_neighbours + 1)), 10, 100))
    if logs.shape[1] <= 2 * n_top:
        return np.ones(logs.shape[1], dtype=bool)
    standard = _standardise(logs)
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


def _standardise(rows: np.ndarray) -> np.ndarray:
    """Give each row mean 0 and length 1, so that products are correlations. A constant row becomes 0."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)


def _given_markers(markers: Markers, labels: list[str], var: pd.DataFrame) -> pd.DataFrame:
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


def _reference_markers(shared: _Profiles, labels: np.ndarray, var: pd.DataFrame) -> pd.DataFrame:
    """Return `label`, `gene` and `column` for each label's best markers."""
    columns = np.unique(shared.position, return_index=True)[1][-len(shared.genes) :]
    means = np.expm1(pd.DataFrame(shared.logs).groupby(labels[shared.label_of], sort=False).mean())
    best = Contrasts.of(means.to_numpy(), np.full(means.shape, _CELL_NOISE)).markers(_MARKERS_A_LABEL)
    found = columns[np.concatenate(best)]
    return pd.DataFrame({"label": means.index.repeat(list(map(len, best))), "gene": var.index[found], "column": found})


def _marker_table(markers: pd.DataFrame, detections: np.ndarray, sizes: np.ndarray) -> pd.DataFrame:
    """Set each marker's detection rate in its label beside that in the others. Labels with no cell are left out."""
    (own, everywhere), n_cells = detections, sizes[markers["code"]]
    with np.errstate(invalid="ignore"):
        rates = {"detection": own / n_cells, "detection_elsewhere": (everywhere - own) / (sizes.sum() - n_cells)}
    table = markers[["label", "gene"]].astype(object).assign(n_cells=n_cells, **rates)
    return table[n_cells > 0].reset_index(drop=True).astype({"label": "category", "gene": "category"})


def _assign_labels(
    matrix: Matrix, shared: _Profiles, markers: pd.DataFrame, ranked: bool, min_score: float, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the label of each cell's best profile, or -1; its score and margin; and the markers' detections.

    Those count the cells that have each marker, among those with its label and among all with any label.
    """
    from scdeconv._core.rows import best_correlations

    marker_columns, marker_labels = markers["column"].to_numpy(), markers["code"].to_numpy()
    # Only the chosen genes and the markers are taken from a chunk, which are a small part of it.
    columns = pd.Index(np.union1d(np.flatnonzero(shared.position >= 0), marker_columns))
    slot_of, chosen = columns.get_indexer(np.arange(matrix.shape[1])), np.flatnonzero(shared.position[columns] >= 0)
    to_chosen = _indicator(chosen, shared.position[columns[chosen]], len(columns))
    to_markers = _indicator(slot_of[marker_columns], np.arange(len(marker_columns)), len(columns))
    profiles = _rank(as_float_csr(shared.logs)).toarray() if ranked else shared.logs
    profiles = np.ascontiguousarray(_standardise(profiles.astype(np.float64)).T, dtype=np.float32)

    def label_chunk(chunk: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        picked = pick_columns(chunk, np.zeros(chunk.shape[0], dtype=np.int64), slot_of=slot_of[None].astype(np.int32))
        values, totals = picked @ to_chosen, chunk @ shared.is_shared.astype(np.float32)
        factors = np.repeat(_TOTAL / np.maximum(totals, 1e-30), np.diff(values.indptr))
        values = _rank(values) if ranked else with_data(values, np.log1p(values.data * factors, dtype=np.float32))
        codes, scores = best_correlations(buffers(values), profiles, shared.label_of)
        codes[~(scores[0] >= min_score)] = -1
        cell, marker = (picked @ to_markers).nonzero()
        masks = codes[cell] == marker_labels[marker], codes[cell] >= 0
        return codes, scores, np.stack([np.bincount(marker[mask], minlength=len(marker_labels)) for mask in masks])

    codes, scores = np.empty(matrix.shape[0], dtype=np.int64), np.empty((2, matrix.shape[0]))
    detections = np.zeros((2, len(marker_labels)))
    for rows, part in matrix.map(label_chunk, n_jobs=n_jobs, label="Labelling cells"):
        codes[rows], scores[:, rows] = part[:2]
        detections += part[2]
    return codes, scores, detections


def _indicator(rows: np.ndarray, columns: np.ndarray, n_rows: int) -> sparse.csr_matrix:
    shape = n_rows, columns.max(initial=-1) + 1
    return sparse.csr_matrix((np.ones(len(rows), dtype=np.float32), (rows, columns)), shape=shape)


def _rank(values: sparse.csr_matrix) -> sparse.csr_matrix:
    """Rank each row's positive values, ties sharing their mean, less the rank of the zeros so that those stay 0."""
    lengths = np.diff(values.indptr)
    row_of = np.repeat(np.arange(len(lengths)), lengths)
    # Positive floats sort as their bits do.
    keys = (row_of << 32) | values.data.astype(np.float32).view(np.int32)
    _, tie_of, ties = np.unique(keys, return_inverse=True, return_counts=True)
    among_positive = (np.cumsum(ties) - (ties - 1) / 2)[tie_of] - values.indptr[row_of]
    return with_data(values, (among_positive + (values.shape[1] - lengths[row_of] - 1) / 2).astype(np.float32))


def _store_labels(cells: AnnData, key: str, written: dict[str, Any], record: dict[str, Any]) -> None:
    """Write columns under `key` and their suffixes. What is there moves aside, unless it is an earlier run's."""
    earlier = cells.uns.get(key)
    checksums = earlier.get("checksums") if isinstance(earlier, Mapping) else None
    there = {part: cells.obs[key + part] for part in written if key + part in cells.obs}
    foreign = [part for part in there if checksums is None or checksums.get(f"obs{part}") != _checksum(there[part])]
    aside = f"{key}_previous"
    while aside in cells.uns or any(aside + part in cells.obs for part in written):
        aside += "_previous"
    if foreign:
        logger.info(
            f"What was in obs {listed(key + p for p in foreign)} is now in {listed(aside + p for p in foreign)}."
        )
    cells.obs = cells.obs.assign(
        **{aside + part: there[part] for part in foreign}, **{key + p: v for p, v in written.items()}
    )
    if earlier is not None and checksums is None:
        cells.uns[aside] = earlier
    if "" in foreign and f"{key}_colors" in cells.uns:
        cells.uns[f"{aside}_colors"] = cells.uns.pop(f"{key}_colors")
    sums = {f"obs{part}": _checksum(cells.obs[key + part]) for part in written}
    cells.uns[key] = record | {"checksums": sums}


def _checksum(column: pd.Series) -> str:
    hashes = pd.util.hash_pandas_object(column, index=False).to_numpy().view(np.int64)
    return str(hashes @ np.arange(1, len(column) + 1))
