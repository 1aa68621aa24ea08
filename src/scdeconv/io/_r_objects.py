"""Seurat's and Bioconductor's objects, and R's matrices and data frames, as AnnData or as a table."""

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
from scdeconv.io._annotation import storable
from scdeconv.io._r_slides import add_experiment_slides, add_seurat_slides
from scdeconv.io._r_values import EXPORT, RMatrix, RValue, read_r
from scdeconv.io._table import Options, Table
from scdeconv.io._text import read_table

_MAIN_ASSAYS = ("counts", "exprs", "E", "unstranded")
# What Seurat's loaders call the measured RNA. The active assay is often one that was corrected, integrated or sketched.
_MEASURED = re.compile(r"RNA|Spatial(\.(\d+um|Polygons))?|Xenium|Vizgen|Nanostring|originalexp|Gene Expression")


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
