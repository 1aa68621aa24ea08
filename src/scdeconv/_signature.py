"""The schema of a signature: a plain AnnData with one row for each tissue and cell type."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._messages import InputError, listed

FORMAT_VERSION = 1
NO_TISSUE = "all"
MAX_TYPES = 1000

# Layers that a signature may have. The first three are linear, in the units of the profiles.
STANDARD_ERROR = "standard_error"
TYPICAL = "typical"  # the profile to expect in another experiment
STATE = "state"  # the change for one standard deviation along the type's main axis of variation
CHOSEN = "chosen"  # which genes serve the row's tissue, where tissues differ
# In `varm`: genes x some of the reference's donors, with each one's relative difference from the profiles.
DONORS = "donors"

Platform = Literal["umi", "counts", "tpm", "fpkm", "array", "unknown"]


def assemble(
    values: np.ndarray,
    obs: pd.DataFrame,
    var: pd.DataFrame,
    *,
    scale: str,
    platform: Platform = "unknown",
    method: str = "robust",
    **params: Any,
) -> AnnData:
    """Make a signature of profiles x genes. `obs` needs `cell_type`; `values` are on `scale`."""
    obs = obs.reset_index(drop=True)
    defaults = {"tissue": NO_TISSUE, "n_cells": 0, "source": obs.get("tissue", NO_TISSUE), "rna_content": np.nan}
    obs = obs.assign(**{name: value for name, value in defaults.items() if name not in obs})
    for name in ("cell_type", "tissue", "source"):
        obs[name] = pd.Categorical(obs[name].astype(str), categories=obs[name].astype(str).unique())
    names = obs["cell_type"].astype(str)
    if obs["tissue"].nunique() > 1:
        names = obs["tissue"].astype(str) + ": " + names
    if names.duplicated().any():
        repeated = listed(names[names.duplicated()])
        raise InputError(f"A signature has one profile a cell type, but these repeat: {repeated}. Rename them.")
    obs.index = pd.Index(names.to_numpy(dtype=object))
    uns = {"format_version": FORMAT_VERSION, "scale": scale, "platform": platform, "method": method, "params": params}
    return AnnData(np.asarray(values, dtype=np.float64), obs=obs, var=var, uns=uns)


def is_signature(adata: AnnData) -> bool:
    """Tell a signature from other data, and refuse one from a later release."""
    if "format_version" not in adata.uns or "cell_type" not in adata.obs:
        return False
    if (version := int(adata.uns["format_version"])) > FORMAT_VERSION:
        raise InputError(f"This signature has format {version}, and this scdeconv reads {FORMAT_VERSION}. Upgrade it.")
    return True


def stored_colors(adata: AnnData, groupby: str) -> dict[str, str]:
    """Return the colours that scanpy has given to the labels of a reference."""
    labels, colors = adata.obs.get(groupby), adata.uns.get(f"{groupby}_colors", ())
    if labels is None or labels.dtype != "category" or len(colors) < len(labels.cat.categories):
        return {}
    return {
        str(label): color for label, color in zip(labels.cat.categories, colors, strict=False) if isinstance(color, str)
    }


def signature_colors(signature: AnnData | None) -> dict[str, str]:
    """Return the colours that a signature has kept from its reference."""
    if signature is None or "color" not in signature.obs:
        return {}
    return dict(zip(signature.obs["cell_type"].astype(str), signature.obs["color"].astype(str), strict=True))


def for_tissue(signature: AnnData, tissue: str | None) -> AnnData:
    """Return the rows and the chosen genes of one tissue. `None` will do where there is only one."""
    tissues = signature.obs["tissue"].astype(str)
    if tissues.nunique() == 1 and tissue in (None, tissues.iloc[0]):
        return signature
    if tissue not in set(tissues):
        problem = "The signature has several tissues" if tissue is None else f"The signature has no tissue {tissue!r}"
        raise InputError(
            f"{problem}. Set tissue= to one of {listed(tissues.unique(), 60)}. To pool an organ's sites, give "
            "build_signature a column that names the organ as tissue_key=, or tissue_key=None to pool all."
        )
    rows = np.flatnonzero(tissues == tissue)
    return signature[rows, signature.layers[CHOSEN][rows[0]] if CHOSEN in signature.layers else slice(None)]
