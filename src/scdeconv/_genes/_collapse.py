"""Combine the columns that stand for one gene."""

from typing import Literal

import numpy as np

from scdeconv._messages import check_choice


def collapse(
    values: np.ndarray, positions: np.ndarray, n_genes: int, how: Literal["sum", "max", "highest_median"]
) -> np.ndarray:
    """Turn rows x columns into rows x genes, given each column's gene or -1. NaN is missing, never zero."""
    check_choice("how", how, ("sum", "max", "highest_median"))
    columns = np.flatnonzero(positions >= 0)
    genes = positions[columns]
    copies = np.bincount(genes, minlength=n_genes)
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    if not len(columns):
        return np.full((len(values), n_genes), np.nan, dtype=dtype)
    source = np.zeros(n_genes, dtype=np.intp)
    source[genes] = columns
    result = _take(values, source).astype(dtype, copy=False)
    result[:, copies == 0] = np.nan

    repeated = columns[copies[genes] > 1]
    if len(repeated) and len(values):
        repeated = repeated[np.argsort(positions[repeated])]
        block, genes = _take(values, repeated).astype(np.float64, copy=False), positions[repeated]
        starts = np.flatnonzero(np.diff(genes, prepend=-1))
        if how == "highest_median":
            combined = block[:, _best_first(block, genes)[starts]]
        else:
            combined = np.fmax.reduceat(block, starts, axis=1)
        if how == "sum":
            totals = np.add.reduceat(np.where(np.isnan(block), 0, block), starts, axis=1)
            combined = np.where(np.isnan(combined), np.nan, totals)
        result[:, genes[starts]] = combined
    return result


def _take(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Copy columns. `take` is the quicker for rows that lie together, but would first copy any other array whole."""
    return np.take(values, columns, axis=1) if values.flags.c_contiguous else values[:, columns]


def _best_first(block: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Order columns by gene, then by falling median. The values break a tie, so the columns' order never does."""
    ordered, present = np.sort(block, axis=0), (~np.isnan(block)).sum(axis=0)
    median = np.take_along_axis(ordered, np.stack([(present - 1) // 2, present // 2]), axis=0).mean(axis=0)
    mixed = np.sqrt(np.arange(2, len(block) + 2))[:, None] * block
    return np.lexsort((-np.nansum(mixed, axis=0), -np.nansum(block, axis=0), -median, genes))
