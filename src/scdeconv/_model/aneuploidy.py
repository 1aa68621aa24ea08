"""Gains and losses of chromosome arms, as they show in one sample's expression.

A gene's expression follows its copy number. One gene says nothing, as platforms and tissues differ on it by far more,
but those differences have no reason to line up along a chromosome. So the mean residual of an arm's genes is its
dosage, and arms that differ by more than chance are the mark of a tumour.
"""

from typing import NamedTuple

import numpy as np

from scdeconv._model.profiles import best

_MOST_GENES, _FEWEST_GENES = 8000, 300
#: A gene's log has this variance between cell types even where the reference shows none.
_LEAST_VARIANCE = 0.05
#: No change of a whole arm moves a gene's log further than this.
_LARGEST_RESIDUAL = 1.0
#: An arm of this many genes counts half as much as a long one.
_SHORT_ARM = 60


class Baseline(NamedTuple):
    """What the logs of some `genes` would be in a sample with two copies of everything."""

    genes: np.ndarray
    #: Genes x covariates, and the matrix that takes logs to their weighted least-squares coefficients.
    covariates: np.ndarray
    projection: np.ndarray
    #: Genes x arms: each gene's weight, in its arm's column.
    members: np.ndarray


class Dosage(NamedTuple):
    """One row a sample."""

    #: Each arm's mean log ratio to the baseline.
    arms: np.ndarray
    #: The variance between arms beyond what the scatter of their genes accounts for, and its standard error.
    variance: np.ndarray
    error: np.ndarray

    def evidence(self, normal_sd: float) -> np.ndarray:
        """Return 0 for arms that are no more uneven than normal tissue's, rising to 1 for those clearly beyond."""
        return np.nan_to_num(np.clip((self.variance - normal_sd**2) / (2 * self.error), 0, 1))


def diploid_baseline(profiles: np.ndarray, arm: np.ndarray, traits: np.ndarray, floor: float) -> Baseline | None:
    """Choose genes that normal types (`profiles`, per million) express evenly. Return `None` if there are too few.

    `arm` is each gene's, or -1. `traits` are genes x those of their properties that sway a measurement.
    """
    logs = np.log(profiles + floor)
    weights = 1 / (_LEAST_VARIANCE + logs.var(axis=0))
    usable = (arm >= 0) & np.isfinite(traits).all(axis=1) & (np.median(profiles, axis=0) > floor)
    genes = np.sort(best(weights, _MOST_GENES, np.flatnonzero(usable)))
    if len(genes) < _FEWEST_GENES + 2 * len(profiles):
        return None
    weights, traits = weights[genes, None], traits[genes] - traits[genes].mean(axis=0)
    covariates = np.column_stack([np.ones(len(genes)), logs[:, genes].T, traits, traits**2])
    projection = (weights * covariates) @ np.linalg.pinv(covariates.T @ (weights * covariates), hermitian=True)
    return Baseline(genes, covariates, projection, weights * (arm[genes, None] == np.arange(arm.max() + 1)))


def residuals(logs: np.ndarray, baseline: Baseline) -> np.ndarray:
    """Return what the baseline leaves of samples x its genes, with NaN for a missing value."""
    missing = np.isnan(logs)
    logs = np.where(missing, baseline.covariates[:, 1], logs)
    # Genes that are far off, such as a tissue's own, are drawn in, and so sway neither the second fit nor their arm.
    expected = logs @ baseline.projection @ baseline.covariates.T
    logs = expected + np.clip(logs - expected, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL) * ~missing
    return np.where(missing, np.nan, logs - logs @ baseline.projection @ baseline.covariates.T)


def arm_dosage(left: np.ndarray, baseline: Baseline) -> Dosage:
    """Average the residuals `left` by arm, and measure how much the arms differ."""
    present, left, members = np.isfinite(left), np.nan_to_num(left), baseline.members
    total, weights = present @ members + 1e-300, members.sum(axis=1)
    n_genes = total**2 / (present @ members**2 + 1e-300)
    trust = n_genes / (n_genes + _SHORT_ARM) + 1e-300
    trust /= trust.sum(axis=1, keepdims=True)
    arms = left @ members / total
    arms -= np.vecdot(arms, trust)[:, None]
    by_chance = (left**2 @ weights / total.sum(axis=1))[:, None] / np.maximum(n_genes, 1)
    variance = np.where(present.sum(axis=1) < _FEWEST_GENES, np.nan, np.vecdot(arms**2 - by_chance, trust))
    error = np.sqrt(2 * np.vecdot(by_chance**2, trust**2)) + 1e-300
    return Dosage(np.where(n_genes < 10, np.nan, arms), variance, error)
