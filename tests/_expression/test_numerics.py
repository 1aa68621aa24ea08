import numpy as np
from scipy import optimize

from scdeconv._expression import levels
from scdeconv._expression.levels import strong_patterns
from scdeconv._expression.mixtures import one_count
from scdeconv._expression.split import move_to_sums


def test_parts_move_to_their_sum_as_a_root_finder_moves_them():
    rng = np.random.default_rng(0)
    parts, variances = rng.lognormal(0, 1.5, (5, 1, 200)), rng.lognormal(-2, 0.7, (5, 200))
    sums = parts.sum(axis=0) * rng.lognormal(0, 0.5, 200)
    found = parts.astype(np.float32)
    move_to_sums(found, variances.astype(np.float32), sums.astype(np.float32))
    for part, variance, total, moved in zip(parts[:, 0].T, variances.T, sums[0], found[:, 0].T, strict=True):
        width = part * variance
        tilt = optimize.brentq(
            lambda t, p, w, y: (p / (1 - t * w)).sum() - y, -1e6, 0.999999 / width.max(), (part, width, total)
        )
        np.testing.assert_allclose(moved, part / (1 - tilt * width), atol=0.02 * total)


def test_extreme_sums_leave_parts_that_add_up():
    parts, sums = np.ones((3, 1, 4), np.float32), np.array([[0, 1e-6, 3, 1e6]], np.float32)
    move_to_sums(parts, np.tile(np.float32([[0.01], [0.1], [1]]), 4), sums)
    assert (parts >= 0).all()
    np.testing.assert_allclose(parts.sum(axis=0), sums, rtol=1e-5)
    assert parts[2, 0, 3] > 0.95e6


def test_levels_are_at_the_optimum_that_scipy_finds():
    rng = np.random.default_rng(0)
    shares, true = rng.dirichlet([2, 2, 2], 40), rng.lognormal(4, 1, (3, 20))
    values = shares @ true * rng.lognormal(0, 0.2, (40, 20))
    profiles = levels.TypeProfiles(true * rng.lognormal(0, 0.5, true.shape), np.zeros(3, bool))
    found, variances = levels.fit_levels(values, shares, profiles, shares[:, :0])
    prior = levels._prior(profiles, shares.mean(axis=0), values.mean(axis=0))[0]
    precision = np.linalg.inv(np.diag(variances[:, 0]) + levels._PLATFORM)

    def loss(logs, y, expected):
        squares = ((y - shares @ (expected * np.exp(logs))) ** 2).sum() + 0.3 * y.mean() ** 2
        return levels._TRUST * (len(y) + 2) * np.log(squares) + logs @ precision @ logs

    for y, expected, own in zip(values.T, prior.T, found.T, strict=True):
        np.testing.assert_allclose(
            own, expected * np.exp(optimize.minimize(loss, np.zeros(3), (y, expected)).x), rtol=0.03
        )


def test_only_real_patterns_are_kept():
    rng = np.random.default_rng(0)
    noise, scores = rng.normal(size=(60, 800)), rng.normal(size=(60, 3))
    assert strong_patterns(noise, 60, 10).shape == (60, 0)
    found = strong_patterns(noise + scores @ rng.normal(0, 0.4, (3, 800)), 60, 10)
    assert found.shape == (60, 3)
    assert np.linalg.norm(found.T @ scores) > 0.98 * np.linalg.norm(scores)


def test_one_count_is_found_in_counts_and_roughly_in_values_per_length():
    rng = np.random.default_rng(0)
    depths = np.repeat([[0.1], [10]], 10, axis=0)
    values = rng.poisson(depths * rng.lognormal(1, 2.5, 5000)) / depths
    np.testing.assert_allclose(one_count(values, values.mean(axis=0)), 1 / depths[:, 0], rtol=0.01)
    assert not one_count(
        np.column_stack([values + 50, 0 * depths, depths > 1]), np.r_[values.mean(axis=0) + 50, 0, 0.5]
    ).any()
    values /= rng.lognormal(0, 0.8, 5000)
    assert (np.abs(np.log(one_count(values, values.mean(axis=0)) * depths[:, 0])) < np.log(5)).all()
