"""What a bulk's values count, decided once for the whole table."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from scdeconv._deconvolve.alignment import SharedGenes
from scdeconv._deconvolve.reader import BulkReader
from scdeconv._genes import GeneMap, collapse, gene_lengths, looks_like_probes
from scdeconv._measurement import are_counts, is_array, spread_rows, sums_platform
from scdeconv._messages import InputError
from scdeconv._model.profiles import best

Unit = Literal["auto", "counts", "umi", "tpm", "fpkm", "array"]

# Reads rise with gene length at a slope of about 0.6 against UMIs, and UMIs at 0.
_READS_SLOPE = 0.2
# A newer chemistry or another composition gives a slope too, but not one this steep.
_CLEAR_SLOPE = 0.7
_N_SAMPLES, _N_GENES, _LEAST_GENES = 9, 2000, 30


class Measurement(NamedTuple):
    """The unit, and the power of gene length that turns it into the reference's. An array's background may be gone."""

    unit: str
    length_power: int
    has_background: bool = False


def measure(
    reader: BulkReader,
    var: pd.DataFrame,
    shared: SharedGenes,
    profiles: np.ndarray,
    platform: str,
    declared: str,
    gene_map: GeneMap | None,
    *,
    unfiltered: bool,
) -> Measurement:
    """Judge the unit by the values, against linear `profiles` over the shared genes, unless it is declared."""
    reference_reads, lengths = int(platform == "counts"), shared.var["bulk_length"].to_numpy()
    if declared == "counts" and not reference_reads and np.isfinite(lengths).mean() <= 0.5:
        raise InputError("unit='counts' needs gene lengths, and most of these genes have none. Give gene_length=.")
    if declared != "auto":
        return Measurement(declared, reference_reads - (declared == "counts"), declared == "array")
    rows = reader.linear(spread_rows(reader.array.shape[0], 2 * _N_SAMPLES))
    rows = rows[((rows > 0).sum(axis=1) > 1) & ~((rows < 0) | np.isinf(rows)).any(axis=1)]
    rows = rows[spread_rows(len(rows), _N_SAMPLES)]
    if not len(rows):
        return Measurement("unknown", 0)
    counted, probes = are_counts(rows), looks_like_probes(var)
    has_background = is_array(rows, unfiltered=unfiltered or probes) or (
        platform == "array" and (probes or not counted) and not (rows == 0).any()
    )
    if probes or has_background:
        return Measurement("array", reference_reads, has_background)
    if not counted and not reference_reads:
        return Measurement("normalised", 0)
    slope = _length_slope(collapse(rows, shared.match.bulk, len(lengths), "sum"), profiles, np.log(lengths))
    unit = "counts" if reference_reads else "unknown"
    if reference_reads and not counted:
        unit = "counts" if slope > -_READS_SLOPE else "normalised"
    elif (away := -slope if reference_reads else slope) > _READS_SLOPE:
        own = gene_lengths(var.drop(columns="length", errors="ignore"), gene_map=gene_map)
        like_reference = sums_platform(np.nan_to_num(rows), own) == ("counts" if reference_reads else "umi")
        if away > _CLEAR_SLOPE or not like_reference:
            unit = "umi" if reference_reads else "counts"
    elif platform == "umi" and abs(slope) < _READS_SLOPE / 2:
        unit = "umi"
    return Measurement(unit, reference_reads - (unit == "counts"))


def _length_slope(samples: np.ndarray, profiles: np.ndarray, log_length: np.ndarray) -> float:
    """Return how steeply a typical sample rises with gene length, in genes that most profiles express."""
    shares = profiles / np.maximum(profiles.sum(axis=1, keepdims=True), 1e-300)
    common = np.sort(shares, axis=0)[len(shares) // 4]
    usable = np.flatnonzero(np.isfinite(log_length) & (common > 0) & np.isfinite(samples).any(axis=0))
    genes = best(common, min(_N_GENES, len(usable) // 2), usable)
    if len(genes) < _LEAST_GENES or not np.ptp(log_length[genes]):
        return np.nan
    # Samples are summed, as shallow ones have too many zeros for logs.
    pooled = np.nanmean(samples[:, genes] / np.maximum(np.nansum(samples, axis=1, keepdims=True), 1e-300), axis=0)
    ratios = pooled / shares[:, genes].mean(axis=0)
    centred, typical = log_length[genes] - log_length[genes].mean(), max(ratios.mean(), 1e-300)
    return float(np.log(np.clip(ratios / typical, 0.05, 20)) @ centred / (centred @ centred))
