"""What the report shows of a result, as values for its templates. `shown` is the `groups`, `level` and `key`."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get, pl, tl
from scdeconv._deconvolve.diagnose import LEAST_COVERAGE
from scdeconv._messages import InputError, silenced
from scdeconv._priors import Priors
from scdeconv._stats.columns import as_groups, tidy_labels
from scdeconv._stats.donors import named_donor_key

FDR = 0.05
_ROWS_IN_VIEW = 20  # a longer table scrolls, so what matters most goes first
_MOST_SAMPLES, _MOST_CELLS = 200, 6000
_MOST_COLUMNS, _MOST_FOUND_GROUPS, _MOST_GROUPS = 4, 8, 20
_MOST_TYPES, _MOST_POINTS, _MOST_TESTS = 30, 150, 200
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MOST_DRAWN_SLIDES, _MOST_DRAWN_TYPES = 8, 9
# A map on the page has about this many pixels a side, so one spot of each such square is all that can be seen.
_PIXELS = 250


def bulk_contents(bulk: AnnData, shown: dict[str, Any]) -> dict[str, Any]:
    """Gather the variables of a page about bulk samples."""
    record, fit = _slots.bulk_record(bulk, key := shown["key"]), get.fit(bulk, key=key)
    table, rna = get.fractions(bulk, intervals=True, **shown), get.fractions(bulk, quantity="rna", **shown)
    fit = fit.assign(name=fit.index, row=np.arange(len(fit)), problem=fit["failed"] | fit["poor_fit"])
    # As many samples are listed as a page can hold: those with a problem first, and then in turn from each tissue.
    most = min(_MOST_SAMPLES, _MOST_CELLS // max(table["estimate"].count(axis=1).max(), 1))
    order = np.lexsort((fit.groupby(["tissue", "problem"]).cumcount(), ~fit["problem"]))
    fit["listed"] = fit["row"].isin(order[:most])
    profiles = record["cell_types"].assign(n_cells=record[_slots.SIGNATURE].obs["n_cells"].to_numpy())
    profiles["cell_size"] /= profiles.groupby("tissue", observed=True)["cell_size"].transform("median")
    colors = pl.type_colors([*rna, *profiles["cell_type"]], pl.colors_of(bulk, key))
    tissues = fit.groupby("tissue", sort=False, observed=True)
    return {
        "record": record,
        "read": bulk.uns.get("read", {}),
        "has_states": key + _slots.STATES in bulk.obsm,
        "colors": colors,
        "table": table,
        "samples": fit,
        "tumours": _describe_tumours(bulk, fit, key) if fit["purity"].notna().any() else None,
        "tissues": {name: _describe_tissue(table, rna, own, colors) for name, own in tissues},
        "profiles": profiles.to_dict("records"),
        "least_coverage": LEAST_COVERAGE,
    }


def _describe_tissue(table: pd.DataFrame, rna: pd.DataFrame, fit: pd.DataFrame, colors: dict) -> dict[str, Any]:
    """Summarise the types that were estimated in the tissue whose samples `fit` has. The tables keep every row."""
    means = rna.iloc[fit["row"]].mean().dropna()
    labels = (means.sort_values(ascending=False) if len(means) > _ROWS_IN_VIEW else means).index
    estimate, lower, upper = (table[part].reindex(columns=labels) for part in ("estimate", "lower", "upper"))
    summary = estimate.iloc[fit["row"]].agg(["mean", "min", "max"]).T if len(labels) else pd.DataFrame()
    of_cells = labels.isin(table["estimate"].columns)  # all but the unknown share of RNA
    return {
        "n_samples": len(fit),
        "colors": pl.without_repeats({label: colors[label] for label in labels}),
        "types": summary.assign(label=labels, rna=means[labels]).to_dict("records"),
        "samples": fit[fit["listed"]].to_dict("records"),
        "cells": estimate.loc[:, of_cells],
        "rna": rna[labels],
        "intervals": np.dstack([estimate, lower, upper])[:, of_cells],
    }


def _describe_tumours(bulk: AnnData, fit: pd.DataFrame, key: str) -> dict[str, Any]:
    """Summarise the tumours. Their leukocytes are the types with a leukocyte's markers, but for a lymphoma's own."""
    fit = fit.reindex(columns=fit.columns.union(["purity_lower", "purity_upper", "aneuploidy", "normal"]))
    tumours = fit["normal"].ne(True).to_numpy()
    arms = pd.DataFrame(bulk.obsm.get(key + _slots.ARMS), index=bulk.obs_names).dropna(axis=1, how="all")
    record, lineages = _slots.record(bulk, key), Priors().lineages
    types = record["cell_types"][record["cell_types"]["lineage"].isin(lineages.index[lineages["leukocyte"]])]
    leukocytes = [label for label in types["cell_type"].unique() if label not in record["malignant"]]
    of_all_cells = get.fractions(bulk, key=key).filter(leukocytes)
    fit["all_leukocytes"] = of_all_cells.sum(axis=1, min_count=1)
    of_leukocytes = of_all_cells.div(fit["all_leukocytes"], axis=0)
    samples = fit[fit["listed"] & fit["purity"].notna()].sort_values("purity", ascending=False, kind="stable")
    return {
        "fit": fit[tumours],
        "arms": arms,
        "chromosomes": Counter(arm.rstrip("pq") for arm in arms),
        "of_leukocytes": of_leukocytes,
        "leukocytes": list(zip(of_all_cells, of_all_cells[tumours].mean(), of_leukocytes[tumours].mean(), strict=True)),
        "samples": samples.to_dict("records"),
    }


def group_sections(bulk: AnnData, named: list[str] | None, comparison: pd.DataFrame | None, shown: dict) -> list[dict]:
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
        "changed": changed,
        "cards": _cards(fractions[labels], columns) if columns else [],
        "n_types": len(rank),
        "contrasts": [] if test is None else list(_contrasts(test)),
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


def _contrasts(test: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield each contrast's rows, with the `places` of their intervals on an axis from 0 to 100. No change is 50."""
    kept = test.iloc[np.sort(np.argsort(test["p_value"].to_numpy(), kind="stable")[:_MOST_TESTS])]
    for (term, _), rows in kept.groupby(["term", "group"], sort=False, observed=True):
        rows = rows.sort_values("p_value", kind="stable") if len(rows) > _ROWS_IN_VIEW else rows
        ends = rows[["lower", "log2_fold_change", "upper"]].to_numpy(dtype=float)
        places = np.clip(50 + 48 * ends / np.abs(ends[np.isfinite(ends)]).max(initial=1e-9), 0, 100)
        yield rows.assign(places=list(places), is_interaction=pl.is_interaction(test, term))


def slide_contents(spots: AnnData, shown: dict[str, Any]) -> dict[str, Any]:
    """Gather the variables of a page about spots."""
    record, fit = _slots.record(spots, key := shown["key"]), get.fit(spots, key=key)
    cells, rna = (get.fractions(spots, quantity=each, **shown) for each in ("cells", "rna"))
    types = pd.DataFrame({"mean": cells.mean(), "present": (cells >= 0.1).sum() / max(cells.count().max(), 1)})
    slides = [
        {
            "name": name,
            "fit": fit.iloc[rows],
            "means": cells.iloc[rows].mean().dropna().items(),
            "maps": _draw(spots, cells, rows, shown) if number < _MOST_DRAWN_SLIDES else [],
        }
        for number, (name, rows) in enumerate(fit.groupby("slide", sort=False).indices.items())
    ]
    return {
        "record": record,
        "colors": pl.without_repeats(pl.type_colors(cells.columns, pl.colors_of(spots, key))),
        "fit": fit,
        "types": types.assign(rna=rna.mean()).sort_values("mean", ascending=False).to_dict("index"),
        "slides": slides,
    }


def _draw(spots: AnnData, cells: pd.DataFrame, rows: np.ndarray, shown: dict[str, Any]) -> list[str]:
    """Return one slide's map of dominant types and its maps of fractions, as PNGs in base 64, if it can be drawn."""
    from matplotlib.figure import Figure

    spatial_key = _slots.record(spots, shown["key"]).get("spatial_key") or "spatial"
    if spatial_key not in spots.obsm:
        return []
    positions = np.asarray(spots.obsm[spatial_key], dtype=float)[rows, :2]
    placed = np.isfinite(positions).all(axis=1)
    rows, positions = rows[placed], positions[placed]
    if (means := cells.iloc[rows].mean()).isna().all():
        return []
    squares = np.rint(_PIXELS * positions / (np.ptp(positions, axis=0).max() or 1))
    seen = spots[rows[~pd.DataFrame(squares).duplicated().to_numpy()]]
    pictures = []
    for cell_types, inches in ((None, (9, 6)), (means.nlargest(_MOST_DRAWN_TYPES).index, (10, 9))):
        figure, picture = Figure(inches, layout="compressed"), BytesIO()
        pl.spots(seen, cell_types, spatial_key=spatial_key, ax=figure.subplots(), **shown)
        figure.savefig(picture, format="png", dpi=100, bbox_inches="tight")
        pictures.append(b64encode(picture.getvalue()).decode())
    return pictures
