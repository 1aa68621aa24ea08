"""Opening an h5ad file or a zarr store with its matrices left on disk."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import anndata
import h5py
import pandas as pd
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset

from scdeconv._messages import InputError


@contextmanager
def repeated_names_allowed() -> Iterator[None]:
    """Silence anndata about repeated names, which gene matching combines, and about the age of a file."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique|Moving element from")
        warnings.filterwarnings("ignore", category=anndata.OldFormatWarning)
        yield


def open_hdf5(path: Path) -> h5py.File:
    """Open a file, and refuse it now if a matrix has a compression that reading would fail on later."""

    def lacks_filter(_: str, element: Any) -> int | None:
        if not isinstance(element, h5py.Dataset) or not element.chunks:
            return None
        settings = element.id.get_create_plist()
        filters = (settings.get_filter(i)[0] for i in range(settings.get_nfilters()))
        return next((code for code in filters if not h5py.h5z.filter_avail(code)), None)

    try:
        file = h5py.File(path, "r", rdcc_nbytes=0)  # long reads are quicker past HDF5's cache
        with suppress(ImportError):
            import_module("hdf5plugin")  # which registers its filters
        if code := file.visititems(lacks_filter):
            file.close()
            raise InputError(f"{path} needs HDF5 filter {code}, such as zstd or Blosc. Run `pip install hdf5plugin`.")
    except (OSError, RuntimeError, KeyError) as error:
        raise InputError(f"{path} cannot be read as HDF5 ({error}). Check that it is whole and unpacked.") from error
    return file


def open_reference(source: AnnData | str | os.PathLike, *, names: bool = True) -> AnnData:
    """Return an AnnData with its annotations in memory, while X, layers and raw stay where they are.

    Without `names`, the cells of a file are numbered, which saves the slowest part of opening an atlas.
    """
    if isinstance(source, AnnData):
        return source if isinstance(source.obs, pd.DataFrame) else _from_lazy(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected an AnnData or the path of a reference, and got a {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no file {str(path)!r}. Check the path.")
    file = None if path.is_dir() else open_hdf5(path)
    try:
        root = import_module("zarr").open_group(path, mode="r") if file is None else file
        with repeated_names_allowed():
            if isinstance(root["obs"], h5py.Dataset):  # from before anndata 0.7, whose layout only anndata knows
                return anndata.read_h5ad(path)
            raw = {"X": _on_disk(root["raw/X"]), "var": _table(root["raw/var"])} if "raw/X" in root else None
            return AnnData(
                _on_disk(root["X"]) if "X" in root else None,
                layers={name: _on_disk(root["layers"][name]) for name in root.get("layers", ())},
                raw=raw,
                obs=_table(root["obs"]) if names else _columns(root["obs"]),
                var=_table(root["var"]),
                uns=read_elem(root["uns"]) if "uns" in root else None,
            )
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{str(path)!r} cannot be read as AnnData ({error}). Save or copy it again.") from error


def _from_lazy(adata: AnnData) -> AnnData:
    """Load the tables that `read_lazy` leaves on disk."""

    def loaded(table: Any) -> pd.DataFrame:
        return table.to_memory() if hasattr(table, "to_memory") else table

    raw = None if adata.raw is None else {"X": adata.raw.X, "var": loaded(adata.raw.var)}
    layers = {name: layer for name, layer in adata.layers.items() if name is not None}
    uns = {key: adata.uns[key] for key in adata.uns}
    with repeated_names_allowed():
        return AnnData(adata.X, obs=loaded(adata.obs), var=loaded(adata.var), layers=layers, raw=raw, uns=uns)


def _table(group: Any) -> pd.DataFrame:
    """Read a table. SeuratDisk does not always mark one as such, which leaves its names in a column."""
    table = pd.DataFrame(read_elem(group))
    return table.set_index("_index").rename_axis(None) if "_index" in table else table


def _columns(group: Any) -> Any:
    if group.attrs.get("encoding-version") != "0.2.0" or not len(group.attrs["column-order"]):
        return _table(group)
    columns = {name: read_elem(group[name]) for name in group.attrs["column-order"]}
    return columns if len(next(iter(columns.values()))) > 10_000 else _table(group)  # few rows may be named states


def _on_disk(element: Any) -> Any:
    return element if hasattr(element, "shape") else sparse_dataset(element)
