"""A few genes' values, kept with a result to show whether the bulk is still the one that was deconvolved."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._deconvolve.alignment import Alignment
from scdeconv._deconvolve.reader import BulkReader
from scdeconv._messages import InputError, listed
from scdeconv._model.profiles import best

_N_GENES = 32
_TOLERANCE = 0.01


def witness(alignment: Alignment) -> np.ndarray:
    """Return samples x some well expressed shared genes, with NaN for one that is not exactly one gene of the bulk."""
    levels = np.asarray(alignment.signature.X).mean(axis=0)
    matches = best(levels, 16 * _N_GENES, np.arange(len(levels)))[::16, None] == alignment.positions
    single, array = np.array([np.count_nonzero(row) == 1 for row in matches]), alignment.reader.array
    values = np.full((array.shape[0], len(matches)), np.nan, dtype=np.float32)
    if single.any():
        columns, order = np.unique(matches[single].argmax(axis=1), return_inverse=True)
        linear = BulkReader(array[:, columns], alignment.reader.scale).linear(np.arange(len(values)))
        values[:, single] = linear[:, order].clip(max=np.finfo(np.float32).max)
    return values


def check_unchanged(bulk: AnnData, key: str, alignment: Alignment) -> None:
    """Refuse a sample in which most genes differ from the deconvolved values by more than one factor."""
    if key + _slots.WITNESS not in bulk.obsm:
        return
    before = pd.DataFrame(bulk.obsm[key + _slots.WITNESS])
    ratios = witness(alignment) / before.where(before > 0)
    factors = ratios.median(axis=1)
    if (changed := ratios.sub(factors, axis=0).abs().median(axis=1) >= _TOLERANCE * factors).any():
        raise InputError(
            f"The values of {listed(bulk.obs_names[changed], 3)} have changed since they were deconvolved. Run "
            "sd.tl.deconvolve again, or keep the counts in a layer and name it as layer= there."
        )
