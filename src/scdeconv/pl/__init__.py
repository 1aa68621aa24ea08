"""Plots of what `tl` computed. Each takes `ax` and returns the Axes."""

from scdeconv.pl._agreement import agreement, bland_altman
from scdeconv.pl._comparison import comparison
from scdeconv.pl._condition_curve import condition_curve
from scdeconv.pl._cross_tissue import cross_tissue
from scdeconv.pl._fit import fit
from scdeconv.pl._fractions import fractions
from scdeconv.pl._label_scores import label_scores
from scdeconv.pl._lda import lda
from scdeconv.pl._signature import signature
from scdeconv.pl._sources import sources

__all__ = [
    "agreement",
    "bland_altman",
    "comparison",
    "condition_curve",
    "cross_tissue",
    "fit",
    "fractions",
    "label_scores",
    "lda",
    "signature",
    "sources",
]
