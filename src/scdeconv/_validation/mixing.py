"""Sums of real cells with their true composition: which cells go into which sample, and their sums."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.random import Generator
from scipy import sparse

from scdeconv import _slots
from scdeconv._matrix import Matrix, buffers
from scdeconv._messages import InputError, listed, logger
from scdeconv._reference.fingerprints import FINGERPRINTS, fingerprint, least
from scdeconv._reference.groups import Groups, resolve_assays
from scdeconv._slots import column

#: The samples that a cross-validation makes of the cells that it holds out.
HeldOut = Literal["mixtures", "natural", "pure", "tissues"]
Proportions: TypeAlias = pd.DataFrame | pd.Series | Mapping[str, float]
#: How many times each cell is in each sample, as cells x samples; and the samples' annotation.
Members: TypeAlias = tuple[sparse.csr_matrix, pd.DataFrame]

_MOST_VALUES, _MOST_DRAWS = 1_000_000_000, 200_000_000
_DONOR_TYPES = 0.75  # the share of a tissue's types that makes a donor's mixtures worth drawing
_DONOR_CELLS = 5  # a donor needs this many cells of a type to supply it, unless the type is rare in all donors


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
    sums, totals, prints = np.zeros((members.shape[1], matrix.shape[1])), np.zeros(matrix.shape[0]), []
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
        return chunk, totals, fingerprint(chunk)
    sums = np.zeros((len(samples), chunk.shape[1]))
    _add(chunk, members[:, samples], sums)
    return sums, totals, fingerprint(chunk)


def _add(chunk: sparse.csr_matrix, members: sparse.csr_matrix, sums: np.ndarray) -> None:
    from scdeconv._core.rows import add_rows

    entries = members.tocsc().tocoo()  # sample by sample, so that each sum stays in the cache
    add_rows(buffers(chunk), entries.row, entries.col, entries.data, sums)


def natural_design(adata: AnnData, groups: Groups, usable: np.ndarray, by: str | Sequence[str]) -> Members:
    """One sample for each combination of the values of the columns `by`."""
    by = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    if not by:
        raise InputError("by= is empty. Name the obs columns that define a sample, or leave it out.")
    keys = pd.DataFrame({name: column(adata, name, "by") for name in by}).reset_index(drop=True)
    complete = keys.notna().all(axis=1).to_numpy()
    if not len(cells := np.flatnonzero(usable & complete)):
        raise InputError(f"No labelled cell has a value in {listed(by)}. Set by= to other columns.")
    if n_out := (usable & ~complete).sum():
        logger.info(f"Left out {n_out:,} cells with no value in {listed(by)}.")
    sample_of = keys.iloc[cells].groupby(by, observed=True).ngroup().to_numpy()
    first = cells[np.unique(sample_of, return_index=True)[1]]
    obs = keys.iloc[first]
    obs = obs.set_axis(pd.Index([" | ".join(map(str, values)) for values in obs.itertuples(index=False)], dtype=object))
    for name, key, codes, names in (
        ("tissue", groups.tissue_key, groups.tissue_of, groups.tissues),
        ("donor", groups.donor_key, groups.donor_of, groups.donors),
    ):
        if key and name not in obs and (codes[cells] == codes[first][sample_of]).all():
            obs = obs.assign(**{name: pd.Categorical.from_codes(codes[first], names)})
    return _members(cells, sample_of, adata.n_obs, obs)


def random_design(
    groups: Groups, usable: np.ndarray, n_samples: int, n_cells: int, proportions: Proportions | None, rng: Generator
) -> Members:
    """Draw each sample from one tissue, taking the tissues in turn, and from one donor if any has the types."""
    given = None if proportions is None else _read_proportions(proportions, groups.types)
    n_samples = len(proportions) if isinstance(proportions, pd.DataFrame) else n_samples
    if min(n_samples, n_cells) < 1 or n_samples * n_cells > _MOST_DRAWS:
        raise InputError(
            f"n_samples={n_samples} and n_cells={n_cells} must each be 1 or more, with a product of at most "
            f"{_MOST_DRAWS:,}."
        )
    cells, pools = _list_pools(groups, usable)
    available = groups.count(usable) > 0
    drawn, tissue_of, donor_of = [], [], []
    for sample in range(n_samples):
        if given is None:
            tissue = sample % len(groups.tissues)
            donor, wanted = _draw_composition(pools(tissue), n_cells, rng)
        else:
            wanted = _apportion(given[sample % len(given)], n_cells)
            if not len(tissues := np.flatnonzero(available[:, wanted > 0].all(axis=1))):
                needed = listed(np.array(groups.types)[wanted > 0], 30)
                raise InputError(f"No one tissue has all of {needed}. Change proportions=, or set tissue_key=None.")
            tissue = tissues[sample % len(tissues)]
            able = np.flatnonzero(_can_supply(pools(tissue))[wanted > 0].all(axis=0))
            donor = int(rng.choice(able)) if len(able) else -1
        runs = pools(tissue)[:, [donor, donor + 1] if donor >= 0 else [0, -1]]
        for (start, stop), size in zip(runs[wanted > 0], wanted[wanted > 0], strict=True):
            drawn.append(cells[start + rng.choice(stop - start, size, replace=size > stop - start)])
        tissue_of.append(tissue)
        donor_of.append(donor)

    names = proportions.index if isinstance(proportions, pd.DataFrame) else [f"mixture{i}" for i in range(n_samples)]
    obs = pd.DataFrame(index=pd.Index([str(name) for name in names], dtype=object))
    if groups.tissue_key:
        obs["tissue"] = pd.Categorical.from_codes(tissue_of, groups.tissues)
    if groups.donor_key:
        obs["donor"] = pd.Categorical.from_codes(donor_of, groups.donors)
    return _members(np.concatenate(drawn), np.repeat(np.arange(n_samples), n_cells), len(usable), obs)


def _list_pools(groups: Groups, usable: np.ndarray) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
    """Return the cells in order of tissue, type and donor, and for a tissue the edges of each type's donors in it."""
    n_types, n_donors = len(groups.types), len(groups.donors)
    keys = (groups.pair_of * n_donors + groups.donor_of)[usable]
    order = np.argsort(keys, kind="stable")
    keys, within = keys[order], np.arange(n_types)[:, None] * n_donors + np.arange(n_donors + 1)
    edges = cache(lambda tissue: np.searchsorted(keys, tissue * n_types * n_donors + within))
    return np.flatnonzero(usable)[order], edges


def _can_supply(edges: np.ndarray) -> np.ndarray:
    """Return types x donors."""
    sizes = np.diff(edges)
    return sizes >= np.clip(sizes.sum(axis=1, keepdims=True) // sizes.shape[1], 1, _DONOR_CELLS)


def _draw_composition(edges: np.ndarray, n_cells: int, rng: Generator) -> tuple[int, np.ndarray]:
    """Draw a donor and cell numbers for its types. Pool the donors (-1) if that would shut some type out for good."""
    supply, types = _can_supply(edges), edges[:, -1] > edges[:, 0]
    able = np.flatnonzero(supply[types].mean(axis=0) >= _DONOR_TYPES)
    donor = int(rng.choice(able)) if supply[types][:, able].any(axis=1).all() else -1
    types = supply[:, donor] if donor >= 0 else types
    wanted = np.zeros(len(types), dtype=np.int64)
    wanted[types] = rng.multinomial(n_cells, rng.dirichlet(np.ones(types.sum())))
    return donor, wanted


def _members(cells: np.ndarray, sample_of: np.ndarray, n_cells: int, obs: pd.DataFrame) -> Members:
    return sparse.csr_matrix((np.ones(len(cells)), (cells, sample_of)), shape=(n_cells, len(obs))), obs


def _read_proportions(proportions: Proportions, types: list[str]) -> np.ndarray:
    """Return samples x types, each row with sum 1."""
    if not isinstance(proportions, pd.DataFrame | pd.Series | Mapping):
        raise InputError("proportions= needs the types' names: give a samples x types DataFrame, or a dict.")
    table = proportions if isinstance(proportions, pd.DataFrame) else pd.DataFrame([dict(proportions)])
    table = table.rename(columns=str)
    if len(strange := table.columns[~table.columns.isin(types) | table.columns.duplicated()]):
        raise InputError(f"proportions= has unknown or repeated types: {listed(strange)}. Use {listed(types, 40)}.")
    if table.index.duplicated().any():
        raise InputError(f"proportions= repeats samples: {listed(table.index[table.index.duplicated()])}. Rename them.")
    values = table.reindex(columns=types, fill_value=0).apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)
    if (bad := ~(np.isfinite(values) & (values >= 0)).all(axis=1) | ~values.any(axis=1)).any():
        raise InputError(f"proportions= must be numbers from 0 up, not all 0. Mend rows {listed(table.index[bad])}.")
    return values / values.sum(axis=1, keepdims=True)


def _apportion(shares: np.ndarray, n_cells: int) -> np.ndarray:
    """Round to whole cells by largest remainder."""
    counts = np.floor(shares * n_cells).astype(np.int64)
    counts[np.argsort(counts - shares * n_cells, kind="stable")[: n_cells - counts.sum()]] += 1
    return counts
