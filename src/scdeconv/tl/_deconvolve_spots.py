"""Cell-type fractions of the spots of a slide."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Literal

import pandas as pd
from anndata import AnnData

from scdeconv import _spots
from scdeconv._core.threads import one_blas_thread
from scdeconv._deconvolve.tumour import malignant_labels
from scdeconv._genes import GeneMap
from scdeconv._matrix import select_matrix
from scdeconv._measurement import Scale
from scdeconv._messages import logger, warn
from scdeconv._signature import for_tissue
from scdeconv.datasets import SignatureSource, find_signature


def deconvolve_spots(
    adata: AnnData,
    signature: SignatureSource | None = None,
    *,
    malignant: bool | str | Iterable[str] | None = None,
    max_types: int | None = None,
    library_key: str | None = "auto",
    spatial_key: str | None = "spatial",
    tissue: str | None = None,
    cell_size: Literal["auto", "reference"] | Mapping[str, float] | pd.Series = "auto",
    gene_map: GeneMap | None = None,
    layer: str | None = None,
    scale: Scale = "auto",
    key_added: str = "fractions",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate the fraction of each cell type in each spot of a spatial slide.

    Each spot's counts are fitted as a mixture of the signature's profiles. How the slide's platform measures each gene
    is learnt from the slide, so a spot's answer depends on the other spots of its slide. Spots whose
    `obs["in_tissue"]` is 0 get no fractions, and a slide that does not fit the signature is flagged as a whole.
    :doc:`/spots` has the details.

    Parameters
    ----------
    adata
        Spots x genes: dense or sparse, in memory, backed or on dask.
    signature
        Anything that :func:`deconvolve` takes: a signature, a public reference's name, a table, a path or a list.
    malignant
        For tumours: the label or labels of malignant cells; or `True` where the reference has none, which adds the type
        `"malignant"`. :func:`scdeconv.get.fit` then has each spot's purity. Normal cells that the reference lacks are
        told from the tumour by copy number, and become the type `"unknown"`. By default, the labels that a reference
        from the catalogue marks, or whose names say so; `False` turns that off.
    max_types
        The most types that a spot may have. Set 2 for bins or beads of a cell or two, which are then counted as whole
        cells: a spot is mostly of one type, or half of each of two.
    library_key
        The `obs` column of slides, each of which is fitted apart. `"auto"` looks for the names in `uns["spatial"]`,
        then SpatialData's regions, then `library`, `slide`, `section`, `slice`, `sample`, `orig.ident` or `batch`, with
        or without `_id`. `None` fits all spots as one slide.
    spatial_key
        The `obsm` table of positions. Spots with under 100 counts of the fitted genes draw on their neighbours, unless
        this is `None` or `max_types` is set.
    tissue
        One of the signature's tissues, if it has several.
    cell_size
        RNA per cell, which turns RNA shares into cell fractions. `"auto"` learns it from the spots' totals, or
        takes the reference's on its own platform. `"reference"` uses the reference's UMIs. Or give a number for every
        type; only the ratios count.
    gene_map
        A table, dict or GTF file from IDs to genes, for either side.
    layer
        A layer's name, `"X"` or `"raw"`. By default, the slot whose values are nearest to the counts of all genes.
    scale
        The scale of the stored values.
    key_added
        The start of every key that is written.
    n_jobs
        Threads. By default, every core.
    copy
        Return a copy of `adata` with the results, and leave `adata` as it is.

    Returns
    -------
    `None`, or the copy. With the default `key_added`, these are written:

    `obsm["fractions"]`, `obsm["fractions_rna"]`
        Each type's share of the cells and of the counts. A spot that is empty or off the tissue has NaN.
    `obsm["fractions_fit"]`
        Each spot's status, dominant type and fit, which :func:`scdeconv.get.fit` returns.
    `uns["fractions"]`
        The `parameters`, how each of the `slides` fits, and their `gene_factors` and `cell_sizes`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> slide = sd.pp.pseudobulk(cells, n_samples=100, n_cells=6)
    >>> sd.tl.deconvolve_spots(slide, sd.tl.build_signature(cells))
    >>> sd.get.fractions(slide).shape
    (100, 10)
    >>> dominant = sd.get.fit(slide)["dominant_type"]
    """
    _spots.check_target(adata, key_added)
    chosen = for_tissue(find_signature(signature, adata), tissue)
    labels = _spots.type_labels(chosen)
    tumours = malignant_labels(chosen, labels, malignant)
    parameters = _spots.choose_parameters(max_types, adds_tumour=not set(tumours) <= set(labels))
    library_key, slides = _spots.split_slides(adata, library_key)
    matrix = select_matrix(adata, layer=layer, scale=scale)
    covered = _spots.on_tissue(adata)
    spatial_key = None if spatial_key == "spatial" and spatial_key not in adata.obsm else spatial_key
    positions = None if spatial_key is None else _spots.read_positions(adata, spatial_key)
    known = _spots.mark_tumour(_spots.align_components(chosen, matrix.var, gene_map), tumours, parameters)
    sizes = _spots.known_sizes(cell_size, known)

    fits = (
        _spots.fit_slide(matrix[rows], None if positions is None else positions[rows], known, parameters, n_jobs)
        for rows in (spots[covered[spots]] for spots in slides.values())
    )
    with one_blas_thread:
        result = _spots.join_slides(slides, covered, fits, known, sizes, parameters)

    notes = _spots.describe_run(result, known, matrix, library_key)
    troubles = _spots.describe_trouble(result.fit, result.by_slide["slides"], parameters)
    record = {
        "parameters": asdict(parameters),
        "genes": known.record | {"n_used": result.by_slide["gene_factors"]["gene"].nunique()},
        "slot": matrix.slot,
        "scale": matrix.scale,
        "library_key": library_key or "",
        "spatial_key": spatial_key or "",
        "cell_size": cell_size if isinstance(cell_size, str) else "given",
        "malignant": tumours,
        "notes": notes,
        "warnings": troubles,
    }
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    _spots.store(adata, key_added, result, chosen, record)
    for line in notes:
        logger.info(line)
    for message in troubles:
        warn(message)
    return adata if copy else None
