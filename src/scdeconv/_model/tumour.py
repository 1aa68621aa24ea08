"""Who gets which RNA in a sample that may hold a tumour.

A tumour may express any gene, and need not be like the reference's tumours. So it is known by what is left when the
leukocytes and the stroma have theirs. The rest is the parenchyma, which is tumour or the organ's own cells, and
`evidence` of copy-number change, from 0 to 1, decides between those.

Weights are samples x states, with foreign RNA last.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scdeconv._model.parameters import Parameters


@dataclass(frozen=True)
class TumourParameters:
    """The constants of the account. `python -m benchmarks.tumours` chooses the main ones with each cancer left out."""

    #: A tumour can only add to another type's markers, so the lowest are the honest ones. These four stand in for the
    #: `Parameters` of the same names to let those decide: errors above the fit count less than those below, the tumour
    #: is free to have any gene, faint lineages are not taken for absent, and only the clearest markers are used.
    skew: float = -0.4
    tumour_sd: float = 1.5
    concentration: float = 18.0
    n_genes: int = 1000
    #: A marker or two may be wholly lost to a table's annotation, and must not take an abundant type to 0 with them.
    degrees_of_freedom: float = 15.0
    #: The tumour's amount then hardly rests on its profile, so this stands in for the error that would come of that.
    shared_profile_variance: float = 0.1
    #: Only profiles that this many studies agree on are fitted so: many of one study's markers are absent from a bulk.
    n_studies: int = 3
    #: The lowest markers count a type short by this factor.
    gain: float = 2.7
    #: One study's profiles miss on all types alike, so only this part of what they leave is the tumour's.
    leftover: float = 0.5
    #: The most that one stromal lineage keeps of an aneuploid sample, and normal cells of its parenchyma.
    most_kept: float = 0.25
    #: The SD between chromosome arms that normal tissue may have, as platforms and organs differ.
    normal_arm_sd: float = 0.065
    #: Below this share of the RNA, a sample is hardly called a tumour, and so needs no evidence of one.
    trace: float = 0.1
    #: Above this share of an aneuploid sample's RNA, which is about a third of its cells, B cells may be the tumour.
    most_b_cells: float = 0.15
    #: Of the way from tumours to normal samples, a sample is wholly tumour up to the first, and normal from the second.
    tumour_level: float = 0.25
    normal_level: float = 0.65


class Compartments(NamedTuple):
    """Masks over the weights' columns. A state of unknown lineage is in none of them."""

    malignant: np.ndarray
    #: The normal cells that a tumour arises from, or may resemble.
    parenchyma: np.ndarray
    leukocytes: np.ndarray
    #: One mask for each lineage.
    stroma: list[np.ndarray]


def with_foreign(weights: np.ndarray, malignant: np.ndarray) -> np.ndarray:
    """Give the malignant states the foreign RNA, in proportion to their weights."""
    own, foreign = weights[:, malignant].sum(axis=1), weights[:, -1] * ~malignant[-1]
    shared = weights * np.where(malignant, ((own + foreign) / own)[:, None], 1)
    shared[:, -1] *= malignant[-1]
    return shared


def share_out(
    weights: np.ndarray,
    compartments: Compartments,
    leftover: np.ndarray,
    evidence: np.ndarray,
    parameters: Parameters,
    constants: TumourParameters,
) -> np.ndarray:
    """Give owners to the `leftover` RNA, and to what a tumour has in common with other types."""
    weights = with_foreign(weights, compartments.malignant)
    for lineage in compartments.stroma:  # a sarcoma is like one of them
        held = weights[:, lineage].sum(axis=1)
        claimed = evidence * np.maximum(held - constants.most_kept, 0)
        weights[:, lineage] *= (1 - claimed / held)[:, None]
        leftover = leftover + claimed

    tumour, normal = (
        weights[:, mask].sum(axis=1) + 1e-300 for mask in (compartments.malignant, compartments.parenchyma)
    )
    parenchyma = tumour + normal + leftover
    # Beside a tumour, normal cells keep a part of what their markers show. With none, they take what is more like them.
    beside_tumour = 1 / (parenchyma / normal + 1 / constants.most_kept)
    likeness = normal**2 / (normal**2 + (parameters.normal_to_tumour * tumour) ** 2)
    kept = parenchyma * (beside_tumour + (1 - beside_tumour) * (1 - evidence) * likeness)
    weights[:, compartments.parenchyma] *= (kept / normal)[:, None]
    weights[:, compartments.malignant] *= ((parenchyma - kept) / tumour)[:, None]
    return weights


def undo_lowest_markers(
    weights: np.ndarray, compartments: Compartments, evidence: np.ndarray, constants: TumourParameters
) -> np.ndarray:
    """Raise the types that were counted by their lowest markers, and keep each sample's total.

    Stroma beside a tumour is not raised: tumours express its genes, which makes up for the shortfall.
    """
    gains = np.where(compartments.leukocytes, constants.gain, np.ones_like(weights))
    for lineage in compartments.stroma:
        gains[:, lineage] = (evidence + (1 - evidence) * constants.gain)[:, None]
    return weights * gains * (weights.sum(axis=1) / np.vecdot(weights, gains))[:, None]
