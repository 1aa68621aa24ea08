"""The rows under a table's header, a chunk at a time, as text columns and numbers."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from scdeconv._genes import as_text
from scdeconv._messages import InputError
from scdeconv.io._cells import is_comment, split
from scdeconv.io._head import Head
from scdeconv.io._numbers import parse_numbers

_CELLS_PER_CHUNK = 8_000_000


@dataclass
class Body:
    """How to read the rows of one table."""

    path: Path
    head: Head
    text: list[int]  # columns
    numeric: list[int]
    decimal: str | None  # None where nothing has shown it

    @property
    def _mark(self) -> str:
        return self.decimal or ("," if self.head.separator == ";" else ".")

    def chunks(self, file: TextIO) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """Yield the text columns and the numbers of some rows, so that the whole text is never in memory."""
        head, start = self.head, self.head.start
        rest, size = islice(file, start, None), _CELLS_PER_CHUNK // len(head.header) + 50
        while batch := list(islice(rest, size)):
            lines = ["\n" if is_comment(line) else line for line in batch]
            if any(_may_be_ragged(line, head) for line in lines):
                _check_row_lengths(lines, start, head, self.path)
            if any(map(str.strip, lines)):
                cells, values = self._read(lines, start)
                columns = {column: as_text(cells[:, i]) for i, column in enumerate(self.text)}
                yield pd.DataFrame(columns, dtype=object), values
            start += len(lines)

    def _read(self, lines: list[str], start: int) -> tuple[np.ndarray, np.ndarray]:
        try:
            chunk = pd.read_csv(
                io.BytesIO("".join(lines).encode()),
                sep=r"\s+" if self.head.separator == " " else self.head.separator,
                skipinitialspace=True,
                header=None,
                names=range(len(self.head.header)),
                decimal=self._mark,
                dtype=dict.fromkeys(self.text, object),
                keep_default_na=False,
                na_values={column: ["", "NA", "null"] for column in self.numeric},
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            raise InputError(
                f"A row of {self.path} cannot be read ({str(error).strip()}, counted from line {start + 1}). Mend it."
            ) from error
        cells = chunk[self.numeric]
        is_read = np.array([dtype.kind in "iuf" for dtype in cells.dtypes], dtype=bool)
        values = np.empty(cells.shape)
        values[:, is_read] = cells.loc[:, is_read].to_numpy(dtype=np.float64)
        for at in np.flatnonzero(~is_read):
            values[:, at] = parse_numbers(cells.iloc[:, at].tolist(), self._mark, grouped=self.decimal is not None)
        if np.isinf(values).any():
            row, at = np.argwhere(np.isinf(values))[0]
            cell, name = str(cells.iat[row, at]), self.head.header[self.numeric[at]] or self.numeric[at] + 1
            hint = " or set decimal= to the file's decimal mark," if re.fullmatch(r"[-\d.,]*\d[.,]\d+", cell) else ""
            raise InputError(
                f"In {self.path}, row {chunk[self.head.name_column].iat[row]!r} has {cell[:40]!r} in column {name!r}, "
                f"which is not a finite number. Correct it,{hint} or write NA if it is missing. Keep to one header row."
            )
        return chunk[self.text].to_numpy(dtype=object), values


def _may_be_ragged(line: str, head: Head) -> bool:
    """Count separators, which settles most lines far sooner than splitting them."""
    if line.count(head.separator) != len(head.header) - 1 or head.separator == " ":
        return line != "\n"
    return '"' in line and (line.count('"') % 2 == 1 or head.separator in "".join(line.split('"')[1::2]))


def _check_row_lengths(lines: list[str], start: int, head: Head, path: Path) -> None:
    """Name a row with too many cells or too few. pandas would take either, though its values may have shifted."""
    shortest = max((i + 1 for i, name in enumerate(head.header) if name), default=len(head.header))
    line = 0
    try:
        for line, row in split(lines, head.separator):
            if "\n" in row[min(head.name_column, len(row) - 1)]:
                raise InputError(f"The row on line {start + line + 1} of {path} opens a quote in its name. Close it.")
            if not shortest <= len(row) <= len(head.header):
                raise InputError(
                    f"Row {row[0][:40]!r} on line {start + line + 1} of {path} has {len(row)} cells, where the "
                    f"table has {len(head.header)} columns. Mend that row; a missing value is written NA."
                )
    except csv.Error as error:
        raise InputError(f"A row after line {start + line} of {path} opens a quote. Close it.") from error
