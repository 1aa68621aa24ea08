"""How a bulk table was measured. That is one fact for the whole table, and it is decided once."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._genes import GeneMap, collapse, gene_lengths, looks_like_probes
from scdeconv._measurement.scale import are_counts, is_whole, resolve_scale, spread_rows, to_linear
from scdeconv._measurement.thresholds import (
    CLEAR_SLOPE,
    ENOUGH_VALUES,
    LEAST_BACKGROUND,
    LEAST_SLOPE_GENES,
    PILOT_SAMPLES,
    READS_SLOPE,
    SLOPE_GENES,
    TYPICAL_LENGTH,
    UNFILTERED_GENES,
    UNFILTERED_MARKERS,
    WHOLE_TRANSCRIPTOME,
)
from scdeconv._messages import InputError, listed
from scdeconv._model.profiles import best

Platform = Literal["umi", "counts", "tpm", "fpkm", "array", "unknown"]
Unit = Literal["auto", "counts", "umi", "tpm", "fpkm", "array"]


class Measurement(NamedTuple):
    """What a table's values are."""

    scale: str
    unit: str
    #: The power of gene length that turns the values into the reference's unit.
    length_power: int
    #: Whether silent genes have a level above 0. An array's may have been taken off.
    has_background: bool


class Yardstick(NamedTuple):
    """The reference that a table is measured against, over the genes that the two share."""

    #: Linear states x shared genes, and what they were counted in.
    profiles: np.ndarray
    platform: str
    #: Which shared gene each of the bulk's is, or -1; and the shared genes' lengths.
    positions: np.ndarray
    lengths: np.ndarray
    #: The share of all lineages' markers that the bulk has.
    marker_share: float


@dataclass(frozen=True)
class BulkReader:
    """Reads samples on the linear scale."""

    array: Any
    scale: str

    @classmethod
    def open(cls, bulk: AnnData, layer: str | None, scale: str) -> "BulkReader":
        """Find the values and judge their scale."""
        if layer is not None and layer not in bulk.layers:
            layers = listed(name for name in bulk.layers if name)
            raise InputError(f"The bulk has no layer {layer!r}. Set layer= to one of {layers}, or leave it out.")
        array = bulk.X if layer is None else bulk.layers[layer]
        if array is None or not bulk.n_obs or not bulk.n_vars:
            raise InputError(f"The bulk holds no values ({bulk.n_obs} samples x {bulk.n_vars} genes). Check its X.")
        array = array.tocsr() if sparse.issparse(array) else array
        return cls(array, resolve_scale(array, scale, what="the bulk", log1p=bulk.uns.get("log1p")))

    @classmethod
    def reopen(cls, bulk: AnnData, layer: str | None, scale: str) -> "BulkReader":
        """Find values that were on `scale`. They may since have been transformed in place, as scanpy does."""
        try:
            return cls.open(bulk, layer, "auto" if scale == "linear" and "log1p" in bulk.uns else scale)
        except InputError:
            try:
                return cls.open(bulk, layer, "auto")
            except InputError as error:
                raise InputError(
                    f"The bulk's values were {scale} when it was deconvolved, and have changed since. Run "
                    "sd.tl.deconvolve again, or keep the counts in a layer and name it as layer= there."
                ) from error

    def stored(self, rows: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Read ascending rows as they are stored, as a new array of float64."""
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        blocks = []
        for run in runs:
            block = self.array[int(run[0]) : int(run[-1]) + 1]
            block = block.compute() if hasattr(block, "compute") else block
            block = block.toarray() if sparse.issparse(block) else np.asarray(block)
            blocks.append(block if columns is None else block[:, columns])
        return np.concatenate(blocks, dtype=np.float64).astype(np.float64, order="C", copy=False)

    def linear(self, rows: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Read ascending rows. Negative values stay, for the caller to refuse."""
        values = self.stored(rows, columns)
        if self.scale == "linear":
            return values
        with np.errstate(over="ignore"):
            linear = to_linear(values, self.scale)
        return linear if self.scale == "log2" else np.where(values < 0, values, linear)


def measure(
    reader: BulkReader, var: pd.DataFrame, reference: Yardstick, *, unit: str, gene_map: GeneMap | None
) -> Measurement:
    """Judge a table by a few of its samples, except in what the user has declared."""
    has_background = unit == "array"
    if unit == "auto":
        pilot = _pilot(reader)
        unit, has_background = _judge_unit(pilot, var, reference, gene_map) if len(pilot) else ("unknown", False)
    elif unit == "counts" and reference.platform != "counts" and np.isfinite(reference.lengths).mean() <= 0.5:
        raise InputError("unit='counts' needs gene lengths, and most of these genes have none. Give gene_length=.")
    return Measurement(reader.scale, unit, (reference.platform == "counts") - (unit == "counts"), has_background)


def is_array(linear: np.ndarray, *, unfiltered: bool = True) -> bool:
    """Tell whether linear rows x genes have an array's additive background, whatever their unit.

    Silent genes then crowd just above a level that is not small beside the mean. Zeros or a small floor are none.
    Sequencing that was cut to its expressed genes looks much the same, so unless the genes are known to be
    `unfiltered`, the crowd must be tight.
    """
    votes = []
    for row in linear[spread_rows(len(linear), PILOT_SAMPLES)]:
        if len(row := row[np.isfinite(row)]) >= ENOUGH_VALUES and row.any():
            lowest, low, lower, upper, highest = np.quantile(np.sort(row), [0.01, 0.05, 0.25, 0.75, 0.99])
            # A floor that was put in place of zeros is exact and at most 2. Some arrays have one too, but higher.
            background = lowest > LEAST_BACKGROUND * row.mean() and (low > lowest or lowest > 2)
            tight = lower < 1.5 * lowest and highest > 10 * lower and not is_whole(row)
            votes.append(
                background and (unfiltered or tight) and lower / lowest < (highest / max(upper, lowest)) ** 0.7
            )
    return 2 * sum(votes) > len(votes)


def sums_platform(counts: np.ndarray, lengths: np.ndarray) -> Platform:
    """Tell libraries of reads from sums of UMIs: reads come from longer genes, as a long transcript gives more."""
    known = np.isfinite(lengths)
    if known.sum() < WHOLE_TRANSCRIPTOME:
        return "unknown"
    weights = np.sqrt(counts[spread_rows(len(counts), PILOT_SAMPLES)][:, known])
    typical = np.exp(np.median(weights @ np.log(lengths[known]) / np.maximum(weights.sum(axis=1), 1e-300)))
    return "counts" if typical > TYPICAL_LENGTH else "umi"


def _pilot(reader: BulkReader) -> np.ndarray:
    """Return a few linear samples that are evenly spread, and neither empty nor invalid."""
    rows = reader.linear(spread_rows(reader.array.shape[0], 2 * PILOT_SAMPLES))
    rows = rows[((rows > 0).sum(axis=1) > 1) & ~((rows < 0) | np.isinf(rows)).any(axis=1)]
    return rows[spread_rows(len(rows), PILOT_SAMPLES)]


def _judge_unit(
    pilot: np.ndarray, var: pd.DataFrame, reference: Yardstick, gene_map: GeneMap | None
) -> tuple[str, bool]:
    """Return the unit, and whether the values have a background."""
    counted, probes, of_reads = are_counts(pilot), looks_like_probes(var), reference.platform == "counts"
    unfiltered = probes or reference.marker_share > UNFILTERED_MARKERS or len(var) > UNFILTERED_GENES
    has_background = is_array(pilot, unfiltered=unfiltered) or (
        reference.platform == "array" and (probes or not counted) and not (pilot == 0).any()
    )
    if probes or has_background:
        return "array", has_background
    if not counted and not of_reads:
        return "normalised", False
    shared = collapse(pilot, reference.positions, len(reference.lengths), "sum")
    slope = _length_slope(shared, reference.profiles, np.log(reference.lengths))
    if not counted:
        return "counts" if slope > -READS_SLOPE else "normalised", False
    own_unit, other_unit, away = ("counts", "umi", -slope) if of_reads else ("umi", "counts", slope)
    if away > READS_SLOPE:
        lengths = gene_lengths(var.drop(columns="length", errors="ignore"), gene_map=gene_map)
        if away > CLEAR_SLOPE or sums_platform(np.nan_to_num(pilot), lengths) != own_unit:
            return other_unit, False
    return own_unit if of_reads or (reference.platform == "umi" and abs(slope) < READS_SLOPE / 2) else "unknown", False


def _length_slope(samples: np.ndarray, profiles: np.ndarray, log_length: np.ndarray) -> float:
    """Return how steeply a typical sample rises with gene length, in genes that most profiles express."""
    shares = profiles / np.maximum(profiles.sum(axis=1, keepdims=True), 1e-300)
    common = np.sort(shares, axis=0)[len(shares) // 4]
    usable = np.flatnonzero(np.isfinite(log_length) & (common > 0) & np.isfinite(samples).any(axis=0))
    genes = best(common, min(SLOPE_GENES, len(usable) // 2), usable)
    if len(genes) < LEAST_SLOPE_GENES or not np.ptp(log_length[genes]):
        return np.nan
    # Samples are summed, as shallow ones have too many zeros for logs.
    pooled = np.nanmean(samples[:, genes] / np.maximum(np.nansum(samples, axis=1, keepdims=True), 1e-300), axis=0)
    ratios = pooled / shares[:, genes].mean(axis=0)
    centred, typical = log_length[genes] - log_length[genes].mean(), max(ratios.mean(), 1e-300)
    return float(np.log(np.clip(ratios / typical, 0.05, 20)) @ centred / (centred @ centred))
