"""Counts in spots as mixtures of profiles.

Spot s has counts y[g], and gene g has a weight v[g]. Component k (a cell type, one of its states, or the background)
has the profile Q[k], with sum_g v Q = 1. The share x[k] of the spot's weighted counts is the fixed point of

    x[k] = m[k] * sum_g v y Q[k, g] / (m @ Q)[g] / sum_g v y

That is EM for a multinomial where m = x. Here a type's m is e^2 / (e + sparsity), with e = worth * x + prior, and is
split between its states as x is. docs/spots.md gives the reasons.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from scdeconv._model.profiles import best
from scdeconv._model.spots_parameters import SpotParameters

_MOST_STEPS = 400
# Totals of a handful of spots can be matched exactly, but no tissue's cells are that even.
_LEAST_VARIANCE_OF_TOTALS = 0.01


class Mixture(NamedTuple):
    """What the fit of a spot needs, over the fitted genes."""

    #: Components x genes, as this slide measures them, in any unit. The background is not among them.
    profiles: np.ndarray
    weights: np.ndarray
    #: Each component's type, from 0.
    type_of: np.ndarray
    #: Each component's share of the average spot and, last, the background's.
    usual: np.ndarray

    def normalised(self) -> tuple[np.ndarray, np.ndarray]:
        """Return Q, with the background as its last row, and what each row was divided by."""
        profiles = np.vstack([self.profiles, np.ones(len(self.weights))])
        totals = profiles @ self.weights
        return profiles / totals[:, None], totals


def type_means(profiles: np.ndarray, type_of: np.ndarray) -> np.ndarray:
    """Return the mean of each type's components."""
    members = type_of == np.arange(type_of.max() + 1)[:, None]
    return members / members.sum(axis=1, keepdims=True) @ profiles


def even_shares(type_of: np.ndarray, parameters: SpotParameters) -> np.ndarray:
    """Return shares that are equal between the types and the background, and between the states of a type."""
    shares = np.append(1 / np.bincount(type_of)[type_of], parameters.background)
    return shares / shares.sum()


def smooth_profiles(
    shares: np.ndarray, depths: np.ndarray, type_of: np.ndarray, parameters: SpotParameters
) -> np.ndarray:
    """Move each row of RNA shares towards the average type: by the counts behind it, and then by the ambient share."""
    average = type_means(shares, type_of).mean(axis=0)
    unseen = parameters.unseen_counts / depths[:, None]
    return average * ((shares + unseen) / (average + unseen) + parameters.ambient)


def choose_genes(
    profiles: np.ndarray, type_of: np.ndarray, sums: np.ndarray, parameters: SpotParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return the genes that best tell the types apart on a slide whose counts add up to `sums`, and their weights."""
    types = type_means(profiles, type_of)
    average = types.mean(axis=0)
    types /= average
    # The divergence, from even shares, of the types' shares of a gene's counts. With one type, any genes will do.
    contrast = np.maximum(np.einsum("tg,tg->g", types, np.log(types)) / len(types), 1e-12)
    weights = contrast / (contrast + parameters.half_contrast)
    # A gene must be common on both platforms.
    counts = parameters.common_gene * np.minimum(sums / sums.sum(), average / average.sum())
    merit = weights * contrast * counts / (1 + counts)
    genes = np.sort(best(merit, parameters.n_genes, np.flatnonzero(merit)))
    weights = weights[genes] / (1 + sums[genes] / sums[genes].mean() / parameters.half_abundance)
    return genes, weights / np.average(weights, weights=sums[genes])


def fit_spots(counts: sparse.csr_matrix, mixture: Mixture, parameters: SpotParameters) -> tuple[np.ndarray, np.ndarray]:
    """Return each spot's shares, with the background's last, and whether they converged. An empty spot's are 0."""
    shares = np.tile((mixture.usual + even_shares(mixture.type_of, parameters)) / 2, (counts.shape[0], 1))
    return shares, _attribute(counts, mixture, parameters, _MOST_STEPS, shares, np.empty((0, 0)))


def improve_shares(
    counts: sparse.csr_matrix, mixture: Mixture, shares: np.ndarray, n_steps: int, parameters: SpotParameters
) -> np.ndarray:
    """Take some steps from `shares`, in place, and drop no type. Return each component's counts of each gene."""
    ratios = np.zeros((counts.shape[1], shares.shape[1]))
    _attribute(counts, mixture, replace(parameters, least_share=0), n_steps, shares, ratios)
    return (ratios.T * mixture.normalised()[0] / mixture.weights)[:-1]


def with_usual_background(amounts: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Give every spot the slide's share of background. More than that is a sign of cells that the reference lacks."""
    return np.column_stack([amounts[:, :-1], mixture.usual[-1] * amounts.sum(axis=1)])


def limit_types(amounts: np.ndarray, parameters: SpotParameters, *, are_cells: bool) -> np.ndarray:
    """Keep each spot's `max_types` largest. Of two, the second is no cell, a cell, or in doubt part of one."""
    kept = amounts.copy()
    np.put_along_axis(kept, np.argsort(amounts, axis=1)[:, : -parameters.max_types], 0, axis=1)
    if parameters.max_types != 2 or not are_cells:
        return kept
    low, high = parameters.least_second_cell, parameters.sure_second_cell
    return np.clip((kept / (kept.max(axis=1, keepdims=True) + 1e-300) - low) / (high - low), 0, 1)


def learn_cell_sizes(rna: np.ndarray, variance: float, parameters: SpotParameters) -> np.ndarray:
    """Return the relative RNA per cell that makes the number of cells most even over spots x types of RNA.

    It minimises n / 2 * log(var_s log(sum_k rna[s, k] / size[k])) + |log size|^2 / (2 * variance).
    """
    from scipy.optimize import minimize

    rna = rna[rna.any(axis=1)]
    n_spots, sd = min(len(rna) - 1, parameters.size_spots), variance**0.5

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        per_count = np.exp(-sd * steps)
        cells = rna @ per_count
        deviations = np.log(cells) - np.log(cells).mean()
        spread = np.mean(deviations**2) + _LEAST_VARIANCE_OF_TOTALS
        slopes = -sd * per_count * ((deviations / cells) @ rna) / (len(rna) * spread)
        return (n_spots * np.log(spread) + steps @ steps) / 2, n_spots * slopes + steps

    return np.exp(sd * minimize(loss, np.zeros(rna.shape[1]), jac=True, method="L-BFGS-B", options={"ftol": 1e-12}).x)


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
    amounts = (totals @ shares)[:-1] / (profiles @ weights)  # of each profile, in all the spots together
    gap = _gap(given.sum(axis=0), amounts @ profiles, weights, parameters)
    factor_worth = gap * min(1, parameters.factor_counts / n_counts)
    profile_worth = gap * min(1, parameters.profile_counts / n_counts)

    logs, step, adapted = np.zeros(len(weights)), np.zeros(len(weights)), profiles
    for done in range(parameters.n_rounds):
        if done:
            given = improve_shares(counts, mixture, shares, parameters.round_steps, parameters)
            amounts = (totals @ shares)[:-1] / (mixture.profiles @ weights)
        target = _log_factors(given.sum(axis=0), amounts @ adapted, factor_worth)
        target -= np.average(target, weights=weights)
        expected = amounts[:, None] * profiles * np.exp(target)
        worth = profile_worth * (done >= parameters.n_rounds - parameters.profile_rounds)
        adapted = profiles * (1 + worth * given) / (1 + worth * expected * given.sum() / expected.sum())
        step = target + parameters.momentum * step * (done > 1) - logs
        logs = logs + step
        mixture = mixture._replace(profiles=adapted * np.exp(logs), usual=shares.mean(axis=0))
    return Learnt(mixture, np.exp(logs), gap, shares * totals[:, None])


def _gap(observed: np.ndarray, expected: np.ndarray, weights: np.ndarray, parameters: SpotParameters) -> float:
    """Judge the platform by the genes' scatter around a fit without factors. Those of few counts hardly count."""
    log_ratios = np.log((observed + 3) / (expected + 3))
    scatter = np.average(log_ratios**2, weights=weights * (observed + 1) / (observed + 10))
    return float(scatter**4 / (scatter**4 + parameters.half_gap**4))


def _log_factors(observed: np.ndarray, expected: np.ndarray, worth: float) -> np.ndarray:
    """Return the z that minimise worth * (expected * e^z - observed * z) + z^2 / 2."""
    from scipy.special import wrightomega

    observed, expected = worth * observed, worth * expected
    return observed - wrightomega(observed + np.log(expected + 1e-300))


def _attribute(
    counts: sparse.csr_matrix, mixture: Mixture, parameters: SpotParameters, n_steps: int, *outputs: np.ndarray
) -> np.ndarray:
    from scdeconv._model.spots_kernels import attribute

    by_type = np.bincount(mixture.type_of, mixture.usual[:-1])
    prior = np.append(parameters.prior_counts * by_type / by_type.sum(), 0)
    type_of = np.append(mixture.type_of, len(by_type)).astype(np.uint32)
    model = np.ascontiguousarray(mixture.normalised()[0].T), mixture.weights, type_of, prior
    limits = parameters.least_share, parameters.tolerance, parameters.max_types or len(prior)
    constants = tuple(map(float, (parameters.spot_counts, parameters.sparsity, *limits)))
    return attribute((counts.data, counts.indices.view(np.uint32), counts.indptr), model, constants, n_steps, *outputs)
