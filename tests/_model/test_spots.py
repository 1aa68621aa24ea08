"""The kernel against a general optimiser, and against its update as NumPy states it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse

from scdeconv._model import spots
from scdeconv._model.spots import _log_factors, learn_mixture
from scdeconv._model.spots_parameters import SpotParameters

DEFAULTS = SpotParameters()


def problem(seed, type_of, n_genes, n_spots, depth):
    rng, type_of = np.random.default_rng(seed), np.array(type_of)
    profiles = rng.lognormal(0, 1, n_genes) * (rng.gamma(0.5, 1, (len(type_of), n_genes)) + 0.02)
    profiles /= profiles.sum(axis=1, keepdims=True)
    counts = rng.poisson(depth * rng.dirichlet(np.full(len(type_of), 0.3), n_spots) @ profiles)
    mixture = spots.Mixture(profiles, rng.uniform(0.1, 2, n_genes), type_of, rng.dirichlet(np.ones(len(type_of) + 1)))
    return counts[counts.any(axis=1)].astype(float), mixture


@pytest.mark.parametrize(("n_types", "n_genes", "depth"), [(1, 5, 20), (3, 40, 10), (6, 60, 300), (12, 200, 1e6)])
def test_without_a_prior_no_optimiser_finds_a_higher_likelihood(n_types, n_genes, depth):
    counts, mixture = problem(n_types, range(n_types), n_genes, 4, depth)
    plain = replace(DEFAULTS, prior_counts=0, sparsity=0, least_share=0, tolerance=1e-6)
    profiles, start = mixture.normalised()[0], np.full(n_types + 1, 1 / (n_types + 1))
    for found, y in zip(spots.fit_spots(sparse.csr_matrix(counts), mixture, plain)[0], counts, strict=True):

        def loss(shares, y=y):
            return shares.sum() - np.average(np.log(shares @ profiles), weights=mixture.weights * y)

        best = optimize.minimize(loss, start, method="SLSQP", bounds=[(1e-12, None)] * len(start), tol=1e-13)
        assert loss(found) <= best.fun + 1e-4


@pytest.mark.parametrize("depth", [5, 300, 1e5])
def test_steps_follow_the_stated_update_and_hand_out_every_count(depth):
    counts, mixture = problem(0, [0, 0, 1, 2, 2, 2, 3], 50, 30, depth)
    profiles, weighted = mixture.normalised()[0], counts * mixture.weights
    totals, members = weighted.sum(axis=1, keepdims=True), np.eye(4)[mixture.type_of]
    worth = 1 / (1 / totals + 1 / DEFAULTS.spot_counts)
    prior = DEFAULTS.prior_counts * mixture.usual[:-1] @ members / mixture.usual[:-1].sum()
    expected = np.tile(mixture.usual, (len(counts), 1))
    found = expected.copy()
    for _ in range(5):
        by_type = expected[:, :-1] @ members
        evidence = worth * by_type + prior
        mixing = expected * np.hstack([(evidence**2 / (evidence + DEFAULTS.sparsity) / by_type) @ members.T, worth])
        expected = mixing * ((weighted / (mixing @ profiles)) @ profiles.T) / totals
    given = spots.improve_shares(sparse.csr_matrix(counts), mixture, found, 5, DEFAULTS)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    np.testing.assert_allclose(given, (mixing.T @ (counts / (mixing @ profiles)) * profiles)[:-1], atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("max_types", [0, 2])
def test_every_spot_converges(seed, max_types):
    counts, mixture = problem(seed, range(5 + 45 * seed), 300, 60, 4.0**seed * 5)
    shares, converged = spots.fit_spots(sparse.csr_matrix(counts), mixture, replace(DEFAULTS, max_types=max_types))
    assert converged.all()
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (shares[:, :-1] == 0).any()
    assert not max_types or np.count_nonzero(shares[:, :-1], axis=1).max() <= max_types


def test_splitting_a_type_into_equal_states_gains_it_nothing():
    counts, mixture = problem(0, range(4), 50, 20, 500)
    rows, parts = [0, 0, 0, 1, 2, 3], np.array([3, 3, 3, 1, 1, 1, 1])
    split = spots.Mixture(mixture.profiles[rows], mixture.weights, np.array(rows), mixture.usual[[*rows, 4]] / parts)
    whole, states = (spots.fit_spots(sparse.csr_matrix(counts), each, DEFAULTS)[0] for each in (mixture, split))
    np.testing.assert_allclose(3 * states[:, 0], whole[:, 0], atol=0.01)


def test_the_factors_are_where_their_loss_is_flat():
    observed, expected = 10.0 ** np.random.default_rng(0).uniform(-4, 5, (2, 500))
    logs = _log_factors(observed, expected, 0.3)
    np.testing.assert_allclose(0.3 * expected * np.exp(logs) + logs, 0.3 * observed, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(("sd", "gap"), [(0, 0), (1, 1)])
def test_the_gap_tells_one_platform_from_two(sd, gap):
    counts, mixture = problem(0, range(4), 300, 200, 2000)
    profiles = mixture.profiles * np.random.default_rng(1).lognormal(0, sd, 300)
    learnt = learn_mixture(sparse.csr_matrix(counts), profiles, mixture.weights, mixture.type_of, DEFAULTS)
    assert learnt.gap == pytest.approx(gap, abs=0.15)


def test_cell_sizes_come_from_totals_only_as_far_as_they_explain_them():
    rng, sizes = np.random.default_rng(0), np.array([0.5, 1, 2])
    rna = rng.multinomial(6, rng.dirichlet(np.full(3, 0.7), 500)) * sizes
    np.testing.assert_allclose(spots.learn_cell_sizes(rna, 0.1, DEFAULTS), sizes, rtol=0.06)
    unrelated = rng.dirichlet(np.ones(3), 500) * rng.lognormal(0, 0.7, (500, 1))
    np.testing.assert_allclose(spots.learn_cell_sizes(unrelated, 0.1, DEFAULTS), 1, rtol=0.06)
    np.testing.assert_array_equal(spots.learn_cell_sizes(rna[:1], 0.1, DEFAULTS), 1)
