"""Profiles and states from sorted samples, arrays, and sums or means of cells."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from scdeconv._core.quantiles import reference_quantiles
from scdeconv._genes import gene_lengths, looks_like_probes
from scdeconv._matrix import Matrix
from scdeconv._measurement import Platform, count_step, is_whole, resolve_scale, spread_rows, to_linear
from scdeconv._measurement.references import (
    MOST_REPLICATES,
    annotated_cell_counts,
    annotated_nuclei,
    look_like_replicates,
    look_like_samples,
    samples_platform,
)
from scdeconv._messages import InputError, logger
from scdeconv._reference.draft import Draft, State
from scdeconv._reference.fallback import borrowed_states, plan_profiles
from scdeconv._reference.groups import Groups

Kind = Literal["auto", "cells", "samples"]

_MOST_VALUES = 500_000_000


class SortedSamples(NamedTuple):
    """Dense rows x genes. Arrays stay as they are; anything else is linear and per million."""

    values: np.ndarray
    scale: str
    var: pd.DataFrame
    platform: Platform
    #: Each row's linear sum as it was given, and whether it is a sum of counts.
    totals: np.ndarray
    counted: bool


def resolve_kind(kind: Kind, matrix: Matrix, groups: Groups) -> Kind:
    """Tell single cells from sorted samples, arrays, sums or means, unless the user has."""
    if kind != "auto":
        return kind
    sizes = (counts := groups.count())[counts > 0]
    if sizes.max() > MOST_REPLICATES:
        return "cells"
    if sizes.max() > 2:
        stored = matrix.take_stored(np.flatnonzero(groups.used)[spread_rows(sizes.sum())])
        stored.data = np.nan_to_num(stored.data, posinf=0, neginf=0)
        if not look_like_samples(matrix.decoder.decode(stored), is_whole(stored.data), np.median(sizes)):
            return "cells"
    logger.info("The rows are few and deep, as samples are. If they are single cells, set kind='cells'.")
    return "samples"


def load_samples(matrix: Matrix, *, keep_logs: bool = False) -> SortedSamples:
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
    platform, counted = samples_platform(linear, gene_lengths(var), probes=looks_like_probes(var))
    if platform == "array" or (keep_logs and matrix.scale != "linear" and not counted):
        return SortedSamples(stored, matrix.scale, var, platform, totals, counted)
    return SortedSamples(linear * (1e6 / totals[:, None]), "linear", var, platform, totals, counted)


def from_samples(
    obs: pd.DataFrame, matrix: Matrix, groups: Groups, statistic: str | None, fallback: str | None, as_published: bool
) -> Draft:
    """Average each type's rows, and keep them as its states unless they are replicates. Absent types are borrowed.

    The papers' methods, `as_published`, take normalised logs as they come and know no RNA per cell.
    """
    samples, obs = load_samples(matrix[groups.used], keep_logs=as_published), obs[groups.used]
    logger.info(
        f"Reference: {len(obs):,} sorted samples or profiles x {len(samples.var):,} genes, {matrix.scale} values in "
        f"{matrix.slot}."
    )
    table, made_of, own = plan_profiles(groups, groups.count(), 1, fallback)
    members = [np.flatnonzero(groups.pair_of[groups.used] == pair) for pair in made_of]
    linear, n_cells, platform = to_linear(samples.values, samples.scale), annotated_cell_counts(obs), samples.platform
    if samples.counted and platform == "unknown":  # one row a type is as likely a sum of UMIs as of reads
        platform = "umi" if n_cells is not None else "counts" if np.median(table["n_cells"]) >= 2 else "unknown"
    n_cells, weights, contents = _weigh(samples, n_cells, platform)
    total = linear.sum(axis=1).mean()
    one_count = np.array([0 if platform == "array" else count_step(row) for row in linear])[:, None]

    def average(name: str, rows: np.ndarray, has_content: bool) -> State:
        shares = weights[rows] / weights[rows].sum()
        counting = np.sqrt(shares**2 @ (one_count[rows] * (linear[rows] + one_count[rows])))
        content = np.average(contents[rows], weights=n_cells[rows]) if has_content else np.nan
        mean = to_linear(shares @ samples.values[rows], samples.scale)
        errors = np.maximum(_spread(linear[rows], weights[rows]), counting)
        return State(name, n_cells[rows].sum(), total, content, mean, errors)

    names = _state_names(samples, linear, obs.index, groups, members)
    statistic = statistic or ("mean" if any(names) or platform == "umi" else "median")
    values, wholes, states = [], [], []
    for label, rows, borrowed in zip(table["cell_type"], members, made_of != own, strict=True):
        has_content, of_type = not (borrowed or as_published), samples.values[rows]  # a lender has its own depth
        values.append(np.median(of_type, axis=0) if statistic == "median" else np.average(of_type, 0, weights[rows]))
        wholes.append(average(label, rows, has_content)._replace(values=to_linear(values[-1], samples.scale)))
        parts = [
            average(name or f"{label} (other)", rows[names[rows] == name], has_content)
            for name in (dict.fromkeys(names[rows]) if any(names[rows]) else ())
        ]
        states.append(borrowed_states(wholes[-1], parts) if borrowed else parts)

    _, table["n_cells"], table["total"], table["rna_content"], mean, errors = map(np.array, zip(*wholes, strict=True))
    nuclei = annotated_nuclei(obs)
    table["nuclei"] = np.array([nuclei[rows].sum() for rows in members])
    read = {"kind": "samples", "slot": matrix.slot, "scale": matrix.scale}
    uns = {"scale": samples.scale, "platform": platform, "input": read}
    if platform == "array":
        uns["quantiles"] = to_linear(reference_quantiles(samples.values), samples.scale)
    spread = np.array([_spread(linear[rows], weights[rows]) for rows in members], np.float32)
    replicates = [samples.values[rows] for rows in members]
    return Draft(table, samples.var, uns, statistic, np.array(values), mean, errors, spread, states, replicates)


def _weigh(samples: SortedSamples, n_cells: np.ndarray | None, platform: str) -> tuple[np.ndarray, ...]:
    """Return each row's number of cells, its weight in a mean, and its RNA per cell or NaN."""
    sizes = np.ones(len(samples.totals), dtype=np.int64) if n_cells is None else n_cells
    if platform != "umi":
        return sizes, sizes, np.nan * sizes
    if samples.counted:
        return sizes, samples.totals, samples.totals / (np.nan if n_cells is None else n_cells)
    return sizes, sizes, samples.totals


def _spread(linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the standard error of some rows' weighted mean that their differences show."""
    squares = (linear - np.average(linear, 0, weights)) ** 2
    return np.sqrt(np.average(squares, 0, weights) / max(len(linear) - 1, 1))


def _state_names(
    samples: SortedSamples, linear: np.ndarray, row_names: pd.Index, groups: Groups, members: list[np.ndarray]
) -> np.ndarray:
    """Return each row's state, or "". Unless they are replicates, rows that share a type are states by their names.

    Replicates are arrays or libraries of counts, or come from different donors, or agree as replicates do.
    """
    names, donor_of = np.array(groups.states, dtype=object)[groups.state_of[groups.used]], groups.donor_of[groups.used]
    one_a_donor = all(len(np.unique(donor_of[rows])) == len(rows) for rows in members)
    are_replicates = samples.platform == "array" or samples.counted or one_a_donor
    if not (any(groups.states) or are_replicates or look_like_replicates(linear, members)):
        shared = np.concatenate([rows for rows in members if len(rows) > 1])
        names[shared] = row_names.to_numpy(dtype=object)[shared]
    return names
