"""Tumours: which labels are malignant, and who gets which RNA."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._deconvolve.align import Table
from scdeconv._deconvolve.methods import fit_robust
from scdeconv._deconvolve.shared import commonest
from scdeconv._deconvolve.weights import Weights
from scdeconv._messages import InputError, listed
from scdeconv._model.tumour import Tumour, gather_tumour
from scdeconv._priors import EPITHELIAL, MALIGNANT, NO_LINEAGE


def malignant_labels(signature: AnnData, labels: list[str], malignant: bool | str | Iterable[str] | None) -> list[str]:
    """Return the labels that are a tumour's. One that is not among `labels` is added to the reference."""
    if malignant is None or isinstance(malignant, bool | np.bool_):
        marked = signature.obs["malignant"].to_numpy(dtype=bool) if "malignant" in signature.obs else []
        own = list(pd.unique(signature.obs["cell_type"].to_numpy(dtype=object)[marked]))
        return own if malignant is None else (own or [MALIGNANT]) if malignant else []
    named = list(dict.fromkeys(map(str, malignant if pd.api.types.is_list_like(malignant) else [malignant])))
    if absent := [label for label in named if label not in labels]:
        raise InputError(
            f"malignant= names {listed(absent)}, which the signature lacks. Choose from {listed(labels, 40)}, or set "
            "malignant=True if it has no tumour cells."
        )
    return named


def normal_mask(bulk: AnnData, normal: Any) -> np.ndarray | None:
    """Return the mask of the samples that are known to hold no tumour, from a mask or the name of a column of `obs`."""
    if normal is None:
        return None
    example = "such as bulk.obs['sample_type'] == 'normal'"
    if isinstance(normal, str):
        if normal not in bulk.obs:
            raise InputError(
                f"normal={normal!r} is no column of obs ({listed(bulk.obs)}). Give one, or a mask {example}."
            )
        normal = bulk.obs[normal]
    if isinstance(normal, pd.Series) and normal.index.is_unique and bulk.obs_names.isin(normal.index).all():
        normal = normal[bulk.obs_names]
    values = np.asarray(normal, dtype=object)
    if values.shape != (bulk.n_obs,) or pd.api.types.infer_dtype(values, skipna=False) != "boolean":
        raise InputError(f"normal= needs True or False for each of the {bulk.n_obs:,} samples, {example}.")
    if not values.any():
        raise InputError("normal= marks no sample. Check the value that it compares with, or leave it out.")
    return values.astype(bool)


def fit_tumours(table: Table) -> Weights:
    """Fit samples that may hold a tumour. One that is added to the reference has the last column, and is epithelial."""
    states, options = table.states, table.options
    own = states.is_malignant
    if MALIGNANT in options.added:
        _check_room_for_tumour(table)
    elif not own.any():
        return fit_robust(table)
    lineage = commonest(states.lineages[own]) if own.any() else EPITHELIAL
    tumour = Tumour(own, ~own & (states.lineages == lineage) & (lineage != NO_LINEAGE))
    fitted = fit_robust(table, own)

    def gather(block: slice) -> tuple[np.ndarray, np.ndarray]:
        assert fitted.covariance is not None
        gap, explained = np.array(table.measurement.platform == "other", float), fitted.explained[block]
        return gather_tumour(
            fitted.weights[block], fitted.covariance[block], tumour, gap, explained, options.parameters
        )

    weights, covariance = table.map(gather, "Finding the tumour", 8 * len(own) ** 2)
    explained = np.ones(len(weights)) if MALIGNANT in options.added else fitted.explained
    return replace(fitted, weights=weights, covariance=covariance, explained=explained)


def _check_room_for_tumour(table: Table) -> None:
    if table.measurement.has_background and table.shared.types.uns["platform"] != "array":
        raise InputError(
            "malignant=True finds a tumour by what the other types leave, which an array does not show against a "
            "sequenced reference. Use a reference that has tumour cells, and name them as malignant=."
        )
    if not table.states.is_whole:
        raise InputError(
            f"malignant=True finds a tumour by what the other types leave, which {len(table.states.genes):,} marker "
            "genes cannot show. Use a signature with all its genes, or one that has tumour cells."
        )
