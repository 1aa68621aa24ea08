"""Which genes a signature keeps: those detected, a list, markers, or the best by ANOVA (Chiu et al. 2019).

Genes that are high in a background are left out, since other tissue would drown them.
"""

import os
import re
import warnings
from collections.abc import Iterable, Set
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._core import condition
from scdeconv._genes import GeneMap, as_text, gene_symbols, match_genes
from scdeconv._matrix import Matrix
from scdeconv._measurement import resolve_scale, to_linear
from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._model.markers import Contrasts
from scdeconv._reference.cells import Summary
from scdeconv._reference.draft import Draft, profile_names
from scdeconv._reference.groups import Groups, encode
from scdeconv._signature import NO_TISSUE
from scdeconv._slots import column

_CELLS_OF_A_TYPE, _CELLS_IN_ALL = 200, 20_000
BulkSource: TypeAlias = AnnData | pd.DataFrame | str | os.PathLike[str]
Background: TypeAlias = BulkSource | Iterable[str]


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


def background_labels(
    background: AnnData | Iterable[str] | None, adata: AnnData, groupby: str, cell_types: list[str] | None
) -> list[str]:
    """Return the reference's own labels that `background` names; none, if it is bulk samples."""
    if background is None or isinstance(background, AnnData):
        return []
    labels, types = [str(label) for label in background], encode(column(adata, groupby, "groupby"))[1]
    if absent := [label for label in labels if label not in types]:
        raise InputError(f"background= names {listed(absent)}, which the reference lacks. Use {listed(types, 40)}.")
    if both := [label for label in labels if label in (cell_types or ())]:
        raise InputError(f"{listed(both)} cannot be in both cell_types= and background=. Take them out of one.")
    return labels


def linear_samples(bulk: AnnData, argument: str, scale: str) -> np.ndarray:
    """Return a few bulk samples as linear samples x genes. Logs of no proven base take the reference's `scale`."""
    values = bulk.to_memory().X
    values = np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=np.float64)
    what = f"{argument}= (give linear values, or logs on the reference's scale)"
    try:
        found = resolve_scale(values, what=what, log1p=bulk.uns.get("log1p"))
    except InputError:
        if scale in ("auto", "linear"):
            raise
        found = resolve_scale(values, scale, what=what)
        logger.info(f"{argument}= is read as {found}, like the reference.")
    linear = to_linear(values, found)
    if not len(linear) or not (linear > 0).any(axis=1).all():
        raise InputError(f"{argument}= has an empty sample, or none. Give samples with expression.")
    return linear


def high_in_samples(bulk: AnnData, var: pd.DataFrame, gene_map: GeneMap | None, scale: str) -> pd.DataFrame:
    """Mask the reference's genes x the samples, which are named by their tissues."""
    is_high, match = _is_high(linear_samples(bulk, "background", scale)), match_genes(var, bulk.var, gene_map=gene_map)
    by_gene = pd.DataFrame(is_high.T).groupby(match.bulk).any().drop(-1, errors="ignore")
    high = by_gene.reindex(match.reference, fill_value=False).groupby(var.index.to_numpy()).any()
    return high.set_axis([str(name) for name in bulk.obs.get("tissue", bulk.obs_names)], axis=1)


def allowed_genes(
    draft: Draft, tissues: list[str], labels: list[str], samples: pd.DataFrame | None, *, own: bool
) -> list[np.ndarray]:
    """Mask each tissue's genes that are high in no background; with `own`, in none from that tissue.

    The background is the profiles with `labels`, or the `samples` of `high_in_samples`.
    """
    if samples is None:
        rows = np.isin(draft.obs["cell_type"], labels)
        high = _is_high(to_linear(draft.values[rows], draft.uns["scale"]))
        return [~high[(draft.obs["source"][rows] == tissue) | (not own)].any(axis=0) for tissue in tissues]
    mine = [[not own or _same_tissue(name, tissue) for name in samples] for tissue in tissues]
    bare = [tissue for tissue, mask in zip(tissues, mine, strict=True) if not any(mask)]
    if bare == tissues:
        raise InputError(
            f"No background sample is from {listed(bare)}; they are from {listed(samples.columns.unique())}. "
            "Name each one's tissue in obs['tissue'], or set background_from='any'."
        )
    if bare:
        warn(f"No background sample is from {listed(bare, 20)}, so they keep all their genes.")
    high = samples.loc[draft.var.index].to_numpy()
    return [~high[:, mask].any(axis=1) for mask in mine]


def _is_high(linear: np.ndarray) -> np.ndarray:
    """Mark genes above their row's mean, which in a real tissue is about the top tenth of those expressed."""
    detected = np.maximum((linear > 0).sum(axis=1, keepdims=True), 1)
    return linear > np.nansum(linear, axis=1, keepdims=True) / detected


def _same_tissue(sample: str, tissue: str) -> bool:
    """Take `Small_intestine_2` for `small intestine`, and any sample for a reference that names no tissue."""
    first, second = (re.sub(r"[\W\d_]", "", name.casefold()) for name in (sample, tissue))
    return tissue in (sample, NO_TISSUE) or first == second != ""
