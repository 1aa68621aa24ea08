"""Genes by ANOVA, cut where the condition number is least (Chiu et al. 2019)."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._core import condition
from scdeconv._matrix import Matrix
from scdeconv._messages import InputError
from scdeconv._reference.draft import Draft
from scdeconv._reference.groups import Groups
from scdeconv._reference.summarise import Summary

_CELLS_OF_A_TYPE, _CELLS_IN_ALL = 200, 20_000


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


def by_anova(draft: Draft, rows: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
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
