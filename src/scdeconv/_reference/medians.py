"""Exact medians of each group and gene, from histograms that close in on them."""

from functools import partial

import numpy as np

from scdeconv._matrix import Matrix
from scdeconv._matrix.chunks import pick_columns

_BINS_IN_ALL = 8_000_000
_FEWEST_BINS, _MOST_BINS = 8, 2048


def exact_medians(
    matrix: Matrix, group_of: np.ndarray, detected: np.ndarray, mean: np.ndarray, sd: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return groups x genes, given the number of cells that detect each gene, and its mean and deviation.

    Only a gene found in half of a group's cells can have a median above zero, and it lies within one deviation of
    the mean. Each pass bins that range, until the middle value is a bin's least or greatest: for counts, at once.
    """
    sizes, medians = np.bincount(group_of, minlength=len(mean)), np.zeros(mean.shape)
    group, gene = np.nonzero((2 * detected >= sizes[:, None]) & (detected > 0))
    n_cells, n_values = sizes[group], detected[group, gene].astype(np.int64)
    # The two middle ranks among the non-zero values. A negative rank is one of the zeros.
    ranks = np.stack([(n_cells - 1) // 2, n_cells // 2]) - (n_cells - n_values)
    low, high = np.maximum(mean - sd, 0)[group, gene], (mean + sd)[group, gene]
    n_bins = high - low + 2 if matrix.is_counts else n_values
    while len(group):
        n_bins = np.clip(n_bins, _FEWEST_BINS, np.clip(_BINS_IN_ALL // len(group), _FEWEST_BINS, _MOST_BINS))
        slot_of = np.full(mean.shape, -1, dtype=np.int32)
        slot_of[group, gene] = np.arange(len(group))
        starts, (counts, least, most) = _histograms(matrix, group_of, slot_of, low, high, n_bins.astype(int), n_jobs)
        running = np.cumsum(counts)
        positions = (running - counts)[starts] + np.maximum(ranks, 0)
        bins = np.searchsorted(running, positions, side="right")
        is_first, is_last = positions == (running - counts)[bins], positions == running[bins] - 1
        medians[group, gene] = np.where(ranks < 0, 0, np.where(is_first, least[bins], most[bins])).mean(axis=0)
        open_ = ~(is_first | is_last | (least[bins] == most[bins])).all(axis=0)
        bins = bins[0, open_]  # where the two ranks are in two bins, both are known
        group, gene, ranks, low, high = group[open_], gene[open_], ranks[:, open_], least[bins], most[bins]
        n_bins = 16 * counts[bins]
    return medians


def _histograms(
    matrix: Matrix,
    group_of: np.ndarray,
    slot_of: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    n_bins: np.ndarray,
    n_jobs: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each slot's first bin, and every bin's count, least and greatest value. Two more bins take the tails."""
    from scdeconv._core.rows import bin_entries

    starts = np.cumsum(n_bins + 2) - n_bins - 2
    axes = np.column_stack([low, (n_bins - 0.5) / np.where(high > low, high - low, 1), n_bins + 1, starts])
    bins = np.tile([0, np.inf, 0], ((n_bins + 2).sum(), 1))
    rows = slot_of.max(axis=1)[group_of] >= 0
    pick = partial(pick_columns, slot_of=slot_of)
    for _, picked in matrix[rows].map(pick, group_of[rows], n_jobs=n_jobs, label="Finding medians"):
        bin_entries(picked.indices, picked.data, axes, bins)
    return starts, bins.T
