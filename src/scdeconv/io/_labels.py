"""The text around a matrix, as `obs` and `var`: annotation columns, sample sheets and label tables."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from scdeconv._genes import ID_COLUMNS, as_text, plain_header
from scdeconv._messages import InputError, listed
from scdeconv._slots import safe_names
from scdeconv.io._atomic import AnyPath
from scdeconv.io._cells import SEPARATORS, opener, split
from scdeconv.io._head import MISSING


def typed(text: pd.DataFrame) -> pd.DataFrame:
    """Give columns of text storable names, and numbers where all are numbers. IDs such as 007 stay text."""
    columns = {}
    for name, (_, column) in zip(safe_names(text.columns), text.items(), strict=True):
        cells = pd.Series(column.to_numpy(dtype=object), dtype=object)
        if ID_COLUMNS.fullmatch(plain_header(name)):
            columns[name] = cells.to_numpy()
            continue
        known = cells.mask(cells.isin(MISSING))
        numbers = pd.to_numeric(known.map(_with_point, na_action="ignore"), errors="coerce")
        if numbers.count() == known.count() and not cells.str.match(r"0\d|\d{16}").any():
            columns[name] = numbers.to_numpy()
        else:
            columns[name] = pd.Categorical(cells.mask(cells.isin(["", "NA"])))
    return pd.DataFrame(columns, index=text.index)


def _with_point(cell: str) -> str:
    """Undo a decimal comma. One before three digits may mark thousands, so it stays, and its column is text."""
    return cell.replace(",", ".") if "," in cell and re.fullmatch(r"-?\d+,(?!\d{3}$)\d+", cell) else cell


def _comparable(names: Iterable[object]) -> list[str]:
    """Even out what looks alike in a name: composed and separate accents, and kinds of spaces."""
    return [unicodedata.normalize("NFKC", name) for name in as_text(names)]


def distinct(names: list[str]) -> pd.Index:
    """Mark repeats as scanpy does, with -1, -2 and so on. Gene matching combines them again."""
    taken, copies, result = set(names), Counter[str](), []
    if len(taken) == len(names):
        return pd.Index(names, dtype=object)
    for name in names:
        copy = name
        while copies[name] and (copy := f"{name}-{copies[name]}") in taken:
            copies[name] += 1
        copies[name] += 1
        result.append(copy)
    return pd.Index(result, dtype=object)


def check_names(names: pd.Index, what: str, source: object) -> None:
    """Refuse samples or cell types without a name of their own."""
    if names.has_duplicates:
        repeats = listed(names[names.duplicated()].unique())
        raise InputError(f"In {source}, several rows or columns name the same {what}: {repeats}. Rename or drop them.")
    if "" in names:
        raise InputError(f"In {source}, the {what} in row or column {names.get_loc('') + 1} has no name. Name it.")


def join_sheet(
    obs: pd.DataFrame, sheet: AnyPath | pd.DataFrame | pd.Series, argument: str
) -> tuple[pd.DataFrame, list]:
    """Return the sheet's other columns in the order of `obs`, joined by name, and the names that it lacks."""
    keys = [_comparable(obs.index), *([_comparable(obs["file"])] if "file" in obs else [])]
    if isinstance(sheet, pd.DataFrame | pd.Series):
        table = pd.DataFrame(sheet)
        has_names = not isinstance(table.index, pd.RangeIndex)
        table = table.reset_index(drop=not has_names, allow_duplicates=True)
        candidates = table = table.set_axis(safe_names(table.columns), axis=1)
        table = table.iloc[:, 1:] if has_names and not sheet.index.name else table
    else:
        candidates = _read_sheet(Path(sheet).expanduser(), {name for names in keys for name in names})
        candidates = candidates.set_axis(safe_names(candidates.columns), axis=1)
        table = typed(candidates)
    options = [(names, column, _comparable(candidates[column])) for names in keys for column in candidates]
    names, column, cells = max(options, key=lambda o: len(set(o[0]) & set(o[2])), default=(keys[0], "", []))
    if not set(names) & set(cells):
        raise InputError(
            f"No column of {argument}= holds the data's names, such as {listed(names, 3)}; its first has "
            f"{listed(cells, 3)}. Rows are joined by name, so give it a column of those names."
        )
    rows = pd.Series(np.arange(len(cells)), index=pd.Index(cells, dtype=object))
    rows = rows[rows.index.isin(names)]
    check_names(rows.index, "sample or cell", f"{argument}=")
    rows = rows.reindex(names, fill_value=-1)
    joined = table.drop(columns=column, errors="ignore").reindex(rows.to_numpy()).set_axis(obs.index)
    return joined, obs.index[rows.to_numpy() < 0].tolist()


def _read_sheet(path: Path, names: set[str]) -> pd.DataFrame:
    """Read a table of text. The names that it should hold show its separator, and whether it has a header."""
    with opener(path)() as file:
        lines = file.readlines()

    def fit(separator: str) -> tuple[int, int]:
        rows = [row for _, row in split(lines[:2000], separator) if len(row) > 1]
        return sum(not names.isdisjoint(_comparable(row)) for row in rows), len(rows) * (separator != " ")

    try:
        numbered = list(split(lines, max(SEPARATORS, key=fit)))
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Look for a quote that is never closed.") from error
    if not numbered:
        raise InputError(f"{path} is empty. It needs a column of names and a column of labels.")
    rows = [row for _, row in numbered]
    first = next((i for i, row in enumerate(rows) if not names.isdisjoint(_comparable(row))), len(rows) - 1)
    width = len(rows[first])
    # The header is the first of the fullest rows above the names. Its first cell may be empty or, from R, absent.
    tops = [i for i, row in enumerate(rows[:first]) if len(row) == width or len(row) == width - 1 > (i < first - 1)]
    top = max(tops, key=lambda i: sum(map(bool, rows[i][1 - width :])), default=-1)
    header = [""] * (width - len(rows[top])) + rows[top] if tops else [f"column_{i + 1}" for i in range(width)]
    body = numbered[top + 1 if tops else first :]
    for line, row in body:
        if len(row) < len(header) or any(row[len(header) :]):
            raise InputError(f"Line {line + 1} of {path} has {len(row)} cells, where the others have {width}. Mend it.")
    table = pd.DataFrame([row[:width] for _, row in body], columns=header, dtype=object)
    return table.loc[:, [bool(name) or any(column) for name, column in table.items()]]
