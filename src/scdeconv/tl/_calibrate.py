"""Correct a signature by a few samples whose fractions were measured."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping, membership
from scdeconv._messages import InputError, check_choice, listed, logger
from scdeconv._result import load_shares
from scdeconv._validation.measured import match_types, read_truth
from scdeconv.datasets import SignatureSource, find_signature
from scdeconv.tl._deconvolve import deconvolve

# The log of a measured over a predicted fraction varies this much between samples, and more for a rare type.
_NOISE_SD, _RARE = 0.25, 0.02
_FACTOR_SD = 0.5


def calibrate(
    bulk: AnnData,
    measured: pd.DataFrame | str,
    signature: SignatureSource | None = None,
    *,
    groups: Grouping | None = None,
    quantity: Literal["cells", "rna"] = "cells",
    **options: Any,
) -> AnnData:
    """Learn one factor for each cell type from samples with measured fractions.

    The factors hold for other samples of the same protocol, fitted with the same method. They are shrunk toward 1,
    so a few noisy measurements do little harm.

    Parameters
    ----------
    bulk
        Samples x genes. Only the measured samples are used, and it is not changed.
    measured
        Samples x types, or a key of `obsm`. Only the ratios within a sample count, so these may be percentages of a
        parent gate, with NaN for gaps.
    signature
        As for :func:`deconvolve`. A signature that was calibrated before is calibrated anew.
    groups
        The labels that make up each measured type: `{"T": ["CD4 T", "CD8 T"]}` or `{"CD4 T": "T", "CD8 T": "T"}`.
    quantity
        Whether `"cells"` were counted or `"rna"` was mixed. Counted cells leave the RNA shares as they are.
    **options
        Passed to :func:`deconvolve`, such as `scale=` or `tissue=`.

    Returns
    -------
    A new signature, with the factors in `obs["cell_calibration"]` or `obs["rna_calibration"]`. Types that were not
    measured, and tissues that no measured sample came from, have a factor of 1.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=6)
    >>> flow = sd.get.fractions(bulk, key="true_fractions")[:3]
    >>> calibrated = sd.tl.calibrate(bulk, flow, sd.tl.build_signature(cells))
    >>> sd.tl.deconvolve(bulk, calibrated)
    """
    check_choice("quantity", quantity, ("cells", "rna"))
    calibrated = find_signature(signature, bulk).copy()
    calibrated.obs = calibrated.obs.drop(columns=["cell_calibration", "rna_calibration"], errors="ignore")
    notes: list[str] = []
    truth = read_truth(bulk, measured, quantity, notes)
    known = truth.notna().any(axis=1).to_numpy()
    if not known.any():
        raise InputError("measured= has no value for any sample of the bulk. Give some.")
    fitted = known | (options.get("normal") is not None)  # normal samples teach the others, measured or not
    subset = bulk[fitted].to_memory(copy=True)
    subset.obsm.clear()
    subset.uns = {name: value for name, value in subset.uns.items() if not name.startswith(_slots.FRACTIONS)}
    deconvolve(subset, calibrated, key_added=_slots.FRACTIONS, **options)
    shares = load_shares(subset, _slots.FRACTIONS, quantity)
    if options.get("unknown"):
        shares = shares.drop(columns=_slots.UNKNOWN, errors="ignore")
    members = membership(shares.columns, groups, keep_rest=True)
    predicted, truth = match_types(shares, truth[fitted], members, False, notes)
    members = members[predicted.columns]

    factors, tissues = np.ones(calibrated.n_obs), subset.obsm[_slots.FRACTIONS + _slots.FIT]["tissue"].to_numpy()
    for tissue in pd.unique(tissues):
        logs = _log_factors(predicted[tissues == tissue].to_numpy(), truth[tissues == tissue].to_numpy())
        rows = (calibrated.obs["tissue"] == tissue).to_numpy()
        by_type = members @ logs
        # A tumour that the signature lacks has no row for a factor, so the others' are relative to its own.
        by_type -= by_type.iloc[-1] * subset.uns[_slots.FRACTIONS]["adds_malignant"]
        factors[rows] = np.exp(by_type[calibrated.obs["cell_type"][rows].astype(str)])
        notes.append(
            f"Calibration factors: {listed((f'{g} {np.exp(x):.2f}' for g, x in zip(members, logs, strict=True)), 40)}."
        )
    calibrated.obs["cell_calibration" if quantity == "cells" else "rna_calibration"] = factors
    calibrated.uns["method"] = subset.uns[_slots.FRACTIONS]["method"]
    calibrated.uns["calibration"] = {"quantity": quantity, "samples": np.array(bulk.obs_names[known], dtype=str)}
    for note in notes:
        logger.info(note)
    return calibrated


def _log_factors(predicted: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Fit log(measured / predicted) as a type's factor plus a free offset for each sample, by weighted ridge."""
    n_types = predicted.shape[1]
    normal, target = np.zeros((n_types, n_types)), np.zeros(n_types)
    for estimate, truth in zip(predicted, measured, strict=True):
        both = np.flatnonzero((estimate > 0) & (truth > 0))
        if len(both) < 2:
            continue
        estimate, truth = estimate[both], truth[both] * estimate[both].sum() / truth[both].sum()
        weights = 1 / (_NOISE_SD**2 * (1 + _RARE / estimate + _RARE / truth))
        without_offset = np.diag(weights) - np.outer(weights, weights) / weights.sum()
        normal[np.ix_(both, both)] += without_offset
        target[both] += without_offset @ np.log(truth / estimate)
    if not normal.any():
        raise InputError("No sample has two types that are measured and fitted above 0, so there is no ratio to learn.")
    return np.linalg.solve(normal + np.eye(n_types) / _FACTOR_SD**2, target)
