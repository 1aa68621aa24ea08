"""The kernel of the default method: Gauss-Newton steps on the loss in `objective.py`."""

import math
from typing import NamedTuple

import numpy as np

from scdeconv._core.dense import combine, factorise, multiply, substitute, weighted_gram
from scdeconv._core.jit import kernel
from scdeconv._model.objective import PLATFORM_VARIANCE, Design
from scdeconv._model.parameters import Parameters
from scdeconv._model.profiles import Samples

_MAX_ITERATIONS = 200
_TOLERANCE = 2e-4
_LEAST_VARIANCE = 1e-6


class Fit(NamedTuple):
    """One row a sample. `information` is the lower triangle of the likelihood's Hessian in the weights and slope."""

    weights: np.ndarray
    slope: np.ndarray
    variance: np.ndarray
    information: np.ndarray
    converged: np.ndarray


def fit(
    design: Design,
    samples: Samples,
    parameters: Parameters,
    active: np.ndarray | bool = True,
    tolerance: float = _TOLERANCE,
) -> Fit:
    """Fit each sample by itself, with the rows of the design that are `active` for it."""
    n_samples, (n_rows, n_genes) = len(samples.values), design.profiles.shape
    unknowns = np.tile(np.append((1 / n_rows + design.prior / design.prior.sum()) / 2, 0), (n_samples, 1))
    unknowns[:, :-1] *= active
    variance, information = np.ones(n_samples), np.zeros((n_samples, n_rows + 1, n_rows + 1))
    converged, rows = np.zeros(n_samples, dtype=bool), np.vstack([design.profiles, design.log_length])
    constants = map(float, (parameters.skew, parameters.degrees_of_freedom, parameters.length_sd, tolerance))
    scratch = *np.empty((4, n_genes)), *np.empty((3, n_rows + 1)), np.empty((n_rows + 1, n_rows + 1))
    arrays = map(np.ascontiguousarray, (*design[1:], *samples))
    _fit(rows, *arrays, *constants, unknowns, variance, information, converged, *scratch)
    return Fit(unknowns[:, :-1], unknowns[:, -1], variance, information, converged)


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
    rows: np.ndarray,
    profile_variance: np.ndarray,
    prior: np.ndarray,
    gene_weight: np.ndarray,
    log_length: np.ndarray,
    samples: np.ndarray,
    backgrounds: np.ndarray,
    floors: np.ndarray,
    one_counts: np.ndarray,
    count_scale: np.ndarray,
    skew: float,
    dof: float,
    length_sd: float,
    tolerance: float,
    unknowns: np.ndarray,
    variances: np.ndarray,
    information: np.ndarray,
    converged: np.ndarray,
    mixture: np.ndarray,
    spread: np.ndarray,
    force: np.ndarray,
    curvature: np.ndarray,
    step: np.ndarray,
    last_step: np.ndarray,
    at_last_gram: np.ndarray,
    system: np.ndarray,
) -> None:
    """`rows` holds the signal's derivatives, less the length trend: the profiles, and last that by the slope."""
    n, n_genes = len(prior), len(gene_weight)
    for s in range(len(samples)):
        x, sample, gram, variance, pace = unknowns[s], samples[s], information[s], 1.0, 1.0
        background, floor, one_count, gram_variance = backgrounds[s], floors[s], one_counts[s], 1.0
        for k in range(n):
            at_last_gram[k], last_step[k] = 1e9, 0.0
        for iteration in range(_MAX_ITERATIONS):
            mass = moved = total_prior = 0.0
            for k in range(n):
                mass, total_prior, step[k] = mass + x[k], total_prior + prior[k] * (x[k] > 0), x[k] * x[k]
                moved = max(moved, abs(x[k] - at_last_gram[k]) / (x[k] + 2e-3))
            combine(rows[:n], x, mixture)
            combine(profile_variance, step, spread)
            slope, squares, total = x[n], 0.0, 1e-300
            for g in range(n_genes):
                rows[n, g] = mixture[g] * log_length[g]
            for g in range(n_genes):
                present = sample[g] == sample[g]
                trend = 1 + slope * log_length[g] * exprel(slope * log_length[g])
                signal, count = mixture[g] * trend, one_count * count_scale[g]
                inverse = 1 / (signal + background + floor + count / 2)
                counting = signal * count * inverse * inverse
                observed = (sample[g] if present else signal) + floor + count / 2
                residual = log(observed * inverse) + (1 - 3 * skew) * counting / 2
                error = residual * exprel(skew * residual)
                noise = variance + spread[g] * (trend * inverse) ** 2 + counting
                precision = (gene_weight[g] if present else 0.0) * (dof + 1) / (dof * noise + error * error)
                squares += precision * error * error / noise
                total += precision
                precision *= noise / (noise + (gene_weight[g] - 1) * counting)
                force[g] = precision * error * (1 + skew * error) * trend * inverse
                curvature[g] = precision * (trend * inverse) ** 2
            multiply(rows, force, step)

            # The Hessian only steers, so it is renewed just when a weight or the variance has moved far.
            if moved > 0.25 or abs(variance - gram_variance) > 0.2 * variance:
                weighted_gram(rows, curvature, gram)
                gram_variance = variance
                for k in range(n):
                    at_last_gram[k] = x[k]
            pull = min(1.0, variance / PLATFORM_VARIANCE)
            for i in range(n + 1):
                for j in range(i + 1):
                    system[i, j] = gram[i, j]
                if i < n and x[i] == 0:
                    system[i, i] = 1e300
                elif i < n:
                    step[i] += pull * (prior[i] / x[i] - total_prior / mass)
                    system[i, i] += (pull * prior[i] / x[i] + max(-step[i], 0.0)) / x[i]
            step[n] -= slope / length_sd**2
            system[n, n] += 1 / length_sd**2
            factorise(system)
            substitute(system, step)

            turn = change = 0.0
            for k in range(n):
                turn += step[k] * last_step[k]
            pace = pace / 2 if turn < 0 and iteration > 2 else min(1.0, 1.25 * pace)  # damp a swing
            for k in range(n):
                last_step[k] = min(max(step[k], -0.8 * x[k]), 4 * x[k] + 0.01 * mass)
                change = max(change, abs(last_step[k]))
                x[k] = max(x[k] + pace * last_step[k], 1e-12) * (x[k] > 0)
            x[n] = min(max(slope + pace * min(max(step[n], -0.5), 0.5), -1.5), 1.5)
            variances[s], variance = variance, max(variance * squares / total, _LEAST_VARIANCE)
            if change < tolerance * mass and iteration > 3:
                converged[s] = True
                break
