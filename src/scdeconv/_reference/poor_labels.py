"""Labels that will not serve: those of poor cells, and pairs that hardly a gene tells apart."""

import numpy as np

from scdeconv._reference.draft import Draft

_SHALLOW = 0.5  # of the counts in a cell of the types that it is a mixture of
_OWN_SHARE = 0.01  # of the counts, in genes that the mixture cannot explain; real types have 0.02 to 0.7
_MIXTURE_GAIN = 0.03  # log-likelihood a count, over that of the likeliest single type
_LEAST_COUNTS = 3000
_MOST_PARTS = 40  # of a mixture: the types that are likeliest by themselves
# Two types are inseparable if fewer genes than this differ twofold, by more standard errors than chance gives.
_LEAST_DIFFERING_GENES, _STANDARD_ERRORS = 3, 3
_MOST_DISTANCE = 0.02  # chi-square, from 0 to 1, beyond what noise gives
_FIRST_LOOK = 64  # of a type's genes, which rule out nearly all pairs


def find_poor_profiles(draft: Draft, genes: np.ndarray) -> np.ndarray:
    """Mask the profiles, of mean UMIs, that are no cell type. `genes` masks those that damage leaves as they are."""
    mean, n_cells, totals = draft.mean, draft.obs["n_cells"], draft.obs["total"]
    poor = np.zeros(len(mean), dtype=bool)
    for rows in draft.rows_by_tissue().values():
        usual = np.average(totals[rows], weights=n_cells[rows])
        logs = np.log(mean[rows] / totals[rows, None] + 1e-7) if len(rows) > _MOST_PARTS else None
        for row in rows[(totals[rows] < _SHALLOW * usual) & (totals[rows] * n_cells[rows] > _LEAST_COUNTS)]:
            likeliest = rows if logs is None else rows[np.argsort(logs @ -(mean[row] * genes))]
            if len(others := likeliest[totals[likeliest] > totals[row]][:_MOST_PARTS]) > 1:
                counts, seen = mean[row] * n_cells[row], genes & (mean[row] > 0)
                levels = mean[others] + 0.5 / n_cells[others, None] * (mean[others].mean(axis=0) > 0) + 1e-9
                shares = levels[:, seen] / (levels @ genes)[:, None]
                poor[row] = _is_shallow_mixture(counts[seen], shares, totals[others] / totals[row])
    return poor


def _is_shallow_mixture(counts: np.ndarray, shares: np.ndarray, sizes: np.ndarray) -> bool:
    """Fit counts as a multinomial mixture of types x genes, whose cells have `sizes` times their counts."""
    weights, total = np.full(len(shares), 1 / len(shares)), max(counts.sum(), 1)
    for _ in range(60):
        weights *= shares @ (counts / (weights @ shares)) / total
    expected = total * weights @ shares
    own = counts[counts > 3 * expected + 3 * np.sqrt(expected) + 3].sum() / total
    gain = (np.log(expected / total) @ counts - (np.log(shares) @ counts).max()) / total
    return bool(own < _OWN_SHARE and gain > _MIXTURE_GAIN and weights @ (1 / sizes) < _SHALLOW)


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
