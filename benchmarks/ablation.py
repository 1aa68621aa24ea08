"""What each part of the default method is worth, and how its constants fare on cohorts that did not choose them.

python -m benchmarks.ablation
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import scdeconv as sd
from benchmarks.cases import CASES, further_cases, show

DEFAULT, PRIORS = sd.Parameters(), sd.Priors()
MOST_SAMPLES, N_DRAWS = 12, 30


def changed(**values):
    return {"parameters": replace(DEFAULT, **values)}


def without_genes(*roles):
    return {"priors": sd.Priors(genes=PRIORS.genes[~PRIORS.genes["role"].isin(roles)])}


WITHOUT = {
    "Nothing": {},
    "The prior on RNA per cell": {"cell_size": "reference"},
    "The reference's totals": changed(content_sd=30),
    "Weights by contrast": changed(contrast_power=0),
    "Weights for each type and its siblings": changed(type_weight=0, sibling_weight=0),
    "The profiles' errors in the weights": changed(n_errors=0, discount=0),
    "CD4 and CD8 gates, and unseen states": without_genes("CD4", "CD8"),
    "Leaving out protocol and variable genes": without_genes("excluded", "variable"),
    "The skew": changed(skew=0),
    "The prior among lineages": changed(concentration=0.1),
    "The prior among siblings": changed(sibling_concentration=0.1),
    "An array's floor": changed(array_floor=0),
    "Foreign RNA": changed(foreign=False),
    "Telling platforms apart": {"platform": "other"},
}
#: Each is drawn from a third to three times its default, or between these ends.
SCALED = "floor type_weight sibling_weight gate_weight discount concentration sibling_concentration unseen_state"
SCALED += " foreign_level foreign_sd tumour_sd content_sd normal_to_tumour degrees_of_freedom array_floor"
RANGES = {"contrast_power": (2, 4), "n_errors": (0.5, 2.5), "skew": (0, 0.25), "usually_explained": (0.7, 1)}


def scores(cases, **options):
    """Return each case's RMSE."""
    return pd.Series({case.name: case.score(case.deconvolve(most=MOST_SAMPLES, **options))[0] for case in cases})


def ablate(panel, further):
    kind = {case.name: case.tissue for case in panel} | {case.name: f"{case.tissue}, further" for case in further}
    return pd.DataFrame(
        {name: scores(panel + further, **options).groupby(kind).mean() for name, options in WITHOUT.items()}
    ).T


def leave_cohorts_out(cases):
    """Score each cohort with the draw of constants that is best on all the other cohorts, of both kinds of tissue."""
    rng, draws = np.random.default_rng(0), []
    for _ in range(N_DRAWS):
        values = {name: getattr(DEFAULT, name) * 3 ** rng.uniform(-1, 1) for name in SCALED.split()}
        draws.append(scores(cases, **changed(**values, **{name: rng.uniform(*ends) for name, ends in RANGES.items()})))
    table = pd.DataFrame(draws).T
    cohort, tissue = (pd.Series({case.name: getattr(case, name) for case in cases}) for name in ("cohort", "tissue"))
    by_cohort = np.log(table).groupby(cohort).mean()
    held_out = pd.Series({name: table.loc[name, by_cohort.drop(own).mean().idxmin()] for name, own in cohort.items()})
    means = {"The defaults": scores(cases), "Chosen without the scored cohort": held_out}
    means = {name: values.groupby(tissue).mean() for name, values in means.items()}
    return pd.DataFrame(means | {"The median draw": table.groupby(tissue).mean().median(axis=1)}).T


if __name__ == "__main__":
    show("Mean RMSE without", ablate(list(CASES.values()), list(further_cases())), 4)
    show("Mean RMSE by the choice of constants", leave_cohorts_out(list(CASES.values())))
