"""A bulk's values beside its types' shares, deconvolved or measured, and what the reference knows of those types."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._deconvolve.align import Alignment, relative_lengths
from scdeconv._expression.expected import rna_profiles
from scdeconv._expression.levels import TypeProfiles
from scdeconv._expression.witness import check_unchanged
from scdeconv._measurement import BulkReader
from scdeconv._messages import InputError, listed, logger
from scdeconv._result import load_shares
from scdeconv._signature import components
from scdeconv._validation.measured import is_deconvolved, read_shares

MOST_VALUES = 2_000_000_000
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
        # anndata.concat keeps a result's shares, but not its record with the reference.
        has_record, alignment = is_deconvolved(bulk, key) and key in bulk.uns, None
        if has_record and layer is None and scale == "auto":
            alignment = Alignment.of_result(bulk, key)
            check_unchanged(bulk, key, alignment)
        if fractions is None and has_record:
            if alignment is None:
                raise InputError("layer= and scale= go with fractions=. A deconvolution knows its own; leave them out.")
            return cls(bulk, alignment.reader, load_shares(bulk, key, "rna"), key, alignment)
        if fractions is None:
            fractions = _slots.load_table(bulk, key + _slots.RNA * is_deconvolved(bulk, key))
        notes: list[str] = []
        shares = read_shares(bulk, fractions, notes)
        for note in notes:
            logger.info(note)
        return cls(bulk, alignment.reader if alignment else BulkReader.open(bulk, layer, scale), shares, key, None)

    @property
    def fitted(self) -> np.ndarray:
        """Mask of the samples that have shares."""
        return self.shares.notna().any(axis=1).to_numpy()

    def per_million(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ascending rows x all genes, in single precision, each scaled to a million; and what they summed to."""
        if len(rows) * self.bulk.n_vars > MOST_VALUES:
            raise InputError(
                f"{len(rows):,} samples x {self.bulk.n_vars:,} genes is past the limit of {MOST_VALUES:,} values. "
                "Give only the genes that are expressed."
            )
        scaled, sums = np.empty((len(rows), self.bulk.n_vars), dtype=np.float32), np.empty(len(rows))
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            values = self.reader.linear(rows[block])
            sums[block] = values.sum(axis=1)
            if not np.isfinite(sums[block]).all():
                values[np.isinf(values)] = np.nan
                sums[block] = np.nansum(values, axis=1)
            if (unusable := (sums[block] <= 0) | (np.fmin.reduce(values, axis=1) < 0)).any():
                names = self.bulk.obs_names[rows[block][unusable]]
                raise InputError(f"{listed(names)} is empty or has negative values. Leave it out, or check scale=.")
            np.multiply(values, 1e6 / sums[block, None], out=scaled[block], casting="same_kind")
        return scaled, sums

    def profiles(self, rows: np.ndarray, members: pd.DataFrame, *, with_states: bool) -> TypeProfiles:
        """Return the reference's profiles of the groups of labels x groups, as they are mixed in these samples."""
        if self.alignment is None:
            return TypeProfiles.unknown(members.shape[1], self.bulk.n_vars)
        signature, positions = self.alignment.signature, self.alignment.positions
        fit, record = self.bulk.obsm[self.key + _slots.FIT].iloc[rows], self.bulk.uns[self.key]
        to_bulk_unit = relative_lengths(signature.var) ** -float(fit["length_power"].iloc[0])
        shares = self.shares.iloc[rows].fillna(0)

        def read(table: AnnData) -> tuple[np.ndarray, np.ndarray]:
            """Return profiles x the bulk's genes, and profiles x groups of how much RNA each stands for."""
            labels, tissues = (table.obs[name].astype(str) for name in ("cell_type", "tissue"))
            in_tissue = tissues.to_numpy()[:, None] == fit["tissue"].to_numpy(dtype=str)
            amounts = (in_tissue * (shares[labels].to_numpy().T + 1e-9)).sum(axis=1, keepdims=True)
            values = (rna_profiles(table) * to_bulk_unit).take(positions, axis=1) * (positions >= 0)
            return values, amounts * members.loc[labels].to_numpy()

        types, amounts = read(signature)
        with np.errstate(invalid="ignore"):
            means = np.where(positions >= 0, (amounts / amounts.sum(axis=0)).T @ types, np.nan)
        states, amounts = read(components(signature)) if with_states else (types, amounts)
        is_tumour = members.index.isin([*record.get("malignant", []), _slots.UNKNOWN])
        return TypeProfiles(means, is_tumour @ members.to_numpy() > 0, [states[own > 0] for own in amounts.T])


def fill_gaps(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill the NaN of samples x genes in place, from the shares alone. Return the genes that had any, and where."""
    genes = np.flatnonzero(np.isnan(values.sum(axis=0)))
    filled, inverse = values[:, genes], np.linalg.pinv(shares, 1e-2)
    gaps = np.isnan(filled)
    filled = np.where(gaps, np.nansum(filled, axis=0) / np.maximum((~gaps).sum(axis=0), 1), filled)
    for _ in range(5):
        filled[gaps] = (shares @ (inverse @ filled))[gaps].clip(0)
    values[:, genes] = filled
    return genes, gaps


def one_count(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return about what one count is in each of samples x genes, whatever their unit.

    A sample with zeros has counts of one, its least value. Where those were divided by gene length the least is far
    under the usual, which is then told by this: a sample misses about as many genes as average under one count.
    """
    # One gene in 50 may be missed because it is switched off.
    counts, levels = np.zeros(len(values), np.float32), np.r_[np.zeros(len(means) // 50 + 1), np.sort(means)]
    for row, sample in enumerate(values):
        if n_missed := len(sample) - np.count_nonzero(sample):
            counts[row] = max(np.where(sample > 0, sample, np.inf).min(), levels[n_missed])
    return counts
