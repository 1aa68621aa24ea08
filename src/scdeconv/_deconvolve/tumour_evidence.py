"""Whether a sample holds a tumour: by its chromosome arms, and by how it differs from the table's normal samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from scdeconv._deconvolve.align import Table
from scdeconv._genes import gene_loci
from scdeconv._model.aneuploidy import Dosage, arm_dosage, diploid_baseline, residuals
from scdeconv._model.profiles import best

_LOST_GENES, _SAMPLES_IN_A_BLOCK = 25, 64
#: A gene's log has at least this SD between normal samples, however few are given.
_LEAST_SD = 0.3
#: In teaching which genes tumours lose, a sample with no sign of one counts this much.
_DOUBTFUL = 0.05
#: Where no gene is lost by even half, the other samples are mostly normal too, and show no tumour's level.
_MOST_IN_TUMOURS = 0.5


class Arms(NamedTuple):
    """Each sample's `dosage`, as a table with the arms' names too. It is NaN, with no arms, where genes cannot tell."""

    dosage: Dosage
    table: pd.DataFrame


def measure_arms(table: Table, is_normal: np.ndarray) -> Arms:
    """Compare each sample with the reference's normal types, and then with any normal samples."""
    states, shared, n_samples = table.states, table.shared, len(table.rows)
    # The bulk's genes are placed, since the reference may be of another species.
    columns = np.zeros(shared.types.n_vars + 1, dtype=int)
    columns[shared.positions] = np.arange(len(shared.positions))
    loci, baseline = gene_loci(shared.bulk_symbols[columns[states.genes]]), None
    types = np.unique(states.reference.type_of[~states.is_malignant])
    if loci is not None and len(types):
        traits = np.column_stack([loci.traits, np.log(shared.types.var["length"].to_numpy()[states.genes])])
        profiles = states.reference.averaging[types] @ states.reference.profiles
        baseline = diploid_baseline(profiles, loci.arm, traits, table.options.parameters.floor)
    if loci is None or baseline is None:
        return Arms(Dosage(np.empty((n_samples, 0)), *np.full((2, n_samples), np.nan)), pd.DataFrame())

    def left(rows: slice | np.ndarray) -> np.ndarray:
        return residuals(_logs(table, rows, baseline.genes), baseline)

    usual = _mean(left, is_normal) if is_normal.any() else 0
    dosage = Dosage(*table.map(lambda block: arm_dosage(left(block) - usual, baseline), "Measuring chromosome arms"))
    arms = pd.DataFrame(dosage.arms / np.log(2), columns=loci.arms[: dosage.arms.shape[1]])
    return Arms(dosage, arms.dropna(axis=1, how="all"))


def normal_level(table: Table, is_normal: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Return each sample's level of the genes that the tumours lose most: 0 as in those, and 1 as in normal samples."""
    genes = np.arange(len(table.states.genes))
    if is_normal.all() or not is_normal.any():
        return is_normal.astype(float)

    def logs(rows: np.ndarray) -> np.ndarray:
        return _logs(table, rows, genes)

    normal, tumour = _mean(logs, is_normal), _mean(logs, ~is_normal * (evidence + _DOUBTFUL))
    spread = np.sqrt(_mean(lambda rows: (logs(rows) - normal) ** 2, is_normal))
    loss = (normal - tumour) / (spread + _LEAST_SD)
    lost = np.sort(best(loss, _LOST_GENES, np.flatnonzero(np.isfinite(loss))))
    (ratios,) = table.map(lambda block: (_logs(table, block, lost) - normal[lost],), "Comparing with normal samples")
    level = np.exp(np.ma.median(np.ma.masked_invalid(ratios), axis=1).filled(-np.inf))
    in_tumours = min(np.exp(np.median((tumour - normal)[lost])), _MOST_IN_TUMOURS)
    return (level - in_tumours) / (1 - in_tumours)


def _logs(table: Table, rows: slice | np.ndarray, genes: np.ndarray) -> np.ndarray:
    samples = table.samples(rows, genes)
    return np.log(samples.values + samples.floor[:, None] + np.outer(samples.one_count / 2, samples.count_scale))


def _mean(read: Callable[[np.ndarray], np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean over the samples of what `read` gives for each gene, or NaN where none has a value."""
    rows, total, weight = np.flatnonzero(weights), np.zeros(1), np.zeros(1)
    for block in np.array_split(rows, len(rows) // _SAMPLES_IN_A_BLOCK + 1):
        values, own = read(block), weights[block].astype(float)
        total, weight = total + own @ np.nan_to_num(values), weight + own @ np.isfinite(values)
    return total / np.where(weight > 0, weight, np.nan)
