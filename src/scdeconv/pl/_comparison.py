"""Differences in composition between groups."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from scdeconv._messages import InputError
from scdeconv.pl._canvas import FONT_SIZE, INK, set_title, short
from scdeconv.pl._colors import Palette, type_colors
from scdeconv.pl._rows import type_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = {"cell_type", "group", "reference", "log2_fold_change", "lower", "upper", "fdr"}


def comparison(
    table: pd.DataFrame, *, fdr: float = 0.05, palette: Palette | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each type's fold change with its 95% interval. Significant changes are filled.

    Parameters
    ----------
    table
        From :func:`scdeconv.tl.compare`, or some of its rows.
    fdr
        The false discovery rate under which a change is significant.
    palette
        `{label: colour}`, or an AnnData to take the colours from, such as the bulk. By default all are dark grey.
    ax
        Where to draw. By default a new figure.
    """
    if not isinstance(table, pd.DataFrame) or not _COLUMNS.issubset(table) or table.empty:
        raise InputError("This plot draws the table that sd.tl.compare returns, with at least one row.")
    (type_of, labels), (group_of, groups) = (pd.factorize(table[name].astype(str)) for name in ("cell_type", "group"))
    by_type = dict.fromkeys(labels, INK) if palette is None else type_colors(labels, palette=palette)
    colors = table["cell_type"].astype(str).map(by_type)
    ax, positions = type_rows(ax, labels, groups if len(groups) > 1 else (), row_inches=0.2)
    heights, changes = positions[type_of, group_of], table["log2_fold_change"]

    ax.axvline(0, color=INK, linewidth=0.8)
    ax.hlines(heights, table["lower"], table["upper"], colors=colors.tolist(), linewidth=2)
    faces = colors.where(table["fdr"] < fdr, "white").tolist()
    ax.scatter(changes, heights, facecolors=faces, edgecolors=colors.tolist(), s=45, linewidths=1.5, zorder=3)
    for height in heights[changes.isna()]:
        ax.text(0, height, " not tested", va="center", color="#666666", fontsize=FONT_SIZE - 1)
    ax.set_xlabel("log2 fold change, with 95% interval")
    compared = short(groups[0]) if len(groups) == 1 else "Each group"
    set_title(ax, f"{compared} against {short(table['reference'].iloc[0])}\nFilled: FDR under {fdr:g}")
    return ax
