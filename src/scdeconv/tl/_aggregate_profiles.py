"""Profiles of each tissue and cell type."""

import os
from collections.abc import Iterable

import pandas as pd
from anndata import AnnData

from scdeconv._matrix import select_matrix
from scdeconv._measurement import Scale
from scdeconv._messages import logger
from scdeconv._reference.cells import summarise
from scdeconv._reference.groups import resolve_groups
from scdeconv._signature import assemble
from scdeconv.io import as_reference


def aggregate_profiles(
    adata: AnnData | str | os.PathLike,
    *,
    groupby: str = "cell_type",
    tissue_key: str | None = "auto",
    donor_key: str | None = "auto",
    min_cells: int = 100,
    fallback: str | None = "auto",
    cell_types: Iterable[str] | None = None,
    layer: str | None = None,
    scale: Scale = "auto",
    n_jobs: int | None = None,
) -> AnnData:
    """Aggregate single cells into one profile for each tissue and cell type, as tissue-ImmuCC does.

    Parameters
    ----------
    adata
        Annotated cells in memory, backed or on dask, or the path of an h5ad or zarr. It is not changed.
    groupby, tissue_key, donor_key, min_cells, fallback, cell_types, layer, scale, n_jobs
        As for :func:`~scdeconv.tl.build_signature`.

    Returns
    -------
    An AnnData of profiles x genes, which `build_signature` takes in place of the cells.

    `X`
        The exact median count x 1000.
    `layers["mean"]`, `layers["variance"]`, `layers["detection"]`
        The mean, the sample variance, and the share of cells above zero.
    `obs`
        `cell_type`, `tissue`, `source` (the tissue that the cells came from), `n_cells`, `n_donors`, `nuclei`,
        `rna_content` (counts in a cell; NaN where the data are not counts) and `comparable` (whether those are
        whole cells' UMIs that were sequenced beside other types, and so tell of size).
    `uns`
        `slot`, `scale` and `counts_recovered` say what was read; `platform` and `rna_content_from` say what it
        measures; `profiles` has the parameters.

    Examples
    --------
    >>> import scdeconv as sd
    >>> profiles = sd.tl.aggregate_profiles(sd.datasets.pbmc())
    >>> int(profiles.obs.loc["CD19+ B", "n_cells"])
    95
    """
    adata = as_reference(adata, names=False)
    groups = resolve_groups(adata, groupby, tissue_key, donor_key, cell_types)
    matrix = select_matrix(adata, layer=layer, scale=scale)
    summary = summarise(adata.obs, matrix, groups, medians=True, min_cells=min_cells, fallback=fallback, n_jobs=n_jobs)
    obs = pd.DataFrame(summary.obs).assign(nuclei=summary.obs["nuclei"] > 0)
    profiles = assemble(summary.layers.pop("median"), obs, matrix.var.copy(), scale="linear")
    profiles.layers.update(summary.layers)
    profiles.uns = summary.uns | {"profiles": {"groupby": groupby, "min_cells": min_cells}}
    found = profiles.layers["mean"].any(axis=0)
    emptied = found & ~profiles.X.any(axis=0)
    logger.info(f"{emptied.sum():,} of {found.sum():,} detected genes have a median of 0 in every profile.")
    return profiles
