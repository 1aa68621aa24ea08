"""A signature: its markers, where its profiles came from, and the search for its genes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scdeconv._deconvolve.shared import mark
from scdeconv._genes import gene_symbols
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._signature import components, for_tissue
from scdeconv._study.samples import Level
from scdeconv.datasets import SignatureSource, find_signature
from scdeconv.pl._canvas import add_legend, axes, set_title
from scdeconv.pl._colors import Palette, colors_of, type_colors
from scdeconv.pl._grid import draw_heatmap, grid, write_in_cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 60
_MOST_NUMBERED = 100


def signature(
    signature: SignatureSource,
    *,
    tissue: str | None = None,
    level: Level = "type",
    n_genes: int | None = None,
    palette: Palette | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each type's best markers, with every gene as a share of its highest value.

    Parameters
    ----------
    signature
        A signature, an AnnData that holds one, a genes x types DataFrame, a path, or a name from the catalogue.
    tissue
        The tissue to draw, where the signature has several.
    level
        A row for each `"type"`, or for each `"state"` in its type's colour.
    n_genes
        The markers for each type, up to 20. By default as many as make about 60 columns, and at most 8.
    palette, ax
        As for :func:`fractions`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> ax = sd.pl.signature(sd.tl.build_signature(cells), n_genes=4)
    """
    check_choice("level", level, ("type", "state"))
    whole = find_signature(signature)
    profiles = components(for_tissue(whole, tissue), states=level == "state")
    n_genes = int(np.clip(_COLUMNS // profiles.n_obs, 1, 8)) if n_genes is None else n_genes
    if n_genes < 1 or profiles.n_obs < 2:
        raise InputError("Markers need two cell types or more, and n_genes= of 1 or more.")
    best = [np.argsort(-row, kind="stable")[: min(n_genes, np.count_nonzero(row))] for row in mark(profiles)]
    genes = pd.unique(np.concatenate(best))
    values = profiles.X[:, genes]
    colors = type_colors(profiles.obs["cell_type"], colors_of(whole), palette)
    table = pd.DataFrame(values / values.max(axis=0), profiles.obs["state"], gene_symbols(profiles.var)[genes])

    ax = grid(ax, table, cell_inches=0.16)
    draw_heatmap(ax, table, "Relative expression", "Blues")
    ax.barh(range(len(table)), 0.8, 0.9, left=-1.5, color=[colors[label] for label in profiles.obs["cell_type"]])
    ax.set_xlim(left=-1.6)
    return ax


def sources(signature: SignatureSource, *, palette: Palette | None = None, ax: Axes | None = None) -> Axes:
    """Draw which profiles are a tissue's own (filled), borrowed (outlined) or absent, and their numbers of cells.

    Parameters
    ----------
    signature
        A signature, an AnnData that holds one, a path, or a name from the catalogue.
    palette, ax
        As for :func:`fractions`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> ax = sd.pl.sources(sd.tl.build_signature(cells))
    """
    profiles = find_signature(signature)
    obs = profiles.obs.astype(dict.fromkeys(("cell_type", "tissue", "source"), str))
    colors = type_colors(obs["cell_type"], colors_of(profiles), palette)
    layout = pd.DataFrame(index=list(colors), columns=obs["tissue"].unique())
    rows, columns = layout.index.get_indexer(obs["cell_type"]), layout.columns.get_indexer(obs["tissue"])
    edges, borrowed = obs["cell_type"].map(colors), obs["source"] != obs["tissue"]
    faces = edges.mask(borrowed, "white")

    ax = grid(ax, layout, cell_inches=0.6)
    ax.bar(columns, 0.8, 0.9, bottom=rows - 0.4, color=faces.tolist(), edgecolor=edges.tolist(), linewidth=1.2)
    for row, column, n_cells, face in zip(rows, columns, obs["n_cells"], faces, strict=True):
        write_in_cell(ax, row, column, f"{n_cells:,}" if n_cells and len(layout) <= _MOST_NUMBERED else "", face)
    lent = f"\nOutlined: borrowed from {listed(obs['source'][borrowed].unique(), 2)}" if borrowed.any() else ""
    set_title(ax, f"Cells or samples in each profile{lent}")
    return ax


def condition_curve(signature: SignatureSource, *, ax: Axes | None = None) -> Axes:
    """Draw the condition number against the number of genes, with a dot on each tissue's choice.

    Parameters
    ----------
    signature
        A signature that was built with `genes="anova"`, an AnnData that holds one, or a path.
    ax
        Where to draw. By default a new figure.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> ax = sd.pl.condition_curve(sd.tl.build_signature(cells, genes="anova"))
    """
    from matplotlib.ticker import LogFormatter

    curves = find_signature(signature).uns.get("condition_curve")
    if curves is None:
        raise InputError("This signature has no condition-number curve. Build it with genes='anova'.")
    colors = type_colors(curves["tissue"].unique())
    ax, lines = axes(ax, 5, 3.5, legend=colors if len(colors) > 1 else ()), {}
    for tissue, color in colors.items():
        curve = curves[curves["tissue"] == tissue]
        (lines[tissue],) = ax.plot(curve["n_genes"], curve["condition_number"], color=color, linewidth=1.4)
        chosen = curve[curve["chosen"]].iloc[0]
        ax.scatter(chosen["n_genes"], chosen["condition_number"], color=color, edgecolors="white", s=60, zorder=3)
    ax.set(xscale="log", yscale="log", xlabel="Genes, in order of F", ylabel="Condition number")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))
    if len(lines) > 1:
        add_legend(ax, lines)
    else:
        set_title(ax, f"Least at {chosen['n_genes']:,} genes: {chosen['condition_number']:.3g}")
    return ax
