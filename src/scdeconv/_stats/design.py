"""A study's design: its samples, donors, model matrix and the coefficients to test."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdeconv._messages import InputError, check_choice, listed
from scdeconv._stats.columns import Term, Variable, as_label, as_variable, find_usable, parse_formula, read_variables
from scdeconv._stats.donors import code_donors, find_donors
from scdeconv._stats.linear import LinearModel

MAX_GROUPS = 100
MAX_COEFFICIENTS = 2000

#: Each variable's groups, as a `Categorical`, or its numbers.
Values = dict[Variable, Any]
Covariates = str | Sequence[str] | None


class Coefficient(NamedTuple):
    """A column of the model matrix. For one factor's level, the masks mark its samples and its reference's."""

    position: int
    term: str
    group: str
    reference: str
    is_slope: bool
    #: What the column was divided by, so that no tolerance depends on the unit of a slope.
    unit: float
    sides: tuple[np.ndarray, np.ndarray] | None


@dataclass(frozen=True)
class Design:
    """The model of the samples in the mask `used`. The first column of `matrix` is the intercept."""

    used: np.ndarray
    matrix: np.ndarray
    tested: list[Coefficient]
    #: The columns of the tested terms and of the terms that they contain.
    primary: np.ndarray
    donors: np.ndarray
    donor_key: str | None
    formula: str
    notes: list[str]

    @property
    def contrasts(self) -> np.ndarray:
        """The rows that pick out the tested coefficients."""
        return np.eye(self.matrix.shape[1])[[coefficient.position for coefficient in self.tested]]


def design_columns(obs: pd.DataFrame, groupby: str | None, formula: str | None, covariates: Covariates) -> list[str]:
    """Return the columns of `obs` that a design speaks of."""
    return _columns(_choose_terms(obs.rename(columns=str), groupby, formula, covariates)[0])


def build_design(
    obs: pd.DataFrame,
    fitted: np.ndarray,
    groupby: str | None,
    formula: str | None,
    covariates: Covariates,
    reference: object | None,
    donor_key: str | None,
    shares: pd.DataFrame | None = None,
) -> Design:
    """Read the arguments that the tests share. Repeated samples are noticed by their `shares`, one row for each."""
    obs = obs.rename(columns=str).infer_objects()
    terms, tested = _choose_terms(obs, groupby, formula, covariates)
    groupby = None if groupby is None else as_variable(obs, groupby, "groupby").column
    notes: list[str] = []
    used = find_usable(obs, fitted, _columns(terms), "group", notes)
    obs = obs[used]
    fractions = None if shares is None else shares.to_numpy()[used]
    found = find_donors(obs, donor_key, _columns(terms), _columns(tested), fractions)
    donor_key, donors = None if found is None else str(found.name), code_donors(obs, found, notes)

    values: Values = read_variables(obs, terms, donor_key, donors, notes)
    factors = {variable: own for variable, own in values.items() if isinstance(own, pd.Categorical)}
    tested_factors = {variable: own for variable, own in factors.items() if any(variable in term for term in tested)}
    for variable, factor in tested_factors.items():
        _check_levels(factor, variable.column, each_repeats=variable.column == groupby)
    values |= _put_references_first(tested_factors, reference, groupby)
    origins = {each: repr(own.categories[0]) if each in factors else "0" for each, own in values.items()}
    for term in tested:
        partners = [each for other in terms if set(term) < set(other) for each in other if each not in term]
        if held := [f"{each} is {origins[each]}" for each in dict.fromkeys(partners)]:
            notes.append(f"As it is in an interaction, {_name(term)!r} is the effect where {' and '.join(held)}.")

    matrix, term_of, described = _model_matrix(terms, values)
    reported = [coefficient for coefficient, term in zip(described, term_of, strict=True) if term in tested]
    primary = np.array([any(set(term) <= set(other) for other in tested) for term in term_of])
    design = Design(used, matrix, reported, primary, donors, donor_key, "~ " + " + ".join(map(_name, terms)), notes)
    _check_estimable(design, strict=groupby is not None)
    return design


def covariate_matrix(obs: pd.DataFrame, terms: list[Term], notes: list[str]) -> np.ndarray:
    """Return the model matrix of independent samples' covariates, without the intercept."""
    if not terms:
        return np.empty((len(obs), 0))
    matrix = _model_matrix(terms, read_variables(obs.infer_objects(), terms, None, np.arange(len(obs)), notes))[0]
    return matrix[:, np.ptp(matrix, axis=0) > 0]


def _choose_terms(
    obs: pd.DataFrame, groupby: str | None, formula: str | None, covariates: Covariates
) -> tuple[list[Term], list[Term]]:
    """Return all the model's terms, and those to test."""
    if groupby is None and formula is None:
        raise InputError(f"Say what to test: set groupby= to one of {listed(obs, 30)}, or give formula=.")
    terms = [] if formula is None else parse_formula(formula, obs.columns)
    tested = terms
    adjusted = covariate_terms(obs, covariates)
    if groupby is not None:
        own = as_variable(obs, groupby, "groupby")
        if own.column in _columns(adjusted):
            raise InputError(f"{own.column!r} cannot be told from itself. Drop it from covariates=.")
        if not (tested := [term for term in terms if own.column in _columns([term])]):
            tested = [(own,)]
            terms = tested + terms
    return list(dict.fromkeys(terms + adjusted)), tested


def covariate_terms(obs: pd.DataFrame, covariates: Covariates) -> list[Term]:
    """Return a term for each covariate."""
    names = [covariates] if isinstance(covariates, str) else [] if covariates is None else covariates
    return list(dict.fromkeys((as_variable(obs, name, "covariates"),) for name in names))


def _columns(terms: list[Term]) -> list[str]:
    return list(dict.fromkeys(variable.column for term in terms for variable in term))


def _check_levels(factor: pd.Categorical, name: str, *, each_repeats: bool) -> None:
    sizes = factor.value_counts()
    if not 2 <= len(sizes) <= MAX_GROUPS:
        raise InputError(
            f"The fitted samples have {len(sizes):,} values of {name!r} ({listed(sizes.index, 3)}). Test a column of "
            f"2 to {MAX_GROUPS} groups, or of numbers. A column that is only to be adjusted for goes in covariates=."
        )
    if each_repeats and (sizes < 2).any():
        raise InputError(
            f"A group needs two fitted samples, and in {name!r} these have one: {listed(sizes.index[sizes < 2])}. "
            f"Leave them out, or merge them into larger groups. For a slope over numbers, write it as 'slope({name})'."
        )


def _put_references_first(factors: Values, reference: object | None, groupby: str | None) -> Values:
    """Reorder the factors that `reference` speaks of. A bare level is of `groupby`, or of any factor that has it."""
    wanted = reference if isinstance(reference, Mapping) else {} if reference is None else {groupby: reference}
    reordered = {}
    for column, level in wanted.items():
        named = {variable: factor for variable, factor in factors.items() if column in (None, variable.column)}
        if not named:
            raise InputError(
                f"reference= needs a tested column of groups, and there are {listed(factors)}. "
                "To take numbers as groups, make their column categorical."
            )
        label = as_label(level)
        check_choice("reference", label, [name for factor in named.values() for name in factor.categories])
        for variable, factor in named.items():
            reordered[variable] = factor.reorder_categories(sorted(factor.categories, key=label.__ne__))
    return reordered


def _model_matrix(terms: list[Term], values: Values) -> tuple[np.ndarray, list[Term], list[Coefficient]]:
    """Return the matrix, with each column scaled to a range of 1, and each column's term and description."""
    from formulaic import model_matrix

    factors = {variable: own for variable, own in values.items() if isinstance(own, pd.Categorical)}
    widths = dict.fromkeys(values, 1) | {variable: len(own.categories) for variable, own in factors.items()}
    if (width := sum(prod(widths[variable] for variable in term) for term in terms)) > MAX_COEFFICIENTS:
        raise InputError(
            f"The model has {width:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}. "
            f"If {str(max(widths, key=widths.__getitem__))!r} is a measurement, convert it to numbers."
        )
    # formulaic sees only names and codes that are made here.
    names = {variable: f"v{k}" for k, variable in enumerate(values)}
    table = {names[each]: pd.Categorical(own.codes) if each in factors else own for each, own in values.items()}
    by_text = {":".join(names[variable] for variable in term): term for term in terms}
    matrix = model_matrix(" + ".join(by_text), pd.DataFrame(table), context={})
    units = (matrix.max() - matrix.min()).replace(0, 1).to_numpy(dtype=float)
    term_of = [by_text.get(str(term), ()) for term, own in matrix.model_spec.term_indices.items() for _ in own]
    described = [_describe(k, term, matrix.columns[k], names, factors, units[k]) for k, term in enumerate(term_of)]
    return matrix.to_numpy(dtype=float) / units, term_of, described


def _name(term: Term) -> str:
    return ":".join(map(str, term))


def _describe(
    position: int, term: Term, column: str, names: dict[Variable, str], factors: Values, unit: float
) -> Coefficient:
    """Read formulaic's name of a column, such as `v0[T.1]:v2`. A level that other terms are nested in has no `T.`."""
    groups, references, sides = [], [], None
    for variable in term:
        if variable not in factors:
            groups.append(str(variable))
        elif level := re.search(rf"{names[variable]}\[(T\.)?(\d+)\]", column):
            factor, code = factors[variable], int(level[2])
            groups.append(factor.categories[code])
            if level[1]:
                references.append(factor.categories[0])
            sides = (factor.codes == code, factor.codes == 0) if len(term) == 1 else None
    is_slope = not set(term) <= set(factors)
    return Coefficient(position, _name(term), ":".join(groups), ":".join(references), is_slope, unit, sides)


def _check_estimable(design: Design, *, strict: bool) -> None:
    """Refuse a design that cannot answer the question, and note the parts of a formula that it cannot."""
    estimable = LinearModel(design.matrix, design.contrasts, design.donors).estimable
    if estimable.all():
        return
    names = [f"{each.term} ({each.group})" for each, able in zip(design.tested, estimable, strict=True) if not able]
    cause = f"{listed(names)} cannot be told from the other terms of {design.formula!r}, or rests on one donor."
    if strict or not estimable.any():
        donors = f" Donors are allowed for by donor_key={design.donor_key!r}, and need not be a term."
        raise InputError(
            f"{cause} Drop the terms that follow it, or merge small groups."
            + (f"{donors} To take samples as independent, set donor_key=None." if design.donor_key else "")
        )
    design.notes.append(f"Not tested: {cause}")
