"""Each donor's fractions over repeated samples."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, listed
from scdeconv._stats.columns import tidy_labels
from scdeconv._stats.donors import find_donors
from scdeconv._study.samples import Level, Quantity
from scdeconv.pl._canvas import INK, caption, point_style
from scdeconv.pl._cohort import QUANTITIES, estimated, split
from scdeconv.pl._colors import Palette, colors_of, type_colors
from scdeconv.pl._panels import add_color_key, name_foot, sample_colors, type_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure


def paired(
    bulk: AnnData,
    groupby: str,
    *,
    donor_key: str = "auto",
    color: str | None = None,
    cell_types: Iterable[str] | None = None,
    level: Level = "type",
    quantity: Quantity = "cells",
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    palette: Palette | None = None,
    fig: Figure | SubFigure | None = None,
) -> Figure | SubFigure:
    """Draw a line for each donor across visits or conditions, in a panel for each type. The thick line is the median.

    Parameters
    ----------
    bulk
        Deconvolved samples. Those of one donor and visit are averaged.
    groupby
        The `obs` column of visits or conditions. They are drawn in the order of its categories, or else sorted.
    donor_key
        The `obs` column of donors. `"auto"` finds it as :func:`scdeconv.tl.compare` does.
    color
        An `obs` column, such as the arm of a trial, whose groups get a colour and a median each.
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
    >>> bulk.obs["donor"], bulk.obs["week"] = list("aabbccddeeff"), [0, 4] * 6
    >>> fig = sd.pl.paired(bulk, "week")
    """
    from matplotlib.collections import LineCollection

    shares, (visit_of, visits) = estimated(bulk, quantity, groups, key, level), split(bulk, groupby)
    obs = bulk.obs.rename(columns=str).assign(**{str(groupby): visit_of.astype(str)})
    if (donors := find_donors(obs, donor_key, [str(groupby)], [str(groupby)], shares.to_numpy())) is None:
        raise InputError(f"No column seems to name donors. Set donor_key= to one of {listed(bulk.obs, 30)}.")
    donors = tidy_labels(donors)
    (group_of, group_colors), colors = sample_colors(bulk, color), type_colors(shares, colors_of(bulk, key), palette)
    placed = (donors.notna() & bulk.obs[groupby].notna()).to_numpy()
    means = shares[placed].groupby([group_of[placed], pd.factorize(donors)[0][placed], visit_of[placed]]).mean()
    if not means.index.droplevel(2).has_duplicates:
        raise InputError(
            f"No donor of {donors.name!r} has samples at two values of {groupby!r}, so there are no lines to draw. "
            "Check donor_key=, or use sd.pl.by_type."
        )
    visits = visits[: visit_of[placed].max() + 1]

    fig, drawn = type_panels(fig, shares, cell_types, visits)
    for label, ax in drawn.items():
        for group, values in means[label].dropna().groupby(level=0):
            ink = list(group_colors.values())[group] if color else colors[label]
            points = np.column_stack([values.index.get_level_values(2), values])
            lines = np.split(points, np.flatnonzero(np.diff(values.index.get_level_values(1))) + 1)
            faint = float(np.clip(2 / np.sqrt(len(lines)), 0.1, 0.6))
            ax.add_collection(LineCollection(lines, colors=ink, linewidths=0.8, alpha=faint))
            ax.scatter(*points.T, color=ink, **point_style(200 * len(points), alpha=faint))
            medians = values.groupby(level=2).median()
            ax.plot(medians.index, medians, color=ink if color else INK, linewidth=2.4, zorder=3)
        name_foot(ax, visits, visits)
    caption(fig, x=groupby, y=QUANTITIES[quantity])
    add_color_key(fig, group_colors, color)
    return fig
