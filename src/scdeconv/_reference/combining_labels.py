"""Labels of different studies that were left apart, but look like one cell type."""

import re

import numpy as np

from scdeconv._reference.combining_consensus import FLOOR, StudyProfiles, known_mean, membership

_LEAST_CORRELATION = 0.5
_MARKERS_A_TYPE = 50


def look_alikes(profiles: StudyProfiles, names: list[str]) -> list[tuple[str, str]]:
    """Pair types that no study has both of, where their spelling or their marker genes agree."""
    has_type = (membership(profiles.study) @ membership(profiles.cell_type).T).toarray() > 0
    is_apart = ~(has_type.T @ has_type)
    if not is_apart.any():
        return []
    spellings = np.array([_spelling(name) for name in names])
    is_alike, correlation = spellings[:, None] == spellings, _marker_correlation(profiles)
    for types in has_type:  # a type can pair only with its nearest in each study
        among = correlation[:, types]
        is_alike[:, types] |= (among == among.max(axis=1, keepdims=True)) & (among > _LEAST_CORRELATION)
    return [(names[a], names[b]) for a, b in np.argwhere(np.triu((is_alike | is_alike.T) & is_apart))]


def _spelling(label: str) -> str:
    return re.sub(r"cells?$|(?<=...)s$|[\s._]|-(?=\w)", "", label.lower())


def _marker_correlation(profiles: StudyProfiles) -> np.ndarray:
    """Return types x types: how alike they differ from the middle of their own studies, which leaves platforms out."""
    logs = np.log(profiles.values + 3 * FLOOR)
    sizes = np.bincount(profiles.study)
    middles = np.array([np.median(logs[profiles.study == study], axis=0) for study in range(len(sizes))])
    # The middle of one or two types says little, so they are set against the other studies'.
    middles[sizes < 3] = known_mean(middles, (sizes >= 3)[None].astype(float))
    contrasts = known_mean(logs - middles[profiles.study], membership(profiles.cell_type))
    markers = np.argsort((np.nan_to_num(contrasts) ** 2).sum(axis=0))[-_MARKERS_A_TYPE * max(len(contrasts), 10) :]
    known, contrasts = ~np.isnan(contrasts[:, markers]), np.nan_to_num(contrasts[:, markers])
    contrasts -= known * contrasts.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    squares = contrasts**2 @ known.T
    return contrasts @ contrasts.T / np.maximum(np.sqrt(squares * squares.T), 1e-12)
