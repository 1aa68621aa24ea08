"""The default method's adjustable constants, with their reasons. docs/method.md has their equations."""

from dataclasses import dataclass, fields
from math import isfinite

from scdeconv._messages import InputError

_POSITIVE = (
    "floor",
    "own_floor",
    "n_genes",
    "degrees_of_freedom",
    "cd4_to_cd8",
    "information",
    "sorted_rest",
    "usually_explained",
)
_POSITIVE_KINDS = ("concentration", "usual_variance", "own_variance", "offset")


@dataclass(frozen=True)
class Parameters:
    """The constants of the default method. Each result stores those that it was fitted with.

    Levels are in counts per million, and standard deviations are of natural logs.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.Parameters(n_genes=500).n_genes  # for sd.tl.deconvolve(..., parameters=...)
    500
    """

    #: Below this level, leakage and annotation differ more between protocols than cell types do.
    floor: float = 7.0
    #: An array's signal is compressed until it is many times the background, so this many are added to the floor.
    array_floor: float = 12.0
    #: The most genes that are fitted. The rest would add time and next to no weight.
    n_genes: int = 2000
    #: A gene's weight grows as its log contrast to this power: small contrasts do not carry over between platforms.
    contrast_power: float = 3.0
    #: A contrast counts only beyond this many standard errors of the profiles.
    n_errors: float = 1.3
    #: The weight of each type's contrast to the median type, against 1 for the range over all types.
    type_weight: float = 0.3
    #: The same for its contrast to the next highest type, which tells siblings apart.
    sibling_weight: float = 0.115
    #: The added weight of each CD4 and CD8 gene. Other differences between kinds of T cell are states.
    gate_weight: float = 0.006
    #: Counts taken off a profile where it stands out, since genes are chosen where chance ran high.
    discount: float = 0.5
    #: Nuclei hold introns, so against them a gene counts half if its span is this many SDs from the usual.
    nuclear_span: float = 1.25

    #: The Box-Cox power of the errors. A marker is more often lost in another experiment than gained.
    skew: float = 0.125
    #: Student's t needs only to disarm the few genes that are wholly foreign.
    degrees_of_freedom: float = 50.0
    #: The variance of a gene's log between two platforms. The prior fades where a sample has less.
    usual_variance: float = 0.3
    #: The pseudo-counts of the prior that are shared among the lineages; and those among each lineage's states.
    concentration: float = 14.0
    sibling_concentration: float = 8.0
    #: The same where a reference states its states' usual shares, which are a better guess than even ones.
    stated_concentration: float = 10.0
    #: A sample with less than this outside one lineage was probably sorted, so the prior within that lineage fades.
    sorted_rest: float = 0.25
    #: Most people have about two CD4 T cells for each CD8 one.
    cd4_to_cd8: float = 2.0
    #: A label with fewer cells than about this yields to a like one with more.
    few_cells: float = 28.0
    #: The prior weight of a T cell state under the other gate (naive CD8, say), against one that was seen.
    unseen_state: float = 0.1
    #: What a foreign cell has of any gene, beyond what most of the reference's types share.
    foreign_level: float = 20.0
    #: The SD by gene of foreign RNA around its profile.
    foreign_sd: float = 1.0
    #: The same for a tumour, which has the reference's tumours or normal cells to go by.
    tumour_sd: float = 0.5
    #: Whether to fit foreign RNA, so that it is not taken for the type with the fewest markers.
    foreign: bool = True

    #: On the reference's own platform, weak genes and small contrasts carry over, and only donors differ. These then
    #: stand in for `floor`, `contrast_power` and `usual_variance`, and no unseen state or foreign RNA is fitted.
    own_floor: float = 1.0
    own_contrast_power: float = 2.0
    own_variance: float = 0.055
    #: How far a reference's UMIs per cell are from RNA per cell, as another platform sees it.
    content_sd: float = 0.35

    #: The share of a sample that a complete reference explains on another platform, where some markers are lost.
    usually_explained: float = 0.95
    #: A tumour claims normal cells of its lineage up to about this many times its own RNA, since it resembles them.
    normal_to_tumour: float = 4.0

    #: The weights of the genes understate what they tell together. Their information is multiplied by this.
    information: float = 9.0
    #: The SD of an error that all the markers of a type share on another platform, which no residual can show: for a
    #: leukocyte, and for a cell of solid tissue, which changes more with its site and with dissociation.
    shared_error: float = 0.15
    tissue_error: float = 0.4
    #: The same for a type that has none of its markers in the bulk.
    marker_error: float = 0.4
    #: The part of a profile's own variance that its markers share, as they come from the same cells or studies.
    shared_profile_variance: float = 0.5
    #: The SD of what two states that are wholly alike lose to each other, as a share of their sum.
    exchange: float = 0.095
    #: The SD of what a state gains from, or loses to, all others, over the root of its share.
    spillover: float = 0.102
    #: The SD of the share that the prior spreads over all states, as it never lets one be 0.
    smear: float = 0.015
    #: Intervals are normal in the logit of the fractions plus this much, so that those of rare types can reach 0.
    interval_offset: float = 0.5

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            is_positive = name in _POSITIVE or name.endswith(_POSITIVE_KINDS)
            if not isfinite(value) or (value < 0 and name != "skew") or (value == 0 and is_positive):
                raise InputError(f"The parameter {name} is {value!r}. It must be {'>' if is_positive else '>='} 0.")
        if not -0.5 <= self.skew <= 0.3:
            raise InputError(f"The parameter skew is {self.skew!r}. Keep it between -0.5 and 0.3.")
