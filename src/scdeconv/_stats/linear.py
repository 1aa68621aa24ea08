"""Linear models whose errors may differ from sample to sample, and go together within a donor."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

ROUNDING = 1e-8
_MOST_CORRELATION = 0.95


class Estimates(NamedTuple):
    """Contrasts x responses. The error is NaN where the data cannot measure it."""

    effect: np.ndarray
    error: np.ndarray
    df: np.ndarray

    def p_value(self) -> np.ndarray:
        """Return the two-sided p-values of the t-test."""
        from scipy.special import stdtr

        return 2 * stdtr(self.df, -np.abs(self.effect / self.error))

    def half_width(self) -> np.ndarray:
        """Return half the width of the 95% intervals."""
        from scipy.special import stdtrit

        return stdtrit(self.df, 0.975) * self.error


class LinearModel:
    """Contrasts of one design, for any number of responses.

    The fit is generalised least squares with a random intercept for each donor, whose share of the variance is
    `correlation`. The errors do not rely on that model: they are clustered by donor (CR2), with the degrees of freedom
    of Bell and McCaffrey (2002). Two groups give Welch's statistic, on donors' means if all have as many samples, and
    pairs give the paired t-test.
    """

    def __init__(
        self, design: np.ndarray, contrasts: np.ndarray, donors: np.ndarray, correlation: float = 0, n_untested: int = 0
    ) -> None:
        """`design` is samples x coefficients, of any rank, and `contrasts` is contrasts x coefficients.

        The first `n_untested` contrasts get an error even where a part of them rests on one donor.
        """
        _, donors, sizes = np.unique(donors, return_inverse=True, return_counts=True)
        self._members = sparse.csr_array((np.ones(len(donors), np.float32), (donors, np.arange(len(donors)))))
        self._shrinkage = (1 - np.sqrt((1 - correlation) / (1 + (sizes - 1) * correlation))) / sizes
        whitened = self._whiten(design)
        norms = np.where(whitened.any(axis=0), np.linalg.norm(whitened, axis=0), 1)
        self._basis, singular, directions = reduced_svd(whitened / norms)
        contrasts = contrasts / norms
        within = contrasts @ directions.T
        self._weights = within / singular @ self._basis.T

        # Donors with as many samples are worked on together.
        by_donor = np.argsort(donors, kind="stable")
        self._batches = [by_donor[sizes[donors[by_donor]] == size].reshape(-1, size) for size in np.unique(sizes)]
        self._loads, unmeasured = np.zeros_like(self._weights), np.zeros(len(contrasts))
        for rows in self._batches:
            axes, spans, _ = np.linalg.svd(self._basis[rows], full_matrices=False)
            along, exact = np.einsum("cds,dsa->cda", self._weights[:, rows], axes), 1 - spans**2 < ROUNDING
            inflation = np.where(exact, 0, 1 / np.sqrt(np.maximum(1 - spans**2, ROUNDING)))
            self._loads[:, rows] = self._weights[:, rows] + np.einsum("cda,dsa->cds", along * (inflation - 1), axes)
            unmeasured += (along**2 * exact).sum(axis=(1, 2))

        identified = _squares(contrasts - within @ directions) < ROUNDING * _squares(contrasts)
        measured = (unmeasured < ROUNDING * _squares(self._weights)) | (np.arange(len(contrasts)) < n_untested)
        #: Whether each contrast can be told from the other coefficients, and rests on more than one donor.
        self.estimable = identified & measured
        #: Each contrast's standard error where the noise is 1.
        self.unit_error = np.where(self.estimable, np.sqrt(_squares(self._weights)), np.nan)
        self.df = np.full(len(contrasts), np.nan)
        for k in np.flatnonzero(self.estimable[n_untested:]) + n_untested:
            self.df[k] = self._degrees_of_freedom(self._loads[k])

    def fit(self, values: np.ndarray, has_zeros: np.ndarray | np.bool_ | bool = False) -> Estimates:
        """Fit each column of samples x responses, in the precision that they have."""
        values = self._whiten(values)
        weights, loads, basis = (table.astype(values.dtype) for table in (self._weights, self._loads, self._basis))
        effect, residuals = weights @ values, values - basis @ (basis.T @ values)
        variance = np.zeros_like(effect)
        for rows in self._batches:
            if rows.shape[1] == 1:
                variance += loads[:, rows[:, 0]] ** 2 @ residuals[rows[:, 0]] ** 2
            else:
                sums = loads[:, rows].swapaxes(0, 1) @ residuals[rows]
                variance += np.einsum("dcr,dcr->cr", sums, sums)
        if np.any(has_zeros):
            # A small group that happens to be all zeros has no spread, which is no sign of precision.
            pooled = np.outer(_squares(weights), _squares(residuals.T)) / max(len(basis) - basis.shape[1], 1)
            variance = np.where(has_zeros, np.maximum(variance, pooled), variance)
        error = np.where(self.estimable[:, None], np.maximum(np.sqrt(variance), ROUNDING), np.nan)
        return Estimates(effect, error, self.df[:, None])

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        """Take from each sample the part of its donor's mean that makes the errors independent."""
        if not self._shrinkage.any():
            return values
        return values - self._members.T @ (self._shrinkage[:, None].astype(values.dtype) * (self._members @ values))

    def _degrees_of_freedom(self, loads: np.ndarray) -> float:
        """Match a chi-square to the variance's first two moments (Satterthwaite)."""
        own, fitted = self._members @ loads**2, self._members @ (loads[:, None] * self._basis)
        shared = _squares(fitted)
        return (own - shared).sum() ** 2 / (own @ (own - 2 * shared) + ((fitted.T @ fitted) ** 2).sum())


def donor_correlation(design: np.ndarray, values: np.ndarray, donors: np.ndarray) -> float:
    """Return the correlation of two residuals of one donor: the median over the columns of samples x responses."""
    sizes = np.bincount(donors)
    if sizes.max() < 2:
        return 0
    basis = reduced_svd(design)[0]
    residuals = values - basis @ (basis.T @ values)
    residuals = residuals[:, _squares(residuals.T) > ROUNDING**2]
    sums = sparse.csr_array((np.ones(len(donors)), (donors, np.arange(len(donors))))) @ residuals
    # A donor counts by its samples and not by its pairs, lest the largest decide alone.
    repeated = sizes[donors] > 1
    products = (residuals * (sums[donors] - residuals))[repeated] / (sizes[donors][repeated, None] - 1)
    correlations = products.sum(axis=0) / (_squares(residuals[repeated].T) + ROUNDING**2)
    return float(np.clip(np.median(correlations), 0, _MOST_CORRELATION)) if len(correlations) else 0


def false_discovery_rate(p_values: np.ndarray) -> np.ndarray:
    """Adjust p-values as Benjamini and Hochberg do. NaN is no test, and stays."""
    from scipy.stats import false_discovery_control

    adjusted, tested = np.full(p_values.shape, np.nan), ~np.isnan(p_values)
    adjusted[tested] = false_discovery_control(p_values[tested])
    return adjusted


def reduced_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the singular value decomposition, without the directions that are only rounding."""
    left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    kept = singular > ROUNDING * singular.max(initial=0)
    return left[:, kept], singular[kept], right[kept]


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
