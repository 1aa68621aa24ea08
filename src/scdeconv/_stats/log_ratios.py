"""Tests of differences in composition, on log-ratios to the types that did not change."""

import numpy as np
import pandas as pd

from scdeconv._messages import InputError, listed
from scdeconv._stats.design import Design
from scdeconv._stats.linear import ROUNDING, Estimates, LinearModel, donor_correlation

DETECTION_LIMIT = 1e-4
_MOST_ZEROS_IN_BASELINE = 0.1
_LEAVES_BASELINE = 0.02  # a p-value
#: In log2. A precise study sees smaller moves than this in every type, as errors of the fit pass between types.
_MOST_DRIFT_IN_BASELINE = 0.25
BASELINE, WHOLE_SAMPLE = "unchanged types", "whole sample"


def check_types(shares: pd.DataFrame, reference_type: str | None) -> None:
    """Refuse fractions that give no ratio."""
    found = shares.columns[(shares >= DETECTION_LIMIT).any()]
    if len(found) < 2:
        raise InputError(f"A ratio needs two cell types, and the samples hold only {listed(found)}. Use finer types.")
    if reference_type is not None and reference_type not in found:
        raise InputError(f"No sample holds any {reference_type!r}. Set reference_type= to one of {listed(found, 40)}.")


def compare_shares(shares: pd.DataFrame, design: Design, reference_type: str | None) -> pd.DataFrame:
    """Return the tests of samples x types, indexed by the tested coefficient's number and the type.

    A type is tested in the samples where it was estimated, against the types that all of those have.
    """
    estimated, tables = shares.notna().to_numpy(), []
    for rows in np.unique(estimated, axis=1).T:
        present = shares.loc[rows, estimated[rows].all(axis=0)]
        own = shares.columns[(estimated == rows[:, None]).all(axis=0)]
        if (present >= DETECTION_LIMIT).any().sum() > 1:
            table = _compare_rows(present, design, rows, reference_type)
            tables.append(table[table.index.isin(own, level=1)])
    if not tables:
        raise InputError(
            f"A ratio needs two cell types that are surely present, and there are {listed(shares)}. Sum similar types "
            "with groups=, or name those that you know to be there as present=."
        )
    return pd.concat(tables)


def _compare_rows(present: pd.DataFrame, design: Design, rows: np.ndarray, reference_type: str | None) -> pd.DataFrame:
    shares, matrix, donors = present.to_numpy(dtype=float), design.matrix[rows], design.donors[rows]
    start = seldom_zero(shares) if reference_type is None else np.asarray(present.columns == reference_type)
    model = LinearModel(matrix, design.contrasts, donors, donor_correlation(matrix, log_ratios(shares, start), donors))
    has_zeros, tables = (shares < DETECTION_LIMIT).any(axis=0), {}
    for k, coefficient in enumerate(design.tested):
        ratios, baseline = compare_to_unchanged(shares, model, k, start)
        relative_to = reference_type or BASELINE
        if reference_type is None and _drifts(ratios, baseline, n_left=start.sum() - baseline.sum()):
            ratios, baseline = _fit(model, k, log_shares(shares), has_zeros), np.zeros_like(baseline)
            relative_to = WHOLE_SAMPLE
        in_share = _with_interval(_fit(model, k, shares, has_zeros), coefficient.unit, "change").add_prefix("share_")
        table = _with_interval(ratios, coefficient.unit, "log2_fold_change").join(in_share.drop(columns="share_df"))
        tables[k] = table.assign(in_baseline=baseline, relative_to=relative_to).set_axis(present.columns)
    return pd.concat(tables)


def _fit(model: LinearModel, contrast: int, values: np.ndarray, has_zeros: np.ndarray | np.bool_) -> Estimates:
    effect, error, df = (table[contrast] for table in model.fit(values, has_zeros))
    return Estimates(effect, np.where(np.ptp(values, axis=0) > ROUNDING, error, np.nan), df)


def _with_interval(estimates: Estimates, unit: float, name: str) -> pd.DataFrame:
    effect, half_width = estimates.effect / unit, estimates.half_width() / unit
    table = pd.DataFrame({name: effect, "lower": effect - half_width, "upper": effect + half_width})
    return table.assign(p_value=estimates.p_value(), df=estimates.df.item()).where(table["lower"].notna(), axis=0)


def _drifts(estimates: Estimates, baseline: np.ndarray, n_left: int) -> bool:
    """Tell whether the baseline ran out of types that may leave it, while some in it still differ from the rest."""
    limit = _LEAVES_BASELINE if n_left > 1 else _LEAVES_BASELINE / 10  # among few types, chance alone gets that far
    return bool((baseline & (estimates.p_value() < limit) & (np.abs(estimates.effect) > _MOST_DRIFT_IN_BASELINE)).any())


def seldom_zero(shares: np.ndarray) -> np.ndarray:
    """Return the mask of the types that a baseline starts as."""
    zeros = (shares < DETECTION_LIMIT).mean(axis=0)
    third_fewest = np.sort(zeros)[:3][-1]
    return (zeros <= max(_MOST_ZEROS_IN_BASELINE, np.median(zeros[zeros < 1]), third_fewest)) & (zeros < 1)


def compare_to_unchanged(
    shares: np.ndarray, model: LinearModel, contrast: int, baseline: np.ndarray
) -> tuple[Estimates, np.ndarray]:
    """Return one contrast's estimate for each type, and the mask of the baseline types that it is relative to.

    The type that differs most from the rest of the baseline leaves it, again and again, while one clearly does and
    more than half remain. So a change in one type does not show, reversed, in all the others.
    """
    baseline, fewest, has_zeros = baseline.copy(), baseline.sum() // 2 + 1, (shares < DETECTION_LIMIT).any(axis=0)
    while True:
        estimates = _fit(model, contrast, log_ratios(shares, baseline), has_zeros)
        candidates = np.where(baseline, np.nan_to_num(estimates.p_value(), nan=1), 1)
        if baseline.sum() <= fewest or candidates.min() > _LEAVES_BASELINE:
            return estimates, baseline
        baseline[candidates.argmin()] = False


def log_ratios(shares: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return each type's log2 ratio to the geometric mean of the `baseline` types, itself left out."""
    detected = shares >= DETECTION_LIMIT
    logs = np.log2(np.where(detected, shares, 1))
    # Zeros are filled relative to each sample's baseline: a fixed small share would seem to change whenever that did.
    seen = detected & baseline
    typical = logs.sum(axis=0) / np.maximum(detected.sum(axis=0), 1)
    n_seen = seen.sum(axis=1, keepdims=True)
    level = ((logs - typical) * seen).sum(axis=1, keepdims=True) / np.maximum(n_seen, 1)
    logs = _fill_zeros(logs - _fill_zeros(level, n_seen > 0), detected)
    n_others = baseline.sum() - baseline
    ratios = logs - ((logs @ baseline)[:, None] - logs * baseline) / np.maximum(n_others, 1)
    return ratios * ((n_others > 0) & detected.any(axis=0))


def log_shares(shares: np.ndarray) -> np.ndarray:
    """Return log2 of the shares, with each type's zeros set just below its low values."""
    detected = shares >= DETECTION_LIMIT
    return _fill_zeros(np.log2(np.where(detected, shares, 1)), detected)


def _fill_zeros(logs: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """In each type that has zeros, raise them and all else to half of the lowest decile of its detected values."""
    filled = np.where(detected, logs, 0)
    for k in np.flatnonzero(detected.any(axis=0) & ~detected.all(axis=0)):
        floor = np.quantile(logs[detected[:, k], k], 0.1) - 1
        filled[:, k] = np.where(detected[:, k], np.maximum(logs[:, k], floor), floor)
    return filled
