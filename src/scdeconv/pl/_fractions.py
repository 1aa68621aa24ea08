"""Each sample's composition."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, check_choice
from scdeconv._study.samples import Level, Quantity
from scdeconv.pl._canvas import (
    FONT_SIZE,
    MOST_IN_LEGEND,
    MOST_NAMED,
    add_legend,
    axes,
    inches,
    name_groups,
    name_ticks,
    point_style,
    set_title,
)
from scdeconv.pl._cohort import QUANTITIES, choose_types, estimated, split
from scdeconv.pl._colors import GREY, Palette, colors_of, type_colors, without_repeats
from scdeconv.pl._rows import MOST_ROWS, draw_box, type_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Kind = Literal["stacked", "box", "intervals"]
_ROW_INCHES = {"box": 0.2, "intervals": 0.26}
_OTHERS = "#e2e2e2"
_TISSUE_INCHES, _LINE_INCHES, _LEGEND_COLUMNS = 1.4, 0.14, 3
_COMPACT = {"fontsize": FONT_SIZE - 1.5, "labelspacing": 0.3, "borderpad": 0}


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
            ax = _stack_by_tissue(ax, shares, colors, get.fit(bulk, key=key)["tissue"], group_of, names)
            ax.set_xlabel(QUANTITIES[quantity])
        else:
            ax = _stack(ax, shares, colors, group_of, names)
            ax.set_ylabel(QUANTITIES[quantity])
        return ax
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


def _stack(ax: Axes | None, shares: pd.DataFrame, colors: dict, group_of: np.ndarray, names: list[str]) -> Axes:
    """Draw an upright bar for each sample, group by group."""
    named = len(shares) <= MOST_NAMED
    shares = _pool_rare(shares.iloc[_order(shares, group_of, named)], MOST_IN_LEGEND - 1)
    width = float(np.clip(0.2 * len(shares), min(1 + len(names) / 2, 10), 10))
    upright = named and inches(shares.index) > width / len(shares)
    crowded = inches(names) > width * np.bincount(group_of).min() / len(shares)
    ax = axes(ax, width + 1, 3.6 + upright * inches(shares.index) + crowded * inches(names), legend=shares.columns)

    edges = np.arange(len(shares) + 1) - 0.5
    bands = _draw_bands(ax.fill_between, edges, shares, colors)
    if named:
        ax.vlines(edges, 0, 1, color="white", linewidth=1.5)
        name_ticks(ax.xaxis, shares.index, rotation=90 * upright)
    else:
        ax.set(xticks=[], xlabel=f"{len(shares):,} samples")
    if names:
        name_groups(ax, np.bincount(group_of), names, upright=crowded)
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, 1))
    add_legend(ax, dict(reversed(bands.items())))
    return ax


def _stack_by_tissue(
    ax: Axes | None, shares: pd.DataFrame, colors: dict, tissue_of: pd.Series, group_of: np.ndarray, names: list[str]
) -> Axes:
    """Draw a block of level bars for each tissue, with a legend of its own types beside it."""
    tissues = list(tissue_of.unique())
    block_inches = min(max(_TISSUE_INCHES, 0.16 * min(tissue_of.value_counts().max(), 14)), 16 / len(tissues))
    n_lines = max(int(0.9 * block_inches / _LINE_INCHES), 1)
    blocks = {}
    for tissue in tissues:
        mine = (tissue_of == tissue).to_numpy()
        own, named = shares[mine].dropna(axis=1, how="all"), block_inches / mine.sum() > 0.11
        order = _order(own, group_of[mine], named)
        blocks[tissue] = _pool_rare(own.iloc[order], _LEGEND_COLUMNS * n_lines - 1), group_of[mine][order], named
    legend_inches = max(
        ceil((own.shape[1] + 1) / n_lines) * (0.85 * inches(own.columns) + 0.3) for own, _, _ in blocks.values()
    )
    width = 5 + inches(tissues) + max(inches(shares.index), inches(names)) + legend_inches
    ax = axes(ax, width, 0.8 + block_inches * len(tissues))

    ticks: list[tuple[str, float]] = []
    for top, (own, groups, named) in enumerate(blocks.values()):
        edges = np.linspace(top + 0.05, top + 0.95, len(own) + 1)
        middles, bands = (edges[1:] + edges[:-1]) / 2, _draw_bands(ax.fill_betweenx, edges, own, colors)
        ax.hlines(edges if named else edges[1:-1][np.diff(groups) > 0], 0, 1, color="white", linewidth=1)
        if names and set(names) != set(tissues):
            ticks += [(names[group], middles[groups == group].mean()) for group in np.unique(groups)]
        elif named:
            ticks += zip(own.index, middles, strict=True)
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, top + 0.05), "bbox_transform": ax.transData}
        legend = add_legend(ax, bands, None, ncols=ceil(len(bands) / n_lines), **_COMPACT, **place)
        ax.legend_ = None  # Axes hold one legend, and any number of other artists
        ax.add_artist(legend).set_clip_on(False)
    ax.yaxis.remove_overlapping_locs = False
    name_ticks(ax.yaxis, tissues, np.arange(len(tissues)) + 0.5, fontweight="bold")
    name_ticks(ax.yaxis, [name for name, _ in ticks], [at for _, at in ticks], room=0.13, minor=True)
    ax.tick_params(axis="y", which="both", length=0)
    ax.tick_params(axis="y", which="major", pad=72 * inches(name for name, _ in ticks) + 10)
    ax.spines["left"].set_visible(False)
    ax.set(xlim=(0, 1), ylim=(len(tissues), 0))
    return ax


def _order(shares: pd.DataFrame, group_of: np.ndarray, named: bool) -> np.ndarray:
    """Order samples by group, and unnamed ones within it by the most abundant type."""
    within = np.arange(len(shares)) if named or shares.empty else -shares[shares.sum().idxmax()].to_numpy()
    return np.lexsort((within, group_of))


def _pool_rare(shares: pd.DataFrame, most: int) -> pd.DataFrame:
    if shares.shape[1] <= most:
        return shares
    labels, _ = choose_types(shares, None, most - 1)
    rare = shares.drop(columns=labels)
    return pd.concat([shares[labels], rare.sum(axis=1).rename(f"({rare.shape[1]} other types)")], axis=1)


def _draw_bands(fill: Callable, edges: np.ndarray, shares: pd.DataFrame, colors: dict[str, str]) -> dict[str, Any]:
    """Draw one outline for each type, and not a bar for each value, which keeps thousands of samples quick."""
    steps, sizes, bands = np.repeat(edges, 2)[1:-1], np.repeat(shares.fillna(0).to_numpy(), 2, axis=0), {}
    colors = without_repeats({label: colors.get(label, _OTHERS) for label in shares})
    for label, end, size in zip(shares, sizes.cumsum(axis=1).T, sizes.T, strict=True):
        bands[label] = fill(steps, end - size, end, color=colors[label], linewidth=0, antialiased=False)
    if (failed := ~sizes.any(axis=1)).any():
        bands["(not fitted)"] = fill(steps, 1, where=failed, facecolor="white", edgecolor=GREY, hatch="////")
    return bands
