"""Labels of poor cells, told by their values: shallow, with no genes of their own, and a mixture of other types."""

import numpy as np

from scdeconv._reference.draft import Draft

_SHALLOW = 0.5  # of the counts in a cell of the types that it is a mixture of
_OWN_SHARE = 0.01  # of the counts, in genes that the mixture cannot explain; real types have 0.02 to 0.7
_MIXTURE_GAIN = 0.03  # log-likelihood a count, over that of the likeliest single type
_LEAST_COUNTS = 3000
_MOST_PARTS = 40  # of a mixture: the types that are likeliest by themselves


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
