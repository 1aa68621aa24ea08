"""A bulk's samples on the linear scale, a few at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from scdeconv._matrix import read_rows
from scdeconv._measurement import resolve_scale, to_linear
from scdeconv._messages import InputError, listed


@dataclass(frozen=True)
class BulkReader:
    """Reads samples on the linear scale."""

    array: Any
    scale: str

    @classmethod
    def open(cls, bulk: AnnData, layer: str | None, scale: str) -> "BulkReader":
        """Find the values and judge their scale."""
        if layer is not None and layer not in bulk.layers:
            layers = listed(name for name in bulk.layers if name)
            raise InputError(f"The bulk has no layer {layer!r}. Set layer= to one of {layers}, or leave it out.")
        array = bulk.X if layer is None else bulk.layers[layer]
        if array is None or not bulk.n_obs or not bulk.n_vars:
            raise InputError(f"The bulk holds no values ({bulk.n_obs} samples x {bulk.n_vars} genes). Check its X.")
        array = array.tocsr() if sparse.issparse(array) else array
        return cls(array, resolve_scale(array, scale, what="the bulk", log1p=bulk.uns.get("log1p")))

    @classmethod
    def reopen(cls, bulk: AnnData, layer: str | None, scale: str) -> "BulkReader":
        """Find values that were on `scale`. They may since have been transformed in place, as scanpy does."""
        try:
            return cls.open(bulk, layer, "auto" if scale == "linear" and "log1p" in bulk.uns else scale)
        except InputError:
            try:
                return cls.open(bulk, layer, "auto")
            except InputError as error:
                raise InputError(
                    f"The bulk's values were {scale} when it was deconvolved, and have changed since. Run "
                    "sd.tl.deconvolve again, or keep the counts in a layer and name it as layer= there."
                ) from error

    def stored(self, rows: np.ndarray) -> np.ndarray:
        """Read ascending rows as they are stored."""
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        blocks = [read_rows(self.array, int(run[0]), int(run[-1]) + 1) for run in runs]
        return blocks[0] if len(blocks) == 1 else np.vstack(blocks)

    def linear(self, rows: np.ndarray) -> np.ndarray:
        """Read ascending rows. Negative values stay, for the caller to refuse."""
        values = self.stored(rows)
        if self.scale == "linear":
            return values
        with np.errstate(over="ignore"):
            linear = to_linear(values, self.scale)
        return linear if self.scale == "log2" else np.where(values < 0, values, linear)
