"""The schema of a signature: a plain AnnData with one row for each tissue and cell type."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._measurement import Platform as Platform
from scdeconv._measurement import is_array, to_linear
from scdeconv._messages import InputError, listed

FORMAT_VERSION = 2
NO_TISSUE = "all"
MAX_TYPES = 1000

# Layers that a signature may have.
STANDARD_ERROR = "standard_error"  # linear, in the units of the profiles
CHOSEN = "chosen"  # which genes serve the row's tissue, where tissues differ
# In `uns`, a table with a row for each state of a type. In `varm`, genes x those states, in the units of linear `X`.
STATES = "states"
STATE_ERRORS = "states_standard_error"
_STATE_COLUMNS = ["tissue", "cell_type", "state", "n_cells", "total", "rna_content"]
# A state may have these of its own, and otherwise has its type's.
_OPTIONAL_STATE_COLUMNS = ["lineage", "abundance", "cell_type_ontology_term_id"]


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
        obs[name] = _categories(obs[name])
    names = obs["cell_type"].astype(str)
    if obs["tissue"].nunique() > 1:
        names = obs["tissue"].astype(str) + ": " + names
    if names.duplicated().any():
        repeated = listed(names[names.duplicated()])
        raise InputError(f"A signature has one profile a cell type, but these repeat: {repeated}. Rename them.")
    obs.index = pd.Index(names.to_numpy(dtype=object))
    uns = {"format_version": FORMAT_VERSION, "scale": scale, "platform": platform, "method": method, "params": params}
    return AnnData(np.asarray(values, dtype=np.float64), obs=obs, var=var, uns=uns)


def set_states(signature: AnnData, table: pd.DataFrame, values: np.ndarray, errors: np.ndarray) -> None:
    """Store linear states x genes and their standard errors. States of a type that is not there are left out."""
    kept = _profile_of(table, signature.obs) >= 0
    if not kept.any():
        return
    table = table.loc[kept, [*_STATE_COLUMNS, *table.columns.intersection(_OPTIONAL_STATE_COLUMNS)]]
    table = table.set_axis(pd.Index(map(str, range(kept.sum())), dtype=object))
    signature.uns[STATES] = table.assign(**{name: _categories(table[name]) for name in _STATE_COLUMNS[:3]})
    signature.varm[STATES] = np.asarray(values[kept].T, dtype=np.float64)
    signature.varm[STATE_ERRORS] = np.asarray(errors[kept].T, dtype=np.float32)


def components(signature: AnnData, *, states: bool = True) -> AnnData:
    """Return what is fitted: each type's states, or the type itself where it has none, on the linear scale.

    Rows follow the signature's, and `obs["profile"]` is each one's row there. They have all its columns, and always
    `state`, `total` and `layers["standard_error"]`. A share of RNA is in proportion to a row's weight x `total`.
    """
    stored = signature.X.toarray() if sparse.issparse(signature.X) else signature.X
    values = to_linear(np.asarray(stored, dtype=np.float64), str(signature.uns["scale"]))
    errors = np.array(signature.layers.get(STANDARD_ERROR, np.zeros(values.shape)), dtype=np.float64)
    obs = signature.obs.reset_index(drop=True)
    obs["profile"], obs["state"] = np.arange(len(values)), _categories(obs["cell_type"])
    if "total" not in obs:
        obs["total"] = values.sum(axis=1).mean()
    uns = {name: value for name, value in signature.uns.items() if name != STATES} | {"scale": "linear"}
    if int(uns["format_version"]) == 1:  # it took any totals for RNA content, and knew arrays by their scale
        if signature.uns.get("input", {}).get("rna_content_from") in ("nuclei", "reads"):
            obs["depth"], obs["rna_content"] = obs["total"] / obs["rna_content"], np.nan
        if uns["platform"] == "unknown" and is_array(values):
            uns["platform"] = "array"
    if states and STATES in signature.uns and STATES in signature.varm:
        profile_of = _profile_of(signature.uns[STATES], obs)
        kept, whole = np.flatnonzero(profile_of >= 0), np.setdiff1d(obs.index, profile_of)
        order = np.argsort(rows := np.append(whole, profile_of[kept]), kind="stable")
        own = {
            name: np.append(obs[name].to_numpy()[whole], signature.uns[STATES][name].to_numpy()[kept])[order]
            for name in _STATE_COLUMNS[2:]
        }
        for name, missing in (("lineage", obs.get("lineage", "other")), ("state_abundance", np.nan)):
            if (column := name.removeprefix("state_")) in signature.uns[STATES]:
                of_types = np.broadcast_to(np.asarray(missing), len(obs))[whole]
                own[name] = np.append(of_types, signature.uns[STATES][column].to_numpy()[kept])[order]
        obs = obs.iloc[rows[order]].assign(**own | {"state": _categories(pd.Series(own["state"]))})
        values = np.vstack([values[whole], np.asarray(signature.varm[STATES]).T[kept]])[order]
        state_errors = np.asarray(signature.varm.get(STATE_ERRORS, 0 * signature.varm[STATES]))  # a result keeps none
        errors = np.vstack([errors[whole], state_errors.T[kept]])[order]
    layers = {STANDARD_ERROR: errors}
    if CHOSEN in signature.layers:
        layers[CHOSEN] = np.asarray(signature.layers[CHOSEN])[obs["profile"].to_numpy()]
    obs.index = pd.Index(map(str, range(len(obs))), dtype=object)
    return AnnData(values, obs=obs, var=signature.var.copy(), layers=layers, uns=uns)


def _profile_of(states: pd.DataFrame, profiles: pd.DataFrame) -> np.ndarray:
    """Return each state's row among the profiles, or -1."""
    own, keys = (zip(t["tissue"].astype(str), t["cell_type"].astype(str), strict=True) for t in (states, profiles))
    row_of = {key: row for row, key in enumerate(keys)}
    return np.array([row_of.get(key, -1) for key in own], dtype=np.int64)


def _categories(labels: pd.Series) -> pd.Categorical:
    return pd.Categorical.from_codes(*pd.factorize(labels.astype(str)), validate=False)


def is_signature(adata: AnnData) -> bool:
    """Tell a signature from other data, and refuse one from a later release."""
    if not ({"format_version", "scale"} <= set(adata.uns) and {"cell_type", "source"} <= set(adata.obs)):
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


def find_tissue(name: object, tissues: Iterable[object]) -> str | None:
    """Return the tissue that `name` means: itself, or the only one that differs from it just in case and spacing."""
    known = list(dict.fromkeys(map(str, tissues)))
    if str(name) in known:
        return str(name)
    plain = ["".join(filter(str.isalnum, text.casefold())) for text in (str(name), *known)]
    return known[plain.index(plain[0], 1) - 1] if plain[0] and plain.count(plain[0]) == 2 else None


def for_tissue(signature: AnnData, tissue: str | None) -> AnnData:
    """Return the rows and the chosen genes of one tissue. `None` will do where there is only one."""
    tissues = signature.obs["tissue"].astype(str)
    found = tissues.iloc[0] if tissue is None and tissues.nunique() == 1 else find_tissue(tissue, tissues)
    if found is None:
        problem = "The signature has several tissues" if tissue is None else f"The signature has no tissue {tissue!r}"
        raise InputError(
            f"{problem}. Set tissue= to one of {listed(tissues.unique(), 60)}. To pool an organ's sites, give "
            "sd.tl.build_signature a column that names the organ as tissue_key=, or tissue_key=None to pool all."
        )
    rows = np.flatnonzero(tissues == found)
    if CHOSEN in signature.layers and not (genes := np.asarray(signature.layers[CHOSEN][rows[0]], dtype=bool)).all():
        return signature[rows, genes]
    return signature if len(rows) == len(tissues) else signature[rows]
