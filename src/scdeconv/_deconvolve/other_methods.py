"""The methods of the papers, which fit a signature's own values over all its genes."""

import numpy as np
from anndata import AnnData

from scdeconv._core.threads import one_blas_thread
from scdeconv._deconvolve.alignment import relative_lengths
from scdeconv._deconvolve.arguments import Options
from scdeconv._deconvolve.states import States
from scdeconv._deconvolve.unit import Measurement
from scdeconv._measurement import from_linear, to_linear
from scdeconv._model import solver
from scdeconv._signature import CHOSEN


class OtherMethod:
    """Fits one tissue's types, which have no states here."""

    def __init__(self, signature: AnnData, states: States, measured: Measurement, options: Options) -> None:
        self._method, self._permutations, self._seed = options.method, options.permutations, options.seed
        self._scale, rows = signature.uns["scale"], states.obs["profile"].to_numpy()
        chosen = signature.layers[CHOSEN][rows[0]] if CHOSEN in signature.layers else np.ones(signature.n_vars)
        self._genes = np.flatnonzero(chosen)
        self._stored = np.asarray(signature.X)[np.ix_(rows, self._genes)]
        self._linear = to_linear(self._stored, self._scale)
        self._count_scale = relative_lengths(signature.var)[self._genes] ** measured.length_power
        with one_blas_thread:  # so that the answer is the same on any number of cores
            self._qr = np.linalg.qr(self._linear.T) if self._method == "nnls" else None

    def __call__(self, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each sample's weights, whether they converged, its p-value and its number of genes."""
        samples = np.take(shared, self._genes, axis=1) * self._count_scale
        weights, p_values = np.full((len(samples), len(self._linear)), np.nan), np.full(len(samples), np.nan)
        present, converged = samples == samples, np.ones(len(samples), dtype=bool)
        alike: dict[bytes, list[int]] = {}
        for row, mask in enumerate(np.packbits(present, axis=1)):
            alike.setdefault(mask.tobytes(), []).append(row)
        for rows in alike.values():
            genes = slice(None) if present[rows[0]].all() else present[rows[0]]
            if present[rows[0]].sum() > len(self._linear):
                weights[rows], converged[rows], p_values[rows] = self._solve(samples[rows][:, genes], genes)
        return weights, converged, p_values, present.sum(axis=1)

    def _solve(
        self, samples: np.ndarray, genes: slice | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        profiles = self._linear[:, genes]
        samples *= profiles.sum(axis=1).mean() / np.maximum(samples.sum(axis=1, keepdims=True), 1e-300)
        if self._method == "epsilon_svr" and self._scale != "linear":
            profiles = self._stored[:, genes]
            samples = from_linear(samples, self._scale, profiles.min())
        if self._qr and isinstance(genes, slice):
            from scdeconv._model.nnls import solve  # loads scipy.optimize

            return *solve(profiles.T, np.ascontiguousarray(samples), self._qr)[:2], np.nan
        signature, samples = np.ascontiguousarray(profiles.T), np.ascontiguousarray(samples)
        weights, converged, _ = solver(self._method)(signature, samples)
        if not self._permutations:
            return weights, converged, np.nan
        from scdeconv._model.nu_svr import p_values  # loads numba

        return (
            weights,
            converged,
            p_values(signature, samples, weights, permutations=self._permutations, seed=self._seed),
        )
