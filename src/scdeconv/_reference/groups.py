"""Which row of a reference belongs to which type, state, tissue, donor and assay.

An atlas mixes UMIs of whole cells, UMIs of nuclei and reads. These are three units, and are kept apart.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._grouping import donor_columns
from scdeconv._matrix import Matrix
from scdeconv._measurement.references import READS_OVER_UMIS, annotated_nuclei, annotated_reads, look_like_reads
from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._signature import MAX_TYPES, NO_TISSUE
from scdeconv._slots import column

_NO_TYPE = re.compile(
    r"nan?|none|null|(|un(known|assigned|classified|labell?ed|annotated|determined|defined|identified)|ambiguous"
    r"|not?(applicable|assigned|available)|debris|junk|dead|dying|empty(droplets?)?|filtered|removed|discard(ed)?)"
    r"(cells?)?|.*(doublet|multiplet|lowqual|poorqual|lowqc).*"
)
_NO_VALUE = ("", "nan", "na", "<na>", "none")  # what a missing value becomes in a column of text
UNITS = ("umi", "nuclei", "reads")
UMI, NUCLEI, READS = range(3)
_ENOUGH_CELLS = 20


@dataclass(frozen=True)
class Groups:
    """Codes for each row, and their names. A row that is left out has -1."""

    type_of: np.ndarray
    types: list[str]
    #: Rows without a state have the name "".
    state_of: np.ndarray
    states: list[str]
    tissue_of: np.ndarray
    tissues: list[str]
    donor_of: np.ndarray
    donors: list[str]
    tissue_key: str | None
    donor_key: str | None

    @cached_property
    def used(self) -> np.ndarray:
        """Mask of the rows that count."""
        return self.type_of >= 0

    @cached_property
    def pair_of(self) -> np.ndarray:
        """Each row's position in the flattened tissues x types table, or -1."""
        return np.where(self.used, self.tissue_of * len(self.types) + self.type_of, -1)

    def among(self, rows: np.ndarray) -> "Groups":
        """Return the groups of the rows in a mask."""
        used = self.used & rows
        return Groups(
            *_drop_unused(self.type_of, self.types, used),
            *_drop_unused(self.state_of, self.states, used),
            *_drop_unused(self.tissue_of, self.tissues, used),
            *_drop_unused(self.donor_of, self.donors, used),
            self.tissue_key,
            self.donor_key,
        )

    def count(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Count the rows in use, or those of them in a mask, as tissues x types."""
        pairs = self.pair_of[self.used if rows is None else rows]
        return np.bincount(pairs, minlength=len(self.tissues) * len(self.types)).reshape(len(self.tissues), -1)


def encode(values: pd.Series, same: Callable[[str], str] = str) -> tuple[np.ndarray, list[str]]:
    """Return codes (-1 where missing) and names as text, in the order of the categories.

    Names that `same` makes equal are one, under the first spelling.
    """
    categorical = pd.Categorical(values)
    names = [str(name) for name in categorical.categories.tolist()]
    merged = pd.factorize(np.array([same(name) for name in names], dtype=object))[0]
    return np.append(merged, -1)[categorical.codes], [names[at] for at in np.unique(merged, return_index=True)[1]]


def as_labels(cell_types: Iterable[object] | None) -> list[str] | None:
    """Read `cell_types=`: one label or several, as text."""
    if cell_types is None:
        return None
    if not (labels := [str(name) for name in ([cell_types] if isinstance(cell_types, str) else cell_types)]):
        raise InputError("cell_types= is empty. Name the labels to keep, or leave it out to keep all.")
    return labels


def as_mask(mask: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Read `mask_obs=`."""
    if mask is not None and (np.shape(mask) != (n_rows,) or np.asarray(mask).dtype != bool):
        raise InputError(f"mask_obs= takes one True or False for each of the {n_rows:,} rows.")
    return np.ones(n_rows, dtype=bool) if mask is None else np.asarray(mask)


def resolve_groups(
    adata: AnnData,
    groupby: str,
    tissue_key: str | None = "auto",
    donor_key: str | None = "auto",
    cell_types: Iterable[object] | None = None,
    *,
    state_key: str | None = None,
    rows: np.ndarray | None = None,
) -> Groups:
    """Read the annotations, leaving out rows with no label or tissue, or outside `cell_types` or the mask `rows`."""
    if adata.obs.columns.empty:
        raise InputError(
            "The reference has no labels. Pass labels= to sd.io.read_reference, or read a table with one column a "
            "type with sd.io.read_signature."
        )
    type_of, types = encode(column(adata, groupby, "groupby"), str.strip)
    used = _labelled(type_of, types, as_labels(cell_types), as_mask(rows, adata.n_obs), groupby)
    tissue_key = _first_filled(adata.obs, ["tissue"]) if tissue_key == "auto" else tissue_key
    donor_key = _first_filled(adata.obs, donor_columns(adata.obs)) if donor_key == "auto" else donor_key
    tissue_of, tissues = _read_tissues(adata, tissue_key, used)
    if n_out := (used & (tissue_of < 0)).sum():
        logger.info(f"Left out {n_out:,} cells whose {tissue_key!r} is missing. tissue_key=None would keep them.")
        if len(lost := np.setdiff1d(type_of[used], type_of[tissue_of >= 0])):
            warn(
                f"No cell of {listed((types[code] for code in lost), 20)} has a value in obs[{tissue_key!r}], so these "
                "types are left out. Fill it in, or set tissue_key=None."
            )
        used &= tissue_of >= 0
    type_of, types = _drop_unused(type_of, types, used)
    state_of, states = _read_optional(adata, state_key, "state_key", "", used)
    donor_of, donors = _read_optional(adata, donor_key, "donor_key", "missing", used)
    for argument, found in {"groupby": types, "tissue_key": tissues, "state_key": states}.items():
        if len(found) > MAX_TYPES + ("" in found):
            raise InputError(
                f"The column has {len(found):,} different values ({listed(found, 3)}), and the limit is "
                f"{MAX_TYPES:,}. Set {argument}= to a column of labels, not of barcodes or measurements."
            )
    return Groups(type_of, types, state_of, states, tissue_of, tissues, donor_of, donors, tissue_key, donor_key)


def _labelled(
    type_of: np.ndarray, types: list[str], cell_types: list[str] | None, asked: np.ndarray, groupby: str
) -> np.ndarray:
    """Mask the rows of `cell_types`; or without it, those whose label is a cell type."""
    if cell_types is None:
        wanted = [not _NO_TYPE.fullmatch(re.sub(r"[\s_./?-]", "", name.casefold())) for name in types]
    else:
        present, names = _drop_unused(type_of, types, type_of >= 0)[1], {name.strip() for name in cell_types}
        if absent := sorted(names - {name.strip() for name in present}):
            raise InputError(
                f"obs[{groupby!r}] has no {listed(absent)}. Choose cell_types= from {listed(present, 40)}."
            )
        wanted = [name.strip() in names for name in types]
    used = asked & np.array([*wanted, False])[type_of]
    if not used.any():
        raise InputError(f"No cell is left with a label in obs[{groupby!r}]. Set groupby= to the column of cell types.")
    if cell_types is None and (n_out := asked.sum() - used.sum()):
        no_types = _drop_unused(type_of, types, asked & ~used & (type_of >= 0))[1]
        named = f" or is no cell type: {listed(no_types, 20)}. cell_types= can keep those" if no_types else ""
        logger.info(f"Left out {n_out:,} cells whose {groupby!r} is missing{named}.")
    return used


def _first_filled(obs: pd.DataFrame, names: list[str]) -> str | None:
    return next((name for name in names if name in obs and obs[name].count()), None)


def _read_tissues(adata: AnnData, key: str | None, used: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each row's tissue, whatever its letter case. Where only one is named, every row is from it."""
    named = []
    if key is not None:
        codes, names = encode(column(adata, key, "tissue_key"), lambda name: name.strip().casefold())
        codes, names = _drop_unused(codes, names, used & (codes >= 0))
        if len(named := [name for name in names if name.strip().casefold() not in _NO_VALUE]) > 1:
            return codes, names
    return np.where(used, 0, -1), named or [NO_TISSUE]


def _read_optional(
    adata: AnnData, key: str | None, argument: str, missing: str, used: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return the codes of a column in which rows without a value form a group, which comes last."""
    if key is None:
        return np.where(used, 0, -1), [missing]
    codes, names = encode(column(adata, key, argument), str.strip)
    return _drop_unused(np.where(codes < 0, len(names), codes), [*names, missing], used)


def _drop_unused(codes: np.ndarray, names: list[str], used: np.ndarray) -> tuple[np.ndarray, list[str]]:
    present = np.bincount(codes[used], minlength=len(names)) > 0
    renumbered = np.append(np.cumsum(present) - 1, -1)
    return np.where(used, renumbered[codes], -1), [names[code] for code in np.flatnonzero(present)]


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
