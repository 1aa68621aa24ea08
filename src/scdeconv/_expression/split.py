"""Each type's part of each gene in each sample, and how far it can be relied on.

The parts start as the cohort's levels, times each sample's mix of states. What that leaves of a gene is given to
the types in two steps, each in proportion to how much the types are expected to vary: first what the gene has in
common with many others, which in a tumour is mostly the malignant cells' doing, and then what is its own.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from scdeconv._core.jit import kernel
from scdeconv._core.threads import thread_map
from scdeconv._expression.levels import fit_levels, guide_genes, strong_patterns
from scdeconv._expression.mixtures import Mixtures, States, fill_gaps, one_count

#: With less of a sample's RNA than this, a type's expression in it cannot be told.
LEAST_SHARE = 0.05
_GUIDE_GENES = 5000
_MOST_PATTERNS, _SAMPLES_PER_PATTERN, _GENES_PER_PATTERN = 20, 5, 50
# Variances of logs between samples: of a type's own level, and of the measurement.
_OWN, _OWN_IN_TUMOUR, _TECHNICAL = 0.06, 0.1, 0.01
#: How many times more a tumour follows the shared patterns than other types do, as a variance.
_TUMOUR_IN_PATTERNS = 15.0
#: The variances above weigh as much as this many samples.
_PRIOR_SAMPLES = 4
_SHARE_ERROR = 0.01
#: No sample is taken to have been counted more deeply than this, per million.
_FINEST_COUNT = 0.05
_SAMPLES_FOR_RELIABILITY = 100
_NEWTON_STEPS = 3
_VALUES_IN_A_BLOCK = 2_500_000


def split_samples(
    mixtures: Mixtures, members: pd.DataFrame, in_group: sparse.csr_array, *, with_noise: bool, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Share out the genes among the columns of labels x types, and average over the rows of groups x fitted samples.

    Return types x groups x genes in the bulk's unit; and types x genes of the share of the gene, and the reliability.
    """
    rows, n_types, n_genes = np.flatnonzero(mixtures.fitted), members.shape[1], mixtures.bulk.n_vars
    values, sums = mixtures.per_million(rows)
    incomplete, gaps = fill_gaps(values)
    states, means = mixtures.states(rows, members), values.mean(axis=0)
    levels, guides = _state_levels(values, states), guide_genes(means, _GUIDE_GENES)
    patterns = _shared_patterns(values[:, guides], states.shares.astype(np.float32) @ levels[:, guides])
    count = np.maximum(one_count(values, means), _FINEST_COUNT)[:, None]

    parts, by_gene = np.empty((n_types, in_group.shape[0], n_genes), np.float32), np.empty((2, n_types, n_genes))
    in_own_unit = (in_group * (sums / 1e6)).astype(np.float32).tocsr()

    def split_block(genes: slice) -> None:
        own, by_gene[:, :, genes] = _split_genes(
            values[:, genes], levels[:, genes], states, patterns, count, with_noise
        )
        measured, here = np.ones(own.shape[1:], np.float32), (genes.start <= incomplete) & (incomplete < genes.stop)
        if here.any():
            measured[:, incomplete[here] - genes.start] = ~gaps[:, here]
            own *= measured
        for k in range(n_types):
            parts[k, :, genes] = in_own_unit @ own[k]
        if ((sizes := in_group @ measured) != 1).any():
            parts[:, :, genes] /= np.where(sizes > 0, sizes, np.nan)

    width = max(_VALUES_IN_A_BLOCK // (n_types * len(rows)), 16)
    blocks = [slice(start, start + width) for start in range(0, n_genes, width)]
    list(thread_map(split_block, blocks, n_jobs=n_jobs, label="Splitting"))
    return parts, by_gene[0], by_gene[1] * values.any(axis=0)


def _state_levels(values: np.ndarray, states: States) -> np.ndarray:
    """Return states x genes. A state stands to its type as in the reference, but none is taken to lack a gene."""
    shares, type_of = states.shares @ states.members, states.members.argmax(axis=1)
    levels = fit_levels(values, shares, states.types, shares[:, :0])[0]
    ratios = states.profiles / (states.types.means[type_of] + 1e-300)
    return (levels[type_of] * (0.1 + 0.9 * np.where(ratios >= 0, ratios, 1))).astype(np.float32)


def _shared_patterns(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return orthonormal samples x the patterns in which many genes depart from what was expected."""
    ratios, (n_samples, n_genes) = _log_ratios(values, expected), values.shape
    most = min(_MOST_PATTERNS, n_samples // _SAMPLES_PER_PATTERN, n_genes // _GENES_PER_PATTERN)
    standardised = (ratios - ratios.mean(axis=0)) / ratios.std(axis=0).clip(0.05)
    return strong_patterns(standardised, n_samples - 1, most).astype(np.float32)


def _split_genes(
    values: np.ndarray, levels: np.ndarray, states: States, patterns: np.ndarray, count: np.ndarray, with_noise: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Split samples x genes, where `count` is one count in each sample. The parts add up only `with_noise`."""
    (n_samples, n_patterns), shares = patterns.shape, states.shares.astype(np.float32)
    parts = np.empty((states.members.shape[1], *values.shape), np.float32)
    for part, own in zip(parts, states.members.T > 0, strict=True):
        np.dot(shares[:, own], levels[own], out=part)
    some = slice(None, None, n_samples // _SAMPLES_FOR_RELIABILITY + 1)
    is_malignant = states.types.is_malignant[:, None]
    values, before, expected = np.ascontiguousarray(values), parts[:, some].copy(), parts.sum(axis=0)

    fitted = _follow_patterns(values, expected, patterns)
    in_patterns = _scaled_to(
        np.where(is_malignant, _TUMOUR_IN_PATTERNS, 1), before, np.log((fitted + 1) / (expected + 1)).var(axis=0)
    )
    move_to_sums(parts, in_patterns, fitted)

    # One count is added to both sides of a ratio, so that a gene with few counts varies no more than they do.
    ratios, counting = np.log((values + count) / (fitted + count)), count / (fitted + 4 * count)
    usual = np.where(is_malignant, _OWN_IN_TUMOUR, _OWN)
    prior = (usual * _weights(parts[:, some])).sum(axis=0) + _TECHNICAL + counting.mean(axis=0)
    total = (n_samples * ratios.var(axis=0) + _PRIOR_SAMPLES * prior) / (n_samples - n_patterns - 1 + _PRIOR_SAMPLES)
    noise = (_TECHNICAL * np.sqrt(total / prior)).astype(np.float32) + counting
    own = _scaled_to(usual, parts[:, some], np.maximum(total - noise.mean(axis=0), 0.2 * total))
    reliability = _reliability(
        shares[some] @ states.members.astype(np.float32), before, parts[:, some], in_patterns, own, noise[some]
    )
    gene_share = (parts[:, some] / fitted[some]).mean(axis=1)

    if not with_noise:
        signal = np.einsum("ksg,ksg,kg->sg", parts, parts, own) / fitted**2
        values = np.maximum((fitted + count) * np.exp(ratios * signal / (signal + noise)) - count, 0)
    move_to_sums(parts, own, values)
    return parts, [gene_share, reliability]


def _log_ratios(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return logs of samples x genes over what was expected. The offset keeps a silent gene from an extreme value."""
    offset = 0.3 * expected + 1
    return np.log((values + offset) / (expected + offset))


def _follow_patterns(values: np.ndarray, expected: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Move the expected samples x genes along the patterns, as far as each gene follows them more than noise would."""
    ratios, (n_samples, n_patterns) = _log_ratios(values, expected), patterns.shape
    loadings, mean = patterns.T @ ratios, ratios.mean(axis=0)
    explained = (loadings**2).sum(axis=0) + 1e-12
    by_chance = (n_samples * ratios.var(axis=0) - explained) * n_patterns / max(n_samples - n_patterns - 1, 1)
    change = np.exp(mean + patterns @ (loadings * (1 - by_chance / explained).clip(0, 1))) - 1
    return np.maximum(expected + change * (1.3 * expected + 1), 0.05 * expected)


def _weights(parts: np.ndarray) -> np.ndarray:
    """Return types x genes: how much of the variance of a type's log passes to the log of the sum."""
    return ((parts / parts.sum(axis=0)) ** 2).mean(axis=1)


def _scaled_to(relative: np.ndarray, parts: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the variances of types x genes that keep the ratios of `relative`, and give each gene's sum `variance`."""
    scale = (variance + 1e-6) / (relative * _weights(parts)).sum(axis=0)
    return (relative * scale).astype(np.float32, order="C")


def _reliability(
    shares: np.ndarray, before: np.ndarray, after: np.ndarray, shared: np.ndarray, own: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Return types x genes: the correlation with the truth, from the variance that the two steps recover."""
    first, second = (
        (parts / parts.sum(axis=0)) ** 2 * each[:, None] for parts, each in ((before, shared), (after, own))
    )
    told = (shares >= LEAST_SHARE).T.astype(np.float32)
    told /= told.sum(axis=1, keepdims=True).clip(1)
    recovered = shared * np.einsum("ks,ksg->kg", told, first / first.sum(axis=0))
    recovered += own * np.einsum("ks,ksg->kg", told, second / (second.sum(axis=0) + noise))
    # What the states explain is known already, and counts as far as the sample shows the type's part of the gene.
    logs = np.log(before / shares.T[:, :, None])
    logs -= np.einsum("ks,ksg->kg", told, logs)[:, None]
    by_states = np.einsum("ks,ksg->kg", told, (logs * before / before.sum(axis=0)) ** 2)
    recovered += by_states
    # An error in a type's share moves all its genes, and is larger beside a small share.
    by_share = (told * (_SHARE_ERROR / np.maximum(shares.T, LEAST_SHARE)) ** 2).sum(axis=1, keepdims=True)
    return recovered / np.sqrt((shared + own + by_states) * (recovered + by_share) + 1e-30)


@kernel
def move_to_sums(parts: np.ndarray, variances: np.ndarray, sums: np.ndarray) -> None:
    """Change types x samples x genes in place, as little as can be, so that they add up to samples x genes.

    Each part is a gamma variable, whose variance over its squared mean is in types x genes. Given their sum, the parts
    are near `part / (1 - tilt * part * variance)` for one tilt, which Newton's method finds. So they stay above 0, and
    a large rise goes to the type that varies most. All arrays are in single precision.
    """
    n_types, n_samples, n_genes = parts.shape
    one, tiny = np.float32(1), np.float32(1e-4)
    tilt, widest = np.empty(n_genes, np.float32), np.empty(n_genes, np.float32)
    total, slope = np.empty(n_genes, np.float32), np.empty(n_genes, np.float32)
    for s in range(n_samples):
        tilt[:], widest[:], total[:], slope[:] = 0, 0, 0, 0
        for k in range(n_types):
            part, variance = parts[k, s], variances[k]
            for g in range(n_genes):
                total[g] += part[g]
                slope[g] += part[g] * part[g] * variance[g]
                widest[g] = max(widest[g], part[g] * variance[g])
        for step in range(_NEWTON_STEPS):
            for g in range(n_genes):
                newton = total[g] * (one - total[g] / (sums[s, g] + tiny * total[g])) / slope[g]
                tilt[g] += min(newton, np.float32(0.9) * (one / widest[g] - tilt[g]))
            total[:], slope[:] = 0, 0
            for k in range(n_types):
                part, variance = parts[k, s], variances[k]
                for g in range(n_genes):
                    moved = part[g] / (one - tilt[g] * part[g] * variance[g])
                    total[g] += moved
                    slope[g] += moved * moved * variance[g]
                    if step == _NEWTON_STEPS - 1:
                        part[g] = moved
        for g in range(n_genes):
            total[g] = sums[s, g] / total[g]
        for k in range(n_types):
            part = parts[k, s]
            for g in range(n_genes):
                part[g] *= total[g]
