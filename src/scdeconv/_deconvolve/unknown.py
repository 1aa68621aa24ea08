"""The share of a sample's RNA that the reference cannot explain."""

from dataclasses import replace

import numpy as np

from scdeconv._deconvolve.align import Table
from scdeconv._deconvolve.methods import fit_robust
from scdeconv._deconvolve.weights import Weights
from scdeconv._messages import InputError

_STRONG_GENES = 3000
_LEAST_MATCHED = 0.2


def fit_with_unknown(table: Table) -> Weights:
    """Fit by the default method, and add to its metrics the RNA that its weights leave."""
    in_shared_genes, fitted = _matched_share(table), fit_robust(table)
    profiles = table.states.reference.profiles

    def explain(block: slice) -> tuple[np.ndarray]:
        samples = table.samples(block, np.arange(profiles.shape[1]))
        # The share is of the RNA as this platform counts it, so the sample's trend goes back in.
        trend = np.exp(table.levels.trend[block] @ table.states.traits.T)
        signal = (samples.values - samples.background[:, None]) * trend
        known = fitted.weights[block, :-1] * ((np.isfinite(signal) * trend) @ profiles.T)
        return (known.sum(axis=1) / np.nansum(signal, axis=1),)

    (known,) = table.map(explain, "Finding unknown RNA")
    return replace(fitted, metrics=fitted.metrics | {"unknown": np.clip(1 - known * in_shared_genes, 0, 1)})


def _matched_share(table: Table) -> np.ndarray:
    """Return the share of each sample's RNA that the shared genes speak for, as they do not for insulin in blood.

    Genes lost to naming or filtering take their fair part of the RNA with them, and a foreign tissue's take far more.
    So the shared genes' part of the RNA is set against their part of the sample's strong genes.
    """
    if table.measurement.unit == "array" and table.shared.types.uns["platform"] not in ("array", "unknown"):
        raise InputError(
            "unknown=True cannot tell an array's background from foreign RNA when the reference is sequenced. "
            "Use an array reference, or leave unknown= out."
        )
    columns = np.flatnonzero(table.options.priors.roles(table.shared.bulk_symbols).fitted)
    shared, n_strong = table.shared.positions[columns] >= 0, min(_STRONG_GENES, len(columns))

    def count(block: slice) -> tuple[np.ndarray, np.ndarray]:
        values = np.nan_to_num(table.alignment.reader.linear(table.rows[block], columns), posinf=0)
        strong = (values >= np.partition(values, -n_strong, axis=1)[:, [-n_strong]]) & (values > 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            return values[:, shared].sum(axis=1) / values.sum(axis=1), strong[:, shared].sum(axis=1) / strong.sum(
                axis=1
            )

    mass, matched = table.map(count, "Matching RNA")
    if (most := np.fmax.reduce(matched)) < _LEAST_MATCHED:
        raise InputError(
            f"unknown=True needs a signature of the whole transcriptome, and this one has at most {most:.0%} of a "
            "sample's strongest genes. Build it with genes=None, or leave unknown= out."
        )
    return np.minimum(mass / np.where(matched < _LEAST_MATCHED, np.nan, matched), 1)
