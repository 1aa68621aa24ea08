"""The values of samples or slides, beside their types' shares and what is known of those types' profiles."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv import _slots
from scdeconv._deconvolve.align import Alignment, relative_lengths
from scdeconv._deconvolve.store import witness
from scdeconv._expression.expected import rna_profiles
from scdeconv._expression.levels import TypeProfiles
from scdeconv._matrix import Matrix
from scdeconv._measurement import BulkReader
from scdeconv._messages import InputError, listed, logger
from scdeconv._result import load_shares
from scdeconv._signature import STATES, components
from scdeconv._validation.measured import is_deconvolved, read_shares

MOST_VALUES = 2_000_000_000
_FEWEST_ZEROS = 5
_BLOCK = 16
#: A type's levels are drawn to the usual ones as if by this part of the counts, which matters only where it is rare.
_RIDGE = 1e-4


class States(NamedTuple):
    """The reference's states as they are mixed in some samples. A type with none is its own only state."""

    #: States x the bulk's genes, with NaN for what the reference lacks; samples x states; and states x types.
    profiles: np.ndarray
    shares: np.ndarray
    members: np.ndarray
    types: TypeProfiles


class Mixtures(NamedTuple):
    """`shares` is samples x labels, and `alignment` is that of the deconvolution under `key`, if that gave them."""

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
            _check_unchanged(bulk, key, alignment)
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

    def states(self, rows: np.ndarray, members: pd.DataFrame) -> States:
        """Return the states of these samples, where the types are the columns of labels x types."""
        labels, profiles, shares = self._profiled_states(rows)
        unprofiled = self.shares.iloc[rows].drop(columns=labels)
        profiles = np.vstack([profiles, np.full((unprofiled.shape[1], self.bulk.n_vars), np.nan)])
        shares = np.nan_to_num(np.hstack([shares, unprofiled])).clip(1e-8)
        in_type = members.loc[[*labels, *unprofiled]].to_numpy()
        means = [np.average(profiles[own], axis=0, weights=shares[:, own].mean(axis=0)) for own in in_type.T > 0]
        malignant = [*self.bulk.uns[self.key].get("malignant", []), _slots.UNKNOWN] if self.alignment else []
        is_malignant = members.index.isin(malignant) @ members.to_numpy() > 0
        return States(profiles, shares, in_type, TypeProfiles(np.array(means), is_malignant))

    def _profiled_states(self, rows: np.ndarray) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Return the type of each of the reference's states, their profiles in the bulk's unit, and their shares."""
        if self.alignment is None:
            return [], np.empty((0, self.bulk.n_vars)), np.empty((len(rows), 0))
        signature, positions = self.alignment.signature, self.alignment.positions
        states, fit = components(signature), self.bulk.obsm[self.key + _slots.FIT].iloc[rows]
        profiles = rna_profiles(states) * relative_lengths(states.var) ** -float(fit["length_power"].iloc[0])
        # A result of format 2 has the shares of its states, but not their profiles.
        shares, obs = load_shares(self.bulk, self.key, "rna", states=STATES in signature.uns), states.obs.astype(str)
        names = obs["state"].where(obs["state"].isin(shares.columns), obs["cell_type"] + ": " + obs["state"])
        in_tissue = fit["tissue"].to_numpy(dtype=str)[:, None] == obs["tissue"].to_numpy(dtype=str)
        shares = shares.iloc[rows].reindex(columns=names).to_numpy() * in_tissue
        return list(obs["cell_type"]), np.where(positions >= 0, profiles[:, positions], np.nan), shares


def pool_counts(
    counts: Matrix, shares: pd.DataFrame, members: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray, TypeProfiles]:
    """Return the values and shares of each row of samples x spots, and the levels that its spots' regression gives."""
    (n_samples, n_types), by_spot = (members.shape[0], shares.shape[1]), shares.fillna(0).to_numpy(float)
    grams, products = np.zeros((n_samples, n_types, n_types)), np.zeros((n_samples, n_types, counts.shape[1]))
    for sample, rows in enumerate(np.split(members.indices, members.indptr[1:-1])):
        for _, (gram, product) in counts[rows].map(_normal_equations, by_spot[rows], label="Pooling spots"):
            grams[sample] += gram
            products[sample] += product
    totals = products.sum(axis=(1, 2))[:, None, None]
    grams, products = grams / totals, 1e6 * products / totals
    values, ridge = products.sum(axis=1), _RIDGE * np.eye(n_types)
    means = np.linalg.solve(grams.mean(axis=0) + ridge, products.mean(axis=0) + _RIDGE * values.mean(axis=0)).clip(0)
    levels = np.linalg.solve(grams + ridge, products + _RIDGE * means)
    return values.astype(np.float32), grams.sum(axis=1), TypeProfiles(means, np.zeros(n_types, bool), levels)


def _normal_equations(counts: sparse.csr_matrix, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two sides of a least-squares fit in which a spot weighs by its counts."""
    return shares.T @ (shares * np.asarray(counts.sum(axis=1))), (counts.T @ shares).T


def fill_gaps(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put each gene's mean in its gaps, which only weakens a change. Return the genes that had any, and where."""
    genes = np.flatnonzero(np.isnan(values.sum(axis=0)))
    gaps = np.isnan(incomplete := values[:, genes])
    values[:, genes] = np.where(gaps, np.nansum(incomplete, axis=0) / np.maximum((~gaps).sum(axis=0), 1), incomplete)
    return genes, gaps


def one_count(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return about what one count is in each of samples x genes, whatever their unit.

    A sample with zeros has counts of one, its least value. Where those were divided by gene length the least is far
    under the usual, which is then told by this: a sample misses about as many genes as average under one count.
    """
    # A few genes may be missed because they are switched off.
    counts, levels = np.zeros(len(values), np.float32), np.r_[np.zeros(len(means) // 50 + 1), np.sort(means[means > 0])]
    for row, n_missed in enumerate(np.count_nonzero(means) - np.count_nonzero(values, axis=1)):
        if n_missed >= _FEWEST_ZEROS:
            counts[row] = max(values[row][values[row] > 0].min(), levels[n_missed])
    return counts


def _check_unchanged(bulk: AnnData, key: str, alignment: Alignment) -> None:
    """Refuse a sample in which most genes differ from the deconvolved values by more than one factor."""
    if key + _slots.WITNESS not in bulk.obsm:
        return
    before = pd.DataFrame(bulk.obsm[key + _slots.WITNESS])
    ratios = witness(alignment) / before.where(before > 0)
    factors = ratios.median(axis=1)
    if (changed := ratios.sub(factors, axis=0).abs().median(axis=1) >= 0.01 * factors).any():
        raise InputError(
            f"The values of {listed(bulk.obs_names[changed], 3)} have changed since they were deconvolved. Run "
            "sd.tl.deconvolve again, or keep the counts in a layer and name it as layer= there."
        )
