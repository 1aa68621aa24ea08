"""How far each sample is from the reference's platform."""

import numpy as np

from scdeconv._deconvolve.align import Table
from scdeconv._model.design import even_genes
from scdeconv._model.profiles import Samples


def gap_of(table: Table, block: slice, mixture: np.ndarray, times: float = 1) -> np.ndarray:
    """Return 0 for the scatter within one platform, rising to 1 for that between two."""
    reference, parameters = table.states.reference, table.options.parameters
    even = even_genes(reference, parameters.floor)
    fitted = mixture @ reference.profiles[:, even], mixture**2 @ reference.errors[:, even] ** 2
    scatter = times * platform_scatter(table.samples(block, even), *fitted)
    return np.interp(np.nan_to_num(scatter), (parameters.same_platform, parameters.other_platform), (0, 1))


def platform_scatter(samples: Samples, fitted: np.ndarray, fitted_variance: np.ndarray) -> np.ndarray:
    """Return the SD of the logs of evenly expressed genes around their fit, beyond both sides' counting noise."""
    present, count = samples.values == samples.values, samples.one_count[:, None] * samples.count_scale
    base = samples.background[:, None] + samples.floor[:, None] + 2 * count
    observed, fitted = (
        np.where(present, values, 0) for values in (samples.values - samples.background[:, None], fitted)
    )
    scale = np.maximum(observed.sum(axis=1, keepdims=True), 1e-9) / (fitted.sum(axis=1, keepdims=True) + 1e-9)
    level = scale * fitted + base
    counting = (scale * fitted * count + scale**2 * fitted_variance) / level**2
    signal = (scale * fitted / level) ** 2  # what the added base leaves of a gene's variance
    weights = present * signal / (0.1 + counting) ** 2 + 1e-300
    residuals = np.log((observed + base) / level)
    residuals -= np.average(residuals, weights=weights, axis=1, keepdims=True)
    # The cap keeps a few genes that differ between donors from passing for another platform.
    excess = np.minimum(residuals**2, 0.5 * signal + 9 * counting) - counting
    return np.sqrt(np.maximum(np.vecdot(weights, excess), 0) / (np.vecdot(weights, signal) + 1e-300))
