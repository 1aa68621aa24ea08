"""A signature: its markers, the sources of its profiles, the search for its genes, and how its labels separate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._deconvolve.shared import mark
from scdeconv._genes import gene_symbols
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._reference.groups import encode
from scdeconv._signature import components, for_tissue, stored_colors
from scdeconv._study.samples import Level
from scdeconv.datasets import SignatureSource, find_signature
from scdeconv.pl._canvas import INK, add_legend, add_swatches, axes, check_result, point_style, set_title
from scdeconv.pl._colors import GREY, Palette, colors_of, type_colors
from scdeconv.pl._grid import draw_heatmap, grid, write_in_cell
from scdeconv.pl._rows import draw_box, type_rows
from scdeconv.tl import Separability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 60
_MOST_NUMBERED = 100
_MEASURES = {"score": "Correlation with the best profile", "margin": "Lead over the next label"}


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

    The arguments are as for :func:`signature`.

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

    The arguments are as for :func:`signature`, and the signature must have been built with `genes="anova"`.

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


def lda(result: Separability, *, palette: Palette | None = None, ax: Axes | None = None) -> Axes:
    """Draw cells or sorted samples on the first two discriminant axes. Two types have one axis, and get box plots.

    `result` is from :func:`scdeconv.tl.separability`. `palette` and `ax` are as for :func:`fractions`: give the
    reference as `palette` to have its colours.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> ax = sd.pl.lda(sd.tl.separability(cells, sd.tl.build_signature(cells)), palette=cells)
    """
    check_result(result, Separability, "sd.tl.separability")
    labels, points = result.samples["label"], result.coordinates.to_numpy()
    colors = type_colors(labels.cat.categories, palette=palette)
    if points.shape[1] == 1:
        ax, positions = type_rows(ax, list(colors))
        for (label, color), (position,) in zip(colors.items(), positions, strict=True):
            draw_box(ax, points[labels == label, 0], position, color)
    else:
        ax = axes(ax, 4.5, 4.2, legend=colors)
        ax.scatter(points[:, 0], points[:, 1], c=[colors[label] for label in labels], **point_style(len(points)))
        ax.set_ylabel("LD2")
        add_swatches(ax, colors)
    ax.set_xlabel("LD1")
    set_title(ax, f"Held-out accuracy {result.accuracy:.0%}")
    return ax


def label_scores(
    adata: AnnData,
    *,
    measure: Literal["score", "margin"] = "score",
    key: str = "cell_type",
    palette: Palette | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the scores of each label's cells, and of the unassigned ones, with a dashed line at `min_score`.

    Parameters
    ----------
    adata
        Cells that :func:`scdeconv.tl.label_cells` has labelled.
    measure
        The best correlation, or its lead over the next label.
    key
        The `key_added` of the labelling.
    palette, ax
        As for :func:`fractions`. The default colours are scanpy's for these labels.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> sd.tl.label_cells(cells, sd.tl.build_signature(cells), key_added="label")
    >>> ax = sd.pl.label_scores(cells, key="label")
    """
    check_choice("measure", measure, _MEASURES)
    if key not in adata.obs or f"{key}_{measure}" not in adata.obs:
        raise InputError(f"obs has no column '{key}_{measure}'. Run sd.tl.label_cells first, or set key=.")
    codes, labels = encode(adata.obs[key])
    known = stored_colors(adata, f"{key}_previous") | stored_colors(adata, key)
    scores, colors = adata.obs[f"{key}_{measure}"].to_numpy(), type_colors(labels, known, palette)
    rows = [(label, color, scores[codes == code]) for code, (label, color) in enumerate(colors.items())]
    rows = [row for row in (*rows, ("unassigned", GREY, scores[codes < 0])) if len(row[2])]

    ax, positions = type_rows(ax, [f"{label} ({len(values):,})" for label, _, values in rows])
    for (_, color, values), (position,) in zip(rows, positions, strict=True):
        draw_box(ax, values, position, color)
    if measure == "score" and "min_score" in adata.uns.get(key, {}):
        ax.axvline(adata.uns[key]["min_score"], color=INK, linewidth=0.8, linestyle="--")
    ax.set_xlabel(_MEASURES[measure])
    return ax
