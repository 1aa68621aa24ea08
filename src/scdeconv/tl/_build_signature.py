"""A signature from cells, sorted samples, arrays or profiles."""

import os
from collections.abc import Iterable
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, datasets
from scdeconv._genes import GeneMap, gene_symbols, looks_like_probes
from scdeconv._matrix import select_matrix
from scdeconv._measurement import Scale, to_linear
from scdeconv._measurement.references import look_like_nuclei
from scdeconv._messages import InputError, check_choice, listed, logger, warn
from scdeconv._priors import Priors
from scdeconv._reference.cells import from_cells, is_aggregated, read_aggregated, summarise
from scdeconv._reference.draft import Draft, profile_names
from scdeconv._reference.gene_choice import (
    Background,
    allowed_genes,
    background_labels,
    best_probes,
    choose_genes,
    draw_cells,
    find_listed,
    high_in_samples,
)
from scdeconv._reference.groups import as_labels, as_mask, resolve_groups
from scdeconv._reference.poor_labels import find_poor_profiles, inseparable_pairs
from scdeconv._reference.samples import Kind, from_samples, resolve_kind
from scdeconv._signature import CHOSEN, STANDARD_ERROR, STATES, assemble, is_signature, set_states, stored_colors
from scdeconv.io import as_reference, as_samples

Preset = Literal["tissue_immucc", "refges"]

_SOLVERS = {None: "robust", "tissue_immucc": "nu_svr", "refges": "epsilon_svr"}


def build_signature(
    adata: AnnData | str | os.PathLike,
    *,
    groupby: str = "cell_type",
    state_key: str | None = None,
    genes: Iterable[str] | Literal["anova", "markers"] | None = None,
    statistic: Literal["mean", "median"] | None = None,
    preset: Preset | None = None,
    tissue_key: str | None = "auto",
    donor_key: str | None = "auto",
    cell_types: Iterable[str] | None = None,
    mask_obs: np.ndarray | None = None,
    min_cells: int = 100,
    fallback: str | None = "auto",
    n_markers: int = 50,
    background: Background | None = None,
    background_from: Literal["any", "own"] = "any",
    gene_map: GeneMap | None = None,
    kind: Kind = "auto",
    layer: str | None = None,
    scale: Scale = "auto",
    n_jobs: int | None = None,
) -> AnnData:
    """Build a signature: one expression profile for each tissue and cell type.

    Parameters
    ----------
    adata
        Annotated cells, sorted samples, arrays, cluster means, or the result of :func:`aggregate_profiles`; in
        memory, backed or on dask, or the path of an h5ad or zarr.
    groupby
        The `obs` column of cell types.
    state_key
        The `obs` column of finer labels, to keep as states inside each type. States are fitted, and types are
        reported. Rows of a table of means that share a label are states by default; replicates are not.
    genes
        A list; `"markers"` for each type's most specific genes; `"anova"` for the top genes by F that give the least
        condition number; or `None` for every detected gene, among which the default method chooses for each bulk.
    statistic
        By default the mean for cells and states, and the median for replicates. The median of cells is times 1000.
    preset
        `"tissue_immucc"`: medians, the genes of the published tissue matrices (downloaded once) and `nu_svr`.
        `"refges"`: ANOVA genes, medians, quantile mapping and `epsilon_svr`. `genes` and `statistic` override it.
    tissue_key
        The `obs` column of tissues. `"auto"` uses `tissue` if it is there; `None` pools all rows.
    donor_key
        The `obs` column of donors. `"auto"` uses one named like `donor` or `patient_id`; `None` ignores donors.
    cell_types
        The labels to keep, such as the immune ones. By default, all but those that are no cell type, by their name
        (`unknown`, `doublet`) or their counts (a shallow mixture of other types).
    mask_obs
        A boolean for each row: which to use. Unlike a subset, it copies nothing from a file.
    min_cells
        A type with fewer cells than this in a tissue takes its profile from blood, if blood has this many.
    fallback
        The tissue that lends profiles. `"auto"` finds blood under its usual names; `None` borrows nothing.
    n_markers
        The genes for each type, with `genes="markers"`.
    background
        Genes that are high here are left out. Bulk samples (an AnnData, a genes x samples table or a path), or a
        list of the reference's own non-immune labels, which then get no profile.
    background_from
        `"any"` removes a gene that is high in any background tissue; `"own"`, only in the signature's own.
        A sample's tissue is its `obs["tissue"]`, or else its name. A tissue with no sample keeps all its genes.
    gene_map
        A table, GTF or platform file from IDs to genes. With it, an array's probes collapse by highest median.
    kind
        Whether rows are single `"cells"` or `"samples"` (sorted bulk, arrays, cluster means). By default the
        values decide.
    layer
        A layer's name, `"X"` or `"raw"`. By default, the slot whose values are nearest to the counts of all genes.
    scale
        The scale of the stored values.
    n_jobs
        Threads. By default, every core.

    Returns
    -------
    The signature, which is also put in `adata.uns["signature"]` unless `adata` is a view, `mask_obs` is given, or
    something else is stored there. :doc:`/formats` lists its fields.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> cells.obs["major"] = cells.obs["cell_type"].astype(str).replace("CD[48][+].*", "T", regex=True)
    >>> signature = sd.tl.build_signature(cells, groupby="major", state_key="cell_type")
    >>> signature.n_obs, len(signature.uns["states"])
    (6, 10)
    """
    check_choice("preset", preset, _SOLVERS)
    check_choice("statistic", statistic, (None, "mean", "median"))
    check_choice("kind", kind, get_args(Kind))
    check_choice("background_from", background_from, ("any", "own"))
    if isinstance(genes, str):
        check_choice("genes", genes, ("anova", "markers"))
    if n_markers < 1:
        raise InputError(f"n_markers={n_markers} leaves no genes. Use 1 or more.")
    if background_from == "own" and background is None:
        raise InputError("background_from='own' needs background=. Give bulk samples, or non-immune labels.")

    adata, background = as_reference(adata, names=False), as_samples(background, "background")
    if is_signature(adata):
        raise InputError("This is a signature already. Give it to sd.tl.deconvolve.")
    if genes is None and preset:
        genes = "anova" if preset == "refges" else _published_genes()
    rows, cell_types = as_mask(mask_obs, adata.n_obs), as_labels(cell_types)
    statistic = statistic or ("median" if preset else None)

    # Whatever can be wrong with the genes or the background shows before the cells are read.
    matrix = None if is_aggregated(adata) else select_matrix(adata, layer=layer, scale=scale)
    var, key = (adata.var, "cell_type") if matrix is None else (matrix.var, groupby)
    strategy = "detected" if genes is None else genes if isinstance(genes, str) else "supplied"
    supplied, missing = find_listed(var, genes, gene_map) if genes is not None and strategy == "supplied" else ([], [])
    labels = background_labels(background, adata, key, cell_types)
    samples = high_in_samples(background, var, gene_map, scale) if isinstance(background, AnnData) else None
    wanted = cell_types and cell_types + labels

    if matrix is None:
        if state_key is not None:
            raise InputError("Aggregated profiles have no states for state_key= to name. Give the cells.")
        groupby, statistic = str(adata.uns["profiles"]["groupby"]), statistic or "mean"
        draft = from_cells(read_aggregated(adata, statistic, tissue_key, wanted, rows), statistic, [])
    else:
        groups = resolve_groups(adata, groupby, tissue_key, donor_key, wanted, state_key=state_key, rows=rows)
        if resolve_kind(kind, matrix, groups) == "samples":
            draft = from_samples(adata.obs, matrix, groups, statistic, fallback, as_published=bool(preset))
        else:
            summary = summarise(adata.obs, matrix, groups, statistic == "median", min_cells, fallback, n_jobs)
            replicates = draw_cells(matrix, groups, summary, n_jobs) if strategy == "anova" else []
            draft = from_cells(summary, statistic or "mean", replicates)

    comparable = _annotate(draft, gene_map)
    kept = _keep_types(draft, labels, comparable, screen=not preset and not cell_types)
    tissues = draft.rows_by_tissue(kept)
    allowed = allowed_genes(draft, list(tissues), labels, samples, own=background_from == "own")
    chosen = choose_genes(draft, list(tissues.values()), allowed, supplied or strategy, n_markers, comparable)
    signature = _make_signature(draft, chosen, supplied, gene_map)

    params: dict[str, Any] = {"groupby": groupby, "statistic": draft.statistic, "genes": strategy}
    params |= {"min_cells": min_cells, "preset": preset, "state_key": state_key}
    if cell_types or not kept.all():
        params["cell_types"] = np.array(signature.obs["cell_type"].unique(), dtype=object)
    signature.uns |= {"method": _SOLVERS[preset], "params": {k: v for k, v in params.items() if v is not None}}
    if supplied:
        signature.uns["missing_genes"] = np.array(missing, dtype=str)
    if colors := stored_colors(adata, groupby):
        signature.obs["color"] = pd.Categorical([colors[label] for label in signature.obs["cell_type"]])
    _log_signature(signature)
    if not adata.is_view and mask_obs is None:
        _store(adata, signature)
    return signature


def _store(adata: AnnData, signature: AnnData) -> None:
    """Replace an earlier signature, and nothing else."""
    there = adata.uns.get(_slots.SIGNATURE, signature)
    if isinstance(there, AnnData) and is_signature(there):
        adata.uns[_slots.SIGNATURE] = signature
    else:
        logger.info("uns['signature'] holds something of your own, and is kept. Use the signature that is returned.")


def _published_genes() -> list[str]:
    try:
        return datasets.tissue_immucc_genes()
    except InputError as error:
        raise InputError(f"{error} Or give the preset your own genes=, such as a list or 'markers'.") from error


def _annotate(draft: Draft, gene_map: GeneMap | None) -> np.ndarray:
    """Add each profile's lineage and whether it is of nuclei. Mask the genes that protocols measure alike."""
    symbols, priors, obs = gene_symbols(draft.var, gene_map), Priors(), draft.obs
    obs["lineage"] = priors.name_lineages(draft.mean, symbols, roles := priors.roles(symbols))
    said = obs.get("nuclei", np.zeros(len(draft.mean)))
    obs["nuclei"] = said > 0
    for source in set(obs["source"][said == 0]):
        rows = (obs["source"] == source) & (said == 0)
        obs["nuclei"][rows] = look_like_nuclei(draft.mean[rows], symbols, draft.uns["platform"])
    return roles.comparable


def _keep_types(draft: Draft, background: list[str], comparable: np.ndarray, *, screen: bool) -> np.ndarray:
    """Mask the profiles that are not background. `screen` leaves out the labels of poor cells too."""
    kept, names = ~np.isin(draft.obs["cell_type"], background), profile_names(draft.obs)
    if not kept.any():
        raise InputError("background= names every type. Leave out of it the types that the signature is for.")
    if (empty := ~draft.mean.any(axis=1)).any():
        raise InputError(f"The cells of {listed(names[empty])} have no counts. Set cell_types= to the rest.")
    of_umis = draft.uns["input"]["kind"] == "cells" and draft.uns["platform"] == "umi"
    if screen and of_umis and (poor := kept & find_poor_profiles(draft, comparable)).any():
        warn(
            f"Left out {listed(names[poor], 20)}: shallow cells with no genes of their own, which are a mixture of "
            "other types, as damaged cells and empty droplets are. cell_types= can keep them."
        )
        return kept & ~poor
    return kept


def _make_signature(draft: Draft, chosen: np.ndarray, order: list[str], gene_map: GeneMap | None) -> AnnData:
    """Cut the draft down to the profiles and genes in the mask `chosen`, with the genes in any given `order`."""
    rows, genes = np.flatnonzero(chosen.any(axis=1)), np.flatnonzero(chosen.any(axis=0))
    if order:
        genes = genes[np.argsort(pd.Index(order).get_indexer(draft.var.index[genes]), kind="stable")]
    var, of_samples = draft.var.iloc[genes].copy(), draft.uns["input"]["kind"] == "samples"
    if of_samples and gene_map is not None and looks_like_probes(var):
        genes, var = best_probes(draft, genes, gene_map)
    obs = pd.DataFrame({name: column[rows] for name, column in draft.obs.items()})
    signature = assemble(draft.values[rows].take(genes, axis=1), obs, var, scale=draft.uns["scale"])
    signature.uns |= draft.uns | {"inseparable": _inseparable(draft, chosen)}
    signature.uns["input"]["n_genes"] = len(draft.var)
    if of_samples or draft.statistic == "mean":
        signature.layers[STANDARD_ERROR] = draft.errors[rows].take(genes, axis=1).astype(np.float32)
    if not (chosen := chosen[rows].take(genes, axis=1)).all():
        signature.layers[CHOSEN] = chosen
    if states := [(row, state) for row in rows for state in draft.states[row]]:
        labels = [(draft.obs["tissue"][row], draft.obs["cell_type"][row], *state[:4]) for row, state in states]
        table = pd.DataFrame(labels, columns=["tissue", "cell_type", "state", "n_cells", "total", "rna_content"])
        values, errors = np.array([(state.values[genes], state.errors[genes]) for _, state in states]).swapaxes(0, 1)
        set_states(signature, table, values, errors)
    return signature


def _inseparable(draft: Draft, chosen: np.ndarray) -> pd.DataFrame:
    pairs = []
    for tissue, rows in draft.rows_by_tissue(np.asarray(chosen.any(axis=1))).items():
        labels, genes = draft.obs["cell_type"][rows], chosen[rows[0]]
        values, errors = (table[rows].compress(genes, axis=1) for table in (draft.values, draft.errors))
        found = inseparable_pairs(to_linear(values, draft.uns["scale"]), errors)
        pairs += [(tissue, labels[first], labels[second]) for first, second in found]
    columns = zip(("tissue", "first", "second"), np.array(pairs, dtype=object).reshape(-1, 3).T, strict=True)
    return pd.DataFrame({name: pd.Categorical(names) for name, names in columns}, np.arange(len(pairs)).astype(str))


def _log_signature(signature: AnnData) -> None:
    """Say what was built, and what cannot be told apart."""
    obs, params = signature.obs, signature.uns["params"]
    n_types, n_tissues = (len(obs[name].cat.categories) for name in ("cell_type", "tissue"))
    tissues = f" in {n_tissues} tissues" if n_tissues > 1 else ""
    states = f" with {len(signature.uns[STATES]):,} states" if STATES in signature.uns else ""
    nuclei = " It is made of nuclei." if obs["nuclei"].to_numpy().all() else ""
    logger.info(
        f"Signature: the {params['statistic']} of {n_types} types{states}{tissues}, "
        f"{signature.n_vars:,} genes ({params['genes']}).{nuclei}"
    )
    values = signature.X if CHOSEN not in signature.layers else signature.X * signature.layers[CHOSEN]
    if n_empty := int((~values.any(axis=0)).sum()):
        logger.info(f"{n_empty:,} of those genes have a {params['statistic']} of 0 in every type.")
    if len(pairs := signature.uns["inseparable"]):
        names = [f"{first} | {second}" for _, first, second in pairs.to_numpy()]
        logger.info(
            f"Too alike to tell apart: {listed(dict.fromkeys(names))}. Sum them with groups= of sd.get.fractions."
        )
