"""What a cohort shows of its genes: each type's mean levels, and the patterns that many genes share."""

from typing import NamedTuple

import numpy as np

# Variances of a level's log around the reference's: the part that all types share, and each type's own.
_PLATFORM = 0.4
_OWN, _OWN_IN_TUMOUR, _OWN_IF_UNKNOWN = 0.2, 0.8, 2.0
#: No type is taken to have less than this part of a gene's mean, as a reference misses what is rare.
_LEAST_LEVEL = 0.02
#: A cohort counts as this part of its samples, since the shares have errors too.
_TRUST = 0.5
_STRENGTH = 1.2  # of a pattern, over the most that noise gives
_NEWTON_STEPS, _GRADIENT_STEPS, _SUBSPACE_STEPS = 4, 8, 4


class TypeProfiles(NamedTuple):
    """What is known of the types beforehand."""

    #: Types x the bulk's genes, on one linear scale. NaN for a gene or a type that the reference lacks.
    means: np.ndarray
    is_malignant: np.ndarray
    #: Samples x types x genes, where each sample's own levels are known, as a slide's are from its spots.
    by_sample: np.ndarray | None = None


def fit_levels(
    values: np.ndarray, shares: np.ndarray, profiles: TypeProfiles, design: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest types x genes, if samples x genes are `shares @ levels` plus noise, and the prior variances.

    What follows the `design`, whose columns are orthonormal and centred, says nothing of the levels.
    """
    means, shares = values.mean(axis=0, dtype=float) + 1e-3, shares - design @ (design.T @ shares)
    prior, variances = _prior(profiles, shares.mean(axis=0), means)
    gram, products = shares.T @ shares, (shares.T.astype(values.dtype) @ values).astype(float)
    squares = np.einsum("sg,sg->g", values, values, dtype=float)
    squares -= ((design.T.astype(values.dtype) @ values).astype(float) ** 2).sum(axis=0)
    # `logs` is each level's log ratio to its prior. It starts as the one ratio that gives the gene its mean.
    logs = np.tile(np.log(means / (shares.mean(axis=0) @ prior)), (len(prior), 1))
    for _ in range(_NEWTON_STEPS):
        levels = prior * np.exp(logs)
        fitted = gram @ levels
        residual = np.maximum(squares + (levels * (fitted - 2 * products)).sum(axis=0), 0)
        noise = (residual + 0.3 * means**2) / (len(values) - design.shape[1] + 2) / _TRUST
        slope = levels * (products - fitted) / noise - _times_precision(logs, variances)
        logs += _newton_step(slope, levels / np.sqrt(noise), gram, variances).clip(-1.5, 1.5)
    return prior * np.exp(logs), variances


def guide_genes(means: np.ndarray, most: int) -> np.ndarray:
    """Return the places of the most expressed genes."""
    return np.argsort(-means)[: min(most, np.count_nonzero(means))]


def strong_patterns(residuals: np.ndarray, df: int, most: int) -> np.ndarray:
    """Return orthonormal samples x the principal components that noise cannot explain, with `df` free samples."""
    most, total = min(most, min(residuals.shape) - 1), np.einsum("sg,sg->", residuals, residuals, dtype=float)
    if most < 1 or total < 1e-4 * residuals.size:
        return np.empty((len(residuals), 0))
    # A few steps of subspace iteration find the strong components, and the others are not wanted.
    residuals = residuals.astype(np.float32, copy=False)
    loadings = np.random.default_rng(0).standard_normal((most + 8, residuals.shape[1]), np.float32)
    for _ in range(_SUBSPACE_STEPS):
        basis = np.linalg.qr(residuals @ loadings.T)[0]
        loadings = basis.T @ residuals
    squares, axes = (each[..., -most:] for each in np.linalg.eigh((loadings @ loadings.T).astype(float)))
    noise = max(total - squares.sum(), 1e-4 * total) / (df - most)
    # The first component of pure noise is this much above the others (Marchenko and Pastur).
    edge = (1 + np.sqrt(df / residuals.shape[1])) ** 2
    return basis @ axes[:, squares > _STRENGTH * edge * noise]


def _prior(profiles: TypeProfiles, mean_shares: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put the profiles on the scale of the genes' `means`. A type without a profile has what the others leave."""
    known = np.isfinite(profiles.means)
    has_profile, shared = known.any(axis=1), known.any(axis=0)
    levels, rest = np.nan_to_num(profiles.means), mean_shares[~has_profile].sum()
    levels *= (1 - rest) * means[shared].sum() / max((mean_shares @ levels).sum(), 1e-300)
    levels[~has_profile] = np.maximum(means - mean_shares @ levels, 0.1 * rest * means) / max(rest, 1e-3)
    levels[:, ~shared] = means[~shared]
    variances = np.where((profiles.is_malignant | ~has_profile)[:, None], _OWN_IN_TUMOUR, _OWN)
    return levels.clip(0) + _LEAST_LEVEL * means, np.where(shared, variances, _OWN_IF_UNKNOWN)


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
