"""Intervals around fractions."""

from statistics import NormalDist

import numpy as np

from scdeconv._messages import InputError


def bounds(fractions: np.ndarray, variance: np.ndarray, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper ends of normal intervals, within 0 and 1."""
    if not 0 < level < 1:
        raise InputError(f"level={level} is not a probability. Use, for example, 0.9.")
    margin = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(np.maximum(variance, 0))
    return np.maximum(fractions - margin, 0), np.minimum(fractions + margin, 1)
