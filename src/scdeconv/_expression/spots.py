"""Slides as the samples of a test of genes. The spots of a slide show each type's levels in that slide."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._expression.changes import Cohort
from scdeconv._expression.levels import TypeProfiles
from scdeconv._matrix import Matrix, select_matrix

#: A type's levels are drawn to the usual ones as if by this part of the counts, which matters only where it is rare.
_RIDGE = 1e-4


def find_counts(spots: AnnData, key: str, layer: str | None, scale: str) -> Matrix:
    """Return the counts in `layer`, or else in the slot that was deconvolved."""
    if layer is None and (slot := str(spots.uns.get(key, {}).get("slot", ""))):
        layer = "raw" if slot == "raw.X" else slot.removeprefix("layers['").removesuffix("']")
    return select_matrix(spots, layer=layer, scale=scale)


def pool_counts(counts: Matrix, shares: pd.DataFrame, members: sparse.csr_array) -> Cohort:
    """Sum the spots of each row of samples x spots, and regress their counts on their shares of the RNA."""
    (n_samples, n_types), by_spot = (members.shape[0], shares.shape[1]), shares.fillna(0).to_numpy(float)
    grams, products = np.zeros((n_samples, n_types, n_types)), np.zeros((n_samples, n_types, counts.shape[1]))
    for sample, rows in enumerate(np.split(members.indices, members.indptr[1:-1])):
        for _, (gram, product) in counts[rows].map(_normal_equations, by_spot[rows], label="Pooling spots"):
            grams[sample] += gram
            products[sample] += product
    totals = products.sum(axis=(1, 2))[:, None, None]
    grams, products = grams / totals, 1e6 * products / totals
    values, ridge = products.sum(axis=1), _RIDGE * np.eye(n_types)
    means = np.linalg.solve(grams.mean(axis=0) + ridge, products.mean(axis=0) + _RIDGE * values.mean(axis=0)).clip(0)
    levels = np.linalg.solve(grams + ridge, products + _RIDGE * means)
    return Cohort(values.astype(np.float32), grams.sum(axis=1), TypeProfiles(means, np.zeros(n_types, bool)), levels)


def _normal_equations(counts: sparse.csr_matrix, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two sides of a least-squares fit in which a spot weighs by its counts."""
    return shares.T @ (shares * np.asarray(counts.sum(axis=1))), (counts.T @ shares).T
