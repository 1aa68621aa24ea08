"""Tables of samples x cell types."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from scdeconv._genes import plain_header
from scdeconv._messages import InputError, listed, logger
from scdeconv.io._atomic import AnyPath, atomic_write
from scdeconv.io._columns import are_summaries
from scdeconv.io._formats import read_file
from scdeconv.io._layouts import without_totals
from scdeconv.io._table import Options, Table, as_spreadsheet_text, check_names

_NO_TYPE = re.compile(r"(pearson)?correlation|rmse|absolutescore.*|id|index|unnamed\d+")  # of CIBERSORT and pandas


def read_fractions(
    path: AnyPath, *, decimal: Literal[".", ","] | None = None, sheet: str | None = None
) -> pd.DataFrame:
    r"""Read true, measured or estimated fractions, with samples in rows and cell types in columns.

    Parameters
    ----------
    path
        A text, xlsx or R file. Columns of text, totals and CIBERSORT's columns about the fit are left out.
    decimal, sheet
        As in :func:`read_bulk`.

    Returns
    -------
    The numbers as the file has them, percentages too, with NaN for gaps.

    Examples
    --------
    >>> import scdeconv as sd
    >>> from pathlib import Path
    >>> _ = Path("flow.csv").write_text("sample;B;T\ns1;10,5;60\n")
    >>> sd.io.read_fractions("flow.csv").loc["s1"].to_dict()
    {'B': 10.5, 'T': 60.0}
    """
    table = read_file(path, Options(decimal=decimal, sheet=sheet))
    if not isinstance(table, Table) or not any(table.header):
        raise InputError(f"{path} is no table with a header. It needs a first row that names the cell types.")
    is_other = np.array([bool(_NO_TYPE.fullmatch(plain_header(name))) for name in table.columns.index])
    table = without_totals(table.set_aside(is_other).turned())
    table = table.with_columns(~are_summaries(table, True)).turned()
    check_names(table.rows.index, "sample", path)
    check_names(table.columns.index, "cell type", path)
    if len(table.rows.columns):
        logger.info(f"These columns of {path} are not read as cell types: {listed(table.rows)}.")
    if (negative := (table.values < 0).any(axis=1)).any():
        raise InputError(f"{path} has negative fractions for {listed(table.rows.index[negative])}. Write a gap as NA.")
    return pd.DataFrame(table.values, index=table.rows.index.tolist(), columns=table.columns.index.tolist())


def write_fractions(table: pd.DataFrame, path: AnyPath, *, overwrite: bool = False) -> None:
    """Save a table of samples as CSV, whole or not at all.

    Text that a spreadsheet would run as a formula gets an apostrophe before it, which :func:`read_fractions` removes.

    Parameters
    ----------
    table
        Samples x cell types, as :func:`scdeconv.get.fractions` returns it, or any other table of samples.
    path
        The file. It is tab-separated if its name ends in `.tsv` or `.txt`, and compressed if in `.gz`.
    overwrite
        Whether an existing file may be replaced.

    Examples
    --------
    >>> import scdeconv as sd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"B": [0.2], "T": [0.8]}, index=["s1"])
    >>> sd.io.write_fractions(table, "fractions.csv", overwrite=True)
    """
    write_text_table(table, path, corner=str(table.index.name or "sample"), separator=",", overwrite=overwrite)


def write_text_table(table: pd.DataFrame, path: AnyPath, *, corner: str, separator: str, overwrite: bool) -> None:
    """Write a table whose text is safe in a spreadsheet. The file's ending overrules `separator`."""
    safe = table.rename(index=as_spreadsheet_text, columns=as_spreadsheet_text)
    for at, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(at, safe.iloc[:, at].astype(object).map(as_spreadsheet_text))
    ending = str(path).lower().removesuffix(".gz").rpartition(".")[2]
    if ending in ("xlsx", "xls", "h5ad", "zarr"):
        raise InputError(f"{path} would be a text table under another format's name. End it in .csv or .tsv.")
    separator = {"csv": ",", "tsv": "\t", "txt": "\t"}.get(ending, separator)
    with atomic_write(path, overwrite=overwrite) as draft:
        safe.to_csv(draft, sep=separator, index_label=as_spreadsheet_text(corner), lineterminator="\n")
