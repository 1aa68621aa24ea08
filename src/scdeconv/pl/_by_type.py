"""Fractions by group, with an axis for each cell type."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, tl
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, listed
from scdeconv._stats.columns import as_groups
from scdeconv._study.samples import Level, Quantity
from scdeconv.pl._canvas import caption, short
from scdeconv.pl._cohort import QUANTITIES, estimated, shown_test, split, write_above
from scdeconv.pl._colors import Palette, colors_of, type_colors
from scdeconv.pl._panels import name_foot, type_panels
from scdeconv.pl._rows import draw_box

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

_MOST_WORDED = 3  # groups


def by_type(
    bulk: AnnData,
    groupby: str,
    *,
    test: bool | pd.DataFrame = True,
    cell_types: Iterable[str] | None = None,
    level: Level = "type",
    quantity: Quantity = "cells",
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    palette: Palette | None = None,
    fig: Figure | SubFigure | None = None,
) -> Figure | SubFigure:
    """Draw box plots by group in a panel for each type, so that rare types can be read beside common ones.

    A panel leaves out the groups in which its type was not estimated, such as tissues that lack it.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    groupby
        An `obs` column that splits the samples into at most 40 groups.
    test
        Whether to write above each box its FDR against the first group, from :func:`scdeconv.tl.compare`. Give that
        function's table to show another design.
    cell_types
        The types to draw, at most 30. By default all, or the 30 most abundant.
    level, quantity, groups, key, palette
        As in :func:`fractions`.
    fig
        An empty figure or subfigure to draw in. By default a new one.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=12)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> bulk.obs["arm"] = ["placebo", "treated"] * 6
    >>> fig = sd.pl.by_type(bulk, "arm")
    """
    shares, (group_of, names) = estimated(bulk, quantity, groups, key, level), split(bulk, groupby)
    colors = type_colors(shares.columns, colors_of(bulk, key), palette)
    run = partial(
        tl.compare, bulk, as_groups(bulk.obs[groupby]), level=level, groups=groups, quantity=quantity, key=key
    )
    table = shown_test(test, "log2_fold_change", run)
    rows = None if table is None else _rows_of(table, groupby)
    fig, drawn = type_panels(fig, shares, cell_types, names)
    for label, ax in drawn.items():
        values = shares[label].to_numpy()
        shown = np.unique(group_of[np.isfinite(values)])
        for position, group in enumerate(shown):
            draw_box(ax, values[group_of == group], position, colors[label], upright=True)
        name_foot(ax, [names[group] for group in shown], names)
        if rows is not None:
            fdrs = rows[rows["cell_type"] == label].set_index("group")["fdr"]
            for position, name in enumerate(names[group] for group in shown):
                if name in fdrs.index:
                    write_above(ax, _word(fdrs[name], is_short=len(names) > _MOST_WORDED), position)
    caption(fig, x=groupby + ("" if rows is None else _explain(rows, names)), y=QUANTITIES[quantity])
    return fig


def _rows_of(table: pd.DataFrame, groupby: str) -> pd.DataFrame:
    rows = table[(table["term"] == str(groupby)) & (table["reference"] != "")]
    if rows.empty:
        raise InputError(
            f"test= does not compare groups of {groupby!r}. Its terms are {listed(table['term'].unique())}."
        )
    return rows


def _word(fdr: float, *, is_short: bool) -> str:
    if is_short:
        return "\N{EN DASH}" if np.isnan(fdr) else "*" if fdr < 0.05 else ""
    return "not tested" if np.isnan(fdr) else f"{fdr:.2g}"


def _explain(rows: pd.DataFrame, names: list[str]) -> str:
    marks = "* is an FDR under 0.05" if len(names) > _MOST_WORDED else "FDR"
    relative_to = " or ".join(rows["relative_to"].dropna().unique())
    return f"\nAbove: {marks} against {short(rows['reference'].iloc[0])},\nfor the change relative to {relative_to}"
