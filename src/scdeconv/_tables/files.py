"""Open a user's file as text: plain, compressed, or a worksheet."""

import bz2
import csv
import gzip
import io
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TextIO

from scdeconv._messages import InputError, listed
from scdeconv._tables.numbers import NUMBER

_OPENERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def existing(path: str | PathLike[str]) -> Path:
    """Return the path of a file or folder that is there."""
    if not (found := Path(path).expanduser()).exists():
        raise InputError(f"{found} does not exist. Check the path.")
    return found


def opener(path: Path) -> Callable:
    """Return the `open` that unpacks a file of this name."""
    return _OPENERS.get(path.suffix.lower(), open)


@contextmanager
def open_text(path: str | PathLike[str], errors: str = "strict", sheet: str | None = None) -> Iterator[TextIO]:
    """Open UTF-8 text, or a worksheet as tab-separated text. Whatever is wrong with it becomes an InputError."""
    path = existing(path)
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls") and zipfile.is_zipfile(path):  # vendors call text .xls too
        yield _worksheet(path, sheet)
        return
    try:
        with opener(path)(path, "rt", encoding="utf-8-sig", errors=errors) as file:
            yield file
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV or TSV in UTF-8, or as xlsx.") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} cannot be read ({error}). Check that it is whole, and what its name says.") from error


def _worksheet(path: Path, sheet: str | None) -> TextIO:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles, never values
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {page.title: page for page in book.worksheets}
            for page in sheets.values():
                page.reset_dimensions()  # some programs record a wrong size
            if sheet is None:
                tables = [title for title, page in sheets.items() if _holds_numbers(page.values)] or list(sheets)[:1]
                sheet = tables[0] if len(tables) == 1 else None
            rows = list(sheets[sheet].values) if sheet in sheets else None
    except (OSError, LookupError, SyntaxError, ValueError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}). Save it again.") from error
    if rows is None:
        raise InputError(f"Set sheet= to the worksheet of {path} to read: {listed(sheets)}.")
    text, width = io.StringIO(), max(map(len, rows), default=0)
    padded = ([*row, *[None] * (width - len(row))] if row else [] for row in rows)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(padded)
    return io.StringIO(text.getvalue(), newline=None)


def _holds_numbers(rows: Iterable[tuple]) -> bool:
    filled = [[cell for cell in row if cell is not None] for row in islice(rows, 50)]
    return sum(len(row) > 1 and any(NUMBER.fullmatch(str(cell)) for cell in row) for row in filled) > 1
