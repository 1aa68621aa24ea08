"""What the report shows of a result of spots, as plain values for its template."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get, pl
from scdeconv._grouping import Grouping
from scdeconv._study.samples import Level

_MOST_DRAWN_SLIDES, _MOST_DRAWN_TYPES = 8, 9
# A map on the page has about this many pixels a side, so one spot of each such square is all that can be seen.
_PIXELS = 250


def slide_contents(spots: AnnData, groups: Grouping | None, key: str, level: Level) -> dict[str, Any]:
    """Gather the template's variables."""
    record, fit = _slots.record(spots, key), get.fit(spots, key=key)
    shown: dict[str, Any] = {"groups": groups, "key": key, "level": level}
    cells, rna = (get.fractions(spots, quantity=each, **shown) for each in ("cells", "rna"))
    types = pd.DataFrame({"mean": cells.mean(), "present": (cells >= 0.1).sum() / max(cells.count().max(), 1)})
    slides = [
        {
            "name": name,
            "n_spots": len(rows),
            "counts": fit["n_counts"].iloc[rows].where(~fit["failed"]).median(),
            "statuses": fit["status"].iloc[rows].value_counts(normalize=True),
            "means": cells.iloc[rows].mean().dropna().items(),
            "maps": _draw(spots, cells, rows, shown) if number < _MOST_DRAWN_SLIDES else [],
        }
        for number, (name, rows) in enumerate(fit.groupby("slide", sort=False).indices.items())
    ]
    return {
        "record": record,
        "colors": pl.without_repeats(pl.type_colors(cells.columns, pl.colors_of(spots, key))),
        "n_spots": len(fit),
        "n_ok": int((fit["status"] == "ok").sum()),
        "purity": fit["purity"].mean() if "purity" in fit else np.nan,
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
