"""Kernels for the statistics of groups of cells, which add up across chunks."""

import numpy as np

from scdeconv._core.jit import kernel


@kernel
def sum_by_group(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
    running: np.ndarray,
    totals: np.ndarray,
    keys: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Write each row's total, and the sum and sum of squares of each (group, gene) that occurs.

    The two are the parts of a complex number, which one instruction adds. `rows` are in order of their `groups`, so
    that `running` (a zero for each gene) serves one group at a time and stays in the cache. A key is group x genes +
    gene. Returns the number of keys; `keys` needs room for one more.
    """
    n_keys = np.uint64(0)
    for i in range(len(rows)):
        row, total = rows[i], 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value = np.float64(data[at])
            running[indices[at]] += complex(value, value * value)
            total += value
        totals[row] = total
        if i + 1 == len(rows) or groups[i + 1] != groups[i]:
            for gene in range(len(running)):  # every gene is written, and overwritten if empty: no branch
                keys[n_keys], sums[n_keys] = groups[i] * len(running) + gene, running[gene]
                n_keys += np.uint64(running[gene].real > 0)
                running[gene] = 0
    return int(n_keys)


@kernel
def pick_entries(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    groups: np.ndarray,
    slot_of: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Write the slot and value of each non-zero entry whose (group, gene) has a slot, and where each row's end."""
    n_picked = np.uint64(0)
    for row in range(len(groups)):
        wanted = slot_of[groups[row]]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            slot = wanted[indices[at]]
            slots[n_picked], values[n_picked] = slot, data[at]  # overwritten if unwanted: cheaper than a branch
            n_picked += np.uint64((slot >= 0) & (data[at] > 0))
        ends[row] = n_picked


@kernel
def bin_entries(slots: np.ndarray, values: np.ndarray, axes: np.ndarray, bins: np.ndarray) -> None:
    """Add values to their slots' histograms, whose bins each hold a count, a least and a greatest value.

    A row of `axes` has a slot's lower edge, its bins per unit, the number of its last bin, and its first in `bins`.
    """
    for i in range(len(slots)):
        slot, value = np.uint32(slots[i]), np.float64(values[i])
        step = min(max((value - axes[slot, 0]) * axes[slot, 1] + 1, 0.0), axes[slot, 2])
        at = np.uint64(np.int64(step) + np.int64(axes[slot, 3]))
        bins[at, 0] += 1
        bins[at, 1], bins[at, 2] = min(bins[at, 1], value), max(bins[at, 2], value)
