"""The report's part on tumours: purity, chromosome arms and leukocytes."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._priors import Priors

_FULL_COLOR = 0.5  # log2
_LOSS, _GAIN = np.array([33, 102, 172]), np.array([178, 24, 43])


def describe_tumours(bulk: AnnData, fit: pd.DataFrame, listed: np.ndarray, key: str) -> dict[str, Any] | None:
    """Summarise the tumours and describe the `listed` samples, or return None if the result has no purity."""
    if fit["purity"].isna().all():
        return None
    fit = fit.reindex(columns=["purity", "purity_lower", "purity_upper", "aneuploidy", "normal", "status", "problem"])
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
                "name": fit.index[row],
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
