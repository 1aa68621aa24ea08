"""What the spread among a type's cells says about its profile."""

import numpy as np
from scipy import sparse

STATE_DISCOUNT = 1.0
UNSEEN_COUNTS = 1.0
_LEAST_CELLS = 20
_MOST_GENES = 2000
_COMMON_GENES = 1000


def typical_profiles(mean: np.ndarray, variance: np.ndarray, n_cells: np.ndarray, depth_cv: np.ndarray) -> np.ndarray:
    """Return the UMI profiles (types x genes) to expect of the same types in another experiment.

    Expression that comes from a few of the cells is a state that other samples may lack, so each mean gives way to
    the harmonic mean of a log-normal with its spread. And a gene seen in other types may just have been missed here.
    """
    square = np.maximum(mean**2, 1e-12)
    spread = (np.maximum(variance - mean, 0) + square) / square / (1 + depth_cv[:, None] ** 2)
    totals, one_count = mean.sum(axis=1, keepdims=True), 1 / n_cells[:, None]
    elsewhere = totals * (mean / np.maximum(totals, 1e-12)).mean(axis=0)
    unseen = UNSEEN_COUNTS * one_count * elsewhere / (elsewhere + one_count)
    return mean * np.clip(spread, 1, 50) ** -STATE_DISCOUNT + unseen


def common_level(profiles: np.ndarray) -> np.ndarray:
    """Return each profile's median ratio to the others, over the genes that all express.

    Unlike a sum, it does not hang on the few huge genes whose capture differs most between protocols.
    """
    shares = profiles / np.maximum(profiles.sum(axis=1, keepdims=True), 1e-12)
    genes = np.argsort(-np.quantile(shares, 0.1, axis=0), kind="stable")[: min(_COMMON_GENES, shares.shape[1] // 2 + 1)]
    logs = np.log(profiles[:, genes] + 1e-12)
    return np.exp(np.median(logs - np.median(logs, axis=0), axis=1))


def main_state(cells: sparse.csr_matrix) -> np.ndarray:
    """Return each gene's relative change for one standard deviation along the cells' first principal axis."""
    change, sums = np.zeros(cells.shape[1]), np.bincount(cells.indices, cells.data, cells.shape[1])
    if cells.shape[0] < _LEAST_CELLS:
        return change
    genes = np.flatnonzero((sums >= 5) & (sums > np.sort(sums)[-min(_MOST_GENES, len(sums))]))
    if len(genes) < _LEAST_CELLS:
        return change
    counts, sums = cells[:, genes].toarray(), sums[genes]
    depth = counts.sum(axis=1, dtype=np.float64) + 1e-9
    expected = np.outer((depth / depth.sum()).astype(counts.dtype), sums.astype(counts.dtype))
    excess = counts - expected
    residuals = np.clip(excess / np.sqrt(expected * (1 + 0.1 * expected)), -5, 5)
    residuals -= residuals.mean(axis=0)
    gram = (residuals @ residuals.T).astype(np.float64)
    scores = gram[np.argmax(gram.diagonal())]
    for _ in range(60):
        scores = gram @ (scores / (np.linalg.norm(scores) + 1e-300))
    strength = np.linalg.norm(scores) + 1e-300
    # Noise alone gives an eigenvalue at the Marchenko-Pastur edge, so only what passes it counts.
    noise = gram.diagonal().mean() * (1 + np.sqrt(len(depth) / len(genes))) ** 2
    change[genes] = scores @ excess / strength * np.sqrt(len(depth) * max(1 - noise / strength, 0)) / sums
    return change * np.copysign(1, change @ np.abs(change))
