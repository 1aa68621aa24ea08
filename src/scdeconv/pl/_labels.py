"""How well a reference's labels can be told apart."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from anndata import AnnData

from scdeconv._messages import InputError, check_choice
from scdeconv._reference.groups import encode
from scdeconv._signature import stored_colors
from scdeconv.pl._canvas import INK, add_swatches, axes, check_result, point_style, set_title
from scdeconv.pl._colors import GREY, Palette, type_colors
from scdeconv.pl._rows import draw_box, type_rows
from scdeconv.tl import Separability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURES = {"score": "Correlation with the best profile", "margin": "Lead over the next label"}


def lda(result: Separability, *, palette: Palette | None = None, ax: Axes | None = None) -> Axes:
    """Draw cells or sorted samples on the first two discriminant axes. Two types have one axis, and get box plots.

    Parameters
    ----------
    result
        From :func:`scdeconv.tl.separability`.
    palette
        `{label: colour}`, or an AnnData to take the colours from, such as the reference.
    ax
        Where to draw. By default a new figure.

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
    palette
        `{label: colour}`, or an AnnData to take the colours from. By default scanpy's for these labels.
    ax
        Where to draw. By default a new figure.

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
