"""Read a table from text. Worksheets and data frames become text first, so that all are read alike."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from tqdm import tqdm

from scdeconv._messages import InputError
from scdeconv._tables import MISSING, NUMBER, Rows, find_decimal, parse_numbers, trimmed
from scdeconv.io._columns import find_names, header_kinds, names_rows, word_columns
from scdeconv.io._table import Options, Table, dense, from_spreadsheet_text

MAX_COLUMNS = 2_000_000
MAX_TEXT_COLUMNS = 5_000
MAX_VALUES = 2_000_000_000
_VALUES_PER_SLAB = 5_000_000
_N_THREADS = 4
_PLAIN_CELL = re.compile(r'(?!"?[#!^])("[^"\0]*"|[^"\0]*)')  # and so no comment


def read_table(file: TextIO, path: Path, options: Options, *, as_sparse: bool = False) -> Table:
    """Read the text of a table."""
    rows = Rows(file, path).read_head()
    if rows.width > MAX_COLUMNS:
        raise InputError(f"{path} has {rows.width:,} columns, and the limit is {MAX_COLUMNS:,}. Save it as h5ad.")
    if size := _gct_size(rows):
        rows.read_head(sum(size[3:4]))
    header, notes, start = _find_header(rows, size, options)
    name, is_text = _find_text(header, rows.head[start:], options, path)
    if size:
        is_text = np.arange(len(header)) <= max(name, size[2] if len(size) > 2 else 1)
    if is_text.all():
        raise InputError(f"{path} has no column of numbers beside its names and annotation. {options.remedy}")
    body = Values(rows, start, header, name, is_text, options, options.decimal)
    if as_sparse:
        values = sparse.vstack([sparse.csr_matrix(block, dtype=float) for block in body], format="csr")
    else:
        values = _stack(body, int((~is_text).sum()), path)
    text = pd.DataFrame(np.vstack(body.texts), columns=np.flatnonzero(is_text), dtype=object)

    about_columns = pd.DataFrame({row[0]: pd.Series(row, dtype=object) for row in notes}, range(len(header)))
    about_columns = about_columns.fillna("").set_axis(pd.Index(header, dtype=object))[~is_text]
    about_rows, comments = _annotation(text, header, name), list(rows.comments.values())
    table = Table(path, values, about_rows, about_columns, header, header[name], body.decimal, comments)
    is_used = about_columns.index != ""
    is_used[~is_used] = ~np.isnan(dense(values[:, ~is_used])).all(axis=0)
    if any(header) and len(unnamed := np.flatnonzero(~is_text)[is_used & (about_columns.index == "")]):
        raise InputError(f"Column {unnamed[0] + 1} of {path} has values and no name. Name it in the header.")
    if size and size[:2] != (shape := [len(text), int(is_used.sum())]):
        raise InputError(f"{path} declares {size[:2]} rows and columns, and has {shape}. Check that it is whole.")
    return table if is_used.all() else table.with_columns(is_used)


def _gct_size(rows: Rows) -> list[int]:
    """Return the numbers of rows and samples that a GCT file declares, and of notes on each."""
    if not rows.head or not re.fullmatch(r"#1\.[23]", next(iter(rows.comments.values()), [""])[0]):
        return []
    return [int(cell) for cell in " ".join(rows.head[0]).split() if cell.isdecimal() and len(cell) < 10]


def _find_header(rows: Rows, size: list[int], options: Options) -> tuple[list[str], list[list[str]], int]:
    """Return the header, further rows about the columns, and where in `rows.head` the values start."""
    head, path = rows.head, rows.path
    spanning = (row for row in head if len(trimmed(row)) >= rows.width)
    left = min((next((i for i, cell in enumerate(row) if cell), 0) for row in spanning), default=0)
    last = head[-1] if head else []

    def has_numbers(row: list[str]) -> bool:
        return any(map(NUMBER.fullmatch, row[left + 1 :]))

    def is_values(row: list[str]) -> bool:
        """Numbers may name samples too: under an empty corner, or beside a word that stands above numbers."""
        pairs = zip(row[left + 1 :], last[left + 1 :], strict=False)
        words = any(NUMBER.fullmatch(low) and not (cell in MISSING or NUMBER.fullmatch(cell)) for cell, low in pairs)
        return any(row[left : left + 1]) and has_numbers(row) and not words

    if size:
        above, start = head[1:2], 2 + (size[3] if len(size) > 3 else 0)
        below = head[2:start]
    else:
        above, start = rows.find_header(is_values, lambda row: names_rows(next(filter(None, row), "")))
        below = []
        while above and start < len(head) and not has_numbers(head[start]):
            # Under a single sample, a word is more likely a spoilt value than a note.
            n_words = sum(cell not in MISSING for cell in head[start][left + 1 :])
            if n_words < (1 if names_rows(head[start][0]) else 2):
                break
            below, start = [*below, head[start]], start + 1
    if not any(has_numbers(row) or NUMBER.fullmatch("".join(row[:1])) for row in head[start:]):
        if any(row[0] == "!series_matrix_table_begin" for row in rows.comments.values()):
            raise InputError(f"{path} has no values. For sequencing, GEO has them in the supplementary files.")
        raise InputError(f"{path} has no rows of a name and numbers, with tabs, commas or semicolons between them.")
    # Of several header rows, the samples are in the one that tells most columns apart.
    block = [*above[::-1], *below]
    best = [] if not block else block[0] if size else max(block, key=lambda row: len(set(row[left + 1 :]) - {""}))
    header = list(map(from_spreadsheet_text, rows.padded(best, start)))
    is_shifted = len(header) == rows.width > 2 and not header[0] and best is not head[start - 1]
    is_shifted = is_shifted and names_rows(header[1]) and not options.listed(header)[1]
    if is_shifted and word_columns(head[start:]) & {0, 1} == {0}:
        raise InputError(f"The header of {path} lacks a column's name, or {header[1]!r} is a sample. {options.remedy}")
    return header, [row for row in block if row is not best], start


def _find_text(header: list[str], head: list[list[str]], options: Options, path: Path) -> tuple[int, np.ndarray]:
    """Return the column of names, and which columns to read as text."""
    words, titles = {column for column in word_columns(head) if column < len(header)}, pd.Index(header)
    name, has_row_numbers = find_names(header, head, words)
    if header[name] and header.count(header[name]) > 1:
        raise InputError(f"Several columns of {path} are called {header[name]!r}. Rename all but one.")
    # Annotation that starts with numbers may go on with words, as the chromosomes do.
    is_text = np.isin(header_kinds(header), ["coined", "common"]) | np.isin(np.arange(len(header)), list(words))
    is_text = (is_text & ~(options.listed(header) & ~titles.duplicated(keep=False))) | titles.isin(options.exclude)
    is_text[name] = True
    if has_row_numbers:
        is_text[0], header[0] = True, ""
    if is_text.sum() > MAX_TEXT_COLUMNS:
        raise InputError(f"{path} has {is_text.sum():,} columns of annotation, and the limit is {MAX_TEXT_COLUMNS:,}.")
    return name, is_text


def _stack(blocks: Iterable[np.ndarray], width: int, path: Path) -> np.ndarray:
    """Stack rows whose number is not known ahead. Each slab is freed once copied, so the table is in memory once."""
    slabs, end = [np.empty((0, width))], 0
    for block in blocks:
        if end + len(block) > len(slabs[-1]):
            slabs[-1:], end = [slabs[-1][:end], np.empty((len(block) + _VALUES_PER_SLAB // width, width))], 0
            if len(slabs[2:]) * _VALUES_PER_SLAB > MAX_VALUES:
                raise InputError(f"{path} has over {MAX_VALUES:,} values, which is the limit. Save it as h5ad.")
        slabs[-1][end : (end := end + len(block))] = block
    slabs[-1] = slabs[-1][:end]
    values = np.empty((sum(map(len, slabs)), width))
    for rows in np.split(values, np.cumsum([len(slab) for slab in slabs[:-1]])):
        rows[:] = slabs.pop(0)
    return values


def _annotation(text: pd.DataFrame, header: list[str], name: int) -> pd.DataFrame:
    names = pd.Index(list(map(from_spreadsheet_text, text.pop(name).tolist())), dtype=object)
    titles = {column: header[column] if any(header) else "gene_name" for column in text}
    samples = {title for column, title in enumerate(header) if column not in titles}  # whose notes are of no use
    kept = [column for column, title in titles.items() if title and title not in samples]
    return text[kept].rename(columns=titles).set_axis(names)


@dataclass
class Values:
    """The numbers from `rows.head[start]` on, a block of rows at a time, so that the file is never in memory."""

    rows: Rows
    start: int
    header: list[str]
    name: int  # the column of names
    is_text: np.ndarray
    options: Options
    decimal: str | None  # None until a number has shown it
    texts: list[np.ndarray] = field(default_factory=list)  # the other cells of the blocks read so far

    def __iter__(self) -> Iterator[np.ndarray]:
        is_number = (~self.is_text).tolist()
        self._find_decimal([cell for row in self.rows.head[self.start :] for cell in compress(row, is_number)])
        for text, values in tqdm(self._blocks(), "Reading", unit=" blocks", delay=2, leave=False, disable=None):
            has_name = text[:, self.is_text[: self.name].sum()] != ""
            is_filled = slice(None) if has_name.all() else has_name | ~np.isnan(values).all(axis=1)
            self.texts.append(text[is_filled])
            yield values[is_filled]

    def _blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the text and the numbers of each block. Threads read a few blocks ahead, as pandas' do."""
        with ThreadPoolExecutor(_N_THREADS) as pool:
            blocks = self.rows.blocks(self.start)
            tasks = ((pool.submit(self._read_plain, block, self.decimal), block, first) for block, first in blocks)
            ahead = deque(islice(tasks, 2 * _N_THREADS))
            while ahead:
                task, block, first = ahead.popleft()
                ahead.extend(islice(tasks, 1))
                yield task.result() or self._read_closely(block, first)

    def _find_decimal(self, cells: list[str]) -> None:
        marked = (i for i, cell in enumerate(cells) if "." in cell or "," in cell)
        if self.decimal is None and (first := next(marked, None)) is not None:
            near = cells[max(first - 1000, 0) : first + 3000]
            self.decimal = find_decimal(near, ".," if self.rows.separator == ";" else ".", self.rows.path)

    def _read_plain(self, block: str, decimal: str | None) -> tuple[np.ndarray, np.ndarray] | None:
        """Read a block whose lines only need cutting at each separator, or else return None."""
        if (pieces := _cut(block, self.rows.separator, len(self.header))) is None:
            return None
        n_rows = len(pieces) // (2 * len(self.header))
        at = 2 * len(self.header) * np.arange(n_rows)[:, None] + 2 * np.flatnonzero(self.is_text)
        words = pieces.take(at.ravel()).to_pylist()
        values = _plain_numbers(pieces, np.column_stack([~self.is_text, np.zeros_like(self.is_text)]).ravel(), decimal)
        if values is None or np.isinf(values).any() or not all(map(_PLAIN_CELL.fullmatch, words)):
            return None
        text = np.array([word.strip('"').strip() for word in words], dtype=object)
        return text.reshape(n_rows, -1), values.reshape(n_rows, -1)

    def _read_closely(self, block: str, first: int) -> tuple[np.ndarray, np.ndarray]:
        """Read a block that has quotes, comments or the first decimal mark, and name any fault in it."""
        cells = np.array(list(self.rows.split(block, first, self.header)), dtype=object).reshape(-1, len(self.header))
        numeric = np.flatnonzero(~self.is_text)
        self._find_decimal(numbers := cells[:, numeric].ravel().tolist())
        values = parse_numbers(numbers, self.decimal or ".").reshape(-1, len(numeric))
        if np.isinf(values).any():
            row, at = np.argwhere(np.isinf(values))[0]
            spoilt, column = cells[row, numeric[at]], self.header[numeric[at]] or int(numeric[at]) + 1
            remedy = "set decimal= to the file's decimal mark" if NUMBER.fullmatch(spoilt) else "write NA for a gap"
            raise InputError(
                f"In {self.rows.path}, row {cells[row, self.name][:40]!r} has {spoilt[:40]!r} in column {column!r}, "
                f"which is not a finite number. Correct it, or {remedy}."
                + " If the column is no sample, name it in exclude=."
                * self.options.is_bulk
            )
        return cells[:, self.is_text], values


def _cut(block: str, separator: str, width: int) -> pa.Array | None:
    """Return a view of the text in which cells and separators alternate, or None if a line has another width.

    pyarrow's CSV reader and its `split_pattern` copy each cell, which leaves them slower than pandas on wide tables.
    """
    encoded = np.frombuffer(block.encode(), np.uint8)
    is_line_end = encoded == ord("\n")
    ends = np.flatnonzero(is_line_end | (encoded == ord(separator))).astype(np.int32)
    if len(ends) != np.count_nonzero(is_line_end) * width or not is_line_end[ends[width - 1 :: width]].all():
        return None
    offsets = np.empty(2 * len(ends) + 1, np.int32)
    offsets[0], offsets[1::2], offsets[2::2] = 0, ends, ends + 1
    if separator == " " and not np.diff(offsets).all():  # several spaces are one separator
        return None
    return pa.StringArray.from_buffers(2 * len(ends), pa.py_buffer(offsets), pa.py_buffer(encoded))


def _plain_numbers(pieces: pa.Array, is_number: np.ndarray, decimal: str | None) -> np.ndarray | None:
    """Convert the pieces that `is_number` marks in each row. None if their decimal mark is still to be found."""
    validity = np.packbits(np.tile(is_number, len(pieces) // len(is_number)), bitorder="little")
    cells = pa.Array.from_buffers(pa.string(), len(pieces), [pa.py_buffer(validity), *pieces.buffers()[1:]])
    if decimal != ",":
        kind = "float64" if decimal else "uint32"  # counts convert sooner as whole numbers
        with suppress(pa.ArrowInvalid):
            values = np.frombuffer(cells.cast(kind).buffers()[1], kind, len(cells))
            return values.reshape(-1, len(is_number)).take(np.flatnonzero(is_number), axis=1)
    if decimal is None and pc.any(pc.match_substring_regex(cells, "[.,]")).as_py():
        return None
    return parse_numbers(cells.drop_null(), decimal or ".")
