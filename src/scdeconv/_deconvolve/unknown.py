"""RNA in genes that the signature does not have, such as insulin against a blood reference."""

import numpy as np

from scdeconv._deconvolve.alignment import Alignment
from scdeconv._messages import InputError

_STRONG_GENES = 3000
_LEAST_MATCHED = 0.2
_SAMPLES_IN_A_BLOCK = 64


def matched_share(alignment: Alignment, fitted: np.ndarray) -> np.ndarray:
    """Return the share of each sample's RNA that the shared genes speak for, among the bulk's genes in `fitted`.

    Genes lost to naming or filtering take their fair part of the RNA with them, and a foreign tissue's take far more.
    So the shared genes' part of the RNA is set against their part of the sample's strong genes.
    """
    if alignment.unit == "array" and alignment.signature.uns["platform"] not in ("array", "unknown"):
        raise InputError(
            "unknown=True cannot tell an array's background from foreign RNA when the reference is sequenced. "
            "Use an array reference, or leave unknown= out."
        )
    shared, n_samples = alignment.positions[fitted] >= 0, alignment.reader.array.shape[0]
    n_strong, mass, matched = min(_STRONG_GENES, len(shared)), np.empty(n_samples), np.empty(n_samples)
    for rows in np.split(np.arange(n_samples), range(_SAMPLES_IN_A_BLOCK, n_samples, _SAMPLES_IN_A_BLOCK)):
        values = np.nan_to_num(alignment.reader.linear(rows)[:, fitted], posinf=0)
        strong = (values >= np.partition(values, -n_strong, axis=1)[:, [-n_strong]]) & (values > 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            mass[rows] = values[:, shared].sum(axis=1) / values.sum(axis=1)
            matched[rows] = strong[:, shared].sum(axis=1) / strong.sum(axis=1)
    if (most := np.fmax.reduce(matched)) < _LEAST_MATCHED:
        raise InputError(
            f"unknown=True needs a signature of the whole transcriptome, and this one has at most {most:.0%} of a "
            "sample's strongest genes. Build it with genes=None, or leave unknown= out."
        )
    return np.minimum(mass / np.where(matched < _LEAST_MATCHED, np.nan, matched), 1)
