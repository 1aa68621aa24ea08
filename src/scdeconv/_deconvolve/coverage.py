"""How many of each type's markers the bulk has."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._deconvolve.alignment import Alignment
from scdeconv._measurement import spread_rows, to_linear
from scdeconv._model.markers import Contrasts
from scdeconv._priors import Priors
from scdeconv._signature import CHOSEN, STANDARD_ERROR

# A layer of the aligned signature: each gene's part in the evidence for a type, which sums to 1 if none is missing.
MARKER = "marker"
_N_MARKERS = 20


def mark(signature: AnnData, fitted: np.ndarray | None = None, matched: np.ndarray | bool = True) -> np.ndarray:
    """Weigh each type's best markers among the `matched` genes, so that its best of all would sum to 1."""
    fitted = Priors().roles(signature.var_names.to_numpy()).fitted if fitted is None else fitted
    marked = np.zeros(signature.shape, dtype=np.float32)
    linear = to_linear(signature.X, signature.uns["scale"]).astype(np.float32)
    linear = linear * signature.layers[CHOSEN] if CHOSEN in signature.layers else linear
    errors, tissues = signature.layers.get(STANDARD_ERROR), signature.obs["tissue"].to_numpy()
    for rows in (np.flatnonzero(tissues == tissue) for tissue in pd.unique(tissues)):
        if len(rows) < 2 or not linear[rows].any():
            continue
        contrasts = Contrasts.of(linear[rows], None if errors is None else errors[rows])
        lists = (contrasts.markers(_N_MARKERS, among) for among in (fitted, fitted & matched))
        for row, scores, ideal, genes in zip(rows, contrasts.specificity, *lists, strict=True):
            if not len(ideal):
                ideal, genes = np.flatnonzero(linear[row]), np.flatnonzero(linear[row] * matched)
            whole, left = (np.maximum(scores[some], 0) + 0.01 for some in (ideal, genes))
            marked[row, genes] = left / max(whole.sum(), 1e-9)
    return marked


def describe_markers(alignment: Alignment, tissues: np.ndarray) -> dict[str, np.ndarray]:
    """Return each type's marker coverage, its best markers, and their median level per million in the bulk."""
    signature, levels, names, medians = alignment.signature, {}, [], []
    for tissue in pd.unique(tissues):
        rows = np.flatnonzero(tissues == tissue)
        values = alignment.read(rows[spread_rows(len(rows), 9)])
        with np.errstate(invalid="ignore", divide="ignore"):
            levels[tissue] = values, 1e6 / np.nansum(values, axis=1, keepdims=True)
    symbols = signature.var["symbol"].to_numpy()
    for tissue, strength in zip(signature.obs["tissue"], signature.layers[MARKER], strict=True):
        genes = np.flatnonzero(strength)
        genes = genes[np.argsort(-strength[genes], kind="stable")[:5]]
        with np.errstate(invalid="ignore"):
            seen = levels[tissue][0][:, genes] * levels[tissue][1]
        medians.append(np.median(seen[np.isfinite(seen)]) if np.isfinite(seen).any() else np.nan)
        names.append(", ".join(symbols[genes]))
    coverage = signature.layers[MARKER].sum(axis=1, dtype=float).round(4)
    return {"marker_coverage": coverage, "markers": np.array(names, dtype=object), "marker_level": np.array(medians)}
