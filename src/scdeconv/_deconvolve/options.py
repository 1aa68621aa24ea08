"""What the user chose, with the defaults filled in."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scdeconv._model.parameters import Parameters
from scdeconv._priors import Priors


@dataclass(frozen=True)
class Options:
    """The arguments of `tl.deconvolve` that its steps need."""

    method: str
    #: The result's columns. They end with the tumour, where that is added to a reference that has none.
    labels: list[str]
    malignant: list[str]
    adds_malignant: bool
    #: A mask of the bulk's samples that are known to hold no tumour, if any is.
    normal: np.ndarray | None
    unknown: bool
    #: A size for each type; or "auto", "reference", or "counted" for counts per cell as they are.
    cell_size: str | pd.Series
    quantile_map: bool
    permutations: int
    seed: int
    priors: Priors
    parameters: Parameters
    n_jobs: int | None
