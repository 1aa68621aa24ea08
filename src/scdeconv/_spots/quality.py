"""Which spots to trust, and what to tell the user."""

import numpy as np
import pandas as pd

from scdeconv._messages import listed
from scdeconv._result import FAILED, Flag, status

# With fewer counts of the fitted genes, a fraction's counting error alone can pass 0.1.
_FEWEST_COUNTS = 25
_MOST_UNEXPLAINED = 0.1
# Every slide has some poor spots. A warning is for more than this share of one.
_USUAL_SHARE = 0.1

_ADVICE = {
    Flag.TOO_FEW_GENES: "have no counts of the fitted genes, so their fractions are NaN. Keep the spots under tissue",
    Flag.FEW_COUNTS: f"have fewer than {_FEWEST_COUNTS} counts of the fitted genes. Use larger bins, or more genes",
    Flag.UNEXPLAINED: "hold RNA that no mixture of these types explains. The reference may lack their cell type",
    Flag.NOT_CONVERGED: "did not converge",
}


def judge(quality: pd.DataFrame, fractions: np.ndarray, labels: pd.Index) -> pd.DataFrame:
    """Put each spot's verdict and dominant type before its measures of fit."""
    table = quality.astype({"n_genes": int, "converged": bool, "slide": "category"})
    faults = {
        Flag.NOT_CONVERGED: ~table["converged"],
        Flag.UNEXPLAINED: table["unexplained"] > _MOST_UNEXPLAINED,
        Flag.FEW_COUNTS: table["n_counts"] < _FEWEST_COUNTS,
    }
    flags = np.where(table["n_genes"] == 0, Flag.TOO_FEW_GENES, sum(int(flag) * has for flag, has in faults.items()))
    failed, (distinct, codes) = flags & FAILED > 0, np.unique(flags, return_inverse=True)
    verdicts = {
        "status": pd.Categorical.from_codes(codes, [status(int(each)) for each in distinct]),
        "failed": failed,
        "poor_fit": (flags > 0) & ~failed,
        "flags": flags,
        "dominant_type": pd.Categorical.from_codes(np.where(failed, -1, fractions.argmax(axis=1)), labels),
    }
    table.loc[failed, ["correlation", "unexplained"]] = np.nan
    return pd.DataFrame(verdicts, index=table.index).join(table)


def describe_trouble(fit: pd.DataFrame) -> list[str]:
    """Return a warning for each kind of trouble that is common on some slide."""
    warnings = []
    for flag, advice in _ADVICE.items():
        troubled = fit["flags"] & int(flag) > 0
        shares = troubled.groupby(fit["slide"], observed=True).mean()
        if len(slides := shares.index[shares > _USUAL_SHARE]):
            where = f" (most often on {listed(slides, 4)})" if len(shares) > 1 else ""
            warnings.append(f"{troubled.sum():,} of {len(fit):,} spots{where} {advice}. sd.get.fit names them.")
    return warnings
