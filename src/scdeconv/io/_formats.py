"""Hand each file to the reader of its format. HDF5 files are told apart by what they hold."""

import gzip
import io
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._matrix import open_hdf5, open_reference
from scdeconv._messages import InputError, listed
from scdeconv._tables import existing, open_text
from scdeconv.io._annotation import storable
from scdeconv.io._cell_ranger import read_folder, read_h5
from scdeconv.io._r_objects import read_r_object
from scdeconv.io._r_values import is_r_file
from scdeconv.io._stores import is_store
from scdeconv.io._table import Options, Table
from scdeconv.io._text import read_table

_VALUES_PER_BLOCK = 8_000_000


def read_file(path: Path, options: Options, *, as_sparse: bool = False) -> AnnData | Table:
    """Return an AnnData, whose matrices may be on disk, or a table whose orientation is still to be found."""
    path = existing(path)
    if is_store(path):
        return open_reference(path)
    if path.is_dir() or path.name.endswith((".mtx", ".mtx.gz")):
        return read_folder(path)
    if is_r_file(path):
        return read_r_object(path, options)
    if re.search(r"(?i)\.(h5|h5ad|loom|h5seurat)(\.gz)?$", path.name) or (path.is_file() and h5py.is_hdf5(path)):
        return _read_hdf5(path)
    with open_text(path, sheet=options.sheet) as file:
        return read_table(file, path, options, as_sparse=as_sparse)


def _read_hdf5(path: Path) -> AnnData:
    try:
        is_packed = path.suffix == ".gz"  # as at GEO
        with h5py.File(io.BytesIO(gzip.decompress(path.read_bytes()))) if is_packed else open_hdf5(path) as file:
            matrices = [group for group in file.values() if isinstance(group, h5py.Group) and "barcodes" in group]
            if "row_attrs" in file or len(matrices) == 1:
                return read_h5(matrices[0], path) if matrices else _read_loom(file)
            contents = list(file)
    except InputError:
        raise
    except (OSError, EOFError, LookupError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a whole loom or Cell Ranger file ({error}). Copy it again.") from error
    if "meta.data" in contents:
        raise InputError(
            f"{path} is an h5Seurat file, which is not read. In R, save it as RDS, and read that:\n"
            f"    saveRDS(SeuratDisk::LoadH5Seurat({path.name!r}), 'seurat.rds')"
        )
    if "obs" not in contents or is_packed:
        raise InputError(
            f"{path} is an HDF5 file of {listed(contents)}, and neither an unpacked h5ad, a loom nor one Cell Ranger "
            "matrix. Save the counts in one of these formats, or as a table."
        )
    return open_reference(path)


def _read_loom(file: h5py.File) -> AnnData:
    """Read what anndata's `read_loom` does, which would need the package loompy."""

    def matrix(stored: h5py.Dataset) -> sparse.csr_matrix:
        step = 64 * (_VALUES_PER_BLOCK // (64 * stored.shape[0] + 1) + 1)  # looms are stored in chunks of 64 x 64
        blocks = (stored[:, at : at + step].T.astype(np.float32) for at in range(0, stored.shape[1], step))
        return sparse.vstack(list(map(sparse.csr_matrix, blocks)), format="csr")

    def table(group: h5py.Group, size: int, *titles: str) -> pd.DataFrame:
        flat = {name: column for name, column in group.items() if column.shape == (size,) and not column.dtype.names}
        frame = pd.DataFrame(
            {name: (c.asstr("utf-8", "replace") if c.dtype.kind in "OS" else c)[:] for name, c in flat.items()}
        )
        title = next((title for title in titles if title in frame), None)
        return storable(frame, pd.Index(frame.pop(title)) if title else pd.RangeIndex(size))

    n_genes, n_cells = file["matrix"].shape
    # Seurat and scanpy put normalised values in the main matrix. Spliced and unspliced counts are only its parts.
    layers = {name: layer for name, layer in file.get("layers", {}).items() if "count" in name or "raw" in name}
    return AnnData(
        matrix(file["matrix"]),
        obs=table(file["col_attrs"], n_cells, "CellID", "obs_names", "cell_names", "Cell_ID", "Cell"),
        var=table(file["row_attrs"], n_genes, "Gene", "var_names", "gene_names", "Accession"),
        layers={name: matrix(layer) for name, layer in layers.items()},
    )
