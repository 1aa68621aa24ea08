"""Which genes changed in each cell type."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scdeconv._messages import InputError
from scdeconv.pl._canvas import FAINT_INK, FONT_SIZE, MOST_PANELS, caption, panels, point_style, short
from scdeconv.pl._colors import GREY, Palette, type_colors
from scdeconv.pl._comparison import name_contrasts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_COLUMNS = {"term", "group", "reference", "cell_type", "gene", "log2_fold_change", "p_value", "fdr"}


def volcano(
    table: pd.DataFrame,
    *,
    fdr: float = 0.05,
    n_genes: int = 5,
    palette: Palette | None = None,
    fig: Figure | SubFigure | None = None,
) -> Figure | SubFigure:
    """Draw each gene's p-value against its fold change, in a panel for each cell type. Significant genes have colour.

    Parameters
    ----------
    table
        From :func:`scdeconv.tl.compare_expression`, or some of its rows. Each of several contrasts gets its own panels.
        Of over 30, those with the most significant genes are drawn.
    fdr
        The false discovery rate under which a change is significant.
    n_genes
        How many significant genes to name in each panel.
    palette
        `{label: colour}`, or an AnnData to take the colours from, such as the bulk.
    fig
        An empty figure or subfigure to draw in. By default a new one.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=60)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> bulk.obs["arm"] = ["placebo", "treated"] * 30
    >>> fig = sd.pl.volcano(sd.tl.compare_expression(bulk, "arm"), palette=bulk)
    """
    if not isinstance(table, pd.DataFrame) or not _COLUMNS.issubset(table) or table.empty:
        raise InputError("This plot draws the table that sd.tl.compare_expression returns, with at least one row.")
    kinds = table.drop_duplicates(["term", "group"])
    names = dict(zip(zip(kinds["term"], kinds["group"], strict=True), name_contrasts(kinds), strict=True))
    parts = {
        (str(label), *([names[term, group]] if len(names) > 1 else [])): part
        for (term, group, label), part in table.groupby(["term", "group", "cell_type"], sort=False, observed=True)
    }
    hits = {name: (int((part["fdr"] < fdr).sum()), part["p_value"].count()) for name, part in parts.items()}
    chosen = sorted(hits, key=hits.__getitem__, reverse=True)[:MOST_PANELS]
    shown = [name for name in parts if name in chosen]
    colors = type_colors(table["cell_type"].unique(), palette=palette)

    fig, drawn = panels(fig, [", ".join(map(short, name)) for name in shown], 3.0, 2.7)
    for name, ax in zip(shown, drawn, strict=True):
        _draw(ax, parts[name].dropna(subset=["log2_fold_change", "p_value"]), fdr, n_genes, colors[name[0]])
    heading = f"{short(*names.values())}. " if len(names) == 1 else ""
    some = f". The {len(shown)} of {len(parts)} panels with the most" if len(shown) < len(parts) else ""
    caption(fig, x="log2 fold change", y="\N{MINUS SIGN}log10 p", title=f"{heading}Coloured: FDR under {fdr:g}{some}")
    return fig


def _draw(ax: Axes, genes: pd.DataFrame, fdr: float, n_named: int, color: str) -> None:
    if genes.empty:
        ax.text(0.5, 0.5, "not tested", ha="center", color=FAINT_INK, fontsize=FONT_SIZE, transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    genes = genes.sort_values("p_value")
    x, y = genes["log2_fold_change"].to_numpy(), -np.log10(genes["p_value"].to_numpy().clip(1e-300))
    hit = (genes["fdr"] < fdr).to_numpy()
    ax.scatter(x[~hit], y[~hit], color="#c4c4c4", **point_style(10 * len(x)))
    ax.scatter(x[hit], y[hit], color=color, **point_style(10 * hit.sum()))
    # The names stand in a margin on their own side, one under another, so that none hides a point or a name.
    reach, top = np.abs(x[np.isfinite(x)]).max(initial=0.1), 1.08 * max(y.max(), 3)
    named, ceiling = np.flatnonzero(hit)[:n_named], {1: top, -1: top}
    for at in named:
        side = 1 if x[at] > 0 else -1
        ceiling[side] = height = min(y[at], ceiling[side] - 0.07 * top)
        ax.annotate(
            short(genes["gene"].iloc[at]),
            (x[at], y[at]),
            (side * 1.12 * reach, height),
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=FONT_SIZE - 2,
            parse_math=False,
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (side < 0, 0.5)},
        )
    margins = [1.9 if ceiling[side] < top else 1.1 for side in (-1, 1)]
    ax.set(xlim=(-margins[0] * reach, margins[1] * reach), ylim=(0, top))
