"""From a reference's profiles to what is fitted: which genes, with what weight, and which components."""

from dataclasses import dataclass, replace

import numpy as np

from scdeconv._model.markers import MARKER_LEVEL, highest_other
from scdeconv._model.objective import Design
from scdeconv._model.parameters import Parameters
from scdeconv._model.profiles import GeneRoles, background, best, per_million

_N_EVEN_GENES, _FEW_GENES = 300, 30
_FOREIGN_PRIOR = 0.01  # just enough to keep its weight positive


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
    #: How many combined references have each state's type. One that most of them lack is expected to be rare.
    support: np.ndarray | float = 1.0

    @classmethod
    def of(
        cls,
        profiles: np.ndarray,
        errors: np.ndarray,
        type_of: np.ndarray,
        *,
        is_array: bool,
        support: np.ndarray | float = 1.0,
    ) -> "StateProfiles":
        """Normalise linear profiles and their standard errors."""
        level = background(profiles) if is_array else np.zeros(len(profiles))
        profiles = np.maximum(profiles - level[:, None], 0) if is_array else profiles
        factors = per_million(profiles)
        scaled = profiles * factors[:, None], errors * factors[:, None]
        return cls(*scaled, factors, float(np.mean(level * factors)), type_of, support)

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


def weigh_genes(reference: StateProfiles, gates: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Return each gene's weight, or 0. They sum to the number of equal genes that would tell as much."""
    averaging = reference.averaging.astype(np.float32)
    levels = averaging @ reference.profiles.astype(np.float32)
    margin = parameters.n_errors * np.sqrt(averaging**2 @ reference.errors.astype(np.float32) ** 2)
    floor = reference.floor(parameters)
    low, high = np.log(np.maximum(levels - margin, 0) + floor), np.log(levels + margin + floor)

    def by_contrast(contrasts: np.ndarray) -> np.ndarray:
        strength = np.maximum(contrasts, 1e-3) ** parameters.contrast_power
        weights = strength.sum(axis=1, dtype=float) ** -0.5 @ strength  # types with faint markers partly catch up
        return weights / weights.sum()

    weights = (
        by_contrast(low.max(axis=0, keepdims=True) - high.min(axis=0))
        + parameters.type_weight * by_contrast(low - np.sort(high, axis=0)[(len(high) - 1) // 2])
        + parameters.sibling_weight * by_contrast(low - highest_other(high))
    )
    peak, kept = levels.max(axis=0), np.zeros(len(weights))
    chosen = best(weights, parameters.n_genes, np.flatnonzero(peak > 0))
    kept[chosen] = weights[chosen] / weights[chosen].sum()
    kept[gates & (peak > 2 * floor)] += parameters.gate_weight
    return kept * kept.sum() / (kept @ kept)


def even_genes(reference: StateProfiles, floor: float) -> np.ndarray:
    """Return strong genes that all types express about equally. Their scatter in a sample is the platform's."""
    levels = reference.averaging @ reference.profiles
    mean = levels.mean(axis=0)
    expressed = np.flatnonzero(mean >= min(floor, np.median(mean)))
    even = best(-levels.std(axis=0) / (mean + 1e-9), max(len(expressed) // 3, 1), expressed)
    return np.sort(best(mean, _N_EVEN_GENES, even))


def build_design(
    reference: StateProfiles,
    weights: np.ndarray,
    roles: GeneRoles,
    log_length: np.ndarray,
    is_t_cell: np.ndarray,
    is_malignant: np.ndarray | None,
    parameters: Parameters,
) -> tuple[Design, np.ndarray]:
    """Return the design over the genes with a weight, and the state that each of its rows counts as.

    After the reference's states come T cell states that it may lack, and last foreign RNA, which counts as one more.
    `is_malignant` is `None` unless the samples are tumours.
    """
    genes, averaging = np.flatnonzero(weights), reference.averaging
    levels, weights, n_states = averaging @ reference.profiles, weights[genes], len(reference.profiles)
    profiles, variance = reference.profiles[:, genes], reference.errors[:, genes] ** 2
    # The prior must not outweigh a handful of genes, nor can those also tell foreign RNA.
    concentration = parameters.concentration * min(1, (weights.sum() / _FEW_GENES) ** 2)
    has_foreign = (parameters.foreign and len(genes) >= _FEW_GENES) or is_malignant is not None
    prior = concentration * averaging.mean(axis=0) * reference.support / np.max(reference.support)
    sd = parameters.foreign_sd if is_malignant is None else parameters.tumour_sd
    if is_malignant is not None:
        variance[is_malignant] += (sd * profiles[is_malignant]) ** 2

    helpers, nearest, twins = _cd8_twins(profiles, weights, roles.of(genes), is_t_cell & (parameters.unseen_state > 0))
    # A foreign cell has what most types share, a trace of all else, and may have any gene as they do on average.
    generic = np.sort(levels, axis=0)[(len(levels) - 1) // 4] + parameters.foreign_level
    generic *= levels.sum(axis=1).mean() / generic.sum() * has_foreign
    spread = sd * (levels[:, genes].mean(axis=0) + parameters.foreign_level) * generic.any()
    foreign_prior = _FOREIGN_PRIOR if is_malignant is None else concentration / max(len(levels), 10)

    known = np.isfinite(log_length := log_length[genes])
    centre = np.average(log_length[known], weights=weights[known]) if known.any() else 0
    design = Design(
        profiles=np.ascontiguousarray(np.vstack([profiles, twins, generic[genes]])),
        variance=np.ascontiguousarray(np.vstack([variance, variance[helpers], spread**2])),
        prior=np.concatenate([prior, parameters.unseen_state * prior[helpers], [foreign_prior]]),
        gene_weight=weights,
        log_length=np.where(known, log_length - centre, 0),
    )
    return design, np.concatenate([np.arange(n_states), nearest, [n_states]])


def _cd8_twins(
    profiles: np.ndarray, weights: np.ndarray, roles: GeneRoles, is_t_cell: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copy each CD4 state with the gate genes of the nearest CD8 one. Return the two states, and the copies.

    Most references have only effector CD8 T cells, so naive ones would otherwise be counted as CD4.
    """
    cd8 = is_t_cell * (profiles[:, roles.cd8].min(axis=1) if roles.cd8.any() else 0)
    is_cytotoxic = cd8 >= max(cd8.max() / 2, MARKER_LEVEL)
    cytotoxic, helpers = np.flatnonzero(is_cytotoxic), np.flatnonzero(is_t_cell & ~is_cytotoxic & is_cytotoxic.any())
    logs, twins = np.log(profiles + 10), profiles[helpers]
    nearest = cytotoxic[[np.argmin((logs[cytotoxic] - logs[helper]) ** 2 @ weights) for helper in helpers]]
    twins[:, roles.cd4 | roles.cd8] = profiles[nearest][:, roles.cd4 | roles.cd8]
    return helpers, nearest, twins
