"""Which types to test. A fit leaves an absent type a small share, which moves with the rest of the sample."""

from collections.abc import Sequence

import pandas as pd

from scdeconv._messages import InputError, listed, warn

_SELDOM = 0.01  # of the samples
#: A rare type's interval reaches 0 even where it is well measured. It is still tested if its share passes the second
#: of these, or passes the first and is that many times its own low values, which an absent type's seldom does.
_LEFT_TO_ABSENT_TYPES, _CLEAR_RISE = (0.003, 0.015), 10


def find_present(
    shares: pd.DataFrame, is_sure: pd.DataFrame, known: str | Sequence[str], notes: list[str]
) -> tuple[pd.Index, pd.Index]:
    """Return the types to test, and those of them that are not surely present. Both tables are samples x types."""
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
