"""Plots of what `tl` computed. One of a single panel takes `ax` and returns it; one of several, `fig`."""

from scdeconv.pl._agreement import agreement, bland_altman, cross_tissue, fit
from scdeconv.pl._by_type import by_type, covariate, paired, survival
from scdeconv.pl._cohort import heatmap
from scdeconv.pl._colors import colors_of as colors_of
from scdeconv.pl._colors import type_colors as type_colors
from scdeconv.pl._colors import without_repeats as without_repeats
from scdeconv.pl._comparison import comparison
from scdeconv.pl._comparison import is_interaction as is_interaction
from scdeconv.pl._fractions import fractions
from scdeconv.pl._signature import condition_curve, label_scores, lda, signature, sources
from scdeconv.pl._spots import spots
from scdeconv.pl._volcano import volcano

__all__ = [
    "agreement",
    "bland_altman",
    "by_type",
    "comparison",
    "condition_curve",
    "covariate",
    "cross_tissue",
    "fit",
    "fractions",
    "heatmap",
    "label_scores",
    "lda",
    "paired",
    "signature",
    "sources",
    "spots",
    "survival",
    "volcano",
]
