"""A reference of any kind, read into the draft of a signature."""

from typing import Literal

import numpy as np
import pandas as pd

from scdeconv._matrix import Matrix
from scdeconv._measurement import is_whole, spread_rows
from scdeconv._measurement.references import MOST_REPLICATES, look_like_samples
from scdeconv._messages import logger
from scdeconv._reference.anova import draw_cells
from scdeconv._reference.cells import from_cells
from scdeconv._reference.draft import Draft
from scdeconv._reference.groups import Groups
from scdeconv._reference.samples import from_samples
from scdeconv._reference.summarise import summarise

Kind = Literal["auto", "cells", "samples"]


def judge_kind(matrix: Matrix, groups: Groups) -> Kind:
    """Tell single cells from sorted samples, arrays, sums or means."""
    sizes = (counts := groups.count())[counts > 0]
    if not 2 < sizes.max() <= MOST_REPLICATES:
        return "samples" if sizes.max() <= 2 else "cells"
    stored = matrix.take_stored(np.flatnonzero(groups.used)[spread_rows(sizes.sum())])
    stored.data = np.nan_to_num(stored.data, posinf=0, neginf=0)
    linear, whole = matrix.decoder.decode(stored), is_whole(stored.data)
    return "samples" if look_like_samples(linear, whole=whole, rows_a_type=np.median(sizes)) else "cells"


def make_draft(
    obs: pd.DataFrame,
    matrix: Matrix,
    groups: Groups,
    *,
    kind: Kind,
    statistic: str | None,
    min_cells: int,
    fallback: str | None,
    as_published: bool,
    for_anova: bool,
    n_jobs: int | None,
) -> Draft:
    """Make a profile of all genes for each tissue and type."""
    if kind == "auto" and (kind := judge_kind(matrix, groups)) == "samples":
        logger.info("The rows are few and deep, as samples are. If they are single cells, set kind='cells'.")
    if kind == "samples":
        return from_samples(obs, matrix, groups, statistic, fallback, as_published)
    logger.info(f"Reference: {groups.used.sum():,} cells x {matrix.shape[1]:,} genes, {matrix.describe()}.")
    medians = statistic == "median"
    summary = summarise(obs, matrix, groups, medians=medians, min_cells=min_cells, fallback=fallback, n_jobs=n_jobs)
    return from_cells(summary, statistic or "mean", draw_cells(matrix, groups, summary, n_jobs) if for_anova else [])
