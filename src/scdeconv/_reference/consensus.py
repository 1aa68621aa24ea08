"""One profile a cell type from several studies' profiles, on arrays.

Each study's profile is modelled as `scale[profile] * platform[study, gene] * consensus[type, gene]`. The platform
factors are learnt from the types that studies share, and have a geometric mean of 1 in every gene.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

# Per million. Under this level a ratio is mostly chance, and is drawn toward 1.
FLOOR = 10.0
_ROUNDS = 4
# Well-measured profiles of one type from two studies differ by about this, relative to their level.
_BETWEEN_STUDIES = 0.4
# The most of one type's level of a gene that leaks into the other cells of its study.
_MOST_AMBIENT = 0.1
# Platforms seldom differ by more than this factor in a gene.
_MOST_PLATFORM = 3


class StudyProfiles(NamedTuple):
    """One row for each study and type, per million. A gene that the study lacks is NaN."""

    values: np.ndarray
    errors: np.ndarray
    study: np.ndarray
    cell_type: np.ndarray


class Consensus(NamedTuple):
    """Types x genes; the profiles that it is made of; and the factors that brought each, and each study, to it."""

    values: np.ndarray
    errors: np.ndarray
    profiles: StudyProfiles
    scale: np.ndarray
    platform: np.ndarray

    def common_content(self, content: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From each profile's RNA per cell, return each type's as if all studies had one depth, and its log's SD.

        Depths are told by shared types, so a type stays NaN unless it is linked to the largest set of others.
        """
        content, study, cell_type = content * self.scale, self.profiles.study, self.profiles.cell_type
        unknown = np.full(cell_type.max() + 1, np.nan)
        if not (known := content > 0).any():
            return unknown, unknown
        types, studies = (membership(codes, known).toarray() for codes in (cell_type, study))
        part = sparse.csgraph.connected_components((types @ studies.T) @ (studies @ types.T))[1]
        linked = part == np.bincount(part, types.any(axis=1)).argmax()
        rows = known & linked[cell_type]
        types, studies, logs = types[:, rows], studies[:, rows], np.log(content[rows])
        design = np.hstack([types.T, studies.T - studies.any(axis=1) / studies.any(axis=1).sum()])
        effects = np.linalg.lstsq(design, logs)[0]
        variance = types @ (logs - design @ effects) ** 2 / np.maximum(types.sum(axis=1) - 1, 1)
        return np.where(linked, np.exp(effects[: len(types)]), np.nan), np.where(linked, np.sqrt(variance), np.nan)


def find_consensus(profiles: StudyProfiles, reliability: np.ndarray) -> Consensus:
    """Fit the scales, and then the platform factors and the consensus in turn. `reliability` weighs the studies."""
    values, errors, study, cell_type = profiles
    is_shared = np.bincount(cell_type)[cell_type] > 1
    by_type = membership(cell_type, reliability[study] / (_BETWEEN_STUDIES**2 + _relative_variance(errors, values)))
    scale, platform = _scales(profiles, is_shared), np.ones((len(reliability), values.shape[1]))
    levelled = _without_ambient(profiles._replace(values=values / scale[:, None]), is_shared)
    for _ in range(_ROUNDS):
        expected = known_mean(levelled / platform[study], by_type)[cell_type]
        platform = _platform_factors(levelled, expected, membership(study, is_shared), reliability)

    corrected = levelled / platform[study]
    consensus = _geometric_mean(corrected, by_type)
    n_studies = membership(cell_type) @ ~np.isnan(values)
    sampling = known_mean((errors / scale[:, None] / platform[study]) ** 2, by_type)
    disagreement = _disagreement(corrected, consensus, by_type, cell_type, n_studies > 1)
    error = np.sqrt(np.fmax(sampling, disagreement) / np.maximum(n_studies, 1))
    return Consensus(*_fill_gaps(consensus, error), profiles, scale, platform)


def membership(codes: np.ndarray, weights: np.ndarray | float = 1.0) -> sparse.csr_array:
    """Return groups x rows, with each row's weight in its own group."""
    return sparse.csr_array((weights * np.ones(len(codes)), (codes, np.arange(len(codes)))))


def known_mean(values: np.ndarray, weights: sparse.csr_array | np.ndarray) -> np.ndarray:
    """Return weighted means of the rows, one for each row of weights, leaving NaN out."""
    known = ~np.isnan(values)
    total = weights @ known
    return np.divide(weights @ np.where(known, values, 0), total, out=np.full(total.shape, np.nan), where=total > 0)


def _geometric_mean(values: np.ndarray, weights: sparse.csr_array | np.ndarray) -> np.ndarray:
    """Average logs, so that what one study alone induced or let leak counts for little."""
    return FLOOR * np.expm1(known_mean(np.log1p(values / FLOOR), weights))


def _relative_variance(errors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return one figure a profile. Weights by gene would favour whichever study happened to see the least."""
    clear = values > 5 * FLOOR
    return np.where(clear, (errors / (values + FLOOR)) ** 2, 0).sum(axis=1) / np.maximum(clear.sum(axis=1), 1)


def _scales(profiles: StudyProfiles, is_shared: np.ndarray) -> np.ndarray:
    """Return each profile's level over that of its type in the widest studies, as few genes may have no true total."""
    values, _, study, cell_type = profiles
    known = ~np.isnan(values)
    width = known.mean(axis=1) ** 8
    by_type = membership(cell_type, width)
    middle = np.where(membership(cell_type) @ known > 1, _geometric_mean(values, by_type), np.nan)
    logs = np.array([[_log_ratio(row, middle[own])] for row, own in zip(values, cell_type, strict=True)])
    logs -= known_mean(logs, by_type)[cell_type]
    # A type that only one study has moves with that study's other types or, without any, by the genes that it covers.
    widest = np.average(np.nan_to_num(values), axis=0, weights=width)
    covered = known @ widest / widest.sum()
    by_coverage = np.where(np.nansum(values, axis=1) > 0.99e6, -np.log(covered / covered.max()), 0)
    by_study = known_mean(logs, membership(study, is_shared))[study, 0]
    return np.exp(np.where(is_shared, logs[:, 0], np.where(np.isnan(by_study), by_coverage, by_study)))


def _log_ratio(first: np.ndarray, second: np.ndarray) -> float:
    """Return the median log ratio of two profiles, in the quarter of their genes that they express the most."""
    level = first * second
    if not (level > 0).any():
        return 0.0
    high = level >= np.quantile(level[level > 0], 0.75)
    return float(np.median(np.log(first[high] / second[high])))


def _without_ambient(profiles: StudyProfiles, is_shared: np.ndarray) -> np.ndarray:
    """Take off the shared types what may have leaked from a study's own, where other studies see far less of it.

    Albumin in a liver's T cells would otherwise pass for its platform's factor, and be taken from the hepatocytes.
    """
    values, _, study, cell_type = profiles
    peak, lowest = np.zeros((study.max() + 1, values.shape[1])), np.full((cell_type.max() + 1, values.shape[1]), np.inf)
    for row, own_study, own_type, shared in zip(values, study, cell_type, is_shared, strict=True):
        np.fmin(lowest[own_type], row, out=lowest[own_type])
        if not shared:
            np.fmax(peak[own_study], row, out=peak[own_study])
    beyond_ambient = 2 * (values - _MOST_AMBIENT * peak[study])  # whole again at twice the most that can leak
    return np.minimum(values, np.maximum(beyond_ambient, _MOST_PLATFORM * lowest[cell_type]))


def _platform_factors(
    values: np.ndarray, expected: np.ndarray, rows: sparse.csr_array, weight: np.ndarray
) -> np.ndarray:
    """Return studies x genes: the ratio of the shared types' mean to the consensus of the same types."""
    expected = np.where(np.isnan(values), np.nan, expected)
    logs = np.log((known_mean(values, rows) + FLOOR) / (known_mean(expected, rows) + FLOOR))
    return np.exp(np.nan_to_num(logs - known_mean(logs, weight[None])))


def _disagreement(
    values: np.ndarray, consensus: np.ndarray, weights: sparse.csr_array, cell_type: np.ndarray, compared: np.ndarray
) -> np.ndarray:
    """Return the variance between studies. What one study alone has measured gets the variance that is usual."""
    known = ~np.isnan(values)
    independent = 1 - (weights**2 @ known) / np.maximum(weights @ known, 1e-100) ** 2
    squares = (values - known_mean(values, weights)[cell_type]) ** 2
    variance = known_mean(squares, weights) / np.maximum(independent, 1e-9)
    clear = compared & (consensus > FLOOR)
    usual = np.median(variance[clear] / consensus[clear] ** 2) if clear.any() else 0
    return np.where(compared, variance, usual * consensus**2)


def _fill_gaps(consensus: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Guess the genes that a type's studies lack, from all the types that have them.

    A gene that those express evenly is taken to be as high. One that marks some of them is taken to be next to silent,
    which is why a study leaves a gene out.
    """
    gaps, every_type = np.isnan(consensus), np.ones((1, len(consensus)))
    typical = _geometric_mean(consensus, every_type)
    evenness = (typical + FLOOR) / (known_mean(consensus, every_type) + FLOOR)
    return np.where(gaps, typical * evenness**3, consensus), np.where(gaps, typical * evenness**2, errors)
