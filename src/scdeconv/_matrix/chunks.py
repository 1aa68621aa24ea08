"""The one path by which work streams over cells: from rows as stored to checked, linear CSR chunks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._core.threads import count_threads, progress_bar, thread_map
from scdeconv._matrix.storage import Reader, join_columns, open_reader, wrap_csr
from scdeconv._measurement import LARGEST_LOG, check_rows, spread_rows, to_linear
from scdeconv._messages import InputError


@dataclass(frozen=True)
class Decoder:
    """What to do to each chunk. It is small, because it travels to every task of a cluster."""

    slot: str
    scale: str = "linear"
    columns: np.ndarray | None = None
    #: Set where counts are to be recovered: the total given to the odd cell whose own counts cannot be found.
    usual_total: float | None = None

    def select(self, block: Any) -> Any:
        """Cut a block to the columns in use, with its values unchanged."""
        return block if self.columns is None else block[:, self.columns]

    def decode(self, block: Any) -> sparse.csr_matrix:
        """Return linear values. The result may share memory with the user's matrix, so it is never written to."""
        if self.scale == "log2":  # the one scale on which a stored 0 is not 0, and negative values are sound
            block = to_linear(block, "log2")
        chunk = stored = self._checked(as_float_csr(block))
        if self.scale not in ("linear", "log2"):
            if chunk.data.max(initial=0) > LARGEST_LOG:
                raise InputError(f"Most of {self.slot} is logged, but some values are too large to be. Use one scale.")
            chunk = with_data(chunk, to_linear(chunk.data, self.scale))
        if self.scale != "log2":
            odd = [stored.data[stored.indptr[row] : stored.indptr[row + 1]] for row in self._odd_rows(chunk)]
            check_rows(odd, self.scale, self.slot)
        return chunk if self.usual_total is None else recover_counts(chunk, self.usual_total)

    def _odd_rows(self, linear: sparse.csr_matrix) -> np.ndarray:
        """Return the rows that are likeliest to be on another scale: not whole, or with an extreme total."""
        rows = np.flatnonzero(np.diff(linear.indptr) >= 50)
        if self.scale == "linear":
            first = linear.data[linear.indptr[rows]]
            rows = rows[(first != np.rint(first)) & (first <= LARGEST_LOG)]
            return rows[spread_rows(len(rows), 4)]
        totals = np.asarray(linear.sum(axis=1)).ravel()
        return np.concatenate([(rows := rows[np.argsort(totals[rows])])[:2], rows[-2:]])

    def _checked(self, chunk: sparse.csr_matrix) -> sparse.csr_matrix:
        from scdeconv._core.rows import scan_rows

        match scan_rows(buffers(chunk), np.zeros(chunk.shape[1], dtype=np.int32)):
            case 1:
                chunk = chunk.copy()
                chunk.sum_duplicates()
            case 2:
                raise InputError(f"The sparse matrix in {self.slot} is damaged: it names columns that it lacks.")
            case 3:
                raise InputError(
                    f"There are negative, missing (NaN) or infinite values in {self.slot}. Remove those cells or "
                    "genes, or set layer= to a slot that holds the counts."
                )
        return chunk


def buffers(chunk: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a chunk as kernels take it. Unsigned indices spare them the test for negative ones."""
    return chunk.data, chunk.indices.view(np.uint32), chunk.indptr


def with_data(chunk: sparse.csr_matrix, data: np.ndarray) -> sparse.csr_matrix:
    """Return the same entries with other values."""
    return wrap_csr(data, chunk.indices, chunk.indptr, chunk.shape[1])


def pick_columns(chunk: sparse.csr_matrix, group_of: np.ndarray, *, slot_of: np.ndarray) -> sparse.csr_matrix:
    """Move each entry to the column that groups x genes `slot_of` gives it, or drop it where that is -1."""
    from scdeconv._core.rows import pick_entries

    slots, values, ends = np.empty_like(chunk.indices), np.empty_like(chunk.data), np.zeros_like(chunk.indptr)
    pick_entries(buffers(chunk), group_of, slot_of, slots, values, ends[1:])
    return wrap_csr(values[: ends[-1]], slots[: ends[-1]], ends, slot_of.max() + 1)


def as_float_csr(block: Any) -> sparse.csr_matrix:
    """Convert to the two layouts that kernels are compiled for: float32, or float64 where that would lose digits."""
    if sparse.issparse(block):
        data, indices, indptr = block.data, block.indices, block.indptr
    else:
        entries = np.flatnonzero(block != 0)
        indptr = np.searchsorted(entries, np.arange(len(block) + 1) * block.shape[1])
        data, indices = block.ravel()[entries], entries % block.shape[1]
    wide = data.dtype == np.float64 or (data.dtype.kind in "iu" and data.max(initial=0) > 2**24)
    return wrap_csr(data.astype(np.float64 if wide else np.float32, copy=False), indices, indptr, block.shape[1])


def count_units(chunk: sparse.csr_matrix) -> np.ndarray:
    """Return the value of one count in each row, or NaN where a row is not counts times one factor."""
    from scdeconv._core.rows import find_count_units

    units = np.full(chunk.shape[0], np.nan)
    find_count_units(chunk.data, chunk.indptr, units)
    return units


def recover_counts(chunk: sparse.csr_matrix, usual_total: float) -> sparse.csr_matrix:
    """Undo a normalisation of each cell's total."""
    units, lengths = count_units(chunk), np.diff(chunk.indptr)
    lost = np.isnan(units)
    if lost.any():
        totals = np.asarray(chunk[lost].sum(axis=1)).ravel()
        units[lost] = np.where(totals > 0, totals / usual_total, 1)
    steps = chunk.data / np.repeat(units.astype(chunk.dtype), lengths)
    return with_data(chunk, np.rint(steps, out=steps, where=np.repeat(~lost, lengths)))


class _Task(NamedTuple):
    start: int
    stop: int
    rows: np.ndarray  # within start:stop
    positions: np.ndarray  # of those rows in the Matrix
    arguments: list[Any]


@dataclass(frozen=True)
class Matrix:
    """Cells x genes of one slot, which is read in chunks and never copied. Chunks are linear CSR matrices."""

    reader: Reader
    rows: np.ndarray
    var: pd.DataFrame
    decoder: Decoder
    #: Whether chunks hold counts, as stored or recovered.
    is_counts: bool = False
    #: What the values suggest: "umi", "counts" (reads of whole transcripts) or "unknown".
    platform: str = "unknown"

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and genes."""
        return len(self.rows), len(self.var)

    @property
    def slot(self) -> str:
        """Where the values are: "X", "raw.X" or "layers['name']"."""
        return self.decoder.slot

    @property
    def scale(self) -> str:
        """The scale of the stored values."""
        return self.decoder.scale

    @property
    def recovered(self) -> bool:
        """Whether counts are recovered from normalised values."""
        return self.decoder.usual_total is not None

    def describe(self) -> str:
        """Say, for the log, which slot is used and as what."""
        if self.recovered:
            return f"counts recovered from the normalised {self.scale} values in {self.slot}"
        if self.is_counts:
            return f"counts in {self.slot}"
        return f"{self.scale} values in {self.slot}, which are not counts, so RNA per cell is unknown"

    def __getitem__(self, rows: np.ndarray | slice) -> "Matrix":
        return replace(self, rows=self.rows[rows])

    def map(
        self, function: Callable[..., Any], *by_row: np.ndarray, n_jobs: int | None = None, label: str = "Reading cells"
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield each chunk's row positions and `function(chunk, *its part of each by_row array)`, in stored order.

        `function` must not change the chunk, nor refer to the matrix, as it may be sent to a cluster.
        """
        decode, select = self.decoder.decode, self.decoder.select
        return self._map(lambda block, *parts: function(decode(select(block)), *parts), by_row, n_jobs, label)

    def take(self, rows: np.ndarray | slice = slice(None), *, n_jobs: int | None = None) -> sparse.csr_matrix:
        """Read some rows, in the order given, on the linear scale."""
        return _stack(self[rows].map(lambda chunk: chunk, n_jobs=n_jobs))

    def take_stored(self, rows: np.ndarray) -> sparse.csr_matrix:
        """Read a few rows with their values unchanged and unchecked."""
        select = self.decoder.select
        return _stack(self[rows]._map(lambda block: sparse.csr_matrix(select(block).astype(float)), (), 1, "Reading"))

    def _map(self, function: Callable[..., Any], by_row: Sequence[Any], n_jobs: int | None, label: str) -> Iterator:
        tasks = _plan(self.reader, self.rows, np.arange(len(self.rows)), by_row)
        if self.reader.on_dask:
            return _dask_map(function, self.reader, tasks, n_jobs, label)
        return thread_map(partial(_run, function, self.reader), tasks, n_jobs=n_jobs, label=label)


def _plan(reader: Reader, rows: np.ndarray, positions: np.ndarray, by_row: Sequence[Any]) -> list[_Task]:
    """Group the wanted rows by the chunk that stores them. Chunks with none are never read."""
    order, tasks = np.argsort(rows, kind="stable"), []
    by_chunk = np.split(order, np.searchsorted(rows[order], reader.edges[1:-1]))
    for edge, mine in zip(reader.edges[:-1], by_chunk, strict=True):
        if len(mine):
            start, stop = int(edge if reader.on_dask else rows[mine[0]]), int(rows[mine[-1]] + 1)
            tasks.append(_Task(start, stop, rows[mine] - start, positions[mine], [values[mine] for values in by_row]))
    return tasks


def _run(function: Callable[..., Any], reader: Reader, task: _Task) -> tuple[np.ndarray, Any]:
    block = reader.read(task.start, task.stop)
    whole = np.array_equal(task.rows, np.arange(block.shape[0]))
    return task.positions, function(block if whole else block[task.rows], *task.arguments)


def _dask_map(
    function: Callable[..., Any], reader: Reader, tasks: list[_Task], n_jobs: int | None, label: str
) -> Iterator[Any]:
    """Compute on dask's current scheduler, a few blocks for each thread at a time so that memory stays flat."""
    import dask

    client = getattr(dask.base.get_scheduler(), "__self__", None)
    on_cluster = hasattr(client, "nthreads")
    n_threads = max(sum(client.nthreads().values()), 1) if client and on_cluster else count_threads(n_jobs)
    options = {} if on_cluster else {"num_workers": n_threads}
    with progress_bar(len(tasks), label) as progress:
        for first in range(0, len(tasks), 4 * n_threads):
            batch = [
                dask.delayed(partial(_run_block, function, task), pure=False)(reader.read(task.start, task.stop))
                for task in tasks[first : first + 4 * n_threads]
            ]
            yield from chain(*dask.compute(*batch, **options))
            progress.update(len(batch))


def _run_block(function: Callable[..., Any], task: _Task, blocks: list[Any]) -> list[tuple[np.ndarray, Any]]:
    """Work through one dask block, which the user may have made of any size, in chunks of the usual size."""
    reader = open_reader(join_columns(blocks))
    return [_run(function, reader, part) for part in _plan(reader, task.rows, task.positions, task.arguments)]


def _stack(parts: Iterable[tuple[np.ndarray, sparse.csr_matrix]]) -> sparse.csr_matrix:
    """Join chunks, with their rows in order of position."""
    positions, chunks = zip(*parts, strict=True)
    stacked, order = sparse.vstack(chunks, format="csr"), np.argsort(np.concatenate(positions))
    return stacked if (np.diff(order) == 1).all() else stacked[order]
