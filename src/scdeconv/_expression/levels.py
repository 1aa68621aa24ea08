"""Each type's mean level of each gene in a cohort. The reference suggests it, and the samples correct it."""

from typing import NamedTuple

import numpy as np

# Variances of a level's log around the reference's: the part that all types share, and each type's own.
_PLATFORM = 0.4
_OWN, _OWN_IN_TUMOUR, _OWN_IF_UNKNOWN = 0.2, 0.8, 2.0
#: No type is taken to have less than this part of a gene's mean, as a reference misses what is rare.
_LEAST_LEVEL = 0.02
#: A cohort counts as this part of its samples, since the shares have errors too.
_TRUST = 0.5
_NEWTON_STEPS, _GRADIENT_STEPS = 4, 8


class TypeProfiles(NamedTuple):
    """What is known of the types beforehand, over the bulk's genes."""

    #: Types x genes, on one linear scale. NaN for a gene or a type that the reference lacks.
    means: np.ndarray
    is_malignant: np.ndarray
    #: For each type, its states x genes.
    states: list[np.ndarray]

    @classmethod
    def unknown(cls, n_types: int, n_genes: int) -> "TypeProfiles":
        """Return the profiles that go with measured fractions."""
        return cls(np.full((n_types, n_genes), np.nan), np.zeros(n_types, bool), [np.empty((0, n_genes))] * n_types)


class LevelPrior(NamedTuple):
    """Types x genes: the levels to expect, per million, and the variance of each one's log."""

    levels: np.ndarray
    variances: np.ndarray

    def of_genes(self, genes: np.ndarray) -> "LevelPrior":
        """Return the prior of some genes."""
        return LevelPrior(self.levels[:, genes], self.variances[:, genes])


def level_prior(profiles: TypeProfiles, mean_shares: np.ndarray, means: np.ndarray) -> LevelPrior:
    """Put the profiles on the scale of the genes' `means`. A type without a profile has what the others leave."""
    known = np.isfinite(profiles.means)
    has_profile, shared = known.any(axis=1), known.any(axis=0)
    levels, rest = np.nan_to_num(profiles.means), mean_shares[~has_profile].sum()
    levels *= (1 - rest / mean_shares.sum()) * means[shared].sum() / max((mean_shares @ levels).sum(), 1e-300)
    levels[~has_profile] = np.maximum(means - mean_shares @ levels, 0.1 * rest * means) / max(rest, 1e-3)
    levels[:, ~shared] = means[~shared]
    variances = np.where((profiles.is_malignant | ~has_profile)[:, None], _OWN_IN_TUMOUR, _OWN)
    return LevelPrior(levels + _LEAST_LEVEL * means + 1e-3, np.where(shared, variances, _OWN_IF_UNKNOWN))


def fit_levels(
    values: np.ndarray, shares: np.ndarray, prior: LevelPrior, design: np.ndarray | None = None
) -> np.ndarray:
    """Return the likeliest types x genes, given that samples x genes are `shares @ levels` plus noise.

    What follows the `design`, whose columns are orthonormal and centred, says nothing of the levels.
    """
    design = shares[:, :0] if design is None else design
    shares = shares - design @ (design.T @ shares)
    gram, products = shares.T @ shares, (shares.T.astype(values.dtype) @ values).astype(float)
    squares, means = np.einsum("sg,sg->g", values, values, dtype=float), values.mean(axis=0, dtype=float) + 1e-3
    squares -= ((design.T.astype(values.dtype) @ values).astype(float) ** 2).sum(axis=0)
    # `logs` is each level's log ratio to its prior. It starts as the one ratio that gives the gene its mean.
    logs = np.broadcast_to(np.log(means / (shares.mean(axis=0) @ prior.levels)), products.shape).copy()
    for _ in range(_NEWTON_STEPS):
        levels = prior.levels * np.exp(logs)
        fitted = gram @ levels
        residual = np.maximum(squares + (levels * (fitted - 2 * products)).sum(axis=0), 0)
        noise = (residual + 0.3 * means**2) / (len(values) - design.shape[1] + 2) / _TRUST
        slope = levels * (products - fitted) / noise - _times_precision(logs, prior.variances)
        logs += _newton_step(slope, levels / np.sqrt(noise), gram, prior.variances).clip(-1.5, 1.5)
    return prior.levels * np.exp(logs)


def _times_precision(logs: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Multiply by the inverse of the prior's covariance, which is `diag(variances) + _PLATFORM`."""
    common = (logs / variances).sum(axis=0) / ((1 / variances).sum(axis=0) + 1 / _PLATFORM)
    return (logs - common) / variances


def _newton_step(slope: np.ndarray, scaled: np.ndarray, gram: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Solve every gene's equations at once, by conjugate gradients, with no types x types matrix for each."""
    step, direction, size = np.zeros_like(slope), np.zeros_like(slope), np.inf
    for _ in range(_GRADIENT_STEPS):
        downhill = variances * slope
        size, before = np.einsum("kg,kg->g", slope, downhill) + 1e-30, size
        direction = downhill + size / before * direction
        curvature = scaled * (gram @ (scaled * direction)) + _times_precision(direction, variances)
        length = size / (np.einsum("kg,kg->g", direction, curvature) + 1e-20)
        step, slope = step + length * direction, slope - length * curvature
    return step
