r"""The kernel of the default method: Gauss-Newton steps on its loss.

For a sample y, profiles P with variances V, gene weights a, and weights w > 0 whose groups sum to W:

    signal     m_g = sum_j w_j P_jg
    fit        mu_g = m_g + background + c_g,              c_g = floor + u_g / 2, with u_g one count
    counting   n_g = m_g u_g / mu_g^2
    residual   r_g = log((y_g + c_g) / mu_g) + (1 - 3 skew) n_g / 2     which undoes the log's bias at few counts
    error      e_g = (exp(skew r_g) - 1) / skew
    variance   v_g = sigma^2 + sum_j w_j^2 V_jg / mu_g^2 + n_g
    weight     A_g = a_g v_g / (v_g + (a_g - 1) n_g)                     as a_g speaks of all but counting noise
    hold       h_j = min(1, (1 - W_group(j) / sum w) / sorted_rest + 0.1)      which is small in a sorted sample

    loss = sum_g A_g (dof + 1) / 2 log(1 + e_g^2 / (dof v_g))
           - pull (sum_j h_j within_j log(w_j / W_group(j)) + sum_k between_k log(W_k / sum w) - sum_j penalty_j w_j)

The noise (n, v, A, sigma, h and pull) is re-estimated as the fit goes, and held fixed in each step. So the answer
minimises the loss under its own noise. pull = min(1, sigma^2 / usual variance) lets the prior vanish as a fit
becomes exact.
"""

import math
from typing import NamedTuple

import numpy as np

from scdeconv._core.dense import combine, factorise, multiply, substitute, weighted_gram
from scdeconv._core.jit import kernel
from scdeconv._model.design import Design
from scdeconv._model.parameters import Parameters
from scdeconv._model.profiles import Samples, best

_MAX_ITERATIONS = 200
_TOLERANCE, _ROUGH_TOLERANCE, _LEADING_GENES = 2e-4, 1e-2, 400
_LEAST_VARIANCE = 1e-6


class Fit(NamedTuple):
    """One row a sample. `information` is the lower triangle of the likelihood's Hessian."""

    weights: np.ndarray
    variance: np.ndarray
    information: np.ndarray
    converged: np.ndarray


def fit(design: Design, samples: Samples, parameters: Parameters, tolerance: float = _TOLERANCE) -> Fit:
    """Fit each sample by itself. The genes of most weight lead most of the way, at a fraction of the cost."""
    n_samples, n_rows, prior = len(samples.values), len(design.profiles), design.prior
    within = np.bincount(prior.group, prior.within)
    expected = prior.within * (prior.between / within)[prior.group]
    weights = np.tile((1 / n_rows + expected / expected.sum()) / 2, (n_samples, 1))
    found = Fit(weights, np.ones(n_samples), np.zeros((n_samples, n_rows, n_rows)), np.zeros(n_samples, dtype=bool))
    tree = prior.within, prior.group, within, prior.between, prior.penalty
    constants = (
        parameters.skew,
        parameters.degrees_of_freedom,
        parameters.usual_variance,
        parameters.sorted_rest,
        prior.between.sum(),
    )

    def descend(genes: np.ndarray | slice, tolerance: float) -> None:
        by_gene = [table[..., genes] for table in (*design[:3], samples.values, samples.count_scale)]
        scratch = *np.empty((4, len(by_gene[2]))), *np.empty((4, n_rows)), np.empty((n_rows, n_rows))
        arrays = map(np.ascontiguousarray, (*by_gene, *samples[1:4], *tree))
        found.converged[:] = False
        _fit(*arrays, *map(float, (*constants, tolerance)), *found, *scratch)

    if len(design.gene_weight) > 2 * _LEADING_GENES:
        descend(best(design.gene_weight, _LEADING_GENES, np.arange(len(design.gene_weight))), _ROUGH_TOLERANCE)
    descend(slice(None), tolerance)
    return found


@kernel
def log(x: float) -> float:
    """Return the natural log of a positive normal number to 1e-10, in a form that the compiler can vectorise."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between the roots of 1/2 and 2
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11)))))
    return np.int32(exponent) * math.log(2) + s * series


@kernel
def exprel(x: float) -> float:
    """Return (exp(x) - 1) / x, to 1e-4 for |x| < 4, in a form that the compiler can vectorise."""
    h = x / 8
    value = 1 + h * (1 / 2 + h * (1 / 6 + h * (1 / 24 + h * (1 / 120 + h / 720))))
    value *= 1 + h * value / 2  # each of these doubles the argument
    value *= 1 + h * value
    return value * (1 + 2 * h * value)


@kernel
def _fit(
    profiles: np.ndarray,
    profile_variance: np.ndarray,
    gene_weight: np.ndarray,
    samples: np.ndarray,
    count_scale: np.ndarray,
    backgrounds: np.ndarray,
    floors: np.ndarray,
    one_counts: np.ndarray,
    within: np.ndarray,
    group: np.ndarray,
    group_within: np.ndarray,
    between: np.ndarray,
    penalty: np.ndarray,
    skew: float,
    dof: float,
    usual_variance: float,
    sorted_rest: float,
    total_between: float,
    tolerance: float,
    weights: np.ndarray,
    variances: np.ndarray,
    information: np.ndarray,
    converged: np.ndarray,
    signal: np.ndarray,
    spread: np.ndarray,
    force: np.ndarray,
    curvature: np.ndarray,
    step: np.ndarray,
    last_step: np.ndarray,
    at_last_gram: np.ndarray,
    group_mass: np.ndarray,
    system: np.ndarray,
) -> None:
    """`group_within` is what the pseudo-counts within each group come to."""
    n, n_genes = len(within), len(gene_weight)
    for s in range(len(samples)):
        x, sample, gram, variance, pace = weights[s], samples[s], information[s], variances[s], 1.0
        background, floor, one_count, gram_variance = backgrounds[s], floors[s], one_counts[s], 1.0
        for k in range(n):
            at_last_gram[k], last_step[k] = 1e9, 0.0
        for iteration in range(_MAX_ITERATIONS):
            mass = moved = 0.0
            for k in range(n):
                mass, step[k], group_mass[k] = mass + x[k], x[k] * x[k], 0.0
                moved = max(moved, abs(x[k] - at_last_gram[k]) / (x[k] + 2e-3))
            for k in range(n):
                group_mass[group[k]] += x[k]
            combine(profiles, x, signal)
            combine(profile_variance, step, spread)
            squares, total = 0.0, 1e-300
            for g in range(n_genes):
                present, count = sample[g] == sample[g], one_count * count_scale[g]
                inverse = 1 / (signal[g] + background + floor + count / 2)
                counting = signal[g] * count * inverse * inverse
                observed = (sample[g] if present else signal[g]) + floor + count / 2
                residual = log(observed * inverse) + (1 - 3 * skew) * counting / 2
                error = residual * exprel(skew * residual)
                noise = variance + spread[g] * inverse * inverse + counting
                precision = (gene_weight[g] if present else 0.0) * (dof + 1) / (dof * noise + error * error)
                squares += precision * error * error / noise
                total += precision
                precision *= noise / (noise + (gene_weight[g] - 1) * counting)
                force[g] = precision * error * (1 + skew * error) * inverse
                curvature[g] = precision * inverse * inverse
            multiply(profiles, force, step)

            # The Hessian only steers, so it is renewed just when a weight or the variance has moved far.
            if moved > 0.25 or abs(variance - gram_variance) > 0.2 * variance:
                weighted_gram(profiles, curvature, gram)
                gram_variance = variance
                for k in range(n):
                    at_last_gram[k] = x[k]
            pull = min(1.0, variance / usual_variance)
            for i in range(n):
                hold = min(1.0, (1 - group_mass[group[i]] / mass) / sorted_rest + 0.1)
                excess = pull * (hold * group_within[group[i]] - between[group[i]]) / group_mass[group[i]]
                for j in range(i + 1):
                    system[i, j] = gram[i, j] - excess / group_mass[group[i]] * (group[j] == group[i])
                step[i] += pull * (hold * within[i] / x[i] - total_between / mass - penalty[i]) - excess
                system[i, i] += (pull * hold * within[i] / x[i] + max(-step[i], 0.0)) / x[i]
            factorise(system)
            substitute(system, step)

            turn = change = 0.0
            for k in range(n):
                turn += step[k] * last_step[k]
            pace = pace / 2 if turn < 0 and iteration > 2 else min(1.0, 1.25 * pace)  # damp a swing
            for k in range(n):
                last_step[k] = min(max(step[k], -0.8 * x[k]), 4 * x[k] + 0.01 * mass)
                change = max(change, abs(last_step[k]))
                x[k] = max(x[k] + pace * last_step[k], 1e-12)
            variances[s], variance = variance, max(variance * squares / total, _LEAST_VARIANCE)
            if change < tolerance * mass and iteration > 3:
                converged[s] = True
                break
