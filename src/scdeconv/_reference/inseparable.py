"""The pairs of types that hardly a gene tells apart."""

import numpy as np

# Two types are inseparable if fewer genes than this differ twofold, by more standard errors than chance gives.
_LEAST_DIFFERING_GENES, _STANDARD_ERRORS = 3, 3
_MOST_DISTANCE = 0.02  # chi-square, from 0 to 1, beyond what noise gives
_FIRST_LOOK = 64  # of a type's genes, which rule out nearly all pairs


def inseparable_pairs(profiles: np.ndarray, errors: np.ndarray) -> list[tuple[int, int]]:
    """Return pairs of rows of linear types x genes, given their standard errors."""
    factors = (1 / np.maximum(profiles.mean(axis=1, keepdims=True), 1e-30)).astype(np.float32)
    levels = profiles.astype(np.float32) * factors
    genes = levels.max(axis=0) > 0.2  # of the mean gene's level
    levels, variances = levels.compress(genes, axis=1), (errors.compress(genes, axis=1) * factors) ** 2
    least = min(_LEAST_DIFFERING_GENES, 1 + genes.sum() // 100)

    def count_above(row: int, others: int | slice, columns: np.ndarray | slice) -> np.ndarray:
        excess = levels[row, columns] - 2 * levels[others, columns] - 0.04
        noise = _STANDARD_ERRORS**2 * (variances[row, columns] + 4 * variances[others, columns])
        return ((excess > 0) & (excess**2 > noise)).sum(axis=-1)

    everything, n_first = slice(None), min(_FIRST_LOOK, levels.shape[1])
    likeliest = np.argpartition(2 * levels.mean(axis=0) - levels, n_first - 1, axis=1)[:, :n_first]
    seen = np.array([count_above(row, everything, columns) for row, columns in enumerate(likeliest)])
    pairs = []
    for first, second in np.argwhere(np.triu(seen + seen.T < least, 1)):
        if count_above(first, second, everything) + count_above(second, first, everything) >= least:
            continue
        # In a type of few cells no gene stands out from its error, but all of them together still do.
        both = levels[first] + levels[second] + 0.4
        distance = ((levels[first] - levels[second]) ** 2 / both).sum() / both.sum()
        chance = ((variances[first] + variances[second]) / both).sum() / both.sum()
        if distance <= _MOST_DISTANCE + min(chance, 3 * _MOST_DISTANCE):
            pairs.append((first, second))
    return pairs
