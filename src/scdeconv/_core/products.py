"""Kernels that multiply a CSR chunk: into sums of cells, and into correlations with profiles."""

import numpy as np

from scdeconv._core.jit import kernel


@kernel
def add_rows(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    times: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add row `rows[i]` to `sums[targets[i]]`, `times[i]` times."""
    for i in range(len(rows)):
        target, weight = sums[targets[i]], times[i]
        for at in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
            target[indices[at]] += weight * data[at]


@kernel
def correlate_rows(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, profiles: np.ndarray, scores: np.ndarray
) -> None:
    """Write into `scores` (zeros) each row's correlation with each column of `profiles`; NaN for a constant row.

    The columns have mean 0 and length 1, so a row's own mean drops out and its zeros cost nothing.
    """
    n_genes, n_profiles = profiles.shape
    for row in range(len(indptr) - 1):
        start, stop, out = indptr[row], indptr[row + 1], scores[row]
        rest = stop - (stop - start) % 4
        for at in range(start, rest, 4):  # four genes for each trip through `out`
            a, b, c, d = data[at], data[at + 1], data[at + 2], data[at + 3]
            pa, pb = profiles[indices[at]], profiles[indices[at + 1]]
            pc, pd = profiles[indices[at + 2]], profiles[indices[at + 3]]
            for k in range(n_profiles):
                out[k] += a * pa[k] + b * pb[k] + c * pc[k] + d * pd[k]
        for at in range(rest, stop):
            a, pa = data[at], profiles[indices[at]]
            for k in range(n_profiles):
                out[k] += a * pa[k]
        total, squares = 0.0, 0.0
        for at in range(start, stop):
            total += np.float64(data[at])
            squares += np.float64(data[at]) ** 2
        spread = squares - total * total / n_genes
        factor = np.float32(1 / np.sqrt(spread) if spread > 1e-9 * squares else np.nan)
        for k in range(n_profiles):
            out[k] *= factor
