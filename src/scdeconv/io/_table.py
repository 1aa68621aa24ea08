"""Read a table of numbers with named rows and columns. Every text and xlsx reader goes through here."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._genes import as_text
from scdeconv._messages import InputError, check_choice
from scdeconv.io._atomic import AnyPath
from scdeconv.io._cells import Opener, from_spreadsheet_text, is_comment, is_workbook, opener, split
from scdeconv.io._head import MISSING, Head, read_head
from scdeconv.io._numbers import find_decimal, parse_numbers

MAX_COLUMNS = 2_000_000
_CELLS_PER_CHUNK = 8_000_000
_SUMMARY_ROW = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique|(?i:(grand )?totals?:?|sum)"
)


@dataclass
class Table:
    """The numbers of a file, and the text around them."""

    path: Path
    head: Head
    values: Any  # rows x columns
    rows: pd.DataFrame  # the annotation columns, as text, indexed by the rows' names
    columns: pd.DataFrame  # the same for the columns
    summaries: list[str]  # the names of the summary rows that were left out


def read_table(
    path: AnyPath, *, decimal: str | None = None, sheet: str | None = None, as_sparse: bool = False
) -> Table:
    """Read a table in chunks, so that its text is never in memory at once."""
    check_choice("decimal", decimal, (None, ".", ","))
    path = Path(path).expanduser()
    reopen = opener(path, sheet)
    with reopen() as file:
        head = read_head(file, path)
    if len(head.header) > MAX_COLUMNS:
        raise InputError(f"{path} has {len(head.header):,} columns, and the limit is {MAX_COLUMNS:,}. Save it as h5ad.")
    is_text = np.array([head.is_annotation(column) for column in range(len(head.header))])
    text, numeric = np.flatnonzero(is_text).tolist(), np.flatnonzero(~is_text).tolist()
    if (corner := head.header[head.name_column]) and head.header.count(corner) > 1:
        raise InputError(f"Several columns of {path} are called {corner!r}. Rename all but the one with the names.")
    if decimal is None:
        cells = [cell for column in numeric[:20] for cell in head.cells(column)]
        decimal = "." if is_workbook(path) else find_decimal(cells, head.separator, path)

    blocks, labels, summaries = [], [], []
    filled = np.zeros(len(numeric), dtype=bool)
    mark = decimal or ("," if head.separator == ";" else ".")
    for chunk in _chunks(reopen, head, text, mark, path):
        names = chunk[head.name_column].tolist()
        skipped = [row for row, name in enumerate(names) if _SUMMARY_ROW.fullmatch(name)]
        summaries += [names[row] for row in skipped]
        chunk = chunk.drop(chunk.index[skipped]) if skipped else chunk
        block = _numbers(chunk, numeric, mark, head, path, grouped=decimal is not None)
        empty = np.isnan(block)
        filled |= ~empty.all(axis=0)
        kept = ~empty.all(axis=1) | (chunk[head.name_column] != "").to_numpy()
        block = block if kept.all() else block[kept]
        blocks.append(sparse.csr_matrix(block) if as_sparse else block)
        labels.append(chunk[text][kept])

    named = np.array([bool(head.header[column]) for column in numeric], dtype=bool)
    if head.has_header and (unnamed := np.flatnonzero(filled & ~named)).size:
        raise InputError(f"Column {numeric[unnamed[0]] + 1} of {path} has values and no name. Name it in the header.")
    if not filled.any():
        raise InputError(f"{path} has no column of numbers beside its names and annotation. Check the header row.")
    values = sparse.vstack(blocks, format="csr") if as_sparse else _stack(blocks)
    if head.size and tuple(head.size[:2]) != (values.shape[0] + len(summaries), (filled | named).sum()):
        raise InputError(
            f"{path} declares {head.size[:2]} rows and columns, and has {list(values.shape)}. Check that it is whole."
        )
    used = np.array(numeric)[filled | named].tolist()
    values = values if len(used) == len(numeric) else values[:, filled | named]
    return Table(path, head, values, _row_labels(pd.concat(labels), head), _column_labels(head, used), summaries)


def _chunks(reopen: Opener, head: Head, text: list[int], decimal: str, path: Path) -> Iterator[pd.DataFrame]:
    width, start = len(head.header), head.start
    with reopen() as file:
        rest = islice(file, start, None)
        while lines := ["\n" if is_comment(line) else line for line in islice(rest, _CELLS_PER_CHUNK // width + 50)]:
            if any(_may_be_ragged(line, head) for line in lines):
                _check_row_lengths(lines, start, head, path)
            try:
                chunk = pd.read_csv(
                    io.BytesIO("".join(lines).encode()),
                    sep=r"\s+" if head.separator == " " else head.separator,
                    skipinitialspace=True,
                    header=None,
                    names=range(width),
                    decimal=decimal,
                    dtype=dict.fromkeys(text, object),
                    keep_default_na=False,
                    na_values={column: MISSING for column in range(width) if column not in text},
                    low_memory=False,
                )
            except pd.errors.ParserError as error:
                raise InputError(
                    f"A row of {path} cannot be read ({str(error).strip()}, counted from line {start + 1}). Mend it."
                ) from error
            for column in text:
                chunk[column] = pd.Series(as_text(chunk[column]), chunk.index, dtype=object)
            start += len(lines)
            yield chunk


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


def _numbers(
    chunk: pd.DataFrame, numeric: list[int], mark: str, head: Head, path: Path, *, grouped: bool
) -> np.ndarray:
    cells = chunk[numeric]
    unread = [column for column, dtype in cells.dtypes.items() if dtype.kind not in "iuf"]
    read = {column: parse_numbers(cells[column].tolist(), mark, grouped=grouped) for column in unread}
    frame = pd.concat([cells.drop(columns=unread), pd.DataFrame(read, cells.index)], axis=1)[numeric] if read else cells
    block = frame.to_numpy(dtype=np.float64, copy=True)
    if np.isinf(block).any():
        row, column = np.argwhere(np.isinf(block))[0]
        cell, name = str(cells.iat[row, column]), head.header[numeric[column]] or numeric[column] + 1
        hint = " or set decimal= to the file's decimal mark," if re.fullmatch(r"[-\d.,]*\d[.,]\d+", cell) else ""
        raise InputError(
            f"In {path}, row {chunk[head.name_column].iat[row]!r} has {cell[:40]!r} in column {name!r}, which is not "
            f"a finite number. Correct it,{hint} or write NA if it is missing. Keep to one header row."
        )
    return block


def _stack(blocks: list[np.ndarray]) -> np.ndarray:
    """Concatenate, letting go of each block once it is copied."""
    end = sum(map(len, blocks))
    values = np.empty((end, blocks[0].shape[1]))
    while blocks:
        block = blocks.pop()
        values[end - len(block) : end] = block
        end -= len(block)
    return values


def _row_labels(text: pd.DataFrame, head: Head) -> pd.DataFrame:
    names = [from_spreadsheet_text(name) for name in text.pop(head.name_column).tolist()]
    titles = {column: head.header[column] if head.has_header else "gene_name" for column in text}
    text = text[[column for column, title in titles.items() if title]].rename(columns=titles)
    return text.set_axis(pd.Index(names, dtype=object))


def _column_labels(head: Head, columns: list[int]) -> pd.DataFrame:
    notes = {row[0]: [row[column] if column < len(row) else "" for column in columns] for row in head.notes}
    return pd.DataFrame(notes, index=pd.Index([head.header[column] for column in columns], dtype=object))
