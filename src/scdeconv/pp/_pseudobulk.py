"""Sums of real cells, with their true composition."""

import os
from collections.abc import Iterable, Sequence

import numpy as np
from anndata import AnnData

from scdeconv import _slots
from scdeconv._matrix import select_matrix
from scdeconv._measurement import Scale
from scdeconv._messages import InputError, logger
from scdeconv._reference.groups import resolve_groups
from scdeconv._signature import is_signature
from scdeconv._validation.mixing import Proportions, mix_cells
from scdeconv.io import as_reference


def pseudobulk(
    adata: AnnData | str | os.PathLike,
    *,
    groupby: str = "cell_type",
    by: str | Sequence[str] | None = None,
    n_samples: int = 100,
    n_cells: int = 1000,
    proportions: Proportions | None = None,
    rng: int | np.random.Generator | None = 0,
    tissue_key: str | None = "auto",
    donor_key: str | None = "auto",
    cell_types: Iterable[str] | None = None,
    layer: str | None = None,
    scale: Scale = "auto",
    n_jobs: int | None = None,
) -> AnnData:
    """Sum single cells into bulk samples whose composition is known.

    A mixture draws from one tissue, and from one donor where donors can supply the types.
    Cells repeat within a mixture only where there are too few.

    Parameters
    ----------
    adata
        Annotated cells in memory, backed or on dask, or the path of an h5ad or zarr. It is not changed.
    by
        `obs` columns such as `"donor"`: sum the cells of each value as they are, in place of mixtures.
    n_samples
        The number of mixtures.
    n_cells
        The cells in each mixture.
    proportions
        A samples x types table, or one composition (a dict or Series) for all `n_samples` mixtures. Rows are
        scaled to sum 1. By default each is drawn uniformly from all compositions of the tissue's types.
    rng
        A seed or generator.
    groupby, tissue_key, donor_key, cell_types, layer, scale, n_jobs
        As for :func:`~scdeconv.tl.build_signature`. With `None` for a key, mixtures draw across its values.

    Returns
    -------
    An AnnData of samples x genes.

    `X`
        The summed counts.
    `obs`
        `n_cells`, the columns in `by`, and `tissue` and `donor` where a sample has just one.
    `obsm["true_fractions"]`, `obsm["true_fractions_rna"]`
        Each type's share of the cells and of the counts. `uns` has the true labels under the same keys.
    `uns["signature"]`
        The signature of `adata`, if it has one whose labels still match.
    `uns["pseudobulk"]`
        `unit`, `groupby`, `slot`, and `in_sample`: whether a signature came along with the cells that made it.
    `uns["cell_fingerprints"]`
        Hashes by which :func:`~scdeconv.tl.evaluate` knows any other signature of the same cells.

    Examples
    --------
    >>> import scdeconv as sd
    >>> mixtures = sd.pp.pseudobulk(sd.datasets.pbmc(), n_samples=5, n_cells=200)
    >>> mixtures.obsm["true_fractions"].shape
    (5, 10)
    """
    if by is not None and proportions is not None:
        raise InputError("by= sums cells as they are, and proportions= mixes them. Give only one.")
    adata = as_reference(adata, names=False)
    groups = resolve_groups(adata, groupby, tissue_key, donor_key, cell_types)
    matrix = select_matrix(adata, layer=layer, scale=scale)
    bulk = mix_cells(adata, matrix, groups, np.random.default_rng(rng), by, n_samples, n_cells, proportions, n_jobs)
    bulk.uns[_slots.PSEUDOBULK]["groupby"] = groupby
    signature = adata.uns.get(_slots.SIGNATURE)
    if isinstance(signature, AnnData) and is_signature(signature):
        if _labels_match(signature, groupby, set(groups.types), subset=cell_types is not None):
            bulk.uns[_slots.SIGNATURE] = signature.copy()
            bulk.uns[_slots.PSEUDOBULK]["in_sample"] = True
        else:
            logger.info(f"uns['signature'] was built on other labels than obs[{groupby!r}] has, so it stays behind.")
    return bulk


def _labels_match(signature: AnnData, groupby: str, labels: set[str], *, subset: bool) -> bool:
    """Tell whether the labels are the signature's, allowing for a subset that was asked for on either side."""
    params, known = signature.uns.get("params", {}), set(signature.obs["cell_type"].astype(str))
    if params.get("groupby") != groupby:
        return False
    return known == labels or (subset and labels < known) or (params.get("cell_types") is not None and known < labels)
