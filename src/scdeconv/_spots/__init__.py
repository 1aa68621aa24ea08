"""From a matrix of spots to a stored result, one slide at a time."""

from scdeconv._spots.arguments import check_target, choose_parameters, known_sizes, type_labels
from scdeconv._spots.components import align_components
from scdeconv._spots.libraries import on_tissue, read_positions, split_slides
from scdeconv._spots.quality import describe_trouble
from scdeconv._spots.result import describe_run, join_slides, store
from scdeconv._spots.slide import fit_slide
from scdeconv._spots.tumour import mark_tumour

__all__ = [
    "align_components",
    "check_target",
    "choose_parameters",
    "describe_run",
    "describe_trouble",
    "fit_slide",
    "join_slides",
    "known_sizes",
    "mark_tumour",
    "on_tissue",
    "read_positions",
    "split_slides",
    "store",
    "type_labels",
]
