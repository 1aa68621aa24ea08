"""A tumour differs from patient to patient, so it is mostly known by what the other types leave."""

from typing import NamedTuple

import numpy as np

from scdeconv._model.parameters import Parameters


class Tumour(NamedTuple):
    """Masks over the states: the malignant ones, and the normal ones of the same lineage."""

    malignant: np.ndarray
    normal: np.ndarray


def gather_tumour(
    weights: np.ndarray,
    covariance: np.ndarray,
    tumour: Tumour,
    gap: np.ndarray,
    explained: np.ndarray,
    parameters: Parameters,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the malignant states the RNA that is theirs. With none, the last column becomes the tumour.

    That is foreign RNA; part of what is left beyond that and the share `explained`; and, where there is much tumour
    from another experiment, what looks like its normal lineage.
    """
    malignant, normal = (np.flatnonzero(mask) for mask in tumour)
    receivers = malignant if len(malignant) else np.array([-1])
    portions = weights[:, receivers] / weights[:, receivers].sum(axis=1, keepdims=True)
    # Each column of `transfer` says whose weights make up a state's.
    transfer = np.tile(np.eye(weights.shape[1]), (len(weights), 1, 1))
    transfer[:, -1, -1] = 0
    transfer[:, -1, receivers] = portions
    unexplained = gap * np.maximum(1 - explained / parameters.usually_explained - weights[:, -1], 0)
    unexplained /= 1 + len(malignant)  # the more tumours the reference has, the less is new in another
    own = np.einsum("si,sij->s", weights, transfer[:, :, receivers]) + unexplained
    claim = (parameters.normal_to_tumour * own) ** 2
    moved = gap * claim / (claim + weights[:, normal].sum(axis=1) ** 2 + 1e-300)
    for state in normal:
        transfer[:, state, state], transfer[:, state, receivers] = 1 - moved, moved[:, None] * portions
    weights = np.einsum("si,sij->sj", weights, transfer)
    weights[:, receivers] += unexplained[:, None] * portions
    return weights, transfer.mT @ covariance @ transfer
