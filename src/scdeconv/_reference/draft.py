"""A signature before its types and genes are chosen. It is plain arrays, which are far quicker than an AnnData."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

#: A table with a row for each profile.
Columns: TypeAlias = dict[str, np.ndarray]


class State(NamedTuple):
    """The linear mean of some of a type's cells or samples, with its standard errors."""

    name: str
    n_cells: int
    total: float
    rna_content: float
    values: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Draft:
    """Profiles x all genes. `obs` and `uns` have a signature's fields, and `values` are on its scale."""

    obs: Columns
    var: pd.DataFrame
    uns: dict[str, Any]
    statistic: str
    values: np.ndarray
    #: The linear profiles that tell a lineage: of cells, their means whatever the statistic.
    mean: np.ndarray
    #: Linear standard errors, and those by which markers are ranked. Medians of cells have zeros.
    errors: np.ndarray
    marker_errors: np.ndarray
    #: For each profile, its states if it has any, and some of the rows behind it if genes are chosen by ANOVA.
    states: list[list[State]]
    replicates: list[Any]

    def rows_by_tissue(self, kept: np.ndarray | bool = True) -> dict[str, np.ndarray]:
        """Return each tissue's profiles among those `kept`."""
        tissues = self.obs["tissue"]
        rows = {tissue: np.flatnonzero(kept & (tissues == tissue)) for tissue in dict.fromkeys(tissues)}
        return {tissue: own for tissue, own in rows.items() if len(own)}


def profile_names(obs: Columns) -> np.ndarray:
    """Name profiles for a message, with their tissues where there are several."""
    return obs["cell_type"] if len(set(obs["tissue"])) == 1 else obs["tissue"] + ": " + obs["cell_type"]
