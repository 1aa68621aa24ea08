"""Which cell belongs to which type, tissue, donor and assay, and which tissue lends its profiles."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._grouping import donor_columns
from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._signature import MAX_TYPES, NO_TISSUE, find_tissue
from scdeconv._slots import column

_NO_TYPE = re.compile(
    r"(|nan?|none|null|un(known|assigned|classified|labell?ed|annotated|determined|defined|identified)|ambiguous"
    r"|not?(applicable|assigned|available)|debris|junk|dead|dying|empty(droplets?)?|filtered|removed|discard(ed)?)"
    r"(cells?)?|.*(doublet|multiplet|lowqual|poorqual|lowqc).*"
)
_TISSUES_NAMED = 4
_BLOOD = re.compile(r"(adult)?((peripheral|whole|venous)?blood(mononuclearcells?)?|pbmcs?|pb)")


@dataclass(frozen=True)
class Groups:
    """Codes for each row. A row that is left out has -1 in `type_of` and `tissue_of`."""

    types: list[str]
    tissues: list[str]
    type_of: np.ndarray
    tissue_of: np.ndarray
    donor_of: np.ndarray
    donors: list[str]
    tissue_key: str | None
    donor_key: str | None
    #: Rows without a state have the last one. There is no other where `state_key` is None.
    state_of: np.ndarray
    states: list[str]

    @cached_property
    def used(self) -> np.ndarray:
        """Mask of the rows that count."""
        return self.type_of >= 0

    @cached_property
    def pair_of(self) -> np.ndarray:
        """Each row's position in the flattened tissues x types table, or -1."""
        return np.where(self.used, self.tissue_of * len(self.types) + self.type_of, -1)

    def count(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Count the rows in use, or those of them in a mask, as tissues x types."""
        pairs = self.pair_of[self.used if rows is None else rows]
        return np.bincount(pairs, minlength=len(self.tissues) * len(self.types)).reshape(len(self.tissues), -1)


def find_key(adata: AnnData, key: str | None, argument: str) -> str | None:
    """Resolve `tissue_key` or `donor_key`: "auto" is the usual column where there is one."""
    if key == "auto":
        usual = ["tissue"] if argument == "tissue_key" else donor_columns(adata.obs)
        return next((name for name in usual if name in adata.obs and adata.obs[name].notna().any()), None)
    if key is not None:
        column(adata, key, argument)
    return key


def encode(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return codes (-1 where missing) and names as text, in the order of the categories."""
    categorical = pd.Categorical(values)
    merged, names = pd.factorize(np.array([str(name) for name in categorical.categories], dtype=object))
    return np.append(merged, -1)[categorical.codes], list(names)


def as_labels(cell_types: Iterable[object] | None) -> list[str] | None:
    """Read `cell_types=`: one label or several, as text."""
    if cell_types is None:
        return None
    if not (labels := [str(name) for name in ([cell_types] if isinstance(cell_types, str) else cell_types)]):
        raise InputError("cell_types= is empty. Name the labels to keep, or leave it out to keep all.")
    return labels


def check_mask(mask: np.ndarray | None, n_rows: int) -> np.ndarray | None:
    """Read `mask_obs=`."""
    if mask is not None and (np.shape(mask) != (n_rows,) or np.asarray(mask).dtype != bool):
        raise InputError(f"mask_obs= takes one True or False for each of the {n_rows:,} rows.")
    return None if mask is None else np.asarray(mask)


def resolve_groups(
    adata: AnnData,
    groupby: str,
    *,
    tissue_key: str | None = "auto",
    donor_key: str | None = "auto",
    state_key: str | None = None,
    cell_types: Iterable[object] | None = None,
    rows: np.ndarray | None = None,
) -> Groups:
    """Read the annotations, leaving out rows with no label or tissue, or outside `cell_types` or the mask `rows`."""
    if adata.obs.columns.empty:
        raise InputError(
            "The reference has no labels. Pass labels= to sd.io.read_reference, or read a table with one column a "
            "type with sd.io.read_signature."
        )
    type_of, types = encode(column(adata, groupby, "groupby"))
    asked = np.ones(adata.n_obs, dtype=bool) if rows is None else np.asarray(rows, dtype=bool)
    if (names := as_labels(cell_types)) is None:
        wanted = [not _NO_TYPE.fullmatch(re.sub(r"[\s_./?-]", "", name.casefold())) for name in types]
    else:
        _, present = _drop_unused(type_of, types, type_of >= 0)
        if absent := sorted(set(names) - set(present)):
            raise InputError(
                f"obs[{groupby!r}] has no {listed(absent)}. Choose cell_types= from {listed(present, 40)}."
            )
        wanted = [name in names for name in types]
    used = asked & np.append(wanted, False).astype(bool)[type_of]
    if cell_types is None and (n_out := asked.sum() - used.sum()):
        no_types = _drop_unused(type_of, types, asked & ~used & (type_of >= 0))[1]
        named = f" or is no cell type: {listed(no_types, 20)}. cell_types= can keep those" if no_types else ""
        logger.info(f"Left out {n_out:,} cells whose {groupby!r} is missing{named}.")

    tissue_key, donor_key = find_key(adata, tissue_key, "tissue_key"), find_key(adata, donor_key, "donor_key")
    everyone = np.zeros(adata.n_obs, dtype=np.int64)
    tissue_of, tissues = encode(adata.obs[tissue_key]) if tissue_key else (everyone, [NO_TISSUE])
    if n_out := (used & (tissue_of < 0)).sum():
        logger.info(f"Left out {n_out:,} cells whose {tissue_key!r} is missing. tissue_key=None would keep them.")
        if len(lost := np.setdiff1d(type_of[used], type_of[used & (tissue_of >= 0)])):
            warn(
                f"No cell of {listed((types[code] for code in lost), 20)} has a value in obs[{tissue_key!r}], so these "
                "types are left out. Fill it in, or set tissue_key=None."
            )
        used &= tissue_of >= 0
    if not used.any():
        raise InputError(f"No cell is left with a label in obs[{groupby!r}]. Set groupby= to the column of cell types.")
    type_of, types = _drop_unused(type_of, types, used)
    tissue_of, tissues = _drop_unused(tissue_of, tissues, used)
    state_of, states = encode(column(adata, state_key, "state_key")) if state_key else (everyone - 1, [])
    state_of, states = _drop_unused(state_of, states, used & (state_of >= 0))
    for argument, key, found in (
        ("groupby", groupby, types),
        ("tissue_key", tissue_key, tissues),
        ("state_key", state_key, states),
    ):
        if len(found) > MAX_TYPES:
            raise InputError(
                f"obs[{key!r}] has {len(found):,} different values ({listed(found, 3)}), and the limit is "
                f"{MAX_TYPES:,}. Set {argument}= to a column of labels, not of barcodes or measurements."
            )
    donor_of, donors = encode(adata.obs[donor_key]) if donor_key else (everyone, ["all"])
    donor_of, donors = _drop_unused(np.where(donor_of < 0, len(donors), donor_of), [*donors, "missing"], used)
    state_of = np.where(state_of < 0, len(states), state_of)
    return Groups(types, tissues, type_of, tissue_of, donor_of, donors, tissue_key, donor_key, state_of, [*states, ""])


def _drop_unused(codes: np.ndarray, names: list[str], used: np.ndarray) -> tuple[np.ndarray, list[str]]:
    present = np.bincount(codes[used], minlength=len(names)) > 0
    renumbered = np.append(np.cumsum(present) - 1, -1)
    return np.where(used, renumbered[codes], -1), [names[code] for code in np.flatnonzero(present)]


def plan_profiles(
    groups: Groups, *, min_cells: int = 100, fallback: str | None = "auto", counts: np.ndarray | None = None
) -> pd.DataFrame:
    """Apply the blood fallback: one row a profile, with `cell_type`, `tissue`, `source`, `n_cells` and `pair`.

    `pair` is the value of `groups.pair_of` in the rows that make the profile. With `min_cells=1` only absent
    types are borrowed, which suits a table of cluster means.
    """
    if min_cells < 0:
        raise InputError(f"min_cells={min_cells} is not a number of cells. Use 0 or more.")
    counts = groups.count() if counts is None else counts
    source = np.repeat(np.arange(len(groups.tissues))[:, None], len(groups.types), axis=1)
    blood = _find_blood(groups.tissues, counts.sum(axis=1), fallback)
    if blood is not None:
        source[(counts < min_cells) & (counts[blood] >= max(min_cells, 1))] = blood
    n_cells = np.take_along_axis(counts, source, axis=0)
    tissue, kind = np.nonzero(n_cells)
    tissues, types = np.array(groups.tissues, dtype=object), np.array(groups.types, dtype=object)
    plan = pd.DataFrame(
        {
            "cell_type": types[kind],
            "tissue": tissues[tissue],
            "source": tissues[source[tissue, kind]],
            "n_cells": n_cells[tissue, kind],
            "pair": source[tissue, kind] * len(types) + kind,
        }
    )
    borrowed = plan[source[tissue, kind] != tissue]
    if (n_tissues := borrowed["tissue"].nunique()) > _TISSUES_NAMED:
        logger.info(
            f"{n_tissues} tissues borrow {len(borrowed):,} profiles from {borrowed['source'].iloc[0]}, as "
            f"sd.pl.sources shows: {listed(borrowed['cell_type'].unique(), MAX_TYPES)}."
        )
    else:
        for name, own in borrowed.groupby("tissue", sort=False):
            logger.info(f"{name} borrows from {own['source'].iloc[0]}: {listed(own['cell_type'], MAX_TYPES)}.")
    if len(few := plan[plan["n_cells"] < min_cells]):
        names = few["cell_type"] if len(tissues) == 1 else few["tissue"] + ": " + few["cell_type"]
        logger.info(f"{len(few)} cell type(s) have fewer than {min_cells} cells: {listed(names, 20)}.")
    return plan


def _find_blood(tissues: list[str], sizes: np.ndarray, fallback: str | None) -> int | None:
    if fallback == "auto":
        found = [code for code, name in enumerate(tissues) if _BLOOD.fullmatch(re.sub("[^a-z]", "", name.casefold()))]
        return max(found, key=lambda code: sizes[code], default=None)
    if fallback is None:
        return None
    if (name := find_tissue(fallback, tissues)) is None:
        raise InputError(f"There is no tissue {fallback!r}. Set fallback= to one of {listed(tissues, 60)}, or None.")
    return tissues.index(name)
