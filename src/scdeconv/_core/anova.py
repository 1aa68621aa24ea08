"""One-way analysis of variance of every gene at once."""

import numpy as np


def f_statistic(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each gene's F and p-value, given replicates x genes and each replicate's group.

    F is infinite for a gene that varies only between groups. It is NaN for a constant gene, for one with
    a missing value, and for all where there is one group or no group has a second replicate.
    """
    from scipy.special import fdtrc

    groups, members = np.unique(codes, return_inverse=True)
    sizes = np.bincount(members)
    means, within = np.empty((len(groups), values.shape[1])), np.zeros(values.shape[1])
    for group in range(len(groups)):
        # Measured from one of their own, equal values differ by exactly 0, which their mean does not promise.
        replicates = np.asarray(values[members == group], dtype=np.float64)
        offsets = replicates - replicates[0]
        means[group] = replicates[0] + offsets.mean(axis=0)
        within += sizes[group] * offsets.var(axis=0)
    means = means - means[0]
    between = sizes @ (means - sizes @ means / len(members)) ** 2
    df_between, df_within = len(groups) - 1, len(members) - len(groups)
    with np.errstate(divide="ignore", invalid="ignore"):
        f = (between / df_between) / (within / df_within)
    return f, fdtrc(df_between, df_within, f)


def rank_by_f(f: np.ndarray) -> np.ndarray:
    """Order genes by falling F, which follows the p-value but cannot underflow. NaN comes last; ties keep order."""
    return np.argsort(-f, kind="stable")
