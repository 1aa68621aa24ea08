"""What the report shows of a result, as values for its templates. `shown` is the `groups`, `level` and `key`."""

from base64 import b64encode
from collections import Counter
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get, pl
from scdeconv._deconvolve.diagnose import LEAST_COVERAGE
from scdeconv._priors import Priors

ROWS_IN_VIEW = 20  # a longer table scrolls, so what matters most goes first
_MOST_SAMPLES, _MOST_CELLS = 200, 6000
_MOST_DRAWN_SLIDES, _MOST_DRAWN_TYPES = 8, 9
# A map on the page has about this many pixels a side, so one spot of each such square is all that can be seen.
_PIXELS = 250


def bulk_contents(bulk: AnnData, shown: dict[str, Any]) -> dict[str, Any]:
    """Gather the variables of a page about bulk samples."""
    record, fit = _slots.bulk_record(bulk, key := shown["key"]), get.fit(bulk, key=key)
    table, rna = get.fractions(bulk, intervals=True, **shown), get.fractions(bulk, quantity="rna", **shown)
    fit = fit.assign(name=fit.index, row=np.arange(len(fit)), problem=fit["failed"] | fit["poor_fit"])
    fit["listed"] = _choose_samples(table["estimate"], fit)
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


def _choose_samples(fractions: pd.DataFrame, fit: pd.DataFrame) -> np.ndarray:
    """Mask as many samples as a page can hold: those with a problem first, and then in turn from each tissue."""
    most = min(_MOST_SAMPLES, _MOST_CELLS // max(fractions.notna().sum(axis=1).max(), 1))
    order = np.lexsort((fit.groupby(["tissue", "problem"]).cumcount(), ~fit["problem"]))
    return np.isin(np.arange(len(fit)), order[:most])


def _describe_tissue(table: pd.DataFrame, rna: pd.DataFrame, fit: pd.DataFrame, colors: dict) -> dict[str, Any]:
    """Summarise the types that were estimated in the tissue whose samples `fit` has. The tables keep every row."""
    means = rna.iloc[fit["row"]].mean().dropna()
    labels = (means.sort_values(ascending=False) if len(means) > ROWS_IN_VIEW else means).index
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
