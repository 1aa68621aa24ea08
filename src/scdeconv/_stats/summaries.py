"""What the tests say about their samples and types: which types may be absent, and where the poor fits are."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._stats.design import Coefficient, Design
from scdeconv._stats.log_ratios import DETECTION_LIMIT

_UNEVEN = 0.05  # a p-value
_SELDOM = 0.01  # of the samples
#: A rare type's interval reaches 0 even where it is well measured. It is still tested if its share passes the second
#: of these, or passes the first and is that many times its own low values, which an absent type's seldom does.
_LEFT_TO_ABSENT_TYPES, _CLEAR_RISE = (0.003, 0.015), 10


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


def find_present(
    shares: pd.DataFrame, is_sure: pd.DataFrame, known: str | Sequence[str], notes: list[str]
) -> tuple[pd.Index, pd.Index]:
    """Return the types to test, and those of them that are not surely present. Both tables are samples x types.

    A fit leaves an absent type a small share, which moves with the rest of the sample.
    """
    known = [known] if isinstance(known, str) else [str(label) for label in known]
    if strangers := [label for label in known if label not in shares]:
        raise InputError(f"present= names {listed(strangers)}, which the fractions lack: {listed(shares, 40)}.")
    is_likely = is_sure | (shares >= (_CLEAR_RISE * shares.quantile(0.1)).clip(*_LEFT_TO_ABSENT_TYPES))
    types, fewest = shares.columns, max(2, _SELDOM * len(shares))
    sure, likely = ((table.sum() >= fewest) | types.isin(known) for table in (is_sure, is_likely))
    if not likely.all():
        notes.append(
            f"Not tested, as they may be absent throughout: {listed(types[~likely], 40)}. Sum them with similar types "
            "in groups=, or name those that you know to be there as present=."
        )
    return types[likely], types[likely & ~sure]


def check_hits(table: pd.DataFrame, doubtful: pd.Index, notes: list[str]) -> None:
    """Warn of hits in types that are not surely present."""
    if len(hits := doubtful.intersection(table.loc[table["fdr"] < 0.05, "cell_type"])):
        notes.append(
            f"The fit cannot rule out that these hits are of absent types, whose shares follow a similar type's: "
            f"{listed(hits, 40)}. Check their markers. If you know them to be there, name them as present=."
        )
        warn(notes[-1])
