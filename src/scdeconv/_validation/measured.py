"""Measured fractions: how they are read, and matched with deconvolved ones."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import sum_groups
from scdeconv._messages import InputError, listed
from scdeconv._result import load_shares

_SLACK = 0.1  # measured shares of a whole sample sum to the whole, give or take this much


def is_deconvolved(bulk: AnnData, key: str) -> bool:
    """Tell a result of `deconvolve` from any other table of fractions."""
    return key + _slots.FIT in bulk.obsm


def estimated_shares(bulk: AnnData, key: str, quantity: str) -> pd.DataFrame:
    """Return the fractions, with NaN for a type that a sample's tissue lacks. Format 1 stored 0 there."""
    shares = load_shares(bulk, key, quantity)
    if not is_deconvolved(bulk, key) or key not in bulk.uns or "format_version" in bulk.uns[key]:
        return shares
    profiles = bulk.uns[key][_slots.SIGNATURE].obs[["tissue", "cell_type"]].astype(str)
    lacks = pd.crosstab(profiles["tissue"], profiles["cell_type"]) == 0
    tissues = bulk.obsm[key + _slots.FIT]["tissue"].astype(str)
    return shares.mask(lacks.reindex(index=tissues, columns=shares.columns, fill_value=False).to_numpy(dtype=bool))


def read_truth(bulk: AnnData, truth: Any, quantity: str, notes: list[str], argument: str = "truth") -> pd.DataFrame:
    """Return measured fractions with one row for each sample of `bulk`. By default they are those of `pseudobulk`."""
    if truth is None:
        truth = _slots.TRUTH + (_slots.RNA if quantity == "rna" else "")
    if isinstance(truth, str):
        table = _slots.load_table(bulk, truth, made_by=f"sd.pp.pseudobulk, or give a table as {argument}=,")
        return table.rename(columns=str)
    if not isinstance(truth, pd.DataFrame):
        raise InputError(
            f"{argument}= is a {type(truth).__name__}. Give a DataFrame of samples x types, or an obsm key."
        )
    truth = truth.rename(index=str, columns=str)
    if truth.columns.isin(bulk.obs_names).sum() > truth.index.isin(bulk.obs_names).sum():
        truth = truth.T
    known = truth.index.isin(bulk.obs_names)
    if not known.any():
        raise InputError(
            f"The truth's samples ({listed(truth.index, 3)}) are not the bulk's ({listed(bulk.obs_names, 3)}). "
            "Put the samples' names in its index."
        )
    if not known.all():
        notes.append(f"Left out, as the bulk lacks these samples: {listed(truth.index[~known])}.")
    for names in (truth.index[known], truth.columns):
        if names.has_duplicates:
            raise InputError(f"The truth repeats {listed(names[names.duplicated()].unique())}. Keep one of each.")
    return truth[known].reindex(bulk.obs_names)


def read_shares(bulk: AnnData, fractions: Any, notes: list[str]) -> pd.DataFrame:
    """Return measured fractions, percentages or counts as rows that sum to 1. A sample with a gap is all NaN.

    Fractions and percentages that leave out much of the sample gain a column for the rest.
    """
    table = read_truth(bulk, fractions, "cells", notes, argument="fractions")
    table = pd.DataFrame(as_amounts(table), index=table.index, columns=table.columns).dropna(axis=1, how="all")
    totals = table.sum(axis=1, skipna=False)
    if not (totals > 0).any():
        raise InputError("fractions= has no sample with all its types. Give 0 for a type that is absent, or drop it.")
    whole = 100 if (table > 1).any(axis=None) else 1
    if totals.max() <= whole * (1 + _SLACK) and totals.median() < whole * (1 - _SLACK):
        notes.append(f"The measured types sum to under {whole}, and the rest of each sample is {_slots.UNKNOWN!r}.")
        table[_slots.UNKNOWN] = table.get(_slots.UNKNOWN, 0) + (whole - totals).clip(lower=0)
    return table.div(table.sum(axis=1, skipna=False).where(totals > 0), axis=0)


def match_types(
    predicted: pd.DataFrame, truth: pd.DataFrame, members: pd.DataFrame, complete: bool, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sum both tables to the same types. `members` is the predicted labels x types."""
    sources = {}
    for group in members:
        labels = members.index[members[group] == 1].tolist()
        present = [label for label in labels if label in truth]
        if group in truth and group not in labels:
            sources[group] = [group]
        elif complete or present == labels or group in truth:
            sources[group] = present
    used = {name for names in sources.values() for name in names}
    if not used:
        raise InputError(
            f"The truth's types ({listed(truth)}) are not the predicted ones ({listed(members)}). "
            "Set groups= to the labels of each measured type, as in {'T': ['CD4 T', 'CD8 T']}."
        )
    unused = [name for name in truth if name not in used]
    if sources.get(_slots.UNKNOWN) == [] and unused:
        notes.append(f"{_slots.UNKNOWN!r} is compared with the sum of {listed(unused)}.")
        sources[_slots.UNKNOWN], unused = unused, []
    for names, note in (
        (unused, "Left out, as no prediction has these names"),
        ([group for group in members if group not in sources], "Left out, as the truth lacks these types"),
        ([group for group, names in sources.items() if not names], "Truly 0, as the mixtures lack these types"),
    ):
        if names:
            notes.append(f"{note}: {listed(names)}.")
    measured = {group: as_amounts(truth[names]).sum(axis=1) for group, names in sources.items()}
    return sum_groups(predicted, members[list(sources)]), pd.DataFrame(measured, index=predicted.index)


def as_amounts(truth: pd.DataFrame) -> np.ndarray:
    """Return a measured table as numbers, or name the entry that is none."""
    values = truth.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    for row, column in np.argwhere(truth.notna().to_numpy(dtype=bool) & ~(np.isfinite(values) & (values >= 0))):
        raise InputError(
            f"The truth has '{truth.iat[row, column]}' for {truth.columns[column]!r} in {truth.index[row]!r}. "
            "Give a number that is not negative, or NaN for a gap."
        )
    return values


def share_denominator(
    predicted: pd.DataFrame, truth: pd.DataFrame, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give both tables the same denominator, and drop the samples that cannot be compared."""
    single, estimated = truth.shape[1] == 1, predicted.notna()
    fitted = estimated.any(axis=1)
    if (unseen := ~estimated & (truth > 0) & fitted.to_numpy()[:, None]).any(axis=None):
        notes.append(f"Left out where they are present but were not estimated: {listed(truth.columns[unseen.any()])}.")
    truth = truth.where(estimated | ~fitted.to_numpy()[:, None])
    measured = truth.count(axis=1) > 0 if single else (truth.count(axis=1) > 1) & (truth.sum(axis=1) > 0)
    for left_out, reason in (
        (~measured, "too little of their truth is known"),
        (measured & ~fitted, "their fit failed"),
    ):
        if left_out.any():
            notes.append(f"Left out, as {reason}: {listed(truth.index[left_out])}.")
    predicted, truth = predicted[measured & fitted], truth[measured & fitted]
    if single:
        percent = bool((truth > 1).any(axis=None))
        if (truth > 100).any(axis=None):
            raise InputError(f"Only {listed(truth)} is measured, and it passes 100. Give it as a share of all cells.")
        notes.append(f"The one measured type is read as {'percentages' if percent else 'fractions'} of all cells.")
        return predicted, truth / (100 if percent else 1)

    known, estimated = truth.notna(), predicted.notna()
    if not np.allclose([predicted.sum(axis=1), truth.sum(axis=1)], 1, atol=1e-3):
        notes.append("Both sides are scaled to shares of the types compared.")
    if (has_gap := (estimated & ~known).any(axis=1)).any():
        notes.append(f"Compared over their measured types only: {listed(truth.index[has_gap])}.")
    # At a total of 1, the other types of a sample with a gap would rise on both sides and pass for correlation.
    total = (known * truth.mean()).sum(axis=1) / (estimated * truth.mean()).sum(axis=1)
    predicted = predicted.where(known)
    predicted = predicted.mask(known & (predicted.sum(axis=1) == 0).to_numpy()[:, None], 1)  # no preference
    return predicted.mul(total / predicted.sum(axis=1), axis=0), truth.mul(total / truth.sum(axis=1), axis=0)
