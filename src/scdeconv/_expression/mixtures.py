"""A bulk's values beside its types' shares, deconvolved or measured, and each type's part of those values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._core.threads import thread_map
from scdeconv._deconvolve.align import Alignment
from scdeconv._expression.expected import ExpectedParts
from scdeconv._expression.witness import check_unchanged
from scdeconv._measurement import BulkReader
from scdeconv._messages import InputError, listed, logger
from scdeconv._result import load_shares
from scdeconv._stats.linear import LinearModel
from scdeconv._validation.measured import is_deconvolved, read_shares

MOST_VALUES = 2_000_000_000
LEAST_GENE_SHARE = 0.9
_SAMPLES_PER_TYPE = 3
_BLOCK = 16


@dataclass(frozen=True)
class Mixtures:
    """`shares` is samples x types, and `alignment` is that of the deconvolution under `key`, if that gave them."""

    bulk: AnnData
    reader: BulkReader
    shares: pd.DataFrame
    key: str
    alignment: Alignment | None

    @classmethod
    def open(cls, bulk: AnnData, fractions: Any, key: str, layer: str | None, scale: str) -> "Mixtures":
        """Read the arguments that `compare_expression` and `cell_type_expression` share."""
        alignment = None
        if is_deconvolved(bulk, key) and layer is None and scale == "auto":
            alignment = Alignment.of_result(bulk, key)
            check_unchanged(bulk, key, alignment)
        if fractions is None and is_deconvolved(bulk, key):
            if alignment is None:
                raise InputError("layer= and scale= go with fractions=. A deconvolution knows its own; leave them out.")
            return cls(bulk, alignment.reader, load_shares(bulk, key, "rna"), key, alignment)
        notes: list[str] = []
        shares = read_shares(bulk, _slots.load_table(bulk, key) if fractions is None else fractions, notes)
        for note in notes:
            logger.info(note)
        return cls(bulk, alignment.reader if alignment else BulkReader.open(bulk, layer, scale), shares, key, None)

    @property
    def fitted(self) -> np.ndarray:
        """Mask of the samples that have shares."""
        return self.shares.notna().any(axis=1).to_numpy()

    def per_million(self, rows: np.ndarray) -> np.ndarray:
        """Return ascending rows x all genes, in single precision, with each sample scaled to a million."""
        if len(rows) * self.bulk.n_vars > MOST_VALUES:
            raise InputError(
                f"{len(rows):,} samples x {self.bulk.n_vars:,} genes is past the limit of {MOST_VALUES:,} values. "
                "Give only the genes that are expressed."
            )
        scaled = np.empty((len(rows), self.bulk.n_vars), dtype=np.float32)
        for start in range(0, len(rows), _BLOCK):
            values = self.reader.linear(rows[start : start + _BLOCK])
            totals = values.sum(axis=1)
            if not np.isfinite(totals).all():
                values[np.isinf(values)] = np.nan
                totals = np.nansum(values, axis=1)
            if (unusable := (totals <= 0) | (np.fmin.reduce(values, axis=1) < 0)).any():
                names = self.bulk.obs_names[rows[start : start + _BLOCK][unusable]]
                raise InputError(f"{listed(names)} is empty or has negative values. Leave it out, or check scale=.")
            np.multiply(values, 1e6 / totals[:, None], out=scaled[start : start + _BLOCK], casting="same_kind")
        return scaled


class Split(NamedTuple):
    """Groups x genes of the bulk, types x groups x genes of its parts, and two tables of genes x types."""

    total: np.ndarray
    parts: np.ndarray
    gene_share: np.ndarray
    supported: np.ndarray


class _Expectation(NamedTuple):
    #: From ascending rows to each sample and its expected types x genes.
    parts: Callable[[np.ndarray], Iterable[tuple[np.ndarray, np.ndarray]]]
    #: Where each gene of the bulk is among those genes, or -1.
    positions: np.ndarray
    #: Genes x types: whether the expectation rests on evidence.
    trusted: np.ndarray


def split_expression(
    mixtures: Mixtures, members: np.ndarray, group_of: np.ndarray, n_groups: int, n_jobs: int | None
) -> Split:
    """Share out each sample's genes among the columns of labels x types, and average over each group of samples."""
    shape = (members.shape[1], n_groups, mixtures.bulk.n_vars)
    if np.prod(shape) > MOST_VALUES:
        raise InputError(
            f"{shape[0]} types x {shape[1]:,} samples x {shape[2]:,} genes is past the limit of {MOST_VALUES:,} "
            "values. Set groupby=, or give fewer samples at a time."
        )
    shares, fitted = mixtures.shares.fillna(0).to_numpy() @ members, mixtures.fitted
    if mixtures.alignment is None:
        expectation = _from_cohort(mixtures, shares)
    else:
        expectation = _from_signature(mixtures.bulk, mixtures.key, mixtures.alignment, members)
    shares[~fitted] = np.nan

    def split_block(block: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
        expected = zip(expectation.parts(block), shares[block], strict=True)
        splits = [_split(*pair, share, expectation.positions) for pair, share in expected]
        return list(zip(block, mixtures.reader.linear(block), splits, strict=True))

    parts, total = np.zeros(shape, dtype=np.float32), np.zeros(shape[1:])
    counts, gene_share = np.zeros(shape[1:], dtype=np.float32), np.zeros((shape[0], shape[2]))
    used = np.flatnonzero(group_of >= 0)
    blocks = np.split(used, range(_BLOCK, len(used), _BLOCK)) if len(used) else []
    for row, sample, split in chain.from_iterable(thread_map(split_block, blocks, n_jobs=n_jobs, label="Splitting")):
        measured = np.isfinite(sample)
        sample[~measured] = 0
        gene_share += split if fitted[row] else 0
        counts[group_of[row]] += measured
        total[group_of[row]] += sample
        parts[:, group_of[row]] += split * sample.astype(np.float32)
    with np.errstate(invalid="ignore", divide="ignore"):
        total /= counts
        parts /= counts
    gene_share = gene_share.T / max(fitted[used].sum(), 1)
    return Split(total, parts, gene_share, (gene_share >= LEAST_GENE_SHARE) & expectation.trusted)


def _from_signature(bulk: AnnData, key: str, alignment: Alignment, members: np.ndarray) -> _Expectation:
    expected = ExpectedParts(bulk, key, alignment)

    def parts(rows: np.ndarray) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        for sample, own in expected(rows):
            yield sample, members.T @ (own if np.isfinite(own.sum()) else np.nan_to_num(own))

    return _Expectation(parts, alignment.positions, (alignment.positions >= 0)[:, None])


def _from_cohort(mixtures: Mixtures, shares: np.ndarray) -> _Expectation:
    """Learn each type's profile by regressing the genes on the measured shares."""
    rows, n_types = np.flatnonzero(mixtures.fitted), shares.shape[1]
    model = LinearModel(shares[rows], np.eye(n_types), rows)
    if len(rows) < _SAMPLES_PER_TYPE * n_types or not model.estimable[shares.any(axis=0)].all():
        raise InputError(
            f"With fractions=, the profiles are learnt from the samples, and {len(rows):,} samples cannot tell these "
            f"{n_types} types apart. Give {_SAMPLES_PER_TYPE} samples a type that differ in composition, or sum types "
            "with groups=."
        )
    values = mixtures.per_million(rows)
    gaps = np.isnan(values)
    values[gaps] = 0
    values += gaps * (values.sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1))
    levels, errors, _ = model.fit(values)
    trusted = (levels - errors) * shares[rows].mean(axis=0)[:, None] > LEAST_GENE_SHARE * values.mean(axis=0)
    profiles = np.maximum(levels, 0) / 1e6

    def parts(block: np.ndarray) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        samples = zip(mixtures.reader.linear(block), shares[block], strict=True)
        return ((sample, share[:, None] * profiles * np.nansum(sample)) for sample, share in samples)

    return _Expectation(parts, np.arange(values.shape[1]), trusted.T)


def _split(sample: np.ndarray, parts: np.ndarray, rna: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return each type's share of each of the bulk's genes, by moving the expected types x genes toward the sample.

    A type's log change is one that all types share plus an equally variable one of its own. Given the change of the
    sum, the likeliest values follow in closed form.
    """
    expected, floor = parts.sum(axis=0), 1e-6 * np.nansum(sample) + 1e-300
    # A gene that the signature lacks (position -1), or has in no type, follows the RNA shares.
    padded = np.zeros((len(parts), len(sample) + 1), dtype=np.float32)
    shares = np.divide(parts, np.maximum(expected, 1e-300), out=padded[:, :-1], casting="same_kind")
    ratio = np.nan_to_num((np.maximum(sample, 0) + floor) / (expected + floor), nan=1)
    shares *= np.exp(shares * (np.log(ratio) / (1 + (shares**2).sum(axis=0))).astype(np.float32))
    padded[:, ~(padded.sum(axis=0) > 0)] = rna[:, None]
    padded /= padded.sum(axis=0)
    return np.take(padded, positions, axis=1, mode="wrap")
