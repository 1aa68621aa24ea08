"""Which genes a signature keeps."""

from collections.abc import Iterable, Set

import numpy as np
import pandas as pd

from scdeconv._genes import GeneMap, as_text, gene_symbols, match_genes
from scdeconv._measurement import to_linear
from scdeconv._messages import InputError, listed, logger
from scdeconv._model.markers import Contrasts
from scdeconv._reference.anova import by_anova
from scdeconv._reference.draft import Draft, profile_names


def find_listed(var: pd.DataFrame, genes: Iterable[object], gene_map: GeneMap | None) -> tuple[list[str], list[str]]:
    """Return the reference's names for a list of genes, in the list's order, and the names that are not there."""
    names = pd.Index(as_text(sorted(genes, key=str) if isinstance(genes, Set) else list(genes)), dtype=object).unique()
    if names.empty:
        raise InputError("genes= is empty. Give a list of genes, 'markers', 'anova' or None.")
    try:
        match = match_genes(var, pd.DataFrame(index=names), gene_map=gene_map)
    except InputError as error:
        raise InputError(
            f"Too few of the {len(names):,} supplied genes ({listed(names, 4)}) are among the reference's "
            f"({listed(var.index, 4)}). Set genes= to a list of the reference's own, or pass gene_map=: a table "
            "between the two kinds of name, or 'orthologs' between mouse and human."
        ) from error
    if missing := list(names[match.bulk < 0]):
        logger.info(
            f"{len(missing):,} of {len(names):,} supplied genes are missing from the reference: {listed(missing, 20)}."
        )
    rank = pd.Index(pd.unique(match.bulk[match.bulk >= 0])).get_indexer(match.reference)
    return list(var.index[np.argsort(rank, kind="stable")[(rank < 0).sum() :]].unique()), missing


def choose_genes(
    draft: Draft,
    tissues: list[np.ndarray],
    allowed: list[np.ndarray],
    genes: list[str] | str,
    n_markers: int,
    comparable: np.ndarray,
) -> np.ndarray:
    """Mask profiles x the genes chosen for their tissue, given each tissue's rows and allowed genes.

    `genes` is a list, "detected", "markers" or "anova", which also adds its curves to the draft's `uns`.
    """
    linear = to_linear(draft.values, draft.uns["scale"])
    wanted = draft.var.index.isin(genes) if isinstance(genes, list) else linear[np.concatenate(tissues)].any(axis=0)
    chosen, curves = np.zeros(linear.shape, dtype=bool), []
    for rows, among in zip(tissues, allowed, strict=True):
        if genes == "anova" and len(rows) > 1:
            columns, curve = by_anova(draft, rows, among)
            curves.append(curve)
        elif genes == "markers" and len(rows) > 1:
            contrasts = Contrasts.of(linear[rows] * comparable, draft.marker_errors[rows])
            columns = np.concatenate(contrasts.markers(n_markers, among))
        else:
            columns = np.flatnonzero(among & wanted)
        chosen[rows] = np.isin(np.arange(len(among)), columns, kind="table")
        if not linear[rows].any(axis=0)[columns].any():
            tissue = draft.obs["tissue"][rows[0]]
            raise InputError(f"No chosen gene is above 0 in tissue {tissue!r}. Change genes= or statistic=.")
    if (blank := chosen.any(axis=1) & ~(chosen & (linear > 0)).any(axis=1)).any():
        logger.info(
            f"The {draft.statistic} of {listed(profile_names(draft.obs)[blank], 20)} is 0 in every chosen gene, so no "
            "fit can find these cells. Use statistic='mean' or other genes=, or leave them out with cell_types=."
        )
    if curves:
        draft.uns["condition_curve"] = pd.concat(curves, ignore_index=True).rename(index=str)
    return chosen


def best_probes(draft: Draft, probes: np.ndarray, gene_map: GeneMap) -> tuple[np.ndarray, pd.DataFrame]:
    """Keep each gene's probe with the highest median over the arrays, and name it by the gene."""
    own = np.flatnonzero(draft.obs["source"] == draft.obs["tissue"])
    var, medians = draft.var.iloc[probes], np.median(np.vstack([draft.replicates[i][:, probes] for i in own]), axis=0)
    table = pd.DataFrame({"column": probes, "probe": var.index, "gene": gene_symbols(var, gene_map), "median": medians})
    table = table[table["gene"] != table["probe"]].sort_values("median", ascending=False, kind="stable")
    table = table.drop_duplicates("gene").sort_index()
    if table.empty:
        raise InputError(f"gene_map= names none of the probes, such as {listed(var.index, 3)}. Check the platform.")
    return table["column"].to_numpy(), table.set_index("gene")[["probe"]].rename_axis(None)
