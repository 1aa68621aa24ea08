"""Runs of rows, as stored, from each kind of array."""

import tempfile
import threading
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import h5py
import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

CHUNK_VALUES = 4_000_000
_PIECE_VALUES = 16_000_000


class Reader(NamedTuple):
    """`read(start, stop)` gives rows as a CSR matrix or an ndarray, until the next read. `edges` cut chunks."""

    read: Callable[[int, int], Any]
    edges: np.ndarray
    #: Whether `read` gives instead the dask blocks that hold those rows.
    on_dask: bool = False


class _Recycled(threading.local):
    """Reads slices into one buffer a thread. Fresh memory for each chunk would cost as much as the reading."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self._buffer = dataset, np.empty(0, dataset.dtype)

    def __getitem__(self, span: slice) -> np.ndarray:
        if (size := span.stop - span.start) > len(self._buffer):
            self._buffer = np.empty(size + size // 8, self._buffer.dtype)
        if size:
            self._dataset.read_direct(self._buffer[:size], span)
        return self._buffer[:size]


def open_reader(array: Any) -> Reader:
    """Choose the quick way to read runs of rows."""
    n_rows, n_columns = array.shape
    if hasattr(array, "__dask_graph__"):
        blocks = array.to_delayed()
        edges = np.cumsum([0, *array.chunks[0]])
        return Reader(lambda start, stop: list(blocks[np.searchsorted(edges, start, "right") - 1]), edges, True)
    if isinstance(array, CSRDataset):
        group = array.group
        data, indices = group["data"], group["indices"]
        if isinstance(data, h5py.Dataset):
            data, indices = _Recycled(data), _Recycled(indices)
        return _csr_reader(data, indices, group["indptr"][:], n_columns)
    if isinstance(array, CSCDataset):
        return _stored_csc_reader(array)
    if not sparse.issparse(array):
        edges = _cut(np.arange(n_rows + 1) * n_columns)
        return Reader(lambda start, stop: np.asarray(array[start:stop]), edges)
    if array.format == "csc":
        return _csc_reader(array if array.has_sorted_indices else array.sorted_indices())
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


def _even_edges(n_rows: int, n_values: int) -> np.ndarray:
    return _cut(np.linspace(0, int(n_values), n_rows + 1))


def _csc_reader(array: Any) -> Reader:
    """Slice each column by bisection. SciPy would walk the whole matrix for every chunk."""

    def first_at(row: int) -> np.ndarray:
        low, high = array.indptr[:-1].astype(np.int64), array.indptr[1:].astype(np.int64)
        while len(active := np.flatnonzero(low < high)):
            middle = (low[active] + high[active]) // 2
            before = array.indices[middle] < row
            low[active[before]], high[active[~before]] = middle[before] + 1, middle[~before]
        return low

    def read(start: int, stop: int) -> sparse.csr_matrix:
        firsts = first_at(start)
        lengths = first_at(stop) - firsts
        indptr = np.append(0, np.cumsum(lengths))
        entries = np.repeat(firsts - indptr[:-1], lengths) + np.arange(indptr[-1])
        return wrap_csr(array.data[entries], array.indices[entries] - start, indptr, stop - start).T.tocsr()

    return Reader(read, _even_edges(array.shape[0], array.nnz))


def _stored_csc_reader(array: Any) -> Reader:
    """Turn bands of columns into rows once, in temporary files, since every row touches the whole file."""
    n_rows, indptr = array.shape[0], array.group["indptr"][:]
    if indptr[-1] <= _PIECE_VALUES:
        return open_reader(array.to_memory().tocsr())
    bands = []
    for first, last in pairwise(_cut(indptr, _PIECE_VALUES).tolist()):
        band = array[:, first:last].tocsr()
        bands.append(_csr_reader(_spill(band.data), _spill(band.indices), _spill(band.indptr), last - first))
    return Reader(
        lambda start, stop: join_columns([band.read(start, stop) for band in bands]), _even_edges(n_rows, indptr[-1])
    )


def _spill(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return values
    with tempfile.TemporaryFile() as file:
        values.tofile(file)
        file.flush()
        return np.memmap(file, dtype=values.dtype, mode="c")
