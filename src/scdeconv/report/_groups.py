"""The report's part on groups of samples: fractions by group, and the test of their differences."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get, tl
from scdeconv._messages import InputError, silenced
from scdeconv._stats.columns import as_groups, tidy_labels
from scdeconv._stats.donors import named_donor_key
from scdeconv.pl import is_interaction
from scdeconv.report._contents import ROWS_IN_VIEW

FDR = 0.05
_MOST_COLUMNS, _MOST_FOUND_GROUPS, _MOST_GROUPS = 4, 8, 20
_MOST_TYPES, _MOST_POINTS, _MOST_TESTS = 30, 150, 200
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sections(bulk: AnnData, named: list[str] | None, comparison: pd.DataFrame | None, shown: dict) -> list[dict]:
    """Return one section for a given comparison, or else one for each column that is `named` or, if None, found."""
    fractions = get.fractions(bulk, **shown)
    for column in named or ():
        _slots.column(bulk, column, "groupby")
    if comparison is not None:
        if not {"term", "lower", "upper", "share_change"} <= set(getattr(comparison, "columns", ())):
            raise InputError("comparison= takes the table that sd.tl.compare returns.")
        terms = [part for term in comparison["term"].unique() for part in (term, *term.split(":")) if part in bulk.obs]
        columns = [bulk.obs[column] for column in dict.fromkeys(terms if named is None else named)]
        return [_section(comparison.attrs.get("formula", "Comparison"), fractions, columns, comparison)]

    if named == [] or (named is None and bulk.obs.columns.empty):
        return []
    tissues = get.fit(bulk, key=shown["key"])["tissue"]
    by_tissue = [name for name in bulk.obs if tissues.nunique() > 1 and _same_split(bulk.obs[name], tissues)][:1]
    found = []
    for column in _find_columns(bulk.obs, tissues) if named is None else named:
        title, own, covariates = f"By {column}", bulk.obs[column], [name for name in by_tissue if name != column]
        tested = as_groups(own) if own.nunique() <= _MOST_FOUND_GROUPS else column  # as it is drawn
        try:
            with silenced():  # its notes go into the page
                test = tl.compare(bulk, tested, covariates=covariates, **shown)
            found.append(_section(title, fractions, [own], test) | {"alone": True})
        except InputError as error:
            found.append(_section(title, fractions, [own], None) | {"notes": [f"Not tested. {error}"]})
    return found


def _find_columns(obs: pd.DataFrame, tissues: pd.Series) -> list[str]:
    """Return the first columns that split the samples into a few groups, each in another way, and not by donor."""
    splits, found = [tissues, *([obs[donor]] if (donor := named_donor_key(obs, "auto")) else [])], []
    for name, column in obs.items():
        sizes = column.value_counts()
        is_few = (sizes > 1).sum() >= 2 and (sizes > 0).sum() <= min(_MOST_FOUND_GROUPS, len(obs) / 2)
        if is_few and isinstance(name, str) and not any(_same_split(column, other) for other in splits):
            splits.append(column)
            found.append(name)
    return found[:_MOST_COLUMNS]


def _same_split(one: pd.Series, other: pd.Series) -> bool:
    return np.array_equal(pd.factorize(one)[0], pd.factorize(other)[0])


def _section(title: str, fractions: pd.DataFrame, columns: list[pd.Series], test: pd.DataFrame | None) -> dict:
    changed = [] if test is None else list(test.loc[test["fdr"] < FDR, "cell_type"].unique())
    rank = fractions.mean().dropna()
    if test is not None:
        test = test[~test["cell_type"].isin(fractions.columns.difference(rank.index))]  # of tissues with no sample
    labels = rank.index[rank.index.isin((rank + rank.index.isin(changed)).nlargest(_MOST_TYPES).index)]
    columns = [c for c in columns if c.nunique() <= (_MOST_FOUND_GROUPS if c.dtype.kind in "iuf" else _MOST_GROUPS)]
    return {
        "title": title,
        "alone": False,
        "changed": changed,
        "cards": _cards(fractions[labels], columns) if columns else [],
        "n_types": len(rank),
        "contrasts": [] if test is None else _contrasts(test),
        "is_cut": test is not None and len(test) > _MOST_TESTS,
        "notes": [] if test is None else test.attrs.get("notes", []),
    }


def _cards(fractions: pd.DataFrame, columns: list[pd.Series]) -> list[dict[str, Any]]:
    """Describe each type's box plots, on its own axis from 0 to 100, for as many columns as can be crossed."""
    codes, names = np.zeros(len(fractions), dtype=int), [""]
    for column in columns:
        labels = tidy_labels(column).cat
        own, levels = labels.codes.to_numpy(), list(labels.categories)
        if len(names) * len(levels) <= _MOST_GROUPS:
            codes = np.where((codes < 0) | (own < 0), -1, codes * len(levels) + own)
            levels = [f"{column.name} {level}" for level in levels] if column.dtype.kind in "iufb" else levels
            names = [f"{name}, {level}" if name else level for name in names for level in levels]
    cards = []
    for label, shares in fractions[codes >= 0].items():
        top, rows = max(shares.max(), 0.001), []
        for code, values in shares.groupby(codes[codes >= 0]):
            if len(values := np.sort(values.dropna().to_numpy())):
                shown = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS // len(names))).round()
                across, jitter = 100 * values[shown.astype(int)] / top, _GOLDEN_RATIO * np.arange(len(shown)) % 1
                quartiles = 100 * np.quantile(values, [0.25, 0.5, 0.75]) / top
                row = {"name": names[code], "n": len(values), "median": np.median(values), "quartiles": quartiles}
                rows.append(row | {"points": np.column_stack([across, jitter])})
        cards.append({"label": label, "top": top, "rows": rows})
    return [card for card in cards if card["rows"]]


def _contrasts(test: pd.DataFrame) -> list[dict[str, Any]]:
    """Describe each contrast's rows, with their intervals on an axis from 0 to 100 that has no change at 50."""
    kept = test.iloc[np.sort(np.argsort(test["p_value"].to_numpy(), kind="stable")[:_MOST_TESTS])]
    contrasts = []
    for (term, group), rows in kept.groupby(["term", "group"], sort=False, observed=True):
        rows = rows.sort_values("p_value", kind="stable") if len(rows) > ROWS_IN_VIEW else rows
        ends = rows[["lower", "log2_fold_change", "upper"]].to_numpy(dtype=float)
        places = np.clip(50 + 48 * ends / np.abs(ends[np.isfinite(ends)]).max(initial=1e-9), 0, 100)
        records = [row | {"places": place} for row, place in zip(rows.to_dict("records"), places, strict=True)]
        names = {"term": term, "group": group, "reference": rows["reference"].iloc[0]}
        names["relative_to"] = " or ".join(rows["relative_to"].dropna().unique())
        contrasts.append(names | {"is_interaction": is_interaction(test, term), "rows": records})
    return contrasts
