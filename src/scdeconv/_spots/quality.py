"""Which spots and slides to trust, and what to tell the user."""

import numpy as np
import pandas as pd

from scdeconv._messages import listed
from scdeconv._model.spots_parameters import SpotParameters
from scdeconv._result import FAILED, Flag, status

# Every slide has some poor spots. A warning is for more than this share of one.
_USUAL_SHARE = 0.1
_ADVICE = {
    Flag.TOO_FEW_GENES: "have no counts of the fitted genes, so their fractions are NaN. Keep the spots under tissue",
    Flag.FEW_COUNTS: "have fewer than {:.0f} counts of the fitted genes. Use larger bins, or more genes",
    Flag.UNEXPLAINED: "hold RNA that no mixture of these types explains. The reference may lack their cell type",
    Flag.MAY_BE_NORMAL: "seem malignant, but their slide has not gained or lost chromosome arms. They may be normal "
    "cells, or a nearly diploid tumour. If there is no tumour, set malignant=False",
    Flag.NOT_CONVERGED: "did not converge",
}


def fits_reference(summary: dict[str, float], parameters: SpotParameters) -> bool:
    """Tell whether a slide is of the reference's tissue. A tumour's own genes are foreign to any reference."""
    strain = max(
        summary["foreign_genes"] / parameters.most_foreign_genes,
        summary["factor_sd"] / parameters.most_factor_sd,
        summary["background"] / parameters.most_background,
    )
    follows = summary["explained_variation"] >= parameters.least_explained * strain
    return strain <= 1 or follows or summary.get("aneuploidy", 0) != 0


def flag_spots(
    measures: dict[str, np.ndarray], slides: pd.DataFrame, slide_of: np.ndarray, parameters: SpotParameters
) -> np.ndarray:
    """Return what is wrong with each fitted spot, by itself or through its slide."""
    faults = {
        Flag.NOT_CONVERGED: ~measures["converged"],
        Flag.UNEXPLAINED: measures["unexplained"] > parameters.most_unexplained,
        Flag.FEW_COUNTS: measures["n_counts"] < parameters.fewest_counts,
        Flag.WRONG_REFERENCE: ~slides["fits_reference"].to_numpy()[slide_of],
    }
    if "aneuploidy" in slides:
        is_diploid = slides["aneuploidy"].to_numpy()[slide_of] == 0
        faults[Flag.MAY_BE_NORMAL] = is_diploid & (measures["purity"] > parameters.most_unconfirmed_purity)
    return np.sum([int(flag) * has for flag, has in faults.items()], axis=0)


def verdicts(flags: np.ndarray) -> dict[str, np.ndarray | pd.Categorical]:
    """Return the first columns of the table of fits."""
    failed, (codes, distinct) = flags & FAILED > 0, pd.factorize(flags, sort=True)
    words = pd.Categorical.from_codes(codes, [status(int(each)) for each in distinct])
    return {"status": words, "failed": failed, "poor_fit": (flags > 0) & ~failed, "flags": flags}


def describe_trouble(fit: pd.DataFrame, slides: pd.DataFrame, parameters: SpotParameters) -> list[str]:
    """Return a warning for each slide that is in doubt as a whole, and each kind of trouble that is common on one."""
    names, flags, slide_of = slides["slide"].to_numpy(), fit["flags"].to_numpy(), fit["slide"].cat.codes.to_numpy()
    usual, warnings = _USUAL_SHARE * slides["n_spots"].to_numpy(), []

    def name(mask: np.ndarray) -> str:
        return f" ({listed(names[mask], 4)})" if len(names) > 1 else ""

    if (wrong := ~slides["fits_reference"].to_numpy()).any():
        warnings.append(
            f"The slide does not fit the reference{name(wrong)}: its genes are far from these cell types', and do not "
            "vary between spots as theirs would. All its fractions are in doubt. Use a reference of its own tissue"
            f"{'' if 'purity' in fit else '; for a tumour, set malignant=True'}."
        )
    for flag, advice in _ADVICE.items():
        troubled = flags & flag > 0
        if (common := np.bincount(slide_of, troubled) > usual).any():
            trouble = advice.format(parameters.fewest_counts)
            warnings.append(f"{troubled.sum():,} of {len(fit):,} spots{name(common)} {trouble}. sd.get.fit names them.")
    return warnings
