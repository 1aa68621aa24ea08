"""The methods of the papers, which fit a signature's own values over all its genes. They know no states."""

from importlib import import_module

import numpy as np

from scdeconv._core.threads import one_blas_thread
from scdeconv._deconvolve.align import Table
from scdeconv._deconvolve.weights import Weights
from scdeconv._measurement import from_linear, to_linear
from scdeconv._measurement.table import relative_lengths
from scdeconv._result import Flag
from scdeconv._signature import CHOSEN


def fit_values(table: Table, solver: str, *, on_own_scale: bool = False) -> Weights:
    """Fit by the module `solver` of `_model`: on the linear scale, or on the logs that a signature has."""
    module, signature, options = import_module(f"scdeconv._model.{solver}"), table.shared.types, table.options
    rows, scale = table.states.obs["profile"].to_numpy(), str(signature.uns["scale"])
    genes = (
        np.flatnonzero(signature.layers[CHOSEN][rows[0]]) if CHOSEN in signature.layers else np.arange(signature.n_vars)
    )
    stored = np.asarray(signature.X)[np.ix_(rows, genes)]
    linear, count_scale = (
        to_linear(stored, scale),
        relative_lengths(signature.var)[genes] ** table.measurement.length_power,
    )
    with one_blas_thread:  # so that the answer is the same on any number of cores
        prepared = module.prepare(linear.T) if hasattr(module, "prepare") else {}

    def solve(samples: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Fit samples that have the same genes `present`."""
        some = slice(None) if present.all() else present
        profiles, samples = linear[:, some], samples[:, some]
        samples *= profiles.sum(axis=1).mean() / np.maximum(samples.sum(axis=1, keepdims=True), 1e-300)
        if on_own_scale and scale != "linear":
            profiles = stored[:, some]
            samples = from_linear(samples, scale, profiles.min())
        arrays = np.ascontiguousarray(profiles.T), np.ascontiguousarray(samples)
        weights, converged, _ = module.solve(*arrays, **(prepared if present.all() else {}))
        if not options.permutations:
            return weights, converged, np.nan
        return (
            weights,
            converged,
            module.p_values(*arrays, weights, permutations=options.permutations, seed=options.seed),
        )

    def solve_block(block: slice) -> tuple[np.ndarray, ...]:
        samples = table.alignment.read(table.rows[block], genes) * count_scale
        weights, p_values = np.full((len(samples), len(linear)), np.nan), np.full(len(samples), np.nan)
        present, converged = samples == samples, np.ones(len(samples), dtype=bool)
        alike: dict[bytes, list[int]] = {}
        for row, mask in enumerate(np.packbits(present, axis=1)):
            alike.setdefault(mask.tobytes(), []).append(row)
        for own in alike.values():
            if present[own[0]].sum() > len(linear):
                weights[own], converged[own], p_values[own] = solve(samples[own], present[own[0]])
        return weights / table.states.reference.factors, converged, p_values, present.sum(axis=1)

    weights, converged, p_values, n_genes = table.map(solve_block, "Deconvolving", options.permutations * 10**6)
    unknown = np.full((len(weights), 1), np.nan)
    return Weights(
        np.pad(weights, ((0, 0), (0, 1))),
        covariance=None,
        shared_variance=unknown,
        mismatch=unknown[:, 0],
        mixture=weights / weights.sum(axis=1, keepdims=True),
        explained=np.ones(len(weights)),
        flags=~converged * Flag.NOT_CONVERGED,
        metrics={"n_genes": n_genes, "p_value": p_values},
    )
