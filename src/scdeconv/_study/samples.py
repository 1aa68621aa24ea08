"""The fractions of a study's samples, whether they are bulk samples or pooled spots."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping, membership, sum_groups
from scdeconv._messages import InputError, check_choice
from scdeconv._result import load_shares
from scdeconv._stats.log_ratios import DETECTION_LIMIT
from scdeconv._study.slides import Region, is_of_spots, pool_spots
from scdeconv._validation.measured import estimated_shares, is_deconvolved

Level = Literal["type", "state"]
Quantity = Literal["cells", "rna"]

#: A sample surely has a type whose interval starts above the first of these. The other methods and spots have no
#: intervals, and there it takes this share of the sample, or of one spot.
_CLEAR_LOWER_END, _CLEAR_WITHOUT_INTERVAL, _CLEAR_IN_A_SPOT = 0.001, 0.03, 0.2


class Samples(NamedTuple):
    """One row for each sample."""

    obs: pd.DataFrame
    #: NaN for what was not estimated.
    shares: pd.DataFrame
    #: Whether the share is surely above 0.
    is_present: pd.DataFrame
    is_poor_fit: np.ndarray
    donor_key: str | None
    notes: list[str]


def load_fractions(bulk: AnnData, key: str, quantity: Quantity, level: Level, groups: Grouping | None) -> pd.DataFrame:
    """Return the fractions of a result, of joined results, or of any other table in `obsm`."""
    check_choice("level", level, ("type", "state"))
    shares = estimated_shares(bulk, key, quantity) if level == "type" else load_shares(bulk, key, quantity, states=True)
    return sum_groups(shares, membership(shares.columns, groups, keep_rest=True))


def load_samples(
    bulk: AnnData,
    columns: Sequence[str],
    *,
    donor_key: str | None,
    region: Region | None,
    level: Level,
    groups: Grouping | None,
    quantity: Quantity,
    key: str,
) -> Samples:
    """Read the samples that a test of these `columns` of `obs` takes."""
    shares = load_fractions(bulk, key, quantity, level, groups)
    fit = bulk.obsm[key + _slots.FIT] if is_deconvolved(bulk, key) else None
    if is_of_spots(bulk, key):
        slides = pool_spots(bulk, key, columns, donor_key, region)
        is_poor = slides.mean(fit[["poor_fit"]])["poor_fit"].to_numpy() > 0.5  # type: ignore[index]
        is_present = slides.mean(shares >= _CLEAR_IN_A_SPOT) > 0
        return Samples(slides.obs, slides.mean(shares), is_present, is_poor, slides.donor_key, slides.notes)
    if region is not None:
        raise InputError("region= chooses among the spots of slides. To choose among samples, give bulk[mask].")
    is_poor = np.zeros(bulk.n_obs, bool) if fit is None else (fit["status"] != "ok").to_numpy()
    lowest = _lower_ends(bulk, key, level, groups).reindex(columns=shares.columns)
    without_interval = shares >= (DETECTION_LIMIT if fit is None else _CLEAR_WITHOUT_INTERVAL)
    is_present = np.where(lowest.notna(), lowest >= _CLEAR_LOWER_END, without_interval)
    return Samples(bulk.obs.rename(columns=str), shares, shares.notna() & is_present, is_poor, donor_key, [])


def _lower_ends(bulk: AnnData, key: str, level: Level, groups: Grouping | None) -> pd.DataFrame:
    """Return where the intervals start, if any are stored. A sum's starts no lower than the sum of its parts'."""
    name = key + _slots.STATES * (level == "state" and key + _slots.STATES in bulk.obsm) + _slots.LOWER
    lower = _slots.load_table(bulk, name) if name in bulk.obsm else pd.DataFrame(index=bulk.obs_names)
    return lower if lower.empty else sum_groups(lower, membership(lower.columns, groups, keep_rest=True))
