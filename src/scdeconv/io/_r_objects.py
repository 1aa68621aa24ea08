"""Seurat's and Bioconductor's objects with their slides, and R's matrices and data frames, as AnnData or a table."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from pyarrow import csv
from scipy import sparse

from scdeconv._genes import as_text
from scdeconv._messages import InputError, listed, logger
from scdeconv._slots import safe_names
from scdeconv.io._r_values import EXPORT, RMatrix, RValue, read_r
from scdeconv.io._table import Options, Table, storable
from scdeconv.io._text import read_table

_MAIN_ASSAYS = ("counts", "exprs", "E", "unstranded")
# What Seurat's loaders call the measured RNA. The active assay is often one that was corrected, integrated or sketched.
_MEASURED = re.compile(r"RNA|Spatial(\.(\d+um|Polygons))?|Xenium|Vizgen|Nanostring|originalexp|Gene Expression")

_WIDEST_LOWRES = 1000  # Space Ranger's pictures have 600 and 2,000 pixels or more


def read_r_object(path: Path, options: Options) -> AnnData | Table:
    """Read the expression in an R file. `options.sheet` names an object, an assay or a layer, or several with `/`."""
    objects = read_r(path)
    asked = [] if options.sheet is None else [options.sheet] if options.sheet in objects else options.sheet.split("/")
    try:
        value = _choose("object", _usable(objects), asked)
        if value.is_frame or value.is_matrix:
            found = value.frame() if value.is_frame else _matrix_table(value.matrix(), path)
        else:
            found = _seurat(value, asked) if value.get("meta.data") else _experiment(value, asked)
            found.uns["read"] = {"file": path.name, "layout": value.classes[0], "orientation": "genes_in_rows"}
        if asked:
            raise InputError(f"It has no {listed(asked)}. Leave out sheet=.")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = error if isinstance(error, InputError) else f"Its parts do not fit together ({error}). {EXPORT}"
        raise InputError(f"{path} cannot be read. {cause}") from error
    if not isinstance(found, pd.DataFrame):
        return found
    has_points = (found[:1000].select_dtypes("floating") % 1 > 0).any(axis=None)
    return read_table(_as_text_file(found), path, replace(options, decimal=".") if has_points else options)


def _choose(what: str, candidates: dict[str, Any], asked: list[str], defined: str | None = None) -> Any:
    """Take the candidate that was asked for, which leaves `asked`, or the one that the format defines, or ask."""
    if asked and asked[0] in candidates:
        return candidates[asked.pop(0)]
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    if defined is None or asked:
        raise InputError(f"Set sheet= to the {what} to read: {listed(candidates, 30)}.")
    logger.info(f"Reading the {what} {defined!r}. sheet= takes any of {listed(candidates)}.")
    return candidates[defined]


def _measured(assays: dict[str, RValue], active: str) -> str | None:
    """Return the assay of measured RNA. Of several, as for two sizes of bins, it is the active one."""
    names = list(filter(_MEASURED.fullmatch, assays))
    return names[0] if len(names) == 1 else active if active in names else None


def _is_experiment(value: RValue) -> bool:
    """Go by the slots, which subclasses share. The lists are edgeR's, limma's and tximport's."""
    slots = ["meta.data assays", "colData assays", "assayData", "counts samples", "E targets", "counts abundance"]
    return not value.is_frame and any(all(map(value.get, names.split())) for names in slots)


def _usable(objects: dict[str, RValue]) -> dict[str, RValue]:
    """Find the objects that can hold expression, in plain lists too."""
    found = dict(objects)
    for value in objects.values():
        found |= dict(value.items()) if value.classes == ["list"] and not _is_experiment(value) else {}
    found = {name: each for name, each in found.items() if _is_experiment(each) or each.is_matrix or each.is_frame}
    if not found:
        raise InputError(f"It holds no matrix, data frame, experiment or Seurat object of version 3 or later. {EXPORT}")
    return found


def _matrix_table(matrix: RMatrix, path: Path) -> Table | pd.DataFrame:
    values, rows, columns = matrix
    if columns is None or (rows is None and values.dtype != object):
        raise InputError("The matrix must have both rownames and colnames.")
    if values.dtype == object:  # as.matrix makes text of every cell if one column is text
        return pd.DataFrame(values, rows, columns)
    return Table(path, values, pd.DataFrame(index=rows), pd.DataFrame(index=columns), ["", *columns])


def _as_text_file(frame: pd.DataFrame) -> io.TextIOWrapper:
    """Write a data frame as text, so that it is read exactly as a file of the same cells is."""
    frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index(names="", allow_duplicates=True)
    columns = [pa.array(cells if cells.dtype.kind in "iuf" else as_text(cells)) for _, cells in frame.items()]
    csv.write_csv(pa.table(columns, as_text(frame.columns)), text := io.BytesIO(), csv.WriteOptions(delimiter="\t"))
    return io.TextIOWrapper(io.BytesIO(text.getvalue()), "utf-8")


def _matrix(value: RValue) -> RMatrix:
    """Return a matrix that is in the file, though perhaps wrapped as a DelayedArray."""
    inner = value.get("seed") or value
    if not (inner.is_matrix or inner.is_frame):
        raise InputError(f"Its {value.classes[0]} keeps the values outside the object, as BPCells does. {EXPORT}")
    return inner.matrix()


def _seurat(seurat: RValue, asked: list[str]) -> AnnData:
    assays = dict(seurat["assays"].items())
    defined = _measured(assays, seurat["active.assay"].vector()[0])
    has_layer = defined and asked and asked[0] in dict((assays[defined].get("layers") or assays[defined]).items())
    assay = _choose("assay", assays, [] if has_layer else asked, defined)
    if assay.get("layers"):
        cells, genes = assay["cells"].matrix(), assay["features"].matrix()
        layers = dict(assay["layers"].items())
        kinds = [asked.pop(0)] if asked and asked[0] in layers else ["counts", "data"]
        matrices = {kind: _join_layers(layers, kind, genes, cells) for kind in kinds}
        var, gene_names, cell_names = assay["meta.data"].frame(), genes.rows, cells.rows
    else:
        slots = {kind: _matrix(assay[kind]) for kind in ("counts", "data")}
        _, gene_names, cell_names = slots["counts" if all(slots["counts"].values.shape) else "data"]
        same = {kind: slot for kind, slot in slots.items() if slot.rows is not None and slot.rows.equals(gene_names)}
        matrices = {kind: slot.values for kind, slot in same.items()}
        var = assay["meta.features"].frame()
        var = var.reindex(gene_names) if var.index.is_unique else var
    obs = seurat["meta.data"].frame()
    if (idents := seurat.get("active.ident")) and "ident" not in obs:
        obs["ident"] = pd.Series(idents.vector(), index=idents.names("names"))
    matrices = {kind: values for kind, values in matrices.items() if values is not None}
    return add_seurat_slides(_assemble(matrices, obs.reindex(cell_names), cell_names, var, gene_names), seurat)


def _join_layers(layers: dict[str, RValue], kind: str, genes: RMatrix, cells: RMatrix) -> Any:
    """Join Seurat 5's `counts.a` and `counts.b`. Two tables of true and false say which genes and cells each has."""
    names = [name for name in layers if kind in (name, name.partition(".")[0])]
    names = [name for name in names if "Gene Expression" in name] or names  # and not the antibodies beside it
    names = [kind] if kind in names and cells.values[:, cells.columns == kind].all() else names
    if not names or not (cells.values[:, pd.Index(cells.columns).isin(names)].sum(axis=1) == 1).all():
        if names and kind != "data":
            raise InputError(f"The layers {listed(names)} do not hold each cell once. Name one in sheet=.")
        return None
    blocks, order = [], []
    for name in names:
        rows, columns = (np.flatnonzero(side.values[:, side.columns == name]) for side in (genes, cells))
        if (values := _matrix(layers[name]).values).shape == (len(genes.values), len(cells.values)):
            return values
        values = sparse.csc_matrix(values)
        shape = len(genes.values), len(columns)
        blocks.append(sparse.csc_matrix((values.data, rows[values.indices], values.indptr), shape))
        order.append(columns)
    return sparse.hstack(blocks, format="csc")[:, np.argsort(np.concatenate(order))]


def _experiment(whole: RValue, asked: list[str]) -> AnnData:
    """Read a SummarizedExperiment, an ExpressionSet, or a list of matrices."""
    # Made from a Seurat object, an experiment has the active assay as its main one, and the others as altExps.
    main_name = title.vector()[0] if (title := whole.get("int_metadata", "mainExpName")) else "main"
    others = whole.get("int_colData", "altExps")
    experiments = {main_name: whole} | {name: other["se"] for name, other in (others.items() if others else ())}
    value = _choose("experiment", experiments, asked, _measured(experiments, main_name) or main_name)

    slot = value.get("assays") or value.get("assayData") or value
    slot = slot.get(".->data") or slot.get("data") or slot
    assays = {name: assay for name, assay in slot.items() if slot is not value or assay.is_matrix}
    names = sorted(assays, key=lambda name: ([name] != asked[:1], name not in _MAIN_ASSAYS))
    values, gene_names, cell_names = _matrix(_choose("assay", assays, asked, names[0]))
    layers = {name: each.matrix().values for name in names[1:] if (each := assays[name]).is_matrix or each.is_frame}

    def table(*places: RValue | None) -> pd.DataFrame:
        return max((place.frame() for place in places if place), key=lambda t: t.shape[::-1], default=pd.DataFrame())

    ranges = value.get("rowRanges") or value
    obs = table(*map(whole.get, ["colData", "phenoData", "samples", "targets"]))
    var = table(ranges.get("elementMetadata"), *map(value.get, ["elementMetadata", "featureData", "genes"]))
    # An experiment keeps the names apart from its assays, whose own names may be absent or out of date.
    own = (ranges.get("partitioning") or ranges.get("ranges") or ranges).names("NAMES")
    gene_names = next((names for names in (own, gene_names) if names is not None), pd.RangeIndex(values.shape[0]))
    if whole.get("colData") and not isinstance(obs.index, pd.RangeIndex):
        cell_names = obs.index
    elif cell_names is None:
        cell_names = pd.Index(obs["Barcode"]) if "Barcode" in obs else pd.RangeIndex(values.shape[1])
    return add_experiment_slides(_assemble({names[0]: values} | layers, obs, cell_names, var, gene_names), whole)


def _assemble(matrices: dict, obs: pd.DataFrame, cells: pd.Index, var: pd.DataFrame, genes: pd.Index) -> AnnData:
    """Put the first matrix in X, and those of its shape in layers."""
    if not matrices:
        raise InputError("It holds neither counts nor normalised data. Save an object that still has its counts.")
    (name, main), *others = matrices.items()
    kept = {name: values.T for name, values in others if values.shape == main.shape and values.dtype != object}
    layers = dict(zip(safe_names(kept), kept.values(), strict=True))
    return AnnData(main.T, storable(obs, cells), storable(var, genes), layers=layers, uns={"X_name": name})


def add_seurat_slides(adata: AnnData, seurat: RValue) -> AnnData:
    """Place each spot by the first of the object's images that has it. Later ones may be cut from that."""
    positions, slides = np.full((adata.n_obs, 2), np.nan), np.full(adata.n_obs, None)
    for name, image in images.items() if (images := seurat.get("images")) else ():
        found = _positions(image).reindex(adata.obs_names).to_numpy(float)
        if not (is_new := np.isnan(positions[:, 0]) & ~np.isnan(found[:, 0])).any():
            continue
        positions[is_new], slides[is_new] = found[is_new], name
        if (picture := image.get("image")) and (factors := image.get("scale.factors")) and len(picture.vector()) > 1:
            pixels = picture.vector().reshape(picture["dim"].vector(), order="F")
            size = "lowres" if max(pixels.shape) <= _WIDEST_LOWRES else "hires"
            _add_picture(adata, name, size, (255 * pixels.clip(0, 1)).round(), factors[size].vector()[0])
    if any(slides):
        adata.obsm["spatial"], adata.obs["library_id"] = positions, pd.Categorical(slides)
    return adata


def add_experiment_slides(adata: AnnData, experiment: RValue) -> AnnData:
    """Take a SpatialExperiment's `spatialCoords`, `sample_id` and the pictures that are in the file."""
    if not (coordinates := experiment.get("int_colData", "spatialCoords")) or not len(coordinates.vector()):
        return adata
    positions, _, axes = coordinates.matrix()
    adata.obsm["spatial"] = positions[:, [1, 0] if axes is not None and "row" in axes[0] else [0, 1]].astype(float)
    adata.obs["library_id"] = adata.obs["sample_id"].astype("category")
    if (images := experiment.get("int_metadata", "imgData")) and images.get("data"):
        for row, (_, image) in zip(images.frame().itertuples(), images["data"].items(), strict=True):
            # A raster has a colour such as #RRGGBB for each pixel, row after row.
            colours = raster.vector() if (raster := image.get("image")) and raster.classes == ["raster"] else [""]
            if raster and all(str(colour).startswith("#") for colour in colours):
                pixels = np.frombuffer(bytes.fromhex("".join(colour[1:7] for colour in colours)), np.uint8)
                pixels = pixels.reshape(*raster["dim"].vector(), 3)
                _add_picture(adata, row.sample_id, row.image_id, pixels, row.scaleFactor)
    return adata


def _positions(image: RValue) -> pd.DataFrame:
    """Return x and y by spot: a table for Slide-seq and older Visium, and centroids for the rest."""
    if table := image.get("coordinates"):
        found = table.frame()
        return found[["imagecol", "imagerow"]] if "imagecol" in found else found.iloc[:, :2]
    if not (centroids := image.get("boundaries", "centroids")):
        return pd.DataFrame(columns=["x", "y"])
    found = pd.DataFrame(centroids["coords"].matrix().values[:, :2], centroids.names("cells"))
    # Visium's x was the picture's row, until Seurat began to mark the objects in which it is not.
    is_upright = (mark := image.get("coords_x_orientation")) and "horizontal" in mark.vector()
    return found.iloc[:, ::-1] if image.classes == ["VisiumV2"] and not is_upright else found


def _add_picture(adata: AnnData, slide: str, size: str, pixels: np.ndarray, scale: float) -> None:
    found = adata.uns.setdefault("spatial", {}).setdefault(slide, {"images": {}, "scalefactors": {}})
    found["images"][size], found["scalefactors"][f"tissue_{size}_scalef"] = pixels.astype(np.uint8), float(scale)
