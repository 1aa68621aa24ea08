"""Correlating cells with profiles, chunk by chunk, and storing their labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._matrix import Matrix, buffers
from scdeconv._matrix.decoding import as_float_csr, pick_columns, with_data
from scdeconv._messages import listed, logger
from scdeconv._reference.label_reference import TOTAL, LabelGenes, standardise


def assign_labels(
    matrix: Matrix,
    shared: LabelGenes,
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
    from scdeconv._core.rows import best_correlations

    # Only the chosen genes and the markers are taken from a chunk, which are a small part of it.
    columns = pd.Index(np.union1d(np.flatnonzero(shared.position >= 0), marker_columns))
    slot_of, chosen = columns.get_indexer(np.arange(matrix.shape[1])), np.flatnonzero(shared.position[columns] >= 0)
    to_chosen = _indicator(chosen, shared.position[columns[chosen]], len(columns))
    to_markers = _indicator(slot_of[marker_columns], np.arange(len(marker_columns)), len(columns))
    profiles = _rank(as_float_csr(shared.logs)).toarray() if ranked else shared.logs
    profiles = np.ascontiguousarray(standardise(profiles.astype(np.float64)).T, dtype=np.float32)

    def label_chunk(chunk: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        picked = pick_columns(chunk, np.zeros(chunk.shape[0], dtype=np.int64), slot_of=slot_of[None].astype(np.int32))
        values, totals = picked @ to_chosen, chunk @ shared.is_shared.astype(np.float32)
        factors = np.repeat(TOTAL / np.maximum(totals, 1e-30), np.diff(values.indptr))
        values = _rank(values) if ranked else with_data(values, np.log1p(values.data * factors, dtype=np.float32))
        codes, scores = best_correlations(buffers(values), profiles, label_of)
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
