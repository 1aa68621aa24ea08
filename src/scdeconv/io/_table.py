"""Read a table of numbers with named rows and columns. Every text and xlsx reader goes through here."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._messages import InputError, check_choice
from scdeconv.io._atomic import AnyPath
from scdeconv.io._body import Body
from scdeconv.io._cells import from_spreadsheet_text, is_workbook, opener
from scdeconv.io._head import Head, read_head
from scdeconv.io._numbers import find_decimal

MAX_COLUMNS = 2_000_000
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
    """Read a table, less its summary rows and empty rows."""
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
    if not numeric:
        raise InputError(f"{path} has no column of numbers beside its names and annotation. Check the header row.")
    if decimal is None:
        first = [cell for column in numeric[:20] for cell in head.cells(column)]
        real_numbers = is_workbook(path) and not any("," in cell for cell in first)
        decimal = "." if real_numbers else find_decimal(first, head.separator, path)

    blocks, labels, summaries = [], [], []
    filled = np.zeros(len(numeric), dtype=bool)
    with reopen() as file:
        for cells, block in Body(path, head, text, numeric, decimal).chunks(file):
            names, present = cells[head.name_column].to_numpy(), ~np.isnan(block)
            is_summary = np.fromiter(map(_SUMMARY_ROW.fullmatch, names), bool, len(names))
            kept = ~is_summary & (present.any(axis=1) | (names != ""))
            summaries += names[is_summary].tolist()
            filled |= present.any(axis=0, where=kept[:, None])
            block = block if kept.all() else block[kept]
            blocks.append(sparse.csr_matrix(block) if as_sparse else block)
            labels.append(cells[kept])

    named = np.array([bool(head.header[column]) for column in numeric], dtype=bool)
    if head.has_header and (unnamed := np.flatnonzero(filled & ~named)).size:
        raise InputError(f"Column {numeric[unnamed[0]] + 1} of {path} has values and no name. Name it in the header.")
    if not filled.any():
        raise InputError(f"No row of {path} has a value. Check that the file is whole.")
    values = sparse.vstack(blocks, format="csr") if as_sparse else _stack(blocks)
    if head.size and tuple(head.size[:2]) != (values.shape[0] + len(summaries), (filled | named).sum()):
        raise InputError(
            f"{path} declares {head.size[:2]} rows and columns, and has {list(values.shape)}. Check that it is whole."
        )
    used = np.array(numeric)[filled | named].tolist()
    values = values if len(used) == len(numeric) else values[:, filled | named]
    return Table(path, head, values, _row_labels(pd.concat(labels), head), _column_labels(head, used), summaries)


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
