"""From rows as stored to checked, linear CSR rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from scdeconv._matrix.storage import wrap_csr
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
