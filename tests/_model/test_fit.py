"""The kernel against a general optimiser on the plain objective."""

import numpy as np
import pytest
from scipy.optimize import minimize

import scdeconv as sd
from scdeconv._model import fit as kernel
from scdeconv._model.design import Design
from scdeconv._model.prior import Prior
from scdeconv._model.profiles import Samples
from scdeconv._model.uncertainty import bounds, normalise


def mixture(design, samples, row, weights):
    floor = samples.floor[row] + samples.one_count[row] * samples.count_scale / 2
    return weights @ design.profiles + samples.background[row] + floor, samples.values[row] + floor


def noise(design, samples, row, weights, variance, parameters):
    """Return n, v and A for each gene, the pull, and h for each weight."""
    fitted, _ = mixture(design, samples, row, weights)
    counting = (weights @ design.profiles) * samples.one_count[row] * samples.count_scale / fitted**2
    total = variance + (weights**2 @ design.variance) / fitted**2 + counting
    weight = design.gene_weight * total / (total + (design.gene_weight - 1) * counting)
    rest = 1 - np.bincount(design.prior.group, weights)[design.prior.group] / weights.sum()
    hold = np.minimum(1, rest / parameters.sorted_rest + 0.1)
    return counting, total, weight, min(1, variance / parameters.usual_variance), hold


def loss(design, samples, row, weights, held, parameters):
    fitted, observed = mixture(design, samples, row, weights)
    counting, variance, gene_weight, pull, hold = held
    skew, dof, prior = parameters.skew, parameters.degrees_of_freedom, design.prior
    residual = np.log(observed / fitted) + (1 - 3 * skew) * counting / 2
    error = np.expm1(skew * residual) / skew if skew else residual
    misfit = np.nansum(gene_weight * (dof + 1) / 2 * np.log1p(error**2 / (dof * variance)))
    groups = np.bincount(prior.group, weights)
    tree = (hold * prior.within) @ np.log(weights / groups[prior.group]) + prior.between @ np.log(groups / groups.sum())
    return misfit - pull * (tree - prior.penalty @ weights)


def problem(seed, *, depth=None, background=0.0, missing=0.0):
    rng, n_types, n_genes = np.random.default_rng(seed), 4, 300
    profiles = rng.lognormal(3, 1.8, (n_types, n_genes))
    count_scale = rng.lognormal(0, 0.3, n_genes)
    variance = (profiles * rng.uniform(0, 0.5, (n_types, 1))) ** 2
    prior = Prior(
        rng.uniform(0.2, 4, n_types), np.array([0, 0, 1, 0]), rng.uniform(0.2, 2, 2), np.array([0, 9.0, 0, 1])
    )
    design = Design(profiles, variance, rng.uniform(0.1, 2, n_genes), prior)
    values = rng.dirichlet(np.ones(n_types), 2) @ profiles * rng.lognormal(0, 0.5, (2, n_genes))
    values[:, :3] *= 1000
    if depth:
        values = rng.poisson(values / (depth * count_scale)) * depth * count_scale
    values = np.where(rng.random(values.shape) < missing, np.nan, values + background)
    return design, Samples(values, np.full(2, background), np.full(2, 7.0), np.full(2, depth or 0.0), count_scale)


@pytest.mark.parametrize("skew", [-0.25, 0, 0.125])
@pytest.mark.parametrize("form", [{}, {"depth": 40.0}, {"background": 30.0}, {"missing": 0.2}])
def test_the_kernel_minimises_the_objective(form, skew):
    design, samples = problem(len(str(form)), **form)
    parameters = sd.Parameters(skew=skew)
    found = kernel.fit(design, samples, parameters, tolerance=1e-9 if skew >= 0 else 1e-6)
    assert found.converged.all()
    for row, (weights, variance) in enumerate(zip(*found[:2], strict=True)):
        held = noise(design, samples, row, weights, variance, parameters)

        def objective(logs, row=row, held=held):
            return loss(design, samples, row, np.exp(logs), held, parameters)

        best = minimize(objective, np.log(np.full(4, 0.25)), method="BFGS").x
        np.testing.assert_allclose(weights, np.exp(best), rtol=2e-3, atol=1e-5)


def test_the_variance_is_that_of_the_errors():
    design, samples = problem(0)
    design = design._replace(variance=0 * design.variance)
    values = np.full(4, 0.25) @ design.profiles * np.random.default_rng(1).lognormal(0, 0.4, (2, 300))
    found = kernel.fit(design, samples._replace(values=values, floor=np.full(2, 1e-6)), sd.Parameters(skew=0))
    np.testing.assert_allclose(found.variance, 0.4**2, rtol=0.25)


def test_the_kernels_functions_are_numpys():
    for x in np.geomspace(1e-12, 1e12, 101):
        assert kernel.log(x) == pytest.approx(np.log(x), abs=1e-9)
    for x in np.linspace(-3.9, 3.9, 40):
        assert kernel.exprel(x) == pytest.approx(np.expm1(x) / x, rel=1e-4)


def test_the_covariance_of_shares_is_that_of_draws():
    rng = np.random.default_rng(0)
    amounts, root = np.array([3.0, 1, 0.5]), 0.02 * rng.normal(size=(3, 3))
    draws = amounts + rng.normal(size=(200_000, 3)) @ root
    shares, covariance = normalise(amounts[None], (root.T @ root)[None])
    np.testing.assert_allclose(shares[0], amounts / amounts.sum())
    np.testing.assert_allclose(
        covariance[0], np.cov((draws / draws.sum(axis=1, keepdims=True)).T), rtol=0.03, atol=1e-8
    )


def test_intervals_are_symmetric_in_the_log_ratio():
    shares = np.array([0.06, 0.5, 0.9])
    lower, upper = bounds(shares, np.full(3, 0.03**2), 0.9, 0.02)
    low, middle, high = (np.log((x + 0.02) / (1.02 - x)) for x in (lower, shares, upper))
    np.testing.assert_allclose(high - middle, middle - low)
    np.testing.assert_allclose(high - middle, 1.6449 * 0.03 * (1 / (shares + 0.02) + 1 / (1.02 - shares)), rtol=1e-4)
    assert lower[0] > 0.02
