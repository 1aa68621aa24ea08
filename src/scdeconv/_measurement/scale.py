"""Whether values are linear or logs, and in which base, judged by the values themselves."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse

from scdeconv._measurement.thresholds import (
    ENOUGH_VALUES,
    FEW_ROWS,
    FEW_VALUES,
    LARGEST_LOG,
    LEAST_PEAK,
    LONG_TAIL,
    PEAK_RANK,
    ROWS_INSPECTED,
    SHORT_TAIL,
    WHOLE_TRANSCRIPTOME,
)
from scdeconv._messages import InputError, check_choice

Scale = Literal["auto", "linear", "log2", "log2p1", "log1p", "log10p1"]

_BLOCK_VALUES = 4_000_000
_LN_BASE = {"log2": np.log(2), "log2p1": np.log(2), "log1p": 1.0, "log10p1": np.log(10)}
_SCANPY_BASES = {None: "log1p", np.e: "log1p", 2: "log2p1", 10: "log10p1"}
_LOG_CHOICES = "scale='log2' for log2(x), 'log2p1' for log2(x + 1), 'log1p' for ln(x + 1) or 'log10p1'"
_LOGS_OF_1P, _SOME_LOG = ("log2p1", "log1p", "log10p1"), "log"


def resolve_scale(values: Any, declared: str = "auto", *, what: str, log1p: Mapping | None = None) -> str:
    """Return the scale of rows x genes, in any kind of array, or refuse them. `log1p` is scanpy's `uns["log1p"]`."""
    check_choice("scale", declared, get_args(Scale))
    rows = _inspect(values)
    if not len(rows):
        return "linear" if declared == "auto" else declared
    positives = [np.sort(row[row > 0]) for row in rows]
    least, most = float(np.nanmin(rows)), float(np.nanmax(rows))
    if -1 <= least < 0 and most > LARGEST_LOG:  # counts whose log(x + 1) was corrected for batches
        rows, least = np.maximum(rows, 0), 0.0
    _refuse_rescaled(rows, positives, least, most, what)
    found = _proven_scale(rows, positives, least, most, what)
    recorded = None if log1p is None or least < 0 else _SCANPY_BASES.get(log1p.get("base"))
    if declared != "auto":
        _check_declared(declared, found or (recorded if declared != "linear" else None), positives, least, most, what)
        found = declared
    elif not (found := found or recorded):
        # The log of 1 + a small multiple is linear in most genes, and shows only in the strongest.
        peaks = [row[-1] / row[-PEAK_RANK] for row in positives if len(row) >= WHOLE_TRANSCRIPTOME]
        has_tail = _median_tail(positives) > LONG_TAIL and np.median(peaks or [np.inf]) > LEAST_PEAK
        if least < 0 or not (has_tail or most <= 1):
            raise InputError(
                f"The values of {what} look log-transformed ({least:.3g} to {most:.3g}), in a base that they do not "
                f"show. Pass {_LOG_CHOICES}; or scale='linear' if they are not logs."
            )
        found = "linear"
    whole = found == "linear" and are_counts(rows)
    if not whole and _are_logs_of_counts(
        [to_linear(row, found) for row in positives[:: -(-len(positives) // FEW_ROWS)]]
    ):
        raise InputError(
            f"The values of {what} look log-transformed twice, or normalised after a log, and no scale= can undo "
            "that. Give the counts."
        )
    return found


def to_linear(values: Any, scale: str) -> Any:
    """Return new, non-negative values on the linear scale. NaN stays NaN; sparse stays sparse where 0 means 0."""
    if sparse.issparse(values):
        if scale == "log2":
            return to_linear(values.toarray(), scale)
        linear = values.tocsr(copy=True)
        linear.data = to_linear(linear.data, scale)
        return linear
    values = np.asarray(values)
    values = values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
    if scale == "log2":
        return np.exp2(values)
    if scale != "linear":
        values = np.expm1(values * values.dtype.type(_LN_BASE[scale]))
    return np.maximum(values, 0)


def from_linear(linear: np.ndarray, scale: str, least: float = 0) -> np.ndarray:
    """Put linear values on a scale. On "log2", which has no zero, they go no lower than `least` or 0."""
    if scale == "log2":
        return np.log2(np.maximum(linear, 2 ** min(least, 0)))
    return linear if scale == "linear" else np.log1p(linear) / _LN_BASE[scale]


def check_rows(rows: list[np.ndarray], scale: str, what: str) -> None:
    """Refuse rows of a matrix on `scale` that prove to be on another."""
    for found in {_counts_scale(np.sort(row[row > 0].astype(np.float64))) for row in rows} - {None}:
        if _LN_BASE.get(str(found)) != _LN_BASE.get(scale):
            raise InputError(f"Some rows of {what} are {found!r} and others {scale!r}. Put them all on one scale.")


def are_counts(linear: np.ndarray) -> bool:
    """Tell rows of counts. Estimated ones are whole in just some genes, and logs keep few digits."""
    small = linear[(linear > 0) & (linear < 50)]
    if len(small) < FEW_VALUES:
        return is_whole(linear[np.isfinite(linear)])
    return bool((np.abs(small / np.maximum(np.rint(small), 1) - 1) < 1e-3).mean() > 0.6)


def spread_rows(n_rows: int, most: int = ROWS_INSPECTED) -> np.ndarray:
    """Positions of a few rows, evenly spread."""
    return np.linspace(0, n_rows - 1, min(n_rows, most)).astype(np.int64)


def is_whole(values: np.ndarray) -> bool:
    """Tell counts from other values."""
    return bool((values == np.rint(values)).all())


def _inspect(values: Any) -> np.ndarray:
    """Return a few dense rows that stand for all, wherever they lie: a row on another scale has another maximum."""
    values = values.tocsr() if sparse.issparse(values) else values
    values = values if len(getattr(values, "shape", ())) == 2 and not hasattr(values, "iloc") else np.atleast_2d(values)
    n_rows, n_genes = values.shape
    if not n_rows * n_genes:
        return np.empty((0, n_genes))
    most = int(np.clip(_BLOCK_VALUES // 20 // n_genes, FEW_ROWS, ROWS_INSPECTED))
    size = n_rows if sparse.issparse(values) else -(-_BLOCK_VALUES // n_genes)
    kept, tops = np.empty((0, n_genes)), np.empty(0)
    for start in range(0, n_rows, size):
        block = values if size >= n_rows and sparse.issparse(values) else values[start : min(start + size, n_rows)]
        block = block.compute() if hasattr(block, "compute") else block
        chosen = _spread_by_size(top := _row_maxima(block), most)
        rows = block.tocsr()[chosen].toarray() if sparse.issparse(block) else block[chosen]
        kept, tops = np.vstack([kept, rows]), np.append(tops, top[chosen])
        if len(tops) > 4 * most or start + size >= n_rows:
            kept, tops = kept[chosen := _spread_by_size(tops, most)], tops[chosen]
    kept[~np.isfinite(kept)] = np.nan
    return kept[(np.abs(kept) > 0).any(axis=1)]


def _row_maxima(block: Any) -> np.ndarray:
    if not sparse.issparse(block):
        return np.fmax.reduce(np.asarray(block), axis=1)
    block, tops = block.tocsr(), np.zeros(block.shape[0])
    filled = np.diff(block.indptr) > 0
    tops[filled] = np.fmax.reduceat(block.data[: block.nnz], block.indptr[:-1][filled])
    return tops


def _spread_by_size(tops: np.ndarray, most: int) -> np.ndarray:
    """Return rows from the least to the greatest, both of those that may be logs and of the others."""
    order = np.argsort(tops, kind="stable")
    parts = (order[kind[order]] for kind in ((tops != 0) & (tops <= LARGEST_LOG), tops > LARGEST_LOG))
    return np.concatenate([*(part[spread_rows(len(part), most)] for part in parts), order[tops[order] == 0][:1]])


def _refuse_rescaled(rows: np.ndarray, positives: list[np.ndarray], least: float, most: float, what: str) -> None:
    """Refuse values that no scale can undo."""
    crowded = _median_tail(positives, FEW_VALUES, np.inf) < SHORT_TAIL or np.median((rows == most).sum(axis=1)) > 2
    stretched = most in (1, 100) and least >= 0 and crowded
    if (stretched and not is_whole(np.concatenate(positives))) or (least < 0 and _is_centred(rows)):
        raise InputError(
            f"The values of {what} look scaled or centred, as z-scores and min-max scores are, and no scale= can "
            "undo that. Give counts, TPM or intensities, or their logs."
        )
    if least < 0 and most > LARGEST_LOG:
        raise InputError(
            f"There are negative values in {what} (down to {least:.3g}) among linear ones. Give the values "
            "from before any batch correction, or set the negative ones to 0 if a background was subtracted."
        )


def _is_centred(rows: np.ndarray) -> bool:
    """Tell centred values, which crowd zero or cancel within each gene, from logs that merely go below zero."""
    known = rows[np.isfinite(rows)]
    if (known < 0).mean() < 0.15:
        return False
    low, middle, high = np.quantile(known, [0.25, 0.5, 0.75])
    cancel = np.abs(np.nansum(rows, axis=0)).sum() < 0.3 * np.abs(known).sum()
    return bool(cancel or (abs(middle) < 1 and high - low < 2))


def _proven_scale(rows: np.ndarray, positives: list[np.ndarray], least: float, most: float, what: str) -> str | None:
    """Return the scale that the values prove, if any, and refuse rows that disagree."""
    verdicts = [_row_scale(row, rows.shape[1]) for row in positives]
    logs = set(verdicts) - {None, "linear"}
    long_tail = _SOME_LOG in logs and any(_tail(row) > 4 * LONG_TAIL for row in positives)
    # One row can have a round total by chance, so most rows must show their base.
    bases = len(logs - {_SOME_LOG}) > 1 and 2 * sum(verdict in _LN_BASE for verdict in verdicts) > len(verdicts)
    if (logs and "linear" in verdicts) or long_tail or bases:
        kinds = "in several bases" if bases else "and others linear"
        raise InputError(f"Some rows of {what} look log-transformed {kinds}. Put them all on one scale.")
    if most > LARGEST_LOG and 2 * sum(verdict in logs for verdict in verdicts) > len(verdicts):
        raise InputError(f"The values of {what} look log-transformed, but some reach {most:.3g}. Use one scale.")
    if most > LARGEST_LOG or (least >= 0 and all(map(is_whole, positives))):
        return "linear"
    # Quantile-normalised rows have one sum in every base, and that proves none of them.
    sums_tell = len(rows) > 2 and not _is_constant(np.nansum(np.power(1.5, rows), axis=1))
    values = np.concatenate(positives)
    for scale in ["log2"] if least < 0 else _possible_logs(values):
        linear = [to_linear(row, scale) for row in positives]
        totals = np.nansum(np.exp2(rows), axis=1) if scale == "log2" else np.array([row.sum() for row in linear])
        if (
            most > 1
            and totals[0] < 2**LARGEST_LOG
            and _is_constant(totals, 1e-3)
            and (sums_tell or _is_round(totals[0]))
        ):
            return scale
        if scale != "log2" and _steps_like_counts(linear):
            return scale
    sums, rounded = np.nansum(rows, axis=1), all(np.allclose(row, row.round(2), rtol=1e-6) for row in positives)
    # Counts from which ambient RNA was taken lie just under whole numbers, most of them under 1.
    corrected = (
        len(values) >= ENOUGH_VALUES and np.median(values) <= 2 and (np.ceil(values) - values < 0.2).mean() > 0.8
    )
    shares = _is_constant(sums, 1e-4) and _is_round(1e4 * sums[0])
    return "linear" if least >= 0 and (shares or corrected or (not rounded and _steps_like_counts(positives))) else None


def _possible_logs(positive: np.ndarray) -> list[str]:
    """Mostly whole values can only be logs in base 2, which takes a count of 1 to 1."""
    return ["log2p1"] if (positive == np.rint(positive)).mean() > 0.5 else list(_LOGS_OF_1P)


def _counts_scale(positive: np.ndarray) -> str | None:
    """Return the scale on which one row's sorted positive values are counts, or in logs counts times a factor."""
    if len(positive) < FEW_VALUES or positive[-1] > LARGEST_LOG:
        return None
    if is_whole(positive):
        return "linear" if positive[-1] > 2 * positive[0] else None
    # A few distinct values can fall on steps by chance.
    steps = [
        scale
        for scale in ("linear", *_possible_logs(positive))
        if _steps_like_counts([to_linear(np.unique(positive), scale)], 5)
    ]
    return steps[0] if len(steps) == 1 and steps != ["linear"] else None


def _row_scale(positive: np.ndarray, n_genes: int) -> str | None:
    """Return what one row's sorted positive values show by themselves: a scale, that they are some log, or None."""
    if len(positive) < FEW_VALUES:
        return None
    top, whole = positive[-max(len(positive) // ENOUGH_VALUES, 1)], (positive == np.rint(positive)).mean()
    if top > LARGEST_LOG:
        return "linear" if top > 5 * LARGEST_LOG or whole == 1 else None
    if found := _counts_scale(positive):
        return found
    # A shallow cell is as flat as a log, but has few of its genes, and small values or the steps of counts.
    deep = len(positive) >= 2000 or (2 * len(positive) > n_genes and positive[len(positive) // 2] > 2)
    if not deep or whole > 0.5 or not 3 < top < 2.5 * positive[int(0.9 * len(positive))]:
        return None
    if _steps_like_counts([positive], 1):
        return None
    logs = np.minimum(positive, LARGEST_LOG)
    return next((scale for scale in _LOGS_OF_1P if _is_round(to_linear(logs, scale).sum())), _SOME_LOG)


def _are_logs_of_counts(positives: list[np.ndarray]) -> bool:
    """Tell supposedly linear rows that repeat their least value as counts do, but lack their steps and their tail."""
    rows = [row for row in positives if len(row) >= FEW_VALUES]
    tied = sum(row[len(row) // 10] == row[0] < row[-1] for row in rows) > len(rows) / 2
    return tied and _median_tail(rows) < SHORT_TAIL and not _steps_like_counts([row / row[0] for row in rows], 1)


def _is_constant(totals: np.ndarray, tolerance: float = 3e-3) -> bool:
    return bool(np.abs(totals - np.median(totals)).max() <= tolerance * np.median(totals))


def _is_round(total: float) -> bool:
    return any(abs(total / usual - 1) < 3e-4 for usual in (1e4, 1e5, 1e6))


def _steps_like_counts(positives: list[np.ndarray], fewest: int = 30) -> bool:
    """Tell whether sorted rows are whole multiples of their smallest values, as counts times any factor are."""
    # Near zero every base gives the same ratios.
    steps = np.concatenate([[], *(row[row > 0.3] / row[0] for row in positives if len(row))])
    steps = steps[(steps > 1.05) & (steps < 20)]
    return len(steps) >= fewest and bool((np.abs(steps - np.rint(steps)) < 0.04).mean() > 0.9)


def _tail(positive: np.ndarray) -> float:
    return float(positive[-1] / positive[int(0.9 * (len(positive) - 1))]) if len(positive) else 1.0


def _median_tail(positives: list[np.ndarray], fewest: int = 1, otherwise: float = 1.0) -> float:
    return float(np.median([_tail(row) for row in positives if len(row) >= fewest] or [otherwise]))


def _check_declared(
    declared: str, found: str | None, positives: list[np.ndarray], least: float, most: float, what: str
) -> None:
    problem, n_values = None, sum(map(len, positives))
    if least < 0 and declared != "log2":
        problem = f"go down to {least:.3g}. Of the scales, only scale='log2' can be negative"
    elif found in _LN_BASE and _LN_BASE[found] != _LN_BASE.get(declared):
        problem = f"are {found!r}. Leave scale='auto'"
    elif declared == "linear":
        if not found and most > 4 and _median_tail(positives, 100, np.inf) < SHORT_TAIL - 1:
            problem = (
                f"look log-transformed, with no long tail and none above {most:.3g}. Pass {_LOG_CHOICES}; "
                "or multiply them by 1,000 if they truly are linear"
            )
    elif most > LARGEST_LOG:
        problem = f"reach {most:.3g}, which no log does. Set scale='linear'"
    elif found == "linear" and n_values >= ENOUGH_VALUES:
        problem = "are whole numbers, as counts are. Set scale='linear'"
    elif not found and least >= 0 and _median_tail(positives) > 2 * LONG_TAIL:
        problem = "have the long tail of linear values. Set scale='linear'"
    elif declared == "log2" and least > 0 and most < 6 and len(positives[0]) >= WHOLE_TRANSCRIPTOME:
        problem = f"stay under {most:.3g}, as logs in base 10 do. Multiply those by 3.322 to get log2"
    if problem:
        raise InputError(f"scale={declared!r} was given, but the values of {what} {problem}.")
