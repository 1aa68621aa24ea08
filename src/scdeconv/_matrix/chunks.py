"""The one path by which work streams over cells."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._core.threads import count_threads, progress_bar, thread_map
from scdeconv._matrix.decoding import Decoder
from scdeconv._matrix.storage import Reader, join_columns, open_reader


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
