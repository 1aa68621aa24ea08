"""Whether a sample holds a tumour: by its chromosome arms, and by how it differs from the table's normal samples."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from scdeconv._deconvolve.align import Table
from scdeconv._genes import gene_loci
from scdeconv._model.aneuploidy import Dosage, arm_dosage, diploid_baseline, residuals
from scdeconv._model.profiles import best
from scdeconv._model.tumour import TumourParameters

#: Normal tissue is told by so many genes, whose logs have at least this SD between normal samples.
LOST_GENES, LEAST_SD = 25, 0.3
#: In teaching which genes tumours lose, a sample with no sign of one counts this much.
DOUBTFUL = 0.05
#: Where no gene is lost by even half, the other samples are mostly normal too, and show no tumour's level.
MOST_IN_TUMOURS = 0.5


def measure_arms(table: Table, is_normal: np.ndarray) -> tuple[Dosage, pd.DataFrame]:
    """Compare each sample with the reference's normal types, and then with any normal samples.

    The table has each arm's log2 ratio. It is empty, and the dosage NaN, where the genes cannot tell.
    """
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
        return Dosage(np.empty((n_samples, 0)), *np.full((2, n_samples), np.nan)), pd.DataFrame()

    def left(rows: slice | np.ndarray) -> np.ndarray:
        return residuals(_logs(table, rows, baseline.genes), baseline)

    usual = _mean(left, is_normal) if is_normal.any() else 0
    dosage = Dosage(*table.map(lambda block: arm_dosage(left(block) - usual, baseline), "Measuring chromosome arms"))
    arms = pd.DataFrame(dosage.arms / np.log(2), columns=loci.arms[: dosage.arms.shape[1]])
    return dosage, arms.dropna(axis=1, how="all")


def likeness_to_normals(
    table: Table, is_normal: np.ndarray, evidence: np.ndarray, constants: TumourParameters
) -> np.ndarray:
    """Return 1 for a sample that is like the normal ones in the genes that the tumours lose most, falling to 0."""
    if is_normal.all() or not is_normal.any():
        return is_normal.astype(float)

    def logs(rows: np.ndarray) -> np.ndarray:
        return _logs(table, rows, np.arange(len(table.states.genes)))

    normal, tumour = _mean(logs, is_normal), _mean(logs, ~is_normal * (evidence + DOUBTFUL))
    spread = np.sqrt(_mean(lambda rows: (logs(rows) - normal) ** 2, is_normal))
    loss = (normal - tumour) / (spread + LEAST_SD)
    lost = np.sort(best(loss, LOST_GENES, np.flatnonzero(np.isfinite(loss))))
    (ratios,) = table.map(lambda block: (_logs(table, block, lost) - normal[lost],), "Comparing with normal samples")
    level = np.exp(np.ma.median(np.ma.masked_invalid(ratios), axis=1).filled(-np.inf))
    in_tumours = min(np.exp(np.median((tumour - normal)[lost])), MOST_IN_TUMOURS)
    return np.interp((level - in_tumours) / (1 - in_tumours), (constants.tumour_level, constants.normal_level), (0, 1))


def _logs(table: Table, rows: slice | np.ndarray, genes: np.ndarray) -> np.ndarray:
    samples = table.samples(rows, genes)
    return np.log(samples.values + samples.floor[:, None] + np.outer(samples.one_count / 2, samples.count_scale))


def _mean(read: Callable[[np.ndarray], np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean over the samples of what `read` gives for each gene, or NaN where none has a value."""
    rows, total, weight = np.flatnonzero(weights), np.zeros(1), np.zeros(1)
    for block in np.array_split(rows, len(rows) // 64 + 1):
        values, own = read(block), weights[block].astype(float)
        total, weight = total + own @ np.nan_to_num(values), weight + own @ np.isfinite(values)
    return total / np.where(weight > 0, weight, np.nan)
