"""Read a reference of single cells or sorted samples, with its labels."""

import re
from dataclasses import replace
from os import PathLike
from typing import Literal

import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._genes import plain_header
from scdeconv._matrix import open_reference
from scdeconv._messages import InputError, listed, warn
from scdeconv.io._atomic import AnyPath
from scdeconv.io._formats import read_file
from scdeconv.io._layouts import to_anndata
from scdeconv.io._sheets import join_sheet, listed_in, read_classes
from scdeconv.io._stores import is_store
from scdeconv.io._table import Options, Orientation, distinct


def read_reference(
    path: AnyPath,
    *,
    labels: AnyPath | pd.DataFrame | pd.Series | None = None,
    orientation: Orientation = "auto",
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
) -> AnnData:
    r"""Read a reference as cells (or sorted samples) x genes.

    Parameters
    ----------
    path
        An h5ad file or zarr store, whose matrices stay on disk; an R or loom file; Cell Ranger's .h5 or folder; or a
        table, in which column names that repeat are taken as the cell types unless there are `labels`.
    labels
        A table, or its path, with a column of the cells' names. Its other columns go to `obs`; if there is only
        one, as `cell_type`. Cells that it lacks have no label. Or the path of CIBERSORTx's phenotype classes.
    orientation, decimal, sheet
        As in :func:`read_bulk`.

    Returns
    -------
    The reference, with the values as the file has them.

    Examples
    --------
    >>> import scdeconv as sd
    >>> from pathlib import Path
    >>> _ = Path("sorted.csv").write_text("gene,B,B,T,T\nCD19,90,80,1,0\nCD3E,2,0,70,95\n")
    >>> sd.io.read_reference("sorted.csv").obs["cell_type"].tolist()
    ['B', 'B', 'T', 'T']
    """
    options = Options(orientation, decimal=decimal, sheet=sheet)
    adata = read_file(path, options, is_large=True)
    repeats: list[str] = []
    if not isinstance(adata, AnnData):
        adata = to_anndata(adata, replace(options, listed=listed_in(labels)))
        adata.X = sparse.csr_matrix(adata.X)
        names = adata.obs_names.tolist()
        repeats, adata.obs_names = adata.obs_names[adata.obs_names.duplicated()].unique().tolist(), distinct(names)
        if labels is None and len(set(types := _less_copy_numbers(names))) < len(names):
            adata.obs["cell_type"] = pd.Categorical(types)
    if isinstance(labels, str | PathLike) and (classes := read_classes(labels, adata.n_obs)) is not None:
        adata.obs["cell_type"] = classes
    elif labels is not None:
        if repeats:
            raise InputError(f"The cells {listed(repeats)} repeat in {path}, so labels= cannot be joined. Rename them.")
        _add_labels(adata, labels, decimal)
    return adata


def as_reference(source: AnnData | AnyPath, *, names: bool = True) -> AnnData:
    """Return an AnnData as it is, or open any path that :func:`read_reference` takes.

    Without `names`, the cells of an h5ad or zarr are numbered, which saves the slowest part of opening an atlas.
    """
    if isinstance(source, str | PathLike) and not is_store(source):
        return read_reference(source)
    return open_reference(source, names=names)


def _less_copy_numbers(names: list[str]) -> list[str]:
    """Undo what R and pandas do to a header that repeats: B, B.1, B.2."""
    seen, result = dict[str, int](), []
    for name in names:
        copy = re.fullmatch(r"(.+)\.(\d{1,7})", name)
        result.append(copy[1] if copy and seen.get(copy[1]) == int(copy[2]) else name)
        seen[result[-1]] = seen.get(result[-1], 0) + 1
    return result


def _add_labels(adata: AnnData, labels: AnyPath | pd.DataFrame | pd.Series, decimal: str | None) -> None:
    joined, absent = join_sheet(adata.obs, labels, "labels", decimal)
    if joined.columns.empty:
        raise InputError("labels= has the cells' names and nothing else. Add a column of cell types.")
    for name, column in joined.items():
        adata.obs[name] = column
    candidates = [name for name in joined if joined.shape[1] == 1 or plain_header(name) == "celltype"]
    if len(candidates) == 1:  # of several, groupby= chooses later
        adata.obs["cell_type"] = joined[candidates[0]]
    if absent:
        warn(f"labels= has no row for {len(absent):,} of {adata.n_obs:,} cells, such as {listed(absent, 3)}.")
