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
    ARRAY_POWER,
    CLEAR_SLOPE,
    ENOUGH_VALUES,
    EXACT_MIXTURES,
    LEAST_BACKGROUND,
    LEAST_SCATTER_GENES,
    LEAST_SLOPE_GENES,
    OTHER_PLATFORM,
    PILOT_SAMPLES,
    READS_SLOPE,
    SCALED_READS_SLOPE,
    SCATTER_BACKGROUNDS,
    SCATTER_FLOOR,
    SCATTER_GENES,
    SLOPE_GENES,
    TYPICAL_LENGTH,
    UNFILTERED_GENES,
    UNFILTERED_MARKERS,
    WHOLE_TRANSCRIPTOME,
)
from scdeconv._messages import InputError, listed
from scdeconv._model.profiles import background, best, even_genes, normalise_profiles, one_count, per_million

Platform = Literal["umi", "counts", "tpm", "fpkm", "array", "unknown"]
PlatformChoice = Literal["auto", "same", "other"]
Unit = Literal["auto", "counts", "umi", "tpm", "fpkm", "array"]


class Measurement(NamedTuple):
    """What a table's values are."""

    scale: str
    unit: str
    #: The power of gene length that turns the values into the reference's unit.
    length_power: int
    #: Whether silent genes have a level above 0. An array's may have been taken off.
    has_background: bool
    #: The power that an array's intensities are raised to, in the table and in the reference.
    array_power: float
    #: "same" if the table was measured as the reference was, or else "other"; and the evidence for that, or NaN.
    platform: str
    scatter: float


class Yardstick(NamedTuple):
    """The reference that a table is measured against, over the genes that the two share."""

    #: Linear states x shared genes, and what they were counted in.
    profiles: np.ndarray
    platform: str
    #: The profiles' standard errors, each state's type, and a mask of the genes that can be compared.
    errors: np.ndarray
    type_of: np.ndarray
    fitted: np.ndarray
    #: Which shared gene each of the bulk's is, or -1; and the shared genes, with their `bulk_length`.
    positions: np.ndarray
    var: pd.DataFrame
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
        """Read ascending rows. Negative values stay, for the caller to refuse, unless they are a dented 0."""
        values = self.stored(rows, columns)
        if self.scale == "linear":
            if np.fmin.reduce(values, axis=None, initial=0) < 0:
                values[(values < 0) & (values >= -1)] = 0
            return values
        with np.errstate(over="ignore"):
            linear = to_linear(values, self.scale)
        return linear if self.scale == "log2" else np.where(values < 0, values, linear)


def measure(
    reader: BulkReader, var: pd.DataFrame, reference: Yardstick, *, unit: str, platform: str, gene_map: GeneMap | None
) -> Measurement:
    """Judge a table by a few of its samples, except in what the user has declared."""
    pilot, has_background = _pilot(reader), unit == "array"
    if unit == "auto":
        unit, has_background = _judge_unit(pilot, var, reference, gene_map) if len(pilot) else ("unknown", False)
    elif (
        unit == "counts" and reference.platform != "counts" and np.isfinite(reference.var["bulk_length"]).mean() <= 0.5
    ):
        raise InputError("unit='counts' needs gene lengths, and most of these genes have none. Give gene_length=.")
    length_power = (reference.platform == "counts") - (unit == "counts")
    scatter = _scatter(pilot, reference, length_power, has_background=has_background)
    if platform == "auto":
        platform = "same" if scatter <= OTHER_PLATFORM else "other"
    array_power = ARRAY_POWER if scatter > EXACT_MIXTURES else 1.0
    return Measurement(reader.scale, unit, length_power, has_background, array_power, platform, scatter)


def relative_lengths(var: pd.DataFrame) -> np.ndarray:
    """Return what the reads of each gene grow by, with 1 for a gene of unknown length."""
    known = np.isfinite(lengths := var["bulk_length"].to_numpy())
    return np.where(known, lengths / np.median(lengths[known]), 1) if known.any() else np.ones(len(lengths))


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
    shared = collapse(pilot, reference.positions, len(reference.var), "sum")
    slope = _length_slope(shared, reference.profiles, np.log(reference.var["bulk_length"].to_numpy()))
    lengths = gene_lengths(var.drop(columns="length", errors="ignore"), gene_map=gene_map)
    if not counted:  # reads per million keep their slope and their long genes. TPM can have either, but not both
        has_slope = slope > (-READS_SLOPE if of_reads else SCALED_READS_SLOPE)
        return "counts" if has_slope and sums_platform(np.nan_to_num(pilot), lengths) != "umi" else "normalised", False
    own_unit, other_unit, away = ("counts", "umi", -slope) if of_reads else ("umi", "counts", slope)
    if away > CLEAR_SLOPE or (away > READS_SLOPE and sums_platform(np.nan_to_num(pilot), lengths) != own_unit):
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


def _scatter(pilot: np.ndarray, reference: Yardstick, length_power: int, *, has_background: bool) -> float:
    """Return the typical SD of the logs of evenly expressed genes around their fit, beyond counting noise."""
    genes, is_array = np.flatnonzero(reference.fitted), reference.platform == "array"
    profiles, errors = (table.take(genes, axis=1) for table in (reference.profiles, reference.errors))
    states = normalise_profiles(profiles, errors, reference.type_of, is_array=is_array)
    even = even_genes(states, SCATTER_FLOOR)[:SCATTER_GENES]
    if not len(pilot):
        return np.nan
    shared = collapse(pilot, reference.positions, len(reference.fitted), "max" if has_background else "sum")[:, genes]
    level = background(shared if is_array else pilot) if has_background else np.zeros(len(pilot))
    count_scale = relative_lengths(reference.var)[genes] ** length_power
    signal = np.maximum(shared - level[:, None], 0) * count_scale
    factor = per_million(signal, states.profiles.mean(axis=0))[:, None]
    count = 0 if has_background else factor * one_count(shared)[:, None] * count_scale[even]
    present, profiles = np.isfinite(signal[:, even]), states.profiles[:, even]
    observed = np.where(present, factor * signal[:, even], 0)
    base = factor * level[:, None] + SCATTER_FLOOR + SCATTER_BACKGROUNDS * states.background + 2 * count

    # These genes differ little between types, so a rough mixture will do.
    weights = np.tile(states.averaging.mean(axis=0), (len(pilot), 1))
    for _ in range(20):
        inverse = present / (weights @ profiles + base)
        weights *= ((observed + base) * inverse**2) @ profiles.T / (inverse @ profiles.T + 1e-300)
    weights *= observed.sum(axis=1, keepdims=True) / (np.vecdot(weights @ profiles, present)[:, None] + 1e-300)
    fitted = weights @ profiles
    counting = (fitted * count + weights**2 @ states.errors[:, even] ** 2) / (fitted + base) ** 2
    undamped = (fitted / (fitted + base)) ** 2  # what the added base leaves of a gene's variance
    trust = present * undamped / (0.1 + counting) ** 2 + 1e-300
    residuals = np.log((observed + base) / (fitted + base))
    residuals -= np.average(residuals, weights=trust, axis=1, keepdims=True)
    # Where noise swamps the genes, taking it off would leave nothing, on any platform. Their whole scatter then counts.
    if np.median(np.vecdot(trust, undamped)) * 0.1**2 < LEAST_SCATTER_GENES:
        excess = residuals**2
    else:  # the cap keeps a few genes that differ between donors from passing for another platform
        excess = np.minimum(residuals**2, 0.5 * undamped + 9 * counting) - counting
    return float(np.median(np.sqrt(np.maximum(np.vecdot(trust, excess), 0) / (np.vecdot(trust, undamped) + 1e-300))))
