"""Where results live in `obsm` and `uns`, and how any label survives being saved."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._messages import InputError, listed

RESULT_FORMAT = 2

FRACTIONS = "fractions"
TRUTH = "true_fractions"
SIGNATURE = "signature"
PSEUDOBULK = "pseudobulk"
UNKNOWN = "unknown"

# Suffixes of the tables that sit beside `obsm[key]`.
RNA = "_rna"
LOWER = "_lower"
UPPER = "_upper"
COVARIANCE = "_covariance"
FIT = "_fit"
WITNESS = "_witness"
STATES = "_states"
ARMS = "_arms"


def safe_names(labels: Iterable[object]) -> list[str]:
    """Distinct column names that h5ad and zarr can store, whatever the file system's letter case."""
    names: list[str] = []
    taken = {"", ".", "..", "_index", "zarr.json", ".zarray", ".zattrs", ".zgroup"}
    for label in labels:
        name = str(label).replace("/", "_").replace("\\", "_")
        name = f"x{name}" if name.startswith("__") else name
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names.append(name)
    return names


def store_table(adata: AnnData, key: str, values: np.ndarray, labels: Iterable[object]) -> None:
    """Put a samples x types table in `obsm[key]`, and its true labels in `uns[key]["labels"]`."""
    labels = [str(label) for label in labels]
    adata.obsm[key] = pd.DataFrame(values, index=adata.obs_names, columns=safe_names(labels), copy=False)
    adata.uns[key] = {"labels": np.array(labels, dtype=object)}


def load_table(adata: AnnData, key: str, *, made_by: str = "sd.tl.deconvolve") -> pd.DataFrame:
    """Copy `obsm[key]`, under the user's own labels."""
    if not isinstance(adata.obsm.get(key), pd.DataFrame):
        raise InputError(f"There is no table obsm[{key!r}] (found: {listed(adata.obsm)}). Run {made_by} first.")
    labels = [str(label) for label in adata.uns.get(key, {}).get("labels", [])]
    table = adata.obsm[key].rename(columns=dict(zip(safe_names(labels), labels, strict=True)))
    return pd.DataFrame(table).set_axis(adata.obs_names)


def record(adata: AnnData, key: str) -> dict[str, Any]:
    """Return the parameters and diagnostics of the deconvolution stored under `key`."""
    if key not in adata.obsm or "method" not in adata.uns.get(key, {}):
        raise InputError(f"There is no result under key={key!r}. Run sd.tl.deconvolve first.")
    if (version := int(adata.uns[key].get("format_version", 1))) > RESULT_FORMAT:
        raise InputError(f"This result has format {version}, and this scdeconv reads {RESULT_FORMAT}. Upgrade it.")
    return adata.uns[key]


def bulk_record(adata: AnnData, key: str) -> dict[str, Any]:
    """Return the record of a result that has fitted values by gene, as one of spots has not."""
    if (found := record(adata, key))["method"] == "spots":
        raise InputError("This is for bulk samples, and the result is of spots. Draw those with sd.pl.spots.")
    return found


def column(adata: AnnData, name: str, argument: str) -> pd.Series:
    """Return `obs[name]`, or say which columns there are."""
    if name not in adata.obs:
        raise InputError(f"obs has no column {name!r}. Set {argument}= to one of: {listed(adata.obs, 30)}.")
    return adata.obs[name]
