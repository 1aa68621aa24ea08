"""A few genes' values, kept with a result to show whether the bulk is still the one that was deconvolved."""

import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._deconvolve.align import Alignment
from scdeconv._deconvolve.store import witness
from scdeconv._messages import InputError, listed

_TOLERANCE = 0.01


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
