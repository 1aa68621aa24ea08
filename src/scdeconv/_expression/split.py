"""Each type's part of each gene in each sample, and how far it can be relied on.

The parts start as each sample's shares and states times the cohort's levels. What that leaves of a gene is given to
the types in two steps, each in proportion to how much the types are expected to vary: first what the gene has in
common with many others, which in a tumour is mostly the malignant cells' doing, and then what is its own.
"""

from typing import NamedTuple

import numpy as np

from scdeconv._expression.levels import TypeProfiles, fit_levels, level_prior
from scdeconv._expression.patterns import guide_genes, strong_patterns

#: With less of a sample's RNA than this, a type's expression in it cannot be told.
LEAST_SHARE = 0.05
_GUIDE_GENES = 5000
_GUIDES_PER_UNKNOWN = 10
_MOST_PATTERNS, _SAMPLES_PER_PATTERN, _GENES_PER_PATTERN = 20, 5, 50
_DIRECTIONS_PER_TYPE = 8
_REFITS = 2
# Variances of logs between samples: of a type's own level, and of the measurement.
_OWN, _OWN_IN_TUMOUR, _TECHNICAL = 0.06, 0.1, 0.01
#: How many times more a tumour follows the shared patterns than other types do, as a variance.
_TUMOUR_IN_PATTERNS = 15.0
#: The variances above weigh as much as this many samples.
_PRIOR_SAMPLES = 4
_SHARE_ERROR = 0.01
_SAMPLES_FOR_RELIABILITY = 100


class CohortModel(NamedTuple):
    """What is learnt from all genes together. After that, each gene is split by itself."""

    shares: np.ndarray
    levels: np.ndarray
    #: For each type, directions x genes of relative change between its states, and samples x directions.
    directions: list[np.ndarray]
    scores: list[np.ndarray]
    #: Orthonormal samples x patterns.
    patterns: np.ndarray
    is_malignant: np.ndarray
    #: What one count is in each sample, per million.
    one_count: np.ndarray

    def expected(self, genes: slice | np.ndarray) -> np.ndarray:
        """Return types x samples x genes, by the shares and states alone."""
        levels = self.levels[:, genes].astype(np.float32, order="C")
        parts = self.shares.T.astype(np.float32, order="C").clip(1e-8)[:, :, None] * levels[:, None]
        for part, level, scores, directions in zip(parts, levels, self.scores, self.directions, strict=True):
            if len(directions):
                np.maximum(part + scores @ (directions[:, genes] * level), 0.2 * part, out=part)
        return parts


class GeneSplit(NamedTuple):
    """Types x samples x genes, per million of the sample; and two tables of types x genes."""

    parts: np.ndarray
    gene_share: np.ndarray
    reliability: np.ndarray


def learn_cohort(values: np.ndarray, one_count: np.ndarray, shares: np.ndarray, profiles: TypeProfiles) -> CohortModel:
    """Fit the types' levels, and each sample's shares and states, in turn. `values` are per million."""
    means = values.mean(axis=0, dtype=float)
    prior, guides = level_prior(profiles, shares.mean(axis=0), means), guide_genes(means, _GUIDE_GENES)
    observed, directions = values[:, guides], [_state_directions(states) for states in profiles.states]
    scores = [np.zeros((len(values), len(own)), np.float32) for own in directions]
    if len(guides) >= _GUIDES_PER_UNKNOWN * (len(directions) + sum(map(len, directions))):
        for _ in range(_REFITS):
            levels = fit_levels(observed, shares, prior.of_genes(guides))
            shares, scores = _refit_samples(observed, shares, levels, [own[:, guides] for own in directions])
    levels, no_patterns = fit_levels(values, shares, prior), np.empty((len(values), 0))
    model = CohortModel(shares, levels, directions, scores, no_patterns, profiles.is_malignant, one_count)
    blocks = np.array_split(guides, len(guides) // 128 + 1)
    ratios = _log_ratios(observed, np.hstack([model.expected(block).sum(axis=0) for block in blocks]))
    ratios = (ratios - ratios.mean(axis=0)) / ratios.std(axis=0).clip(0.05)
    return model._replace(patterns=_patterns(ratios))


def split_genes(model: CohortModel, values: np.ndarray, genes: slice, *, with_noise: bool) -> GeneSplit:
    """Split some columns of samples x genes. The parts add up to them only `with_noise` of the measurement."""
    from scdeconv._expression.kernels import move_to_sums

    (n_samples, n_patterns), parts = model.patterns.shape, model.expected(genes)
    some, is_malignant = slice(None, None, -(-n_samples // _SAMPLES_FOR_RELIABILITY)), model.is_malignant[:, None]
    values, before, expected = np.ascontiguousarray(values[:, genes]), parts[:, some].copy(), parts.sum(axis=0)

    fitted = _follow_patterns(values, expected, model.patterns)
    in_patterns = _scaled_to(
        np.where(is_malignant, _TUMOUR_IN_PATTERNS, 1), before, np.log((fitted + 1) / (expected + 1)).var(axis=0)
    )
    move_to_sums(parts, in_patterns, fitted)

    # One count is added to both sides of a ratio, so that a gene with few counts varies no more than they do.
    one_count = model.one_count[:, None]
    ratios, counting = np.log((values + one_count) / (fitted + one_count)), one_count / (fitted + 4 * one_count)
    usual = np.where(is_malignant, _OWN_IN_TUMOUR, _OWN)
    prior = (usual * _weights(parts[:, some])).sum(axis=0) + _TECHNICAL + counting.mean(axis=0)
    total = (n_samples * ratios.var(axis=0) + _PRIOR_SAMPLES * prior) / (n_samples - n_patterns - 1 + _PRIOR_SAMPLES)
    noise = (_TECHNICAL * np.sqrt(total / prior)).astype(np.float32) + counting
    own = _scaled_to(usual, parts[:, some], np.maximum(total - noise.mean(axis=0), 0.2 * total))
    reliability = _reliability(model.shares[some], before, parts[:, some], in_patterns, own, noise[some])
    gene_share = (parts[:, some] / fitted[some]).mean(axis=1)

    if not with_noise:
        signal = np.einsum("ksg,ksg,kg->sg", parts, parts, own) / fitted**2
        values = np.maximum((fitted + one_count) * np.exp(ratios * signal / (signal + noise)) - one_count, 0)
    move_to_sums(parts, own, values)
    return GeneSplit(parts, gene_share, reliability)


def _state_directions(states: np.ndarray) -> np.ndarray:
    """Return the main ways in which a type's states differ, each as large as a usual shift between samples."""
    if len(states) < 2:
        return np.empty((0, states.shape[1]), np.float32)
    mean = states.mean(axis=0)
    relative = (states - mean) / (mean + 5e-6 * mean.sum() + 1e-300) / len(states) / 2
    axes = np.linalg.eigh(relative @ relative.T)[1][:, 1:][:, -_DIRECTIONS_PER_TYPE:]
    return (axes.T @ relative).astype(np.float32)


def _patterns(residuals: np.ndarray) -> np.ndarray:
    n_samples, n_genes = residuals.shape
    most = min(_MOST_PATTERNS, n_samples // _SAMPLES_PER_PATTERN, n_genes // _GENES_PER_PATTERN)
    return strong_patterns(residuals, n_samples - 1, most).astype(np.float32)


def _refit_samples(
    values: np.ndarray, shares: np.ndarray, levels: np.ndarray, directions: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the shares, and each type's scores on its directions, as the cohort's levels bear them out."""
    shares, levels = shares.astype(np.float32), levels.astype(np.float32)
    fitted, sizes = shares @ levels, [len(own) for own in directions]
    weights = 1 / np.sqrt(((values - fitted) ** 2).mean(axis=0) + _TECHNICAL * fitted.mean(axis=0) ** 2)
    residuals = (values - fitted) * weights
    basis = np.vstack([levels, *(own * level for own, level in zip(directions, levels, strict=True))]) * weights
    spreads = np.hstack([0.15 * (shares + 0.2) * (shares > 0), np.repeat(shares, sizes, axis=1)])

    # The patterns that neither explains, such as a tumour's own, would otherwise be taken for shares and states.
    patterns = _patterns(residuals - _ridge(residuals, basis, spreads) @ basis)
    basis = np.vstack([basis, patterns.T @ residuals / len(values) ** 0.5])
    changes = _ridge(residuals, basis, np.hstack([spreads, np.ones_like(patterns)]))
    of_shares, *scores, _ = np.split(changes, np.cumsum([len(levels), *sizes]), axis=1)
    return np.maximum(shares + of_shares, 0.2 * shares).astype(float), scores


def _ridge(residuals: np.ndarray, basis: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Regress each sample on the rows of `basis`, where its coefficients have the standard deviations `spreads`."""
    gram, identity = basis.astype(float) @ basis.T, np.eye(len(basis))
    samples = zip(spreads, residuals @ basis.T, strict=True)
    solved = [np.linalg.solve(sd * gram * sd[:, None] + identity, sd * products) for sd, products in samples]
    return (spreads * solved).astype(np.float32)


def _log_ratios(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return logs of samples x genes over what was expected. The offset keeps a silent gene from an extreme value."""
    offset = 0.3 * expected + 1
    return np.log((values + offset) / (expected + offset))


def _follow_patterns(values: np.ndarray, expected: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Move the expected samples x genes along the patterns, as far as each gene follows them more than noise would."""
    ratios, (n_samples, n_patterns) = _log_ratios(values, expected), patterns.shape
    loadings, mean = patterns.T @ ratios, ratios.mean(axis=0)
    explained = (loadings**2).sum(axis=0) + 1e-12
    by_chance = (n_samples * ratios.var(axis=0) - explained) * n_patterns / max(n_samples - n_patterns - 1, 1)
    change = np.exp(mean + patterns @ (loadings * (1 - by_chance / explained).clip(0, 1))) - 1
    return np.maximum(expected + change * (1.3 * expected + 1), 0.05 * expected)


def _weights(parts: np.ndarray) -> np.ndarray:
    """Return types x genes: how much of the variance of a type's log passes to the log of the sum."""
    return ((parts / parts.sum(axis=0)) ** 2).mean(axis=1)


def _scaled_to(relative: np.ndarray, parts: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the variances of types x genes that keep the ratios of `relative`, and give each gene's sum `variance`."""
    scale = (variance + 1e-6) / (relative * _weights(parts)).sum(axis=0)
    return (relative * scale).astype(np.float32, order="C")


def _reliability(
    shares: np.ndarray, before: np.ndarray, after: np.ndarray, shared: np.ndarray, own: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Return types x genes: the correlation with the truth, from the variance that the two steps recover."""
    first, second = (
        (parts / parts.sum(axis=0)) ** 2 * each[:, None] for parts, each in ((before, shared), (after, own))
    )
    told = (shares >= LEAST_SHARE).T.astype(np.float32)
    told /= told.sum(axis=1, keepdims=True).clip(1)
    recovered = shared * np.einsum("ks,ksg->kg", told, first / first.sum(axis=0))
    recovered += own * np.einsum("ks,ksg->kg", told, second / (second.sum(axis=0) + noise))
    # An error in a type's share moves all its genes, and is larger beside a small share.
    by_share = (told * (_SHARE_ERROR / np.maximum(shares.T, LEAST_SHARE)) ** 2).sum(axis=1, keepdims=True)
    return recovered / np.sqrt((shared + own) * (recovered + by_share) + 1e-30)
