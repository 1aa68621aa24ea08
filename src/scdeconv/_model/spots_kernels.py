"""Compiled loops over the spots of a CSR chunk. `_model.spots` states what `attribute` computes."""

import numpy as np

from scdeconv._core.jit import kernel

# A type gets this many steps to show itself before it can be dropped.
_FIRST_DROP = 3
_NEGLIGIBLE = 1e-30  # smaller numbers would soon be subnormal, which is slow


@kernel
def add_counts(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    by_spot: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write each spot's total, with a weight for each column, and add every column's counts to `sums`."""
    for spot in range(len(indptr) - 1):
        total = 0.0
        for at in range(np.uint64(indptr[spot]), np.uint64(indptr[spot + 1])):
            total += data[at] * weights[indices[at]]
            sums[indices[at]] += data[at]
        by_spot[spot] = total


@kernel
def copy_entries(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    gene_of: np.ndarray,
    counts: np.ndarray,
    genes: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Copy the entries whose column has a gene in `gene_of`, and not -1, to the CSR `counts, genes, ends`."""
    kept = np.uint64(0)
    for spot in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[spot]), np.uint64(indptr[spot + 1])):
            gene = gene_of[indices[at]]
            counts[kept], genes[kept] = data[at], gene  # written regardless, since a branch here cannot be predicted
            kept += np.uint64((gene >= 0) & (data[at] > 0))
        ends[spot + 1] = kept


@kernel
def sum_excess(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    expected: np.ndarray,
    amounts: np.ndarray,
    fold: float,
    margin: float,
    excess: np.ndarray,
) -> None:
    """Write each spot's counts above `fold` x fitted + `margin`. `expected` is columns x components."""
    for spot in range(len(indptr) - 1):
        total = 0.0
        for at in range(np.uint64(indptr[spot]), np.uint64(indptr[spot + 1])):
            if data[at] > margin:
                fitted = 0.0
                for k in range(expected.shape[1]):
                    fitted += expected[indices[at], k] * amounts[spot, k]
                if fitted > 0:  # a column that the signature lacks has none
                    total += max(data[at] - fold * fitted - margin, 0.0)
        excess[spot] = total


@kernel
def attribute(
    counts: np.ndarray,
    genes: np.ndarray,
    ends: np.ndarray,
    profiles: np.ndarray,
    weights: np.ndarray,
    type_of: np.ndarray,
    prior: np.ndarray,
    constants: np.ndarray,
    n_steps: int,
    max_types: int,
    shares: np.ndarray,
    converged: np.ndarray,
    ratios: np.ndarray,
) -> None:
    """Improve each spot's row of `shares` in place by EM. A share that is 0 stays 0.

    `profiles` is genes x components, and the last component is the background. `ratios`, unless it is empty, gains
    what each of its entries is multiplied by to give the weighted counts that the component gets of the gene.
    """
    most_counts, sparsity, least_share, tolerance = constants
    n_components, longest = profiles.shape[1], 1
    for spot in range(len(ends) - 1):
        longest = max(longest, ends[spot + 1] - ends[spot])
    basis, observed, ratio = np.empty((n_components, longest)), np.empty(longest), np.empty(longest)
    mixing, by_type, gain = np.empty(n_components), np.empty(len(prior)), np.empty(len(prior))

    for spot in range(len(ends) - 1):
        own, first, n, total = shares[spot], ends[spot], ends[spot + 1] - ends[spot], 0.0
        for i in range(n):
            gene = genes[first + i]
            observed[i] = weights[gene] * counts[first + i]
            total += observed[i]
            for k in range(n_components):
                basis[k, i] = profiles[gene, k]
        if n == 0:
            own[:], converged[spot] = 0.0, True
            continue
        worth = total * most_counts / (total + most_counts)
        _sum_types(own, type_of, by_type)

        for step in range(n_steps):
            for t in range(len(prior) - 1):
                evidence = worth * by_type[t] + prior[t]
                gain[t] = evidence**2 / ((evidence + sparsity) * by_type[t]) if by_type[t] > 0 else 0.0
            gain[-1] = worth
            for k in range(n_components):
                mixing[k] = own[k] * gain[type_of[k]]
            _divide_by_mixture(observed, basis, mixing, n, ratio)
            change = 0.0
            for k in range(n_components):
                share = mixing[k] * _dot(basis, k, ratio, n) / total if mixing[k] > 0 else 0.0
                change = max(change, abs(share - own[k]))
                own[k] = share if share > _NEGLIGIBLE else 0.0
            _sum_types(own, type_of, by_type)
            converged[spot] = change**2 * worth < tolerance**2
            if least_share > 0 and step >= _FIRST_DROP:
                is_settled = converged[spot] or step >= n_steps // 2
                converged[spot] &= not _drop_types(by_type, least_share, max_types if is_settled else len(prior))
            if converged[spot] and step >= _FIRST_DROP:
                break

        if len(ratios):
            for i in range(n):
                gene = genes[first + i]
                for k in range(n_components):
                    ratios[gene, k] += ratio[i] * mixing[k]


@kernel
def _drop_types(shares: np.ndarray, least: float, most: int) -> bool:
    """Set to 0 the types under `least`, and the weakest if over `most` are left, but never all. Say if any were."""
    dropped = False
    while True:
        weakest, n_present = 0, 0
        for t in range(len(shares) - 1):
            if shares[t] > 0:
                weakest = t if n_present == 0 or shares[t] < shares[weakest] else weakest
                n_present += 1
        if n_present <= 1 or (shares[weakest] >= least and (dropped or n_present <= most)):
            return dropped
        shares[weakest], dropped = 0.0, True


@kernel
def _sum_types(shares: np.ndarray, type_of: np.ndarray, sums: np.ndarray) -> None:
    for t in range(len(sums)):
        sums[t] = 0.0
    for k in range(len(shares)):
        sums[type_of[k]] += shares[k]


@kernel
def _dot(basis: np.ndarray, k: int, values: np.ndarray, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += basis[k, i] * values[i]
    return total


@kernel
def _divide_by_mixture(observed: np.ndarray, basis: np.ndarray, mixing: np.ndarray, n: int, ratio: np.ndarray) -> None:
    for i in range(n):
        ratio[i] = 0.0
    for k in range(len(mixing)):
        amount = mixing[k]
        if amount > 0:
            for i in range(n):
                ratio[i] += amount * basis[k, i]
    for i in range(n):
        ratio[i] = observed[i] / ratio[i]
