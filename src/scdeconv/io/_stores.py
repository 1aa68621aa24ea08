"""Whole AnnData objects in h5ad and zarr, written so that every supported anndata can read and rewrite them."""

import io
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._matrix import repeated_names_allowed
from scdeconv.io._atomic import AnyPath, atomic_write, check_outputs

_ROWS_PER_WRITE = 128


def is_store(path: AnyPath) -> bool:
    """Tell h5ad and zarr from tables."""
    return Path(path).suffix.lower() in (".h5ad", ".zarr")


def write_h5ad(adata: AnnData, path: AnyPath, *, overwrite: bool = False) -> None:
    """Save an AnnData whole or not at all, and leave the object as it was.

    Parameters
    ----------
    adata
        What to save.
    path
        An h5ad file, or a zarr store if the name ends in `.zarr`.
    overwrite
        Whether an existing file may be replaced. The file that backs `adata` never is.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.io.write_h5ad(sd.datasets.pbmc(), "cells.h5ad", overwrite=True)
    """
    check_outputs([path], inputs=[adata.filename], overwrite=overwrite)
    with (
        atomic_write(path, overwrite=overwrite) as draft,
        repeated_names_allowed(),
        anndata.settings.override(allow_write_nullable_strings=False),
    ):
        portable = _portable(adata)
        if Path(path).suffix.lower() != ".zarr":
            with _DeferredErrors(draft, "w+") as stream:
                try:
                    with h5py.File(stream, "w") as file:
                        anndata.experimental.write_dispatched(file, "/", portable, _write_element)
                        if portable.raw is None:
                            file.pop("raw", None)  # older versions of anndata cannot read a null
                finally:
                    if stream.error:
                        raise stream.error
            return
        # Both are notices of defaults to come, about a layout that the user has no say in here.
        warnings.filterwarnings("ignore", "Writing zarr v2|.*Consolidated metadata|.*autosharding")
        portable.write_zarr(draft, convert_strings_to_categoricals=False)


def _write_element(write: Callable, group: h5py.Group, key: str, value: Any, *, dataset_kwargs: Any, **_: Any) -> None:
    """Write a turned matrix a few rows at a time, where h5py would copy all of it."""
    if type(value) is not np.ndarray or value.ndim != 2 or value.dtype.kind != "f" or value.flags.c_contiguous:
        return write(group, key, value, dataset_kwargs=dataset_kwargs)
    stored = group.create_dataset(key, value.shape, value.dtype)
    stored.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    for start in range(0, len(value), _ROWS_PER_WRITE):
        stored[start : start + _ROWS_PER_WRITE] = value[start : start + _ROWS_PER_WRITE]


class _DeferredErrors(io.FileIO):
    """A file that keeps a failed write from HDF5, which cannot close such a file and may crash at exit."""

    error: OSError | None = None

    def write(self, buffer: Any) -> int:
        rest = memoryview(buffer).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


def _portable(value: Any) -> Any:
    """Copy the containers, not the matrices, with all text in a form that anndata 0.12 writes too."""
    if isinstance(value, AnnData):
        slots = ("obs", "var", "uns", "obsm", "varm", "obsp", "varp", "layers")
        raw = value.raw and {"X": value.raw.X, "var": _portable(value.raw.var), "varm": _portable(value.raw.varm)}
        return AnnData(value.X, raw=raw, **{slot: _portable(getattr(value, slot)) for slot in slots})
    if isinstance(value, Mapping):
        return {key: _portable(item) for key, item in value.items() if key is not None}
    if isinstance(value, pd.DataFrame):
        value = value.rename(columns={"_index": "feature_name" if "feature_name" not in value else "index"})  # reserved
        frame = pd.DataFrame({name: _portable_column(column) for name, column in value.reset_index(drop=True).items()})
        index = value.index.astype(object) if isinstance(value.index.dtype, pd.StringDtype) else value.index
        return frame.reindex(range(len(value))).set_axis(index)
    return value


def _portable_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        is_text = isinstance(categories.dtype, pd.StringDtype)
        return column.cat.rename_categories(categories.astype(object)) if is_text else column
    if column.dtype != object and not isinstance(column.dtype, pd.StringDtype):
        return column
    column = column.astype(object).map(str, na_action="ignore").astype(object)
    return _portable_column(column.astype("category")) if column.isna().any() else column
