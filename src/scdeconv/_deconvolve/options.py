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
    #: The result's columns. They end with those `added` to the signature's: normal tissue, and then a tumour.
    labels: list[str]
    added: list[str]
    malignant: list[str]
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
