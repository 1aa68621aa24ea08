"""Non-negative least squares."""

import numpy as np
from scipy.optimize import nnls

from scdeconv._model import Solution, is_constant, to_shares


def prepare(signature: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the arguments of `solve` that depend on the signature alone."""
    return {"qr": np.linalg.qr(signature)}


def solve(signature: np.ndarray, bulk: np.ndarray, qr: tuple[np.ndarray, np.ndarray] | None = None) -> Solution:
    """Minimise each sample's squared error, given the signature's `qr` factors if they are known.

    SciPy does not count its iterations, so they are given as 0.
    """
    # The part of a sample outside the signature's span is the same for all weights, which leaves a square problem.
    basis, triangle = qr or np.linalg.qr(signature)
    n_types = signature.shape[1]
    coefficients = np.zeros((len(bulk), n_types))
    converged = np.ones(len(bulk), dtype=bool)
    for sample in np.flatnonzero(~is_constant(bulk)):
        try:
            coefficients[sample] = nnls(triangle, bulk[sample] @ basis, maxiter=30 * n_types)[0]
        except RuntimeError:
            converged[sample] = False
    return Solution(to_shares(coefficients), converged, np.zeros(len(bulk), dtype=np.int64))
