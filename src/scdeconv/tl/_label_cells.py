"""Label each cell with the reference profile that it correlates with best."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import GeneMap
from scdeconv._grouping import group_of
from scdeconv._matrix import select_matrix
from scdeconv._measurement import Scale
from scdeconv._messages import InputError, check_choice, listed, logger, warn
from scdeconv._reference.label_reference import (
    Markers,
    choose_label_genes,
    given_markers,
    marker_table,
    read_profiles,
    reference_markers,
)
from scdeconv._reference.labelling import assign_labels, store_labels
from scdeconv.datasets import find_signature
from scdeconv.io import as_reference

_OBJECTS = (".h5ad", ".zarr", ".h5", ".loom", ".rds", ".rda", ".rdata")


def label_cells(
    adata: AnnData | str | os.PathLike,
    reference: AnnData | pd.DataFrame | str | os.PathLike,
    *,
    merge: Mapping[str, str] | Mapping[str, Iterable[str]] | None = None,
    key_added: str = "cell_type",
    method: Literal["pearson", "spearman"] = "pearson",
    min_score: float = 0.2,
    genes: Iterable[str] | None = None,
    markers: Markers | None = None,
    reference_groupby: str = "cell_type",
    reference_scale: Scale = "auto",
    gene_map: GeneMap | None = None,
    layer: str | None = None,
    scale: Scale = "auto",
    n_jobs: int | None = None,
) -> AnnData | None:
    """Label each cell with the reference profile that it correlates with best.

    Cells and profiles are scaled to 10,000 over the genes that they share, and compared as `log(1 + x)` on the
    genes that tell the profiles apart.

    Parameters
    ----------
    adata
        Cells in memory, backed or on dask, or the path of an h5ad or zarr.
    reference
        A genes x types table, a signature, profiles, sorted samples or annotated cells, or the path of one;
        or a name in the catalogue. Samples and cells are averaged by label and tissue.
    merge
        Major types, as `{fine: major}` or `{major: [fine, ...]}`. Labels that it does not name stay as they are.
    key_added
        The `obs` column for the labels, and the start of the other keys.
    method
        The kind of correlation.
    min_score
        A cell whose best correlation is lower stays unassigned.
    genes
        The reference's genes to correlate on, in place of those chosen.
    markers
        Known markers to check, as `{label: [gene, ...]}`. By default, each label's three best in the reference.
    reference_groupby
        The `obs` column of labels, for a reference of samples or cells.
    reference_scale
        The scale of the reference's values.
    gene_map
        A table, GTF or platform table that maps one side's gene names to the other's.
    layer, scale, n_jobs
        How the cells are read, as for :func:`build_signature`.

    Returns
    -------
    `None`; or for a path, an AnnData whose matrices are still on disk. The file is not changed. Writes:

    `obs[key_added]`
        The label. It is missing for an unassigned cell, which signatures then leave out. Labels and scores
        from elsewhere are kept: `key_added` in their keys becomes `key_added + "_previous"`.
    `obs[key_added + "_score"]`, `obs[key_added + "_margin"]`
        The best correlation, and its lead over the best with any other label after merging.
    `uns[key_added]`
        `method`, `min_score`, `slot`, the `genes` used, and `markers`: for each label and marker, the share of
        the label's cells (`detection`) and of the other labelled cells (`detection_elsewhere`) that have it.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> sd.tl.label_cells(cells, sd.tl.build_signature(cells), key_added="found")
    >>> bool((cells.obs["found_score"] > 0.2).all())
    True
    """
    check_choice("method", method, ("pearson", "spearman"))
    cells = as_reference(adata)
    if cells.is_view and cells.isbacked:
        raise InputError("A view of a backed file cannot hold labels. Label the whole object, and subset afterwards.")
    matrix = select_matrix(cells, layer=layer, scale=scale, recover=False)  # a cell's total is scaled away below
    if not isinstance(reference, AnnData):
        is_object = isinstance(reference, str | os.PathLike) and Path(reference).suffix.lower() in _OBJECTS
        reference = as_reference(reference) if is_object else find_signature(reference, scale=reference_scale)
    profiles, fine, var = read_profiles(reference, reference_groupby, reference_scale, n_jobs)
    major = group_of(fine, merge if merge is not None and len(merge) else None, "merge", "the reference lacks")
    label_of, labels = pd.factorize(np.array([major.get(name, name) for name in fine], dtype=object))
    if len(labels) < 2:
        raise InputError(f"The reference has one label only, {listed(labels)}. Give two or more to choose between.")
    shared = choose_label_genes(profiles, label_of, var, matrix.var, genes, gene_map)
    if markers is None:
        columns = np.unique(shared.position, return_index=True)[1][-len(shared.names) :]
        checks = reference_markers(shared.logs, labels[label_of], columns, matrix.var)
    else:
        checks = given_markers(markers, list(labels), matrix.var)

    columns, owner = checks["column"].to_numpy(), pd.Index(labels).get_indexer(checks["label"])
    codes, (score, margin), detections = assign_labels(
        matrix, shared, label_of, columns, owner, ranked=method == "spearman", min_score=min_score, n_jobs=n_jobs
    )
    sizes = np.bincount(codes[codes >= 0], minlength=len(labels))
    logger.info(
        f"Labelled {sizes.sum():,} of {matrix.shape[0]:,} cells from {matrix.slot} ({matrix.scale}), "
        f"on {len(shared.names):,} genes. The median score is {np.median(np.nan_to_num(score)):.2f}."
    )
    if sizes.sum() < matrix.shape[0] / 2:
        warn(f"Most cells match no profile with a score of {min_score}. Check that the reference covers this tissue.")
    found = pd.Categorical.from_codes(codes, list(labels)).remove_unused_categories()
    record = {"method": method, "min_score": min_score, "slot": matrix.slot, "genes": shared.names}
    record["markers"] = marker_table(checks, detections, sizes[owner], sizes.sum())
    store_labels(cells, key_added, {"": found, "_score": score, "_margin": margin}, record)
    return None if cells is adata else cells
