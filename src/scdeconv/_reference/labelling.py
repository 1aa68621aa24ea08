"""Correlating cells with profiles, chunk by chunk, and storing their labels."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._matrix import Matrix, buffers
from scdeconv._matrix.decoding import as_float_csr, pick_columns, with_data
from scdeconv._messages import listed, logger
from scdeconv._reference.label_reference import TOTAL, SharedGenes, standardise


def assign_labels(
    matrix: Matrix,
    shared: SharedGenes,
    label_of: np.ndarray,
    marker_columns: np.ndarray,
    marker_labels: np.ndarray,
    *,
    ranked: bool,
    min_score: float,
    n_jobs: int | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the label of each cell's best profile, or -1; its score and margin; and the markers' detections.

    Those count the cells that have each marker, among those with its label and among all with any label.
    """
    columns = pd.Index(np.union1d(np.flatnonzero(shared.position >= 0), marker_columns))
    chosen = np.flatnonzero(shared.position[columns] >= 0)
    profiles = _rank(as_float_csr(shared.logs)).toarray() if ranked else shared.logs
    label_chunk = partial(
        _label_chunk,
        is_shared=shared.is_shared.astype(np.float32),
        slot_of=columns.get_indexer(np.arange(matrix.shape[1]))[None].astype(np.int32),
        to_chosen=_indicator(chosen, shared.position[columns[chosen]], len(columns)),
        profiles=np.ascontiguousarray(standardise(profiles.astype(np.float64)).T, dtype=np.float32),
        label_of=label_of,
        to_markers=_indicator(columns.get_indexer(marker_columns), np.arange(len(marker_columns)), len(columns)),
        ranked=ranked,
    )
    codes, scores = np.empty(matrix.shape[0], dtype=np.int64), np.empty((2, matrix.shape[0]))
    detections = np.zeros((2, len(marker_labels)))
    for rows, (best, own_scores, (cell, marker)) in matrix.map(label_chunk, n_jobs=n_jobs, label="Labelling cells"):
        best[~(own_scores[0] >= min_score)] = -1
        codes[rows], scores[:, rows] = best, own_scores
        for counts, cells in zip(detections, (best[cell] == marker_labels[marker], best[cell] >= 0), strict=True):
            counts += np.bincount(marker[cells], minlength=len(counts))
    return codes, scores, detections


def _label_chunk(
    chunk: sparse.csr_matrix,
    *,
    is_shared: np.ndarray,
    slot_of: np.ndarray,
    to_chosen: sparse.csr_matrix,
    profiles: np.ndarray,
    label_of: np.ndarray,
    to_markers: sparse.csr_matrix,
    ranked: bool,
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return the cells' best labels, their scores and margins, and the pairs of a cell and a marker that it has."""
    from scdeconv._core.products import best_correlations

    picked = pick_columns(chunk, np.zeros(chunk.shape[0], dtype=np.int64), slot_of=slot_of)
    values = picked @ to_chosen
    factors = (TOTAL / np.maximum(chunk @ is_shared, 1e-30)).astype(values.dtype)
    logs = np.log1p(values.data * np.repeat(factors, np.diff(values.indptr)))
    values = _rank(values) if ranked else with_data(values, logs.astype(np.float32, copy=False))
    codes, scores = np.empty(chunk.shape[0], dtype=np.int64), np.empty((2, chunk.shape[0]))
    best_correlations(*buffers(values), profiles, label_of, np.empty(len(label_of), dtype=np.float32), codes, scores)
    return codes, scores, (picked @ to_markers).nonzero()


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


def store_labels(cells: AnnData, key: str, written: dict[str, Any], record: dict[str, Any]) -> None:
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
