"""Profiles and states from single cells, or from their aggregated profiles."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._messages import InputError, listed, logger
from scdeconv._reference.draft import Draft, State
from scdeconv._reference.fallback import borrowed_states
from scdeconv._reference.fingerprints import FINGERPRINTS
from scdeconv._reference.groups import resolve_groups
from scdeconv._reference.summarise import MEDIAN_FACTOR, Summary, one_count, standard_error
from scdeconv._signature import NO_TISSUE

_RECORDED = ("slot", "scale", "counts_recovered", "rna_content_from", FINGERPRINTS)


def from_cells(summary: Summary, statistic: str, replicates: list) -> Draft:
    """Pick the statistic from summarised cells, and add what their variance and their states say about it."""
    mean, platform, is_median = summary.layers["mean"], str(summary.uns["platform"]), statistic == "median"
    obs = {name: column for name, column in summary.obs.items() if name != "comparable"}
    obs |= {"total": mean.sum(axis=1), "rna_content": _trusted_content(summary)}
    with np.errstate(invalid="ignore"):
        obs["depth"] = np.nan_to_num(obs["total"] / summary.obs["rna_content"], nan=1)
    errors = standard_error(summary.layers["variance"], obs["n_cells"], one_count(summary.layers, platform))
    errors = errors.astype(np.float32) * (not is_median)

    states = []
    for row, (label, tissue, source) in enumerate(zip(obs["cell_type"], obs["tissue"], obs["source"], strict=True)):
        whole = State(label, obs["n_cells"][row], obs["total"][row], obs["rna_content"][row], mean[row], errors[row])
        parts = _named_states(whole, summary.states.get((source, label), []), MEDIAN_FACTOR if is_median else 1)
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
