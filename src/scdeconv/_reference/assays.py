"""An atlas mixes UMIs of whole cells, UMIs of nuclei and reads. These are three units, and are kept apart."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._matrix.chunks import Matrix
from scdeconv._measurement import MANY_READS
from scdeconv._measurement.references import annotated_nuclei
from scdeconv._messages import listed, logger, warn
from scdeconv._reference.groups import Groups, encode

KINDS = ("umi", "nuclei", "reads")
UMI, NUCLEI, READS = range(3)
_FULL_LENGTH = re.compile(r"smart|ss2|fluidigm|flash.?seq|full.?length|patch.?seq", re.IGNORECASE)
_ENOUGH_CELLS = 20
_MUCH_DEEPER = 10
_LIBRARY_COLUMNS = ("batch", "library", "library_id", "sample", "sample_id", "orig.ident")


@dataclass(frozen=True)
class Assays:
    """For each cell, its assay's code, its kind of unit, and whether it has the kind chosen for its profile."""

    assay_of: np.ndarray
    kind_of: np.ndarray
    chosen: np.ndarray
    main: int
    platform: str
    #: Cells with one code were sequenced together.
    library_of: np.ndarray
    nuclei: np.ndarray


def resolve_assays(adata: AnnData, groups: Groups, matrix: Matrix, reads: np.ndarray | bool = False) -> Assays:
    """Choose one kind for each tissue and type: the kind that covers most of them, wherever it has enough cells.

    `reads` masks the cells that are known to be full-length, whatever their annotation says.
    """
    assay_of, full_length = _search(adata, "assay", _FULL_LENGTH)
    nucleus = (said := annotated_nuclei(adata.obs)) == 1
    used = groups.used
    if matrix.platform == "counts" and not full_length.any():
        full_length = ~full_length
    kind_of = np.where(full_length | reads, READS, np.where(nucleus, NUCLEI, UMI))
    main, chosen = int(kind_of[used][0]), used
    if (kind_of[used] != main).any():
        counts = np.stack([groups.count(used & (kind_of == kind)).ravel() for kind in range(len(KINDS))])
        enough = counts >= np.clip(counts.max(axis=0), 1, _ENOUGH_CELLS)
        main = int(enough.sum(axis=1).argmax())
        chosen = used & (kind_of == np.where(enough[main], main, counts.argmax(axis=0))[groups.pair_of])
        logger.info(f"The assays mix units. Using {KINDS[main]!r}; left out {(used & ~chosen).sum():,} other cells.")
        if len(others := np.unique(groups.type_of[chosen & (kind_of != main)])):
            warn(
                f"These types have too few cells measured as {KINDS[main]!r} in some tissue, so their profiles there "
                f"come from another assay and may be biased: {listed(groups.types[code] for code in others)}. "
                "Leave them out with cell_types=, or subset the reference to one assay."
            )
    platform = ("counts" if main == READS else "umi") if matrix.is_counts else "unknown"
    assay_of = assay_of * 2 + nucleus
    library_of = assay_of * (len(groups.donors) + 1) + groups.donor_of
    for name in adata.obs.columns.intersection(_LIBRARY_COLUMNS):
        codes, names = encode(adata.obs[name])
        if 5 * len(names) < adata.n_obs:  # or else it names cells
            library_of = pd.factorize(library_of * (len(names) + 1) + codes)[0]
    return Assays(assay_of, kind_of, chosen, main, platform, library_of, said)


def find_hidden_reads(matrix: Matrix, totals: np.ndarray, assays: Assays, n_jobs: int | None) -> np.ndarray:
    """Mask the full-length cells among UMI cells: they are far deeper, and hardly a gene of theirs has few counts."""
    among, found = assays.chosen & (assays.kind_of != READS), np.zeros(len(totals), dtype=bool)
    if matrix.is_counts and among.any():
        deep = np.flatnonzero(among & (totals > _MUCH_DEEPER * np.median(totals[among])))
        for positions, many in matrix[deep].map(_mostly_many_reads, n_jobs=n_jobs):
            found[deep[positions]] = many
    return found


def _mostly_many_reads(chunk: sparse.csr_matrix) -> np.ndarray:
    return 2 * (chunk >= MANY_READS).getnnz(axis=1) > (chunk > 0).getnnz(axis=1)


def _search(adata: AnnData, name: str, pattern: re.Pattern) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's codes from 0, and where it matches."""
    if name not in adata.obs:
        return np.zeros(adata.n_obs, dtype=np.int64), np.zeros(adata.n_obs, dtype=bool)
    codes, names = encode(adata.obs[name])
    return codes + 1, np.array([False, *(bool(pattern.search(name)) for name in names)])[codes + 1]
