"""Numbers as people write them: with a decimal point or comma, and perhaps marks between the thousands."""

import re
from pathlib import Path

import numpy as np

from scdeconv._messages import InputError
from scdeconv.io._cells import NUMBER
from scdeconv.io._head import MISSING

_OTHER = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'"


def _grouped(marks: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+"


def find_decimal(cells: list[str], separator: str, path: Path) -> str | None:
    """Return the decimal mark that these cells prove, if any, and refuse those that read both ways."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    marked = {mark: [cell for cell in numbers if mark in cell] for mark in _OTHER}
    votes = dict.fromkeys(_OTHER, 0)
    for mark, found in marked.items():
        could_group = re.compile(_grouped(mark))
        for cell in found:
            if cell.count(mark) > 1 or cell.rfind(_OTHER[mark]) > cell.rfind(mark):
                votes[_OTHER[mark]] += 1
            elif not could_group.fullmatch(cell):
                votes[mark] += 1
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # Each marked cell reads as 1.234 or 1234. Small whole numbers beside them suggest thousands; large ones deny it.
    whole = [int(cell[:9]) for cell in numbers if cell.isdecimal()]
    for mark, found in marked.items():
        if found and (0 < max(whole, default=0) < 1000 or marked[_OTHER[mark]] or (mark == "," and separator != ";")):
            raise InputError(
                f"In {path}, {found[0]!r} may be a decimal number or have a mark between its thousands. "
                f"Set decimal={mark!r} if it is a decimal, else decimal={_OTHER[mark]!r}."
            )
        if found:
            return mark
    return None


def parse_numbers(cells: list[object], decimal: str, *, grouped: bool) -> np.ndarray:
    """Read the cells that pandas could not. What is neither a number nor missing comes out infinite."""
    point = re.escape(decimal)
    plain = re.compile(rf"[-+]?(\d+{point}?\d*|{point}\d+)([eE][-+]?\d+)?")
    marks = _SPACES + _OTHER[decimal] * grouped
    with_marks = re.compile(rf"{_grouped(marks)}({point}\d*)?")
    remove = str.maketrans({decimal: ".", **dict.fromkeys(marks)})

    def parse(cell: object) -> float:
        text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
        if text in MISSING:
            return np.nan
        return float(text.translate(remove)) if plain.fullmatch(text) or with_marks.fullmatch(text) else np.inf

    return np.array([parse(cell) for cell in cells], dtype=float)
