"""A table file as lines and cells, whichever program saved it."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeAlias

from scdeconv._genes import open_text
from scdeconv._messages import InputError, listed

Opener: TypeAlias = Callable[[], AbstractContextManager[TextIO]]

SEPARATORS = "\t;,| "
# A name may start with # too, and then a number follows it.
is_comment = re.compile(r'"?(!|#(?![^\s,;]*[\t,;] *"?[-\d]))').match
NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(?<![,])([eE][-+]?\d+)?")
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def is_workbook(path: Path) -> bool:
    """Tell an Excel workbook from text."""
    return path.suffix.lower() in (".xlsx", ".xlsm")


def opener(path: Path, sheet: str | None = None) -> Opener:
    """Return a way to open the file as text, as often as needed. A worksheet reads as tab-separated."""
    if path.suffix.lower() in (".xls", ".ods", ".rds", ".rda", ".rdata", ".cel", ".zip", ".tar", ".parquet"):
        raise InputError(f"{path} is in a format that is not read. Save the table as CSV, TSV, xlsx or h5ad.")
    return partial(io.StringIO, _worksheet(path, sheet)) if is_workbook(path) else partial(open_text, path)


def _worksheet(path: Path, sheet: str | None) -> str:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never values
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {page.title: page for page in book.worksheets}
            for page in sheets.values():
                page.reset_dimensions()  # some programs record a wrong size
            if sheet is None:
                tables = [title for title, page in sheets.items() if _holds_table(page.values)] or list(sheets)[:1]
                sheet = tables[0] if len(tables) == 1 else None
            if sheet not in sheets:
                raise InputError(f"Set sheet= to the worksheet of {path} to read: {listed(sheets)}.")
            rows = list(sheets[sheet].values)
    except (OSError, KeyError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}). Check the path, or save it again.") from error
    text, width = io.StringIO(), max(map(len, rows), default=0)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [*row, *[None] * (width - len(row))] for row in rows
    )
    return text.getvalue()


def _holds_table(rows: Iterable[tuple]) -> bool:
    filled = [[cell for cell in row if cell is not None] for row in islice(rows, 50)]
    return sum(len(row) > 1 and any(NUMBER.fullmatch(str(cell)) for cell in row) for row in filled) > 1


def split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of the line on which each row starts, from 0, and its cells. Empty rows are left out."""
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    start = 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield start, cells
        start = reader.line_num


def as_spreadsheet_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_spreadsheet_text(cell: str) -> str:
    """Undo `as_spreadsheet_text`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
