"""One sample against the mixture that its fractions predict."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._deconvolve.shared import MARKER
from scdeconv._expression.expected import expected_sample
from scdeconv._messages import InputError, listed
from scdeconv.pl._canvas import FONT_SIZE, INK, add_swatches, axes, point_style, set_title, short
from scdeconv.pl._colors import Palette, colors_of, type_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def fit(
    bulk: AnnData,
    sample: str | None = None,
    *,
    key: str = _slots.FRACTIONS,
    palette: Palette | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a sample's genes, observed against fitted, with each type's markers in its colour.

    Genes far above the line belong to something that the reference lacks. A poor fit has the furthest listed.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    sample
        The sample's name. By default the one with the lowest correlation.
    key, palette, ax
        As for :func:`fractions`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=12)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> ax = sd.pl.fit(bulk, bulk.obs_names[0])
    """
    from matplotlib.ticker import NullLocator

    fits, signature = get.fit(bulk, key=key), _slots.bulk_record(bulk, key)[_slots.SIGNATURE]
    row = _find(fits, sample)
    metrics = fits.iloc[row]
    observed, known = expected_sample(bulk, key, row)
    x, y = (1 + 1e6 * values / np.nansum(observed) for values in (known, observed))
    mine = (signature.obs["tissue"].astype(str) == metrics["tissue"]).to_numpy()
    colors = type_colors(signature.obs["cell_type"][mine], colors_of(bulk, key), palette)

    ax = axes(ax, 4.6, 4.4, legend=colors)
    ax.scatter(x, y, color="#c4c4c4", **point_style(len(x)))
    for color, markers in zip(colors.values(), signature.layers[MARKER][mine] > 0, strict=True):
        ax.scatter(x[markers], y[markers], color=color, s=14, linewidths=0)
    limits = (0.7 * np.nanmin([x, y]), 1.5 * np.nanmax([x, y]))
    ax.plot(limits, limits, color=INK, linewidth=0.8)
    ax.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_formatter="{x:,g}", minor_locator=NullLocator())
    ax.set(xlabel="Fitted (1 + per million)", ylabel="Observed (1 + per million)")
    if metrics["unexplained_genes"]:
        text = "\n".join(["Unexplained:", *metrics["unexplained_genes"].split(", ")[:6]])
        ax.text(0.98, 0.02, text, transform=ax.transAxes, ha="right", fontsize=FONT_SIZE - 1, parse_math=False)
    verdict = ", a poor fit" if metrics["poor_fit"] else ""
    set_title(ax, f"{short(metrics.name)}\nCorrelation {metrics['correlation']:.2f}{verdict}")
    add_swatches(ax, colors, "Markers of")
    return ax


def _find(fits: pd.DataFrame, sample: str | None) -> int:
    """Return the row of a sample that has a fit."""
    if sample is not None and str(sample) not in fits.index:
        raise InputError(f"There is no sample {sample!r}. Set sample= to one of {listed(fits.index)}.")
    worst_first = np.argsort(fits["correlation"].to_numpy())
    row = int(worst_first[0] if sample is None else np.argmax(fits.index == str(sample)))
    if np.isnan(fits["correlation"].iloc[row]):
        raise InputError(f"There is no fit to draw for {fits.index[row]!r} ({fits['status'].iloc[row]}).")
    return row
