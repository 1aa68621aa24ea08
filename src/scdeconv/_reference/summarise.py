"""Everything that a signature needs to know of the cells, from one pass over them."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._matrix import Matrix
from scdeconv._matrix.chunks import stack_rows
from scdeconv._matrix.decoding import buffers
from scdeconv._messages import InputError
from scdeconv._reference.assays import KINDS, Assays
from scdeconv._reference.fingerprints import FINGERPRINTS, fingerprint, least
from scdeconv._reference.groups import Groups, plan_profiles
from scdeconv._reference.medians import exact_medians
from scdeconv._reference.rna_content import content_kind, is_comparable, mean_content, relative_depths, rna_content
from scdeconv._signature import assemble

_MOST_KEPT_CELLS = 20_000
_MOST_PROFILE_VALUES = 500_000_000


class States(NamedTuple):
    """Each tissue's own cells by type and state. `table` has `pair`, `state`, `n_cells` and `rna_content`."""

    table: pd.DataFrame
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Summary:
    """Profiles, and a few of the cells behind each."""

    profiles: AnnData
    states: States
    #: For each profile, the `pair` of the cells that made it, and that of its own tissue.
    pairs: np.ndarray
    own_pairs: np.ndarray
    #: Each cell's sum.
    totals: np.ndarray
    #: Linear float32 rows, in the reference's order.
    cells: sparse.csr_matrix
    _group_of_cell: np.ndarray
    _group_of_profile: np.ndarray

    def cells_of(self, profile: int) -> np.ndarray:
        """Return the rows of `cells` that belong to a row of `profiles`. Borrowers share the lender's."""
        return np.flatnonzero(self._group_of_cell == self._group_of_profile[profile])


class _Sums(NamedTuple):
    keys: np.ndarray
    moments: np.ndarray
    totals: np.ndarray
    cells: sparse.csr_matrix | None
    fingerprints: np.ndarray


def summarise(
    matrix: Matrix,
    groups: Groups,
    assays: Assays,
    *,
    medians: bool = False,
    min_cells: int = 0,
    fallback: str | None = None,
    keep_cells: int = 0,
    n_jobs: int | None = None,
) -> Summary:
    """Summarise cells by tissue and type, and by state. `medians` adds detection rates too, and a second pass."""
    plan = plan_profiles(groups, min_cells=min_cells, fallback=fallback, counts=groups.count(assays.chosen))
    state_of, states = _number_states(groups, assays.chosen)
    if (n_rows := max(len(plan), len(states))) * matrix.shape[1] > _MOST_PROFILE_VALUES:
        raise InputError(
            f"{n_rows:,} profiles x {matrix.shape[1]:,} genes is past the limit of {_MOST_PROFILE_VALUES:,} values. "
            "Use broader labels or tissues, cell_types=, or tissue_key=None."
        )

    # A group is the cells behind a profile. One more takes the cells that only tell of RNA content.
    pairs, group_of_profile = np.unique(plan["pair"], return_inverse=True)
    group_of_pair = np.full(len(groups.tissues) * len(groups.types) + 1, len(pairs))
    group_of_pair[pairs] = np.arange(len(pairs))
    group_of = group_of_pair[np.where(assays.chosen, groups.pair_of, -1)]
    grouped = group_of < len(pairs)
    kept, n_donors = _spread_over_donors(group_of, groups.donor_of, len(pairs), keep_cells)

    totals, used = np.zeros(len(group_of)), groups.used
    summed_in = np.where(state_of < 0, len(states), state_of)
    moments, totals[used], cells, prints = _sum_cells(matrix[used], summed_in[used], kept[used], medians, n_jobs)
    members = sparse.csr_matrix(pairs[:, None] == states["pair"].to_numpy(), dtype=float)
    detected, sums, squares = (members @ table[: len(states)] for table in moments)
    n_cells = np.bincount(group_of)[: len(pairs)]
    values, variance = mean, variance = _mean_and_variance(sums, squares, n_cells)
    if medians:
        values = 1000 * exact_medians(matrix[grouped], group_of[grouped], detected, mean, np.sqrt(variance), n_jobs)

    kind = content_kind(groups, assays)
    depths = relative_depths(totals, groups, assays, kind)
    states["rna_content"] = mean_content(totals, depths, state_of, len(states))
    obs = plan.drop(columns="pair").assign(
        n_donors=n_donors[group_of_profile],
        nuclei=pd.Series(assays.nuclei).groupby(group_of).mean().to_numpy()[group_of_profile],
        rna_content=rna_content(totals, depths, groups, plan) if matrix.is_counts else np.nan,
        comparable=is_comparable(groups, assays).ravel()[plan["pair"]] & matrix.is_counts & (KINDS[kind] == "umi"),
    )
    layers = {"mean": mean, "variance": variance} | ({"detection": detected / n_cells[:, None]} if medians else {})
    profiles = assemble(values[group_of_profile], obs, matrix.var.copy(), scale="linear")
    profiles.layers.update({name: table[group_of_profile] for name, table in layers.items()})
    profiles.uns = {
        "slot": matrix.slot,
        "scale": matrix.scale,
        "counts_recovered": matrix.recovered,
        "platform": assays.platform,
        "rna_content_from": KINDS[kind] if matrix.is_counts else "unknown",
        FINGERPRINTS: prints,
    }
    _, own_sums, own_squares = moments[:, : len(states)]
    by_state = States(states, *_mean_and_variance(own_sums, own_squares, states["n_cells"].to_numpy()))
    pair = plan["pair"].to_numpy()
    own = pd.Index(groups.tissues).get_indexer(plan["tissue"]) * len(groups.types) + pair % len(groups.types)
    return Summary(profiles, by_state, pair, own, totals, cells, group_of[kept], group_of_profile)


def _number_states(groups: Groups, cells: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each cell's row, or -1, in a table of the states that occur in each tissue and type."""
    state_of = np.full(len(cells), -1)
    state_of[cells], keys = pd.factorize((groups.pair_of * len(groups.states) + groups.state_of)[cells], sort=True)
    pair, state = np.divmod(keys, len(groups.states))
    names = np.array(groups.states, dtype=object)[state]
    return state_of, pd.DataFrame({"pair": pair, "state": names, "n_cells": np.bincount(state_of[cells])})


def _mean_and_variance(sums: np.ndarray, squares: np.ndarray, n_cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = sums / n_cells[:, None]
    return mean, np.maximum(squares - sums * mean, 0) / np.maximum(n_cells - 1, 1)[:, None]


def _sum_cells(
    matrix: Matrix, group_of: np.ndarray, kept: np.ndarray, detect: bool, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray, sparse.csr_matrix, np.ndarray]:
    """Return 3 x groups x genes (non-zero count, sum, sum of squares), totals, the kept cells and fingerprints."""
    from scdeconv._core.moments import add_moments

    n_groups = group_of.max() + 1
    moments, totals, cells = np.zeros((3, n_groups * matrix.shape[1])), np.zeros(matrix.shape[0]), []
    prints = []
    add_up = partial(_sum_chunk, detect=detect)
    for positions, part in matrix.map(add_up, group_of, kept, n_jobs=n_jobs, label="Summing cells"):
        add_moments(part.keys, part.moments, moments)
        totals[positions] = part.totals
        prints.append(part.fingerprints)
        if part.cells is not None:
            cells.append((positions[kept[positions]], part.cells))
    return moments.reshape(3, n_groups, -1), totals, stack_rows(cells, matrix.shape[1]), least(prints)


def _sum_chunk(chunk: sparse.csr_matrix, group_of: np.ndarray, kept: np.ndarray, *, detect: bool) -> _Sums:
    from scdeconv._core.moments import sum_by_group

    n_cells, n_genes = chunk.shape
    most = 1 + min(chunk.nnz, np.count_nonzero(np.bincount(group_of)) * n_genes)
    keys, moments, totals = np.empty(most, dtype=np.int64), np.empty((most, 3)), np.empty(n_cells)
    order = np.argsort(group_of.astype(np.min_scalar_type(group_of.max())), kind="stable")  # a radix sort
    n_keys = sum_by_group(*buffers(chunk), order, group_of[order], detect, np.zeros(3 * n_genes), totals, keys, moments)
    cells = chunk[kept].astype(np.float32, copy=False) if kept.any() else None
    return _Sums(keys[:n_keys], moments[:n_keys], totals, cells, fingerprint(chunk))


def _spread_over_donors(
    group_of: np.ndarray, donor_of: np.ndarray, n_groups: int, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mark up to `most` cells of each group, evenly spaced within each donor, and count each group's donors."""
    most = min(most, max(_MOST_KEPT_CELLS // n_groups, 10))
    # Numbered by first appearance, so that renaming labels or donors picks the same cells.
    block_of, blocks = pd.factorize(donor_of * (n_groups + 1) + group_of)
    group_of_block, sizes = blocks % (n_groups + 1), np.bincount(block_of)
    kept = np.zeros(len(group_of), dtype=bool)
    if most:
        quotas = np.zeros_like(sizes)
        left, sharers = np.append(np.full(n_groups, most), 0), np.bincount(group_of_block, minlength=n_groups + 1)
        for block in np.argsort(sizes, kind="stable"):  # small donors first: larger ones take what they leave
            group = group_of_block[block]
            quotas[block] = min(sizes[block], left[group] // sharers[group])
            left[group] -= quotas[block]
            sharers[group] -= 1
        order = np.argsort(block_of.astype(np.min_scalar_type(len(blocks))), kind="stable")
        owner = np.repeat(np.arange(len(blocks)), quotas)
        rank = np.arange(len(owner)) - (np.cumsum(quotas) - quotas)[owner]
        kept[order[(np.cumsum(sizes) - sizes)[owner] + rank * sizes[owner] // quotas[owner]]] = True
    return kept, np.bincount(group_of_block, minlength=n_groups)[:n_groups]
