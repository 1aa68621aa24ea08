"""Kernels that look at the rows of a CSR chunk one by one."""

import numpy as np

from scdeconv._core.jit import kernel

_MOST_DIVISIONS = 24


@kernel
def scan_rows(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, seen_in: np.ndarray) -> int:
    """Return 0 for a sound chunk, 1 for a repeated column, 2 for a column out of range, 3 for a bad value.

    `indices` is unsigned. `seen_in` is zeros, one for each column.
    """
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
