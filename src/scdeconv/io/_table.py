"""A table of numbers with named rows and columns, and what its user has said about it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._genes import as_text
from scdeconv._messages import InputError, check_choice

Orientation: TypeAlias = Literal["auto", "genes_in_rows", "samples_in_rows"]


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
