"""Sums of real cells, with their true composition."""

from collections.abc import Iterable, Sequence

import numpy as np
from anndata import AnnData
from scipy import sparse

from scdeconv import _slots
from scdeconv._matrix import Matrix, select_matrix
from scdeconv._matrix.decoding import buffers
from scdeconv._messages import InputError, logger
from scdeconv._reference.assays import resolve_assays
from scdeconv._reference.fingerprints import FINGERPRINTS, fingerprint, least
from scdeconv._reference.groups import resolve_groups
from scdeconv._validation.designs import Proportions, natural_design, random_design

_MOST_VALUES = 1_000_000_000


def mix_cells(
    adata: AnnData,
    *,
    groupby: str,
    rows: np.ndarray | None = None,
    by: str | Sequence[str] | None = None,
    n_samples: int = 100,
    n_cells: int = 1000,
    proportions: Proportions | None = None,
    rng: int | np.random.Generator | None = 0,
    layer: str | None = None,
    scale: str = "auto",
    n_jobs: int | None = None,
    **grouping: str | Iterable[str] | None,
) -> AnnData:
    """Make pseudobulk of the cells in the mask `rows`, with no signature. `grouping` goes to `resolve_groups`."""
    if by is not None and proportions is not None:
        raise InputError("by= sums cells as they are, and proportions= mixes them. Give only one.")
    groups = resolve_groups(adata, groupby, rows=rows, **grouping)  # type: ignore[arg-type]
    matrix = select_matrix(adata, layer=layer, scale=scale)
    assays = resolve_assays(adata, groups, matrix)
    if by is None:
        _check_size(n_samples, matrix)
        members, obs = random_design(
            groups,
            assays.chosen,
            n_samples=n_samples,
            n_cells=n_cells,
            proportions=proportions,
            rng=np.random.default_rng(rng),
        )
    else:
        members, obs = natural_design(adata, groups, assays.chosen, by)
    _check_size(len(obs), matrix)

    drawn = np.flatnonzero(np.diff(members.indptr))
    members = members[drawn]
    logger.info(f"Pseudobulk: {len(obs):,} samples of {len(drawn):,} cells, from {matrix.describe()}.")
    sums, totals, prints = _sum_members(matrix[drawn], members, n_jobs)
    bulk = AnnData(
        sums, obs=obs.assign(n_cells=np.asarray(members.sum(axis=0), dtype=int).ravel()), var=matrix.var.copy()
    )
    for key, weights in ((_slots.TRUTH, np.ones(len(drawn))), (_slots.TRUTH + _slots.RNA, totals)):
        of_type = sparse.csr_matrix(
            (weights, groups.type_of[drawn], np.arange(len(drawn) + 1)), (len(drawn), len(groups.types))
        )
        amounts = (members.T @ of_type).toarray()
        with np.errstate(invalid="ignore"):  # a sample of empty cells has no shares of RNA
            _slots.store_table(bulk, key, amounts / amounts.sum(axis=1, keepdims=True), groups.types)
    bulk.uns[_slots.PSEUDOBULK] = {"unit": assays.platform, "groupby": groupby, "slot": matrix.slot, "in_sample": False}
    bulk.uns[FINGERPRINTS] = prints
    return bulk


def _check_size(n_samples: int, matrix: Matrix) -> None:
    if n_samples * matrix.shape[1] > _MOST_VALUES:
        raise InputError(
            f"{n_samples:,} samples x {matrix.shape[1]:,} genes is past the limit of {_MOST_VALUES:,} values. "
            "Lower n_samples=, or set by= to a column with fewer values."
        )


def labels_match(signature: AnnData, groupby: str, labels: set[str], *, subset: bool) -> bool:
    """Tell whether the labels are the signature's, allowing for a subset that was asked for on either side."""
    params, known = signature.uns.get("params", {}), set(signature.obs["cell_type"].astype(str))
    if params.get("groupby") != groupby:
        return False
    return known == labels or (subset and labels < known) or (params.get("cell_types") is not None and known < labels)


def _sum_members(matrix: Matrix, members: sparse.csr_matrix, n_jobs: int | None) -> tuple[np.ndarray, ...]:
    """Return the samples' sums, and the cells' totals and fingerprints."""
    prints = []
    sums, totals = np.zeros((members.shape[1], matrix.shape[1])), np.zeros(matrix.shape[0])
    for positions, (part, part_totals, part_prints) in matrix.map(
        _condense, members, n_jobs=n_jobs, label="Summing cells"
    ):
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
