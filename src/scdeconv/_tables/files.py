"""Open a user's file as text: plain, compressed, or a worksheet."""

import bz2
import csv
import gzip
import io
import lzma
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import BinaryIO, TextIO
from zipfile import BadZipFile

from scdeconv._messages import InputError, listed
from scdeconv._tables.numbers import NUMBER

_OPENERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def existing(path: str | PathLike[str]) -> Path:
    """Return the path of a file or folder that is there."""
    if not (found := Path(path).expanduser()).exists():
        raise InputError(f"{found} does not exist. Check the path.")
    return found


@contextmanager
def damage_refused(path: Path, expected: str) -> Iterator[None]:
    """Turn a library's complaint about a file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        SyntaxError,
        MemoryError,
        BadZipFile,
        zlib.error,
    ) as error:
        if isinstance(error, MemoryError):
            raise InputError(f"{path} is damaged, or too large for the free memory.") from error
        raise InputError(f"{path} is not {expected} ({error}). Save or copy it again.") from error


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file, unpacked as its name says."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} cannot be read ({error}). Check that it is whole, and what its name says.") from error


@contextmanager
def open_text(path: str | PathLike[str], errors: str = "strict", sheet: str | None = None) -> Iterator[TextIO]:
    """Open UTF-8 text, or a worksheet as tab-separated text. Whatever is wrong with it becomes an InputError."""
    with open_bytes(path := existing(path)) as file:
        is_workbook = ".xls" in path.name.lower() and file.peek(4)[:4] == b"PK\3\4"  # vendors call text .xls too
        try:
            yield _worksheet(file, path, sheet) if is_workbook else io.TextIOWrapper(file, "utf-8-sig", errors)
        except UnicodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV or TSV in UTF-8, or as xlsx.") from error


def _worksheet(file: BinaryIO, path: Path, sheet: str | None) -> TextIO:
    import openpyxl

    with damage_refused(path, "a whole workbook"), warnings.catch_warnings(action="ignore"):  # which are about styles
        book = openpyxl.load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
        sheets = {page.title: page for page in book.worksheets}
        for page in sheets.values():
            page.reset_dimensions()  # some programs record a wrong size
        if sheet is None:
            tables = [title for title, page in sheets.items() if _holds_numbers(page.values)] or list(sheets)[:1]
            sheet = tables[0] if len(tables) == 1 else None
        if sheet not in sheets:
            raise InputError(f"Set sheet= to the worksheet of {path} to read: {listed(sheets)}.")
        rows = list(sheets[sheet].values)
    text, width = io.StringIO(), max(map(len, rows), default=0)
    padded = ([*row, *[None] * (width - len(row))] if row else [] for row in rows)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(padded)
    return io.StringIO(text.getvalue(), newline=None)


def _holds_numbers(rows: Iterable[tuple]) -> bool:
    filled = [[cell for cell in row if cell is not None] for row in islice(rows, 50)]
    return sum(len(row) > 1 and any(NUMBER.fullmatch(str(cell)) for cell in row) for row in filled) > 1
