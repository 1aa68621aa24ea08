"""Sample sheets and tables of labels, joined to the data by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from scdeconv._genes import as_text
from scdeconv._messages import InputError, listed
from scdeconv._slots import safe_names
from scdeconv._tables import find_decimal, read_cells
from scdeconv.io._atomic import AnyPath
from scdeconv.io._columns import names_rows
from scdeconv.io._r_values import is_r_file, read_r
from scdeconv.io._table import check_names, distinct, from_spreadsheet_text, nothing_listed, typed

Frame: TypeAlias = pd.DataFrame | pd.Series
Sheet: TypeAlias = AnyPath | Frame

_BARCODE = re.compile(r"[ACGT]{8,}(?:[-_+.]?[ACGT]{8,})*")


def listed_in(sheet: Sheet | Sequence[str] | None) -> Callable[[Sequence[str]], np.ndarray]:
    """Return a test of which of some names are in the sheet's column of names."""
    if sheet is None:
        return nothing_listed
    table = _with_index(sheet) if isinstance(sheet := _loaded(sheet), Frame) else _read_sheet(sheet, [])[0]
    columns = [_as_r_spells(_comparable([title, *cells]))[0] for title, cells in table.items()] or [[""]]
    titled = [(title, set(cells) - {""}) for title, *cells in columns]

    def is_listed(names: Sequence[str]) -> np.ndarray:
        (names,) = _as_r_spells(_comparable(names))
        title, cells = max(titled, key=lambda column: len(column[1].intersection(names)))
        is_sample = not names_rows(title) and not cells.isdisjoint(names)  # in a sheet without a header
        return np.array([name in cells or (is_sample and name == title) for name in names], dtype=bool)

    return is_listed


def join_sheet(obs: pd.DataFrame, sheet: Any, argument: str, decimal: str | None = None) -> tuple[pd.DataFrame, list]:
    """Return the sheet's other columns in the order of `obs`, joined by name, and the names that it lacks."""
    keys = [_comparable(obs.index), *([_comparable(obs["file"])] if "file" in obs else [])]
    if isinstance(sheet := _loaded(sheet), Frame):
        candidates = _with_index(sheet)
        table = candidates if sheet.index.name or isinstance(sheet.index, pd.RangeIndex) else candidates.iloc[:, 1:]
    else:
        candidates, separator = _read_sheet(sheet, [name for names in keys for name in names])
    columns = {column: _comparable(cells) for column, cells in candidates.items()}

    # Ever looser ways to compare the names are tried, until one finds every name or every row.
    best: tuple[int, list[str], str, list[str]] = (0, keys[0], "", next(iter(columns.values()), []))
    ways: list[Callable] = [lambda *sides: sides, _as_r_spells, *[_by_barcode] * (argument == "labels")]
    for way in ways:
        for column, names, cells in ((column, *way(key, cells)) for key in keys for column, cells in columns.items()):
            n_shared = len(set(names) & set(cells))
            is_sound = way is ways[0] or (n_shared > min(len(obs), len(cells)) / 2 and len(set(names)) == len(names))
            best = (n_shared, names, column, cells) if is_sound and n_shared > best[0] else best
        if best[0] >= min(len(obs), len(candidates)):
            break
    n_shared, names, column, cells = best
    if not n_shared:
        raise InputError(f"No column of {argument}= has names such as {listed(names, 3)}. Rows are joined by name.")
    rows = pd.Series(np.arange(len(cells)), index=pd.Index(cells, dtype=object))
    rows = rows[rows.index.isin(pd.Index(names, dtype=object))]
    check_names(rows.index, "sample or cell", f"{argument}=")
    if not isinstance(sheet, Frame):  # spare rows, such as one of units, have no say in the types
        text = candidates.drop(columns=column).iloc[rows.to_numpy()]
        # Ages and doses are small, so unlike counts they are no sign that another column's marks part the thousands.
        marked = [cell for cell in text[:2000].to_numpy().ravel() if not cell.isdecimal()]
        table = typed(text, decimal or find_decimal(marked, "" if separator == ";" else ".", sheet), sheet)
    rows = rows.reindex(names, fill_value=-1)
    joined = table.drop(columns=column, errors="ignore").reindex(rows.to_numpy()).set_axis(obs.index)
    return joined, obs.index[rows.to_numpy() < 0].tolist()


def read_classes(path: AnyPath, n_columns: int) -> pd.Categorical | None:
    """Return each column's class if this is CIBERSORTx's table of phenotype classes, where 1 marks a member."""

    def is_class(row: list[str]) -> bool:
        return "1" in row[1:] and len(row) > 2 and set(row[1:]) <= {"0", "1", "2", ""}

    rows = [] if is_r_file(path) else read_cells(path, is_class)[1]
    if not rows or not all(map(is_class, rows)) or len(rows) >= len(rows[0]):
        return None
    marks = np.array([row[1:] for row in rows])
    member = marks[:, (marks != "").any(axis=0)] == "1"
    if member.shape[1] != n_columns or (member.sum(axis=0) > 1).any():
        raise InputError(f"The phenotype classes in {path} need {n_columns:,} columns, each with at most one 1 in it.")
    return pd.Categorical([rows[column.argmax()][0] if column.any() else None for column in member.T])


def _loaded(sheet: Sheet | Sequence[str]) -> Sheet:
    """Make a table of a list of names, or of the data frame or named vector in an R file. Leave the rest."""
    if not isinstance(sheet, Frame | str | PathLike):
        return pd.DataFrame({"name": list(sheet)})
    if isinstance(sheet, Frame) or not is_r_file(sheet):
        return sheet
    found = [value for value in read_r(sheet).values() if value.is_frame or value.classes[0] in ("factor", "vector")]
    if len(found) != 1:
        raise InputError(f"{sheet} should hold one data frame or named vector. In R, save that alone with saveRDS.")
    (value,) = found
    return value.frame() if value.is_frame else pd.Series(value.vector(), value.names("names"), name="label")


def _with_index(sheet: Frame) -> pd.DataFrame:
    table = pd.DataFrame(sheet).reset_index(drop=isinstance(sheet.index, pd.RangeIndex), allow_duplicates=True)
    return table.set_axis(safe_names(table.columns), axis=1)


def _comparable(names: Iterable[object]) -> list[str]:
    """Even out what looks alike in a name: composed and separate accents, and kinds of spaces."""
    return [unicodedata.normalize("NFKC", name) for name in as_text(names)]


def _as_r_spells(*sides: list[str]) -> list[list[str]]:
    """R turns the header `1-a` into `X1.a`."""
    return [[re.sub(r"\W|^(?=\d)", lambda found: "." if found[0] else "X", name) for name in side] for side in sides]


def _by_barcode(names: list[str], cells: list[str]) -> list[list[str]]:
    """Spell barcodes as the sheet does, where `AAAC-2` is `lung_AAAC`. Shared barcodes show which library is which."""
    ours, theirs = (pd.DataFrame(map(_split_barcode, side), columns=["code", "library"]) for side in (names, cells))
    pairs = ours.dropna().merge(theirs.dropna().groupby("code").head(100), on="code")
    spelling = {}
    for library, found in pairs.groupby("library_x")["library_y"]:
        (best, most), (_, second) = [*Counter(found).most_common(2), ("", 0)][:2]
        if most > max(2 * second, min((ours["library"] == library).sum(), (theirs["library"] == best).sum()) / 2):
            spelling[library] = best
    parts = zip(names, ours["code"], ours["library"], strict=True)
    return [[spelling[lib].replace("\x1f", code) if lib in spelling else name for name, code, lib in parts], cells]


def _split_barcode(name: str) -> tuple[str | None, str]:
    found = _BARCODE.search(name)
    return (found[0], name.replace(found[0], "\x1f", 1)) if found else (None, "")


def _read_sheet(path: AnyPath, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Read a table of text and its separator. The names that it should hold show whether it has a header."""
    known = set(names)

    def has_name(row: list[str]) -> bool:
        return not known.isdisjoint(_comparable(row)) or any(map(_BARCODE.search, row))

    header, rows, separator = read_cells(path, has_name, lambda row: any(map(names_rows, row)) and not has_name(row))
    titles = distinct([name or f"column_{i + 1}" for i, name in enumerate(header)])
    table = pd.DataFrame(rows, columns=titles, dtype=object)
    table = table.loc[:, [bool(name) or any(cells) for name, (_, cells) in zip(header, table.items(), strict=True)]]
    return table.apply(lambda cells: pd.Series(map(from_spreadsheet_text, cells), dtype=object)), separator
