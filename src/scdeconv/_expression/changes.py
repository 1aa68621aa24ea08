"""The steps of a test of genes: allow for what is known and learnt, find the changes, and say whose they are."""

import numpy as np

from scdeconv._expression import adjust as adjustments
from scdeconv._expression.adjust import SAMPLES_PER_COEFFICIENT, centred, is_common, shared_matrix, shared_model
from scdeconv._expression.attribution import attribute, gene_shares, measure_movement
from scdeconv._expression.levels import TypeProfiles, fit_levels, guide_genes
from scdeconv._expression.mixtures import fill_gaps, one_count
from scdeconv._messages import InputError
from scdeconv._stats.design import Design
from scdeconv._stats.linear import Estimates, LinearModel, donor_correlation, false_discovery_rate, reduced_svd

# The genes that sizes, shares and factors are learnt from have this many counts even in the shallow samples.
_GUIDE_COUNTS, _FEWEST_GUIDES, _MOST_GUIDES = 10, 50, 2000
_GUIDES_FOR_DONORS = 200
_MOST_GAPS = 0.1
_LEAST_GENE_SHARE = 0.05
_CHANGED_FDR = 0.05
_MOST_ROWS = 50_000_000
_LEAST_OWN_VARIATION = 0.05  # of a type's share, relative to its mean, once the other shares are known
_LEAST_ERROR = 1e-3  # of a log: composition is fitted no better
_GENES_IN_A_BIN, _MOST_BORROWED_DF = 200, 6
_BLOCK = 1024  # genes, which then stay in the processor's cache


def compare_genes(
    values: np.ndarray, shares: np.ndarray, profiles: TypeProfiles, design: Design, *, adjust: bool
) -> dict[str, np.ndarray]:
    """Return the table's numbers, as tested coefficients x types x genes. `values` and the design's notes change."""
    mean_shares, common = shares.mean(axis=0), is_common(shares)
    shape = (len(design.tested), shares.shape[1], values.shape[1])
    if np.prod(shape) > _MOST_ROWS:
        raise InputError(
            f"{shape[0]} contrasts x {shape[1]} types x {shape[2]:,} genes is past the limit of {_MOST_ROWS:,} rows. "
            "Move terms that need no test to covariates=, or sum types with groups=."
        )
    incomplete, gaps = fill_gaps(values)
    means = values.mean(axis=0)
    counts = one_count(values, means)
    means[incomplete[gaps.mean(axis=0) > _MOST_GAPS]] = 0
    n_well_counted = int((means > _GUIDE_COUNTS * np.quantile(counts, 0.9)).sum())
    guides = guide_genes(means, min(max(n_well_counted, _FEWEST_GUIDES), _MOST_GUIDES))
    is_measured, verdicts = means > counts.mean(), adjustments.Verdicts()

    if adjust and profiles.by_sample is None:
        shares = adjustments.refine_shares(values[:, guides].astype(float), shares, design, verdicts)
    levels, variances = fit_levels(values, shares, profiles, reduced_svd(centred(design))[0])

    # The log of a few counts is too low. Where depth follows a term, the offset keeps that well under the term's error.
    plain = LinearModel(design.matrix, design.contrasts, design.donors)
    uneven = np.nanmax(np.abs(plain.fit(counts[:, None]).effect[:, 0]) / plain.unit_error**2)
    expected, offset = shares.clip(0) @ levels[:, guides], np.float32(0.25 + 2 * (counts.mean() + uneven))
    # Sizes are median ratios: by totals, a few abundant genes that changed would make all the others seem to.
    values /= np.median(values[:, guides] / expected, axis=1, keepdims=True).clip(0.1, 10).astype(np.float32)
    logs = np.log((values[:, guides] + offset) / (expected + offset))

    # Where the spots have shown the levels, composition needs no coefficients, which a few slides could not bear.
    composition = shares if profiles.by_sample is None else shares[:, :0]
    correlation = donor_correlation(shared_matrix(composition, design), logs[:, :_GUIDES_FOR_DONORS], design.donors)
    if adjust:
        design = adjustments.add_factors(logs, counts, composition, design, correlation, verdicts)
    design.notes.extend(adjustments.describe(verdicts, composition, design))

    model = shared_model(composition, design, correlation)
    bulk, typical = _changes_in_bulk(values, shares, levels, offset, counts.mean(), model)
    p_values = np.where(is_measured, bulk.p_value(), np.nan)
    if profiles.by_sample is None:
        effects, errors = _changes_by_type(values, shares, design, correlation, model.unit_error)
    else:
        fits = [plain.fit(share * profiles.by_sample[:, k], True)[:2] for k, share in enumerate(mean_shares)]
        effects, errors = np.stack(fits, axis=2)

    parts, (fold, elsewhere), bulk_fold = mean_shares[:, None] * levels, np.empty((2, *shape)), np.empty(p_values.shape)
    for k, coefficient in enumerate(design.tested):
        column, total = design.matrix[:, coefficient.position], parts.sum(axis=0)
        sides = [side @ values / (side @ shares.clip(0) @ levels) for side in coefficient.sides or []]
        movement = measure_movement(bulk.effect[k], offset / typical, column, coefficient, sides)
        odds = gene_shares(parts, variances, errors[k] * column.std())
        changed = false_discovery_rate(p_values[k]) < _CHANGED_FDR
        fold[k], elsewhere[k] = attribute(movement, odds, effects[k] / total, errors[k] / total, changed)
        bulk_fold[k] = np.log(movement.after / movement.before) / movement.span

    can_tell = np.isfinite(profiles.means).any() | np.isfinite(errors)
    has_part = common[:, None] & (parts >= _LEAST_GENE_SHARE * parts.sum(axis=0))
    tested = can_tell & has_part & np.isfinite(p_values)[:, None]
    to_log2 = np.log(2) * np.array([coefficient.unit for coefficient in design.tested])[:, None, None]
    terms, bulk_fdr = np.array([each.term for each in design.tested]), np.empty(p_values.shape)
    for term in set(terms):
        bulk_fdr[terms == term] = false_discovery_rate(p_values[terms == term])
    # A hit is wrong if the gene changed only in other types, or else if it did not change.
    return {
        "expression": np.where(tested, levels, np.nan),
        "log2_fold_change": np.where(tested, fold / to_log2, np.nan),
        "p_value": np.where(tested, elsewhere + (1 - elsewhere) * p_values[:, None], np.nan),
        "fdr": np.where(tested, elsewhere + (1 - elsewhere) * bulk_fdr[:, None], np.nan),
        "bulk_log2_fold_change": np.where(np.isnan(p_values), np.nan, bulk_fold)[:, None] / to_log2,
        "bulk_fdr": bulk_fdr[:, None],
    }


def _changes_in_bulk(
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


def _changes_by_type(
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
