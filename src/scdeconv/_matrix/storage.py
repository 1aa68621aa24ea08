"""Runs of rows, as stored, from each kind of array."""

import tempfile
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

CHUNK_VALUES = 4_000_000
_PIECE_VALUES = 16_000_000


class Reader(NamedTuple):
    """`read(start, stop)` gives rows as a CSR matrix or an ndarray. `edges` cut chunks."""

    read: Callable[[int, int], Any]
    edges: np.ndarray
    #: Whether `read` gives instead the dask blocks that hold those rows.
    on_dask: bool = False


def open_reader(array: Any) -> Reader:
    """Choose the quick way to read runs of rows."""
    n_rows, n_columns = array.shape
    if hasattr(array, "__dask_graph__"):
        blocks = array.to_delayed()
        edges = np.cumsum([0, *array.chunks[0]])
        return Reader(lambda start, stop: list(blocks[np.searchsorted(edges, start, "right") - 1]), edges, True)
    if isinstance(array, CSRDataset):
        return _csr_reader(array.group["data"], array.group["indices"], array.group["indptr"][:], n_columns)
    if isinstance(array, CSCDataset):
        return _stored_csc_reader(array)
    if not sparse.issparse(array):
        edges = _cut(np.arange(n_rows + 1) * n_columns)
        return Reader(lambda start, stop: np.asarray(array[start:stop]), edges)
    array = array.tocsr()
    return _csr_reader(array.data, array.indices, array.indptr, n_columns)


def wrap_csr(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_columns: int) -> sparse.csr_matrix:
    """Make a CSR matrix on the given buffers. SciPy's constructor would copy slices of larger ones."""
    matrix = sparse.csr_matrix((len(indptr) - 1, n_columns), dtype=np.float32)
    matrix.data = np.ascontiguousarray(data)
    matrix.indices = np.ascontiguousarray(indices, dtype=np.int32)
    matrix.indptr = np.ascontiguousarray(indptr, dtype=np.int32)
    return matrix


def join_columns(blocks: list[Any]) -> Any:
    """Put blocks of the same rows side by side."""
    if len(blocks) == 1:
        return blocks[0]
    return sparse.hstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.hstack(blocks)


def _cut(ends: np.ndarray, size: int | None = None) -> np.ndarray:
    """Edges of runs with about `size` values each, given the running number of values."""
    size, ends = size or CHUNK_VALUES, ends.astype(np.int64, copy=False)  # unsigned numbers would wrap around
    return np.unique([0, *np.searchsorted(ends, np.arange(size, ends[-1], size)), len(ends) - 1])


def _csr_reader(data: Any, indices: Any, indptr: np.ndarray, n_columns: int) -> Reader:
    def read(start: int, stop: int) -> sparse.csr_matrix:
        span = slice(int(indptr[start]), int(indptr[stop]))
        return wrap_csr(data[span], indices[span], indptr[start : stop + 1] - indptr[start], n_columns)

    return Reader(read, _cut(indptr))


def _stored_csc_reader(array: Any) -> Reader:
    """Turn bands of columns into rows once, in temporary files, since every row touches the whole file."""
    n_rows, indptr = array.shape[0], array.group["indptr"][:]
    if indptr[-1] <= _PIECE_VALUES:
        return open_reader(array.to_memory().tocsr())
    bands = []
    for first, last in pairwise(_cut(indptr, _PIECE_VALUES).tolist()):
        band = array[:, first:last].tocsr()
        bands.append(_csr_reader(_spill(band.data), _spill(band.indices), _spill(band.indptr), last - first))
    edges = _cut(np.linspace(0, int(indptr[-1]), n_rows + 1))
    return Reader(lambda start, stop: join_columns([band.read(start, stop) for band in bands]), edges)


def _spill(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return values
    with tempfile.TemporaryFile() as file:
        values.tofile(file)
        file.flush()
        return np.memmap(file, dtype=values.dtype, mode="c")
