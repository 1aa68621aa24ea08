"""A signature's markers as a heatmap."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scdeconv._deconvolve.shared import mark
from scdeconv._genes import gene_symbols
from scdeconv._measurement import to_linear
from scdeconv._messages import InputError
from scdeconv._signature import for_tissue
from scdeconv.datasets import SignatureSource, find_signature
from scdeconv.pl._colors import Palette, colors_of, type_colors
from scdeconv.pl._grid import draw_heatmap, grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 60


def signature(
    signature: SignatureSource,
    *,
    tissue: str | None = None,
    n_genes: int | None = None,
    palette: Palette | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each type's best markers, with every gene as a share of its highest value.

    Parameters
    ----------
    signature
        A signature, an AnnData that holds one, a genes x types DataFrame, a path, or a name from the catalogue.
    tissue
        The tissue to draw, where the signature has several.
    n_genes
        The markers for each type, up to 20. By default as many as make about 60 columns, and at most 8.
    palette
        `{label: colour}`, or an AnnData to take the colours from. By default those of the reference.
    ax
        Where to draw. By default a new figure.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> ax = sd.pl.signature(sd.tl.build_signature(cells), n_genes=4)
    """
    whole = find_signature(signature)
    profiles = for_tissue(whole, tissue)
    n_genes = int(np.clip(_COLUMNS // profiles.n_obs, 1, 8)) if n_genes is None else n_genes
    if n_genes < 1 or profiles.n_obs < 2:
        raise InputError("Markers need two cell types or more, and n_genes= of 1 or more.")
    best = [np.argsort(-row, kind="stable")[: min(n_genes, np.count_nonzero(row))] for row in mark(profiles)]
    genes = pd.unique(np.concatenate(best))
    values = to_linear(np.asarray(profiles.X), profiles.uns["scale"])[:, genes]
    colors = type_colors(profiles.obs["cell_type"], colors_of(whole), palette)
    table = pd.DataFrame(values / values.max(axis=0), index=list(colors), columns=gene_symbols(profiles.var)[genes])

    ax = grid(ax, table, cell_inches=0.16)
    draw_heatmap(ax, table, "Relative expression", "Blues")
    ax.barh(range(len(table)), 0.8, 0.9, left=-1.5, color=list(colors.values()))
    ax.set_xlim(left=-1.6)
    return ax
