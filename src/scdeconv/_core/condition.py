"""The condition number of the top genes, for every number of them."""

import numpy as np

STEP = 500
_LEAST_STEPS = 20
# A Gram matrix squares the condition number; up to here that leaves seven digits or more.
_GRAM_LIMIT = 2e4


def search(values: np.ndarray, step: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return numbers of genes and the 2-norm condition number of `values[:size]` (ranked genes x arrays) at each.

    The sizes are the multiples of `step` that leave no fewer genes than arrays, and then all the genes.
    The step is 500, or smaller where that would give fewer than 20 sizes. Values must be finite.
    """
    n_genes, n_arrays = values.shape
    step = step or next((s for s in (STEP, 200, 100, 50, 20, 10, 5, 2) if s * _LEAST_STEPS <= n_genes), 1)
    sizes = np.array([size for size in range(step, n_genes, step) if size >= n_arrays] + [n_genes])
    conditions = np.empty(len(sizes))
    gram, triangle, in_triangle = np.zeros((n_arrays, n_arrays)), np.empty((0, n_arrays)), 0
    for k, (start, size) in enumerate(zip([0, *sizes], sizes, strict=False)):
        block = np.asarray(values[start:size], dtype=np.float64)
        gram += block.T @ block
        least, greatest = np.linalg.eigvalsh(gram)[[0, -1]]
        if least * _GRAM_LIMIT**2 > greatest:
            conditions[k] = np.sqrt(greatest / least)
        else:
            stacked = np.vstack([triangle, values[in_triangle:size]])
            triangle, in_triangle = np.asarray(np.linalg.qr(stacked, mode="r")), size
            conditions[k] = np.linalg.cond(triangle)
    return sizes, conditions
