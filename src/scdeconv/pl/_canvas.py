"""Axes, names and legends that every plot shares. Users' text is drawn as it is, never as mathtext."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from scdeconv._messages import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

INK = "#333333"
FONT_SIZE = 9
_LONGEST_NAME = 44
_LEGEND_ROWS = 16
_LETTER_INCHES = 0.07


def axes(ax: Axes | None, width: float, height: float, *, legend: Iterable[object] = ()) -> Axes:
    """Return the user's axes, or new ones of this size in inches plus room for a legend."""
    if ax is None:
        from matplotlib import pyplot as plt

        names = list(legend)
        width += ceil(len(names) / _LEGEND_ROWS) * (inches(names) + 0.6)
        height = max(height, 0.8 + 0.2 * min(len(names), _LEGEND_ROWS))
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(which="both", labelsize=FONT_SIZE)
    return ax


def short(name: object) -> str:
    """Cut a long name in the middle, since names tend to differ at their ends."""
    text, half = str(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[1 - half :]}"


def inches(names: Iterable[object]) -> float:
    """Return about how long the longest name is."""
    return _LETTER_INCHES * max((len(short(name)) for name in names), default=0)


def name_ticks(axis: Axis, names: Sequence[Any], positions: Any = None, **style: Any) -> None:
    """Name the positions, by default 0, 1, 2 and so on."""
    positions = np.arange(len(names)) if positions is None else positions
    axis.set_ticks(positions, [short(name) for name in names], parse_math=False, fontsize=FONT_SIZE, **style)


def set_title(ax: Axes, text: str) -> None:
    """Put a line above the plot."""
    ax.set_title(text, parse_math=False, fontsize=FONT_SIZE + 1)


def add_legend(ax: Axes, handles: Mapping[str, Any], title: str | None = None) -> None:
    """Put a legend to the right, in as many columns as it needs."""
    legend = ax.legend(
        list(handles.values()),
        [short(name) for name in handles],
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        ncols=ceil(len(handles) / _LEGEND_ROWS),
        frameon=False,
        fontsize=FONT_SIZE,
        title_fontsize=FONT_SIZE,
        alignment="left",
        borderaxespad=0,
        handlelength=1,
        columnspacing=1,
    )
    for text in (*legend.get_texts(), legend.get_title()):
        text.set_parse_math(False)


def add_swatches(ax: Axes, colors: Mapping[str, str], title: str | None = None) -> None:
    """Add a legend of the types' colours."""
    from matplotlib.patches import Patch

    add_legend(ax, {label: Patch(facecolor=color) for label, color in colors.items()}, title)


def point_style(n_points: int, **changes: Any) -> dict[str, Any]:
    """Return smaller and fainter points as there are more."""
    size, alpha = np.clip(600 / np.sqrt(max(n_points, 1)), 3, 28), np.clip(40 / np.sqrt(max(n_points, 1)), 0.4, 0.9)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": n_points > 5000} | changes


def check_result(result: object, kind: type, made_by: str) -> None:
    """Refuse anything but the result that a plot draws."""
    if not isinstance(result, kind):
        raise InputError(f"This plot draws the result of {made_by}, and was given a {type(result).__name__}.")
