"""What varies between a slide's spots, whatever the reference says: genes, regions and neighbours."""

import numpy as np
from scipy import sparse

from scdeconv._core.threads import thread_map
from scdeconv._model.profiles import best
from scdeconv._model.spots_parameters import SpotParameters

SPOTS_IN_A_BLOCK = 20_000


def variable_genes(counts: sparse.csr_matrix, parameters: SpotParameters) -> np.ndarray:
    """Return the strong genes whose chi-squared between spots is furthest beyond that of counting noise."""
    totals, sums = counts @ np.ones(counts.shape[1]), np.ones(counts.shape[0]) @ counts
    pairs = counts.copy()
    pairs.data *= pairs.data - 1
    strong = best(sums, parameters.n_strong_genes, np.flatnonzero(sums))
    excess = totals.sum() / np.maximum(sums, 1e-300) * (1 / totals @ pairs) - sums
    return best(excess, min(parameters.n_variable_genes, (len(strong) + 1) // 2), strong)


def match_reference(
    counts: sparse.csr_matrix,
    amounts: np.ndarray,
    expected: np.ndarray,
    unscaled: np.ndarray,
    parameters: SpotParameters,
) -> dict[str, float]:
    """Return the share of the variable genes that are foreign, and the mean share of their variation that is explained.

    Gene factors can make any reference match a slide's average spot. They cannot make it follow the slide's pattern.
    The fit of spots x genes is `amounts @ expected`, and `unscaled` is `expected` without gene factors.
    """
    genes, totals = variable_genes(counts, parameters), counts @ np.ones(counts.shape[1])
    observed = counts[:, genes].toarray()
    sums, of_cells = observed.sum(axis=0), amounts[:, :-1].sum(axis=0) @ unscaled[:-1]
    foreign = sums / totals.sum() > parameters.foreign_fold * of_cells[genes] / of_cells.sum()

    even = np.outer(totals, sums / totals.sum())
    fitted = amounts @ expected[:, genes] * (totals / (amounts @ expected.sum(axis=1) + 1e-300))[:, None]
    fitted *= sums / (fitted.sum(axis=0) + 1e-300)
    before, after = ((((observed - mean) ** 2 - observed) / even).sum(axis=0) for mean in (even, fitted))
    explained = np.clip((before - after) / np.maximum(before, 1), 0, 1)
    return {"foreign_genes": float(foreign.mean()), "explained_variation": float(explained.mean())}


def split_regions(counts: sparse.csr_matrix, parameters: SpotParameters) -> np.ndarray:
    """Return regions x spots of 0 and 1. The most varied region is cut along its first principal axis, each time."""
    totals = counts @ np.ones(counts.shape[1])
    values = np.sqrt(counts[:, variable_genes(counts, parameters)].toarray() / totals[:, None])
    values /= np.sqrt(values.std(axis=0)) + 1e-9
    region_of = np.zeros(len(values), dtype=int)
    for new in range(1, parameters.n_regions):
        centred = [values[region_of == region] - values[region_of == region].mean(axis=0) for region in range(new)]
        widest = int(np.argmax([(part**2).sum() for part in centred]))
        beyond = centred[widest] @ np.linalg.eigh(centred[widest].T @ centred[widest])[1][:, -1] > 0
        if beyond.all() or not beyond.any():
            break
        region_of[np.flatnonzero(region_of == widest)[beyond]] = new
    return np.eye(region_of.max() + 1)[region_of].T


def pool_neighbours(
    rna: np.ndarray,
    n_counts: np.ndarray,
    positions: np.ndarray,
    sampled: np.ndarray,
    parameters: SpotParameters,
    n_jobs: int | None,
) -> None:
    """Move the rows of `rna` of spots with few counts, in place, towards their neighbours', which tend to be alike.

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

    blocks = np.array_split(shallow, 1 + len(shallow) // SPOTS_IN_A_BLOCK)
    list(thread_map(pool, blocks, n_jobs=n_jobs, label="Pooling neighbours"))
