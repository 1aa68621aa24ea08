"""The mean profiles of a published file's clusters, on the linear scale."""

from pathlib import Path

import numpy as np
import pandas as pd

from scdeconv.io import RValue, read_r

_PHI_FLOOR = 1.1e-8  # InstaPrism writes 1e-8 for 0
# Means of ln(1 + counts per 10,000) give back about this many counts, since a mean of logs is low.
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
        return 2 ** (means / 5) - 1
    return means.apply(_undo_rescaled_logs, axis=1, raw=True) if scale == "log rescaled" else means


def _table(value: RValue) -> pd.DataFrame:
    values, genes, clusters = value.matrix()
    return pd.DataFrame((values.toarray() if hasattr(values, "toarray") else values).T, clusters, genes, dtype=float)


def _undo_rescaled_logs(means: np.ndarray) -> np.ndarray:
    """Find the factor that a cluster's logs were multiplied by, from the total that they must give back."""
    from scipy.optimize import brentq

    def excess(factor: float) -> float:
        return float(np.expm1(means / factor).sum() - _COUNTS_AFTER_LOGS)

    return np.expm1(means / brentq(excess, means.max() / 10, means.sum()))
