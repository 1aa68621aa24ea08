"""Gains and losses of chromosome arms, as they show in one sample's expression.

A gene's expression follows its copy number. One gene says nothing, as platforms and tissues differ on it by far more,
but those differences have no reason to line up along a chromosome. So the mean residual of an arm's genes is its
dosage, and arms that differ by more than chance are the mark of a tumour.
"""

from typing import NamedTuple

import numpy as np

from scdeconv._model.profiles import best

#: The genes that are used at most; and those that a sample needs, and an arm.
MOST_GENES, FEWEST_GENES, FEWEST_ON_AN_ARM = 5000, 300, 10
#: A gene's log has this variance between cell types even where the reference shows none.
LEAST_VARIANCE = 0.05
#: No change of a whole arm moves a gene's log further than this.
LARGEST_RESIDUAL = 1.0
#: An arm of this many genes counts half as much as a long one.
SHORT_ARM = 60
#: Arms differ by more than chance from this many standard errors.
N_ERRORS = 3.5
HUMAN_ARMS = 39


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

    def evidence(self, normal_arm_sd: float) -> np.ndarray:
        """Return 1 for a variance beyond both normal tissue's and chance, falling to 0 at half of that."""
        # Among a mouse's few chromosomes, one that is annotated unlike the rest weighs more.
        n_arms = np.maximum(np.isfinite(self.arms).sum(axis=1), 1)
        needed = np.maximum(normal_arm_sd**2 * np.sqrt(HUMAN_ARMS / n_arms), N_ERRORS * self.error)
        return np.nan_to_num(np.clip(2 * self.variance / needed - 1, 0, 1))


def diploid_baseline(profiles: np.ndarray, arm: np.ndarray, traits: np.ndarray, floor: float) -> Baseline | None:
    """Choose genes that normal types (`profiles`, per million) express evenly. Return `None` if there are too few.

    `arm` is each gene's, or -1. `traits` are genes x those of their properties that sway a measurement, GC first.
    """
    logs = np.log(profiles + floor)
    weights = 1 / (LEAST_VARIANCE + logs.var(axis=0))
    usable = (arm >= 0) & np.isfinite(traits).all(axis=1) & (np.median(profiles, axis=0) > floor)
    genes = np.sort(best(weights, MOST_GENES, np.flatnonzero(usable)))
    if len(genes) < FEWEST_GENES + 2 * len(profiles):
        return None
    weights, arm, traits = weights[genes, None], arm[genes], traits[genes] - traits[genes].mean(axis=0)
    # Amplification loses whole regions that are rich in G and C, chromosome 19 most, beyond what their genes suggest.
    arm_gc = (np.bincount(arm, traits[:, 0]) / np.maximum(np.bincount(arm), 1))[arm]
    covariates = np.column_stack([logs[:, genes].T, traits, traits**2, arm_gc, np.ones(len(genes))])
    projection = (weights * covariates) @ np.linalg.pinv(covariates.T @ (weights * covariates), hermitian=True)
    return Baseline(genes, covariates, projection, weights * (arm[:, None] == np.arange(arm.max() + 1)))


def residuals(logs: np.ndarray, baseline: Baseline) -> np.ndarray:
    """Return what the baseline leaves of samples x its genes, with NaN for a missing value."""
    missing = np.isnan(logs)
    left = np.where(missing, baseline.covariates[:, 0], logs)  # the first type stands in for a missing value
    left -= left @ baseline.projection @ baseline.covariates.T
    # Genes that are far off, such as a tissue's own, are drawn in, and so sway neither the second fit nor their arm.
    np.clip(left, -LARGEST_RESIDUAL, LARGEST_RESIDUAL, out=left)[missing] = 0
    left -= left @ baseline.projection @ baseline.covariates.T
    left[missing] = np.nan
    return left


def arm_dosage(left: np.ndarray, baseline: Baseline) -> Dosage:
    """Average the residuals `left` by arm, and measure how much the arms differ."""
    present, members = np.isfinite(left), baseline.members
    if present.all():
        present = present[:1]
    else:
        left = np.where(present, left, 0)
    total = present @ members + 1e-300
    n_genes = total**2 / (present @ members**2 + 1e-300)
    trust = n_genes / (n_genes + SHORT_ARM) + 1e-300
    trust /= trust.sum(axis=1, keepdims=True)
    arms = left @ members / total
    arms -= np.vecdot(arms, trust)[:, None]
    by_chance = (left**2 @ members.sum(axis=1) / total.sum(axis=1))[:, None] / np.maximum(n_genes, 1)
    variance = np.where(present.sum(axis=1) < FEWEST_GENES, np.nan, np.vecdot(arms**2 - by_chance, trust))
    error = np.sqrt(2 * np.vecdot(by_chance**2, trust**2))
    return Dosage(np.where(n_genes < FEWEST_ON_AN_ARM, np.nan, arms), variance, error)
