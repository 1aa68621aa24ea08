"""How values were measured, judged by the values themselves: their scale, unit, background and platform."""

from scdeconv._measurement.cells import are_means_per_cell, cells_keep_depth, cells_platform, count_step
from scdeconv._measurement.scale import (
    Scale,
    are_counts,
    check_rows,
    from_linear,
    is_whole,
    resolve_scale,
    spread_rows,
    to_linear,
)
from scdeconv._measurement.table import BulkReader, Measurement, Platform, Unit, is_array, measure, sums_platform
from scdeconv._measurement.thresholds import LARGEST_LOG, MANY_READS, ROWS_INSPECTED, WHOLE_TRANSCRIPTOME
