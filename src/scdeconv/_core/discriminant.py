"""Principal components and linear discriminant analysis, for few samples of many genes."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

SHRINKAGE = 0.1
FOLDS = 10


class Discriminant(NamedTuple):
    """The directions that separate the classes, best first, and each class's centre along them."""

    axes: np.ndarray
    centres: np.ndarray
    classes: np.ndarray

    def predict(self, points: np.ndarray) -> np.ndarray:
        """Give each point the class of the nearest centre."""
        return self.classes[((self.centres**2).sum(axis=1) - 2 * points @ self.axes @ self.centres.T).argmin(axis=1)]


def principal_components(gram: np.ndarray, most: int) -> np.ndarray:
    """Return the leading scores, given the inner products of the centred samples."""
    variances, vectors = linalg.eigh(gram, subset_by_index=(max(len(gram) - most, 0), len(gram) - 1))
    return (vectors * np.sqrt(np.maximum(variances, 0)))[:, ::-1]


def fit_discriminant(points: np.ndarray, codes: np.ndarray) -> Discriminant:
    """Fit with equal priors, and the covariance within classes shrunk toward a sphere."""
    classes, members = np.unique(codes, return_inverse=True)
    means = np.array([points[codes == code].mean(axis=0) for code in classes])
    residuals, offsets = points - means[members], means - means.mean(axis=0)
    within = residuals.T @ residuals / len(points)
    sphere = max(np.trace(within) / len(within), 1e-9 * (points**2).mean()) * np.eye(len(within))
    axes = linalg.eigh(offsets.T @ offsets, (1 - SHRINKAGE) * within + SHRINKAGE * sphere)[1]
    axes = axes[:, ::-1][:, : len(classes) - 1]
    return Discriminant(axes, means @ axes, classes)


def predict_held_out(points: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Classify each tenth of each class by the rest. The only member of a class gets -1."""
    folds = np.argsort(np.argsort(codes, kind="stable")) % FOLDS
    folds[np.bincount(codes)[codes] == 1] = -1
    predicted = np.full(len(codes), -1)
    for fold in np.unique(folds[folds >= 0]):
        held = folds == fold
        predicted[held] = fit_discriminant(points[~held], codes[~held]).predict(points[held])
    return predicted
