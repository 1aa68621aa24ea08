"""The two steps from a reference to a signature: profiles of all genes, then the types and genes to keep."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import GeneMap, gene_symbols
from scdeconv._matrix import Matrix
from scdeconv._measurement import to_linear
from scdeconv._measurement.references import look_like_nuclei
from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._priors import Priors
from scdeconv._reference.background import BackgroundFilter
from scdeconv._reference.cells import from_cells, from_profiles, pool_tissues
from scdeconv._reference.gene_choice import GeneChoice
from scdeconv._reference.groups import resolve_groups
from scdeconv._reference.poor_labels import find_poor_profiles
from scdeconv._reference.references import Reference, judge_kind
from scdeconv._reference.samples import from_samples
from scdeconv._signature import CHOSEN, NO_TISSUE, STATES


def make_profiles(
    adata: AnnData,
    matrix: Matrix | None,
    statistic: str | None,
    *,
    kind: str,
    min_cells: int,
    keep_cells: int,
    fallback: str | None,
    as_published: bool,
    n_jobs: int | None,
    **grouping: Any,
) -> Reference:
    """Summarise cells or samples; or aggregated profiles, which have no `matrix`. `grouping` names the rows' labels."""
    if matrix is None:
        return _from_aggregated(adata, statistic or "mean", **grouping)
    groups = resolve_groups(adata, **grouping)
    if kind == "auto" and (kind := judge_kind(matrix, groups)) == "samples":
        logger.info("The rows are few and deep, as samples are. If they are single cells, set kind='cells'.")
    if kind == "samples":
        return from_samples(adata, matrix, groups, statistic, fallback=fallback, as_published=as_published)
    options = {"min_cells": min_cells, "fallback": fallback, "keep_cells": keep_cells}
    return from_cells(adata, matrix, groups, statistic or "mean", n_jobs=n_jobs, **options)


def _from_aggregated(
    profiles: AnnData, statistic: str, *, tissue_key: str | None, state_key: str | None, **grouping: Any
) -> Reference:
    if state_key is not None:
        raise InputError("Aggregated profiles have no states for state_key= to name. Give the cells.")
    groups = resolve_groups(profiles, "cell_type", cell_types=grouping["cell_types"], rows=grouping["rows"])
    profiles = profiles[groups.used]
    if tissue_key is None and profiles.obs["tissue"].nunique() > 1:
        profiles = pool_tissues(profiles, NO_TISSUE, statistic)
    elif tissue_key != "tissue" and tissue_key in profiles.obs:
        profiles = pool_tissues(profiles, profiles.obs[tissue_key], statistic)
    return from_profiles(profiles, statistic)


def select(
    reference: Reference, choice: GeneChoice, background: BackgroundFilter, gene_map: GeneMap | None, *, screen: bool
) -> AnnData:
    """Name each profile's lineage, and keep the cell types and the chosen genes. `screen` leaves out poor labels."""
    profiles = reference.profiles
    symbols, priors = gene_symbols(profiles.var, gene_map), Priors()
    mean = profiles.layers.pop("mean") if "mean" in profiles.layers else to_linear(profiles.X, profiles.uns["scale"])
    profiles.obs["lineage"] = priors.name_lineages(mean, symbols, roles := priors.roles(symbols))
    for rows in profiles.obs.groupby("source", observed=True).indices.values():
        said = profiles.obs.get("nuclei", pd.Series(np.nan, profiles.obs_names)).astype(float)
        said.iloc[rows] = said.iloc[rows].fillna(float(look_like_nuclei(mean[rows], symbols, profiles.uns["platform"])))
        profiles.obs["nuclei"] = said
    profiles.obs["nuclei"] = profiles.obs["nuclei"] > 0.5
    profiles.uns["input"]["n_genes"] = profiles.n_vars
    kept = background.kept_rows(profiles)
    if (empty := ~mean.any(axis=1)).any():
        raise InputError(
            f"The cells of {listed(profiles.obs_names[empty])} have no counts. Set cell_types= to the rest."
        )
    if screen and profiles.uns["input"]["kind"] == "cells" and profiles.uns["platform"] == "umi":
        poor = find_poor_profiles(profiles, mean, roles.comparable) & kept
        if poor.any():
            warn(
                f"Left out {listed(profiles.obs_names[poor], 20)}: shallow cells with no genes of their own, which are "
                "a mixture of other types, as damaged cells and empty droplets are. cell_types= can keep them."
            )
        kept = kept & ~poor
    return choice.apply(reference, kept, roles.comparable, background)


def set_colors(signature: AnnData, colors: dict[str, str]) -> None:
    """Keep the colours that scanpy has given to the reference's labels, if any."""
    if colors:
        signature.obs["color"] = pd.Categorical([colors[label] for label in signature.obs["cell_type"]])


def log_signature(signature: AnnData) -> None:
    """Say what was built, and what cannot be told apart."""
    obs, params = signature.obs, signature.uns["params"]
    tissues = f" in {obs['tissue'].nunique()} tissues" if obs["tissue"].nunique() > 1 else ""
    states = f" with {len(signature.uns[STATES]):,} states" if STATES in signature.uns else ""
    logger.info(
        f"Signature: the {params['statistic']} of {obs['cell_type'].nunique()} types{states}{tissues}, "
        f"{signature.n_vars:,} genes ({params['genes']})."
    )
    values = signature.X if CHOSEN not in signature.layers else signature.X * signature.layers[CHOSEN]
    if n_empty := int((~values.any(axis=0)).sum()):
        logger.info(f"{n_empty:,} of those genes have a {params['statistic']} of 0 in every type.")
    if len(pairs := signature.uns["inseparable"]):
        names = [f"{first} | {second}" for _, first, second in pairs.to_numpy()]
        logger.info(
            f"Too alike to tell apart: {listed(dict.fromkeys(names))}. Sum them with groups= of sd.get.fractions."
        )
