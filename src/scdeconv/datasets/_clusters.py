"""The mean profiles of a published file's clusters, on the linear scale."""

from pathlib import Path

import numpy as np
import pandas as pd

from scdeconv.io import RValue, read_r

_PHI_FLOOR = 1.1e-8  # InstaPrism writes 1e-8 for 0
_LIBRARY_LOG2 = 5 / np.log(2)  # CellProfileLibrary multiplies its means by 5
# Means of ln(1 + counts per 10,000) give back from a third to three quarters of those counts.
_COUNTS_AFTER_LOGS = 5000


def read_clusters(path: Path, scale: str) -> pd.DataFrame:
    """Return clusters x genes from a file of ABIS, InstaPrism or CellProfileLibrary."""
    if path.suffix == ".txt":
        return pd.read_csv(path, sep="\t", index_col=0).T
    if path.suffix == ".RDS":
        (phi,) = read_r(path).values()
        means = _table(phi["phi.cs"])
        symbols = means.columns.str.replace(r"_ENSG\d+$", "", regex=True)  # the ID is added where a symbol repeats
        return (means * (means > _PHI_FLOOR)).T.groupby(symbols, sort=False).sum().T
    means = _table(read_r(path)["profile_matrix"])
    if scale == "log2 x 5":
        return np.expm1(means / _LIBRARY_LOG2)
    if scale == "log2 CPM x 5":
        return means.apply(lambda row: _undo_logs(row / _LIBRARY_LOG2, 1e6), axis=1, raw=True)
    if scale == "log rescaled":
        return means.apply(lambda row: _undo_logs(row / _log_factor(row), 1e4), axis=1, raw=True)
    return means


def _table(value: RValue) -> pd.DataFrame:
    values, genes, clusters = value.matrix()
    return pd.DataFrame((values.toarray() if hasattr(values, "toarray") else values).T, clusters, genes, dtype=float)


def _undo_logs(mean_logs: np.ndarray, total: float) -> np.ndarray:
    """Return mean counts from means of ln(1 + counts), in cells that were normalised to `total`.

    A weak gene is 0 in most cells, so its mean log is far too low, and in proportion to the cells that have it. What
    the exponential leaves of the total is therefore shared out by the mean logs.
    """
    counts = np.expm1(mean_logs)
    return counts + (total - counts.sum()) * mean_logs / mean_logs.sum()


def _log_factor(means: np.ndarray) -> float:
    """Find what a cluster's mean logs were multiplied by, from the counts that they must give back."""
    from scipy.optimize import brentq

    return brentq(lambda factor: np.expm1(means / factor).sum() - _COUNTS_AFTER_LOGS, means.max() / 10, means.sum())
