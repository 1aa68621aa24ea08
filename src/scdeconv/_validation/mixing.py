"""Sums of real cells, with their true composition."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from scipy import sparse

from scdeconv import _slots
from scdeconv._matrix import Matrix, buffers
from scdeconv._messages import InputError, logger
from scdeconv._reference.assays import resolve_assays
from scdeconv._reference.fingerprints import FINGERPRINTS, fingerprint, least
from scdeconv._reference.groups import Groups
from scdeconv._validation.designs import Proportions, natural_design, random_design

_MOST_VALUES = 1_000_000_000


def mix_cells(
    adata: AnnData,
    matrix: Matrix,
    groups: Groups,
    rng: np.random.Generator,
    by: str | Sequence[str] | None = None,
    n_samples: int = 100,
    n_cells: int = 1000,
    proportions: Proportions | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Make pseudobulk of the cells in `groups`, with no signature."""
    assays = resolve_assays(adata.obs, groups, matrix)
    if by is None:
        _check_size(n_samples, matrix)
        members, obs = random_design(groups, assays.chosen, n_samples, n_cells, proportions, rng)
    else:
        members, obs = natural_design(adata, groups, assays.chosen, by)
    _check_size(len(obs), matrix)

    drawn = np.flatnonzero(np.diff(members.indptr))
    members = members[drawn]
    logger.info(f"Pseudobulk: {len(obs):,} samples of {len(drawn):,} cells, from {matrix.describe()}.")
    sums, totals, prints = _sum_members(matrix[drawn], members, n_jobs)
    bulk = AnnData(sums, obs.assign(n_cells=members.sum(axis=0).A1.astype(int)), matrix.var.copy())
    of_type = sparse.identity(len(groups.types), format="csr")[groups.type_of[drawn]]
    for key, weights in ((_slots.TRUTH, np.ones(len(drawn))), (_slots.TRUTH + _slots.RNA, totals)):
        amounts = (members.T @ of_type.multiply(weights[:, None])).toarray()
        with np.errstate(invalid="ignore"):  # a sample of empty cells has no shares of RNA
            _slots.store_table(bulk, key, amounts / amounts.sum(axis=1, keepdims=True), groups.types)
    bulk.uns[_slots.PSEUDOBULK] = {"unit": assays.platform, "slot": matrix.slot, "in_sample": False}
    bulk.uns[FINGERPRINTS] = prints
    return bulk


def _check_size(n_samples: int, matrix: Matrix) -> None:
    if n_samples * matrix.shape[1] > _MOST_VALUES:
        raise InputError(
            f"{n_samples:,} samples x {matrix.shape[1]:,} genes is past the limit of {_MOST_VALUES:,} values. "
            "Lower n_samples=, or set by= to a column with fewer values."
        )


def _sum_members(matrix: Matrix, members: sparse.csr_matrix, n_jobs: int | None) -> tuple[np.ndarray, ...]:
    """Return the samples' sums, and the cells' totals and fingerprints."""
    prints = []
    sums, totals = np.zeros((members.shape[1], matrix.shape[1])), np.zeros(matrix.shape[0])
    chunks = matrix.map(_condense, members, n_jobs=n_jobs, label="Summing cells")
    for positions, (part, part_totals, part_prints) in chunks:
        totals[positions] = part_totals
        prints.append(part_prints)
        if sparse.issparse(part):
            _add(part, members[positions], sums)
        else:
            sums[np.unique(members[positions].indices)] += part
    return sums, totals, least(prints)


def _condense(
    chunk: sparse.csr_matrix, members: sparse.csr_matrix
) -> tuple[np.ndarray | sparse.csr_matrix, np.ndarray, np.ndarray]:
    """Return the smaller of the chunk's sums, for the samples that it adds to, and the chunk itself."""
    totals, samples = chunk @ np.ones(chunk.shape[1]), np.unique(members.indices)
    if len(samples) * chunk.shape[1] > chunk.nnz:
        return chunk.copy(), totals, fingerprint(chunk)
    sums = np.zeros((len(samples), chunk.shape[1]))
    _add(chunk, members[:, samples], sums)
    return sums, totals, fingerprint(chunk)


def _add(chunk: sparse.csr_matrix, members: sparse.csr_matrix, sums: np.ndarray) -> None:
    from scdeconv._core.products import add_rows

    entries = members.tocsc().tocoo()  # sample by sample, so that each sum stays in the cache
    add_rows(*buffers(chunk), entries.row, entries.col, entries.data, sums)
