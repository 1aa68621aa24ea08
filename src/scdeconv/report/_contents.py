"""What the report shows of a result, as plain values for its template."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._deconvolve.diagnose import LEAST_COVERAGE
from scdeconv._grouping import Grouping
from scdeconv._priors import Priors
from scdeconv._study.samples import Level
from scdeconv.pl import colors_of, type_colors, without_repeats

ROWS_IN_VIEW = 20  # a longer table scrolls, so what matters most goes first
_MOST_SAMPLES = 200
_MOST_CELLS = 6000
_FULL_COLOR = 0.5  # the log2 ratio of a chromosome arm
_LOSS, _GAIN = np.array([33, 102, 172]), np.array([178, 24, 43])


def contents(bulk: AnnData, groups: Grouping | None, key: str, level: Level) -> dict[str, Any]:
    """Gather the template's variables."""
    record, fit = _slots.bulk_record(bulk, key), get.fit(bulk, key=key)
    fit = fit.assign(name=fit.index, problem=fit["failed"] | fit["poor_fit"])
    table = get.fractions(bulk, groups=groups, level=level, intervals=True, key=key)
    rna = get.fractions(bulk, quantity="rna", groups=groups, level=level, key=key)
    signature = record[_slots.SIGNATURE]
    profiles = record["cell_types"].assign(n_cells=signature.obs["n_cells"].to_numpy())
    profiles["cell_size"] /= profiles.groupby("tissue", observed=True)["cell_size"].transform("median")
    listed, tissues = _choose_samples(table["estimate"], fit), fit["tissue"].to_numpy()
    colors = type_colors([*rna, *profiles["cell_type"]], colors_of(bulk, key))
    return {
        "record": record,
        "read": bulk.uns.get("read", {}),
        "signature": signature.uns,
        "level": level,
        "has_states": key + _slots.STATES in bulk.obsm,
        "colors": colors,
        "n_samples": bulk.n_obs,
        "n_types": int(table["estimate"].notna().any().sum()),
        "n_problems": int(fit["problem"].sum()),
        "has_intervals": bool(table["lower"].notna().any(axis=None)),
        "fit_columns": set(fit.dropna(axis=1, how="all")),
        "correlation": fit["correlation"].describe(),
        "tumours": _describe_tumours(bulk, fit, listed, key),
        "tissues": {
            tissue: _describe_tissue(table, rna, fit, tissues == tissue, listed, colors)
            for tissue in pd.unique(tissues)
        },
        "fits": fit[listed].to_dict("records"),
        "profiles": profiles.to_dict("records"),
        "least_coverage": LEAST_COVERAGE,
    }


def _choose_samples(fractions: pd.DataFrame, fit: pd.DataFrame) -> np.ndarray:
    """Mask as many samples as a page can hold: those with a problem first, and then in turn from each tissue."""
    most = min(_MOST_SAMPLES, _MOST_CELLS // max(fractions.notna().sum(axis=1).max(), 1))
    order = np.lexsort((fit.groupby(["tissue", "problem"]).cumcount(), ~fit["problem"]))
    return np.isin(np.arange(len(fit)), order[:most])


def _describe_tissue(
    table: pd.DataFrame,
    rna: pd.DataFrame,
    fit: pd.DataFrame,
    mine: np.ndarray,
    listed: np.ndarray,
    colors: dict[str, str],
) -> dict[str, Any]:
    """Summarise the types that were estimated in one tissue, and list its samples."""
    means = rna[mine].mean().dropna()
    labels = (means.sort_values(ascending=False) if len(means) > ROWS_IN_VIEW else means).index
    estimate, lower, upper = (table[part].reindex(columns=labels) for part in ("estimate", "lower", "upper"))
    summary = estimate[mine].agg(["mean", "min", "max"]).T if len(labels) else pd.DataFrame()
    of_cells = labels.isin(table["estimate"].columns)  # all but the unknown share of RNA
    cells, shares = np.dstack([estimate, lower, upper])[:, of_cells], rna[labels].to_numpy()
    return {
        "n_samples": int(mine.sum()),
        "colors": without_repeats({label: colors[label] for label in labels}),
        "labels": labels[of_cells],
        "types": summary.assign(label=labels, rna=means[labels]).to_dict("records"),
        "samples": [
            {
                **fit.iloc[row],
                "intervals": cells[row],
                "cells": list(zip(labels[of_cells], cells[row, :, 0], strict=True)),
                "rna": list(zip(labels, shares[row], strict=True)),
            }
            for row in np.flatnonzero(mine & listed)
        ],
    }


def _describe_tumours(bulk: AnnData, fit: pd.DataFrame, listed: np.ndarray, key: str) -> dict[str, Any] | None:
    """Summarise the tumours and describe the `listed` samples, or return None if the result has no purity."""
    if fit["purity"].isna().all():
        return None
    fit = fit.reindex(columns=fit.columns.union(["purity_lower", "purity_upper", "aneuploidy", "normal"]))
    tumours = fit["normal"].ne(True).to_numpy()
    arms = pd.DataFrame(bulk.obsm.get(key + _slots.ARMS), index=bulk.obs_names).dropna(axis=1, how="all")
    of_all_cells = get.fractions(bulk, key=key).filter(_leukocyte_types(_slots.record(bulk, key)))
    total = of_all_cells.sum(axis=1, min_count=1)
    of_leukocytes = of_all_cells.div(total, axis=0)
    rows = np.flatnonzero(listed & fit["purity"].notna())
    return {
        "purity": fit["purity"][tumours].describe(),
        "n_normal": int((~tumours).sum()),
        "chromosomes": Counter(arm.rstrip("pq") for arm in arms),
        "leukocytes": list(zip(of_all_cells, of_all_cells[tumours].mean(), of_leukocytes[tumours].mean(), strict=True)),
        "all_leukocytes": total[tumours].mean(),
        "samples": [
            {
                **fit.iloc[row],
                "arms": [(arm, change, _color(change)) for arm, change in arms.iloc[row].items()],
                "all_leukocytes": total.iloc[row],
                "leukocytes": list(of_leukocytes.iloc[row].items()),
            }
            for row in rows[np.argsort(-fit["purity"].to_numpy()[rows], kind="stable")]
        ],
    }


def _leukocyte_types(record: dict[str, Any]) -> list[str]:
    """List the types whose markers are a leukocyte's, apart from the cancer's own, as in a lymphoma."""
    types, lineages = record["cell_types"], Priors().lineages
    is_leukocyte = types["lineage"].isin(lineages.index[lineages["leukocyte"]])
    return list(types["cell_type"][is_leukocyte & ~types["cell_type"].isin(record["malignant"])].unique())


def _color(change: float) -> str:
    """Run from blue through white to red."""
    if np.isnan(change):
        return "none"
    strength = min(abs(change) / _FULL_COLOR, 1)
    return "#" + (255 + strength * ((_GAIN if change > 0 else _LOSS) - 255)).astype(np.uint8).tobytes().hex()
