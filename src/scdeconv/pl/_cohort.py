"""A cohort as a table of types x samples: the rows and groups that its plots show, and its heatmap."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._stats.columns import tidy_labels
from scdeconv._study.samples import Level, Quantity, load_fractions
from scdeconv.pl._canvas import MOST_NAMED, inches, name_groups, set_title
from scdeconv.pl._grid import draw_heatmap, grid
from scdeconv.pl._rows import MOST_ROWS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SDS = 3
_MOST_CLUSTERED = 10_000  # their distances take 400 MB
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


def heatmap(
    bulk: AnnData,
    groupby: str | None = None,
    *,
    z_score: bool = False,
    cluster: bool | Literal["samples", "types"] = False,
    cell_types: Iterable[str] | None = None,
    level: Level = "type",
    quantity: Quantity = "cells",
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    ax: Axes | None = None,
) -> Axes:
    """Draw cell types x samples, coloured by fraction. What was not estimated is grey.

    Parameters
    ----------
    bulk
        Deconvolved samples. Over 60 are not named.
    z_score
        Colour by standard deviations from each type's mean, so that changes in rare types show.
    cluster
        Put similar `"samples"` or `"types"` side by side, or both if true, by Ward's method. Samples stay within their
        group, which may have 10,000. They are compared on the values drawn, and types on their z-scores.
    cell_types
        The types to draw, at most 150. By default all, or the 150 most abundant.
    groupby, level, quantity, groups, key, ax
        As in :func:`fractions`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=12)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> ax = sd.pl.heatmap(bulk, z_score=True)
    """
    shares, (group_of, names) = estimated(bulk, quantity, groups, key, level), split(bulk, groupby)
    labels, note = choose_types(shares, cell_types, MOST_ROWS)
    check_choice("cluster", cluster, (False, True, "samples", "types"))
    shares, named = shares[labels], len(shares) <= MOST_NAMED
    z_scores = (shares - shares.mean()).div(shares.std(ddof=0).replace(0, 1))
    table = z_scores if z_score else shares
    parts = [part for _, part in table.groupby(group_of)]
    table = pd.concat([part.iloc[_cluster(part)] for part in parts] if cluster in (True, "samples") else parts).T
    if cluster in (True, "types"):
        table = table.iloc[_cluster(z_scores.T)]

    width = min(0.2 * len(shares), 10)
    ax = grid(ax, table if named else table.set_axis([""] * len(shares), axis=1), width / len(shares), 0.24)
    ax.set_facecolor("#d9d9d9")
    if z_score:
        draw_heatmap(ax, table, f"{QUANTITIES[quantity]}, z-score", "RdBu_r", (-_MOST_SDS, _MOST_SDS))
    else:
        draw_heatmap(ax, table, QUANTITIES[quantity], "Blues")
    if not named:
        ax.set(xticks=[], xlabel=f"{len(shares):,} samples")
    if names:
        sizes = np.bincount(group_of)
        name_groups(ax, sizes, names, upright=inches(names) > max(width, 2.5) * sizes.min() / len(shares))
    set_title(ax, note)
    return ax


def _cluster(table: pd.DataFrame) -> np.ndarray:
    """Return the order of the rows in their tree."""
    from scipy.cluster.hierarchy import leaves_list, ward

    if len(table) > _MOST_CLUSTERED:
        raise InputError(
            f"cluster= takes {_MOST_CLUSTERED:,} samples a group, and here are {len(table):,}. Draw fewer."
        )
    return leaves_list(ward(table.fillna(0).to_numpy())) if len(table) > 2 else np.arange(len(table))
