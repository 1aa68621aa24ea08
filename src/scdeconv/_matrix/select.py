"""Which slot of an AnnData to use, judged by its values whatever it is called."""

import re
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np
from anndata import AnnData
from scipy import sparse

from scdeconv._genes import rna_features
from scdeconv._matrix.chunks import Decoder, Matrix, count_units, recover_counts
from scdeconv._matrix.files import open_reference
from scdeconv._matrix.storage import open_reader
from scdeconv._measurement import (
    ROWS_INSPECTED,
    Scale,
    cells_keep_depth,
    cells_platform,
    is_whole,
    resolve_scale,
    spread_rows,
)
from scdeconv._messages import InputError, check_choice, listed

_PARTS_OF_COUNTS = re.compile(r"(un)?spliced|ambiguous|nascent|mature|ambient|soup", re.IGNORECASE)
_RUN = 16  # rows are inspected in runs, since a file gives a run for the price of one row
# Where scanpy, AnnData and CELLxGENE keep an object's own values.
_DEFINED = ("layers['counts']", "X", "raw.X")


class _Candidate(NamedTuple):
    matrix: Matrix
    #: Whether it is more than a part of the counts, is counts, and has their spread; and its number of genes.
    rank: tuple[bool, bool, bool, int]
    total: float


def select_matrix(adata: AnnData, *, layer: str | None = None, scale: str = "auto", recover: bool = True) -> Matrix:
    """Return the slot that is nearest to the counts of all genes, without features that are not the cell's RNA.

    `layer` names a layer, "X" or "raw". `recover=False` picks the same slot but leaves normalised values normalised.
    """
    check_choice("scale", scale, get_args(Scale))
    if not adata.n_obs or not adata.n_vars:
        raise InputError(f"The data are empty: {adata.n_obs} rows x {adata.n_vars} genes. Check the filters before.")
    usable: list[_Candidate] = []
    refusals = []
    for slot, name in _list_slots(adata, layer).items():
        try:
            found = _judge(adata, slot, name, scale)
        except InputError as refusal:
            refusals.append(str(refusal))
            continue
        if all(found.rank) and not found.matrix.recovered and slot in _DEFINED[:2] and not usable:
            return found.matrix
        usable.append(found)
    if not usable:
        raise InputError(" ".join(refusals[:3]))
    matrix = _choose([found for found in usable if found.rank == max(other.rank for other in usable)])
    if matrix.recovered and not recover:
        return replace(matrix, decoder=replace(matrix.decoder, usual_total=None), is_counts=False, platform="unknown")
    return matrix


def _choose(equals: list[_Candidate]) -> Matrix:
    """Take a slot that the formats define, unless its counts must be recovered and one layer stores them. Else ask."""
    equals = sorted(equals, key=lambda found: found.matrix.recovered)
    defined = next((found for found in equals if found.matrix.slot in _DEFINED), None)
    if defined and not defined.matrix.recovered:
        return defined.matrix
    # Smaller counts than the object's own are a part of them, and normalised ones a copy of another layer.
    layers = [found for found in equals if not defined or found.total >= 0.9 * defined.total]
    layers = [found for found in layers if found.matrix.recovered == layers[0].matrix.recovered]
    if np.allclose([found.total for found in layers], layers[0].total, rtol=1e-4):
        return layers[0].matrix
    if defined:
        return defined.matrix
    raise InputError(
        f"The values could be those of {', '.join(found.matrix.slot for found in layers)}, which differ. Set layer= "
        "to the one with the cells' counts."
    )


def _list_slots(adata: AnnData, layer: str | None) -> dict[str, str]:
    """Return each slot with its name for `layer=`: those with the most genes first, then the likeliest."""
    slots = {f"layers[{name!r}]": name for name in adata.layers if name == "counts"}
    if ("X" in adata.file) if adata.isbacked else (adata.X is not None):
        slots["X"] = "X"
    if adata.raw is not None:
        slots = {"raw.X": "raw"} | slots if adata.raw.n_vars > adata.n_vars else slots | {"raw.X": "raw"}
    slots |= {f"layers[{name!r}]": name for name in adata.layers if name is not None}
    if not slots:
        raise InputError("The data hold no matrix in X, raw or layers. Give an object with its counts.")
    if layer is None:
        return slots
    if layer not in slots.values():
        raise InputError(f"There is no layer {layer!r}. Set layer= to one of {listed(slots.values(), 30)}, or None.")
    return {{name: slot for slot, name in slots.items()}[layer]: layer}


def _open(adata: AnnData, slot: str, name: str) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return a slot's array, and the rows and columns of it that are meant."""
    holder = adata.raw if slot == "raw.X" else adata
    if slot in ("X", "raw.X") and adata.is_view and adata.isbacked:
        # A view of a file would read its part whole, so that is found in the file by name.
        file = open_reference(adata.filename)
        whole = file.raw if slot == "raw.X" else file
        if file.obs_names.is_unique and whole.var_names.is_unique:
            rows, columns = file.obs_names.get_indexer(adata.obs_names), whole.var_names.get_indexer(holder.var_names)
            if min(rows.min(), columns.min()) >= 0:
                return whole.X, rows, columns
    array = holder.X if slot in ("X", "raw.X") else adata.layers[name]
    return array, np.arange(array.shape[0]), np.arange(array.shape[1])


def _judge(adata: AnnData, slot: str, name: str, declared: str) -> _Candidate:
    var = adata.raw.var if slot == "raw.X" else adata.var
    (array, rows, columns), is_rna = _open(adata, slot, name), rna_features(var)
    all_columns = np.array_equal(columns[is_rna], np.arange(array.shape[1]))
    decoder = Decoder(slot, columns=None if all_columns else columns[is_rna])
    matrix = Matrix(open_reader(array), rows, var if all_columns else var[is_rna], decoder)
    starts = spread_rows(max(len(rows) - _RUN, 0) + 1, ROWS_INSPECTED // _RUN)
    stored = matrix.take_stored(np.unique(np.minimum(starts[:, None] + np.arange(_RUN), len(rows) - 1)))
    whole = is_whole(stored.data) and stored.data.min(initial=0) >= 0
    if slot.startswith("layers") and whole and stored.max() <= 1:
        raise InputError(f"{slot} holds only 0 and 1, as a mask does. Set layer= to a slot with the counts.")
    if not whole or declared not in ("auto", "linear"):  # whole numbers are linear, and quick to tell
        decoder = replace(decoder, scale=resolve_scale(stored, declared, what=slot, log1p=adata.uns.get("log1p")))
    sample = decoder.decode(stored)
    is_counts = decoder.scale == "linear" and cells_keep_depth(sample)
    mostly_whole = decoder.scale == "linear" and 5 * np.count_nonzero(sample.data != np.rint(sample.data)) <= sample.nnz
    if not mostly_whole and (total := _usual_total(sample)):
        decoder, sample, is_counts = replace(decoder, usual_total=total), recover_counts(sample, total), True
    if not is_counts and slot == "X" and "std" in var and 0.4 < stored.toarray().var(axis=0).mean() < 1.5:
        raise InputError("The genes in X are scaled to unit variance. Give an object that still has its counts.")
    platform = cells_platform(sample) if is_counts else "unknown"
    # Bins and rounded logs are whole too, but lack the spread of counts.
    spread = is_counts and sample.nnz > 0 and sample.data.std() > 0.7 * sample.data.mean()
    rank = (not _PARTS_OF_COUNTS.search(name), is_counts, bool(spread), matrix.shape[1])
    matrix = replace(matrix, decoder=decoder, is_counts=is_counts, platform=platform)
    return _Candidate(matrix, rank, float(sample.sum()))


def _usual_total(sample: sparse.csr_matrix) -> float | None:
    """Return the median count of a cell if these are counts times a factor for each cell."""
    sample = sample[np.diff(sample.indptr) > 1]
    units = count_units(sample)
    found = np.isfinite(units)
    if not found.any() or found.mean() < 0.95:
        return None
    # One step for all rows, other than 1, is a table rounded to some decimals.
    if np.allclose(units[found], units[found][0], rtol=0.01, atol=0) and abs(units[found][0] - 1) > 0.01:
        return None
    return float(np.median((np.asarray(sample.sum(axis=1)).ravel() / units)[found]))
