"""Hand each file to the reader of its format, and read Cell Ranger's and loom's matrices."""

import gzip
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._matrix import open_hdf5, open_reference, repeated_names_allowed
from scdeconv._messages import InputError, listed
from scdeconv._tables import damage_refused, existing, open_text
from scdeconv.io._atomic import AnyPath
from scdeconv.io._r_objects import read_r_object
from scdeconv.io._r_values import is_r_file
from scdeconv.io._stores import is_store
from scdeconv.io._table import Options, Table, distinct, storable
from scdeconv.io._text import read_table

_VALUES_PER_BLOCK = 8_000_000
_NOT_RNA = ["Antibody Capture", "Antigen Capture", "CRISPR Guide Capture", "Multiplexing Capture", "Custom", "Peaks"]


def read_file(path: AnyPath, options: Options, *, is_large: bool = False) -> AnnData | Table:
    """Return an AnnData, or a table whose orientation is still to be found. If large, it is sparse or stays on disk."""
    path = existing(path)
    if is_r_file(path):
        return read_r_object(path, options)
    read_store = open_reference if is_large else _load_store
    if is_store(path):
        return read_store(path)
    if path.is_dir() or path.name.endswith((".mtx", ".mtx.gz")):
        return _read_folder(path)
    if re.search(r"(?i)\.(h5|h5ad|loom|h5seurat)(\.gz)?$", path.name) or (path.is_file() and h5py.is_hdf5(path)):
        return _read_hdf5(path, read_store)
    with open_text(path, sheet=options.sheet) as file:
        return read_table(file, path, options, as_sparse=is_large)


def _load_store(path: Path) -> AnnData:
    if path.is_file():
        open_hdf5(path).close()  # which names a compression that is lacking
    with damage_refused(path, "a whole AnnData file"), repeated_names_allowed():
        return anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)


def _read_hdf5(path: Path, read_store: Callable[[Path], AnnData]) -> AnnData:
    with (
        damage_refused(path, "a whole loom or Cell Ranger file"),
        h5py.File(io.BytesIO(gzip.decompress(path.read_bytes()))) if path.suffix == ".gz" else open_hdf5(path) as file,
    ):
        matrices = [group for group in file.values() if isinstance(group, h5py.Group) and "barcodes" in group]
        if "row_attrs" in file or len(matrices) == 1:
            return _read_h5(matrices[0], path) if matrices else _read_loom(file)
        contents = list(file)
    if "meta.data" in contents:
        raise InputError(f"{path} is not read. In R, run saveRDS(SeuratDisk::LoadH5Seurat({path.name!r}), 'a.rds').")
    if "obs" not in contents or path.suffix == ".gz":
        raise InputError(f"{path} is an HDF5 file of {listed(contents)}, not an unpacked h5ad, a loom or a 10x matrix.")
    return read_store(path)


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


def _read_h5(matrix: h5py.Group, path: Path) -> AnnData:
    """Read the matrix of `filtered_feature_bc_matrix.h5` or the like."""
    titles = ["genes", "gene_names"] if "genes" in matrix else ["features/id", "features/name", "features/feature_type"]
    features = np.column_stack([matrix[title].asstr("utf-8")[:] for title in titles]).tolist()
    parts = matrix["data"].astype(np.float32)[:], matrix["indices"][:], matrix["indptr"][:]
    counts = sparse.csr_matrix(parts, shape=tuple(matrix["shape"][:][::-1]))
    return _genes_only(counts, features, matrix["barcodes"].asstr()[:].tolist(), path)


def _read_folder(path: Path) -> AnnData:
    """Read a folder, or a `matrix.mtx` with the files beside it. Unlike scanpy, take any prefix and compression."""
    from scipy.io import mmread

    def only(*patterns: str) -> Path:
        found = [file for pattern in patterns for file in folder.glob(pattern) if not file.name.startswith(".")]
        found = [file for file in found if file.name.startswith(prefix)]
        found = [file for file in found if file.match(prefix + patterns[0][1:])] or found  # A_, and not A_2_
        if len({file.name.removesuffix(".gz") for file in found}) != 1:
            raise InputError(f"{folder} has {len(found)} files like {patterns[0]}. Give the path of one whole matrix.")
        return found[0]

    def rows(path: Path) -> list[list[str]]:
        with open_text(path) as file:
            return [[cell.strip('" \n') for cell in line.split("\t")] for line in file if line.strip()]

    folder, prefix = (path, "") if path.is_dir() else (path.parent, path.name.rpartition("matrix.mtx")[0])
    matrix = only("*.mtx", "*.mtx.gz") if path.is_dir() else path
    features, barcodes = rows(only("*features.tsv*", "*genes.tsv*")), rows(only("*barcodes.tsv*"))
    # The warning is about the kind of sparse result, and either will do.
    with damage_refused(matrix, "a whole Matrix Market file"), warnings.catch_warnings(action="ignore"):
        counts = sparse.csr_matrix(mmread(matrix).T, dtype=np.float32)
    return _genes_only(counts, features, [row[0] for row in barcodes], matrix)


def _genes_only(counts: Any, features: list[list[str]], barcodes: list[str], path: Path) -> AnnData:
    """Drop antibodies, peaks and the like. Other programs put a biotype in the same column."""
    if counts.shape != (len(barcodes), len(features)):
        raise InputError(f"{path} does not fit its features and barcodes. The three files must come from one run.")
    ids, names, kinds = np.array([(row[0], row[:2][-1], "".join(row[2:3])) for row in features], dtype=object).T
    is_gene = kinds == "Gene Expression" if "Gene Expression" in kinds else ~np.isin(kinds, _NOT_RNA)
    if not is_gene.any():
        raise InputError(f"{path} holds no gene expression, only {listed(set(kinds))}. Give the matrix of RNA.")
    var = pd.DataFrame({"gene_ids": ids[is_gene]}, index=distinct(names[is_gene].tolist()))
    return AnnData(counts if is_gene.all() else counts[:, is_gene], pd.DataFrame(index=distinct(barcodes)), var)
