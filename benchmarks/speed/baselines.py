"""What a user would write without scdeconv."""

import warnings

import numpy as np
import scanpy as sc
from scipy import optimize, sparse, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVR, NuSVR


def moments(cells):
    return sc.get.aggregate(cells, "cell_type", ["mean", "var", "count_nonzero"])


def medians(cells):
    return sc.get.aggregate(cells, "cell_type", "median")


def nnls(profiles, samples):
    return [optimize.nnls(profiles, sample) for sample in samples]


def nu_svr(profiles, samples):
    """Fit the CIBERSORT scheme's three values of nu, at scikit-learn's defaults."""
    profiles, samples = stats.zscore(profiles, axis=None), stats.zscore(samples, axis=1)
    return [NuSVR(kernel="linear", nu=nu).fit(profiles, sample) for sample in samples for nu in (0.25, 0.5, 0.75)]


def linear_svr(profiles, samples):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return [LinearSVR(random_state=0).fit(profiles, sample) for sample in samples]


def correlate(cells, reference, genes, size=1000):
    """Label dense chunks of logged cells by `numpy.corrcoef`, on the given genes."""
    profiles, columns = np.log1p(reference[:, genes].X), cells.var_names.get_indexer(genes)
    chunks = (np.log1p(cells.X[first : first + size][:, columns].toarray()) for first in range(0, cells.n_obs, size))
    with np.errstate(invalid="ignore", divide="ignore"):
        return [np.corrcoef(chunk, profiles)[: len(chunk), len(chunk) :].argmax(axis=1) for chunk in chunks]


def sum_random_cells(cells, n_samples=100, n_cells=1000):
    drawn = np.random.default_rng(0).integers(cells.n_obs, size=n_samples * n_cells)
    members = sparse.csr_matrix(
        (np.ones(len(drawn), np.float32), drawn, np.arange(n_samples + 1) * n_cells), (n_samples, cells.n_obs)
    )
    return (members @ cells.X).toarray()


def condition_numbers(values, step=500):
    return [np.linalg.cond(values[:size]) for size in (*range(step, len(values), step), len(values))]
