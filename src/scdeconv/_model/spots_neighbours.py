"""A spot of few counts says little by itself, and its neighbours tend to be like it."""

import numpy as np
from scipy import sparse

from scdeconv._core.threads import thread_map
from scdeconv._model.spots_parameters import SpotParameters

_SPOTS_IN_A_BLOCK = 20_000


def pool_neighbours(
    rna: np.ndarray,
    n_counts: np.ndarray,
    positions: np.ndarray,
    sampled: np.ndarray,
    parameters: SpotParameters,
    n_jobs: int | None,
) -> None:
    """Move the shallow spots' rows of `rna`, in place, towards their neighbours'.

    Each moves by the part of its difference from them that counting noise accounts for. How much spots truly differ
    from their neighbours is learnt from those `sampled`, so that sharp borders and scattered cells are not blurred.
    """
    from scipy.spatial import KDTree

    totals = rna.sum(axis=1)
    usable = (totals > 0) & np.isfinite(positions).all(axis=1)
    placed, sampled = np.flatnonzero(usable), sampled[usable[sampled]]
    shallow = placed[n_counts[placed] < parameters.shallow_counts]
    if not len(shallow) or min(len(placed), len(sampled)) < parameters.n_neighbours + 2:
        return
    tree, unpooled = KDTree(positions[placed], balanced_tree=False, compact_nodes=False), rna.astype(np.float32)
    trust = n_counts / (n_counts + parameters.shallow_counts) / np.maximum(totals, 1e-300)

    def own_and_around(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances, nearest = tree.query(positions[rows], parameters.n_neighbours + 2)
        nearest = placed[nearest]
        # Weights fall to 0 at the furthest, so it does not matter which of equally far spots were found.
        weights = (1 - (distances / (distances[:, -1:] + 1e-300)) ** 2) * trust[nearest] * (nearest != rows[:, None])
        ends = np.arange(len(rows) + 1) * nearest.shape[1]
        own = rna[rows] / totals[rows, None]
        neighbours = (weights.ravel().astype(np.float32), nearest.ravel(), ends)
        around = sparse.csr_matrix(neighbours, (len(rows), len(rna))) @ unpooled + 1e-9 * own
        return own, around / around.sum(axis=1, keepdims=True)

    own, around = own_and_around(sampled)
    noise = parameters.counts_per_draw * np.mean(1 - np.vecdot(own, own)) / np.maximum(n_counts, 1)
    true_difference = max(np.vecdot(own - around, own - around).mean() - noise[sampled].mean(), 0)
    moved = noise / (noise + true_difference + 1e-300) * (1 - n_counts / parameters.shallow_counts)

    def pool(rows: np.ndarray) -> None:
        own, around = own_and_around(rows)
        rna[rows] = (own + moved[rows, None] * (around - own)) * totals[rows, None]

    blocks = np.array_split(shallow, 1 + len(shallow) // _SPOTS_IN_A_BLOCK)
    list(thread_map(pool, blocks, n_jobs=n_jobs, label="Pooling neighbours"))
