"""A whole bulk split among its types, a block of genes at a time."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._core.threads import thread_map
from scdeconv._expression.mixtures import MOST_VALUES, Mixtures, fill_gaps, one_count
from scdeconv._expression.split import learn_cohort, split_genes
from scdeconv._measurement import BulkReader
from scdeconv._messages import InputError

_SAMPLES_PER_TYPE = 3
_VALUES_IN_A_BLOCK = 2_500_000
#: No sample is taken to have been counted more deeply than this, per million.
_FINEST_COUNT = 0.05


class Layers(NamedTuple):
    """Groups x genes of the bulk, types x groups x genes of its parts, and two tables of types x genes."""

    total: np.ndarray
    parts: np.ndarray
    gene_share: np.ndarray
    reliability: np.ndarray


def split_samples(
    mixtures: Mixtures,
    members: pd.DataFrame,
    group_of: np.ndarray,
    n_groups: int,
    *,
    with_noise: bool,
    n_jobs: int | None,
) -> Layers:
    """Share out each sample's genes among the columns of labels x types, and average over each group of samples."""
    n_types, n_genes, rows = members.shape[1], mixtures.bulk.n_vars, np.flatnonzero(mixtures.fitted)
    if n_types * n_groups * n_genes > MOST_VALUES:
        raise InputError(
            f"{n_types} types x {n_groups:,} samples x {n_genes:,} genes is past the limit of {MOST_VALUES:,} "
            "values. Set groupby=, or give fewer samples at a time."
        )
    shares = mixtures.shares.fillna(0).to_numpy()[rows] @ members.to_numpy()
    _check_shares(shares, has_reference=mixtures.alignment is not None)
    values, sums = mixtures.per_million(rows)
    incomplete, gaps = fill_gaps(values, shares)
    means = values.mean(axis=0)
    profiles = mixtures.profiles(rows, members, with_states=True)
    model = learn_cohort(values, np.maximum(one_count(values, means), _FINEST_COUNT), shares, profiles)

    parts = np.empty((n_types, n_groups, n_genes), np.float32)
    gene_share, reliability = np.empty((2, n_types, n_genes))
    in_group = _indicator(group_of[rows], n_groups)
    in_own_unit = (in_group * (sums / 1e6)).astype(np.float32).tocsr()

    def split_block(genes: slice) -> None:
        own, gene_share[:, genes], reliability[:, genes] = split_genes(model, values, genes, with_noise=with_noise)
        measured, here = np.ones(own.shape[1:], np.float32), (genes.start <= incomplete) & (incomplete < genes.stop)
        if here.any():
            measured[:, incomplete[here] - genes.start] = ~gaps[:, here]
            own *= measured
        counts = in_group @ measured
        counts[counts == 0] = np.nan
        for k in range(n_types):
            parts[k, :, genes] = in_own_unit @ own[k]
        if (counts != 1).any():
            parts[:, :, genes] /= counts

    width = max(_VALUES_IN_A_BLOCK // shares.size, 16)
    blocks = [slice(start, start + width) for start in range(0, n_genes, width)]
    list(thread_map(split_block, blocks, n_jobs=n_jobs, label="Splitting"))
    return Layers(_group_means(mixtures.reader, group_of, n_groups), parts, gene_share, reliability * (means > 0))


def _check_shares(shares: np.ndarray, *, has_reference: bool) -> None:
    n_samples, n_types = shares.shape
    if not n_samples:
        raise InputError("No sample has fractions. See sd.get.fit(bulk) for the reasons.")
    if not has_reference and (
        n_samples < _SAMPLES_PER_TYPE * n_types or np.linalg.matrix_rank(shares) < shares.any(axis=0).sum()
    ):
        raise InputError(
            f"With fractions=, the profiles are learnt from the samples, and {n_samples:,} samples cannot tell these "
            f"{n_types} types apart. Give {_SAMPLES_PER_TYPE} samples a type that differ in composition, or sum types "
            "with groups=."
        )


def _indicator(group_of: np.ndarray, n_groups: int) -> sparse.csr_array:
    """Return groups x samples of 0 and 1. A sample whose group is -1 is in none."""
    used = np.flatnonzero(group_of >= 0)
    return sparse.csr_array((np.ones(len(used), np.float32), (group_of[used], used)), (n_groups, len(group_of)))


def _group_means(reader: BulkReader, group_of: np.ndarray, n_groups: int) -> np.ndarray:
    """Return groups x genes of the bulk, over the values that were measured."""
    if np.array_equal(group_of, np.arange(n_groups)):
        return reader.linear(group_of)
    total = np.zeros((n_groups, reader.array.shape[1]))
    counts, used = np.zeros(total.shape, np.float32), np.flatnonzero(group_of >= 0)
    for block in np.array_split(used, len(used) // 16 + 1) if len(used) else []:
        for group, sample in zip(group_of[block], reader.linear(block), strict=True):
            total[group] += np.where(measured := np.isfinite(sample), sample, 0)
            counts[group] += measured
    counts[counts == 0] = np.nan
    return np.divide(total, counts, out=total)
