"""Split a table into rows of cells, and find its separator and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from os import PathLike
from typing import Self, TextIO, TypeAlias

from scdeconv._messages import InputError
from scdeconv._tables.files import open_text

RowTest: TypeAlias = Callable[[list[str]], bool]

_BLOCK_CHARACTERS = 2**21
# Each separator's lead in a tie. Tabs never occur within cells, while spaces, bars and commas do.
_SEPARATORS = {"\t": 2.0, ";": 0.1, ",": 0.0, "|": -1.5, " ": -1.1}
_is_blank = re.compile(r'[\s,;|"]*').fullmatch
_may_be_comment = re.compile(r'"?(#|![A-Za-z]+_|\^[A-Z]+ =)').match


def trimmed(row: list[str]) -> list[str]:
    """Drop the empty cells at the end of a row."""
    return row[: next((i + 1 for i in reversed(range(len(row))) if row[i]), 0)]


@dataclass
class Rows:
    """An open table. `untidy` suits annotation, whose rows may stop short and hold stray quotes."""

    file: TextIO
    path: object
    untidy: bool = False
    separator: str = "\t"
    width: int = 0
    lines: list[str] = field(default_factory=list)  # those read so far
    head: list[list[str]] = field(default_factory=list)  # their rows
    starts: list[int] = field(default_factory=list)  # the line of each of these rows
    comments: dict[int, list[str]] = field(default_factory=dict)  # by line

    def read_head(self, n_rows: int = 20) -> Self:
        """Read further rows into `head`, up to 200 if they are short, and judge the separator and width by them."""
        n_read = n_characters = 0
        while (n_read < n_rows or (n_read < 200 and n_characters < 60_000)) and (line := self._line()):
            self.lines.append(line)
            if not (_may_be_comment(line) or _is_blank(line)):
                n_read, n_characters = n_read + 1, n_characters + len(line)
        numbered = dict(self._numbered(self.lines, 1))
        lines = [line for line in numbered.values() if not _may_be_comment(line)]
        lines = lines if len(lines) > 1 else list(numbered.values())
        self.separator = max(_SEPARATORS, key=lambda mark: _score(lines[:10] + lines[10:][-20:], mark))
        self.width = _usual(len(trimmed(_split(line, self.separator))) for line in lines[-40:])
        self.comments = {n: _split(line, self.separator) for n, line in numbered.items() if self._is_comment(line)}
        rest = iter(numbered.items())
        rows = {n: self._cells(n, line, rest) for n, line in rest if n not in self.comments}
        self.starts, self.head = list(rows), list(rows.values())
        return self

    def _line(self) -> str:
        line = self.file.readline()
        # GEO quotes each cell of its ! lines, and some cells hold a line end.
        while line[:1] == "!" and line.count('"') % 2 and line[-2:] != '"\n' and (more := self.file.readline()):
            line = line[:-1] + more
        return line

    def _numbered(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, str]]:
        """Yield the lines that are not empty, with their numbers."""
        for number, line in enumerate(lines, first):
            if "\0" in line:
                raise InputError(f"Line {number} of {self.path} is not text. Save the table as UTF-8 CSV or TSV.")
            if line.count('"') % 2 or not _is_blank(line):
                yield number, line.rstrip("\n")

    def _is_comment(self, line: str) -> bool:
        """Tell a comment from a row whose name starts with #, which has no space after it and spans the table."""
        if not _may_be_comment(line):
            return False
        cells = _split(line, self.separator)
        return not re.match(r"#[^\s#]|#$", cells[0]) or self.separator == " " or len(trimmed(cells)) < self.width

    def _cells(self, number: int, line: str, more: Iterator[tuple[int, str]]) -> list[str]:
        """Split a row, which takes more lines if a quoted cell does."""
        if self.untidy and self.separator == "\t":
            return [cell.strip('" ') for cell in line.split("\t")]
        if '"' not in line:
            return _split(line, self.separator)
        with suppress(csv.Error):
            cells = _read(chain([line], (f"\n{line}" for _, line in more)), self.separator)
            # A quote that is left open swallows whole rows.
            if not any("\n" in cell and cell.count(self.separator) >= self.width - 1 for cell in cells):
                return cells
        raise InputError(f"The row on line {number} of {self.path} opens a quote. Close it.")

    def find_header(self, is_values: RowTest, is_header: RowTest) -> tuple[list[list[str]], int]:
        """Return the rows from the top of the table down to its header, and where in `head` the next row is.

        The table starts at the first row that spans it. `is_values` says that a row cannot be the header, and
        `is_header` that it surely is.
        """
        rows, filled = self.head, _usual(sum(map(bool, row)) for row in self.head)
        spanning = [i for i, row in enumerate(rows) if len(trimmed(row)) >= self.width]
        if (top := next((i for i in spanning if filled <= sum(map(bool, rows[i])) + 1), None)) is None:
            return [], 0
        above = trimmed(rows[top - 1]) if top else []
        is_short = 0 < len(above) == self.width - 1  # R writes no header over the names
        named = [i for i in spanning if i < top + 6 and is_header(rows[i])]
        if at := next((i + 1 for i in named if i < top + (not is_short) or not is_values(rows[i])), None):
            return rows[min(top, at - 1) : at], at
        # The row under R's header may be told by a value that comes again below.
        recurs = (a == b != "" for row in rows[top + 1 :] for a, b in zip(row, rows[top], strict=False))
        if is_short and (is_values(rows[top]) or any(recurs)):
            return [["", *above]], top
        if not is_values(rows[top]):
            return [rows[top]], top + 1
        commented = trimmed(self.comments.get(self.starts[top] - 1, []))
        commented[:1] = filter(None, [cell.lstrip("# ") for cell in commented[:1]])
        return [commented] if len(commented) == self.width and is_header(commented) else [], top

    def padded(self, header: list[str], start: int) -> list[str]:
        """Give the header an empty name for each further column that the rows have."""
        width = min(_usual(map(len, self.head[start:])), self.width + 50)
        return trimmed(header) + [""] * (width - len(trimmed(header)))

    def blocks(self, start: int) -> Iterator[tuple[str, int]]:
        """Yield the file from `head[start]` on in blocks of whole rows, each with the number of its first line."""
        first = self.starts[start] if start < len(self.head) else len(self.lines) + 1
        block = "".join(self.lines[first - 1 :])
        while block := block + self.file.read(_BLOCK_CHARACTERS) + self._line():
            for _ in range(100 * ('"' in block)):  # a quoted cell may go on in the next lines
                if block.count('"') % 2 == 0:
                    break
                block += self._line()
            yield block if block.endswith("\n") else block + "\n", first
            block, first = "", first + block.count("\n")

    def split(self, block: str, first: int, header: list[str]) -> Iterator[list[str]]:
        """Yield the rows of a block that starts on line `first`, each as long as the header."""
        width, least = len(header), 0 if self.untidy else len(trimmed(header)) or self.width
        lines = self._numbered(block.split("\n"), first)
        for number, line in lines:
            if self._is_comment(line):
                continue
            cells = self._cells(number, line, lines)
            if len(cells) < least or any(cells[width:]):
                raise InputError(
                    f"Row {''.join(cells[:1])[:40]!r} on line {number} of {self.path} has {len(cells)} cells, where "
                    f"the table has {width} columns. Mend that row; a missing value is written NA."
                )
            yield cells[:width] + [""] * (width - len(cells))


def read_cells(
    path: str | PathLike[str], is_values: RowTest, is_header: RowTest = lambda row: False, *, untidy: bool = False
) -> tuple[list[str], list[list[str]], str]:
    """Return a table of text as its header, which may be all empty, its rows and its separator."""
    with open_text(path, "replace" if untidy else "strict") as file:
        rows = Rows(file, path, untidy).read_head()
        above, start = rows.find_header(is_values, is_header)
        header = rows.padded(above[-1] if above else [], start)
        body = [row for block, first in rows.blocks(start) for row in rows.split(block, first, header)]
    if not body:
        raise InputError(f"{path} has no rows{' under its header' if above else ''}. Check that the file is whole.")
    return header, body, rows.separator


def _usual(counts: Iterable[int]) -> int:
    times = Counter(counts)
    return max(times, key=lambda count: (count > 1, times[count], count), default=0)


def _read(lines: Iterable[str], separator: str) -> list[str]:
    lines = (line.strip(" ") for line in lines) if separator == " " else lines
    return list(map(str.strip, next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])))


def _split(line: str, separator: str) -> list[str]:
    """Split one line, whatever is wrong with it."""
    if '"' in line:
        with suppress(csv.Error):
            return _read([line], separator)
    return line.split() if separator == " " else list(map(str.strip, line.split(separator)))


def _score(lines: list[str], separator: str) -> float:
    """Count the lines that a separator splits into the usual number of cells, or one fewer, as R's header has."""
    counts = [len(_split(line, separator)) for line in lines if separator in line]
    usual = _usual(counts)
    agreeing = counts.count(usual) + (usual > 2 and usual - 1 in counts)
    return max(agreeing + _SEPARATORS[separator], 0.01) if usual > 1 else 0
