r"""What the default method minimises, in plain NumPy. `fit.py` is the fast form, and is tested against this one.

For a sample y, profiles P with variances V, gene weights a, and weights w > 0 whose groups sum to W:

    signal     m_g = sum_j w_j P_jg
    fit        mu_g = m_g + background + c_g,              c_g = floor + u_g / 2, with u_g one count
    counting   n_g = m_g u_g / mu_g^2
    residual   r_g = log((y_g + c_g) / mu_g) + (1 - 3 skew) n_g / 2     which undoes the log's bias at few counts
    error      e_g = (exp(skew r_g) - 1) / skew
    variance   v_g = sigma^2 + sum_j w_j^2 V_jg / mu_g^2 + n_g
    weight     A_g = a_g v_g / (v_g + (a_g - 1) n_g)                     as a_g speaks of all but counting noise

    loss = sum_g A_g (dof + 1) / 2 log(1 + e_g^2 / (dof v_g))
           - pull (sum_j within_j log(w_j / W_group(j)) + sum_k between_k log(W_k / sum w) - sum_j penalty_j w_j)

The noise (n, v, A, sigma and pull) is re-estimated as the fit goes, and held fixed in each step. So the answer
minimises the loss under its own noise. pull = min(1, sigma^2 / usual variance) lets the prior vanish as a fit
becomes exact.
"""

from typing import NamedTuple

import numpy as np

from scdeconv._model.parameters import Parameters
from scdeconv._model.prior import Prior
from scdeconv._model.profiles import Samples


class Design(NamedTuple):
    """P, V, a and the prior. Arrays are float64 and contiguous, with genes on their last axis."""

    profiles: np.ndarray
    variance: np.ndarray
    gene_weight: np.ndarray
    prior: Prior


class Noise(NamedTuple):
    """n, v and A for each gene, and the pull."""

    counting: np.ndarray
    variance: np.ndarray
    weight: np.ndarray
    pull: float


def noise(
    design: Design, samples: Samples, row: int, weights: np.ndarray, variance: float, parameters: Parameters
) -> Noise:
    """Return the noise of one sample around a fit, given sigma^2."""
    fitted, _ = _mixture(design, samples, row, weights)
    counting = (weights @ design.profiles) * samples.one_count[row] * samples.count_scale / fitted**2
    total = variance + (weights**2 @ design.variance) / fitted**2 + counting
    weight = design.gene_weight * total / (total + (design.gene_weight - 1) * counting)
    return Noise(counting, total, weight, min(1, variance / parameters.usual_variance))


def loss(design: Design, samples: Samples, row: int, weights: np.ndarray, held: Noise, parameters: Parameters) -> float:
    """Return the negative log posterior of one sample's weights."""
    fitted, observed = _mixture(design, samples, row, weights)
    skew, dof, prior = parameters.skew, parameters.degrees_of_freedom, design.prior
    residual = np.log(observed / fitted) + (1 - 3 * skew) * held.counting / 2
    error = np.expm1(skew * residual) / skew if skew else residual
    misfit = np.nansum(held.weight * (dof + 1) / 2 * np.log1p(error**2 / (dof * held.variance)))
    groups = np.bincount(prior.group, weights)
    tree = prior.within @ np.log(weights / groups[prior.group]) + prior.between @ np.log(groups / groups.sum())
    return float(misfit - held.pull * (tree - prior.penalty @ weights))


def _mixture(design: Design, samples: Samples, row: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    floor = samples.floor[row] + samples.one_count[row] * samples.count_scale / 2
    return weights @ design.profiles + samples.background[row] + floor, samples.values[row] + floor
