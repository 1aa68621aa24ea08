"""How a slide measures the reference's types, learnt from a sample of its spots by rounds of EM."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from scdeconv._model.spots import Mixture, even_shares, improve_shares
from scdeconv._model.spots_parameters import SpotParameters


class Learnt(NamedTuple):
    """What a slide has taught."""

    mixture: Mixture
    #: Each gene's efficiency, against the reference.
    factors: np.ndarray
    #: From 0, where the slide is measured as the reference was, to 1.
    gap: float
    #: Sampled spots x components, with the background last: their weighted counts.
    amounts: np.ndarray


def learn_mixture(
    counts: sparse.csr_matrix,
    profiles: np.ndarray,
    weights: np.ndarray,
    type_of: np.ndarray,
    parameters: SpotParameters,
) -> Learnt:
    """Fit the spots, move the factors and profiles to the counts that each component then gets, and repeat."""
    mixture, totals = Mixture(profiles, weights, type_of, even_shares(type_of, parameters)), counts @ weights
    shares, n_counts = np.tile(mixture.usual, (len(totals), 1)), counts.data.sum()
    without_prior = replace(parameters, prior_counts=0, sparsity=0)
    given = improve_shares(counts, mixture, shares, parameters.first_steps, without_prior)
    gap = _gap(given.sum(axis=0), _amounts(totals, shares, mixture) @ profiles, weights, parameters)
    factor_worth = gap * min(1, parameters.factor_counts / n_counts)
    profile_worth = gap * min(1, parameters.profile_counts / n_counts)

    logs, step, adapted = np.zeros(len(weights)), np.zeros(len(weights)), profiles
    for done in range(parameters.n_rounds):
        if done:
            given = improve_shares(counts, mixture, shares, parameters.round_steps, parameters)
        amounts = _amounts(totals, shares, mixture)
        best = _log_factors(given.sum(axis=0), amounts @ adapted, factor_worth)
        best -= np.average(best, weights=weights)
        expected = amounts[:, None] * profiles * np.exp(best)
        worth = profile_worth * (done >= parameters.n_rounds - parameters.profile_rounds)
        adapted = profiles * (1 + worth * given) / (1 + worth * expected * given.sum() / expected.sum())
        step = best + parameters.momentum * step * (done > 1) - logs
        logs = logs + step
        mixture = mixture._replace(profiles=adapted * np.exp(logs), usual=shares.mean(axis=0))
    return Learnt(mixture, np.exp(logs), gap, shares * totals[:, None])


def _amounts(totals: np.ndarray, shares: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Return how much of each profile the spots hold together."""
    return (totals @ shares)[:-1] / (mixture.profiles @ mixture.weights)


def _gap(observed: np.ndarray, expected: np.ndarray, weights: np.ndarray, parameters: SpotParameters) -> float:
    """Judge the platform by the genes' scatter around a fit without factors. Those of few counts hardly count."""
    scatter = np.average(
        np.log((observed + 3) / (expected + 3)) ** 2, weights=weights * (observed + 1) / (observed + 10)
    )
    return float(scatter**4 / (scatter**4 + parameters.half_gap**4))


def _log_factors(observed: np.ndarray, expected: np.ndarray, worth: float) -> np.ndarray:
    """Return the z that minimise worth * (expected * e^z - observed * z) + z^2 / 2."""
    from scipy.special import wrightomega

    observed, expected = worth * observed, worth * expected
    return observed - wrightomega(observed + np.log(expected + 1e-300))
