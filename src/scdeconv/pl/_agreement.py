"""Estimates against what they should match: true fractions, and a sample's own genes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._deconvolve.shared import MARKER
from scdeconv._expression.expected import expected_sample
from scdeconv._messages import InputError, listed
from scdeconv.pl._canvas import FONT_SIZE, INK, add_swatches, axes, check_result, point_style, set_title, short
from scdeconv.pl._colors import Palette, colors_of, type_colors
from scdeconv.pl._grid import draw_heatmap, grid, write_in_cell
from scdeconv.tl import CrossValidation, Evaluation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MADE_BY = "sd.tl.evaluate or sd.tl.cross_validate"


def agreement(result: Evaluation, *, palette: Palette | None = None, ax: Axes | None = None) -> Axes:
    """Draw predicted against true fractions, with a point for each sample and type.

    `result` is from :func:`scdeconv.tl.evaluate` or :func:`scdeconv.tl.cross_validate`. `palette` and `ax` are as for
    :func:`fractions`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=12)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> ax = sd.pl.agreement(sd.tl.evaluate(bulk))
    """
    check_result(result, Evaluation, _MADE_BY)
    ax = _scatter(ax, result.truth, result.predicted, type_colors(result.truth, result.colors, palette))
    highest = max(np.nanmax([result.truth, result.predicted]), 0.01)
    limits = (-0.02 * highest, 1.04 * highest)
    ax.plot(limits, limits, color=INK, linewidth=0.8)
    ax.set(xlim=limits, ylim=limits, xlabel="True fraction", ylabel="Predicted fraction")
    correlation = "" if np.isnan(result.r) else f", mean r {result.r:.2f}"
    set_title(ax, f"RMSE {result.rmse:.3f}{correlation}{_caveat(result)}")
    return ax


def bland_altman(result: Evaluation, *, palette: Palette | None = None, ax: Axes | None = None) -> Axes:
    """Draw each error against the size of the fraction, with the mean error and the 95% limits of agreement.

    The lines pool the types. `result.by_type` has each type's own. The arguments are those of :func:`agreement`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=12)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> ax = sd.pl.bland_altman(sd.tl.evaluate(bulk))
    """
    check_result(result, Evaluation, _MADE_BY)
    errors = result.predicted - result.truth
    ax = _scatter(ax, result.truth + errors / 2, errors, type_colors(errors, result.colors, palette))
    pooled = pd.Series(errors.to_numpy().ravel())
    lower, upper = pooled.mean() + np.array([-1.96, 1.96]) * pooled.std()
    for level, style in ((pooled.mean(), "-"), (lower, "--"), (upper, "--")):
        ax.axhline(level, color=INK, linewidth=0.8, linestyle=style)
    ax.set(xlabel="Mean of predicted and true", ylabel="Predicted \N{MINUS SIGN} true")
    set_title(ax, f"Limits of agreement {lower:+.3f} to {upper:+.3f}{_caveat(result)}")
    return ax


def _scatter(ax: Axes | None, x: pd.DataFrame, y: pd.DataFrame, colors: dict[str, str]) -> Axes:
    """Draw sample by sample, so that no type hides the others."""
    ax = axes(ax, 4.5, 4.2, legend=colors)
    ax.scatter(x.to_numpy().ravel(), y.to_numpy().ravel(), c=list(colors.values()) * len(x), **point_style(x.size))
    add_swatches(ax, colors)
    return ax


def _caveat(result: Evaluation) -> str:
    return " (in-sample)" if result.in_sample else ""


def cross_tissue(result: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """Draw the error of each tissue's signature on each tissue's mixtures.

    `result` is from :func:`scdeconv.tl.cross_validate` with `design="tissues"`. Other designs fill only the diagonal.
    `ax` is as for :func:`fractions`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> cells.obs["tissue"] = ["blood", "lung"] * (cells.n_obs // 2)  # made up
    >>> scores = sd.tl.cross_validate(cells, design="tissues", n_folds=2, n_samples=8)
    >>> ax = sd.pl.cross_tissue(scores)
    """
    check_result(result, CrossValidation, "sd.tl.cross_validate")
    table = result.across_tissues
    ax = grid(ax, table, cell_inches=0.5, row_inches=0.4)
    backgrounds = draw_heatmap(ax, table, "RMSE", "OrRd")
    for row, column in np.argwhere(table.notna().to_numpy()):
        write_in_cell(ax, row, column, f"{table.iat[row, column]:.3f}", backgrounds[row, column])
    ax.set(xlabel="Tissue of the samples", ylabel="Tissue of the signature")
    return ax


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
