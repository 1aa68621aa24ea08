"""Every threshold by which values are judged, with its reason."""

from scdeconv._model.profiles import WHOLE_TRANSCRIPTOME as WHOLE_TRANSCRIPTOME

# How much is looked at.
#: The most rows that show the scale, and the fewest, however many genes there are.
ROWS_INSPECTED, FEW_ROWS = 128, 16
#: The samples that show a table's unit, background and platform. An odd number cannot tie.
PILOT_SAMPLES = 9
#: A row needs the first number of values to show steps or a tail, and the second to show its quantiles.
FEW_VALUES, ENOUGH_VALUES = 50, 200

# The scale.
#: 2 to this power is past any count or intensity.
LARGEST_LOG = 32
#: A tail is the maximum over the 90th percentile: 2 to 4 for real logs, and 10 to 1,000 for real linear values.
SHORT_TAIL, LONG_TAIL = 5, 9
#: A whole transcriptome's maximum is 50 or more times its gene of this rank, and about 8 times in ln(1 + TPM / 100).
PEAK_RANK, LEAST_PEAK = 1000, 15

# An array's background.
#: Its silent probes are at least this share of the mean. The least values of sequencing are far lower.
LEAST_BACKGROUND = 0.012
#: No tissue expresses the markers of all lineages, so a table with this share of them still has its silent genes.
UNFILTERED_MARKERS = 0.7
#: So has one with this many genes, which is more than any tissue expresses.
UNFILTERED_GENES = 18_000

#: An array's intensity rises more slowly than its gene's RNA. This power of it is nearer to being in proportion.
ARRAY_POWER = 1.1

# The platform. Its evidence is the SD of the logs of evenly expressed genes around their fit, beyond counting noise.
#: That is taken over so many genes, with levels under so many per million, or so many times an array's
#: background, damped.
SCATTER_GENES, SCATTER_FLOOR, SCATTER_BACKGROUNDS = 300, 7.0, 12.0
#: With less than this many well measured genes' worth the counting noise is not taken off.
LEAST_SCATTER_GENES = 5
#: It is 0.05 to 0.35 within one experiment, and 0.42 to 0.7 between two.
OTHER_PLATFORM = 0.38
#: Under the first, a table is the reference's own profiles, mixed in a computer. Under the second, it may be its
#: samples mixed so. Real cells have their sizes, even on one platform.
EXACT_MIXTURES, COMPUTED_MIXTURES = 0.03, 0.12

# The unit.
#: Against UMIs, reads rise with log gene length at a slope of about 0.6, and other UMIs at 0.
READS_SLOPE = 0.2
#: Values that are not whole need this slope to be reads per million, as a brain's TPM have the first.
SCALED_READS_SLOPE = 0.4
#: A newer chemistry or another composition gives a slope too, but not one this steep.
CLEAR_SLOPE = 0.7
#: The slope is taken over the strongest genes that most types express: at most and at least this many.
SLOPE_GENES, LEAST_SLOPE_GENES = 2000, 30
#: Bases, weighted by the root of expression: mostly under 2,400 in whole cells' UMIs, and over 2,600 in reads.
TYPICAL_LENGTH = 2500
#: The median count of a detected gene is 1 to 4 in a cell's UMIs, and above this in a deep cell of reads.
MANY_READS = 10
#: A typical cell has fewer UMIs than this, and a library more.
MOST_UMIS = 50_000
