"""A table of numbers, what its user has said about it, and the text around it as `obs` and `var`."""

import re
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from scipy import sparse

from scdeconv._genes import ID_COLUMNS, as_text, plain_header
from scdeconv._messages import InputError, check_choice, listed, warn
from scdeconv._slots import safe_names
from scdeconv._tables import MISSING, NUMBER, find_decimal, parse_numbers

Orientation: TypeAlias = Literal["auto", "genes_in_rows", "samples_in_rows"]

# Headers of the gene's length, best first.
_LENGTHS = ("effectivelength", "efflength", "length", "lengthbp", "genelength", "exonlength", "transcriptlength")
_IS_ID = re.compile(r"0\d|\d{16}").match  # as 007, or too long for a float
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def nothing_listed(names: Sequence[str]) -> np.ndarray:
    """Stand in for a sample sheet."""
    return np.zeros(len(names), dtype=bool)


@dataclass(frozen=True)
class Options:
    """What the user has said about a file. `listed` tells which of some names their sample sheet has."""

    orientation: Orientation = "auto"
    measure: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    exclude: Collection[str] = ()
    listed: Callable[[Sequence[str]], np.ndarray] = nothing_listed
    is_bulk: bool = False

    def __post_init__(self) -> None:
        check_choice("orientation", self.orientation, get_args(Orientation))
        check_choice("decimal", self.decimal, (None, ".", ","))

    @property
    def remedy(self) -> str:
        """How to say what a column is."""
        by_arguments = "List the samples in samples=, or name what is no sample in exclude=."
        return by_arguments if self.is_bulk else "Rename what is a sample, and remove what is none."


@dataclass
class Table:
    """The numbers of a file, and the text around them."""

    path: Path
    values: Any  # rows x columns
    rows: pd.DataFrame  # the annotation columns, as text, indexed by the rows' names
    columns: pd.DataFrame  # the same for the columns, from further header rows
    header: list[str]  # of all columns; all empty if the file has none
    corner: str = ""  # the header of the names
    decimal: str | None = "."
    comments: list[list[str]] = field(default_factory=list)

    def turned(self) -> Self:
        """Swap the rows and columns."""
        return replace(self, values=self.values.T, rows=self.columns, columns=self.rows)

    def with_columns(self, is_kept: np.ndarray) -> Self:
        """Keep some columns. Where they stand together, as they mostly do, the values are not copied."""
        at = np.flatnonzero(is_kept)
        kept = slice(at[0], at[-1] + 1) if len(at) and at[-1] - at[0] < len(at) else at
        return replace(self, values=self.values[:, kept], columns=self.columns.iloc[kept])

    def set_aside(self, is_out: np.ndarray) -> Self:
        """Make annotation of some columns of numbers."""
        if is_out.all():
            raise InputError(f"{self.path} has no column of numbers beside its names and annotation. Check its header.")
        notes = pd.DataFrame(map(as_text, dense(self.values[:, is_out]).T), self.columns.index[is_out], dtype=object).T
        rows = pd.concat([self.rows.reset_index(drop=True), notes], axis=1).set_axis(self.rows.index)
        return replace(self, rows=rows).with_columns(~is_out)


def dense(values: Any) -> np.ndarray:
    """Return a small part of a table's values as an array."""
    return values.toarray() if sparse.issparse(values) else values


def typed(text: pd.DataFrame, decimal: str | None = ".", source: object = None) -> pd.DataFrame:
    """Give columns of text storable names, and numbers where all are numbers. A `source` is warned of stray words."""
    columns = {}
    for name, (_, column) in zip(safe_names(distinct(as_text(text.columns))), text.items(), strict=True):
        cells, kinds = column.tolist(), set(column) - MISSING
        words = sorted(cell for cell in kinds if not NUMBER.fullmatch(cell))
        if source and 0 < len(words) < len(kinds) / 2:
            warn(f"The column {name!r} of {source} is read as text, since {listed(words, 3)} stands among its numbers.")
        if ID_COLUMNS.fullmatch(plain_header(name)):
            columns[name] = pd.Series(cells, dtype=object)
        elif words or any(map(_IS_ID, kinds)) or np.isinf(numbers := _numbers(cells, decimal)).any():
            columns[name] = pd.Series(pd.Categorical([None if cell in ("", "NA") else cell for cell in cells]))
        else:
            is_whole = ((numbers == numbers.round()) & (np.abs(numbers) < 2**53)).all()
            columns[name] = pd.Series(numbers.astype(np.int64 if is_whole else float))
    return pd.DataFrame(columns, index=range(len(text))).set_axis(text.index)


def _numbers(cells: list[str], decimal: str | None) -> np.ndarray:
    """Read a column by the decimal mark that it proves, else by the file's."""
    with suppress(InputError):
        decimal = find_decimal(cells[:2000], "", "a column")
    return parse_numbers(cells, decimal or ".")


def gene_table(text: pd.DataFrame, decimal: str | None = ".") -> pd.DataFrame:
    """Make a `var` of annotation columns: distinct names, and the gene's length as `length`."""
    headers = [plain_header(name) for name in text.columns]
    var = typed(text, decimal)
    length = next((var.columns[headers.index(name)] for name in _LENGTHS if name in headers), None)
    if length is not None:
        bases = pd.to_numeric(var[length].astype(object), errors="coerce").to_numpy(dtype=float)
        var = var.drop(columns=[name for name in var if name.lower() == "length"])
        var = var.assign(length=bases) if (bases > 0).any() else var
    names = np.array(text.index, dtype=object)
    for column in (i for i, name in enumerate(headers) if ID_COLUMNS.fullmatch(name)):
        names = np.where(names == "", text.iloc[:, column].to_numpy(dtype=object), names)
    sample = names[:: len(names) // 100 + 1].tolist()
    if all(re.fullmatch(r"[-\d.,]*", name) for name in sample):
        names = np.array([re.sub(r"[.,]0$", "", name) for name in names], dtype=object)  # Entrez IDs as floats
        if sum(map(str.isdecimal, names)) <= 0.9 * np.count_nonzero(names):
            raise InputError(f"The table needs a column of gene names. Its rows start with {listed(sample, 4)}.")
    return var.set_axis(distinct(names.tolist()))


def storable(frame: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Make an `obs` or `var` of another program's table, with text that repeats as categories."""
    frame = frame.reset_index(drop=True).reindex(range(len(names))).set_axis(safe_names(frame.columns), axis=1)
    repeating = [name for name in frame.select_dtypes(["object", "string"]) if frame[name].nunique() <= len(frame) / 2]
    return frame.astype(dict.fromkeys(repeating, "category")).set_axis(distinct(as_text(names)))


def distinct(names: list[str]) -> pd.Index:
    """Mark repeats as scanpy does, with -1, -2 and so on. Gene matching combines them again."""
    with warnings.catch_warnings(action="ignore"):
        return make_index_unique(pd.Index(names, dtype=object)).astype(object)


def check_names(names: pd.Index, what: str, source: object) -> None:
    """Refuse samples or cell types without a name of their own."""
    if names.has_duplicates:
        repeats = listed(names[names.duplicated()].unique())
        raise InputError(f"In {source}, several rows or columns name the same {what}: {repeats}. Rename or drop them.")
    if "" in names:
        raise InputError(f"In {source}, the {what} in row or column {names.get_loc('') + 1} has no name. Name it.")


def as_spreadsheet_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_spreadsheet_text(cell: str) -> str:
    """Undo `as_spreadsheet_text`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
