"""Slides as samples. The spots of a slide are no replicates, so a test takes them together."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_list_like
from scipy import sparse

from scdeconv import _slots
from scdeconv._messages import InputError, listed
from scdeconv._spots.libraries import split_slides
from scdeconv._stats.columns import as_label, check_spelling, is_complete, tidy_labels
from scdeconv._stats.donors import named_donor_key

Region: TypeAlias = Mapping[str, Any] | pd.Series | np.ndarray

_MOST_PARTS = 20  # of one slide
_FEWEST_SPOTS = 5


class Slides(NamedTuple):
    """One sample for each slide, or for each part of it that the design tells apart."""

    #: The columns that have one value in each sample.
    obs: pd.DataFrame
    #: Samples x spots of 0 and 1, so that `members @ counts` sums each sample's spots.
    members: sparse.csr_array
    #: The `donor_key` to test with. It is the slides' column where they are split and have no donors.
    donor_key: str | None
    notes: list[str]

    def mean(self, by_spot: pd.DataFrame) -> pd.DataFrame:
        """Average a table over each sample's spots, leaving out its NaN."""
        sums, counts = (self.members @ table.to_numpy(dtype=float) for table in (by_spot.fillna(0), by_spot.notna()))
        return pd.DataFrame(sums / np.where(counts > 0, counts, np.nan), self.obs.index, by_spot.columns)


def is_of_spots(adata: AnnData, key: str) -> bool:
    """Tell a result of `deconvolve_spots` by its table of fits, which `anndata.concat` keeps."""
    return "slide" in adata.obsm.get(key + _slots.FIT, ())


def pool_spots(
    spots: AnnData, key: str, columns: Sequence[str], donor_key: str | None, region: Region | None
) -> Slides:
    """Pool the fitted spots of `region` by slide, and within a slide by the design's `columns`, such as a layer."""
    obs, fit = spots.obs.rename(columns=str), spots.obsm[key + _slots.FIT]
    donor_key = named_donor_key(obs, donor_key, columns) or (donor_key and "auto")
    donors = [] if donor_key in (None, "auto") else [donor_key]
    slides = _name_slides(spots, key, donors)
    used = ~fit["failed"].to_numpy(dtype=bool) & _in_region(spots, region) & is_complete(obs, columns)
    rows = np.flatnonzero(used)
    obs, slides = obs.iloc[rows], slides[rows]
    if (n_slides := len(set(slides))) < 2:
        raise InputError(
            f"A test needs several slides, as the spots of one are no replicates, and these spots are of {n_slides}. "
            "If a column of obs tells the slides apart, set donor_key= to it."
        )

    sample_of = obs.groupby([slides, *columns], observed=True, sort=False).ngroup().to_numpy()
    _, first, sizes = np.unique(sample_of, return_index=True, return_counts=True)
    if np.bincount(pd.factorize(slides[first])[0]).max() > _MOST_PARTS:
        raise InputError(
            f"{listed(columns)} split a slide into over {_MOST_PARTS} parts. Use columns that describe whole slides, "
            "or a few regions of each. pandas.cut makes regions of a number."
        )
    codes = (pd.factorize(obs[name])[0] for name in obs)
    is_constant = [(own == own[first[sample_of]]).all() for own in codes]
    pooled = obs.iloc[first, np.flatnonzero(is_constant)].set_axis(slides[first])
    if len(first) > n_slides and not (donors and pooled[donors[0]].notna().all()):
        donor_key = "slide_" if "slide" in columns else "slide"
        pooled[donor_key] = slides[first]

    notes = [f"The {len(rows):,} spots of {n_slides:,} slides are pooled into {len(first):,} samples."]
    if (small := sizes < _FEWEST_SPOTS).any():
        notes.append(f"Left out {small.sum():,} with under {_FEWEST_SPOTS} spots: {listed(pooled.index[small])}.")
    members = sparse.csr_array((np.ones(len(rows), np.float32), (sample_of, rows)), (len(first), spots.n_obs))
    return Slides(pooled[~small], members[~small], donor_key, notes)


def _name_slides(spots: AnnData, key: str, donors: list[str]) -> np.ndarray:
    """Name each spot's slide. Where slides were fitted apart and then joined, only `obs` tells them apart."""
    fitted = pd.Series(spots.obsm[key + _slots.FIT]["slide"].array)
    found = None if key in spots.uns and fitted.nunique() > 1 else split_slides(spots, "auto")[0]
    parts = pd.DataFrame({0: fitted} | {name: spots.obs[name].array for name in [found, *donors] if name})
    codes = parts.groupby(list(parts), observed=True, sort=False, dropna=False).ngroup().to_numpy()
    distinct = parts.drop_duplicates()
    telling = distinct.loc[:, distinct.nunique(dropna=False) > 1].to_numpy()
    return np.array([", ".join(dict.fromkeys(map(str, row))) for row in telling], dtype=object)[codes]


def _in_region(spots: AnnData, region: Region | None) -> np.ndarray:
    inside = np.ones(spots.n_obs, dtype=bool)
    if isinstance(region, pd.Series) and region.index.is_unique and set(region.index) == set(spots.obs_names):
        region = region.loc[spots.obs_names]
    if isinstance(region, Mapping):
        for name, wanted in region.items():
            labels = tidy_labels(_slots.column(spots, name, "region"))
            check_spelling(labels)
            wanted = [as_label(label) for label in (wanted if is_list_like(wanted) else [wanted])]
            if absent := sorted(set(wanted) - set(labels.cat.categories)):
                raise InputError(
                    f"No spot's {name!r} is {listed(absent)}. Give region= one of {listed(labels.cat.categories)}."
                )
            inside &= labels.isin(wanted).to_numpy()
    elif region is not None:
        if np.shape(region) != inside.shape or np.asarray(region).dtype != bool:
            raise InputError("region= takes {'column': 'label'}, or one True or False for each spot.")
        inside = np.asarray(region)
    return inside
