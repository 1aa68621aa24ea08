"""How each sample compares with the mixture of its fitted shares, whatever the method, in numbers and flags."""

import numpy as np
import pandas as pd

from scdeconv._deconvolve.align import Table
from scdeconv._deconvolve.shared import MARKER
from scdeconv._deconvolve.weights import Weights
from scdeconv._messages import listed
from scdeconv._model.markers import MARKER_LEVEL, marker_level
from scdeconv._model.profiles import EXPRESSED_GENES, best
from scdeconv._result import Flag

LEAST_CORRELATION = 0.25
#: A bulk sample needs this many molecules of the markers and evenly expressed genes.
FEWEST_COUNTS = 300
#: A type needs this share of its markers, by weight, among a sample's genes. Half of it will do for a type that
#: has less than the second share of the sample's RNA, as it then moves little.
LEAST_COVERAGE, SMALL_SHARE = 0.4, 0.05
# Platforms next to never differ by this much on most markers of a lineage.
LINEAGE_RATIO = 12
# The least share of a sample that its fit should explain, within one platform and between two.
LEAST_EXPLAINED_WITHIN, LEAST_EXPLAINED_BETWEEN = 0.7, 0.25
#: An organ has at least this share of its RNA from its own working cells.
LEAST_PARENCHYMA = 0.08
#: The fit is judged on so many evenly expressed genes, and on twice as many markers.
JUDGED_GENES = 300
# The families and lineages that are never missed: in any sample; and in a tumour, which may express any gene.
_INCIDENTAL, _TUMOUR_KIN = "incidental", ("epithelial", "neural", "muscle", "germ", "adipocyte")
_GENES_NAMED, _NAMED_RATIO = 10, 4

#: For each lineage that the reference lacks: its markers' columns in the bulk, and the states' levels of them.
_Lacking = dict[str, tuple[np.ndarray, np.ndarray]]


def diagnose(table: Table, fitted: Weights) -> dict[str, np.ndarray]:
    """Return the columns of the fit table."""
    lacking = _lacking_lineages(table)
    correlation, rmse, is_shallow = _compare(table, fitted.mixture)
    lineages, uncovered = _find_lineages(table, fitted.mixture, lacking), _uncovered_types(table, fitted)
    least_explained = LEAST_EXPLAINED_WITHIN if table.measurement.platform == "same" else LEAST_EXPLAINED_BETWEEN
    # A tumour takes the place of its organ's working cells.
    is_parenchyma = (np.nan_to_num(table.states.column("parenchyma")) > 0) & (not table.options.malignant)
    flags = (
        fitted.flags
        | (fitted.explained < least_explained) * Flag.FOREIGN
        | (is_parenchyma.any() & (fitted.mixture @ is_parenchyma < LEAST_PARENCHYMA)) * Flag.OTHER_ORGAN
        | (correlation < LEAST_CORRELATION) * Flag.LOW_CORRELATION
        | is_shallow * Flag.FEW_COUNTS
        | (lineages != "") * Flag.MISSING_LINEAGE
    )
    unexplained = _name_genes(table, fitted.mixture, flags & ~int(Flag.MAY_BE_NORMAL) > 0, lineages, lacking)
    flags = np.where(np.isnan(fitted.mixture[:, 0]), Flag.NO_WEIGHT, flags | (uncovered != "") * Flag.MISSING_MARKERS)
    names = {"unexplained_genes": unexplained, "missing_lineages": lineages, "missing_markers": uncovered}
    return fitted.metrics | {"flags": flags, "correlation": correlation, "rmse": rmse} | names


def _compare(table: Table, mixture: np.ndarray) -> list[np.ndarray]:
    """Return the correlation and RMSE over markers and evenly expressed genes, and whether those have few counts."""
    reference, weights = table.states.reference, table.states.gene_weights
    even = table.states.even[:JUDGED_GENES]
    genes = np.union1d(even, best(weights, 2 * len(even), np.flatnonzero(weights)))
    profiles = reference.profiles[:, genes]

    def compare(block: slice) -> tuple[np.ndarray, ...]:
        samples = table.samples(block, genes)
        floor = (samples.floor + 2 * samples.one_count)[:, None]
        expected = mixture[block] @ profiles + samples.background[:, None] + floor
        # Counts per million over one count's worth is the number of molecules.
        is_shallow = samples.one_count * FEWEST_COUNTS > np.nansum(samples.values, axis=1)
        return *_agreement(samples.values + floor, expected), is_shallow

    return table.map(compare, "Checking the fit")


def _agreement(observed: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation and the RMS difference of positive samples x genes, in log2 and each centred."""
    present = observed == observed
    n_genes = np.maximum(present.sum(axis=1, keepdims=True), 1)
    logs = (np.log2(np.where(present, values, 1)) for values in (observed, fitted))
    x, y = (values - present * values.sum(axis=1, keepdims=True) / n_genes for values in logs)
    xx, xy, yy = np.vecdot(x, x), np.vecdot(x, y), np.vecdot(y, y)
    return xy / np.maximum(np.sqrt(xx * yy), 1e-12), np.sqrt(np.maximum(xx - 2 * xy + yy, 0) / n_genes[:, 0])


def _lacking_lineages(table: Table) -> _Lacking:
    states, shared, priors = table.states, table.shared, table.options.priors
    family = dict(zip(priors.lineages.index.tolist(), priors.lineages["family"].tolist(), strict=True))
    is_tumour = table.options.added or states.is_malignant.any()
    excused, present = {_INCIDENTAL, *(_TUMOUR_KIN if is_tumour else ())}, set(map(family.get, states.lineages))
    place, lacking = np.full(shared.types.n_vars + 1, -1), {}
    place[states.genes] = np.arange(len(states.genes))
    for lineage, columns in shared.bulk_markers.items():
        genes = place[shared.positions[columns]]
        # A marker that the signature lacks is silent, unless a choice of genes has dropped it from a kin type.
        kept = (genes >= 0) | ("lineage" in states.obs and family[lineage] not in present)
        if lineage not in states.lineages and not {lineage, family[lineage]} & excused and kept.sum() > 2:
            lacking[lineage] = columns[kept], states.reference.profiles[:, genes[kept]] * (genes[kept] >= 0)
    return lacking


def _find_lineages(table: Table, mixture: np.ndarray, lacking: _Lacking) -> np.ndarray:
    """List, for each sample, the lacking lineages whose markers are far beyond the fit. All the bulk's genes count."""
    names = np.full(len(mixture), "", dtype=object)
    if not lacking:
        return names
    columns, levels = (np.hstack(parts) for parts in zip(*lacking.values(), strict=True))
    factors = 1e6 * min(len(table.shared.positions) / EXPRESSED_GENES, 1) / table.levels.total[:, None]
    background = table.levels.background[:, None] ** (1 / table.measurement.array_power) * factors
    (values,) = table.map(
        lambda block: (table.alignment.reader.linear(table.rows[block], columns),), "Checking lineages"
    )
    expected = np.maximum(LINEAGE_RATIO * (mixture @ levels + background / 3), 0.7 * MARKER_LEVEL)
    excess = np.log(np.fmax(values * factors - background, 1) / expected)
    ends = np.cumsum([len(own) for own, _ in lacking.values()])[:-1]
    for lineage, own in zip(lacking, np.split(excess, ends, axis=1), strict=True):
        found = marker_level(own) > 0
        names[found] = [f"{before}, {lineage}" if before else lineage for before in names[found]]
    return names


def _uncovered_types(table: Table, fitted: Weights) -> np.ndarray:
    """List, for each sample, the types that have too few of their markers among its genes."""
    signature = table.shared.types
    own = signature.obs["tissue"].to_numpy() == table.states.tissue
    own &= ~signature.obs["cell_type"].isin(table.shared.empty).to_numpy()
    labels, markers = signature.obs["cell_type"].to_numpy()[own], signature.layers[MARKER][own]
    genes = np.flatnonzero(markers.any(axis=0))
    weights = markers[:, genes].T * np.isin(labels, table.states.labels)
    (coverage,) = table.map(
        lambda block: (np.isfinite(table.alignment.read(table.rows[block], genes)) @ weights,), "Checking markers"
    )
    members = table.states.obs["cell_type"].to_numpy()[:, None] == labels
    is_small = fitted.weights[:, : len(members)] @ members < SMALL_SHARE * fitted.weights.sum(axis=1, keepdims=True)
    uncovered = coverage < LEAST_COVERAGE / (1 + is_small)
    return np.array([listed(labels[lacks]) if lacks.any() else "" for lacks in uncovered], dtype=object)


def _name_genes(
    table: Table, mixture: np.ndarray, is_poor: np.ndarray, lineages: np.ndarray, lacking: _Lacking
) -> np.ndarray:
    """List the genes that are furthest above each poor fit."""
    profiles, symbols = table.states.reference.profiles, table.shared.types.var["symbol"].to_numpy()[table.states.genes]

    def name(block: slice) -> tuple[np.ndarray]:
        texts = np.full(len(is_poor[block]), "", dtype=object)
        if not len(rows := block.start + np.flatnonzero(is_poor[block])):
            return (texts,)
        samples, values = table.samples(rows, np.arange(len(symbols))), table.alignment.reader.linear(table.rows[rows])
        floor = (samples.floor + 2 * samples.one_count)[:, None]
        ratios = (samples.values + floor) / (mixture[rows] @ profiles + samples.background[:, None] + 3 * floor)
        for row, sample, ratio in zip(rows, values, ratios, strict=True):
            # A missing lineage's markers come first: the very highest ratios are often quirks of the annotation.
            markers = [lacking[lineage][0] for lineage in lacking if lineage in lineages[row].split(", ")]
            names = [
                table.shared.bulk_symbols[best(sample, 6 // len(markers) + 1, own[sample[own] > 0])] for own in markers
            ]
            names.append(symbols[best(ratio, _GENES_NAMED, np.flatnonzero(ratio > _NAMED_RATIO))])
            texts[row - block.start] = ", ".join(pd.unique(np.concatenate(names))[:_GENES_NAMED])
        return (texts,)

    return table.map(name, "Naming unexplained genes")[0] if is_poor.any() else np.full(len(is_poor), "", dtype=object)
