"""Which genes a signature keeps: those detected, a list, markers, or the best by ANOVA (Chiu et al. 2019)."""

import warnings
from collections.abc import Iterable, Set

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._core import condition
from scdeconv._genes import GeneMap, as_text, gene_symbols, match_genes
from scdeconv._matrix import Matrix
from scdeconv._measurement import to_linear
from scdeconv._messages import InputError, listed, logger
from scdeconv._model.markers import Contrasts
from scdeconv._reference.draft import Draft, profile_names
from scdeconv._reference.groups import Groups
from scdeconv._reference.summarise import Summary

_CELLS_OF_A_TYPE, _CELLS_IN_ALL = 200, 20_000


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
            columns, curve = _by_anova(draft, rows, among)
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


def draw_cells(matrix: Matrix, groups: Groups, summary: Summary, n_jobs: int | None) -> list[sparse.csr_matrix]:
    """Return some cells of each profile, shared evenly among its donors and evenly spaced within each."""
    n_sets = summary.set_of_profile.max() + 1
    most, drawn = np.clip(_CELLS_IN_ALL // n_sets, 10, _CELLS_OF_A_TYPE), []
    for cells in (np.flatnonzero(summary.set_of_cell == number) for number in range(n_sets)):
        donor_of, donors = pd.factorize(groups.donor_of[cells])  # by first appearance, so that names do not matter
        by_donor = sorted((cells[donor_of == donor] for donor in range(len(donors))), key=len)
        picked: list[int] = []
        for rank, own in enumerate(by_donor):  # small donors first: larger ones take what they leave
            quota = min(len(own), (most - len(picked)) // (len(by_donor) - rank))
            picked += own[np.arange(quota) * len(own) // max(quota, 1)].tolist()
        drawn += sorted(picked)
    values = matrix.take(np.array(drawn), n_jobs=n_jobs).astype(np.float32)
    sets = [values[summary.set_of_cell[drawn] == number] for number in range(n_sets)]
    return [sets[number] for number in summary.set_of_profile]


def _by_anova(draft: Draft, rows: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """Rank genes by F among the profiles `rows`. Return the best ones, and the curve of the condition number."""
    from scipy.stats import DegenerateDataWarning, f_oneway

    parts = [_logs(draft.replicates[row], draft.uns["scale"])[:, allowed] for row in rows] if draft.replicates else []
    tissue = draft.obs["tissue"][rows[0]]
    if sum(map(len, parts)) <= len(parts):
        raise InputError(
            f"genes='anova' needs cells or replicates, and tissue {tissue!r} has one profile a type. Use "
            "genes='markers', or tissue_key=None to pool the tissues."
        )
    with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):
        f = f_oneway(*(part.astype(np.float64) for part in parts)).statistic  # NaN for a gene that never varies
    ranked = np.argsort(-f, kind="stable")[: np.count_nonzero(~np.isnan(f))]  # as by p-value, which can underflow
    if not len(ranked):
        raise InputError("No gene varies between the samples, so genes='anova' can rank none. Check the reference.")
    # Single cells are too noisy to be the matrix's columns, so their means stand in.
    columns = np.vstack([part.mean(axis=0) for part in parts] if draft.uns["input"]["kind"] == "cells" else parts)
    sizes, conditions = condition.search(np.ascontiguousarray(columns.T[ranked]))
    size = sizes[np.argmin(conditions)]
    curve = pd.DataFrame({"n_genes": sizes, "condition_number": conditions, "chosen": sizes == size, "tissue": tissue})
    return np.flatnonzero(allowed)[ranked[:size]], curve


def _logs(replicates: np.ndarray | sparse.csr_matrix, scale: str) -> np.ndarray:
    if isinstance(replicates, np.ndarray):
        return np.log2(replicates + 1) if scale == "linear" else replicates
    cells = replicates.toarray()
    return np.log2(1 + 1e4 * cells / (cells.sum(axis=1, keepdims=True) + 1e-9))
