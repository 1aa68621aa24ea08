"""Gather each tissue's answers into one result, and write it with a record of how it came about."""

from dataclasses import asdict
from importlib import import_module
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _result, _slots
from scdeconv._deconvolve.align import Alignment, Table
from scdeconv._deconvolve.cells import Fractions, Shares
from scdeconv._deconvolve.options import Options
from scdeconv._deconvolve.shared import MARKER, commonest
from scdeconv._deconvolve.summary import describe_run, describe_trouble, find_inseparable
from scdeconv._deconvolve.weights import Weights
from scdeconv._measurement import BulkReader, spread_rows
from scdeconv._messages import logger, warn
from scdeconv._model.profiles import best
from scdeconv._model.uncertainty import bounds
from scdeconv._priors import MALIGNANT
from scdeconv._result import FAILED, Flag, status

_NUMBERS = ("correlation", "rmse", "p_value", "unknown", "purity", "purity_lower", "purity_upper", "aneuploidy")
_TEXTS = ("unexplained_genes", "missing_lineages", "missing_markers")
_SIZE_SOURCES = {"given": "given", "prior": "published", "reference": "reference"}
_WITNESS_GENES = 32
_MODULES_WITH_CONSTANTS = (
    "_measurement.thresholds _model.profiles _model.markers _model.design _model.prior _model.uncertainty "
    "_deconvolve.align _deconvolve.cells _deconvolve.diagnose _deconvolve.unknown _deconvolve.tumour "
    "_deconvolve.tumour_evidence _model.aneuploidy"
)


class Answer(NamedTuple):
    """What the steps found for one tissue's usable samples."""

    table: Table
    weights: Weights
    fractions: Fractions
    quality: dict[str, np.ndarray]


def store(
    bulk: AnnData, tables: list[Table], answers: list[Answer], key: str, arguments: dict[str, Any], *, copy: bool
) -> AnnData:
    """Write the result into `bulk` or a copy of it, and tell the user. A table with no usable sample has no answer."""
    alignment, options = tables[0].alignment, tables[0].options
    shares, covariances = _gather_shares(tables, answers, bulk.n_obs)
    fit = _fit_table(tables, answers, bulk.obs_names)
    if options.malignant:
        _add_purity(fit, shares[""][0], covariances[_slots.COVARIANCE], options)
    record = _record(tables, answers) | arguments
    record["genes"]["n_used"] = int(fit["n_genes"].max())
    finest = _slots.STATES if _slots.STATES in shares else ""
    names = _name_states(tables)  # the states of a tumour are other patients', and only their sum means anything
    malignant = [name for table in tables for name in compress(names[table.states.tissue], table.states.is_malignant)]
    record["inseparable"] = find_inseparable(*shares[finest], covariances[finest + _slots.COVARIANCE], malignant)
    notes, troubles = describe_run(record, *shares[""]), describe_trouble(record, fit, key, "spatial" in bulk.obsm)
    for answer in answers:
        record |= answer.weights.record
    record |= {"notes": np.array(notes, dtype=str), "warnings": np.array(troubles, dtype=str)}
    seen = witness(alignment)  # before the copy, which closes a backed file

    if copy:
        bulk = bulk.to_memory(copy=True) if bulk.isbacked else bulk.copy()
    _result.store(bulk, key, fit, shares, record)
    bulk.obsm.update({key + suffix: array for suffix, array in (covariances | {_slots.WITNESS: seen}).items()})
    bulk.varm[key] = alignment.positions[:, None].astype(np.int32)
    for line in notes:
        logger.info(line)
    for message in troubles:
        warn(message)
    return bulk


def witness(alignment: Alignment) -> np.ndarray:
    """Return samples x some well expressed shared genes, with NaN for one that is not exactly one gene of the bulk."""
    levels = np.asarray(alignment.signature.X).mean(axis=0)
    matches = best(levels, 16 * _WITNESS_GENES, np.arange(len(levels)))[::16, None] == alignment.positions
    single, array = np.array([np.count_nonzero(row) == 1 for row in matches]), alignment.reader.array
    values = np.full((array.shape[0], len(matches)), np.nan, dtype=np.float32)
    if single.any():
        columns, order = np.unique(matches[single].argmax(axis=1), return_inverse=True)
        linear = BulkReader(array[:, columns], alignment.reader.scale).linear(np.arange(len(values)))
        values[:, single] = linear[:, order].clip(max=np.finfo(np.float32).max)
    return values


def _gather_shares(
    tables: list[Table], answers: list[Answer], n_samples: int
) -> tuple[dict[str, tuple[np.ndarray, list[str]]], dict[str, np.ndarray]]:
    """Return the cohort's tables with their columns, and its covariances, by their keys' suffixes."""
    options, state_names = tables[0].options, _name_states(tables)
    all_states = list(dict.fromkeys(name for names in state_names.values() for name in names))
    rows = [answer.table.rows for answer in answers]
    states = [[all_states.index(name) for name in state_names[answer.table.states.tissue]] for answer in answers]
    shares, covariances = {}, {}
    for suffix, last in (("", []), (_slots.RNA, [_slots.UNKNOWN] * options.unknown)):
        parts: list[Shares] = [answer.fractions.rna if suffix else answer.fractions.cells for answer in answers]
        labels = [*options.labels, *last]
        types = [[labels.index(label) for label in (*_labels(answer.table), *last)] for answer in answers]
        shares[suffix] = _spread([part.types for part in parts], rows, types, (n_samples, len(labels))), labels
        shape = n_samples, len(labels), len(labels)
        covariances[suffix + _slots.COVARIANCE] = _spread([part.covariance for part in parts], rows, types, shape)
        if not set(all_states) <= set(options.labels):
            by_state = [part.states[:, : len(own)] for part, own in zip(parts, states, strict=True)]
            shares[suffix + _slots.STATES] = _spread(by_state, rows, states, (n_samples, len(all_states))), all_states
            of_states = [
                None if part.state_covariance is None else part.state_covariance[:, : len(own), : len(own)]
                for part, own in zip(parts, states, strict=True)
            ]
            shape = n_samples, len(all_states), len(all_states)
            covariances[suffix + _slots.STATES + _slots.COVARIANCE] = _spread(of_states, rows, states, shape)
    for level in {"", _slots.STATES} & set(shares):
        (cells, labels), variance = shares[level], np.einsum("sii->si", covariances[level + _slots.COVARIANCE])
        lower, upper = bounds(cells, variance, 0.9, options.parameters.interval_offset)
        shares |= {level + _slots.LOWER: (lower, labels), level + _slots.UPPER: (upper, labels)}
    for suffix in {suffix for answer in answers for suffix in answer.weights.tables}:
        joined = pd.concat(
            own.weights.tables[suffix].set_axis(own.table.rows) for own in answers if suffix in own.weights.tables
        )
        shares[suffix] = joined.reindex(range(n_samples)).to_numpy(), list(joined.columns)
    return shares, covariances


def _spread(parts: list[Any], rows: list[np.ndarray], columns: list[list[int]], shape: tuple[int, ...]) -> np.ndarray:
    """Put each tissue's array in its rows and columns, with NaN elsewhere."""
    if len(shape) > 2 and all(part is None for part in parts):
        return np.broadcast_to(np.float32("nan"), shape)  # takes no memory
    if len(parts) == 1 and parts[0].shape == shape and columns[0] == sorted(columns[0]):
        return parts[0]
    whole = np.full(shape, np.nan, dtype=np.float32 if len(shape) > 2 else np.float64)
    for part, own_rows, own_columns in zip(parts, rows, columns, strict=True):
        whole[np.ix_(own_rows, *[np.array(own_columns)] * (len(shape) - 1))] = part
    return whole


def _labels(table: Table) -> list[str]:
    return [*table.states.labels, *table.options.added]


def _name_states(tables: list[Table]) -> dict[str, list[str]]:
    """Name each tissue's states, with their type in front where a name is under several."""
    pairs = {}
    for table in tables:
        obs, added = table.states.obs, _labels(table)[len(table.states.labels) :]
        pairs[table.states.tissue] = list(zip([*obs["cell_type"], *added], [*obs["state"], *added], strict=True))
    names = [state for _, state in {pair for own in pairs.values() for pair in own}]
    return {
        tissue: [state if names.count(state) == 1 else f"{kind}: {state}" for kind, state in own]
        for tissue, own in pairs.items()
    }


def _fit_table(tables: list[Table], answers: list[Answer], samples: pd.Index) -> pd.DataFrame:
    """Return the table of `get.fit`."""
    columns: dict[str, Any] = {name: np.full(len(samples), np.nan) for name in _NUMBERS}
    columns |= {name: np.zeros(len(samples), dtype=int) for name in ("flags", "n_genes", "length_power")}
    columns |= {name: np.full(len(samples), "", dtype=object) for name in (*_TEXTS, "tissue")}
    columns["length_power"][:] = tables[0].measurement.length_power
    columns["platform_gap"] = np.full(len(samples), float(tables[0].measurement.platform == "other"))
    for table in tables:
        columns["tissue"][[*table.rows, *table.faults]] = table.states.tissue
        columns["flags"][list(table.faults)] = list(table.faults.values())
    for answer in answers:
        for name, values in answer.quality.items():
            columns.setdefault(name, np.full(len(samples), np.nan))[answer.table.rows] = values
    keys = list(zip(*(columns[name] for name in ("flags", *_TEXTS[1:])), strict=True))
    worded, failed = {key: status(*key) for key in set(keys)}, columns["flags"] & FAILED > 0
    columns["unknown"][failed], is_poor = np.nan, (columns["flags"] > 0) & ~failed
    columns = {"status": [worded[key] for key in keys], "failed": failed, "poor_fit": is_poor} | columns
    for name in ("status", "tissue", *_TEXTS):
        codes, texts = pd.factorize(np.asarray(columns[name], dtype=object), sort=True)
        columns[name] = pd.Categorical.from_codes(codes, texts, validate=False)
    return pd.DataFrame(columns, index=samples)


def _add_purity(fit: pd.DataFrame, cells: np.ndarray, covariance: np.ndarray, options: Options) -> None:
    is_malignant = np.isin(options.labels, options.malignant)
    fit["purity"] = purity = pd.DataFrame(cells[:, is_malignant]).sum(axis=1, min_count=1).to_numpy()
    variance = _result.variance_of_sums(covariance, is_malignant[:, None])[:, 0]
    lower, fit["purity_upper"] = bounds(purity, variance, 0.9, options.parameters.interval_offset)
    fit["purity_lower"] = np.where(fit["flags"].to_numpy() & Flag.MAY_BE_NORMAL, 0, lower)
    if options.normal is not None:
        fit["normal"] = options.normal


def _record(tables: list[Table], answers: list[Answer]) -> dict[str, Any]:
    """Return every setting, constant and prior that moved the result."""
    shared, options, types = tables[0].shared, tables[0].options, _describe_types(tables, answers)
    sources = " ".join(types["cell_size_source"])
    return tables[0].measurement._asdict() | {
        "method": options.method,
        "parameters": asdict(options.parameters),
        "constants": _fixed_constants(),
        "priors": {"lineages": options.priors.lineages.copy(), "genes": options.priors.genes.copy()},
        "has_lengths": bool(np.isfinite(shared.types.var["bulk_length"].to_numpy()).mean() > 0.5),
        "quantile_map": options.quantile_map,
        "malignant": np.array(options.malignant, dtype=str),
        "adds_malignant": MALIGNANT in options.added,
        "normal": options.normal is not None,
        "unknown": options.unknown,
        "permutations": options.permutations,
        "cell_size": next((name for word, name in _SIZE_SOURCES.items() if word in sources), "none"),
        "genes": dict(shared.funnel),
        "cell_types": types,
        _slots.SIGNATURE: shared.types,
    }


def _fixed_constants() -> pd.DataFrame:
    """Return the numbers that are no `Parameters`. Reading them off their modules leaves none out."""
    numbers = {
        f"{module.partition('.')[2]}.{name.strip('_')}": float(value)
        for module in _MODULES_WITH_CONSTANTS.split()
        for name, value in vars(import_module(f"scdeconv.{module}")).items()
        if name.isupper() and type(value) in (int, float)
    }
    return pd.DataFrame({"value": list(numbers.values())}, pd.Index(numbers, dtype=object))


def _describe_types(tables: list[Table], answers: list[Answer]) -> pd.DataFrame:
    """Return each type's marker coverage, best markers and their level in the bulk, lineage and RNA per cell."""
    signature = tables[0].shared.types
    obs, strengths, symbols = signature.obs, signature.layers[MARKER], signature.var["symbol"].to_numpy()
    markers = [best(strength, 5, np.flatnonzero(strength)) for strength in strengths]
    level, size, sd = np.full((3, len(obs)), np.nan)
    source, lineage = np.full(len(obs), "none", dtype=object), np.full(len(obs), "other", dtype=object)
    for table, _, fractions, _ in answers:
        values = table.alignment.read(table.rows[spread_rows(len(table.rows), 9)])
        per_million, profile = 1e6 / np.nansum(values, axis=1, keepdims=True), table.states.obs["profile"].to_numpy()
        for row in np.unique(profile):
            own, seen = np.flatnonzero(profile == row), values[:, markers[row]] * per_million
            level[row] = np.median(seen[np.isfinite(seen)]) if np.isfinite(seen).any() else np.nan
            size[row] = np.exp(fractions.sizes.log_size[own].mean())
            sd[row] = np.sqrt(fractions.sizes.covariance.diagonal()[own].mean())
            source[row], lineage[row] = str(fractions.sources[own[0]]), commonest(table.states.lineages[own])
    columns = {name: obs[name].array for name in ("tissue", "cell_type", "source")} | {
        "marker_coverage": strengths.sum(axis=1, dtype=float).round(4),
        "markers": np.array([", ".join(symbols[genes]) for genes in markers], dtype=object),
        "marker_level": level,
        "lineage": lineage,
        "cell_size": size,
        "cell_size_sd": sd,
        "cell_size_source": source,
    }
    return pd.DataFrame(columns, index=obs.index)
