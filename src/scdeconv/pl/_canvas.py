"""Axes, names and legends that every plot shares. Users' text is drawn as it is, never as mathtext."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from textwrap import wrap
from typing import TYPE_CHECKING, Any

import numpy as np

from scdeconv._messages import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure, SubFigure
    from matplotlib.legend import Legend

INK = "#333333"
FAINT_INK = "#666666"
FONT_SIZE = 9
MOST_INCHES = 18
MOST_IN_LEGEND = 32
MOST_PANELS = 30
MOST_NAMED = 60
_SMALLEST_FONT = 5.5
_LONGEST_NAME = 44
_LEGEND_ROWS = 16
_PANEL_COLUMNS = 5
_LETTER_INCHES = 0.07


def axes(ax: Axes | None, width: float, height: float, *, legend: Iterable[object] = ()) -> Axes:
    """Return the user's axes, or new ones of this size in inches plus room for a legend."""
    if ax is None:
        names = list(legend)[:MOST_IN_LEGEND]
        width += ceil(len(names) / _LEGEND_ROWS) * (inches(names) + 0.6)
        ax = _figure(width, max(height, 0.8 + 0.2 * min(len(names), _LEGEND_ROWS))).subplots()
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(which="both", labelsize=FONT_SIZE)
    return ax


def panels(
    fig: Figure | SubFigure | None, titles: Sequence[str], width: float, height: float
) -> tuple[Figure | SubFigure, list[Axes]]:
    """Return the user's figure or a new one, and in it a titled panel of this size for each title."""
    n_rows = ceil(len(titles) / max(min(_PANEL_COLUMNS, MOST_INCHES // width), 2))
    n_columns = ceil(len(titles) / n_rows)
    fig = fig or _figure(max(width * n_columns + 0.4, 4), height * n_rows + 0.5)
    grid = fig.add_gridspec(n_rows, n_columns)
    drawn = [axes(fig.add_subplot(grid[at]), width, height) for at in range(len(titles))]
    for ax, title in zip(drawn, titles, strict=True):
        set_title(ax, "\n".join(wrap(title, int((width - 0.4) / _LETTER_INCHES / 1.1))))
    return fig, drawn


def caption(fig: Figure | SubFigure, *, x: str = "", y: str = "", title: str = "") -> None:
    """Write the axis labels and the title that all panels share."""
    for write, text in ((fig.supxlabel, x), (fig.supylabel, y), (fig.suptitle, title)):
        if text:
            write(text, fontsize=FONT_SIZE + 1, parse_math=False)


def _figure(width: float, height: float) -> Figure:
    from matplotlib import pyplot as plt

    return plt.figure(figsize=(min(width, MOST_INCHES), min(height, MOST_INCHES)), layout="constrained")


def short(name: object) -> str:
    """Cut a long name in the middle, since names tend to differ at their ends."""
    text, half = str(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[1 - half :]}"


def inches(names: Iterable[object]) -> float:
    """Return about how long the longest name is."""
    return _LETTER_INCHES * max((len(short(name)) for name in names), default=0)


def name_ticks(axis: Axis, names: Sequence[Any], positions: Any = None, *, room: float = 1, **style: Any) -> None:
    """Name the positions, by default 0, 1, 2 and so on.

    With under a line of `room` for each, in inches, the names get smaller, and then only some are written.
    """
    positions = np.arange(len(names)) if positions is None else np.asarray(positions)
    fitting = 72 * room / 1.25
    step = ceil(_SMALLEST_FONT / fitting)
    size = min(step * fitting, FONT_SIZE)
    axis.set_ticks(positions[::step], [short(name) for name in names][::step], parse_math=False, fontsize=size, **style)


def name_groups(ax: Axes, sizes: np.ndarray, names: list[str], *, upright: Any) -> None:
    """Part runs of samples of these sizes, and name them above the plot."""
    ends = np.cumsum(sizes) - 0.5
    for end in ends[:-1]:
        ax.axvline(end, color="white", linewidth=5 if sizes.sum() <= MOST_NAMED else 2)
    top = ax.secondary_xaxis("top")
    name_ticks(top.xaxis, names, ends - sizes / 2, rotation=90 * upright)
    top.tick_params(length=0)
    top.spines["top"].set_visible(False)


def set_title(ax: Axes, text: str) -> None:
    """Put a line above the plot."""
    ax.set_title(text, parse_math=False, fontsize=FONT_SIZE + 1)


def add_legend(on: Any, handles: Mapping[str, Any], title: str | None = None, **place: Any) -> Legend:
    """Put a legend to the right of some axes, or elsewhere on them or on a figure. A long one counts its last names."""
    from matplotlib.patches import Patch

    entries = [(short(name), handle) for name, handle in handles.items()]
    if len(entries) > MOST_IN_LEGEND:
        entries[MOST_IN_LEGEND - 1 :] = [(f"and {len(entries) - MOST_IN_LEGEND + 1} more", Patch(visible=False))]
    place = place or {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "ncols": ceil(len(entries) / _LEGEND_ROWS)}
    legend = on.legend(
        [handle for _, handle in entries],
        [name for name, _ in entries],
        title=title,
        frameon=False,
        title_fontsize=FONT_SIZE,
        alignment="left",
        borderaxespad=0,
        handlelength=1,
        columnspacing=1,
        **{"fontsize": FONT_SIZE} | place,
    )
    for text in (*legend.get_texts(), legend.get_title()):
        text.set_parse_math(False)
    return legend


def add_swatches(on: Any, colors: Mapping[str, str], title: str | None = None, **place: Any) -> Legend:
    """Add a legend of colours."""
    from matplotlib.patches import Patch

    return add_legend(on, {label: Patch(facecolor=color) for label, color in colors.items()}, title, **place)


def point_style(n_points: int, **changes: Any) -> dict[str, Any]:
    """Return smaller and fainter points as there are more."""
    size, alpha = np.clip(600 / np.sqrt(max(n_points, 1)), 3, 28), np.clip(40 / np.sqrt(max(n_points, 1)), 0.4, 0.9)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": n_points > 5000} | changes


def check_result(result: object, kind: type, made_by: str) -> None:
    """Refuse anything but the result that a plot draws."""
    if not isinstance(result, kind):
        raise InputError(f"This plot draws the result of {made_by}, and was given a {type(result).__name__}.")
