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
def best_correlations(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    profiles: np.ndarray,
    label_of: np.ndarray,
    products: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write each row's best label, and in `scores` that correlation and its lead over the other labels' best.

    The columns of `profiles` have mean 0 and length 1, so a row's own mean drops out and its zeros cost nothing.
    `products` is room for one value a profile. A constant row scores NaN.
    """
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
