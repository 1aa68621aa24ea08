"""Quantile mapping of samples onto a reference's distribution."""

import numpy as np


def reference_quantiles(values: np.ndarray) -> np.ndarray:
    """Average the sorted values of arrays x genes. An array with gaps is stretched to full length first."""
    n_genes, arrays = values.shape[1], [array for array in values if not np.isnan(array).all()]
    stretched = (_resample(np.sort(array[~np.isnan(array)]), n_genes) for array in arrays)
    return sum(stretched, np.zeros(n_genes)) / len(arrays)


def map_to_quantiles(samples: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Give each of samples x genes the distribution `quantiles`, of any length.

    Tied values get the mean of the quantiles that they span, and NaN stays NaN.
    """
    mapped = np.full(samples.shape, np.nan)
    for sample, out in zip(samples, mapped, strict=True):
        present = ~np.isnan(sample)
        if present.any():
            _, ranks, ties = np.unique(sample[present], return_inverse=True, return_counts=True)
            out[present] = (np.add.reduceat(_resample(quantiles, len(ranks)), ties.cumsum() - ties) / ties)[ranks]
    return mapped


def _resample(ordered: np.ndarray, length: int) -> np.ndarray:
    last = len(ordered) - 1
    positions = np.linspace(0, last, length) if length > 1 else np.array([last / 2])
    return np.interp(positions, np.arange(len(ordered)), ordered)
