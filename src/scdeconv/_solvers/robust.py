"""The default method. docs/method.md states the model, and docs/accuracy.md what each part is worth."""

from typing import NamedTuple

import numpy as np

from scdeconv._solvers.basis import FLOOR, Basis, as_evidence, best, centre_lengths, level_total
from scdeconv._solvers.log_fit import MAX_ITERATIONS, Design, fit_log

N_GENES = 2500
CONTRAST_POWER = 2.5
LEVEL_POWER = -0.2
GATE_SHARE = 0.004
DEGREES_OF_FREEDOM = 5.0
PULL = 1.0
STATE_SD = 0.2
# Genes err together, so the fit knows less than as many independent ones would tell it.
ERROR_INFLATION = 10.0
# The part of a gene's error that all the markers of a type share, which no residual can show.
SHARED_ERROR = 0.25


class RobustFit(NamedTuple):
    """Weights of the scaled profiles with their covariance, one row a sample."""

    weights: np.ndarray
    covariance: np.ndarray
    converged: np.ndarray


class Robust:
    """Chooses and weighs the genes once, and then fits any number of samples."""

    def __init__(
        self,
        basis: Basis,
        *,
        typical: np.ndarray | None,
        states: np.ndarray | None,
        log_length: np.ndarray,
        gates: np.ndarray,
    ) -> None:
        """`typical` and `states` are in the units of the unscaled profiles. `gates` masks genes that define types."""
        low, high = basis.bounds
        contrast = np.maximum(low.max(axis=0) - high.min(axis=0), 1e-3)
        weights = contrast**CONTRAST_POWER * (basis.peak + FLOOR) ** LEVEL_POWER
        chosen = best(weights, N_GENES, np.flatnonzero(basis.expressed))
        gates = np.flatnonzero(gates & basis.expressed)
        weights[gates] += GATE_SHARE * weights[chosen].sum()
        self.genes = np.union1d(chosen, gates)

        factor = (level_total(len(weights)) / basis.totals)[:, None]
        profiles, weights = np.ascontiguousarray(basis.profiles[:, self.genes]), weights[self.genes]
        self._design = Design(
            profiles,
            shift=0 * profiles if typical is None else np.ascontiguousarray(typical[:, self.genes] * factor - profiles),
            states=profiles[:0] if states is None else np.ascontiguousarray(states[:, self.genes] * factor),
            log_length=centre_lengths(log_length[self.genes], weights),
            gene_weight=as_evidence(weights),
            floor=FLOOR,
            degrees_of_freedom=DEGREES_OF_FREEDOM,
            pull=PULL,
            state_sd=STATE_SD,
        )

    def __call__(self, samples: np.ndarray, gap: np.ndarray) -> RobustFit:
        """Fit samples x genes on the footing of the basis, given each one's platform gap."""
        weights, information, variance, iterations = fit_log(self._design, samples[:, self.genes], gap)
        n_types, mass = weights.shape[1], weights.sum(axis=1, keepdims=True)
        information = np.tril(information) + np.tril(information, -1).mT
        information /= ERROR_INFLATION * variance[:, None, None]
        # With no evidence, a weight is still about as likely anywhere between 0 and a few times its even share.
        state_sds = STATE_SD * np.sqrt(ERROR_INFLATION) * weights[:, : len(self._design.states)] + 1e-6
        prior_sds = np.hstack([np.broadcast_to(mass / np.sqrt(4 * n_types), weights.shape), state_sds, 0 * mass + 1])
        np.einsum("sii->si", information)[:] += prior_sds**-2
        covariance = np.linalg.inv(information)[:, :n_types, :n_types]
        np.einsum("sii->si", covariance)[:] += SHARED_ERROR**2 * variance[:, None] * weights**2
        return RobustFit(weights, covariance, iterations < MAX_ITERATIONS)
