"""Markers: the genes in which a type stands furthest above every other, and those that name its lineage."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scdeconv._model.profiles import EXPRESSED_GENES, best, per_million

# Counts per million: what is added before taking logs, and the least for an expressed gene.
_PSEUDOCOUNT, _EXPRESSED = 3.0, 15.0
#: Counts per million from which a lineage's marker counts as expressed.
MARKER_LEVEL = 50.0
_LEAST_SCORE = 1.2
_AMBIENT_GAP = 1.5  # markers this far under their best type, in logs, have leaked from it


@dataclass(frozen=True)
class Contrasts:
    """Types x genes in counts per million, with their standard errors."""

    profiles: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, profiles: np.ndarray, error: np.ndarray | None = None) -> "Contrasts":
        """Normalise linear profiles and their standard errors."""
        totals = profiles.sum(axis=1, keepdims=True)
        factor = 1e6 * min(profiles.shape[1] / EXPRESSED_GENES, 1) / np.where(totals > 0, totals, 1)
        return cls(profiles * factor, np.zeros_like(profiles) if error is None else error * factor)

    @cached_property
    def expressed(self) -> np.ndarray:
        """Mask of the genes that some type expresses; at least half of those that any type has."""
        peak = self.profiles.max(axis=0)
        return peak >= min(_EXPRESSED, np.median(peak[peak > 0]))

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Logs of the profiles less and plus their error. A difference counts only where these do not overlap."""
        low, high = np.maximum(self.profiles - self.error, 0), self.profiles + self.error
        return np.log(low + _PSEUDOCOUNT), np.log(high + _PSEUDOCOUNT)

    @cached_property
    def specificity(self) -> np.ndarray:
        """Types x genes: how far each type stands above every other on the log scale."""
        return self.bounds[0] - highest_other(self.bounds[1])

    @cached_property
    def _on_top(self) -> np.ndarray:
        return (self.profiles == self.profiles.max(axis=0)) & self.expressed

    def markers(self, most: int, among: np.ndarray | bool = True) -> list[np.ndarray]:
        """Return each type's most specific genes, best first."""
        on_top = self._on_top & among
        return [best(scores, most, np.flatnonzero(mine)) for scores, mine in zip(self.specificity, on_top, strict=True)]


def highest_other(rows: np.ndarray) -> np.ndarray:
    """Return, for each entry, the highest in its column among the other rows."""
    first, second = rows[0].copy(), np.full_like(rows[0], -np.inf)
    for row in rows[1:]:
        np.maximum(second, np.minimum(first, row), out=second)
        np.maximum(first, row, out=first)
    return np.where(rows == first, second, first)


def marker_level(values: np.ndarray) -> np.ndarray:
    """Return the mean of rows x markers, less the highest, which may have a second home, and the lowest third."""
    return np.sort(values, axis=1)[:, ::-1][:, 1 : (2 * values.shape[1] + 2) // 3].mean(axis=1)


def read_lineages(profiles: np.ndarray, fitted: np.ndarray, markers: list[np.ndarray]) -> np.ndarray:
    """Return the position in `markers` of each linear profile's lineage, or -1."""
    # A panel of genes holds more than its fair part of the RNA, though not all of it.
    panel = max(EXPRESSED_GENES / fitted.sum(), 1) ** 0.5
    factor = panel * per_million(profiles.compress(fitted, axis=1))[:, None] / MARKER_LEVEL
    scores = np.array(
        [
            np.full(len(profiles), _LEAST_SCORE),
            *(marker_level(np.log1p(factor * profiles[:, genes])) for genes in markers),
        ]
    )
    return np.where(scores > scores.max(axis=1, keepdims=True) - _AMBIENT_GAP, scores, 0).argmax(axis=0) - 1
