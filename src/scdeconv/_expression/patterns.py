"""Patterns that many genes share, and the genes to learn them from."""

import numpy as np

_STRENGTH = 1.2  # times the most that noise gives
_SPARE, _STEPS = 8, 4


def guide_genes(means: np.ndarray, most: int) -> np.ndarray:
    """Return the places of the most expressed genes."""
    return np.argsort(-means)[: min(most, np.count_nonzero(means))]


def strong_patterns(residuals: np.ndarray, df: int, most: int) -> np.ndarray:
    """Return orthonormal samples x the principal components that noise cannot explain, with `df` free samples."""
    most, total = min(most, min(residuals.shape) - 1), np.einsum("sg,sg->", residuals, residuals, dtype=float)
    if most < 1 or total < 1e-4 * residuals.size:
        return np.empty((len(residuals), 0))
    # A few steps of subspace iteration find the strong components, and the others are not wanted.
    residuals = residuals.astype(np.float32, copy=False)
    loadings = np.random.default_rng(0).standard_normal((most + _SPARE, residuals.shape[1]), np.float32)
    for _ in range(_STEPS):
        basis = np.linalg.qr(residuals @ loadings.T)[0]
        loadings = basis.T @ residuals
    squares, axes = (each[..., -most:] for each in np.linalg.eigh((loadings @ loadings.T).astype(float)))
    noise = max(total - squares.sum(), 1e-4 * total) / (df - most)
    # The first component of pure noise is this much above the others (Marchenko and Pastur).
    edge = (1 + np.sqrt(df / residuals.shape[1])) ** 2
    return basis @ axes[:, squares > _STRENGTH * edge * noise]
