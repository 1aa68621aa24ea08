"""Each sample's composition."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, check_choice
from scdeconv._study.samples import Level, Quantity
from scdeconv.pl._canvas import point_style, set_title
from scdeconv.pl._cohort import QUANTITIES, choose_types, estimated, split
from scdeconv.pl._colors import Palette, colors_of, type_colors
from scdeconv.pl._rows import MOST_ROWS, draw_box, type_rows
from scdeconv.pl._stack import stack, stack_by_tissue

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Kind = Literal["stacked", "box", "intervals"]

_ROW_INCHES = {"box": 0.2, "intervals": 0.26}


def fractions(
    bulk: AnnData,
    groupby: str | None = None,
    *,
    kind: Kind | None = None,
    quantity: Quantity = "cells",
    level: Level = "type",
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    palette: Palette | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the fractions as stacked bars, as box plots by group, or with their intervals.

    In a cohort of several tissues, each shows only its own types. Of more types than fit, the most abundant are drawn.

    Parameters
    ----------
    bulk
        Deconvolved samples. One that could not be fitted is a hatched bar, and is left out of the other kinds.
    groupby
        An `obs` column that splits the samples into at most 40 groups.
    kind
        `"stacked"`: a bar for each sample; over 60 are unnamed, and sorted by the most abundant type.
        `"box"`: the quartiles and range of each type. `"intervals"`: each sample's 90% interval, in order of size.
        By default `"box"` with `groupby`, and `"stacked"` without.
    quantity
        Shares of the `"cells"` or of the `"rna"`.
    level
        Draw each `"type"`, or each `"state"` inside the types.
    groups
        Types to sum first, as in :func:`scdeconv.get.fractions`.
    key
        The `key_added` of the deconvolution.
    palette
        `{label: colour}`, or an AnnData to take the colours from. By default those of the reference.
    ax
        Where to draw. By default a new figure.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=12)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> ax = sd.pl.fractions(bulk)
    >>> ax.figure.savefig("fractions.pdf")
    """
    kind = kind or ("stacked" if groupby is None else "box")
    check_choice("kind", kind, get_args(Kind))
    shares = estimated(bulk, quantity, groups, key, level)
    colors = type_colors(shares.columns, colors_of(bulk, key), palette)
    group_of, names = split(bulk, groupby)
    if kind == "stacked":
        if len(shares.dropna(how="all").isna().drop_duplicates()) > 1:
            tissues = get.fit(bulk, key=key)["tissue"]
            return stack_by_tissue(ax, shares, colors, tissues, group_of, names, QUANTITIES[quantity])
        return stack(ax, shares, colors, group_of, names, QUANTITIES[quantity])
    if kind == "intervals":
        table = get.fractions(bulk, quantity=quantity, groups=groups, intervals=True, level=level, key=key)
        if table["lower"].isna().all(axis=None):
            raise InputError("This result has no intervals. Use kind='box', or deconvolve bulk with method='robust'.")

    present = shares.notna().groupby(group_of).any().T
    rows = present.sum(axis=1)[shares.mean().sort_values(ascending=False).index].cumsum()
    labels, note = choose_types(shares, None, int((rows <= MOST_ROWS).sum()))
    ax, positions = type_rows(ax, labels, names, present.loc[labels].to_numpy(), row_inches=_ROW_INCHES[kind])
    for row, group in np.argwhere(np.isfinite(positions)):
        label, position = labels[row], positions[row, group]
        if kind == "box":
            draw_box(ax, shares[label].to_numpy()[group_of == group], position, colors[label])
        else:
            _draw_intervals(ax, table.xs(label, axis=1, level=1)[group_of == group], position, colors[label])
    ax.set_xlabel(QUANTITIES[quantity] + (", with 90% intervals" if kind == "intervals" else ""))
    ax.set_xlim(left=-0.01 * ax.get_xlim()[1])
    set_title(ax, note)
    return ax


def _draw_intervals(ax: Axes, table: pd.DataFrame, position: float, color: str) -> None:
    table = table.dropna(subset="estimate").sort_values("estimate", ascending=False)
    heights = position + np.linspace(-0.5, 0.5, len(table) + 2)[1:-1]
    linewidth = np.clip(12 / max(len(table), 1), 0.3, 2)
    ax.hlines(heights, table["lower"], table["upper"], color=color, alpha=0.45, linewidth=linewidth)
    ax.scatter(table["estimate"], heights, color=color, zorder=3, **point_style(400 * len(table), alpha=1))
