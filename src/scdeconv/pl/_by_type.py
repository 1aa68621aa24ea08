"""Plots of a cohort with a panel for each cell type: by group, over visits, against a number, and of survival."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, tl
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, check_choice, listed, logger, silenced
from scdeconv._signature import stored_colors
from scdeconv._stats.columns import as_groups, tidy_labels
from scdeconv._stats.donors import find_donors
from scdeconv._study.samples import Level, Quantity, load_patients
from scdeconv.pl import _canvas as canvas
from scdeconv.pl._canvas import FAINT_INK, FONT_SIZE, INK
from scdeconv.pl._cohort import NO_GROUP, QUANTITIES, choose_types, estimated, split
from scdeconv.pl._colors import GREY, Palette, colors_of, type_colors
from scdeconv.pl._rows import draw_box

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure
    from matplotlib.lines import Line2D

_MOST_WORDED = 3  # groups
_LOW_TO_HIGH = ("#3b76af", "#8fb8d8", "#ef8a2f", "#b3261e")


def by_type(
    bulk: AnnData,
    groupby: str,
    *,
    test: bool | pd.DataFrame = True,
    cell_types: Iterable[str] | None = None,
    level: Level = "type",
    quantity: Quantity = "cells",
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    palette: Palette | None = None,
    fig: Figure | SubFigure | None = None,
) -> Figure | SubFigure:
    """Draw box plots by group in a panel for each type, so that rare types can be read beside common ones.

    A panel leaves out the groups in which its type was not estimated, such as tissues that lack it.

    Parameters
    ----------
    test
        Whether to write above each box its FDR against the first group, from :func:`scdeconv.tl.compare`. Give that
        function's table to show another design.
    cell_types
        The types to draw, at most 30. By default all, or the 30 most abundant.
    bulk, groupby, level, quantity, groups, key, palette
        As in :func:`fractions`.
    fig
        An empty figure or subfigure to draw in. By default a new one.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=12)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> bulk.obs["arm"] = ["placebo", "treated"] * 6
    >>> fig = sd.pl.by_type(bulk, "arm")
    """
    shares, (group_of, names) = estimated(bulk, quantity, groups, key, level), split(bulk, groupby)
    colors = type_colors(shares.columns, colors_of(bulk, key), palette)
    tested, choice = as_groups(bulk.obs[groupby]), {"level": level, "groups": groups, "quantity": quantity, "key": key}
    table = _shown_test(test, "log2_fold_change", partial(tl.compare, bulk, tested), choice)
    fdrs, legend = ({}, "") if table is None else _word_fdrs(table, groupby, has_room=len(names) <= _MOST_WORDED)
    fig, drawn = _type_panels(fig, shares, cell_types, names, x=f"{groupby}{legend}", y=QUANTITIES[quantity])
    for label, ax in drawn.items():
        values = shares[label].to_numpy()
        shown = np.unique(group_of[np.isfinite(values)])
        for position, group in enumerate(shown):
            draw_box(ax, values[group_of == group], position, colors[label], upright=True)
            if (label, names[group]) in fdrs:
                _write_above(ax, fdrs[label, names[group]], position)
        _name_foot(ax, [names[group] for group in shown], names)
    return fig


def _word_fdrs(table: pd.DataFrame, groupby: str, *, has_room: bool) -> tuple[dict[tuple[str, str], str], str]:
    """Return what to write above each type and group, and the lines that explain it."""
    rows = table[(table["term"] == str(groupby)) & (table["reference"] != "")]
    if rows.empty:
        raise InputError(f"test= does not compare groups of {groupby!r}, but {listed(table['term'].unique())}.")
    fdrs = rows.set_index(["cell_type", "group"])["fdr"]
    words = fdrs.map("{:.2g}".format if has_room else lambda fdr: "*" if fdr < 0.05 else "")
    words = words.where(fdrs.notna(), "not tested" if has_room else "\N{EN DASH}")
    marks, reference = "FDR" if has_room else "* is an FDR under 0.05", canvas.short(rows["reference"].iloc[0])
    relative_to = " or ".join(rows["relative_to"].dropna().unique())
    return words.to_dict(), f"\nAbove: {marks} against {reference},\nfor the change relative to {relative_to}"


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
    cell_types, level, quantity, groups, key, palette, fig
        As in :func:`by_type`.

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
    (group_of, group_colors), colors = _sample_colors(bulk, color), type_colors(shares, colors_of(bulk, key), palette)
    placed = (donors.notna() & tidy_labels(bulk.obs[groupby]).notna()).to_numpy()
    means = shares[placed].groupby([group_of[placed], pd.factorize(donors)[0][placed], visit_of[placed]]).mean()
    if not means.index.droplevel(2).has_duplicates:
        raise InputError(
            f"No donor of {donors.name!r} has samples at two values of {groupby!r}, so there are no lines to draw. "
            "Check donor_key=, or use sd.pl.by_type."
        )
    visits = visits[: visit_of[placed].max() + 1]

    fig, drawn = _type_panels(fig, shares, cell_types, visits, x=groupby, y=QUANTITIES[quantity])
    for label, ax in drawn.items():
        for group, values in means[label].dropna().groupby(level=0):
            ink = list(group_colors.values())[group] if color else colors[label]
            points = np.column_stack([values.index.get_level_values(2), values])
            lines = np.split(points, np.flatnonzero(np.diff(values.index.get_level_values(1))) + 1)
            faint = float(np.clip(2 / np.sqrt(len(lines)), 0.1, 0.6))
            ax.add_collection(LineCollection(lines, colors=ink, linewidths=0.8, alpha=faint))
            ax.scatter(*points.T, color=ink, **canvas.point_style(200 * len(points), alpha=faint))
            medians = values.groupby(level=2).median()
            ax.plot(medians.index, medians, color=ink if color else INK, linewidth=2.4, zorder=3)
        _name_foot(ax, visits, visits)
    if group_colors:
        canvas.add_swatches(fig, group_colors, color, loc="outside right upper")
    return fig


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
    x
        An `obs` column of numbers. Samples that lack one are left out.
    color
        An `obs` column whose groups get a colour and a line each.
    bulk, cell_types, level, quantity, groups, key, palette, fig
        As in :func:`by_type`.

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
    (group_of, group_colors), colors = _sample_colors(bulk, color), type_colors(shares, colors_of(bulk, key), palette)

    fig, drawn = _type_panels(fig, shares, cell_types, [], x=x, y=QUANTITIES[quantity])
    for label, ax in drawn.items():
        values = shares[label].to_numpy()
        for group, ink in enumerate(group_colors.values() or [colors[label]]):
            mine = (group_of == group) & np.isfinite(numbers + values)
            ax.scatter(numbers[mine], values[mine], color=ink, **canvas.point_style(30 * len(values), alpha=0.7))
            if len(np.unique(numbers[mine])) > 1:
                ends = np.array([numbers[mine].min(), numbers[mine].max()])
                line = np.polynomial.Polynomial.fit(numbers[mine], values[mine], 1)
                ax.plot(ends, line(ends), color=ink if color else INK, linewidth=1.4)
    if group_colors:
        canvas.add_swatches(fig, group_colors, color, loc="outside right upper")
    return fig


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
    cell_types, fig
        As in :func:`by_type`.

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
    choice = {"donor_key": donor_key, "level": level, "groups": groups, "quantity": quantity, "key": key}
    patients, outcomes = load_patients(bulk, time_key, event_key, event, [], **choice)
    table = _shown_test(test, "hazard_ratio", partial(tl.survival, bulk, time_key, event_key, event=event), choice)
    meaning = "" if table is None else f"\nHR: hazard ratio per doubling, relative to {table['relative_to'].iloc[0]}"

    known = patients.shares.dropna(axis=1, how="all")
    fig, drawn = _type_panels(fig, known, cell_types, [], x=f"{time_key}{meaning}", y="Share without the event")
    colors = [_LOW_TO_HIGH[k] for k in np.linspace(0, 3, n_groups).round().astype(int)]
    for label, ax in drawn.items():
        shares, curves = patients.shares[label].dropna(), {}
        cuts = shares.quantile(np.arange(1, n_groups) / n_groups)
        for group, own in shares.groupby(np.searchsorted(cuts, shares)):
            name = f"{own.min():.1%} to {own.max():.1%} ({len(own):,})"
            curves[name] = _draw_curve(ax, outcomes.loc[own.index], colors[group])
        ax.set(xlim=(0, None), ylim=(0, 1.03))
        canvas.add_legend(ax, curves, loc="lower left", fontsize=FONT_SIZE - 2)
        for row in () if table is None else table[table["cell_type"] == label].itertuples():
            _write_above(ax, f"HR {row.hazard_ratio:.2f}, FDR {row.fdr:.2g}" if row.fdr >= 0 else "not tested")
    return fig


def _draw_curve(ax: Axes, outcomes: pd.DataFrame, color: str) -> Line2D:
    from scipy.stats import CensoredData, ecdf

    times, censored = outcomes["time"].to_numpy(), outcomes["event"].to_numpy() == 0
    curve = ecdf(CensoredData.right_censored(times, censored)).sf
    ax.plot(times[censored], curve.evaluate(times[censored]), "|", color=color, markersize=4)
    return ax.step([0, *curve.quantiles], [1, *curve.probabilities], where="post", color=color, linewidth=1.4)[0]


def _shown_test(test: bool | pd.DataFrame, effect: str, run: Callable[..., Any], choice: dict) -> pd.DataFrame | None:
    """Read `test=`: a table that has the column `effect`, or whether to `run` the test. A plot needs no test."""
    if isinstance(test, pd.DataFrame):
        if not {"cell_type", effect, "fdr", "relative_to"} <= set(test) or test.empty:
            raise InputError(f"test= takes True, False, or the table of a test that gives {effect!r}.")
        return test
    try:
        with silenced():
            return run(**choice) if test else None
    except InputError as error:
        logger.info(f"No test is shown. {error}")
        return None


def _write_above(ax: Axes, text: str, x: float | None = None) -> None:
    """Write a test's result between a panel and its title: in the middle, or above `x`."""
    at, place = (0.5, ax.transAxes) if x is None else (x, ax.get_xaxis_transform())
    ax.text(at, 1.01, text, transform=place, ha="center", va="bottom", color=FAINT_INK, size=FONT_SIZE - 1)
    ax.set_title(ax.get_title(), pad=16, parse_math=False, fontsize=FONT_SIZE + 1)


def _sample_colors(bulk: AnnData, color: str | None) -> tuple[np.ndarray, dict[str, str]]:
    """Return each sample's group under `color`, and the groups' colours."""
    group_of, names = split(bulk, color, "color")
    return group_of, type_colors(names, {NO_GROUP: GREY} | (stored_colors(bulk, color) if color else {}))


def _type_panels(
    fig: Figure | SubFigure | None, shares: pd.DataFrame, chosen: Iterable[str] | None, names: list[str], x: str, y: str
) -> tuple[Figure | SubFigure, dict[str, Axes]]:
    """Return a panel for each type, with room for the groups' `names` along its foot, and label their axes."""
    labels, note = choose_types(shares, chosen, canvas.MOST_PANELS)
    width = _width(names)
    height = 2.1 + _upright(names, width) * canvas.inches(names)
    fig, drawn = canvas.panels(fig, [canvas.short(label) for label in labels], width, height)
    canvas.caption(fig, x=x, y=y, title=note)
    return fig, dict(zip(labels, drawn, strict=True))


def _name_foot(ax: Axes, shown: list[str], names: list[str]) -> None:
    """Name a panel's groups, which are some of all the `names`."""
    width, margin = _width(names), 0.6 + max(min(len(names), 4) - len(shown), 0) / 2
    canvas.name_ticks(ax.xaxis, shown, room=(width - 0.7) / len(shown), rotation=90 * _upright(shown, width))
    ax.set_xlim(-margin, len(shown) - 1 + margin)


def _width(names: list[str]) -> float:
    return float(np.clip(0.7 + 0.3 * len(names), 2.4, 3.6))


def _upright(names: list[str], width: float) -> bool:
    return len(names) > 1 and canvas.inches(names) * len(names) > width - 0.8
