"""Profiles and states from sorted samples, arrays, and sums or means of cells."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._core.quantiles import reference_quantiles
from scdeconv._genes import gene_lengths, looks_like_probes
from scdeconv._matrix import Matrix
from scdeconv._measurement import (
    Platform,
    are_counts,
    are_means_per_cell,
    count_step,
    is_array,
    resolve_scale,
    sums_platform,
    to_linear,
)
from scdeconv._measurement.references import annotated_nuclei
from scdeconv._messages import InputError, logger
from scdeconv._reference.fallback import add_borrowed_states
from scdeconv._reference.groups import Groups, plan_profiles
from scdeconv._reference.references import Reference
from scdeconv._signature import STANDARD_ERROR, assemble, set_states

_MOST_VALUES = 500_000_000
_CELL_COUNT_COLUMNS = ("n_cells", "n_obs_aggregated", "psbulk_cells", "psbulk_n_cells", "ncells")
# Replicates differ fourfold in up to this share of their expressed genes, and most states of a type in more.
_REPLICATE_NOISE = 0.03


class Samples(NamedTuple):
    """Dense rows x genes. Arrays stay as they are; anything else is linear and per million."""

    values: np.ndarray
    scale: str
    var: pd.DataFrame
    platform: Platform
    #: Each row's linear sum as it was given, and whether it is a sum of counts.
    totals: np.ndarray
    counted: bool


def load_samples(matrix: Matrix, *, keep_logs: bool = False) -> Samples:
    """Read all rows, and judge how they were measured. `keep_logs` leaves normalised logs of any platform alone."""
    if matrix.shape[0] * matrix.shape[1] > _MOST_VALUES:
        raise InputError(
            f"{matrix.shape[0]:,} samples x {matrix.shape[1]:,} genes is past the limit of {_MOST_VALUES:,} "
            "values. If the rows are single cells, set kind='cells'."
        )
    stored = matrix.take_stored(np.arange(matrix.shape[0])).toarray()
    complete = np.isfinite(stored).all(axis=0)
    if not complete.all():
        logger.info(f"Left out {(~complete).sum():,} genes that lack a value in some sample.")
    stored, var = stored[:, complete], matrix.var[complete].copy()
    if not stored.any(axis=1).all() or (matrix.scale != "log2" and stored.min() < 0):
        raise InputError("A sample of the reference is empty or has negative values. Remove it.")
    linear = to_linear(stored, resolve_scale(stored, matrix.scale, what=matrix.slot))
    totals = linear.sum(axis=1)
    if looks_like_probes(var) or is_array(linear):
        return Samples(stored, matrix.scale, var, "array", totals, False)
    counted = are_counts(linear)
    platform: Platform = "umi" if not counted and are_means_per_cell(linear) else "unknown"
    if counted:
        platform = sums_platform(linear, gene_lengths(var))
    elif keep_logs and matrix.scale != "linear":
        return Samples(stored, matrix.scale, var, platform, totals, False)
    return Samples(linear * (1e6 / totals[:, None]), "linear", var, platform, totals, counted)


def from_samples(
    adata: AnnData, matrix: Matrix, groups: Groups, statistic: str | None, *, fallback: str | None, as_published: bool
) -> Reference:
    """Average each type's rows, and keep them as its states unless they are replicates. Absent types are borrowed.

    The papers' methods, `as_published`, take normalised logs as they come and know no RNA per cell.
    """
    samples = load_samples(matrix[groups.used], keep_logs=as_published)
    logger.info(
        f"Reference: {len(samples.values):,} sorted samples or profiles x {len(samples.var):,} genes, {matrix.scale} "
        f"values in {matrix.slot}."
    )
    plan = plan_profiles(groups, min_cells=1, fallback=fallback)
    members = tuple(np.flatnonzero(groups.pair_of[groups.used] == pair) for pair in plan.pop("pair"))
    n_cells = _cell_counts(adata.obs[groups.used])
    platform = samples.platform
    if samples.counted and platform == "unknown":  # one row a type is as likely a sum of UMIs as of reads
        platform = "umi" if n_cells is not None else "counts" if plan["n_cells"].median() >= 2 else "unknown"
    rows = _Rows(samples, n_cells, platform)

    names = np.array(groups.states, dtype=object)[groups.state_of[groups.used]]
    if len(groups.states) == 1 and not _are_replicates(rows, members, groups):
        shared = np.isin(np.arange(len(names)), np.concatenate([[], *(own for own in members if len(own) > 1)]))
        names = np.where(shared, adata.obs_names[groups.used].to_numpy(dtype=object), "")
    statistic = statistic or ("mean" if (names != "").any() or platform == "umi" else "median")
    values, errors, facts = zip(*(rows.average(own, statistic) for own in members), strict=True)
    said = pd.Series(annotated_nuclei(adata.obs)[groups.used])
    obs = plan.assign(**pd.DataFrame(facts), nuclei=[said[own].mean() for own in members])
    obs.loc[(obs["source"] != obs["tissue"]) | as_published, "rna_content"] = np.nan  # a lender has its own depth
    result = assemble(np.array(values), obs, samples.var, scale=samples.scale, platform=platform)
    result.layers[STANDARD_ERROR] = np.array(errors, dtype=np.float32)
    result.uns["input"] = {"kind": "samples", "slot": matrix.slot, "scale": matrix.scale}
    if platform == "array":
        result.uns["quantiles"] = to_linear(reference_quantiles(samples.values), samples.scale)
    _add_states(result, rows, members, names)
    add_borrowed_states(result)
    spread = np.array([rows.spread(own) for own in members], dtype=np.float32)
    return Reference(result, samples=samples.values, members=members, statistic=statistic, spread=spread)


class _Rows:
    """The samples, with what each one weighs and tells of RNA per cell."""

    def __init__(self, samples: Samples, n_cells: np.ndarray | None, platform: str) -> None:
        self.samples, self.linear = samples, to_linear(samples.values, samples.scale)
        self._total = self.linear.sum(axis=1).mean()
        self._n_cells = np.ones(len(self.linear), dtype=np.int64) if n_cells is None else n_cells
        summed = platform == "umi" and samples.counted
        self._weights = samples.totals if summed else self._n_cells
        known = platform == "umi" and (n_cells is not None or not summed)
        self._content = samples.totals / (self._n_cells if summed else 1) * (1 if known else np.nan)
        self._one_count = np.array([0 if platform == "array" else count_step(row) for row in self.linear])[:, None]

    def average(self, rows: np.ndarray, statistic: str) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Return the profile of some rows on their scale, its linear standard error, and its annotation."""
        shares, values = self._weights[rows] / self._weights[rows].sum(), self.samples.values[rows]
        counting = shares**2 @ (self._one_count[rows] * (self.linear[rows] + self._one_count[rows]))
        facts = {
            "n_cells": self._n_cells[rows].sum(),
            "total": self._total,
            "rna_content": np.average(self._content[rows], weights=self._n_cells[rows]),
        }
        profile = np.median(values, axis=0) if statistic == "median" else shares @ values
        return profile, np.maximum(self.spread(rows), np.sqrt(counting)), facts

    def spread(self, rows: np.ndarray) -> np.ndarray:
        """Return the standard error of some rows' linear mean that their differences show."""
        shares, values = self._weights[rows] / self._weights[rows].sum(), self.linear[rows]
        return np.sqrt(shares @ (values - shares @ values) ** 2 / max(len(rows) - 1, 1))


def _cell_counts(obs: pd.DataFrame) -> np.ndarray | None:
    """Return the number of cells in each row, where the tool that aggregated them has recorded it."""
    for name in obs.columns.intersection(_CELL_COUNT_COLUMNS):
        if ((counts := pd.to_numeric(obs[name], errors="coerce").to_numpy(dtype=float)) >= 1).all():
            return counts.astype(np.int64)
    return None


def _are_replicates(rows: _Rows, members: tuple[np.ndarray, ...], groups: Groups) -> bool:
    """Tell repeated measurements of each type from means of its states, once for the whole table.

    Replicates are arrays or libraries of counts, or come from different donors, or repeat most types and agree.
    """
    repeated = [own for own in members if len(own) > 1]
    if not repeated or rows.samples.platform == "array" or rows.samples.counted:
        return True
    donor_of = groups.donor_of[groups.used]
    if all(len(np.unique(donor_of[own])) == len(own) for own in repeated):
        return True
    if len(repeated) < 0.75 * len(members):
        return False
    levels = rows.linear / rows.linear.mean(axis=1, keepdims=True)
    differing = []
    for own in repeated:
        first, second = levels[own[:-1]], levels[own[1:]]
        high, low = np.maximum(first, second), np.minimum(first, second)
        differing.append(((high > 1) & (high > 4 * low)).sum() / max((high > 1).sum(), 1))
    return bool(np.mean(differing) < _REPLICATE_NOISE)


def _add_states(signature: AnnData, rows: _Rows, members: tuple[np.ndarray, ...], names: np.ndarray) -> None:
    """Give each profile one state for each name among its rows, if any of them has one."""
    table, values, errors = [], [], []
    profiles = signature.obs[["tissue", "cell_type", "rna_content"]].to_numpy()
    for (tissue, label, content), own in zip(profiles, members, strict=True):
        for name in pd.unique(names[own]) if (names[own] != "").any() else ():
            profile, error, facts = rows.average(own[names[own] == name], "mean")
            facts["rna_content"] *= 1 if content > 0 else np.nan
            table.append({"tissue": tissue, "cell_type": label, "state": name or f"{label} (other)", **facts})
            values.append(to_linear(profile, rows.samples.scale))
            errors.append(error)
    if table:
        set_states(signature, pd.DataFrame(table), np.array(values), np.array(errors))
