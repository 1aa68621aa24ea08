"""A table's samples and a signature's states, in one unit and over the same genes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._core.quantiles import map_to_quantiles, reference_quantiles
from scdeconv._core.threads import thread_map
from scdeconv._deconvolve.options import Options
from scdeconv._deconvolve.shared import SharedSignature
from scdeconv._genes import collapse
from scdeconv._measurement import WHOLE_TRANSCRIPTOME, BulkReader, Measurement, to_linear
from scdeconv._measurement.table import relative_lengths
from scdeconv._messages import InputError
from scdeconv._model.design import StateFacts, split_t_cells, weigh_genes
from scdeconv._model.parameters import Parameters
from scdeconv._model.prior import Kinship
from scdeconv._model.profiles import (
    GeneRoles,
    Samples,
    StateProfiles,
    background,
    even_genes,
    normalise_profiles,
    one_count,
    per_million,
)
from scdeconv._priors import MALIGNANT, NO_LINEAGE, T_CELL
from scdeconv._result import Flag
from scdeconv._signature import CHOSEN

MOST_STATES = 1000
#: A sample's trend with the genes' traits is read from so many evenly expressed genes. Traits count up to so many SDs.
TREND_GENES, MOST_TRAIT = 1000, 2.5
#: A type of a reference that does not say has this many cells, which is enough.
ASSUMED_CELLS = 1000
_VALUES_IN_A_BLOCK, _SAMPLES_IN_A_BLOCK = 1_000_000, 64


@dataclass(frozen=True)
class Alignment:
    """`signature` has just the shared genes, and `positions` tells which of them each gene of the bulk is, or -1."""

    reader: BulkReader
    signature: AnnData
    positions: np.ndarray
    unit: str
    quantile_map: bool = False

    @classmethod
    def of_result(cls, bulk: AnnData, key: str) -> "Alignment":
        """Return the alignment that a stored result was fitted with."""
        record = _slots.bulk_record(bulk, key)
        reader = BulkReader.reopen(bulk, str(record["layer"]) if "layer" in record else None, str(record["scale"]))
        positions = np.asarray(bulk.varm[key])[:, 0]
        return cls(reader, record[_slots.SIGNATURE], positions, str(record["unit"]), bool(record["quantile_map"]))

    def read(self, rows: np.ndarray, genes: np.ndarray | None = None) -> np.ndarray:
        """Return linear samples x shared genes, or some of those."""
        if genes is None or self.quantile_map:
            shared = self.share(self.reader.linear(rows))
            return shared if genes is None else np.take(shared, genes, axis=1)
        place = np.full(self.signature.n_vars + 1, -1)
        place[genes] = np.arange(len(genes))
        columns = np.flatnonzero((places := place[self.positions]) >= 0)
        values = self.reader.linear(rows, columns)
        return collapse(values, places[columns], len(genes), "max" if self.unit == "array" else "sum")

    def share(self, values: np.ndarray) -> np.ndarray:
        """Turn linear samples x the bulk's genes into samples x shared genes."""
        uns = self.signature.uns
        if self.quantile_map and "quantiles" in uns:
            values = map_to_quantiles(values, uns["quantiles"])
        values = collapse(values, self.positions, self.signature.n_vars, "max" if self.unit == "array" else "sum")
        if self.quantile_map and "quantiles" not in uns:
            values = map_to_quantiles(values, to_linear(reference_quantiles(self.signature.X), uns["scale"]))
        return values


@dataclass(frozen=True)
class States:
    """The states of one tissue that can be seen among the shared genes. A type with none is its own only state."""

    tissue: str
    obs: pd.DataFrame
    reference: StateProfiles
    #: The places of the reference's genes among the shared ones, with their roles and their weights as evidence.
    genes: np.ndarray
    roles: GeneRoles
    gene_weights: np.ndarray
    #: The evenly expressed genes among them, strongest first; and genes x their traits, in SDs from the usual.
    even: np.ndarray
    traits: np.ndarray
    facts: StateFacts
    kinship: Kinship
    #: The labels of the types that are seen; and each state's lineage, and whether it is a tumour's.
    labels: np.ndarray
    lineages: np.ndarray
    is_malignant: np.ndarray
    #: Whether the genes are a fair part of the bulk's and not a choice of markers; and whether cells are behind them.
    is_whole: bool
    are_of_cells: bool

    def column(self, name: str, default: float = np.nan) -> np.ndarray:
        """Return a column of numbers that a signature may lack."""
        return self.obs[name].to_numpy(dtype=float) if name in self.obs else np.full(len(self.obs), float(default))


class Levels(NamedTuple):
    """What normalises each sample."""

    #: Its factor to counts per million. Before that, its background, one molecule's worth, and the sum of all genes.
    factor: np.ndarray
    background: np.ndarray
    one_count: np.ndarray
    total: np.ndarray
    #: How its logs rise with each of the genes' traits, against the reference.
    trend: np.ndarray


@dataclass(frozen=True)
class Table:
    """One tissue's samples, ready to be read in blocks. `rows` are the places in the bulk of those that are usable."""

    alignment: Alignment
    shared: SharedSignature
    measurement: Measurement
    options: Options
    #: The constants that hold on this table's platform.
    parameters: Parameters
    states: States
    #: What each of the states' genes is multiplied by to allow for its length.
    count_scale: np.ndarray
    rows: np.ndarray
    levels: Levels
    #: The flag of each of the tissue's other samples, by its place in the bulk.
    faults: dict[int, int]

    def samples(self, block: slice | np.ndarray, genes: np.ndarray) -> Samples:
        """Return some samples in counts per million and the reference's unit, over some of the states' genes."""
        values, count_scale = self.alignment.read(self.rows[block], self.states.genes[genes]), self.count_scale[genes]
        factor, level, count, _, trend = (column[block] for column in self.levels)
        if self.measurement.has_background:
            values = values**self.measurement.array_power - level[:, None]
        values *= count_scale * factor[:, None]
        if trend.any():
            values *= np.exp(-trend @ self.states.traits[genes].T)
        if self.measurement.has_background:
            np.maximum(values + (level * factor)[:, None], 0, out=values)
        floor = np.full(len(values), self.states.reference.floor(self.parameters))
        return Samples(values, level * factor, floor, count * factor, count_scale)

    def map(self, function: Callable[[slice], tuple], label: str, width: int = 0) -> list[np.ndarray]:
        """Call `function` on blocks of samples, and join the arrays that it returns. A sample takes `width` values."""
        return _in_blocks(function, len(self.rows), max(width, len(self.shared.positions)), self.options.n_jobs, label)


def align(
    reader: BulkReader, shared: SharedSignature, tissues: np.ndarray, measurement: Measurement, options: Options
) -> list[Table]:
    """Return a table for each of the samples' tissues."""
    alignment = Alignment(reader, shared.types, shared.positions, measurement.unit, options.quantile_map)
    parameters, tables = _parameters_on(measurement, options), []
    lengths = relative_lengths(shared.types.var)
    for states in [_tissue_states(shared, tissue, measurement, options, parameters) for tissue in pd.unique(tissues)]:
        rows, count_scale = np.flatnonzero(tissues == states.tissue), lengths[states.genes] ** measurement.length_power
        faults, *levels = _normalise(alignment, rows, states, count_scale, measurement, options)
        usable, unusable = faults == 0, dict(zip(rows[faults > 0], faults[faults > 0], strict=True))
        samples = rows[usable], Levels(*(column[usable] for column in levels)), unusable
        tables.append(Table(alignment, shared, measurement, options, parameters, states, count_scale, *samples))
    return tables


def _parameters_on(measurement: Measurement, options: Options) -> Parameters:
    given = options.parameters
    if measurement.platform == "other":
        return given
    return replace(
        given,
        floor=given.own_floor,
        # An array's small contrasts are mostly background.
        contrast_power=given.contrast_power if measurement.has_background else given.own_contrast_power,
        usual_variance=given.own_variance,
        unseen_state=0,
        foreign=given.foreign and options.unknown,
    )


def _tissue_states(
    shared: SharedSignature, tissue: str, measurement: Measurement, options: Options, parameters: Parameters
) -> States:
    """Keep the tissue's rows and chosen genes, and of those the genes that can be fitted, if they will do."""
    rows, fitted = np.flatnonzero(shared.states["tissue"].to_numpy() == tissue), shared.roles.fitted
    if len(rows) > MOST_STATES:
        raise InputError(
            f"The signature has {len(rows):,} states for tissue {tissue!r}, and a fit takes {MOST_STATES:,}. "
            "Build it with a broader state_key=."
        )
    types, uns = shared.states["profile"].to_numpy()[rows], shared.types.uns
    chosen = shared.types.layers[CHOSEN][types[0]] if CHOSEN in shared.types.layers else np.ones_like(fitted)
    expressed, n_types = (shared.profiles[rows] > 0) & chosen, len(set(types))
    seen = expressed.any(axis=1)
    will_do = (expressed & fitted).any(axis=1)[seen].all() and (chosen & fitted).sum() > n_types
    genes, rows = np.flatnonzero(chosen & fitted if will_do else chosen), rows[seen]
    obs, roles = shared.states.iloc[rows], shared.roles.of(genes)
    type_of, labels = pd.factorize(obs["cell_type"].to_numpy(dtype=object))
    if len(genes) <= n_types or len(labels) < 2:
        raise InputError(
            f"The {len(genes)} genes that the bulk shares with the signature cannot tell the {n_types} cell types "
            f"of tissue {tissue!r} apart. Give the bulk with all its genes, or build the signature with more."
        )
    profiles, errors = (table[rows].take(genes, axis=1) for table in (shared.profiles, shared.errors))
    if uns["platform"] == "array":
        profiles, errors = profiles**measurement.array_power, errors * profiles ** (measurement.array_power - 1)
    reference = normalise_profiles(profiles, errors, type_of, is_array=uns["platform"] == "array")
    lineages = obs["lineage"].to_numpy(dtype=object) if "lineage" in obs else np.full(len(obs), NO_LINEAGE, object)
    is_malignant = np.isin(labels, options.malignant)[type_of]
    are_of_cells = uns.get("input", {}).get("kind") == "cells" or bool((obs["rna_content"].to_numpy() > 0).any())
    t_cells = split_t_cells(reference.profiles, lineages == T_CELL, roles)
    facts = _state_facts(obs, np.where(is_malignant, MALIGNANT, lineages), type_of, t_cells, are_of_cells=are_of_cells)

    even = even_genes(reference, options.parameters.floor)
    traits = _standardise(shared.traits[genes], even[:TREND_GENES], reference.profiles.mean(axis=0))
    of_nuclei = "nuclei" in obs and obs["nuclei"].to_numpy(dtype=bool).any() and measurement.platform == "other"
    trust = 1 / (1 + (traits[:, 1] / parameters.nuclear_span) ** 2) if of_nuclei else 1.0
    gates = (roles.cd4 | roles.cd8) & (facts.is_cd8.any() or "lineage" not in obs)
    weights, kinship = weigh_genes(reference.discounted(parameters.discount), facts, gates, trust, parameters)
    is_whole = 2 * len(genes) >= min(WHOLE_TRANSCRIPTOME, len(shared.positions))
    return States(
        tissue,
        obs,
        reference,
        genes,
        roles,
        weights,
        even,
        traits,
        facts,
        kinship,
        labels,
        lineages,
        is_malignant,
        is_whole,
        are_of_cells,
    )


def _state_facts(
    obs: pd.DataFrame,
    lineages: np.ndarray,
    type_of: np.ndarray,
    t_cells: tuple[np.ndarray, np.ndarray],
    *,
    are_of_cells: bool,
) -> StateFacts:
    """Read what the prior needs. A type of no known lineage is a group of its own."""
    columns = obs.reindex(columns=["n_cells", "n_references", "abundance", "state_abundance"]).to_numpy(dtype=float)
    n_cells, support, abundance, own_abundance = columns.T
    n_cells = np.bincount(type_of, np.nan_to_num(n_cells))[type_of]
    # A table of means has a row or a few for each type, which are not cells; and a borrowed profile has other cells.
    is_counted = (n_cells > 0) & (obs["source"].to_numpy(dtype=object) == obs["tissue"].to_numpy(dtype=object))
    n_cells = np.where(is_counted & are_of_cells & (n_cells.max() > 10), n_cells, ASSUMED_CELLS)
    group = pd.factorize(np.where(lineages == NO_LINEAGE, type_of, lineages))[0]
    own_abundance = np.nan_to_num(own_abundance, nan=1)
    abundance = abundance * own_abundance / np.bincount(type_of, own_abundance)[type_of]
    support = np.nan_to_num(support, nan=1)
    return StateFacts(group, *t_cells, n_cells, support / support.max(), abundance)


def _standardise(traits: np.ndarray, even: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Return traits in SDs of the `even` genes, with 0 for the typical molecule's and for one that is not known."""
    known = np.isfinite(traits)
    if (known[even].sum(axis=0) < 2).all():
        return np.zeros_like(traits)
    weights = known * _capped(typical)[:, None] + 1e-300
    centred = np.where(known, traits - np.average(np.nan_to_num(traits), weights=weights, axis=0), 0)
    return np.clip(centred / (centred[even].std(axis=0) + 1e-9), -MOST_TRAIT, MOST_TRAIT)


def _capped(profile: np.ndarray) -> np.ndarray:
    return np.minimum(profile, np.quantile(profile, 0.99))


def _normalise(
    alignment: Alignment,
    rows: np.ndarray,
    states: States,
    count_scale: np.ndarray,
    measurement: Measurement,
    options: Options,
) -> list[np.ndarray]:
    """Read each sample whole, and return its fault or 0, and then its `Levels`."""
    typical, n_types = states.reference.profiles.mean(axis=0), len(states.labels) + len(options.added)
    # Two arrays' backgrounds are compared over the same genes.
    on_own_genes = alignment.signature.uns["platform"] == "array" or alignment.quantile_map
    # A protocol favours genes by their length, introns and GC content. Evenly expressed genes show by how much.
    even, has_trend = states.even[:TREND_GENES], measurement.platform == "other" and states.is_whole
    traits = np.column_stack([states.traits[even], np.ones(len(even))])
    squares = (traits[:, :, None] * traits[:, None]).reshape(len(even), -1)
    some = np.argsort(typical, kind="stable")[::-8]
    some_traits, some_rna = states.traits[some].T, _capped(typical)[some] / _capped(typical)[some].sum()

    @np.errstate(invalid="ignore", over="ignore")  # a faulty sample may hold anything
    def read(block: slice) -> tuple[np.ndarray, ...]:
        values = alignment.reader.linear(rows[block])
        shared = alignment.share(values)
        own, faults = np.take(shared, states.genes, axis=1), _find_faults(shared, n_types)
        nothing, total = np.zeros(len(values)), values.sum(axis=1)
        total[np.isnan(total)] = np.nansum(values[np.isnan(total)], axis=1)
        own[faults > 0] = 0
        level, count = nothing, nothing if measurement.has_background else one_count(own)
        if measurement.has_background:
            level = (background(own if on_own_genes else values) * (faults == 0)) ** measurement.array_power
            own = np.maximum(own**measurement.array_power - level[:, None], 0)
        own *= count_scale
        factor = per_million(own, typical)
        floor = options.parameters.floor + ((count + level) * factor)[:, None]
        ratios = np.nan_to_num(np.log((own[:, even] * factor[:, None] + floor) / (typical[even] + floor)))
        damping = typical[even] / (typical[even] + floor)  # what the floor leaves of a trend
        system = (damping**2 @ squares).reshape(-1, 4, 4) + np.eye(4)
        trend = np.linalg.solve(system, ((damping * ratios.clip(-2, 2)) @ traits)[:, :, None])[:, :3, 0] * has_trend
        factor *= np.exp(trend @ some_traits) @ some_rna  # as the trend has moved the total too
        return faults, factor, level, count, total, trend

    return _in_blocks(read, len(rows), len(alignment.positions), options.n_jobs, "Reading samples")


def _find_faults(samples: np.ndarray, n_types: int) -> np.ndarray:
    """Return the flag of each linear sample that cannot be fitted, and 0 for the rest."""
    least, most = np.fmin.reduce(samples, axis=1), np.fmax.reduce(samples, axis=1)
    faults = {
        Flag.INVALID: (least < 0) | (most > 1e100),
        Flag.EMPTY: ~(most > 0),
        Flag.TOO_FEW_GENES: np.count_nonzero(samples > 0, axis=1) < min(n_types, 9),
        Flag.CONSTANT: least == most,
    }
    return np.select(list(faults.values()), list(map(int, faults)), 0)


def _in_blocks(
    function: Callable[[slice], tuple], n_rows: int, width: int, n_jobs: int | None, label: str
) -> list[np.ndarray]:
    size = int(np.clip(_VALUES_IN_A_BLOCK // width, 1, _SAMPLES_IN_A_BLOCK))
    blocks, joined = [slice(start, start + size) for start in range(0, n_rows, size)], list[np.ndarray]()
    for block, arrays in zip(blocks, thread_map(function, blocks, n_jobs=n_jobs, label=label), strict=True):
        joined = joined or [np.empty((n_rows, *array.shape[1:]), array.dtype) for array in arrays]
        for whole, array in zip(joined, arrays, strict=True):
            whole[block] = array
    return joined
