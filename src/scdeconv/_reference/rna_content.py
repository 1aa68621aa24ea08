"""RNA per cell of each profile, from UMI totals compared within a donor and assay."""

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._measurement.references import annotated_nuclei
from scdeconv._messages import listed, logger
from scdeconv._reference.groups import Groups, encode

_LIBRARY_COLUMNS = ("batch", "library", "library_id", "sample", "sample_id", "orig.ident")
# Two types' depths can be compared if this share of the rarer one's cells were sequenced beside the other's.
_LEAST_OVERLAP = 0.1


def relative_depths(totals: np.ndarray, obs: pd.DataFrame, groups: Groups, cells: np.ndarray) -> np.ndarray:
    """Return the depth of each of `cells`, which is that of its donor and assay over the mean, and NaN for others.

    It fits total = content of the type x depth of the batch, by scaling each in turn until both margins agree.
    """
    n_pairs = len(groups.tissues) * len(groups.types)
    block_of, blocks = pd.factorize((_batches(obs, groups) * n_pairs + groups.pair_of)[cells])
    batch, pair = pd.factorize(blocks // n_pairs)[0], blocks % n_pairs
    sizes, sums = np.bincount(block_of), np.bincount(block_of, totals[cells])
    by_pair, by_batch = np.bincount(pair, sums, n_pairs), np.bincount(batch, sums)
    depth = np.ones(len(by_batch))
    for _ in range(200):
        content = by_pair / np.maximum(np.bincount(pair, sizes * depth[batch], n_pairs), 1e-300)
        previous, depth = depth, by_batch / np.maximum(np.bincount(batch, sizes * content[pair]), 1e-300)
        if np.abs(depth - previous).max() < 1e-9:
            break
    depths = np.full(len(totals), np.nan)
    depths[cells] = depth[batch[block_of]] / max(np.average(depth[batch], weights=sizes), 1e-300)
    return depths


def _batches(obs: pd.DataFrame, groups: Groups) -> np.ndarray:
    """Return a code for each combination of a donor, an assay, and cells or nuclei."""
    assay_of = encode(obs["assay"])[0] + 1 if "assay" in obs else 0
    return (2 * assay_of + (annotated_nuclei(obs) == 1)) * len(groups.donors) + groups.donor_of


def mean_content(totals: np.ndarray, depths: np.ndarray, group_of: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the mean total of each group's cells as if all had one depth, or NaN. A cell of no group has -1."""
    cells = np.isfinite(depths) & (group_of >= 0)
    sums, sizes = (np.bincount(group_of[cells], values[cells], n_groups) for values in (totals, depths))
    return np.divide(sums, sizes, out=np.full(n_groups, np.nan), where=sums > 0)


def rna_content(
    totals: np.ndarray, depths: np.ndarray, groups: Groups, made_of: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """Return the mean total of a cell for each profile of `plan_profiles`, as if all batches had one depth."""
    counts = groups.count(np.isfinite(depths))
    content = mean_content(totals, depths, groups.pair_of, counts.size).reshape(counts.shape)
    tissue_of, (source_of, type_of) = own // len(groups.types), np.divmod(made_of, len(groups.types))
    values = content[source_of, type_of]
    for tissue, source in {*zip(tissue_of, source_of, strict=True)}:
        # Tissues are sequenced to different depths, which the types that they share reveal.
        shared = np.isfinite(content[tissue] + content[source])
        if tissue != source and shared.any():
            ratio = np.log(content[tissue, shared] / content[source, shared])
            weights = np.minimum(counts[tissue], counts[source])[shared]
            values[(tissue_of == tissue) & (source_of == source)] *= np.exp(np.average(ratio, weights=weights))
    if (missing := np.isnan(values)).any() and not missing.all():
        names = [groups.types[code] for code in np.unique(type_of[missing])]
        logger.info(f"No comparable RNA content, so a typical one stands in: {listed(names)}.")
        known = pd.Series(values)
        values = known.fillna(known.groupby(type_of).transform("mean")).fillna(known.median()).to_numpy()
    return values


def is_comparable(obs: pd.DataFrame, groups: Groups, cells: np.ndarray) -> np.ndarray:
    """Mask the pairs whose totals in `cells` tell of size, and not just of the depth of libraries of their own.

    These are each tissue's largest set of types that are linked by shared libraries.
    """
    library_of = _batches(obs, groups)
    for name in (name for name in obs if name in _LIBRARY_COLUMNS):
        codes, names = encode(obs[name])
        if 5 * len(names) < len(obs):  # or else it names cells
            library_of = pd.factorize(library_of * (len(names) + 1) + codes)[0]
    comparable = np.zeros((len(groups.tissues), len(groups.types)), dtype=bool)
    for tissue, mask in enumerate(comparable):
        own = np.flatnonzero(cells & (groups.tissue_of == tissue))
        (type_of, types), (library, libraries) = (pd.factorize(c[own], sort=True) for c in (groups.type_of, library_of))
        if len(own):
            counts = np.bincount(type_of * len(libraries) + library, minlength=len(types) * len(libraries))
            mask[types] = _largest_linked_set(counts.reshape(len(types), -1))
    return comparable.ravel()


def _largest_linked_set(counts: np.ndarray) -> np.ndarray:
    """Mask the rows of types x libraries that are in the largest set. A set of one among several is none."""
    from scipy.sparse.csgraph import connected_components

    sizes = counts.sum(axis=1)
    shared = np.array([np.minimum(row[row > 0], counts[:, row > 0]).sum(axis=1) for row in counts])
    linked = sparse.csr_matrix(shared > _LEAST_OVERLAP * np.minimum.outer(sizes, sizes))
    set_of = connected_components(linked, directed=False)[1]
    largest = set_of == np.bincount(set_of).argmax()
    return largest & (largest.sum() > 1 or len(counts) == 1)
