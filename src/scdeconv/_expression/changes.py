"""The steps of a test of genes: allow for what is known and learnt, find the changes, and say whose they are."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from scdeconv._expression import adjust as adjustments
from scdeconv._expression.attribution import GeneShares, Movement, attribute
from scdeconv._expression.levels import TypeProfiles, fit_levels, guide_genes
from scdeconv._expression.mixtures import fill_gaps, one_count
from scdeconv._expression.models import (
    centred,
    changes_by_type,
    changes_in_bulk,
    changes_of_levels,
    is_common,
    log_offset,
    shared_matrix,
    shared_model,
)
from scdeconv._messages import InputError, listed, warn
from scdeconv._stats.design import Design
from scdeconv._stats.linear import donor_correlation, false_discovery_rate, reduced_svd

# The genes that sizes, shares and factors are learnt from have this many counts even in the shallow samples.
_GUIDE_COUNTS, _FEWEST_GUIDES, _MOST_GUIDES = 10, 50, 2000
_GUIDES_FOR_DONORS = 200
_MOST_GAPS = 0.1
_LEAST_GENE_SHARE = 0.05
_CHANGED_FDR = 0.05
_MOST_ROWS = 50_000_000


class Cohort(NamedTuple):
    """The samples of a design. `values` are per million, and are changed in place."""

    values: np.ndarray
    shares: np.ndarray
    profiles: TypeProfiles
    #: Samples x types x genes, where each sample's own levels are known, as a slide's are from its spots.
    own_levels: np.ndarray | None = None


def compare_genes(cohort: Cohort, design: Design, types: pd.Index, genes: pd.Index, *, adjust: bool) -> pd.DataFrame:
    """Return a row for each tested coefficient, type and gene. What was allowed for goes into the design's notes."""
    values, shares, mean_shares = cohort.values, cohort.shares, cohort.shares.mean(axis=0)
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

    if adjust and cohort.own_levels is None:
        shares = adjustments.refine_shares(values[:, guides].astype(float), shares, design, verdicts)
    levels, variances = fit_levels(values, shares, cohort.profiles, reduced_svd(centred(design))[0])
    expected, offset = shares.clip(0) @ levels[:, guides], log_offset(counts, design)
    # Sizes are median ratios: by totals, a few abundant genes that changed would make all the others seem to.
    values /= np.median(values[:, guides] / expected, axis=1, keepdims=True).clip(0.1, 10).astype(np.float32)
    logs = np.log((values[:, guides] + offset) / (expected + offset))
    # Where the spots have shown the levels, composition needs no coefficients, which a few slides could not bear.
    composition = shares if cohort.own_levels is None else shares[:, :0]
    correlation = donor_correlation(shared_matrix(composition, design), logs[:, :_GUIDES_FOR_DONORS], design.donors)
    if adjust:
        design = adjustments.add_factors(logs, counts, composition, design, correlation, verdicts)
    design.notes.extend(adjustments.describe(verdicts, composition, design))

    model = shared_model(composition, design, correlation)
    bulk, typical = changes_in_bulk(values, shares, levels, offset, counts.mean(), model)
    p_values = np.where(is_measured, bulk.p_value(), np.nan)
    if cohort.own_levels is None:
        effects, errors = changes_by_type(values, shares, design, correlation, model.unit_error)
    else:
        effects, errors = changes_of_levels(cohort.own_levels, mean_shares, design)

    parts, (fold, elsewhere), bulk_fold = mean_shares[:, None] * levels, np.empty((2, *shape)), np.empty(p_values.shape)
    for k, coefficient in enumerate(design.tested):
        column, total = design.matrix[:, coefficient.position], parts.sum(axis=0)
        sides = [side @ values / (side @ shares.clip(0) @ levels) for side in coefficient.sides or []]
        movement = Movement.of(bulk.effect[k], offset / typical, column, coefficient, sides)
        gene_shares = GeneShares.of(parts, variances, errors[k] * column.std())
        changed = false_discovery_rate(p_values[k]) < _CHANGED_FDR
        fold[k], elsewhere[k] = attribute(movement, gene_shares, effects[k] / total, errors[k] / total, changed)
        bulk_fold[k] = np.log(movement.after / movement.before) / movement.span

    can_tell = np.isfinite(cohort.profiles.means).any() | np.isfinite(errors)
    has_part = is_common(cohort.shares)[:, None] & (parts >= _LEAST_GENE_SHARE * parts.sum(axis=0))
    tested = can_tell & has_part & np.isfinite(p_values)[:, None]
    to_log2 = np.log(2) * np.array([coefficient.unit for coefficient in design.tested])[:, None, None]
    numbers = {"expression": levels, "log2_fold_change": fold / to_log2}
    bulk_fdr = _fdr_by_term(p_values, design)
    for name, unchanged in ("p_value", p_values), ("fdr", bulk_fdr):
        # A hit is wrong if the gene changed only in other types, or else if it did not change.
        numbers[name] = elsewhere + (1 - elsewhere) * unchanged[:, None]
    numbers = {name: np.where(tested, table, np.nan) for name, table in numbers.items()}
    numbers["bulk_log2_fold_change"] = np.where(np.isnan(p_values), np.nan, bulk_fold)[:, None] / to_log2
    _note_untested(~tested.any(axis=2), design, types)
    return _long_table(numbers | {"bulk_fdr": bulk_fdr[:, None]}, design, types, genes)


def _fdr_by_term(p_values: np.ndarray, design: Design) -> np.ndarray:
    terms, adjusted = np.array([each.term for each in design.tested]), np.empty(p_values.shape)
    for term in set(terms):
        adjusted[terms == term] = false_discovery_rate(p_values[terms == term])
    return adjusted


def _note_untested(untested: np.ndarray, design: Design, types: pd.Index) -> None:
    if untested.any():
        design.notes.append(
            f"These types are too rare or cannot be told from the others{' in some terms' * (len(untested) > 1)}, and "
            f"are NaN: {listed(types[untested.any(axis=0)])}. Sum similar types with groups=."
        )
    if untested.all():
        warn(design.notes[-1])


def _long_table(numbers: dict[str, np.ndarray], design: Design, types: pd.Index, genes: pd.Index) -> pd.DataFrame:
    """Give a row to each cell of arrays that broadcast to tested coefficients x types x genes."""
    shape, columns = (len(design.tested), len(types), len(genes)), {}
    axes = {"cell_type": (types, 1), "gene": (genes, 2)}
    axes |= {name: ([getattr(each, name) for each in design.tested], 0) for name in ("term", "group", "reference")}
    for name, (labels, axis) in axes.items():
        codes, categories = pd.factorize(pd.Index(labels))
        along_axis = codes.astype(np.int32)[np.indices(shape, sparse=True)[axis]]
        columns[name] = pd.Categorical.from_codes(np.broadcast_to(along_axis, shape).ravel(), categories)
    return pd.DataFrame(
        columns | {name: np.broadcast_to(each, shape).astype(float).ravel() for name, each in numbers.items()}
    )
