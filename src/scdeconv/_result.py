"""The stored record of a deconvolution: how it is written, read back, and put into words."""

import warnings
from enum import IntFlag, auto
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, ImplicitModificationWarning

from scdeconv import _slots
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._model.uncertainty import bounds
from scdeconv._version import __version__


class Flag(IntFlag):
    """What is wrong with a sample. The numbers are stored, so new ones go last."""

    INVALID = auto()
    EMPTY = auto()
    TOO_FEW_GENES = auto()
    CONSTANT = auto()
    NO_WEIGHT = auto()
    LOW_CORRELATION = auto()
    NOT_CONVERGED = auto()
    MISSING_LINEAGE = auto()
    FOREIGN = auto()
    MISSING_MARKERS = auto()
    FEW_COUNTS = auto()
    UNEXPLAINED = auto()
    OFF_TISSUE = auto()
    WRONG_REFERENCE = auto()
    MAY_BE_NORMAL = auto()
    OTHER_ORGAN = auto()
    MAY_BE_LYMPHOMA = auto()


FAILED = Flag.INVALID | Flag.EMPTY | Flag.TOO_FEW_GENES | Flag.CONSTANT | Flag.NO_WEIGHT | Flag.OFF_TISSUE
_REASONS = {
    Flag.INVALID: "it has negative or infinite values",
    Flag.EMPTY: "the sample is empty",
    Flag.TOO_FEW_GENES: "too few of the signature's genes are above 0",
    Flag.CONSTANT: "every gene has the same value",
    Flag.NO_WEIGHT: "no type has a positive weight",
    Flag.LOW_CORRELATION: "it hardly correlates with the fitted mixture",
    Flag.NOT_CONVERGED: "the solver did not converge",
    Flag.MISSING_LINEAGE: "it has {} markers, which the reference does not explain",
    Flag.FOREIGN: "most of its RNA is not from the reference's types",
    Flag.MAY_BE_LYMPHOMA: "it is aneuploid and rich in B cells, which malignant= should name if it is a lymphoma",
    Flag.FEW_COUNTS: "it has few counts",
    Flag.UNEXPLAINED: "it has counts that no mixture explains",
    Flag.OFF_TISSUE: "it is off the tissue",
    Flag.WRONG_REFERENCE: "its slide does not fit the reference",
    Flag.OTHER_ORGAN: "it has next to none of the working cells of the reference's organ",
}
_SUFFIXES = ("", _slots.FIT, _slots.LOWER, _slots.UPPER, _slots.COVARIANCE, _slots.WITNESS, _slots.ARMS)
_RESERVED = (_slots.SIGNATURE, _slots.PSEUDOBULK, _slots.TRUTH, _slots.TRUTH + _slots.RNA, "read", "log1p")


def reasons(flags: int, missing_lineages: str = "") -> str:
    """Put flags into words, apart from missing markers and doubt about a tumour."""
    return "; ".join(text.format(missing_lineages) for flag, text in _REASONS.items() if flags & flag)


def status(flags: int, missing_lineages: str = "", missing_markers: str = "") -> str:
    """Give the verdict on a sample, with its reasons."""
    if flags & FAILED:
        return f"failed: {reasons(flags)}"
    verdicts = {
        "poor fit": reasons(flags, missing_lineages),
        "markers missing": missing_markers,
        "may be normal tissue": "it shows no gains or losses of chromosome arms" * bool(flags & Flag.MAY_BE_NORMAL),
    }
    return "; ".join(f"{verdict}: {why}" for verdict, why in verdicts.items() if why) or "ok"


def check_target(adata: AnnData, key: str) -> None:
    """Refuse a place that cannot hold a result, or holds something else."""
    if adata.is_view and adata.isbacked:
        raise InputError("A view of a backed object cannot hold results. Call .to_memory() on it first.")
    if _slots.safe_names([key]) != [key] or key in _RESERVED:
        raise InputError(
            f"key_added={key!r} cannot be saved or is taken. Use text with no '/', not {listed(_RESERVED)}."
        )
    present = {*adata.obsm, *adata.uns}
    if not _holds_result(adata, key) and (taken := [name for name in _keys(key) if name in present]):
        raise InputError(f"{listed(taken)} in obsm or uns is not a result of scdeconv. Set key_added= to another name.")


def store(
    adata: AnnData, key: str, fit: pd.DataFrame, tables: dict[str, tuple[np.ndarray, list[str]]], record: dict[str, Any]
) -> None:
    """Write `tables` under `key` plus their suffixes, in place of all parts of an earlier result."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ImplicitModificationWarning)  # a view becomes an object of its own
        adata.obsm[key + _slots.FIT] = fit
    adata.varm.pop(key, None)
    obsm = adata.obsm  # each look at it checks all that it holds
    for name in set(_keys(key)) - {key + _slots.FIT}:
        obsm.pop(name, None)
        adata.uns.pop(name, None)
    for suffix, (values, labels) in tables.items():
        _slots.store_table(adata, key + suffix, values, labels)
    adata.uns[key] |= {"format_version": _slots.RESULT_FORMAT, "version": __version__} | record


def load_shares(bulk: AnnData, key: str, quantity: str, *, states: bool = False) -> pd.DataFrame:
    """Copy the cell fractions or the RNA shares, of the types or of their states."""
    return _slots.load_table(bulk, _shares_key(bulk, key, quantity, states=states))


def load_intervals(
    bulk: AnnData, key: str, quantity: str, shares: np.ndarray, members: np.ndarray, level: float, *, states: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the intervals of `shares`, which are sums of the stored ones by types x groups `members`."""
    name, variance = _shares_key(bulk, key, quantity, states=states) + _slots.COVARIANCE, np.full(shares.shape, np.nan)
    if name in bulk.obsm:
        variance = variance_of_sums(np.asarray(bulk.obsm[name]), members)
    # Format 1 has symmetric intervals, which a large offset gives.
    return bounds(shares, variance, level, _slots.record(bulk, key).get("parameters", {}).get("interval_offset", 1e7))


def variance_of_sums(covariance: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return the variance of each sample's sums by columns x sums `members`, or NaN where no member has one."""
    known = np.isfinite(np.einsum("sii->si", covariance)) @ members > 0
    if not known.any():
        return np.full(known.shape, np.nan)
    return np.where(known, ((np.nan_to_num(covariance) @ members) * members).sum(axis=1), np.nan)


def load_fit(bulk: AnnData, key: str) -> pd.DataFrame:
    """Copy each sample's status and QC metrics."""
    _slots.record(bulk, key)
    table = pd.DataFrame(bulk.obsm[key + _slots.FIT]).set_axis(bulk.obs_names)
    table = table.astype({name: table[name].cat.categories.dtype for name in table.select_dtypes("category")})
    if "failed" not in table:  # format 1 had only the words
        failed = table["status"].str.startswith("failed")
        table = table.assign(failed=failed, poor_fit=~failed & (table["status"] != "ok"), purity=np.nan)
    return table if "aneuploidy" in table or "purity" not in table else table.assign(aneuploidy=np.nan)


def _shares_key(bulk: AnnData, key: str, quantity: str, *, states: bool) -> str:
    """Return the key of a table of shares. Types without states stand for their states."""
    check_choice("quantity", quantity, ("cells", "rna"))
    name = key + (_slots.RNA if quantity == "rna" else "")
    return name + _slots.STATES if states and name + _slots.STATES in bulk.obsm else name


def _holds_result(adata: AnnData, key: str) -> bool:
    return isinstance(adata.uns.get(key), dict) and "method" in adata.uns[key]


def _keys(key: str) -> list[str]:
    return [key + "".join(parts) for parts in product(("", _slots.RNA), ("", _slots.STATES), _SUFFIXES)]
