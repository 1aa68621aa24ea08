"""Read the rows under a header as text and numbers, a block at a time, so that the file is never in memory."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scdeconv._tables.numbers import find_decimal, parse_numbers
from scdeconv._tables.rows import Rows

# The cells of text, row after row; the numbers, infinite where a cell holds none; and the first such cell
Block: TypeAlias = tuple[list[str], np.ndarray, str]

_N_THREADS = 4
_PLAIN_CELL = re.compile(r'(?!"?[#!^])("[^"\0]*"|[^"\0]*)')  # and so no comment


@dataclass
class Values:
    """The blocks of a table from `rows.head[start]` on. `decimal` is None until a number has shown it."""

    rows: Rows
    start: int
    header: list[str]
    is_text: np.ndarray
    decimal: str | None

    def __iter__(self) -> Iterator[Block]:
        is_number = (~self.is_text).tolist()
        self._find_decimal([cell for row in self.rows.head[self.start :] for cell in compress(row, is_number)])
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

    def _read_closely(self, block: str, first: int) -> Block:
        cells = np.array(list(self.rows.split(block, first, self.header)), dtype=object).reshape(-1, len(self.header))
        self._find_decimal(numbers := cells[:, ~self.is_text].ravel().tolist())
        values = parse_numbers(numbers, self.decimal or ".")
        return cells[:, self.is_text].ravel().tolist(), values, next(compress(numbers, np.isinf(values)), "")

    def _read_plain(self, block: str, decimal: str | None) -> Block | None:
        """Convert the numbers where they stand, if all that the lines need is cutting at each separator.

        pyarrow's CSV reader is slower than pandas on a table of many samples, and its casts alone are not.
        """
        encoded, width = np.frombuffer(block.encode(), np.uint8), len(self.header)
        is_line_end = encoded == ord("\n")
        ends = np.flatnonzero(is_line_end | (encoded == ord(self.rows.separator))).astype(np.int32)
        n_rows = np.count_nonzero(is_line_end)
        if len(ends) != n_rows * width or not is_line_end[ends[width - 1 :: width]].all():
            return None
        # Cells and separators alternate in these Arrow arrays, so that the text needs no copy.
        offsets = np.empty(2 * len(ends) + 1, np.int32)
        offsets[0], offsets[1::2], offsets[2::2] = 0, ends, ends + 1
        in_a_row = np.column_stack([~self.is_text, np.zeros(width, dtype=bool)]).ravel()
        is_number = np.packbits(np.tile(in_a_row, n_rows), bitorder="little")
        array = partial(pa.StringArray.from_buffers, 2 * len(ends), pa.py_buffer(offsets), pa.py_buffer(encoded))
        text_at = 2 * np.add.outer(width * np.arange(n_rows), np.flatnonzero(self.is_text))
        cells = array().take(text_at.ravel()).to_pylist()
        has_gaps = self.rows.separator == " " and not np.diff(offsets).all()  # several spaces are one separator
        if has_gaps or not all(map(_PLAIN_CELL.fullmatch, cells)):
            return None
        text, numbers = [cell.strip('"').strip() for cell in cells], array(pa.py_buffer(is_number))
        kind = "float64" if decimal else "uint32"  # counts convert sooner as whole numbers
        with suppress(pa.ArrowInvalid):
            if decimal != ",":
                values = np.frombuffer(numbers.cast(kind).buffers()[1], kind, len(numbers)).reshape(n_rows, -1)
                values = values.take(np.flatnonzero(in_a_row), axis=1)
                return None if decimal and np.isinf(values).any() else (text, values, "")
        if decimal is None and pc.any(pc.match_substring_regex(numbers, "[.,]")).as_py():
            return None
        values = parse_numbers(numbers.drop_null(), decimal or ".")
        return None if np.isinf(values).any() else (text, values, "")
