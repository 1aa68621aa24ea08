"""Tools: from a reference to a signature, from bulk to fractions, and from fractions to findings."""

from scdeconv._stats.agreement import Evaluation
from scdeconv.tl._aggregate_profiles import aggregate_profiles
from scdeconv.tl._build_signature import Preset as Preset
from scdeconv.tl._build_signature import build_signature
from scdeconv.tl._calibrate import calibrate
from scdeconv.tl._cell_type_expression import cell_type_expression
from scdeconv.tl._combine import combine
from scdeconv.tl._compare import compare
from scdeconv.tl._compare_expression import compare_expression
from scdeconv.tl._cross_validate import CrossValidation, cross_validate
from scdeconv.tl._deconvolve import deconvolve
from scdeconv.tl._deconvolve_spots import deconvolve_spots
from scdeconv.tl._evaluate import evaluate
from scdeconv.tl._label_cells import label_cells
from scdeconv.tl._separability import Separability, separability
from scdeconv.tl._survival import survival

__all__ = [
    "CrossValidation",
    "Evaluation",
    "Separability",
    "aggregate_profiles",
    "build_signature",
    "calibrate",
    "cell_type_expression",
    "combine",
    "compare",
    "compare_expression",
    "cross_validate",
    "deconvolve",
    "deconvolve_spots",
    "evaluate",
    "label_cells",
    "separability",
    "survival",
]
