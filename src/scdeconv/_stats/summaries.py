"""The tables of comparisons, and what they say about their samples."""

import numpy as np
import pandas as pd

from scdeconv._messages import logger, warn
from scdeconv._stats.design import Coefficient, Design
from scdeconv._stats.log_ratios import DETECTION_LIMIT

_UNEVEN = 0.05  # a p-value


def describe_shares(shares: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Return the names, means and counts, indexed by the tested coefficient's number and the type."""
    tables, n_donors = [], (shares.groupby(design.donors).count() > 0).sum()
    for each in design.tested:
        own, theirs = (shares[side] for side in each.sides) if each.sides else (shares[:0], shares[:0])
        table = {
            "cell_type": shares.columns,
            "term": each.term,
            "group": each.group,
            "reference": each.reference,
            "mean": own.mean(),
            "mean_reference": theirs.mean(),
            "n_zero": ((pd.concat([own, theirs]) if each.sides else shares) < DETECTION_LIMIT).sum(),
            "n_samples": shares.count(),
            "n_donors": n_donors,
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(dict(enumerate(tables)))


def check_poor_fits(poor: np.ndarray, design: Design) -> np.ndarray:
    """Return, for each tested coefficient, the p-value that poor fits are unrelated to it. Say so where they are."""
    if not poor.any():
        return np.full(len(design.tested), np.nan)
    design.notes.append(f"{poor.sum():,} of the {len(poor):,} samples used are poor fits.")
    p_values = []
    for each in design.tested:
        p_value, where = _relate(poor, each, design)
        p_values.append(p_value)
        if p_value < _UNEVEN:
            message = f"The poor fits follow {each.term!r}{where}, so a difference may be one of fit and not of cells."
            warn(f"{message} See sd.get.fit(bulk).")
            design.notes.append(message)
        elif where:
            design.notes.append(f"Poor fits by {each.term!r}{where}.")
    return np.array(p_values)


def _relate(poor: np.ndarray, coefficient: Coefficient, design: Design) -> tuple[float, str]:
    """Test two groups exactly, and any other term by its correlation with the flag, given the other terms."""
    from scipy.stats import fisher_exact, pearsonr

    if coefficient.sides:
        (own, n_own), (theirs, n_theirs) = ((poor[side].sum(), side.sum()) for side in coefficient.sides)
        where = f" ({own} of {n_own} in {coefficient.group!r}, {theirs} of {n_theirs} in {coefficient.reference!r})"
        return fisher_exact([[own, n_own - own], [theirs, n_theirs - theirs]]).pvalue, where
    others = np.delete(design.matrix, coefficient.position, axis=1)
    pair = np.column_stack([poor, design.matrix[:, coefficient.position]])
    pair -= others @ np.linalg.lstsq(others, pair)[0]
    return 1.0 if (pair.std(axis=0) < 1e-8).any() else pearsonr(*pair.T).pvalue, ""


def annotate(table: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Log the design's notes, and keep them with the table."""
    for note in design.notes:
        logger.info(note)
    table.attrs = {"formula": design.formula, "donor_key": design.donor_key, "notes": list(design.notes)}
    return table
