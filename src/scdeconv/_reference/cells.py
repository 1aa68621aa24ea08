"""Profiles and states from single cells, which are summarised in one pass, or from their aggregated profiles."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._matrix import Matrix, buffers
from scdeconv._measurement.references import annotated_nuclei, normalised_count
from scdeconv._messages import InputError, listed, logger
from scdeconv._reference.draft import Columns, Draft, State
from scdeconv._reference.fallback import borrowed_states, plan_profiles
from scdeconv._reference.fingerprints import FINGERPRINTS, fingerprint, least
from scdeconv._reference.groups import UMI, UNITS, Groups, find_hidden_reads, resolve_assays, resolve_groups
from scdeconv._reference.medians import exact_medians
from scdeconv._reference.rna_content import is_comparable, mean_content, relative_depths, rna_content
from scdeconv._signature import NO_TISSUE

_RECORDED = ("slot", "scale", "counts_recovered", "rna_content_from", FINGERPRINTS)
_MEDIAN_FACTOR = 1000
_MOST_PROFILE_VALUES = 500_000_000


class Summary(NamedTuple):
    """Cells by tissue and type. The first four fields are those of `aggregate_profiles`, with `X` as "median"."""

    obs: Columns
    var: pd.DataFrame
    layers: dict[str, np.ndarray]
    uns: dict[str, Any]
    #: By tissue and type, the states of its own cells. Cells without a state have the name "".
    states: dict[tuple[str, str], list[State]]
    #: The set of cells behind each profile, which a borrower shares with its lender; and each cell's set, or -1.
    set_of_profile: np.ndarray = np.empty(0)
    set_of_cell: np.ndarray = np.empty(0)


def summarise(
    obs: pd.DataFrame,
    matrix: Matrix,
    groups: Groups,
    medians: bool = False,
    min_cells: int = 0,
    fallback: str | None = None,
    n_jobs: int | None = None,
    reads: np.ndarray | bool = False,
) -> Summary:
    """Summarise cells by tissue and type, and by state. `medians` adds detection rates too, and a second pass."""
    if reads is False:
        logger.info(f"Reference: {groups.used.sum():,} cells x {matrix.shape[1]:,} genes, {matrix.describe()}.")
    assays = resolve_assays(obs, groups, matrix, reads)
    table, made_of, own = plan_profiles(groups, groups.count(assays.chosen), min_cells, fallback)
    keys, state_of = (groups.pair_of * len(groups.states) + groups.state_of)[assays.chosen], np.full(len(obs), -1)
    state_of[assays.chosen], keys = pd.factorize(keys, sort=True)
    if (n_rows := max(len(own), len(keys))) * matrix.shape[1] > _MOST_PROFILE_VALUES:
        raise InputError(
            f"{n_rows:,} profiles x {matrix.shape[1]:,} genes is past the limit of {_MOST_PROFILE_VALUES:,} values. "
            "Use broader labels or tissues, cell_types=, or tissue_key=None."
        )
    moments, totals, prints = _sum_cells(matrix, groups.used, state_of, medians, n_jobs)
    if reads is False and (hidden := find_hidden_reads(matrix, totals, assays, n_jobs)).any():
        logger.info(f"{hidden.sum():,} cells have the counts of full-length reads, and the others those of UMIs.")
        return summarise(obs, matrix, groups, medians, min_cells, fallback, n_jobs, reads=hidden)

    pairs, set_of_profile = np.unique(made_of, return_inverse=True)
    set_of_state = pd.Index(pairs).get_indexer(keys // len(groups.states))
    set_of_cell = np.append(set_of_state, -1)[state_of]
    layers = _statistics(matrix, moments, set_of_state, set_of_cell, n_jobs)
    layers = {name: values[set_of_profile] for name, values in layers.items()}

    # RNA per cell comes from whole cells' UMIs wherever they cover every type.
    umis, cells = groups.used & (assays.unit_of == UMI), set_of_cell >= 0
    unit = UMI if groups.count(umis).any(axis=0).all() else assays.main
    depths = relative_depths(totals, obs, groups, groups.used & (assays.unit_of == unit))
    donors = pd.unique((groups.donor_of * len(pairs) + set_of_cell)[cells])
    table |= {
        "n_donors": np.bincount(donors % len(pairs))[set_of_profile],
        "nuclei": np.bincount(set_of_cell[cells], annotated_nuclei(obs)[cells])[set_of_profile],
        "rna_content": rna_content(totals, depths, groups, made_of, own) if matrix.is_counts else np.nan * own,
        "comparable": is_comparable(obs, groups, umis)[made_of] & matrix.is_counts & (unit == UMI),
    }
    uns = {
        "slot": matrix.slot,
        "scale": matrix.scale,
        "counts_recovered": matrix.recovered,
        "platform": assays.platform,
        "rna_content_from": UNITS[unit] if matrix.is_counts else "unknown",
        FINGERPRINTS: prints,
    }
    states = {}
    if any(groups.states) or (made_of != own).any():
        contents = mean_content(totals, depths, state_of, len(keys))
        states = _states(groups, keys, moments, _sizes(state_of), contents, _one_count(layers, assays.platform))
    return Summary(table, matrix.var, layers, uns, states, set_of_profile, set_of_cell)


def _one_count(layers: dict[str, np.ndarray], platform: str) -> float:
    """Return what one count adds to a cell's value."""
    return 1.0 if platform != "unknown" else normalised_count(layers["mean"], layers["variance"])


def _standard_error(variance: np.ndarray, n_cells: np.ndarray, count: float) -> np.ndarray:
    """Return the error of a mean. One count more or less is always possible, also where none was seen."""
    return np.sqrt(variance / n_cells[:, None] + (count / n_cells[:, None]) ** 2)


def _statistics(
    matrix: Matrix, moments: list[np.ndarray], set_of_state: np.ndarray, set_of_cell: np.ndarray, n_jobs: int | None
) -> dict[str, np.ndarray]:
    """Return the mean and variance of each set of cells, and their median and detection rate if that was counted."""
    n_cells, states = _sizes(set_of_cell), np.flatnonzero(set_of_state >= 0)
    members = sparse.csr_matrix((np.ones(len(states)), (set_of_state[states], states)), (len(n_cells), len(moments[0])))
    sums, squares, *detected = (members @ moment for moment in moments)
    mean, variance = _mean_and_variance(sums, squares, n_cells)
    if not detected:
        return {"mean": mean, "variance": variance}
    cells = set_of_cell >= 0
    median = _MEDIAN_FACTOR * exact_medians(matrix[cells], set_of_cell[cells], detected[0], mean, variance**0.5, n_jobs)
    return {"mean": mean, "variance": variance, "median": median, "detection": detected[0] / n_cells[:, None]}


def _states(
    groups: Groups, keys: np.ndarray, moments: list[np.ndarray], sizes: np.ndarray, contents: np.ndarray, count: float
) -> dict[tuple[str, str], list[State]]:
    mean, variance = _mean_and_variance(moments[0], moments[1], sizes)
    # A few cells can agree by chance, but cannot vary less than counting does.
    errors = _standard_error(np.maximum(variance, count * mean), sizes, count)
    codes = np.unravel_index(keys, (len(groups.tissues), len(groups.types), len(groups.states)))
    states: dict[tuple[str, str], list[State]] = {}
    for row, (tissue, label, name) in enumerate(zip(*codes, strict=True)):
        state = State(groups.states[name], sizes[row], mean[row].sum(), contents[row], mean[row], errors[row])
        states.setdefault((groups.tissues[tissue], groups.types[label]), []).append(state)
    return states


def _sizes(group_of: np.ndarray) -> np.ndarray:
    return np.bincount(group_of + 1)[1:]


def _mean_and_variance(sums: np.ndarray, squares: np.ndarray, n_cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = sums / n_cells[:, None]
    return mean, np.maximum(squares - sums * mean, 0) / np.maximum(n_cells - 1, 1)[:, None]


def _sum_cells(
    matrix: Matrix, used: np.ndarray, group_of: np.ndarray, detect: bool, n_jobs: int | None
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return the groups' sums, sums of squares and any detections; each cell's total; and the cells' fingerprints."""
    rows, totals, prints = np.flatnonzero(used), np.zeros(len(used)), []
    merged = np.zeros((1 + detect, (group_of.max() + 2) * matrix.shape[1]), dtype=complex)
    chunks = matrix[rows].map(partial(_sum_chunk, detect=detect), group_of[rows] + 1, n_jobs=n_jobs)
    for positions, (parts, chunk_totals, chunk_prints) in chunks:
        for whole, (keys, sums) in zip(merged, parts, strict=True):
            np.add.at(whole, keys, sums)
        totals[rows[positions]] = chunk_totals
        prints.append(chunk_prints)
    values, *detections = merged.reshape(len(merged), -1, matrix.shape[1])[:, 1:]  # less the cells of no group
    return [values.real, values.imag, *(counts.real for counts in detections)], totals, least(prints)


def _sum_chunk(chunk: sparse.csr_matrix, group_of: np.ndarray, *, detect: bool) -> tuple[list, np.ndarray, np.ndarray]:
    from scdeconv._core.rows import sum_by_group

    data, indices, indptr = buffers(chunk)
    order = np.argsort(group_of.astype(np.min_scalar_type(group_of.max())), kind="stable")  # a radix sort
    room = 1 + min(chunk.nnz, np.count_nonzero(np.bincount(group_of)) * chunk.shape[1])
    parts, totals = [], np.empty((2, len(order)))
    for values, row_sums in zip([data, np.sign(data)] if detect else [data], totals, strict=False):
        keys, sums, running = np.empty(room, np.int64), np.empty(room, complex), np.zeros(chunk.shape[1], complex)
        n_keys = sum_by_group((values, indices, indptr), order, group_of[order], running, row_sums, keys, sums)
        parts.append((keys[:n_keys], sums[:n_keys]))
    return parts, totals[0], fingerprint(chunk)


def from_cells(summary: Summary, statistic: str, replicates: list) -> Draft:
    """Pick the statistic from summarised cells, and add what their variance and their states say about it."""
    mean, platform, is_median = summary.layers["mean"], str(summary.uns["platform"]), statistic == "median"
    obs = {name: column for name, column in summary.obs.items() if name != "comparable"}
    obs |= {"total": mean.sum(axis=1), "rna_content": _trusted_content(summary)}
    with np.errstate(invalid="ignore"):
        obs["depth"] = np.nan_to_num(obs["total"] / summary.obs["rna_content"], nan=1)
    errors = _standard_error(summary.layers["variance"], obs["n_cells"], _one_count(summary.layers, platform))
    errors = errors.astype(np.float32) * (not is_median)

    states = []
    for row, (label, tissue, source) in enumerate(zip(obs["cell_type"], obs["tissue"], obs["source"], strict=True)):
        whole = State(label, obs["n_cells"][row], obs["total"][row], obs["rna_content"][row], mean[row], errors[row])
        parts = _named_states(whole, summary.states.get((source, label), []), _MEDIAN_FACTOR if is_median else 1)
        if tissue != source and not is_median:
            parts = borrowed_states(whole, parts, summary.states.get((tissue, label), []))
        states.append(parts)
    recorded = {name: summary.uns[name] for name in _RECORDED if name in summary.uns}
    uns = {"scale": "linear", "platform": platform, "input": {"kind": "cells"} | recorded}
    return Draft(obs, summary.var, uns, statistic, summary.layers[statistic], mean, errors, errors, states, replicates)


def _named_states(whole: State, states: list[State], factor: float) -> list[State]:
    """Return a type's states, if any of them has a name, with RNA contents that average to the type's own."""
    if not any(state.name for state in states):
        return []
    contents, n_cells = np.array([(state.rna_content, state.n_cells) for state in states]).T
    with np.errstate(invalid="ignore"):
        relative = np.nan_to_num(contents * n_cells.sum() / np.nansum(contents * n_cells), nan=1)
    return [
        State(name or f"{whole.name} (other)", n, total, whole.rna_content * size, factor * values, factor * errors)
        for (name, n, total, _, values, errors), size in zip(states, relative, strict=True)
    ]


def _trusted_content(summary: Summary) -> np.ndarray:
    """Keep the totals that are RNA per cell: those of whole cells' UMIs, sequenced beside other types."""
    obs, whole_cells = summary.obs, summary.uns["rna_content_from"] == "umi"
    comparable = obs.get("comparable", np.full(len(obs["n_cells"]), whole_cells))
    if whole_cells and not comparable.all():
        logger.info(
            f"The totals of {listed(dict.fromkeys(obs['cell_type'][~comparable]), 20)} are not taken for RNA per "
            "cell, as their cells share no library or donor with the other types."
        )
    return np.where(comparable, obs["rna_content"], np.nan)


def is_aggregated(adata: AnnData) -> bool:
    """Tell the result of `aggregate_profiles`, whatever else a user keeps under its key."""
    return "profiles" in adata.uns and "mean" in adata.layers and "variance" in adata.layers


def read_aggregated(
    profiles: AnnData, statistic: str, tissue_key: str | None, cell_types: list[str] | None, rows: np.ndarray
) -> Summary:
    """Return some aggregated profiles as the summary that they came from, with tissues pooled as `tissue_key` says."""
    profiles = profiles[resolve_groups(profiles, "cell_type", cell_types=cell_types, rows=rows).used]
    obs = {name: column.to_numpy() for name, column in profiles.obs.items()}
    layers = {name: np.asarray(profiles.layers[name]) for name in ("mean", "variance")}
    summary = Summary(obs, profiles.var, layers | {"median": np.asarray(profiles.X)}, dict(profiles.uns), {})
    pooled = len(set(obs["tissue"])) > 1 if tissue_key is None else tissue_key != "tissue" and tissue_key in obs
    if pooled and statistic == "median":
        raise InputError("Medians of tissues cannot be pooled. Give the cells, or use statistic='mean'.")
    return _pool(summary, obs[tissue_key] if tissue_key else NO_TISSUE) if pooled else summary


def _pool(summary: Summary, pools: np.ndarray | str) -> Summary:
    """Return the profiles that the cells of several tissues give together. Borrowed ones add no cells."""
    own = summary.obs["source"] == summary.obs["tissue"]
    obs = pd.DataFrame(summary.obs).assign(tissue=pools, rna_content=_trusted_content(summary))[own]
    by_pool = obs.groupby(["tissue", "cell_type"], sort=False)
    table = by_pool[obs.columns.intersection(["n_cells", "nuclei"])].sum().reset_index().astype({"tissue": str})
    members = by_pool.ngroup().to_numpy() == np.arange(len(table))[:, None]
    sizes, weights = table["n_cells"].to_numpy()[:, None], members * obs["n_cells"].to_numpy()
    mean, variance = summary.layers["mean"][own], summary.layers["variance"][own]
    pooled = weights @ mean / sizes
    squares = (weights - members) @ variance + weights @ mean**2 - sizes * pooled**2
    known = weights * obs["rna_content"].notna().to_numpy()
    content = pd.Series(known @ obs["rna_content"].fillna(0).to_numpy()) / known.sum(axis=1)
    table = table.assign(source=table["tissue"], rna_content=content, comparable=content.notna())
    layers = {"mean": pooled, "variance": np.maximum(squares, 0) / np.maximum(sizes - 1, 1)}
    return summary._replace(obs={name: column.to_numpy() for name, column in table.items()}, layers=layers)
