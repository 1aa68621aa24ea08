"""The sample sheet's columns, as arguments and formulas name them, and as groups or numbers with a slope."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from scdeconv._messages import InputError, listed

_FEW_VALUES = 12
_FUNCTIONS = "C|slope|log|log2|log10"
_MOST_PRODUCTS = 8  # each * may double the terms
_EXAMPLE = "'~ arm * visit + age'"


class Variable(NamedTuple):
    """A column, and the function around it: `C`, `slope`, `log`, `log2`, `log10` or none."""

    column: str
    function: str = ""

    def __str__(self) -> str:
        return self.column if self.function in ("", "C", "slope") else f"{self.function}({self.column})"


Term: TypeAlias = tuple[Variable, ...]


def check_column(obs: pd.DataFrame, name: object, argument: str) -> str:
    """Return a column's name as text, or say which columns there are."""
    if str(name) not in obs:
        raise InputError(f"obs has no column {name!r}. Set {argument}= to one of: {listed(obs, 30)}.")
    return str(name)


def as_variable(obs: pd.DataFrame, name: object, argument: str) -> Variable:
    """Read an argument that names a column, bare or as in `slope(dose)`."""
    if str(name) not in obs and (call := re.fullmatch(rf"({_FUNCTIONS})\((.+)\)", str(name))):
        return Variable(check_column(obs, call[2], argument), call[1])
    return Variable(check_column(obs, name, argument))


def parse_formula(formula: str, columns: Iterable[str]) -> list[Term]:
    """Return the terms other than the intercept.

    formulaic would run a formula's calls as Python, so it sees only operators and names that are made here.
    """
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    if not isinstance(formula, str):
        raise InputError(f"formula= must be text such as {_EXAMPLE}.")
    columns = sorted(filter(None, columns), key=len, reverse=True)
    names = "|".join(map(re.escape, columns)) or "(?!)"
    name = rf"`(?:{names})`|(?:{names})(?![\w.])"
    token = re.compile(
        rf"(?:np\.)?(?P<function>{_FUNCTIONS})\(\s*(?P<argument>{name})\s*\)"
        rf"|(?P<column>{name})|(?P<operator>[-+*:/()\s]|1(?![\w.]))"
    )
    text, position, safe = formula.strip().removeprefix("~"), 0, ""
    variables: dict[Variable, str] = {}
    while position < len(text):
        if not (match := token.match(text, position)):
            raise InputError(
                f"formula= cannot be read from {text[position : position + 30]!r}. Write it as {_EXAMPLE}, with "
                "+, *, :, C(), slope(), log(), log2() or log10(). Donors go in donor_key=, and a group to compare "
                f"with in reference=. The columns are {listed(sorted(columns), 30)}."
            )
        if found := match["argument"] or match["column"]:
            variable = Variable(found if found in columns else found[1:-1], match["function"] or "")
            safe += f" {variables.setdefault(variable, f'v{len(variables)}')} "
        else:
            safe += match["operator"]
        position = match.end()
    if sum(map(safe.count, "*:/")) > _MOST_PRODUCTS or re.search(r"\*\s*\*", safe):
        raise InputError(f"formula= may have {_MOST_PRODUCTS} of *, : and /, and no **. Keep the terms that you need.")
    if re.search(r"v\d+\s*\(", safe):
        raise InputError(f"formula={formula!r} calls a column as a function. Put + or * before the bracket.")
    try:
        terms = [[factor.expr for factor in term.factors] for term in Formula(safe)]
    except (FormulaicError, RecursionError) as error:
        raise InputError(f"formula={formula!r} cannot be read. Write it as {_EXAMPLE}.") from error
    by_name = {name: variable for variable, name in variables.items()}
    if ["1"] not in terms or len(terms) < 2:
        raise InputError(f"formula={formula!r} must keep the intercept and have a term to test, as in {_EXAMPLE}.")
    return [tuple(by_name[name] for name in term if name != "1") for term in terms if term != ["1"]]


def as_groups(column: pd.Series) -> str:
    """Return the `groupby` that tests a column as groups, whatever it holds."""
    return f"C({column.name})" if is_numeric_dtype(column) else str(column.name)


def as_label(value: object) -> str:
    """Write a group's name without the spaces around it, and 2.0, as a column with gaps holds it, as 2."""
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value).strip()


def tidy_labels(column: pd.Series) -> pd.Series:
    """Return a column as categories of text, in their order. A blank is missing."""
    labels = pd.Categorical(column).remove_unused_categories()
    merged, names = pd.factorize(np.array([as_label(name) or None for name in labels.categories], dtype=object))
    tidy = pd.Categorical.from_codes(np.append(merged, -1)[labels.codes], names)
    return pd.Series(tidy, column.index, name=column.name)


def is_complete(obs: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return the mask of the rows that have a value in all these columns."""
    return np.all([tidy_labels(obs[name]).notna() for name in columns], axis=0)


def find_usable(obs: pd.DataFrame, fitted: np.ndarray, columns: list[str], kind: str, notes: list[str]) -> np.ndarray:
    """Return the mask of the fitted samples that have all `columns`, of which those of interest are of this `kind`."""
    used = fitted & is_complete(obs, columns)
    if not used.any():
        raise InputError(f"No sample has a fit and a value in each of {listed(columns)}. Fill those in.")
    if not used.all():
        notes.append(f"Left out {(~used).sum():,} with no fit, {kind} or covariate: {listed(obs.index[~used])}.")
    return used


def check_spelling(labels: pd.Series, remedy: str = "") -> None:
    """Refuse labels that differ only in letter case or spaces. 'Drug' and 'drug' are one, but 'Aa' and 'aa' are two."""
    names = labels.cat.categories.astype(str)
    plain = names.str.casefold().str.replace(r"\s", "", regex=True)
    if plain.has_duplicates:
        raise InputError(
            f"obs[{labels.name!r}] has {listed(names[plain == plain[plain.duplicated()][0]])}, which differ only in "
            f"letter case or spaces. If they are the same, spell them alike.{remedy}"
        )


def read_variables(
    obs: pd.DataFrame, terms: list[Term], donor_key: str | None, donors: np.ndarray, notes: list[str]
) -> dict[Variable, pd.Categorical | np.ndarray]:
    """Read each variable as groups named by text or as the numbers of a slope, and say which where it may be either."""
    values = {}
    for variable in dict.fromkeys(variable for term in terms for variable in term):
        column = obs[variable.column].astype("category") if variable.column == donor_key else obs[variable.column]
        is_slope = variable.function not in ("", "C")
        if not variable.function and is_numeric_dtype(column) and column.nunique() > 2:
            # The week of `arm * week` starts at 0, where codes start at 1.
            is_trend = column.min() == 0 and any(variable in term for term in terms if len(term) > 1)
            is_slope = is_trend or not _are_codes(column, donors)
            taken, other, function = ("a slope", "groups", "C") if is_slope else ("groups", "a slope", "slope")
            notes.append(f"{column.name!r} is taken as {taken}. For {other}, write it as '{function}({variable})'.")
        if not (is_slope or variable.function):
            check_spelling(tidy_labels(column), f" If not, write the column as 'C({variable})'.")
        values[variable] = _read_numbers(column, variable) if is_slope else pd.Categorical(tidy_labels(column))
    return values


def _read_numbers(column: pd.Series, variable: Variable) -> np.ndarray:
    is_log = variable.function.startswith("log")
    if not is_numeric_dtype(column) or (is_log and (column <= 0).any()):
        raise InputError(
            f"{variable.function}({variable.column}) needs numbers{' above 0' * is_log} in obs[{variable.column!r}]. "
            "Add a column that has them."
        )
    numbers = column.to_numpy(dtype=float)
    if not np.isfinite(numbers).all():
        raise InputError(f"obs[{variable.column!r}] has infinite values. Set them to NaN to leave those samples out.")
    return getattr(np, variable.function)(numbers) if is_log else numbers


def _are_codes(column: pd.Series, donors: np.ndarray) -> bool:
    """Tell whole numbers that name groups, such as batches: they are few or count from 1, and donors share them."""
    values = np.unique(column.to_numpy(dtype=float))
    is_few = len(values) <= _FEW_VALUES or np.array_equal(values, np.arange(len(values)) + 1)
    is_shared = len(set(zip(donors, column, strict=True))) >= 2 * len(values)
    return is_few and is_shared and all(value.is_integer() for value in values)
