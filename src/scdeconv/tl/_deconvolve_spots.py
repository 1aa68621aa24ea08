"""Cell-type fractions of the spots of a slide."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from numbers import Integral

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _result, _slots
from scdeconv._core.threads import one_blas_thread
from scdeconv._deconvolve.cells import CellSize, check_sizes
from scdeconv._deconvolve.tumour import malignant_labels
from scdeconv._genes import GeneMap
from scdeconv._matrix import select_matrix
from scdeconv._measurement import Scale
from scdeconv._messages import InputError, logger, warn
from scdeconv._model.spots_parameters import SpotParameters
from scdeconv._signature import for_tissue
from scdeconv._spots.components import Components, align_components
from scdeconv._spots.libraries import on_tissue, read_positions, split_slides
from scdeconv._spots.result import describe_trouble, join_slides
from scdeconv._spots.slide import fit_slide
from scdeconv.datasets import SignatureSource, find_signature

_MOST_TYPES = 200


def deconvolve_spots(
    adata: AnnData,
    signature: SignatureSource | None = None,
    *,
    malignant: bool | str | Iterable[str] | None = None,
    max_types: int | None = None,
    library_key: str | None = "auto",
    spatial_key: str | None = "spatial",
    tissue: str | None = None,
    cell_size: CellSize = "auto",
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
    layer
        A layer's name, `"X"` or `"raw"`. By default, the slot whose values are nearest to the counts of all genes.
    gene_map, scale, key_added, n_jobs, copy
        As in :func:`deconvolve`.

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
    if not isinstance(adata, AnnData):
        raise InputError(
            f"The slide must be an AnnData of spots x genes, not a {type(adata).__name__}. Read Space Ranger's folder "
            "with sd.io.read_visium, or take the table of a SpatialData."
        )
    _result.check_target(adata, key_added)
    chosen = for_tissue(find_signature(signature, adata), tissue)
    if chosen.n_obs > _MOST_TYPES:
        raise InputError(
            f"The signature has {chosen.n_obs:,} cell types, and a fit takes {_MOST_TYPES}. Build it with broader "
            "labels as groupby=, and the fine ones as state_key=."
        )
    labels = list(map(str, chosen.obs["cell_type"]))
    tumours = malignant_labels(chosen, labels, malignant)
    parameters = _choose_parameters(max_types, adds_tumour=not set(tumours) <= set(labels))
    library_key, slides = split_slides(adata, library_key)
    matrix = select_matrix(adata, layer=layer, scale=scale)
    covered = on_tissue(adata)
    spatial_key = None if spatial_key == "spatial" and spatial_key not in adata.obsm else spatial_key
    positions = None if spatial_key is None else read_positions(adata, spatial_key)
    known = align_components(chosen, matrix.var, gene_map, tumours, parameters)
    known = known._replace(cell_sizes=_known_sizes(cell_size, known))

    fits = (
        fit_slide(matrix[rows], None if positions is None else positions[rows], known, parameters, n_jobs)
        for rows in (spots[covered[spots]] for spots in slides.values())
    )
    with one_blas_thread:
        shares, fit, by_slide = join_slides(slides, covered, fits, known, parameters)

    apart = f", on {len(slides):,} slides by obs[{library_key!r}] that are fitted apart" if library_key else ""
    notes = [f"Spots: {len(fit):,}{apart}; {matrix.describe()}.", *_describe_fit(fit, shares[""][1], by_slide, known)]
    troubles = describe_trouble(fit, by_slide["slides"], parameters)
    record = {
        "method": "spots",
        _slots.SIGNATURE: AnnData(obs=chosen.obs.filter(["cell_type", "color"])),
        "parameters": asdict(parameters),
        "genes": known.record | {"n_used": by_slide["gene_factors"]["gene"].nunique()},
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
    fit.index = adata.obs_names
    _result.store(adata, key_added, fit, shares, by_slide | record)
    for line in notes:
        logger.info(line)
    for message in troubles:
        warn(message)
    return adata if copy else None


def _choose_parameters(max_types: int | None, *, adds_tumour: bool) -> SpotParameters:
    """Return the model's constants. A tumour with no profile of its own could not be told from a background."""
    parameters = SpotParameters(background=not adds_tumour)
    if max_types is None:
        return parameters
    if isinstance(max_types, bool) or not isinstance(max_types, Integral) or max_types < 1:
        raise InputError(f"max_types={max_types!r} is no number of types. Use 1 or more, or leave it out.")
    # With few types in a spot, weak ones fade sooner, and purer spots teach more of each type's profile.
    purity = min(1, 4 / int(max_types) ** 2)
    sparsity, profile_counts = max(parameters.sparsity, purity), parameters.profile_counts * (1 + 2 * purity)
    return replace(parameters, max_types=int(max_types), sparsity=sparsity, profile_counts=profile_counts)


def _known_sizes(cell_size: CellSize, known: Components) -> np.ndarray | None:
    """Return each component's RNA per cell, or `None` where it is to be learnt."""
    if (given := check_sizes(cell_size, known.labels)) is not None:
        return given.to_numpy()[known.type_of]
    if cell_size == "auto":
        return None
    counted = known.rna_content > 0
    if not (counted.any() and (counted | known.is_malignant).all()):
        raise InputError("This signature does not know its RNA per cell. Leave cell_size= out, or give it numbers.")
    return np.where(counted, known.rna_content, known.rna_content[counted].max())  # a tumour's cells are large


def _describe_fit(fit: pd.DataFrame, labels: list[str], by_slide: dict, known: Components) -> list[str]:
    """Return the lines of the log."""
    slides, covered = by_slide["slides"], fit["flags"].to_numpy() != _result.Flag.OFF_TISSUE
    lines = [
        f"Genes: {len(known.genes):,} are shared with the signature, and {by_slide['gene_factors']['gene'].nunique():,}"
        f" are fitted. The median spot has {np.median(fit['n_counts'].to_numpy()[covered]):,.0f} counts of those."
    ]
    if not covered.all():
        lines.append(f"{(~covered).sum():,} spots are off the tissue by obs['in_tissue'], and get no fractions.")
    if "aneuploidy" in slides and slides["aneuploidy"].isna().all():
        lines.append("These genes cannot show copy number, so purity may count normal cells that the reference lacks.")
    if len(labels) > len(known.labels):
        lines.append(f"{_slots.UNKNOWN!r} is cells that the reference lacks, and whose chromosomes look normal.")
    return lines
