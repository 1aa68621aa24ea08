"""What a test of genes allows for: composition, and then finer shares, hidden factors and depth.

The last three are learnt within the groups. Even so, a change in thousands of genes looks like any of them, and what
follows a tested term would explain it away. `verdicts` records, by name, whether each was allowed for.
"""

from dataclasses import replace

import numpy as np

from scdeconv._expression.levels import strong_patterns
from scdeconv._stats.design import Design
from scdeconv._stats.linear import ROUNDING, Estimates, LinearModel, false_discovery_rate, reduced_svd

Verdicts = dict[str, bool]
SAMPLES_PER_COEFFICIENT = 3
_LEAST_SHARE = 0.01
_GUIDES_PER_TYPE = 20
_REFINEMENTS = 3
_CHANGED_T = 3  # a gene whose change has this t counts a quarter as much toward what is learnt
_MOST_FACTORS = 10
_UNEVEN_DEPTH = 0.2  # a coefficient of variation
#: How much the error of a tested term may grow, with refined shares and with one more set of covariates.
_WIDENING_BY_SHARES, _WIDENING_BY_COVARIATES = 1.2, 1.7
_WIDENING_BY_COMPOSITION = 2.5
#: Covariates must leave this part of the genes that changed at this false discovery rate.
_LEAST_KEPT, _CLEAR_FDR = 0.8, 0.01
_PRECISION = 1e-4  # of a gene's mean: no error is taken to be less, as values are single precision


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


def refine_shares(guides: np.ndarray, shares: np.ndarray, design: Design, verdicts: Verdicts) -> np.ndarray:
    """Return the shares as the cohort's unchanged genes bear them out, if there are enough samples and genes to tell.

    Error in the shares would leave some of a difference in composition to pass for one in expression. So the types'
    levels and the samples' shares are fitted in turn. That fixes the shares up to a mixing of the types, which is
    undone by regressing the given shares on them. The design is in that regression and not in its result, which drops
    any bias that changed genes gave to one group's shares.
    """
    common, covariates, n_spare = is_common(shares), centred(design), len(shares) - design.matrix.shape[1]
    given, n_types = shares[:, common], common.sum()
    if n_types > min(n_spare / SAMPLES_PER_COEFFICIENT, guides.shape[1] / _GUIDES_PER_TYPE):
        return shares
    sizes = np.sort(guides / guides.mean(axis=0))[:, [guides.shape[1] // 2]].clip(0.1)
    amounts = given * sizes
    first, levels, weights = _refit(guides, amounts, design, n_types)
    factors = _hidden_factors((guides - first @ levels) * weights, np.hstack([amounts, covariates * sizes]), design)
    fitted = np.hstack([amounts, factors])
    for _ in range(_REFINEMENTS):
        fitted = _refit(guides, fitted, design, n_types)[0]
        mixing = np.linalg.lstsq(np.hstack([fitted, covariates * sizes]), amounts, ROUNDING)[0]
        fitted[:, :n_types] = fitted @ mixing[: fitted.shape[1]]
    refined, amounts = shares.copy(), fitted[:, :n_types]
    refined[:, common] = amounts * (given.sum(axis=1) / amounts.sum(axis=1).clip(0.05))[:, None]
    is_fair = _widening(shared_model(shares, design), shared_model(refined, design)) <= _WIDENING_BY_SHARES
    verdicts["errors in the shares"] = is_fair
    return refined if is_fair else shares


def add_factors(
    logs: np.ndarray, one_count: np.ndarray, shares: np.ndarray, design: Design, correlation: float, verdicts: Verdicts
) -> Design:
    """Return the design with depth, and the patterns of samples x genes of `logs`, as covariates."""
    model, matrix, candidates = shared_model(shares, design, correlation), shared_matrix(shares, design), {}
    plain = model.fit(logs, True)
    if one_count.std() > _UNEVEN_DEPTH * one_count.mean() and len(logs) > SAMPLES_PER_COEFFICIENT * matrix.shape[1]:
        candidates["depth as a covariate"] = np.log(one_count + one_count.mean())[:, None]
    unchanged = np.fmin.reduce(_weigh_unchanged(plain.effect / plain.error), initial=1)
    factors = _hidden_factors((logs - logs.mean(axis=0)) * unchanged / _noise(logs, matrix), matrix, design)
    if n_factors := factors.shape[1]:
        candidates[f"{n_factors} hidden factor{'s' * (n_factors > 1)}"] = factors

    for name, columns in candidates.items():
        matrix = np.hstack([design.matrix, columns / np.ptp(columns, axis=0)])
        wider = replace(design, matrix=matrix, primary=np.pad(design.primary, (0, columns.shape[1])))
        adjusted = shared_model(shares, wider, correlation)
        keeps_findings = all(_count_clear(adjusted.fit(logs, True)) >= np.floor(_LEAST_KEPT * _count_clear(plain)))
        verdicts[name] = keeps_findings and _widening(model, adjusted) <= _WIDENING_BY_COVARIATES
        if verdicts[name]:
            design, model = wider, adjusted
    return design


def describe(verdicts: Verdicts, shares: np.ndarray, design: Design) -> list[str]:
    """Say what was allowed for and what was not, and where composition leaves little to find."""
    notes = [f"Adjusted for: {', '.join(['composition', 'counting noise', *filter(verdicts.get, verdicts)])}."]
    if left := [name for name, is_used in verdicts.items() if not is_used]:
        notes.append(
            f"Not adjusted for, lest it explain away what is tested: {', '.join(left)}. If the groups were handled or "
            "sequenced apart, some hits may come of that."
        )
    if not _widening(shared_model(shares[:, :0], design), shared_model(shares, design)) < _WIDENING_BY_COMPOSITION:
        notes.append(
            "Composition follows what is tested so closely that a change inside a type can hardly be told from it. "
            "Few hits are then no sign of few changes."
        )
    return notes


def _widening(before: LinearModel, after: LinearModel) -> float:
    """Return the most that a tested coefficient's error grows by, or NaN if one can no longer be told."""
    return float((after.unit_error / before.unit_error)[before.estimable].max(initial=1))


def _count_clear(changes: Estimates) -> np.ndarray:
    """Count the genes that clearly changed, for each tested coefficient."""
    return np.array([(false_discovery_rate(p_values) < _CLEAR_FDR).sum() for p_values in changes.p_value()])


def _refit(guides: np.ndarray, known: np.ndarray, design: Design, n_types: int) -> tuple[np.ndarray, ...]:
    """Fit the genes' levels to samples x (types, factors), and that table anew. Return it, levels and weights."""
    effects = centred(design) * known[:, :n_types].sum(axis=1, keepdims=True)
    matrix = np.hstack([effects, known])
    inverse = np.linalg.pinv(matrix, ROUNDING)[: effects.shape[1]]
    changes, noise = inverse @ guides, _noise(guides, matrix)
    t = changes / np.outer(np.linalg.norm(inverse, axis=1) + ROUNDING, noise)
    unchanged = _weigh_unchanged(t)
    weights = unchanged[[coefficient.position - 1 for coefficient in design.tested]].min(axis=0) / noise
    # Clear changes are taken out, or a batch would become the profile of the faintest type.
    to_levels = np.linalg.pinv(known, ROUNDING)
    levels = to_levels @ guides - to_levels @ effects @ (changes * (1 - unchanged))
    return guides @ (weights[:, None] * np.linalg.pinv(levels * weights, ROUNDING)), levels, weights


def _weigh_unchanged(t: np.ndarray) -> np.ndarray:
    return 1 / (1 + (t / _CHANGED_T) ** 2)


def _hidden_factors(residuals: np.ndarray, matrix: np.ndarray, design: Design) -> np.ndarray:
    """Return scores on the patterns that many genes share within the groups, such as a batch that nobody recorded."""
    basis = reduced_svd(matrix)[0]
    df, within = design.donors.max() + 1 - basis.shape[1], residuals - basis @ (basis.T @ residuals)
    loadings = within.T @ strong_patterns(within, df, min(_MOST_FACTORS, df // (SAMPLES_PER_COEFFICIENT + 1)))
    return residuals @ loadings / (loadings**2).sum(axis=0)


def _noise(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return each column's residual standard deviation, such that one over its square is unbiased."""
    basis, squares = reduced_svd(matrix)[0], np.einsum("sg,sg->g", values, values)
    residual = np.maximum(squares - ((basis.T @ values) ** 2).sum(axis=0), _PRECISION**2 * squares)
    return np.sqrt(residual / max(len(basis) - basis.shape[1] - 2, 1))
