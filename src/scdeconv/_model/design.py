"""From a reference's profiles to what is fitted: which genes, with what weight, and which components."""

from typing import NamedTuple

import numpy as np

from scdeconv._model.markers import MARKER_LEVEL, highest_other
from scdeconv._model.parameters import Parameters
from scdeconv._model.prior import Kinship, Prior, cosines, kinship, share_out, stray_penalty
from scdeconv._model.profiles import GeneRoles, StateProfiles, best

#: With less than this many genes' worth of evidence, the prior is weakened and foreign RNA is not fitted.
FEW_GENES = 30
#: Types are compared over this many of the genes that differ most.
LIKENESS_GENES = 600
#: Just enough to keep the weight of foreign RNA positive.
FOREIGN_PRIOR = 0.01
#: Types that are this much alike are one, and are no rivals for a marker.
SAME_LIKENESS = 0.95
#: The most CD4 states that get a CD8 twin. An atlas has many, and few kinds among them.
MOST_TWINS = 8


class Design(NamedTuple):
    """What `fit.py` calls P, V and a, and the prior. Genes are on the last axis."""

    profiles: np.ndarray
    variance: np.ndarray
    gene_weight: np.ndarray
    prior: Prior


class StateFacts(NamedTuple):
    """What is known of each state beside its profile."""

    #: Equal numbers mark one lineage, from 0.
    group: np.ndarray
    #: The T cell states that do not express CD8, and those that do. Without both, neither has any.
    is_cd4: np.ndarray
    is_cd8: np.ndarray
    #: The cells of its type; and how many combined references have that type, as a share of the most.
    n_cells: np.ndarray
    support: np.ndarray
    #: Its usual share in its tissue, or NaN.
    abundance: np.ndarray


def split_t_cells(profiles: np.ndarray, is_t_cell: np.ndarray, roles: GeneRoles) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the CD4 and the CD8 states, by their CD8 genes."""
    level = is_t_cell * (profiles[:, roles.cd8].min(axis=1) if roles.cd8.any() else 0)
    is_cd8 = level >= max(level.max() / 2, MARKER_LEVEL)
    is_cd4 = is_t_cell & ~is_cd8
    return is_cd4 & is_cd8.any(), is_cd8 & is_cd4.any()


def weigh_genes(
    reference: StateProfiles, facts: StateFacts, gates: np.ndarray, trust: np.ndarray | float, parameters: Parameters
) -> tuple[np.ndarray, Kinship]:
    """Return each gene's weight or 0, and the types' kinship.

    The weights sum to the number of equal genes that would tell as much. `trust` multiplies them.
    """
    averaging, floor = reference.averaging.astype(np.float32), reference.floor(parameters)
    levels, variance = (
        averaging @ reference.profiles.astype(np.float32),
        averaging**2 @ reference.errors.astype(np.float32) ** 2,
    )
    margin = parameters.n_errors * np.sqrt(variance)
    low, high = np.log(np.maximum(levels - margin, 0) + floor), np.log(levels + margin + floor)

    def by_contrast(contrasts: np.ndarray, parts: np.ndarray | float = 1.0) -> np.ndarray:
        strength = np.maximum(contrasts, 1e-3) ** parameters.contrast_power
        weights = (parts * strength.sum(axis=1, dtype=float) ** -0.5) @ strength  # faint markers partly catch up
        return weights / weights.sum()

    weights = by_contrast(low.max(axis=0, keepdims=True) - high.min(axis=0))
    top = best(weights, LIKENESS_GENES, np.arange(len(weights)))
    kin = kinship(cosines(levels[:, top], variance[:, top], weights[top], floor), reference.averaging @ facts.n_cells)
    weights += parameters.type_weight * by_contrast(low - _weighted_median(high, kin.parts), kin.parts)
    weights += parameters.sibling_weight * by_contrast(low - _highest_distinct(high, kin.likeness), kin.parts)
    weights *= trust
    peak, kept = levels.max(axis=0), np.zeros(len(weights))
    chosen = best(weights, parameters.n_genes, np.flatnonzero(peak > 0))
    kept[chosen] = weights[chosen] / weights[chosen].sum()
    kept[gates & (peak > 2 * floor)] += parameters.gate_weight
    return kept * kept.sum() / (kept @ kept), kin


def build_design(
    reference: StateProfiles,
    facts: StateFacts,
    kin: Kinship,
    weights: np.ndarray,
    roles: GeneRoles,
    is_malignant: np.ndarray | None,
    parameters: Parameters,
) -> tuple[Design, np.ndarray]:
    """Return the design over the genes with a weight, and the state that each of its rows counts as.

    After the reference's states come T cell states that it may lack, and last foreign RNA, which counts as one more.
    `is_malignant` is `None` unless the samples are tumours.
    """
    genes, averaging, type_of = np.flatnonzero(weights), reference.averaging, reference.type_of
    levels, weights, roles = averaging @ reference.profiles, weights[genes], roles.of(genes)
    profiles, variance = reference.profiles[:, genes], reference.errors[:, genes] ** 2
    sd = parameters.foreign_sd if is_malignant is None else parameters.tumour_sd
    if is_malignant is not None:
        variance[is_malignant] += (sd * profiles[is_malignant]) ** 2

    # A foreign cell has what most types share, a trace of all else, and may have any gene as they do on average.
    has_foreign = (parameters.foreign and len(genes) >= FEW_GENES) or is_malignant is not None
    generic = np.sort(levels, axis=0)[(len(levels) - 1) // 4] + parameters.foreign_level
    generic *= levels.sum(axis=1).mean() / generic.sum() * has_foreign
    spread = sd * (levels[:, genes].mean(axis=0) + parameters.foreign_level) * has_foreign

    helpers, nearest, twins = _cd8_twins(profiles, weights, roles, facts, parameters)
    # Stated shares count where a whole lineage has them.
    is_stated = np.bincount(facts.group, np.isnan(facts.abundance))[facts.group] == 0
    parts = kin.parts @ averaging * facts.support
    usual = np.where(is_stated, facts.abundance / parts, np.where(facts.is_cd8, 1 / parameters.cd4_to_cd8, 1))
    within, between = share_out(parts, usual, facts.group, parameters)
    within[is_stated] *= parameters.stated_concentration / parameters.sibling_concentration
    penalty = stray_penalty(kin.likeness, averaging @ facts.n_cells, parameters)[type_of]
    strength = min(1, (weights.sum() / FEW_GENES) ** 2)  # the prior must not outweigh a handful of genes
    foreign = FOREIGN_PRIOR if is_malignant is None else 2 * strength * parameters.concentration / max(len(levels), 10)
    prior = Prior(
        within=np.append(strength * np.append(within, parameters.unseen_state * within[helpers]), foreign),
        group=np.concatenate([facts.group, facts.group[helpers], [len(between)]]),
        between=np.append(strength * between, foreign),
        penalty=np.concatenate([penalty, penalty[helpers], [0]]),
    )
    design = Design(
        profiles=np.ascontiguousarray(np.vstack([profiles, twins, generic[genes]])),
        variance=np.ascontiguousarray(np.vstack([variance, variance[helpers], spread**2])),
        gene_weight=weights,
        prior=prior,
    )
    return design, np.concatenate([np.arange(len(profiles)), nearest, [len(profiles)]])


def _cd8_twins(
    profiles: np.ndarray,
    weights: np.ndarray,
    roles: GeneRoles,
    facts: StateFacts,
    parameters: Parameters,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copy each CD4 state with the gate genes of the nearest CD8 one. Return the two states, and the copies.

    Most references have only effector CD8 T cells, so naive ones would otherwise be counted as CD4. One that
    states its usual shares is taken to be complete.
    """
    cytotoxic, helpers = (
        np.flatnonzero(facts.is_cd8),
        np.flatnonzero(facts.is_cd4 & np.isnan(facts.abundance) & (parameters.unseen_state > 0)),
    )
    helpers = helpers[:: -(-len(helpers) // MOST_TWINS) or 1]
    logs, twins = np.log(profiles + 10), profiles[helpers]
    nearest = cytotoxic[[np.argmin((logs[cytotoxic] - logs[helper]) ** 2 @ weights) for helper in helpers]]
    twins[:, roles.cd4 | roles.cd8] = profiles[nearest][:, roles.cd4 | roles.cd8]
    return helpers, nearest, twins


def _highest_distinct(rows: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """Return, for each entry, the highest in its column among the rows that are not its own in all but name."""
    first, kind = np.unique((likeness > SAME_LIKENESS).argmax(axis=1), return_inverse=True)
    if len(first) in (1, len(rows)):
        return highest_other(rows)
    return highest_other(np.array([rows[kind == each].max(axis=0) for each in range(len(first))]))[kind]


def _weighted_median(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's lower median, with the rows counted in proportion to `weights`."""
    order = np.argsort(np.ascontiguousarray(rows.T), axis=1)
    middle = (weights.astype(np.float32)[order].cumsum(axis=1) < 0.4999 * weights.sum()).sum(axis=1)
    return rows[order[np.arange(len(order)), middle], np.arange(len(order))]
