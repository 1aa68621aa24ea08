"""A table of markers by label, with which to check the labels that cells were given."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from scdeconv._messages import InputError, listed, warn
from scdeconv._model.markers import Contrasts

Markers = Mapping[str, Iterable[str]]

_MARKERS_A_LABEL = 3
_CELL_NOISE = 0.3  # in 10,000: a smaller difference does not show in single cells


def given_markers(markers: Markers, labels: list[str], var: pd.DataFrame) -> pd.DataFrame:
    """Return `label`, `gene` and `column` for the user's markers."""
    if strange := [label for label in markers if str(label) not in labels]:
        raise InputError(f"markers= names {listed(strange)}, which no cell can get. Use {listed(labels, 40)}.")
    names = [var[name] for name in var.select_dtypes(exclude=["number", "bool"])] + [var.index]
    column_of = {str(gene): column for genes in names for column, gene in enumerate(genes)}
    rows = [
        (str(label), str(gene), column_of.get(str(gene), -1))
        for label, genes in markers.items()
        for gene in ([genes] if isinstance(genes, str) else genes)
    ]
    table = pd.DataFrame(rows, columns=["label", "gene", "column"]).astype({"column": np.int64})
    if len(missing := table["gene"][table["column"] < 0]):
        warn(f"These markers are not among the cells' genes, and are not checked: {listed(missing, 20)}.")
    return table[table["column"] >= 0]


def reference_markers(logs: np.ndarray, labels: np.ndarray, columns: np.ndarray, var: pd.DataFrame) -> pd.DataFrame:
    """Return `label`, `gene` and `column` for each label's best markers, from `LabelGenes.logs` of these `columns`."""
    means = np.expm1(pd.DataFrame(logs).groupby(labels, sort=False).mean())
    best = Contrasts.of(means.to_numpy(), np.full(means.shape, _CELL_NOISE)).markers(_MARKERS_A_LABEL)
    found = columns[np.concatenate(best)]
    return pd.DataFrame({"label": means.index.repeat(list(map(len, best))), "gene": var.index[found], "column": found})


def marker_table(markers: pd.DataFrame, detections: np.ndarray, n_cells: np.ndarray, n_labelled: int) -> pd.DataFrame:
    """Set each marker's detection rate in its label beside that in the others. Labels with no cell are left out."""
    own, everywhere = detections
    with np.errstate(invalid="ignore"):
        rates = {"detection": own / n_cells, "detection_elsewhere": (everywhere - own) / (n_labelled - n_cells)}
    table = markers[["label", "gene"]].astype(object).assign(n_cells=n_cells, **rates)
    return table[n_cells > 0].reset_index(drop=True).astype({"label": "category", "gene": "category"})
