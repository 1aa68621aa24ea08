"""Cell Ranger's matrices, as a folder or an HDF5 file, with gene expression only."""

import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._messages import InputError, listed
from scdeconv._tables import open_text
from scdeconv.io._annotation import distinct

_NOT_RNA = ["Antibody Capture", "Antigen Capture", "CRISPR Guide Capture", "Multiplexing Capture", "Custom", "Peaks"]


def read_h5(matrix: h5py.Group, path: Path) -> AnnData:
    """Read the matrix of `filtered_feature_bc_matrix.h5` or the like."""
    titles = (
        ["features/id", "features/name", "features/feature_type"] if "features" in matrix else ["genes", "gene_names"]
    )
    features = np.column_stack([matrix[title].asstr("utf-8")[:] for title in titles]).tolist()
    parts = matrix["data"].astype(np.float32)[:], matrix["indices"][:], matrix["indptr"][:]
    counts = sparse.csr_matrix(parts, shape=tuple(matrix["shape"][:][::-1]))
    return _genes_only(counts, features, matrix["barcodes"].asstr()[:].tolist(), path)


def read_folder(path: Path) -> AnnData:
    """Read a folder, or a `matrix.mtx` with the files beside it. Unlike scanpy, take any prefix and compression."""
    from scipy.io import mmread

    def only(*patterns: str) -> Path:
        found = [file for pattern in patterns for file in folder.glob(pattern) if not file.name.startswith(".")]
        found = [file for file in found if file.name.startswith(prefix)]
        found = [file for file in found if file.match(prefix + patterns[0][1:])] or found  # A_, and not A_2_
        if len({file.name.removesuffix(".gz") for file in found}) != 1:
            raise InputError(
                f"{folder} should hold one {patterns[0].strip('*')} file, and holds {len(found)}. A Matrix Market "
                "file needs its features and barcodes beside it. Where there are several, give the path of one."
            )
        return found[0]

    def rows(path: Path) -> list[list[str]]:
        with open_text(path) as file:
            return [[cell.strip('" \n') for cell in line.split("\t")] for line in file if line.strip()]

    folder, prefix = (path, "") if path.is_dir() else (path.parent, path.name.rpartition("matrix.mtx")[0])
    matrix = only("*.mtx", "*.mtx.gz") if path.is_dir() else path
    features, barcodes = rows(only("*features.tsv*", "*genes.tsv*")), rows(only("*barcodes.tsv*"))
    try:
        with warnings.catch_warnings(action="ignore"):  # either kind of sparse result will do
            counts = sparse.csr_matrix(mmread(matrix).T, dtype=np.float32)
    except (ValueError, OSError, EOFError, MemoryError) as error:
        raise InputError(f"{matrix} is not a whole Matrix Market file ({error}). Copy it again.") from error
    return _genes_only(counts, features, [row[0] for row in barcodes], matrix)


def _genes_only(counts: Any, features: list[list[str]], barcodes: list[str], path: Path) -> AnnData:
    """Drop antibodies, peaks and the like. Other programs put a biotype in the same column."""
    if counts.shape != (len(barcodes), len(features)):
        raise InputError(
            f"{path} has {counts.shape[1]:,} features x {counts.shape[0]:,} cells, but {len(features):,} features "
            f"and {len(barcodes):,} barcodes are listed beside it. The three files must come from one run."
        )
    ids, names, kinds = np.array([(row[0], row[:2][-1], "".join(row[2:3])) for row in features], dtype=object).T
    is_gene = kinds == "Gene Expression" if "Gene Expression" in kinds else ~np.isin(kinds, _NOT_RNA)
    if not is_gene.any():
        raise InputError(f"{path} holds no gene expression, only {listed(set(kinds))}. Give the matrix of RNA.")
    var = pd.DataFrame({"gene_ids": ids[is_gene]}, index=distinct(names[is_gene].tolist()))
    return AnnData(counts if is_gene.all() else counts[:, is_gene], pd.DataFrame(index=distinct(barcodes)), var)
