"""Patterns that many genes share, and the genes to learn them from."""

import numpy as np

_STRENGTH = 1.2  # times the most that noise gives


def guide_genes(means: np.ndarray, most: int) -> np.ndarray:
    """Return the places of the most expressed genes."""
    return np.argsort(-means)[: min(most, np.count_nonzero(means))]


def strong_patterns(residuals: np.ndarray, df: int, most: int) -> np.ndarray:
    """Return orthonormal samples x the principal components that noise cannot explain, with `df` free samples."""
    from scipy.sparse.linalg import svds

    most, total = min(most, min(residuals.shape) - 1), np.einsum("sg,sg->", residuals, residuals, dtype=float)
    if most < 1 or total < 1e-4 * residuals.size:
        return np.empty((len(residuals), 0))
    scores, singular, _ = svds(residuals.astype(np.float32), most, tol=0.01, v0=np.cos(np.arange(min(residuals.shape))))
    noise = max(total - singular @ singular, 1e-4 * total) / (df - most)
    # The first component of pure noise is this much above the others (Marchenko and Pastur).
    edge = (1 + np.sqrt(df / residuals.shape[1])) ** 2
    return scores[:, singular**2 > _STRENGTH * edge * noise].astype(float)
