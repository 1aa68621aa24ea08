"""The two linear models of a gene: of its change in the whole sample, and of each type's part in that change."""

import numpy as np

from scdeconv._stats.design import Design
from scdeconv._stats.linear import Estimates, LinearModel, reduced_svd

SAMPLES_PER_COEFFICIENT = 3
_LEAST_SHARE = 0.01
_LEAST_OWN_VARIATION = 0.05  # of a type's share, relative to its mean, once the other shares are known
_LEAST_ERROR = 1e-3  # of a log: composition is fitted no better
_GENES_IN_A_BIN, _MOST_BORROWED_DF = 200, 6
_BLOCK = 1024  # genes, which then stay in the processor's cache


def is_common(shares: np.ndarray) -> np.ndarray:
    """Tell which types are common enough for their shares to be followed, and their genes tested."""
    return shares.mean(axis=0) >= _LEAST_SHARE


def centred(design: Design) -> np.ndarray:
    """Return the design's columns, without the intercept and with a mean of 0."""
    return design.matrix[:, 1:] - design.matrix[:, 1:].mean(axis=0)


def shared_matrix(shares: np.ndarray, design: Design) -> np.ndarray:
    """Return the design beside the main directions in which composition varies, as many as the samples can bear."""
    most = max((len(shares) - design.matrix.shape[1]) // SAMPLES_PER_COEFFICIENT, 1)
    directions, singular, _ = reduced_svd(shares - shares.mean(axis=0))
    return np.hstack([design.matrix, directions[:, singular > _LEAST_SHARE / 2 * np.sqrt(len(shares))][:, :most]])


def shared_model(shares: np.ndarray, design: Design, correlation: float = 0) -> LinearModel:
    """Return the model of a change in the whole sample, once composition is allowed for."""
    matrix = shared_matrix(shares, design)
    contrasts = np.eye(matrix.shape[1])[[coefficient.position for coefficient in design.tested]]
    return LinearModel(matrix, contrasts, design.donors, correlation)


def log_offset(one_count: np.ndarray, design: Design) -> np.float32:
    """Return what is added to values per million before their log is taken.

    The log of a few counts is too low. Where depth follows a term, the offset keeps that well under the term's error.
    """
    model = LinearModel(design.matrix, design.contrasts, design.donors)
    uneven = np.nanmax(np.abs(model.fit(one_count[:, None]).effect[:, 0]) / model.unit_error**2)
    return np.float32(0.25 + 2 * (one_count.mean() + uneven))


def changes_in_bulk(
    values: np.ndarray, shares: np.ndarray, levels: np.ndarray, offset: np.float32, one_count: float, model: LinearModel
) -> tuple[Estimates, np.ndarray]:
    """Fit the log of each gene over what composition gives. Return its changes, and its geometric mean."""
    fits, means, shares, levels = [], [], (shares.clip(0) / offset).astype(np.float32), levels.astype(np.float32)
    for genes in _blocks(values):
        logs = np.log(values[:, genes] / offset + 1)
        means.append(offset * np.expm1(logs.mean(axis=0, dtype=float)) + 1e-6)
        # Skewed values leave a small group too little spread by chance, so no error is taken under the pooled one.
        fits.append(model.fit(logs - np.log(shares @ levels[:, genes] + 1), True)[:2])
    (effects, errors), typical = np.concatenate(fits, axis=2), np.concatenate(means)
    # No gene is measured better than it was counted, though a group that is all zeros may look so.
    counting = np.outer(model.unit_error, np.sqrt(one_count * typical) / (typical + offset))
    errors = np.maximum(errors, np.maximum(counting, _LEAST_ERROR))
    return _moderate(Estimates(effects, errors, model.df[:, None]), typical), typical


def changes_by_type(
    values: np.ndarray, shares: np.ndarray, design: Design, correlation: float, shared_error: np.ndarray
) -> np.ndarray:
    """Estimate what each type adds to a gene's change, from how the change grows with the type's share.

    Return effects and errors, each as tested coefficients x types x genes. An error is NaN where the samples are too
    few, or the type's share does not vary apart from the others.
    """
    common, covariates, n_samples = is_common(shares), centred(design), len(shares)
    found = np.full((2, len(design.tested), shares.shape[1], values.shape[1]), np.nan)
    # Covariates get an effect in each type too, where there are samples to spare.
    own = design.primary[1:] | (n_samples >= (SAMPLES_PER_COEFFICIENT + 1) * common.sum() * design.matrix.shape[1])
    if n_samples < shares.shape[1] + common.sum() * own.sum() + (~own).sum() + 2 * SAMPLES_PER_COEFFICIENT:
        return found
    products = covariates[:, own, None] * (shares[:, common] / shares[:, common].mean(axis=0))[:, None]
    matrix = np.hstack([products.reshape(n_samples, -1), shares, covariates[:, ~own]])
    terms = np.cumsum(own)[[coefficient.position - 1 for coefficient in design.tested]] - 1
    tested = terms[:, None] * common.sum() + np.arange(common.sum())
    model = LinearModel(matrix, np.eye(matrix.shape[1])[tested.ravel()], design.donors, correlation, tested.size)
    varies = shared_error[:, None] > _LEAST_OWN_VARIATION * model.unit_error.reshape(tested.shape)
    for genes in _blocks(values):
        effects, errors = np.reshape(model.fit(values[:, genes], True)[:2], (2, *tested.shape, -1))
        found[:, :, common, genes] = effects, np.where(varies[:, :, None], errors, np.nan)
    return found


def changes_of_levels(own_levels: np.ndarray, mean_shares: np.ndarray, design: Design) -> np.ndarray:
    """Estimate the same as `changes_by_type`, from samples x types x genes of each sample's own levels."""
    model = LinearModel(design.matrix, design.contrasts, design.donors)
    return np.stack([model.fit(share * own_levels[:, k], True)[:2] for k, share in enumerate(mean_shares)], axis=2)


def _blocks(values: np.ndarray) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, values.shape[1], _BLOCK)]


def _moderate(changes: Estimates, typical: np.ndarray) -> Estimates:
    """Raise the errors that are small by chance toward those of genes of a like level, which gains degrees of freedom.

    This is the moderated t-test of Smyth (2004), except that no error is lowered.
    """
    from scipy.special import polygamma

    logs, usual, expressed = 2 * np.log(changes.error), np.zeros_like(changes.error), np.flatnonzero(typical > 1e-3)
    if len(expressed) < _GENES_IN_A_BIN:
        return changes
    for genes in np.array_split(expressed[np.argsort(typical[expressed])], len(expressed) // _GENES_IN_A_BIN):
        usual[:, genes] = logs[:, genes].mean(axis=1, keepdims=True)
    spread = (logs - usual)[:, expressed].var(axis=1, keepdims=True) - polygamma(1, changes.df / 2)
    borrowed = 2 / np.maximum(spread, 2 / _MOST_BORROWED_DF)
    variance = (changes.df * changes.error**2 + borrowed * np.exp(usual)) / (changes.df + borrowed)
    return Estimates(changes.effect, np.maximum(changes.error, np.sqrt(variance)), changes.df + borrowed)
