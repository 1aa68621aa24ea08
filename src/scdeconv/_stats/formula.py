"""The text of a formula as terms over a sample sheet's columns. None of the text is ever evaluated."""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from scdeconv._messages import InputError, listed

FUNCTIONS = "C|slope|log|log2|log10"
_MOST_PRODUCTS = 8  # each * may double the terms
_EXAMPLE = "'~ arm * visit + age'"


class Variable(NamedTuple):
    """A column, and the function around it: `C`, `slope`, `log`, `log2`, `log10` or none."""

    column: str
    function: str = ""

    def __str__(self) -> str:
        return self.column if self.function in ("", "C", "slope") else f"{self.function}({self.column})"


Term: TypeAlias = tuple[Variable, ...]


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
        rf"(?:np\.)?(?P<function>{FUNCTIONS})\(\s*(?P<argument>{name})\s*\)"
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
