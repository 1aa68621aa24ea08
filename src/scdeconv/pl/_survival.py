"""Kaplan-Meier curves of the patients who have little and much of each cell type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, tl
from scdeconv._grouping import Grouping
from scdeconv._messages import check_choice
from scdeconv._study.patients import load_patients
from scdeconv._study.samples import Level, Quantity
from scdeconv.pl._canvas import FONT_SIZE, add_legend, caption
from scdeconv.pl._cohort import shown_test, write_above
from scdeconv.pl._panels import type_panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure
    from matplotlib.lines import Line2D

_LOW_TO_HIGH = ("#3b76af", "#8fb8d8", "#ef8a2f", "#b3261e")


def survival(
    bulk: AnnData,
    time_key: str,
    event_key: str,
    *,
    n_groups: int = 2,
    test: bool | pd.DataFrame = True,
    event: object | None = None,
    donor_key: str | None = "auto",
    cell_types: Iterable[str] | None = None,
    level: Level = "type",
    groups: Grouping | None = None,
    quantity: Quantity = "cells",
    key: str = _slots.FRACTIONS,
    fig: Figure | SubFigure | None = None,
) -> Figure | SubFigure:
    """Draw Kaplan-Meier curves in a panel for each type, with the patients split by its share. Ticks are censored.

    Parameters
    ----------
    bulk, time_key, event_key, event, donor_key, level, groups, quantity, key
        As in :func:`scdeconv.tl.survival`.
    n_groups
        2 splits at the median, 3 into thirds and 4 into quarters.
    test
        Whether to write the hazard ratio of :func:`scdeconv.tl.survival`, which does not depend on the split. Give
        that function's table to show a model with covariates.
    cell_types
        The types to draw, at most 30. By default all, or the 30 most abundant.
    fig
        An empty figure or subfigure to draw in. By default a new one.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=40)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> bulk.obs["days"], bulk.obs["died"] = range(100, 900, 20), [1, 0] * 20
    >>> fig = sd.pl.survival(bulk, "days", "died", cell_types=["CD19+ B", "CD56+ NK"])
    """
    check_choice("n_groups", n_groups, (2, 3, 4))
    choice: dict[str, Any] = {
        "donor_key": donor_key,
        "level": level,
        "groups": groups,
        "quantity": quantity,
        "key": key,
    }
    patients, outcomes = load_patients(bulk, time_key, event_key, event, [], **choice)
    table = shown_test(test, "hazard_ratio", lambda: tl.survival(bulk, time_key, event_key, event=event, **choice))

    fig, drawn = type_panels(fig, patients.shares.dropna(axis=1, how="all"), cell_types, [])
    colors = [_LOW_TO_HIGH[k] for k in np.linspace(0, 3, n_groups).round().astype(int)]
    for label, ax in drawn.items():
        shares, curves = patients.shares[label].dropna(), {}
        cuts = shares.quantile(np.arange(1, n_groups) / n_groups)
        for group, own in shares.groupby(np.searchsorted(cuts, shares)):
            name = f"{own.min():.1%} to {own.max():.1%} ({len(own):,})"
            curves[name] = _draw_curve(ax, outcomes.loc[own.index], colors[group])
        ax.set(xlim=(0, None), ylim=(0, 1.03))
        add_legend(ax, curves, loc="lower left", fontsize=FONT_SIZE - 2)
        for row in () if table is None else table[table["cell_type"] == label].itertuples():
            write_above(ax, f"HR {row.hazard_ratio:.2f}, FDR {row.fdr:.2g}" if row.fdr >= 0 else "not tested")
    meaning = "" if table is None else f"\nHR: hazard ratio per doubling, relative to {table['relative_to'].iloc[0]}"
    caption(fig, x=f"{time_key}{meaning}", y="Share without the event")
    return fig


def _draw_curve(ax: Axes, outcomes: pd.DataFrame, color: str) -> Line2D:
    from scipy.stats import CensoredData, ecdf

    times, censored = outcomes["time"].to_numpy(), outcomes["event"].to_numpy() == 0
    curve = ecdf(CensoredData.right_censored(times, censored)).sf
    ax.plot(times[censored], curve.evaluate(times[censored]), "|", color=color, markersize=4)
    return ax.step([0, *curve.quantiles], [1, *curve.probabilities], where="post", color=color, linewidth=1.4)[0]
