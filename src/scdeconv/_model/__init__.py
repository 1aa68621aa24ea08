"""The methods, on arrays alone.

`robust` is the default. Each other method is a module with `solve(signature, bulk)`, for genes x types and
samples x genes.
"""

from typing import Literal, NamedTuple

import numpy as np

Method = Literal["robust", "nu_svr", "epsilon_svr", "nnls"]


class Solution(NamedTuple):
    """What a solver found, with one row for each sample."""

    weights: np.ndarray
    """Non-negative with sum 1, or NaN where the sample is constant or no type has any weight."""
    converged: np.ndarray
    iterations: np.ndarray


def to_shares(coefficients: np.ndarray) -> np.ndarray:
    """Drop negative coefficients and scale the last axis to sum 1; NaN where nothing is left."""
    kept = np.maximum(coefficients, 0)
    total = kept.sum(axis=-1, keepdims=True)
    return kept / np.where(total > 0, total, np.nan)


def is_constant(bulk: np.ndarray) -> np.ndarray:
    """Mark the samples whose genes all have one value, which says nothing about their cells."""
    return bulk.min(axis=1) == bulk.max(axis=1)
