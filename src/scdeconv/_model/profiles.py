"""Profiles and samples normalised to counts per million, in a way that a few huge genes cannot sway."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scdeconv._model.parameters import Parameters

#: With fewer genes than this, a table is a panel or a choice of markers.
WHOLE_TRANSCRIPTOME = 5000
#: About so many genes are expressed in a tissue, and share its million. A smaller set is scaled to that mean level.
EXPRESSED_GENES = 12_000
# About this much of a million is left when the top genes are capped.
_CAPPED_TOTAL = 700_000


class GeneRoles(NamedTuple):
    """Masks over genes."""

    comparable: np.ndarray
    fitted: np.ndarray
    cd4: np.ndarray
    cd8: np.ndarray

    def of(self, genes: np.ndarray) -> "GeneRoles":
        """Return the roles of some of the genes."""
        return GeneRoles(*(mask[genes] for mask in self))


class Samples(NamedTuple):
    """Samples in counts per million, with NaN for a missing value."""

    values: np.ndarray
    #: For each sample: an array's background, the floor, and what one count adds to a gene of typical length.
    background: np.ndarray
    floor: np.ndarray
    one_count: np.ndarray
    #: For each gene: what its counts were multiplied by to allow for its length.
    count_scale: np.ndarray


@dataclass(frozen=True)
class StateProfiles:
    """States x genes in counts per million, less any background. A type with no states is its own only one."""

    profiles: np.ndarray
    errors: np.ndarray
    #: What each row was multiplied by, and the mean background that was taken off.
    factors: np.ndarray
    background: float
    #: Each state's type, from 0.
    type_of: np.ndarray

    @property
    def averaging(self) -> np.ndarray:
        """Types x states: the matrix that takes the mean of each type's states."""
        members = self.type_of == np.arange(self.type_of.max() + 1)[:, None]
        return members / members.sum(axis=1, keepdims=True)

    def floor(self, parameters: Parameters) -> float:
        """Return the level below which differences do not count. An array's background raises it."""
        return parameters.floor + parameters.array_floor * self.background

    def discounted(self, counts: float) -> "StateProfiles":
        """Take up to so many counts off each value that is above the mean of the states."""
        mean, profiles = self.profiles.mean(axis=0), self.profiles.copy()
        for row, errors in zip(profiles, self.errors, strict=True):  # a row stays in the cache
            row -= np.minimum(np.maximum(row - mean, 0), counts * (errors**2 / np.maximum(row, 1e-9)))
        return replace(self, profiles=profiles)


def normalise_profiles(
    profiles: np.ndarray, errors: np.ndarray, type_of: np.ndarray, *, is_array: bool
) -> StateProfiles:
    """Bring linear profiles and their standard errors to counts per million."""
    level = background(profiles) if is_array else np.zeros(len(profiles))
    profiles = np.maximum(profiles - level[:, None], 0) if is_array else profiles
    factors = per_million(profiles)
    scaled = profiles * factors[:, None], errors * factors[:, None]
    return StateProfiles(*scaled, factors, float(np.mean(level * factors)), type_of)


def even_genes(reference: StateProfiles, floor: float) -> np.ndarray:
    """Return the third of the expressed genes that differ least between types, strongest first.

    Whatever the mixture, they should be as in the reference. So they show what the platform did to a sample.
    """
    levels = reference.averaging @ reference.profiles
    mean = levels.mean(axis=0)
    expressed = np.flatnonzero(mean >= min(floor, np.median(mean)))
    even = best(-levels.std(axis=0) / (mean + 1e-9), max(len(expressed) // 3, 1), expressed)
    return best(mean, len(even), even)


def per_million(rows: np.ndarray, typical: np.ndarray | None = None) -> np.ndarray:
    """Return the factor that normalises each row. Its top 1% of genes, such as insulin, count only as the next.

    A missing value counts as it would in the `typical` profile.
    """
    if typical is not None and (missing := np.isnan(rows)).any():
        rows, (row, gene) = rows.copy(), np.divmod(np.flatnonzero(missing), len(typical))
        rows[row, gene] = 0
        rest = typical.sum() - np.bincount(row, typical[gene], len(rows))
        rows[row, gene] = (rows.sum(axis=1) / np.maximum(rest, 1e-9))[row] * typical[gene]
    n_genes = rows.shape[1]
    rank = n_genes - 1 - n_genes // 100
    parted = np.partition(rows, rank, axis=1)
    capped = parted[:, :rank].sum(axis=1) + parted[:, rank] * (n_genes - rank)
    totals = np.where(capped > 0, capped, parted[:, rank:].sum(axis=1))
    return _CAPPED_TOTAL * min(n_genes / EXPRESSED_GENES, 1) / np.where(totals > 0, totals, 1)


def background(rows: np.ndarray) -> np.ndarray:
    """Return each array's additive background: at least a quarter of its probes are silent."""
    known = (row[row == row] for row in rows)
    return np.array([np.partition(row, len(row) // 4)[len(row) // 4] if len(row) else 0 for row in known])


def one_count(rows: np.ndarray) -> np.ndarray:
    """Return what one molecule adds to each row: its least step above 0. A row with no zeros is too deep to tell."""
    # As unsigned integers less 1, positive floats keep their order and 0 becomes the largest.
    least = ((rows.view(np.uint64) - np.uint64(1)).min(axis=1) + np.uint64(1)).view(np.float64)
    return np.where((rows == 0).any(axis=1) & np.isfinite(least), least, 0)


def best(scores: np.ndarray, most: int, among: np.ndarray) -> np.ndarray:
    """Return the positions in `among` with the highest scores, best first. Ties keep their order."""
    if len(among) > most > 0:
        among = among[scores[among] >= np.partition(scores[among], -most)[-most]]
    return among[np.argsort(-scores[among], kind="stable")[:most]]
