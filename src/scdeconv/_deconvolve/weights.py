"""What every method returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Weights:
    """The weights of normalised profiles: one row a sample, and a column for each state and last for foreign RNA."""

    weights: np.ndarray
    #: Their covariance from the scatter of the genes, or `None` for a method that does not know its errors.
    covariance: np.ndarray | None
    #: The variance of each type's log weight that no residual can show; and, from 0 to 1, how far each sample is from
    #: an exact mixture.
    shared_variance: np.ndarray
    mismatch: np.ndarray
    #: The states' shares of the fitted mixture, which a sample is judged by; and the share of it that they explain.
    mixture: np.ndarray
    explained: np.ndarray
    flags: np.ndarray
    #: Columns of the fit table that only the method knows, and further tables for `obsm`, by their key's suffix.
    metrics: dict[str, np.ndarray]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    #: Further entries of the stored record.
    record: dict[str, Any] = field(default_factory=dict)
