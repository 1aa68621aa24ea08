"""Which fractions, types and groups of samples a plot of a cohort shows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, listed
from scdeconv._stats.columns import tidy_labels
from scdeconv._study.samples import Level, Quantity, load_fractions

QUANTITIES = {"cells": "Fraction of cells", "rna": "Share of RNA"}
NO_GROUP = "(missing)"
_MOST_GROUPS = 40


def estimated(
    bulk: AnnData, quantity: Quantity, groups: Grouping | None, key: str, level: Level = "type"
) -> pd.DataFrame:
    """Return the fractions of the types that were estimated in any sample."""
    shares = load_fractions(bulk, key, quantity, level, groups).dropna(axis=1, how="all")
    if shares.empty:
        raise InputError("No sample has fractions to draw. sd.get.fit(bulk) says why.")
    return shares


def choose_types(shares: pd.DataFrame, cell_types: Iterable[str] | None, most: int) -> tuple[list[str], str]:
    """Return the types asked for, or else the most abundant in their own order, with a note if that is not all."""
    if cell_types is None:
        labels = list(shares.columns[shares.columns.isin(shares.mean().nlargest(most).index)])
        return labels, f"The {most} most abundant of {shares.shape[1]} types" if most < shares.shape[1] else ""
    labels = [cell_types] if isinstance(cell_types, str) else list(dict.fromkeys(map(str, cell_types)))
    if absent := [label for label in labels if label not in shares]:
        raise InputError(f"There are no fractions of {listed(absent)}. Set cell_types= from {listed(shares, 40)}.")
    if not 0 < len(labels) <= most:
        raise InputError(f"cell_types= names {len(labels)} types. Give 1 to {most}.")
    return labels, ""


def split(bulk: AnnData, column: str | None, argument: str = "groupby") -> tuple[np.ndarray, list[str]]:
    """Return each sample's group, and the groups' names."""
    if column is None:
        return np.zeros(bulk.n_obs, dtype=int), []
    labels = tidy_labels(_slots.column(bulk, column, argument))
    codes, names = labels.cat.codes.to_numpy(dtype=int), labels.cat.categories
    used, codes = np.unique(np.where(codes < 0, len(names), codes), return_inverse=True)
    if len(used) > _MOST_GROUPS:
        raise InputError(
            f"obs[{column!r}] has {len(used):,} values. Set {argument}= to a column of at most {_MOST_GROUPS}, or draw "
            "numbers with sd.pl.covariate."
        )
    return codes, [[*names, NO_GROUP][code] for code in used]
