"""Which labels make up each broad type, as `groups=` says, and which columns are named as donors are."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd
from pandas.api.types import is_list_like

from scdeconv._messages import InputError, listed

Grouping: TypeAlias = Mapping[Any, Any] | pd.Series

#: Names that hint at a column of donors, the likeliest first. USUBJID and SUBJID are those of clinical trials.
DONOR_COLUMNS = ("donor", "patient", "subject", "participant", "individual", "usubjid", "subjid", "animal", "mouse")


def donor_columns(obs: pd.DataFrame) -> list[str]:
    """List the columns that have one of `DONOR_COLUMNS` as their name, in any letter case and with or without "ID"."""
    names = sorted(obs, key=lambda name: len(str(name)))  # "donor" before "donor_id"
    forms = [re.compile(rf"{word}[ _.-]?(id)?", re.IGNORECASE) for word in DONOR_COLUMNS]
    return [name for form in forms for name in names if form.fullmatch(str(name))]


def membership(labels: Iterable[object], groups: Grouping | None, *, keep_rest: bool = False) -> pd.DataFrame:
    """Return labels x groups of 0 and 1, so that `fractions @ membership` sums the labels of each group.

    `groups` is `{group: [labels]}` or `{label: group}`. A label that it does not name is in no group, or with
    `keep_rest` in the group of its own name.
    """
    labels = [str(label) for label in labels]
    named = group_of(labels, groups, "groups", "the fractions lack")
    if keep_rest:
        named |= {label: label for label in labels if label not in named}
    names = list(dict.fromkeys(named.values()))
    table = [[int(named.get(label) == group) for group in names] for label in labels]
    return pd.DataFrame(table, index=labels, columns=names, dtype=int)


def sum_groups(shares: pd.DataFrame, members: pd.DataFrame) -> pd.DataFrame:
    """Sum samples x labels into groups. A group is NaN only where all its labels are."""
    return (shares.fillna(0) @ members).where(shares.notna().astype(int) @ members > 0)


def group_of(labels: Iterable[str], groups: Grouping | None, argument: str, lacking: str) -> dict[str, str]:
    """Read either form of a grouping as {label: group}. `lacking` says, for a message, whose labels they are."""
    if groups is None:
        return {}
    if not isinstance(groups, Mapping | pd.Series) or not len(groups):
        raise InputError(f"{argument}= must be a mapping such as {{'T': ['CD4 T', 'CD8 T']}} or {{'CD4 T': 'T'}}.")
    members = [(key, list(value) if is_list_like(value) else [value]) for key, value in groups.items()]
    if empty := [key for key, values in members if all(map(pd.isna, values))]:
        raise InputError(f"{argument}= gives nothing for {listed(empty)}. Fill that in, or leave it out.")
    pairs, known = [(str(key), str(value)) for key, values in members for value in values], dict.fromkeys(labels)
    has_lists = any(is_list_like(value) for _, value in groups.items())
    # Without lists, the labels are the side that has fewer strangers.
    if has_lists or sum(value in known for _, value in pairs) > sum(key in known for key, _ in pairs):
        pairs = [(value, key) for key, value in pairs]
    named: dict[str, str] = {}
    for label, group in pairs:
        if named.setdefault(label, group) != group:
            raise InputError(f"{argument}= puts {label!r} in both {named[label]!r} and {group!r}. Keep it in one.")
    if absent := [label for label in named if label not in known]:
        raise InputError(f"{argument}= names {listed(absent)}, which {lacking}. Use these: {listed(known, 40)}.")
    return named
