"""Kernels over the rows of a CSR chunk, which they take as `_matrix.buffers` gives it."""

import numpy as np

from scdeconv._core.jit import kernel

Chunk = tuple[np.ndarray, np.ndarray, np.ndarray]

_MOST_DIVISIONS = 24


@kernel
def scan_rows(chunk: Chunk, seen_in: np.ndarray) -> int:
    """Return 0 for a sound chunk, 1 for a repeated column, 2 for a column out of range, 3 for a bad value.

    `seen_in` is zeros, one for each column.
    """
    data, indices, indptr = chunk
    n_columns, repeats = np.uint32(len(seen_in)), False
    for row in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        if start == stop:
            continue
        one = np.uint64(1)
        bad = not (data[start] >= 0) & (data[start] < np.inf)
        outside, unordered = indices[start] >= n_columns, False
        for at in range(start + one, stop):
            bad |= not (data[at] >= 0) & (data[at] < np.inf)
            outside |= indices[at] >= n_columns
            unordered |= indices[at] <= indices[at - one]
        if bad or outside:
            return 3 if bad else 2
        if unordered:
            for at in range(start, stop):
                repeats |= seen_in[indices[at]] == row + 1
                seen_in[indices[at]] = row + 1
    return 1 if repeats else 0


@kernel
def find_count_units(data: np.ndarray, indptr: np.ndarray, units: np.ndarray) -> None:
    """Write the value of one count in each row of normalised counts; leave `units` alone where there is none."""
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        smallest = np.inf
        for at in range(start, stop):
            if 0 < data[at] < smallest:
                smallest = data[at]
        # The smallest value is one count in nearly every cell, and a few counts in the rest.
        for divisions in range(1, _MOST_DIVISIONS + 1):
            unit, values, counts, n_small = smallest / divisions, 0.0, 0.0, 0
            for at in range(start, stop):
                steps = data[at] / unit
                if steps < 100:  # beyond this, logs that were saved with three decimals hide the step
                    if abs(steps - np.rint(steps)) > 0.01 + 0.003 * steps:
                        n_small = -1
                        break
                    values, counts, n_small = values + data[at], counts + np.rint(steps), n_small + 1
            if counts > 0 and 4 * n_small >= stop - start:
                units[row] = values / counts
                break


@kernel
def sum_by_group(
    chunk: Chunk,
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
    data, indices, indptr = chunk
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
    chunk: Chunk, groups: np.ndarray, slot_of: np.ndarray, slots: np.ndarray, values: np.ndarray, ends: np.ndarray
) -> None:
    """Write the slot and value of each non-zero entry whose (group, gene) has a slot, and where each row's end."""
    data, indices, indptr = chunk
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


@kernel
def add_rows(chunk: Chunk, rows: np.ndarray, targets: np.ndarray, times: np.ndarray, sums: np.ndarray) -> None:
    """Add row `rows[i]` to `sums[targets[i]]`, `times[i]` times."""
    data, indices, indptr = chunk
    for i in range(len(rows)):
        target, weight = sums[targets[i]], times[i]
        for at in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
            target[indices[at]] += weight * data[at]


@kernel
def best_correlations(chunk: Chunk, profiles: np.ndarray, label_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best label; and that correlation, and its lead over the best of the other labels.

    The columns of `profiles` have mean 0 and length 1, so a row's own mean drops out and its zeros cost nothing.
    A constant row scores NaN.
    """
    data, indices, indptr = chunk
    labels, scores = np.empty(len(indptr) - 1, np.int64), np.empty((2, len(indptr) - 1))
    products = np.empty(len(label_of), np.float32)
    n_genes, n_profiles = profiles.shape
    for row in range(len(labels)):
        start, stop = indptr[row], indptr[row + 1]
        rest, products[:] = stop - (stop - start) % 4, 0
        for at in range(start, rest, 4):  # four genes for each trip through `products`
            a, b, c, d = data[at], data[at + 1], data[at + 2], data[at + 3]
            pa, pb = profiles[indices[at]], profiles[indices[at + 1]]
            pc, pd = profiles[indices[at + 2]], profiles[indices[at + 3]]
            for k in range(n_profiles):
                products[k] += a * pa[k] + b * pb[k] + c * pc[k] + d * pd[k]
        for at in range(rest, stop):
            a, pa = data[at], profiles[indices[at]]
            for k in range(n_profiles):
                products[k] += a * pa[k]
        total, squares = 0.0, 0.0
        for at in range(start, stop):
            total += np.float64(data[at])
            squares += np.float64(data[at]) ** 2
        spread = squares - total * total / n_genes
        length = np.sqrt(spread) if spread > 1e-9 * squares else np.nan
        best, second, label = -np.inf, -np.inf, -1
        for k in range(n_profiles):
            if products[k] > best:
                best, second, label = products[k], second if label_of[k] == label else best, label_of[k]
            elif products[k] > second and label_of[k] != label:
                second = products[k]
        labels[row], scores[0, row], scores[1, row] = label, best / length, (best - second) / length
    return labels, scores
