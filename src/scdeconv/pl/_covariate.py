"""Fractions against a number, such as age or a score."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, listed
from scdeconv._study.samples import Level, Quantity
from scdeconv.pl._canvas import INK, caption, point_style
from scdeconv.pl._cohort import QUANTITIES, estimated
from scdeconv.pl._colors import Palette, colors_of, type_colors
from scdeconv.pl._panels import add_color_key, sample_colors, type_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure


def covariate(
    bulk: AnnData,
    x: str,
    *,
    color: str | None = None,
    cell_types: Iterable[str] | None = None,
    level: Level = "type",
    quantity: Quantity = "cells",
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    palette: Palette | None = None,
    fig: Figure | SubFigure | None = None,
) -> Figure | SubFigure:
    """Draw each type's fraction against a column of numbers, with a least-squares line.

    The line only guides the eye. :func:`scdeconv.tl.compare` tests the slope, on log-ratios and allowing for donors.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    x
        An `obs` column of numbers. Samples that lack one are left out.
    color
        An `obs` column whose groups get a colour and a line each.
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
    >>> bulk.obs["age"] = range(20, 80, 5)
    >>> fig = sd.pl.covariate(bulk, "age")
    """
    shares, column = estimated(bulk, quantity, groups, key, level), _slots.column(bulk, x, "x")
    numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(dtype=float)
    if len(text := column[np.isnan(numbers) & column.notna()].unique()) or np.isnan(numbers).all():
        raise InputError(
            f"x= needs a column of numbers, and obs[{x!r}] holds {listed(text, 3)}. Draw groups with sd.pl.by_type."
        )
    (group_of, group_colors), colors = sample_colors(bulk, color), type_colors(shares, colors_of(bulk, key), palette)

    fig, drawn = type_panels(fig, shares, cell_types, [])
    for label, ax in drawn.items():
        values = shares[label].to_numpy()
        for group, ink in enumerate(group_colors.values() or [colors[label]]):
            mine = (group_of == group) & np.isfinite(numbers + values)
            ax.scatter(numbers[mine], values[mine], color=ink, **point_style(30 * len(values), alpha=0.7))
            if len(np.unique(numbers[mine])) > 1:
                ends = np.array([numbers[mine].min(), numbers[mine].max()])
                line = np.polynomial.Polynomial.fit(numbers[mine], values[mine], 1)
                ax.plot(ends, line(ends), color=ink if color else INK, linewidth=1.4)
    caption(fig, x=x, y=QUANTITIES[quantity])
    add_color_key(fig, group_colors, color)
    return fig
