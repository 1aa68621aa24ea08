import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from scdeconv._core import condition, discriminant
from scdeconv._core.anova import f_statistic, rank_by_f
from scdeconv._core.quantiles import map_to_quantiles, reference_quantiles


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_anova_equals_scipy(rng):
    codes = rng.permutation(np.repeat([0, 2, 5, 6], [1, 3, 8, 4]))
    values = 1e4 + rng.normal(size=(16, 50)) + codes[:, None] * rng.random(50)
    expected = stats.f_oneway(*(values[codes == code] for code in (0, 2, 5, 6)))
    np.testing.assert_allclose(f_statistic(values, codes), [expected.statistic, expected.pvalue], rtol=1e-8)


def test_ranking_passes_underflow_and_puts_constant_genes_last(rng):
    codes = np.repeat([0, 1, 2], [70, 30, 41])
    noise = rng.normal(size=141)
    f, p = f_statistic(np.c_[np.full(141, 0.1), noise, codes + 1e-5 * noise, codes + 1e-6 * noise, 0.1 * codes], codes)
    assert p[2] == p[3] == 0
    assert rank_by_f(f).tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("likeness", [1, 1e-3, 1e-5, 1e-9])
def test_condition_numbers_equal_numpy(rng, likeness):
    values = rng.normal(7, 2, (1030, 12))
    values[:600, 1] = values[:600, 0] + likeness * rng.normal(size=600)
    values[900:] += 1e6
    sizes, found = condition.search(values)
    np.testing.assert_allclose(found, [np.linalg.cond(values[:size]) for size in sizes], rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "step", "expected"),
    [
        ((10_200, 3), None, [*range(500, 10_001, 500), 10_200]),
        ((100, 82), None, [85, 90, 95, 100]),
        ((100, 4), 40, [40, 80, 100]),
        ((5, 9), None, [5]),
    ],
)
def test_condition_sizes(rng, shape, step, expected):
    values = rng.normal(size=shape)
    sizes, found = condition.search(values, step)
    assert sizes.tolist() == expected
    assert found[-1] == pytest.approx(np.linalg.cond(values))


def test_reference_quantiles_average_the_sorted_arrays(rng):
    values = rng.normal(size=(5, 40))
    np.testing.assert_allclose(reference_quantiles(values), np.sort(values).mean(axis=0))
    gaps = np.array([[3, 1, 2], [5, np.nan, 1], [np.nan] * 3])
    np.testing.assert_allclose(reference_quantiles(gaps), [1, 2.5, 4])


@pytest.mark.parametrize("n_genes", [7, 40, 333])
def test_mapping_keeps_ranks_and_takes_the_distribution(rng, n_genes):
    quantiles, samples = np.sort(rng.normal(size=40)), rng.lognormal(size=(3, n_genes))
    expected = np.quantile(quantiles, (stats.rankdata(samples, axis=1) - 1) / (n_genes - 1))
    np.testing.assert_allclose(map_to_quantiles(samples, quantiles), expected)


def test_mapping_ties_and_gaps():
    nan = np.nan
    mapped = map_to_quantiles(np.array([[0, 9, nan, 0, 0], [nan] * 5, [nan, 3, nan, nan, nan]]), np.array([1, 2, 6, 8]))
    np.testing.assert_allclose(mapped, [[3, 8, nan, 3, 3], [nan] * 5, [nan, 4, nan, nan, nan]])


def test_components_and_discriminant_equal_scikit_learn(rng):
    codes = np.repeat(np.arange(4), 30)
    values = rng.normal(size=(120, 40)) + 0.4 * rng.normal(size=(4, 40))[codes]
    values -= values.mean(axis=0)
    points = discriminant.principal_components(values @ values.T, 8)
    np.testing.assert_allclose(abs(points), abs(PCA(8, svd_solver="full").fit_transform(values)), atol=1e-8)
    fit = discriminant.fit_discriminant(points, codes)
    oracle = LinearDiscriminantAnalysis(solver="eigen", shrinkage=discriminant.SHRINKAGE).fit(points, codes)
    np.testing.assert_array_equal(fit.predict(points), oracle.predict(points))


def test_held_out_predictions_do_not_see_their_label(rng):
    codes, points = np.repeat([0, 1], 30), rng.normal(size=(60, 150))
    assert (discriminant.fit_discriminant(points, codes).predict(points) == codes).mean() > 0.9
    assert (discriminant.predict_held_out(points, codes) == codes).mean() < 0.7
