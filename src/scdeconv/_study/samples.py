"""The samples that a test takes: bulk samples or pooled spots, and for survival one for each patient."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_list_like, is_numeric_dtype

from scdeconv import _slots
from scdeconv._grouping import Grouping, membership, sum_groups
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._result import load_shares
from scdeconv._stats.columns import as_label, check_column, find_usable, tidy_labels
from scdeconv._stats.donors import code_donors, named_donor_key, notice_donors
from scdeconv._stats.log_ratios import DETECTION_LIMIT
from scdeconv._study.slides import Region, is_of_spots, pool_spots
from scdeconv._validation.measured import estimated_shares, is_deconvolved

Level = Literal["type", "state"]
Quantity = Literal["cells", "rna"]

#: A sample surely has a type whose interval starts above the first of these. The other methods and spots have no
#: intervals, and there it takes this share of the sample, or of one spot.
_CLEAR_LOWER_END, _CLEAR_WITHOUT_INTERVAL, _CLEAR_IN_A_SPOT = 0.001, 0.03, 0.2
# cBioPortal writes "1:DECEASED" and "0:LIVING". "Yes" is not here, as it may answer "Is the patient alive?".
_EVENT = re.compile(r"(?i)1(:.+)?|true|dead|deceased|died|death|event")
_NO_EVENT = re.compile(r"(?i)0(:.+)?|false|alive|living|censored")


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


def load_patients(
    bulk: AnnData, time_key: str, event_key: str, event: object, covariates: Sequence[str], **choice: Any
) -> tuple[Samples, pd.DataFrame]:
    """Return one sample for each patient, and their `time` and `event`. `choice` goes to `load_samples`."""
    obs = bulk.obs.rename(columns=str)
    time_key, event_key = check_column(obs, time_key, "time_key"), check_column(obs, event_key, "event_key")
    if len(set(columns := [time_key, event_key, *covariates])) < len(columns):
        raise InputError(
            "The time and the event need a column each. Neither goes in covariates=, as it is the outcome."
        )
    samples = load_samples(bulk, columns, region=None, **choice)
    notes, obs = samples.notes, samples.obs
    used = find_usable(obs, samples.shares.notna().any(axis=1).to_numpy(), columns, "outcome", notes)
    obs, shares = obs[used], samples.shares[used]
    times, events = _read_times(obs[time_key], notes), _read_events(obs[event_key], event, notes)
    outcomes = pd.DataFrame({"time": times, "event": events})

    donor_key = named_donor_key(obs, samples.donor_key)
    if donor_key is None and samples.donor_key == "auto":
        donor_key = _notice_patients(obs.drop(columns=columns), outcomes, shares)
    patients = code_donors(obs, None if donor_key is None else obs[donor_key], notes)
    first = np.unique(patients, return_index=True)[1]
    if len(first) < len(obs):
        _check_repeats(obs[columns], patients, donor_key, is_asked=choice["donor_key"] != "auto")
    shares, is_present = shares.groupby(patients).mean(), samples.is_present[used].groupby(patients).any()
    merged = Samples(obs.iloc[first], shares, is_present, samples.is_poor_fit[used][first], donor_key, notes)
    if n_poor := merged.is_poor_fit.sum():
        notes.append(f"{n_poor:,} of the {len(first):,} patients' samples are poor fits.")
    return merged, outcomes.iloc[first].set_axis(shares.index)


def _read_times(given: pd.Series, notes: list[str]) -> np.ndarray:
    if given.dtype.kind == "m":
        given = given / pd.Timedelta(days=1)
    times = pd.to_numeric(given.astype(object), errors="coerce").astype(float)
    if len(bad := given[~times.between(0, np.inf, inclusive="left")]):
        raise InputError(
            f"obs[{given.name!r}] holds {listed(bad.unique(), 3)}, in {listed(bad.index, 3)}. Times of follow-up are "
            "numbers of 0 or more, such as days. Set those that are not known to NaN."
        )
    if n_zero := (times == 0).sum():
        notes.append(f"{n_zero:,} have a time of 0. They are kept, as only the order of the times matters.")
    return times.to_numpy()


def _read_events(given: pd.Series, event: Any, notes: list[str]) -> np.ndarray:
    labels = tidy_labels(given)
    names = labels.cat.categories.astype(str)
    if event is None:
        if not all(_EVENT.fullmatch(name) or _NO_EVENT.fullmatch(name) for name in names):
            raise InputError(
                f"obs[{given.name!r}] holds {listed(names)}. Set event= to those that mean that the event happened. "
                "The others count as censored, so set those that are not known to NaN."
            )
        event = list(filter(_EVENT.fullmatch, names))
    wanted = [as_label(name).casefold() for name in (event if is_list_like(event) else [event])]
    if absent := [name for name in wanted if name not in names.str.casefold()]:
        raise InputError(f"obs[{given.name!r}] has no {listed(absent)}. Set event= to one of {listed(names)}.")
    is_event = names.str.casefold().isin(wanted)
    notes.append(
        f"In {given.name!r}, the event is {listed(names[is_event])}, and censored is {listed(names[~is_event])}."
    )
    return is_event[labels.cat.codes]


def _notice_patients(obs: pd.DataFrame, outcomes: pd.DataFrame, shares: pd.DataFrame) -> str | None:
    """Find a column whose repeats always have one outcome. Numbers may be the time again, so they must be alike too."""
    labels = {name: tidy_labels(obs[name].astype(str).where(obs[name].notna())).array for name in obs}
    sets = {name: outcomes.groupby(own, observed=True) for name, own in labels.items()}
    found = [name for name, own in sets.items() if own.size().max() > 1 and own.nunique().max(axis=None) == 1]
    texts = [name for name in found if not is_numeric_dtype(obs[name])]
    return texts[0] if texts else notice_donors(obs[found], [], [], shares.to_numpy())


def _check_repeats(model: pd.DataFrame, patients: np.ndarray, donor_key: str | None, *, is_asked: bool) -> None:
    if differing := [name for name in model if tidy_labels(model[name]).groupby(patients).nunique().max() > 1]:
        raise InputError(
            f"Samples with the same {donor_key!r} differ in {listed(differing)}, and a patient may count only once. "
            "Keep one sample of each. If they are of different patients, set donor_key=None."
        )
    if not is_asked:
        raise InputError(
            f"Several samples have the same {donor_key!r}, and a patient may count only once. Keep one sample of each, "
            f"such as the tumour, or set donor_key={donor_key!r} to average them. If they are of different patients, "
            "set donor_key=None."
        )
