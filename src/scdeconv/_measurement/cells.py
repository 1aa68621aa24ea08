"""What single cells, or their means, were counted in, and whether their totals still tell RNA per cell."""

import numpy as np
from scipy import sparse

from scdeconv._measurement.scale import spread_rows
from scdeconv._measurement.table import Platform
from scdeconv._measurement.thresholds import (
    FEW_ROWS,
    FEW_VALUES,
    MANY_READS,
    MOST_UMIS,
    PILOT_SAMPLES,
    WHOLE_TRANSCRIPTOME,
)


def count_step(row: np.ndarray) -> float:
    """Return what one count adds to a row of counts times a factor, such as a mean over cells; or 0 if it is none."""
    gaps = np.diff(np.unique(row)[1:22])  # the least value may be a floor
    if len(gaps) < 10:
        return 0.0
    steps = np.rint(gaps / gaps.min())
    step = gaps.sum() / steps.sum()
    return float(step) if np.abs(gaps / step - steps).max() < 0.15 else 0.0


def are_means_per_cell(linear: np.ndarray) -> bool:
    """Tell whether rows that are not whole are mean UMIs of cells, whose totals are then RNA per cell.

    Normalised rows have about one total, and libraries have far larger ones.
    """
    totals = linear.sum(axis=1)
    if not 50 < np.median(totals) < min(MOST_UMIS, 15 * linear.shape[1]) or totals.max() < 1.2 * totals.min():
        return False
    steps = [count_step(row) for row in linear[spread_rows(len(linear), PILOT_SAMPLES)]]
    return linear.shape[1] >= WHOLE_TRANSCRIPTOME or 0 < float(np.median(steps)) < 0.2


def cells_platform(counts: sparse.csr_matrix) -> Platform:
    """Tell cells' UMIs from reads: a rare gene is one molecule where it is found, which is one UMI but many reads."""
    n_cells = np.bincount(counts.indices, counts.data > 0, counts.shape[1])
    rare = (n_cells > 0) & (n_cells <= 0.1 * counts.shape[0])
    if rare.sum() < FEW_VALUES:
        return "umi"
    rows = counts[:, rare]
    found = np.diff(rows.indptr)
    return "counts" if np.median((rows @ np.ones(rare.sum()))[found > 0] / found[found > 0]) > 3 else "umi"


def cells_keep_depth(cells: sparse.csr_matrix) -> bool:
    """Tell whether cells' linear values are counts, perhaps corrected, and were not normalised to one total."""
    totals, detected = cells @ np.ones(cells.shape[1]), np.diff(cells.indptr)
    totals, detected = np.log10(totals[totals > 0]), np.log10(detected[totals > 0])
    whole = not cells.nnz or (cells.data == np.rint(cells.data)).mean() > 0.8
    if len(totals) < FEW_ROWS:
        return bool(whole)
    low, middle, high = np.quantile(totals, [0.25, 0.5, 0.75])
    if whole:  # unless they were scaled to a round total, and then rounded
        return not (high - low < 0.13 and middle > 3.5 and abs(middle - round(middle)) < 0.1)
    if np.median(cells.data) > MANY_READS or high - low < 0.08 or not np.ptp(detected):
        return False
    return bool(np.corrcoef(totals, detected)[0, 1] > 0.5 and totals.std() > detected.std() / 2)  # deep cells see more
