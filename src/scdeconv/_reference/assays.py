"""An atlas mixes UMIs of whole cells, UMIs of nuclei and reads. These are three units, and are kept apart."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from scdeconv._matrix import Matrix
from scdeconv._measurement.references import READS_OVER_UMIS, annotated_nuclei, annotated_reads, look_like_reads
from scdeconv._messages import listed, logger, warn
from scdeconv._reference.groups import Groups

UNITS = ("umi", "nuclei", "reads")
UMI, NUCLEI, READS = range(3)
_ENOUGH_CELLS = 20


class Assays(NamedTuple):
    """Each cell's unit, whether that is the unit chosen for its profile, and the unit of most profiles."""

    unit_of: np.ndarray
    chosen: np.ndarray
    main: int
    platform: str


def resolve_assays(obs: pd.DataFrame, groups: Groups, matrix: Matrix, reads: np.ndarray | bool = False) -> Assays:
    """Choose one unit for each tissue and type: the unit that covers most of them, wherever it has enough cells.

    `reads` masks the cells that are known to be full-length, whatever their annotation says.
    """
    full_length, used = annotated_reads(obs), groups.used
    if matrix.platform == "counts" and not full_length.any():
        reads = True
    unit_of = np.where(full_length | reads, READS, np.where(annotated_nuclei(obs) == 1, NUCLEI, UMI))
    main, chosen = int(unit_of[used.argmax()]), used
    if (used & (unit_of != main)).any():
        counts = np.stack([groups.count(used & (unit_of == unit)).ravel() for unit in range(len(UNITS))])
        enough = counts >= np.clip(counts.max(axis=0), 1, _ENOUGH_CELLS)
        main = int(enough.sum(axis=1).argmax())
        chosen = used & (unit_of == np.where(enough[main], main, counts.argmax(axis=0))[groups.pair_of])
        logger.info(f"The assays mix units. Using {UNITS[main]!r}; left out {(used & ~chosen).sum():,} other cells.")
        if len(others := np.unique(groups.type_of[chosen & (unit_of != main)])):
            warn(
                f"These types have too few cells measured as {UNITS[main]!r} in some tissue, so their profiles there "
                f"come from another assay and may be biased: {listed(groups.types[code] for code in others)}. "
                "Leave them out with cell_types=, or subset the reference to one assay."
            )
    platform = ("counts" if main == READS else "umi") if matrix.is_counts else "unknown"
    return Assays(unit_of, chosen, main, platform)


def find_hidden_reads(matrix: Matrix, totals: np.ndarray, assays: Assays, n_jobs: int | None) -> np.ndarray:
    """Mask the full-length cells among those that were taken for UMIs."""
    among, found = assays.chosen & (assays.unit_of != READS), np.zeros(len(totals), dtype=bool)
    if matrix.is_counts and among.any():
        deep = np.flatnonzero(among & (totals > READS_OVER_UMIS * np.median(totals[among])))
        for positions, are_reads in matrix[deep].map(look_like_reads, n_jobs=n_jobs):
            found[deep[positions]] = are_reads
    return found
