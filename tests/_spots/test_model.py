"""The kernels against general optimisers on the objective as NumPy states it."""

import numpy as np
import pytest
from scipy import optimize, sparse

from scdeconv._model import spots


def problem(seed, n_types, n_genes, n_spots, depth):
    rng = np.random.default_rng(seed)
    profiles = rng.lognormal(0, 1, n_genes) * (rng.gamma(0.5, 1, (n_types, n_genes)) + 0.02)
    profiles /= profiles.sum(axis=1, keepdims=True)
    mixture = spots.Mixture(profiles, rng.uniform(0.1, 2, n_genes), rng.lognormal(0, 0.5, n_genes))
    counts = rng.poisson(depth * rng.dirichlet(np.full(n_types, 0.3), n_spots) @ profiles * mixture.factors)
    return counts[counts.any(axis=1)].astype(float), mixture


@pytest.mark.parametrize(
    ("n_types", "n_genes", "depth"), [(1, 5, 20), (3, 40, 2), (6, 60, 300), (6, 60, 1e7), (12, 8, 50), (30, 200, 500)]
)
def test_no_optimiser_finds_a_lower_loss_for_a_spot(n_types, n_genes, depth):
    counts, mixture = problem(n_types, n_types, n_genes, 6, depth)
    amounts, converged = spots.fit_spots(sparse.csr_matrix(counts), mixture)
    assert converged.all()
    for found, y in zip(amounts, counts, strict=True):
        best = optimize.minimize(
            lambda shares, y=y: spots.spot_loss(shares * y.sum(), y, mixture) / y.sum(),
            np.full(n_types, 1 / n_types),
            method="SLSQP",
            bounds=[(1e-12, None)] * n_types,
            options={"ftol": 1e-13, "maxiter": 500},
        )
        assert spots.spot_loss(found, y, mixture) / y.sum() <= best.fun + 1e-8
        np.testing.assert_allclose(found / y.sum(), best.x, atol=5e-3)


@pytest.mark.parametrize("seed", range(6))
def test_every_spot_meets_the_conditions_of_a_minimum(seed):
    counts, mixture = problem(seed, 5 + 12 * seed, 300, 200, 3.0**seed * 5)
    amounts, converged = spots.fit_spots(sparse.csr_matrix(counts), mixture)
    profiles, weights, factors = mixture
    ridge = spots.RIDGE * amounts / (counts @ weights)[:, None]
    gradient = (weights * (factors - counts / (amounts @ profiles))) @ profiles.T + ridge
    assert converged.all()
    assert (amounts == 0).any()
    assert np.abs(gradient[amounts > 0]).max() < 1e-3
    assert gradient.min() > -1e-3


def test_equal_profiles_share_equally():
    counts, mixture = problem(0, 4, 50, 20, 500)
    twice = mixture._replace(profiles=mixture.profiles[[0, 1, 2, 3, 0]])
    amounts, _ = spots.fit_spots(sparse.csr_matrix(counts), twice)
    np.testing.assert_allclose(amounts[:, 0], amounts[:, 4], atol=0.01)
    assert amounts[:, 0].max() > 100


def test_the_factors_minimise_the_slides_loss():
    counts, mixture = problem(0, 3, 15, 8, 600)
    start = mixture._replace(factors=np.ones(15))
    learnt, amounts = spots.learn_factors(sparse.csr_matrix(counts), start, spots.DEFAULTS)
    worth = spots.slide_worth(counts.sum(axis=0), spots.DEFAULTS)

    def loss(x):
        return spots.slide_loss(600 * x[15:].reshape(8, 3), counts, start._replace(factors=np.exp(x[:15])), worth) / 1e3

    bounds = [(-5, 5)] * 15 + [(1e-12, None)] * 24
    guess, options = np.append(np.zeros(15), np.full(24, 0.3)), {"ftol": 1e-13, "maxiter": 500}
    best = optimize.minimize(loss, guess, method="SLSQP", bounds=bounds, options=options)
    assert worth < 1
    assert spots.slide_loss(amounts, counts, learnt, worth) / 1e3 <= best.fun + 1e-7
    np.testing.assert_allclose(learnt.factors, np.exp(best.x[:15]), rtol=0.01)


def test_cell_sizes_come_from_totals_only_as_far_as_they_explain_them():
    rng, sizes = np.random.default_rng(0), np.array([0.5, 1, 2])
    rna = rng.multinomial(6, rng.dirichlet(np.full(3, 0.7), 500)) * sizes
    np.testing.assert_allclose(spots.learn_cell_sizes(rna, spots.DEFAULTS), sizes, rtol=0.06)
    unrelated = rng.dirichlet(np.ones(3), 500) * rng.lognormal(0, 0.7, (500, 1))
    np.testing.assert_allclose(spots.learn_cell_sizes(unrelated, spots.DEFAULTS), 1, rtol=0.06)
    np.testing.assert_array_equal(spots.learn_cell_sizes(rna[:1], spots.DEFAULTS), 1)
