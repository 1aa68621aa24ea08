"""Opening an h5ad file or a zarr store with its matrices left on disk."""

import os
from pathlib import Path
from typing import Any

import h5py
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset

from scdeconv._messages import InputError


def open_reference(source: AnnData | str | os.PathLike, *, names: bool = True) -> AnnData:
    """Return an AnnData as it is, or open a path: annotations are read, while X, layers and raw stay on disk.

    Without `names`, the cells are numbered, which saves the slowest part of opening an atlas.
    """
    if isinstance(source, AnnData):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected an AnnData or the path of an h5ad or zarr, and got a {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no file {str(path)!r}. Check the path.")
    try:
        if path.is_dir():
            import zarr

            root = zarr.open_group(path, mode="r")
        else:
            root = h5py.File(path, "r", rdcc_nbytes=0)  # long reads are quicker past HDF5's cache
        raw = None
        if "raw/X" in root:
            raw = {"X": _on_disk(root["raw/X"]), "var": read_elem(root["raw/var"])}
        return AnnData(
            _on_disk(root["X"]) if "X" in root else None,
            layers={name: _on_disk(root["layers"][name]) for name in root.get("layers", ())},
            raw=raw,
            obs=read_elem(root["obs"]) if names else _columns(root["obs"]),
            var=read_elem(root["var"]),
            uns=read_elem(root["uns"]) if "uns" in root else None,
        )
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{str(path)!r} cannot be read as AnnData ({error}). Give an h5ad or a zarr.") from error


def _columns(table: Any) -> Any:
    if table.attrs.get("encoding-version") != "0.2.0" or not len(table.attrs["column-order"]):
        return read_elem(table)
    return {name: read_elem(table[name]) for name in table.attrs["column-order"]}


def _on_disk(element: Any) -> Any:
    return element if hasattr(element, "shape") else sparse_dataset(element)
