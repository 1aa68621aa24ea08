"""Which spots are on which slide, which of them under tissue, and where."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._messages import InputError

_USUAL_NAMES = ("library", "slide", "section", "slice", "sample", "orig.ident", "batch")
# A column with smaller groups than this names the spots, and not their slides.
_FEWEST_SPOTS = 5


def split_slides(adata: AnnData, library_key: str | None) -> tuple[str | None, dict[str, np.ndarray]]:
    """Return the column that names each spot's slide, if there is one, and the rows of each slide."""
    library_key = _find_column(adata) if library_key == "auto" else library_key
    if library_key is None:
        return None, {"all": np.arange(adata.n_obs)}
    codes, names = pd.factorize(_slots.column(adata, library_key, "library_key"), use_na_sentinel=False)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return library_key, dict(zip(map(str, names), rows, strict=True))


def on_tissue(adata: AnnData) -> np.ndarray:
    """Mask the spots that `obs["in_tissue"]` does not put on bare glass, be it as a number, a truth value or text."""
    if "in_tissue" not in adata.obs:
        return np.ones(adata.n_obs, dtype=bool)
    codes, values = pd.factorize(adata.obs["in_tissue"], use_na_sentinel=False)
    covered = np.array([str(value).lower() not in ("0", "0.0", "false") for value in values])[codes]
    if not covered.any():
        raise InputError("obs['in_tissue'] puts every spot off the tissue. Correct that column, or delete it.")
    return covered


def read_positions(adata: AnnData, spatial_key: str) -> np.ndarray:
    """Return each spot's x and y."""
    if np.ndim(adata.obsm.get(spatial_key)) != 2 or adata.obsm[spatial_key].shape[1] < 2:
        raise InputError(f"obsm[{spatial_key!r}] should hold each spot's x and y. Set it, or set spatial_key=.")
    return np.asarray(adata.obsm[spatial_key])[:, :2].astype(float)


def _find_column(adata: AnnData) -> str | None:
    """Prefer the column that names the images in `uns["spatial"]`, then SpatialData's regions, then a usual name."""
    obs, images = adata.obs, set(adata.uns.get("spatial", ())) - {"is_single"}
    plain = {name: re.sub(r"[\W_]*(id|name|key)$", "", str(name).lower()) for name in obs}
    candidates = [
        *(name for name in obs if len(images) > 1 and set(map(str, obs[name].unique()[: len(images) + 1])) <= images),
        adata.uns.get("spatialdata_attrs", {}).get("region_key"),
        *(name for usual in _USUAL_NAMES for name in obs if plain[name] == usual),
    ]
    return next(
        (name for name in candidates if name in obs and 1 < obs[name].nunique() <= len(obs) / _FEWEST_SPOTS), None
    )
