"""Cell types on the tissue."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import product
from math import ceil
from textwrap import fill
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._spots.libraries import read_positions
from scdeconv._study.samples import Level, Quantity
from scdeconv.pl._canvas import FONT_SIZE, add_swatches, axes, inches, set_title, short
from scdeconv.pl._cohort import QUANTITIES, choose_types, estimated
from scdeconv.pl._colors import GREY, Palette, colors_of, type_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Kind = Literal["dominant", "pie", "fraction"]

_MOST_MAPS, _MOST_PIES, _MOST_VECTOR_SPOTS = 36, 20_000, 1000
_NOT_FITTED = "(not fitted)"


class _Slide(NamedTuple):
    """Spots and their picture, with the longer side of the tissue from 0 to 1."""

    rows: np.ndarray
    positions: np.ndarray
    diameter: float
    image: np.ndarray | None
    corners: np.ndarray


def spots(
    adata: AnnData,
    cell_types: str | Iterable[str] | None = None,
    *,
    kind: Kind | None = None,
    library_id: str | Iterable[str] | None = None,
    image: bool = True,
    quantity: Quantity = "cells",
    level: Level = "type",
    groups: Grouping | None = None,
    spatial_key: str = "spatial",
    key: str = _slots.FRACTIONS,
    palette: Palette | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw cell types on the tissue, with one map for each slide and each type asked for.

    Parameters
    ----------
    adata
        Deconvolved spots. Those that could not be fitted are grey.
    cell_types
        The types whose fractions to draw. By default, with `kind="fraction"`, the most abundant.
    kind
        `"dominant"`: each spot in the colour of its largest type. `"pie"`: each spot as a pie of its types.
        `"fraction"`: a map for each type, on a colour scale of its own that all slides share. By default `"fraction"`
        with `cell_types`, and `"dominant"` without.
    library_id
        The slides to draw. By default all.
    image
        Draw the tissue's picture behind the spots, if `uns["spatial"]` has one.
    spatial_key
        The `obsm` table of each spot's x and y. As in a picture, y runs downwards.
    quantity, level, groups, key, palette, ax
        As in :func:`fractions`.

    Examples
    --------
    >>> import numpy as np
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> slide = cells[:400].copy()  # one cell a spot
    >>> slide.obsm["spatial"] = np.indices((20, 20)).reshape(2, -1).T
    >>> sd.tl.deconvolve_spots(slide, sd.tl.build_signature(cells))
    >>> ax = sd.pl.spots(slide)
    >>> ax = sd.pl.spots(slide, ["CD19+ B", "Dendritic"])
    """
    from matplotlib.colors import to_rgba_array

    kind = kind or ("dominant" if cell_types is None else "fraction")
    check_choice("kind", kind, get_args(Kind))
    if cell_types is not None and kind != "fraction":
        raise InputError(f"kind={kind!r} draws every type. Leave cell_types= out, or sum types with groups=.")
    shares = estimated(adata, quantity, groups, key, level)
    slides = _find_slides(adata, library_id, spatial_key, key, image)
    if kind == "pie" and sum(len(slide.rows) for slide in slides.values()) > _MOST_PIES:
        raise InputError(f"More than {_MOST_PIES:,} pies cannot be seen. Use kind='dominant', or draw part of a slide.")
    labels, note = choose_types(shares, cell_types, _MOST_MAPS // len(slides)) if kind == "fraction" else ([""], "")
    colors = type_colors(shares.columns, colors_of(adata, key), palette)
    values, drawn = shares.to_numpy(), np.concatenate([slide.rows for slide in slides.values()])
    largest = np.where(np.isnan(values).all(axis=1), -1, np.nan_to_num(values).argmax(axis=1))
    shown = np.unique(largest[drawn]) if kind == "dominant" else np.flatnonzero((values[drawn] > 0).any(axis=0))
    legend = {} if kind == "fraction" else {label: colors[label] for label in shares.columns[shown[shown >= 0]]}
    legend |= {_NOT_FITTED: GREY} if legend and (largest[drawn] < 0).any() else {}

    ax, origins, letters = _lay_out(ax, list(slides.values()), len(labels), legend)
    for (name, label), origin in zip(product(slides, labels), origins, strict=True):
        slide = slides[name]
        if slide.image is not None:
            (left, top), (right, bottom) = slide.corners + origin
            ax.imshow(slide.image, extent=(left, right, bottom, top), alpha=0.6)
        if kind == "fraction":
            fractions = shares[label].to_numpy()
            _draw_fractions(ax, slide, origin, fractions[slide.rows], np.nanmax(fractions[drawn], initial=0.01))
        else:
            _draw_discs(ax, slide, origin, facecolors=to_rgba_array([*colors.values(), GREY])[largest[slide.rows]])
        if kind == "pie":
            _draw_pies(ax, slide, origin, np.nan_to_num(values[slide.rows]), list(colors.values()))
        title = ": ".join(short(text) for text in (name if len(slides) > 1 else "", label) if text)
        x, y = origin - slide.diameter / 2
        title = fill(title, letters, max_lines=2, placeholder="...")
        ax.text(x, y - 0.02, title, fontsize=FONT_SIZE, parse_math=False, va="bottom")
    if kind == "fraction":
        set_title(ax, ". ".join(filter(None, [QUANTITIES[quantity], note])))
    else:
        add_swatches(ax, legend, "Dominant type" if kind == "dominant" else QUANTITIES[quantity])
    return ax


def _lay_out(
    ax: Axes | None, slides: list[_Slide], n_labels: int, legend: dict[str, str]
) -> tuple[Axes, np.ndarray, int]:
    """Return axes for a grid of maps, each map's top left corner, and the letters that fit above one."""
    n_maps = len(slides) * n_labels
    n_columns = n_labels if len(slides) > 1 and 1 < n_labels <= 6 else ceil(n_maps**0.5)
    n_columns = n_maps if n_maps <= 3 else n_columns
    grid, margin = np.array([n_columns, ceil(n_maps / n_columns)]), max(slide.diameter for slide in slides)
    gaps = [0.06 if legend else 0.3, 0.18]  # without a legend, each map has a colour bar
    pitch = np.max([slide.positions.max(axis=0) for slide in slides], axis=0) + margin + gaps
    width, height = grid * pitch * max(5 / n_columns**0.5, 2)
    is_new, ax = ax is None, axes(ax, width, height + 0.3, legend=legend)
    if is_new:
        ax.figure.set_layout_engine("compressed")  # type: ignore[union-attr]
    ax.set(xlim=(-margin, grid[0] * pitch[0] - margin), ylim=(grid[1] * pitch[1] - margin - 0.14, -margin - 0.14))
    ax.set_aspect("equal")
    ax.set_axis_off()
    origins = np.column_stack(np.divmod(np.arange(n_maps), n_columns)[::-1]) * pitch
    return ax, origins, max(int(width / n_columns / inches("x")), 12)


def _find_slides(
    adata: AnnData, library_id: str | Iterable[str] | None, spatial_key: str, key: str, image: bool
) -> dict[str, _Slide]:
    positions = read_positions(adata, spatial_key)
    slide_of = get.fit(adata, key=key).get("slide", pd.Series("all", adata.obs_names)).to_numpy()
    placed = np.isfinite(positions).all(axis=1)
    known = list(pd.unique(slide_of[placed]))
    names = known if library_id is None else [library_id] if isinstance(library_id, str) else list(map(str, library_id))
    if not 0 < len(names) <= _MOST_MAPS or set(names) - set(known):
        raise InputError(f"Set library_id= to 1 to {_MOST_MAPS} of the slides with positions: {listed(known, 40)}.")
    stored = adata.uns.get("spatial", {}) if image and spatial_key == "spatial" else {}
    pictures = {name: entry for name, entry in stored.items() if isinstance(entry, Mapping)}  # CELLxGENE adds a flag
    if len(pictures) == len(known) == 1:
        pictures = dict(zip(known, pictures.values(), strict=True))
    rows = {name: np.flatnonzero(placed & (slide_of == name)) for name in names}
    return {name: _place(rows[name], positions[rows[name]], pictures.get(name, {})) for name in names}


def _place(rows: np.ndarray, positions: np.ndarray, picture: Mapping[str, Any]) -> _Slide:
    """Scale a slide to the unit square, with discs that just touch, and cut its picture to the tissue."""
    from scipy.spatial import KDTree

    low, span = positions.min(axis=0), np.ptp(positions, axis=0).max() or 1.0
    gaps = KDTree(positions, balanced_tree=False).query(positions[:: ceil(len(rows) / 2000)], k=2)[0][:, 1]
    gaps = gaps[np.isfinite(gaps) & (gaps > 0)]
    diameter, image, corners = np.median(gaps) if len(gaps) else span / 10, None, np.zeros((2, 2))
    for size in ("hires", "lowres"):  # the last will do, as it is behind the spots
        if size in picture.get("images", {}) and (zoom := picture.get("scalefactors", {}).get(f"tissue_{size}_scalef")):
            whole = np.asarray(picture["images"][size])
            box = np.array([low - diameter / 2, positions.max(axis=0) + diameter / 2]) * zoom
            (left, top), (right, bottom) = box = np.clip(np.rint(box), 0, whole.shape[1::-1]).astype(int)
            image, corners = whole[top:bottom, left:right] if left < right and top < bottom else None, box / zoom
    # Over a picture, smaller discs let it show.
    diameter *= 1 if image is None else 0.8
    return _Slide(rows, (positions - low) / span, diameter / span, image, (corners - low) / span)


def _draw_discs(ax: Axes, slide: _Slide, origin: np.ndarray, **style: Any) -> Any:
    from matplotlib import colormaps
    from matplotlib.collections import EllipseCollection

    style |= {"cmap": colormaps["viridis"].with_extremes(bad=GREY), "rasterized": len(slide.rows) > _MOST_VECTOR_SPOTS}
    place = {"units": "xy", "offsets": slide.positions + origin, "offset_transform": ax.transData}
    return ax.add_collection(EllipseCollection(slide.diameter, slide.diameter, 0, linewidths=0, **place, **style))


def _draw_fractions(ax: Axes, slide: _Slide, origin: np.ndarray, fractions: np.ndarray, highest: float) -> None:
    discs = _draw_discs(ax, slide, origin, array=fractions, clim=(0, highest))
    x, y = origin[0] + slide.positions[:, 0].max() + slide.diameter / 2 + 0.03, origin[1]
    room = ax.inset_axes((x, y, 0.035, np.clip(slide.positions[:, 1].max(), 0.1, 0.5)), transform=ax.transData)
    ax.figure.colorbar(discs, cax=room, ticks=[0, highest], format="{x:.2g}").outline.set_visible(False)
    room.tick_params(labelsize=FONT_SIZE - 1, length=0)


def _draw_pies(ax: Axes, slide: _Slide, origin: np.ndarray, shares: np.ndarray, colors: list[str]) -> None:
    from matplotlib.collections import PolyCollection

    spot, label = np.nonzero(shares)
    ends = shares.cumsum(axis=1)[spot, label]
    angles = 2 * np.pi * np.linspace(ends - shares[spot, label], ends, 20, axis=1)
    arcs = slide.diameter / 2 * np.stack([np.sin(angles), -np.cos(angles)], axis=2)
    wedges = np.pad(arcs, ((0, 0), (1, 0), (0, 0))) + (slide.positions + origin)[spot, None]
    rasterized = len(shares) > _MOST_VECTOR_SPOTS
    ax.add_collection(PolyCollection(wedges, facecolors=np.array(colors)[label], linewidths=0, rasterized=rasterized))
