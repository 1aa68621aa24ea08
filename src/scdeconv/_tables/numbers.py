"""Numbers as people write them: with a decimal point or comma, and perhaps marks between the thousands."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scdeconv._messages import InputError

MISSING = frozenset(["", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "Null", "None"])
_SPACES = " \u00a0\u202f'\u2019"
NUMBER = re.compile(rf"[-+\N{{MINUS SIGN}}]?(\d+([{_SPACES}]\d{{3}})*([.,]\d+)*\.?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_OTHER = {".": ",", ",": "."}


def _grouped(marks: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{marks}]\d{{2,3}})*[{marks}]\d{{3}}"


def find_decimal(cells: Iterable[str], usual: str, source: object) -> str | None:
    """Return the decimal mark that these cells show, or None if they have no marks.

    `1,234` reads both ways. If no other cell settles it, its mark is a decimal only if it is among the `usual`
    ones, and the whole numbers beside it are not all below 1,000, as they would be beside thousands.
    """
    numbers = [cell for cell in map(str.strip, cells) if NUMBER.fullmatch(cell)]
    votes, doubtful = dict.fromkeys(_OTHER, 0), {}
    for mark, other in _OTHER.items():
        could_group = re.compile(_grouped(mark)).fullmatch
        for cell in (cell for cell in numbers if cell.rfind(mark) > cell.rfind(other)):
            if not could_group(cell):
                votes[mark] += cell.count(mark) == 1
            elif cell.count(mark) > 1:
                votes[other] += 1
            else:
                doubtful[mark] = cell
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    largest = max((int(cell[:9]) for cell in numbers if cell.isdecimal()), default=0)
    for mark, cell in doubtful.items():
        if mark not in usual or len(doubtful) > 1 or 0 < largest < 1000:
            raise InputError(
                f"In {source}, {cell!r} may be a decimal number or have a mark between its thousands. "
                f"Set decimal={mark!r} if it is a decimal, else decimal={_OTHER[mark]!r}."
            )
    return next(iter(doubtful), None)


def parse_numbers(cells: list[str] | pa.Array, decimal: str) -> np.ndarray:
    """Read cells as numbers. A missing one comes out NaN, and what is no number infinite."""
    text = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
    text = pc.if_else(pc.is_in(text, pa.array(MISSING)), "nan", pc.replace_substring(text, "\N{MINUS SIGN}", "-"))
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.float64()).to_numpy()
    marks, point = _SPACES + _OTHER[decimal], f"[{decimal}]"
    form = rf"^(nan|[-+]?(\d+{point}?\d*|{point}\d+)([eE][-+]?\d+)?|{_grouped(marks)}({point}\d*)?)$"
    plain = pc.replace_substring(pc.replace_substring_regex(text, f"[{marks}]", ""), decimal, ".")
    return pc.if_else(pc.match_substring_regex(text, form), plain, "inf").cast(pa.float64()).to_numpy()
