"""A signature over the genes that it shares with a bulk table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._deconvolve.options import Options
from scdeconv._genes import GeneMap, collapse, gene_lengths, gene_loci, gene_symbols, match_genes, rna_features
from scdeconv._measurement import WHOLE_TRANSCRIPTOME, to_linear
from scdeconv._measurement.table import Yardstick
from scdeconv._messages import InputError, listed, warn
from scdeconv._model.markers import Contrasts
from scdeconv._model.profiles import GeneRoles
from scdeconv._priors import NO_LINEAGE, Priors
from scdeconv._signature import CHOSEN, STANDARD_ERROR, STATES, components

# A layer of the aligned signature: each gene's part in the evidence for a type, which sums to 1 if none is missing.
MARKER = "marker"
_N_MARKERS = 20
_RIBOSOMAL_GENES = 60


@dataclass(frozen=True)
class SharedSignature:
    """A signature's types and their states, with a column for each shared gene."""

    #: `var` has each gene's `symbol`, built-in `length`, and the `bulk_length` that converts this bulk's counts.
    types: AnnData
    #: What is fitted: one row a state, whose `profile` is its row in `types`; and linear states x genes.
    states: pd.DataFrame
    profiles: np.ndarray
    errors: np.ndarray
    roles: GeneRoles
    #: Genes x what sways their measurement, or NaN: the logs of their length and span, and their share of G and C.
    traits: np.ndarray
    #: For each of the bulk's genes, which shared gene it is or -1, and its symbol. Each lineage's markers among them.
    positions: np.ndarray
    bulk_symbols: np.ndarray
    bulk_markers: dict[str, np.ndarray]
    #: The genes that were supplied and matched, and the columns that named them.
    funnel: dict[str, str | int]
    #: The types that have no gene at all, shared or not.
    empty: list[str]

    def yardstick(self, priors: Priors) -> Yardstick:
        """Return what the bulk is measured against."""
        n_markers = sum(map(len, self.bulk_markers.values()))
        share = n_markers / max(priors.n_markers, 1)
        states = self.errors, self.states["profile"].to_numpy(), self.roles.fitted
        return Yardstick(self.profiles, str(self.types.uns["platform"]), *states, self.positions, self.types.var, share)


def share_genes(
    signature: AnnData,
    bulk: AnnData,
    tissues: np.ndarray,
    options: Options,
    *,
    with_states: bool,
    gene_map: GeneMap | None,
    gene_length: Any,
) -> SharedSignature:
    """Match the genes, name each state's lineage, and keep the rows of the samples' `tissues`."""
    priors, match = options.priors, match_genes(signature.var, bulk.var, gene_map=gene_map)
    positions = np.where(rna_features(bulk.var), match.bulk, -1)  # an antibody may carry its gene's name
    symbols, bulk_symbols = gene_symbols(signature.var, gene_map), gene_symbols(bulk.var, gene_map)
    roles, states = priors.roles(symbols), components(signature, states=with_states)
    obs, platform = states.obs, str(states.uns["platform"])
    if (lineages := _name_lineages(states, symbols, roles, priors)) is not None:
        obs["lineage"] = pd.Series(lineages, obs.index, dtype=object)
        if isinstance(options.cell_size, str) and options.cell_size == "auto":
            _check_totals(signature, lineages, symbols, bulk.n_vars)
    if not with_states and signature.uns.get("input", {}).get("kind") == "samples":
        obs["rna_content"] = np.nan  # the papers' methods report the weights of such profiles

    if empty := list(pd.unique(obs["cell_type"].to_numpy()[~states.X.any(axis=1)])):
        warn(
            f"The signature's profile of {listed(empty)} is 0 in every gene, as medians of shallow cells can be, so it "
            "is not estimated. Build the signature with statistic='mean' or other genes=."
        )

    columns = _strongest_copies(signature, match.reference, len(match.names))
    sums_copies = (match.reference >= 0).sum() > len(columns) and signature.uns["platform"] != "array"

    def take(table: np.ndarray) -> np.ndarray:
        if sums_copies and signature.uns["scale"] == "linear" and table.dtype != bool:
            return collapse(table, match.reference, len(columns), "sum")
        return np.take(table, columns, axis=1)

    lengths = bulk_lengths = gene_lengths(signature.var.drop(columns="length", errors="ignore"), gene_map=gene_map)[
        columns
    ]
    if gene_length is not None or "length" in bulk.var:
        given = gene_lengths(bulk.var, gene_length, gene_map=gene_map)
        bulk_lengths = collapse(given[None], positions, len(columns), "max")[0]
    index = pd.Index(match.names, dtype=object)
    symbol = pd.Series(symbols[columns], index=index, dtype=object, copy=False)
    var = pd.DataFrame({"symbol": symbol, "length": lengths, "bulk_length": bulk_lengths}, index=index)

    used = np.isin(signature.obs["tissue"].to_numpy(), pd.unique(tissues))
    rows: np.ndarray | slice = slice(None)
    if not used.all():
        rows, signature = used[obs["profile"].to_numpy()], signature[used].copy()
        obs = obs.assign(profile=(np.cumsum(used) - 1)[obs["profile"].to_numpy()])[rows]
    layers = {name: np.asarray(signature.layers[name]) for name in (STANDARD_ERROR, CHOSEN) if name in signature.layers}
    layers[MARKER] = mark(signature, roles.fitted, match.reference >= 0)
    types = AnnData(
        take(np.asarray(signature.X)),
        obs=signature.obs.copy(),
        var=var,
        layers={name: take(table) for name, table in layers.items()},
        uns={name: value for name, value in signature.uns.items() if name != STATES} | {"platform": platform},
    )
    profiles, errors = take(states.X[rows]), take(states.layers[STANDARD_ERROR][rows])
    if STATES in signature.uns and STATES in signature.varm:
        types.uns[STATES] = signature.uns[STATES]
        types.varm[STATES] = take(np.asarray(signature.varm[STATES]).T).T.astype(np.float32)
    traits = np.full((len(columns), 3), np.nan)
    traits[:, 0] = np.log(lengths)
    if (loci := gene_loci(symbols)) is not None:
        traits[:, 1:] = np.where(loci.traits[columns, 1:2] > 0, loci.traits[columns, 1::-1], np.nan)
    bulk_genes = positions, bulk_symbols, priors.markers(bulk_symbols)
    return SharedSignature(types, obs, profiles, errors, roles.of(columns), traits, *bulk_genes, match.record, empty)


def mark(signature: AnnData, fitted: np.ndarray | None = None, matched: np.ndarray | bool = True) -> np.ndarray:
    """Weigh each type's best markers among the `matched` genes, so that its best of all would sum to 1."""
    fitted = Priors().roles(signature.var_names.to_numpy()).fitted if fitted is None else fitted
    marked = np.zeros(signature.shape, dtype=np.float32)
    linear = to_linear(signature.X, signature.uns["scale"]).astype(np.float32)
    linear = linear * signature.layers[CHOSEN] if CHOSEN in signature.layers else linear
    errors, tissues = signature.layers.get(STANDARD_ERROR), signature.obs["tissue"].to_numpy()
    for rows in (np.flatnonzero(tissues == tissue) for tissue in pd.unique(tissues)):
        if len(rows) < 2 or not linear[rows].any():
            continue
        contrasts = Contrasts.of(linear[rows], None if errors is None else errors[rows])
        lists = (contrasts.markers(_N_MARKERS, among) for among in (fitted, fitted & matched))
        for row, scores, ideal, genes in zip(rows, contrasts.specificity, *lists, strict=True):
            if not len(ideal):
                ideal, genes = np.flatnonzero(linear[row]), np.flatnonzero(linear[row] * matched)
            whole, left = (np.maximum(scores[some], 0) + 0.01 for some in (ideal, genes))
            marked[row, genes] = left / max(whole.sum(), 1e-9)
    return marked


def commonest(lineages: np.ndarray) -> str:
    """Return the lineage that most of some states have, if any has one."""
    named = [str(lineage) for lineage in lineages if lineage != NO_LINEAGE]
    return max(named, key=named.count, default=NO_LINEAGE)


def _check_totals(signature: AnnData, lineages: np.ndarray, symbols: np.ndarray, n_bulk_genes: int) -> None:
    """Refuse cells that were cut to variable genes against a whole bulk, since their totals are not RNA per cell."""
    n_genes = signature.uns.get("input", {}).get("n_genes", WHOLE_TRANSCRIPTOME)
    is_cut = 3 * n_genes < min(n_bulk_genes, 2 * WHOLE_TRANSCRIPTOME) and signature.uns["input"]["kind"] == "cells"
    # Ribosomal genes are kept by any choice but one for variance.
    if (
        is_cut
        and (lineages != NO_LINEAGE).any()
        and n_genes < 2 * signature.n_vars
        and sum(symbol.upper().startswith(("RPL", "RPS")) for symbol in symbols) < _RIBOSOMAL_GENES
    ):
        raise InputError(
            f"The reference has only {n_genes:,} genes, which look chosen for being variable, and the bulk has "
            f"{n_bulk_genes:,}. They have lost each type's RNA per cell and many of its markers. Build the signature "
            "from all genes, which raw often still has; or, to go on, set cell_size='reference'."
        )


def _name_lineages(states: AnnData, symbols: np.ndarray, roles: GeneRoles, priors: Priors) -> np.ndarray | None:
    """Return each state's lineage, or `None` where the signature cannot tell. A state with none has its type's."""
    stored = states.obs["lineage"].to_numpy(dtype=object) if "lineage" in states.obs else None
    if states.n_vars < WHOLE_TRANSCRIPTOME:
        return stored
    lineages, profile = priors.name_lineages(states.X, symbols, roles), states.obs["profile"].to_numpy()
    for row in np.flatnonzero(lineages == NO_LINEAGE):
        lineages[row] = commonest(lineages[profile == profile[row]])
    if stored is not None and "lineage_source" in states.obs:
        return np.where(states.obs["lineage_source"].to_numpy() == "curated", stored, lineages)
    return lineages


def _strongest_copies(signature: AnnData, genes: np.ndarray, n_genes: int) -> np.ndarray:
    """Return each shared gene's column in the signature. Where several are one gene, the strongest stands for them."""
    matched = np.flatnonzero(genes >= 0)
    if len(matched) > n_genes:
        strength = np.median if signature.uns["platform"] == "array" else np.sum
        matched = matched[np.argsort(-strength(np.asarray(signature.X)[:, matched], axis=0), kind="stable")]
    first = np.full(n_genes, len(matched))
    np.minimum.at(first, genes[matched], np.arange(len(matched)))
    return matched[first]
