"""Learn from the first lines of a table how to read the rest: separator, header, and the job of each column."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from scdeconv._genes import ID_COLUMNS, plain_header
from scdeconv._messages import InputError, listed
from scdeconv.io._cells import NUMBER, SEPARATORS, from_spreadsheet_text, is_comment, split

MISSING = {"", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "Null", "None"}
SAMPLE_COLUMN = re.compile(r"(sample|patient|subject|mixture|cell)s?(id|name)?|barcodes?|celltypes?")
_NAME_COLUMN = re.compile(
    rf"{ID_COLUMNS.pattern}|{SAMPLE_COLUMN.pattern}|id|idref|names?|probe(set)?(id)?|(transcript|target|tx)(id)?"
)
_CHROMOSOME = re.compile(r"chr|chrom(osome)?(name)?|seqnames?")
_POSITION = re.compile(r"(gene)?(start|end)(position|bp)?|width")
# Columns that may hold numbers and are no samples.
_ANNOTATION = re.compile(
    rf"{ID_COLUMNS.pattern}|id|description|transcriptids?|(gene)?(bio)?type|{_CHROMOSOME.pattern}"
    r"|strand|(gene|exon|transcript|eff|effective)?length(bp)?"
    r"|(row|grand)?(total|sum)|(base)?mean|average|log2foldchange|logfc|pvalue|padj|fdr|correlation|rmse"
)
_STARTS_AS_NUMBER = re.compile(r"\W{0,2}\d")
_LINES, _CHARACTERS, _CELLS = 500, 300_000, 40


@dataclass
class Head:
    """What the first lines say."""

    comments: list[str]
    separator: str
    header: list[str]
    has_header: bool
    start: int  # the line on which the values start, from 0
    rows: list[list[str]]
    notes: list[list[str]]  # rows about the columns, under a GCT header
    size: list[int]  # as a GCT file declares it
    name_column: int = 0

    def cells(self, column: int) -> list[str]:
        """Return the first values of a column, less the missing ones."""
        return [row[column] for row in self.rows if column < len(row) and row[column] not in MISSING]

    def is_text(self, column: int) -> bool:
        """Tell words from numbers. A misspelt number, such as `12 TPM`, counts as one and is refused later."""
        cells = self.cells(column)[:_CELLS]
        return sum(map(bool, map(_STARTS_AS_NUMBER.match, cells))) < len(cells) / 2

    def is_annotation(self, column: int) -> bool:
        """Tell a column that describes the rows from one that holds values."""
        if self.size:
            return column <= (self.size[2] if len(self.size) > 2 else 1)
        name = plain_header(self.header[column])
        if column == self.name_column or _ANNOTATION.fullmatch(name):
            return True
        if _POSITION.fullmatch(name) and any(_CHROMOSOME.fullmatch(plain_header(other)) for other in self.header):
            return True
        return self.is_text(column) or (column == 0 and not self.header[0])


def read_head(file: Iterable[str], path: Path) -> Head:
    """Look at the first lines of a table of numbers."""
    lines = _first_lines(file, path)
    comments = [line.strip() for line in lines if is_comment(line)]
    body = ["\n" if is_comment(line) else line for line in lines]
    separator, numbered = max(
        ((separator, _try_split(body, separator)) for separator in SEPARATORS), key=lambda found: _score(found[1])
    )
    size = []
    if numbered and comments and re.match(r'"?#1\.[23]\b', comments[0]):
        size = [int(cell) for cell in numbered.pop(0)[1] if cell.isdecimal()]
    rows = [row for _, row in numbered]
    widths = Counter(len(_trimmed(row)) for row in rows if _count_numbers(row))
    if not widths:
        raise InputError(
            f"{path} has no rows of a name and numbers at its start. "
            "It needs names in its first column, a header row, and tabs, commas or semicolons between the cells."
        )
    width = max(widths, key=lambda n: (widths[n], n))

    at, has_header = (0, True) if size else _find_header(rows, width)
    header = _trimmed(rows[at]) if has_header else []
    if not has_header and (line := numbered[at][0]) and lines[line - 1].startswith("#"):
        commented = _trimmed(next(split([lines[line - 1].lstrip("# ")], separator), (0, []))[1])
        header = commented if len(commented) == width and _NAME_COLUMN.fullmatch(plain_header(commented[0])) else []
    first = at + has_header + (size[3] if len(size) > 3 else 0)
    if first >= len(rows):
        raise InputError(f"{path} has no rows of values under its header. Check that the file is whole.")
    # R leaves out the header of the names.
    lacks_corner = len(header) == width - 1
    header = [from_spreadsheet_text(name) for name in [""] * lacks_corner + header]
    n_columns = max(len(header), Counter(map(len, rows[first:])).most_common(1)[0][0])
    padded = header + [""] * (n_columns - len(header))
    head = Head(comments, separator, padded, bool(header), numbered[first][0], rows[first:], rows[at + 1 : first], size)
    if lacks_corner and _NAME_COLUMN.fullmatch(plain_header(header[1])) and head.is_text(0) and not head.is_text(1):
        raise InputError(f"The header row of {path}, {listed(header[1:])}, lacks a column's name. Name every column.")
    head.name_column = _find_names(head)
    return head


def _first_lines(file: Iterable[str], path: Path) -> list[str]:
    lines: list[str] = []
    n_rows = n_characters = 0
    for line in file:
        if "\0" in line:
            raise InputError(f"Line {len(lines) + 1} of {path} is not text. Save the table as UTF-8 CSV or TSV.")
        lines.append(line)
        if not is_comment(line) and line.strip(f"{SEPARATORS}\n"):
            n_rows, n_characters = n_rows + 1, n_characters + len(line)
        if n_rows >= _LINES or (n_characters > _CHARACTERS and n_rows >= 30):
            break
    return lines


def _try_split(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    try:
        return list(split(lines, separator)) if any(separator in line for line in lines) else []
    except csv.Error:
        return []


def _score(numbered: list[tuple[int, list[str]]]) -> float:
    """Rate a separator by how much of the rows it turns into numbers."""
    rows = [_trimmed(row)[-_CELLS:] for _, row in numbered[-50:]]
    return sum(sum(bool(NUMBER.fullmatch(cell)) for cell in row) / len(row) for row in rows if len(row) > 1)


def _trimmed(row: list[str]) -> list[str]:
    return row[: next((i + 1 for i in reversed(range(len(row))) if row[i]), 0)]


def _count_numbers(row: list[str]) -> int:
    cells = _trimmed(row)
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells[-_CELLS:]) if len(cells) > 1 else 0


def _find_header(rows: list[list[str]], width: int) -> tuple[int, bool]:
    """Return the table's first row, below any titles, and whether it is a header."""
    full = [i for i, row in enumerate(rows) if len(_trimmed(row)) >= width and sum(map(bool, row)) >= width / 2]
    full = full or [0]
    typical = sorted(_count_numbers(rows[i]) for i in full)[len(full) // 2]
    is_values = (i for i in full if _count_numbers(rows[i]) > typical / 2)
    values = next(is_values, full[-1])
    for i in range(values + 1):
        if len(_trimmed(rows[i])) >= width - (width > 2) and _NAME_COLUMN.fullmatch(plain_header(rows[i][0])):
            return i, True
    top = full[0]
    if not rows[top][0] or not any(NUMBER.fullmatch(cell) or cell in MISSING for cell in _trimmed(rows[top])[1:]):
        return top, True
    above = [i for i in range(top) if len(_trimmed(rows[i])) == width - 1]
    if above:
        return next((i for i in above if width > 2 and not _count_numbers(rows[i])), above[-1]), True
    return top, top < values


def _find_names(head: Head) -> int:
    """Return the column that names the rows: the first, unless it holds row numbers, values or other notes."""
    headers = [plain_header(name) for name in head.header]
    first = head.cells(0)
    counts_rows = first in ([str(i + start) for i in range(len(first))] for start in (0, 1))
    if not head.has_header or head.size or _NAME_COLUMN.fullmatch(headers[0]) or not (headers[0] or counts_rows):
        return 0
    titled = [i for i, name in enumerate(headers) if _NAME_COLUMN.fullmatch(name)]
    if head.is_text(0) and not _ANNOTATION.fullmatch(headers[0]):
        return 0
    distinct = (i for i in range(len(headers)) if len(set(head.cells(i))) == len(head.rows) and head.is_text(i))
    return titled[0] if titled else next(distinct, 0)
