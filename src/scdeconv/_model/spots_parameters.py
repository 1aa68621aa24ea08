"""Every constant of the model of spots, with its reason. Each result stores them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SpotParameters:
    """`python -m benchmarks.spots ablation` shows what the main ones are worth."""

    #: Counts of each gene that a profile is taken to have missed, so that a gene unseen in few cells is not ruled out.
    unseen_counts: float = 0.5
    #: The average profile's share in every profile: RNA leaks between neighbouring cells and spots.
    ambient: float = 0.1
    #: The contrast between types, in nats, at which a gene has half its weight. Flat genes tell more of the platform.
    half_contrast: float = 0.2
    #: The multiple of the average gene's counts that halves a gene's weight. Past it, cells vary more than counts.
    half_abundance: float = 5.0
    #: A gene with one count in this many is common, and more counts do not make it a better choice.
    common_gene: float = 5000.0
    #: Genes fitted. More add time and no accuracy.
    n_genes: int = 1000
    #: Whether a spot may have a background that is even over the genes, as probes and misread barcodes give.
    background: bool = True

    #: The most counts that a spot is worth against the prior, as its cells differ from the reference's means.
    spot_counts: float = 100.0
    #: The counts of the prior, which are spread over the types as the whole slide's are.
    prior_counts: float = 1.0
    #: A type with fewer counts than about this fades, since a spot has few cells.
    sparsity: float = 0.06
    #: A type with less than this share of a spot's counts is absent.
    least_share: float = 0.003
    #: A spot has converged when a step moves no share by this much of its counting error.
    tolerance: float = 0.01
    #: The most types in a spot, or 0 for any number.
    max_types: int = 0
    #: With a limit of 2, the ratios of the second type to the first that make it no cell, and surely a cell.
    least_second_cell: float = 0.08
    sure_second_cell: float = 0.45

    #: A spot with fewer counts of the fitted genes than this draws on its neighbours, and the more the fewer it has.
    shallow_counts: float = 100.0
    n_neighbours: int = 8
    #: It takes this many counts to tell as much as one would if each gene were of one type.
    counts_per_draw: float = 3.0

    #: Spots that a slide is learnt from, or more if they have fewer counts than this in all.
    sampled_spots: int = 250
    sampled_counts: int = 200_000
    #: Copy number takes this many times as many to measure.
    tumour_sample: int = 4
    #: The counts that a whole slide is worth against the prior of the gene factors. Its spots share the reference's
    #: errors, so more of them are not more evidence, and without this limit a slide that lacks types would invent them.
    factor_counts: float = 10_000.0
    #: The same against the reference's profile of each type.
    profile_counts: float = 2000.0
    #: Steps of EM before anything is learnt; then rounds of learning, and the steps in each.
    first_steps: int = 30
    n_rounds: int = 18
    round_steps: int = 4
    #: A type's own profile moves only in the last rounds, when the factors hold all that the types have in common.
    profile_rounds: int = 4
    #: A type's share and its markers' factors make up for each other, so plain EM would need many more rounds.
    momentum: float = 0.7
    #: The variance of the genes' log ratios of slide to reference that is half way from one platform to two.
    half_gap: float = 0.2
    #: The spots that a slide is worth against the prior of RNA per cell, as types differ in density too.
    size_spots: float = 20.0
    #: The prior variance of a type's log RNA per cell.
    size_variance: float = 0.1

    #: What a tumour that the reference lacks is taken to have of any gene, per million, beyond what most types share.
    foreign_level: float = 20.0
    #: Groups of like spots whose copy number is measured, and the level per million below which a gene says little.
    n_regions: int = 8
    copy_number_floor: float = 7.0
    #: The SD between chromosome arms that normal tissue reaches on a slide.
    normal_arm_sd: float = 0.055
    #: A purity above this needs such evidence.
    most_unconfirmed_purity: float = 0.25

    #: A slide is judged by this many genes that vary most between its spots, among this many strong ones.
    n_variable_genes: int = 200
    n_strong_genes: int = 2000
    #: A gene is foreign if the slide has this many times as much of it as the fitted cells would.
    foreign_fold: float = 5.0
    #: What another platform can account for: the share of those genes that are foreign, the SD of the log factors, and
    #: the background's share of the counts.
    most_foreign_genes: float = 0.3
    most_factor_sd: float = 1.1
    most_background: float = 0.5
    #: A slide past one of those fits only if this share of its variation is explained, or more if it is far past.
    least_explained: float = 0.18
    #: With fewer counts of the fitted genes, a fraction's counting error alone can pass 0.1.
    fewest_counts: float = 25.0
    #: A count is unexplained as far as it is above this many times its fitted value, plus a margin for chance.
    unexplained_fold: float = 3.0
    unexplained_margin: float = 3.0
    most_unexplained: float = 0.1
