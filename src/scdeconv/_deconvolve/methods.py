"""The registry of methods, and the default one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from scdeconv._deconvolve.align import Table
from scdeconv._deconvolve.papers import fit_values
from scdeconv._deconvolve.shared import MARKER
from scdeconv._deconvolve.weights import Weights
from scdeconv._model.design import build_design
from scdeconv._model.uncertainty import fit_covariance, profile_error
from scdeconv._result import Flag


@dataclass(frozen=True)
class Estimator:
    """A method, and what it can do."""

    fit: Callable[[Table], Weights]
    fits_states: bool = False
    #: Whether RNA per cell has its prior by lineage. The papers' methods take the reference's counts as they are.
    has_size_prior: bool = False
    finds_tumours: bool = False
    has_p_values: bool = False


def fit_robust(table: Table, is_malignant: np.ndarray | None = None) -> Weights:
    """Minimise the loss of `_model/fit.py` for each sample. Tumours have a mask of their own states."""
    from scdeconv._model.fit import fit  # loads numba

    states, parameters = table.states, table.parameters
    reference, genes = states.reference.discounted(parameters.discount), np.flatnonzero(states.gene_weights)
    design, state_of = build_design(
        reference, states.facts, states.kinship, states.gene_weights, states.roles, is_malignant, parameters
    )
    n_states = len(reference.profiles)
    to_states = np.eye(n_states + 1)[state_of]

    def solve(block: slice) -> tuple[np.ndarray, ...]:
        samples = table.samples(block, genes)
        found = fit(design, samples, parameters)
        covariance = to_states.T @ fit_covariance(design, found.weights, found.information, parameters) @ to_states
        n_genes = np.isfinite(samples.values).sum(axis=1)
        return found.weights @ to_states, covariance.astype(np.float32), found.variance, found.converged, n_genes

    weights, covariance, variance, converged, n_genes = table.map(solve, "Deconvolving", 8 * len(state_of) ** 2)
    mismatch = np.clip(variance / table.options.parameters.usual_variance, table.measurement.platform == "other", 1)
    profile_variance = np.append(reference.averaging @ profile_error(design, n_states), 1)
    lineages = table.options.priors.lineages
    is_solid = (
        np.isin(states.lineages, lineages.index[np.logical_not(lineages.get("leukocyte", [True] * len(lineages)))])
        | states.is_malignant
    )
    shared_error = np.where(
        np.append(reference.averaging @ is_solid > 0.5, True), parameters.tissue_error, parameters.shared_error
    )
    coverage = table.shared.types.layers[MARKER].sum(axis=1)[pd.unique(states.obs["profile"].to_numpy())]
    lost_markers = np.append(parameters.marker_error * (1 - coverage), 0) ** 2
    explained = weights[:, :-1].sum(axis=1)
    # Weights sum to the explained share of a sample only on a whole, sequenced transcriptome.
    is_share = states.is_whole and not table.measurement.has_background
    return Weights(
        weights,
        covariance,
        shared_variance=shared_error**2 * mismatch[:, None]
        + parameters.shared_profile_variance * profile_variance
        + lost_markers,
        mismatch=mismatch,
        mixture=weights[:, :-1] / explained[:, None],
        explained=explained if is_share else np.ones(len(weights)),
        flags=~converged * Flag.NOT_CONVERGED,
        metrics={"n_genes": n_genes},
    )


METHODS = {
    "robust": Estimator(fit_robust, fits_states=True, has_size_prior=True, finds_tumours=True),
    "nu_svr": Estimator(partial(fit_values, solver="nu_svr"), has_p_values=True),
    "epsilon_svr": Estimator(partial(fit_values, solver="epsilon_svr", on_own_scale=True)),
    "nnls": Estimator(partial(fit_values, solver="nnls")),
}
