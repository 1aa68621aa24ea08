"""A reference and mixtures of known composition, from the cells that scanpy ships."""

import numpy as np
from anndata import AnnData

from scdeconv import datasets, pp

_N_SAMPLES = 12


def demo_data() -> tuple[AnnData, AnnData]:
    """Return half of each type's cells, and mixtures of the other half."""
    cells = datasets.pbmc()
    # Some T-cell subsets have under 20 cells here, so they are pooled.
    labels = cells.obs["cell_type"].astype(str).str.replace(r"^CD[48]\+.*", "T", regex=True)
    cells.obs["cell_type"] = labels.astype("category")
    held_out = np.asarray(labels.groupby(labels).cumcount() % 2 == 1)
    return cells[~held_out].copy(), pp.pseudobulk(cells[held_out].copy(), n_samples=_N_SAMPLES)
