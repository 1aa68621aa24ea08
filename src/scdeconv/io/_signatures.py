"""Signatures from, and to, every form that users have them in."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import as_text, looks_like_probes, portable_names
from scdeconv._measurement import Scale, is_array, resolve_scale, to_linear
from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._signature import MAX_TYPES, assemble, for_tissue, is_signature
from scdeconv._slots import SIGNATURE
from scdeconv.io._atomic import AnyPath
from scdeconv.io._columns import only_samples
from scdeconv.io._formats import read_file
from scdeconv.io._fractions import write_text_table
from scdeconv.io._layouts import genes_in_rows, without_totals
from scdeconv.io._stores import is_store, write_h5ad
from scdeconv.io._table import Options, Table, check_names, dense, gene_table

SignatureLike: TypeAlias = AnnData | pd.DataFrame | str | PathLike[str]


def read_signature(
    path: AnyPath, *, scale: Scale = "auto", decimal: Literal[".", ","] | None = None, sheet: str | None = None
) -> AnnData:
    r"""Read a saved signature, or any genes x cell types table.

    Parameters
    ----------
    path
        An h5ad file or zarr store that is or holds a signature, or a table in a text, xlsx or R file.
    scale
        The scale of a table's values. Logs must be declared unless the values prove their base.
    decimal, sheet
        For a table, as in :func:`read_bulk`.

    Returns
    -------
    The signature, with the values on the file's own scale, which `uns["scale"]` names.

    Examples
    --------
    >>> import scdeconv as sd
    >>> from pathlib import Path
    >>> _ = Path("matrix.txt").write_text("Gene symbol\tB\tT\nCD19\t900\t1\nCD3E\t2\t700\n")
    >>> sd.io.read_signature("matrix.txt").obs["cell_type"].tolist()
    ['B', 'T']
    """
    table = read_file(path, options := Options(decimal=decimal, sheet=sheet))
    if isinstance(table, AnnData) and is_store(path):
        return as_signature(table, scale=scale)
    if isinstance(table, AnnData) or not any(table.header):
        raise InputError(f"{path} has no header of cell types. If it holds cells, run sd.tl.build_signature on it.")
    table = only_samples(without_totals(_genes_down(table)), options)
    if len(table.rows.columns):
        logger.info(f"These columns of {path} are not read as values: {listed(table.rows)}.")
    return _from_table(table, scale, file=Path(path).name)


def as_signature(signature: SignatureLike, *, scale: Scale = "auto") -> AnnData:
    """Return the signature in any of the forms that scdeconv accepts. One that is ready is not copied.

    Parameters
    ----------
    signature
        A signature, an AnnData that holds one in `uns["signature"]`, a genes x cell types DataFrame, or a path.
    scale
        The scale of a table's values. A signature knows its own.

    Examples
    --------
    >>> import scdeconv as sd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"B": [900, 2], "T": [1, 700]}, index=["CD19", "CD3E"])
    >>> sd.io.as_signature(table).var_names.tolist()
    ['CD19', 'CD3E']
    """
    if isinstance(signature, str | PathLike):
        return read_signature(signature, scale=scale)
    if isinstance(signature, pd.DataFrame):
        return _from_frame(signature, scale)
    if not isinstance(signature, AnnData):
        raise InputError(f"A signature is an AnnData, a DataFrame or a path, not {type(signature).__name__}.")
    held = signature if is_signature(signature) else signature.uns.get(SIGNATURE)
    if not isinstance(held, AnnData) or not is_signature(held):
        raise InputError("This AnnData is not a signature and holds none. Run sd.tl.build_signature on it first.")
    if scale not in ("auto", held.uns["scale"]):
        raise InputError(f"scale={scale!r} was given, but the signature is {held.uns['scale']!r}. Leave scale='auto'.")
    return held


def write_signature(
    signature: SignatureLike, path: AnyPath, *, tissue: str | None = None, overwrite: bool = False
) -> None:
    """Save a signature, whole or not at all.

    Parameters
    ----------
    signature
        A signature, or anything else that :func:`as_signature` takes.
    path
        A name that ends in `.h5ad` or `.zarr` keeps everything. Any other gets CIBERSORT's table of linear values.
    tissue
        Save only this tissue's profiles. A table needs it where there are several tissues.
    overwrite
        Whether an existing file may be replaced.

    Examples
    --------
    >>> import scdeconv as sd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"B": [900, 2], "T": [1, 700]}, index=["CD19", "CD3E"])
    >>> sd.io.write_signature(table, "signature.h5ad", overwrite=True)
    """
    signature = as_signature(signature)
    if is_store(path):
        write_h5ad(signature if tissue is None else for_tissue(signature, tissue).copy(), path, overwrite=overwrite)
        return
    signature = for_tissue(signature, tissue)
    values = to_linear(np.asarray(signature.X), signature.uns["scale"]).T
    if (genes := portable_names(signature.var)) is None:
        raise InputError("The signature's genes have row numbers and no names. Put the names in its var_names.")
    table = pd.DataFrame(values, index=genes, columns=signature.obs["cell_type"].tolist())
    write_text_table(table, path, corner="Gene symbol", separator="\t", overwrite=overwrite)


def _from_frame(frame: pd.DataFrame, scale: Scale) -> AnnData:
    frame = frame.infer_objects()
    numeric = np.array([pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], dtype=bool)
    if isinstance(frame.index, pd.RangeIndex) and len(numeric) > 1 and not numeric[0]:
        return _from_frame(frame.iloc[:, 1:].set_axis(as_text(frame.iloc[:, 0])), scale)
    if not numeric.all() or frame.empty:
        raise InputError(f"A signature needs genes, and numbers in each column. See {listed(frame.columns[~numeric])}.")
    rows, columns = (pd.DataFrame(index=pd.Index(as_text(names), dtype=object)) for names in frame.axes)
    values = frame.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    return _from_table(_genes_down(Table(Path("the signature table"), values, rows, columns, [])), scale)


def _genes_down(table: Table) -> Table:
    """Turn a table of types x genes, where the names show that it is one."""
    is_turned = genes_in_rows(table.rows.index.tolist(), table.columns.index.tolist(), by_names_only=True) is False
    return table.turned() if is_turned else table


def _from_table(table: Table, scale: Scale, **params: Any) -> AnnData:
    genes, types, source = table.rows, table.columns, table.path
    if len(types) > MAX_TYPES:
        raise InputError(
            f"There are {len(types):,} cell types in {source}, and the limit is {MAX_TYPES:,}. "
            "If its columns are cells, read it with sd.io.read_reference and run sd.tl.build_signature."
        )
    check_names(types.index, "cell type", source)
    values = np.asarray(dense(table.values), dtype=float).T
    if (empty := ~(np.abs(values) > 0).any(axis=1) | np.isinf(values).any(axis=1)).any():
        raise InputError(f"In {source}, the column of {listed(types.index[empty])} is empty or infinite. Remove it.")
    # A gene that one profile lacks cannot be compared across types, and a missing value is never a zero.
    complete = ~np.isnan(values).any(axis=0)
    if not complete.any():
        raise InputError(f"No row of {source} has a value for every cell type. Fill the gaps, or drop a column.")
    if not complete.all():
        warn(f"Genes with missing values in {source} are left out: {listed(genes.index[~complete])}.")
    values, var = np.ascontiguousarray(values[:, complete]), gene_table(genes[complete], table.decimal)
    found = resolve_scale(values, scale, what="the signature")
    obs = pd.DataFrame({"cell_type": types.index.tolist()})
    from_array = looks_like_probes(var) or is_array(to_linear(values, found))
    return assemble(values, obs, var, scale=found, platform="array" if from_array else "unknown", **params)
