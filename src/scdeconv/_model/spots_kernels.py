"""Compiled loops over the spots of a CSR chunk. `_model.spots` states what `attribute` computes."""

import numpy as np

from scdeconv._core.jit import kernel

# A type gets this many steps to show itself before it can be dropped.
_FIRST_DROP = 3
# A spot's genes are padded to a multiple of this, since the ends of vector loops would take as long as the rest.
_LANES = 8
_NEGLIGIBLE = 1e-30  # smaller numbers would soon be subnormal, which is slow


#: A CSR matrix's data, indices and indptr.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def add_counts(entries: Entries, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each spot's total, with a weight for each column, and each column's sum."""
    data, indices, indptr = entries
    by_spot, by_column = np.empty(len(indptr) - 1), np.zeros(len(weights))
    for spot in range(len(by_spot)):
        total = 0.0
        for at in range(np.uint64(indptr[spot]), np.uint64(indptr[spot + 1])):
            total += data[at] * weights[indices[at]]
            by_column[indices[at]] += data[at]
        by_spot[spot] = total
    return by_spot, by_column


@kernel
def copy_entries(entries: Entries, gene_of: np.ndarray, counts: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Copy the entries whose column has a gene in `gene_of`, and not -1, and return the `indptr` of the copy."""
    data, indices, indptr = entries
    kept, ends = np.uint64(0), np.zeros(len(indptr), dtype=np.int32)
    for spot in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[spot]), np.uint64(indptr[spot + 1])):
            gene = gene_of[indices[at]]
            counts[kept], genes[kept] = data[at], gene  # written regardless, since a branch here cannot be predicted
            kept += np.uint64((gene >= 0) & (data[at] > 0))
        ends[spot + 1] = kept
    return ends


@kernel
def sum_excess(
    entries: Entries, gene_of: np.ndarray, expected: np.ndarray, amounts: np.ndarray, fold: float, margin: float
) -> np.ndarray:
    """Return each spot's counts above `fold` x fitted + `margin`. `expected` is components x shared genes."""
    (data, indices, indptr), excess = entries, np.zeros(len(amounts))
    for spot in range(len(amounts)):
        for at in range(np.uint64(indptr[spot]), np.uint64(indptr[spot + 1])):
            if data[at] > margin and gene_of[indices[at]] >= 0:
                gene, fitted = gene_of[indices[at]], 0.0
                for k in range(len(expected)):
                    fitted += expected[k, gene] * amounts[spot, k]
                excess[spot] += max(data[at] - fold * fitted - margin, 0.0)
    return excess


@kernel
def attribute(
    entries: Entries, model: tuple, constants: tuple, n_steps: int, shares: np.ndarray, ratios: np.ndarray
) -> np.ndarray:
    """Improve each spot's row of `shares` in place by EM, and return which have converged. A share of 0 stays 0.

    The model's profiles are genes x components, and the last is the background. `ratios`, unless it is empty, gains
    what each of their entries is multiplied by to give the weighted counts that the component gets of the gene.
    """
    counts, genes, ends = entries
    profiles, weights, type_of, prior = model
    most_counts, sparsity, least_share, tolerance, max_types = constants
    n_components, longest, converged = profiles.shape[1], 0, np.zeros(len(shares), dtype=np.bool_)
    for spot in range(len(ends) - 1):
        longest = max(longest, ends[spot + 1] - ends[spot] + _LANES)
    basis, observed, ratio = np.ones((n_components, longest)), np.empty(longest), np.empty(longest)
    mixing, by_type, gain = np.empty(n_components), np.empty(len(prior)), np.empty(len(prior))
    present, updated = np.empty(n_components + 3, dtype=np.uint64), np.empty(n_components)

    for spot in range(len(ends) - 1):
        own, first, n_genes, total = shares[spot], np.uint64(ends[spot]), ends[spot + 1] - ends[spot], 0.0
        n = (n_genes + _LANES - 1) // _LANES * _LANES
        for i in range(n_genes):
            gene = genes[first + np.uint64(i)]
            observed[i] = weights[gene] * counts[first + np.uint64(i)]
            total += observed[i]
            for k in range(n_components):
                basis[k, i] = profiles[gene, k]
        for i in range(n_genes, n):
            observed[i] = 0.0
        if n == 0:
            own[:], converged[spot] = 0.0, True
            continue
        worth = total * most_counts / (total + most_counts)
        _sum_types(own, type_of, by_type)

        for step in range(n_steps):
            for t in range(len(prior)):
                evidence = worth * by_type[t] + prior[t]
                gain[t] = evidence**2 / ((evidence + sparsity) * by_type[t] + _NEGLIGIBLE**2) * (by_type[t] > 0)
            gain[-1], n_present = worth, 0
            for k in range(n_components):
                mixing[k], present[n_present], updated[k] = own[k] * gain[type_of[k]], k, 0.0
                n_present += mixing[k] > 0
            _step(observed, basis, n, mixing, present, n_present, ratio, updated)
            change = 0.0
            for k in range(n_components):
                share = updated[k] / total
                change = max(change, abs(share - own[k]))
                own[k] = share if share > _NEGLIGIBLE else 0.0
            _sum_types(own, type_of, by_type)
            if least_share > 0 and step >= _FIRST_DROP:
                is_still = change**2 * worth < tolerance**2
                most = max_types if is_still or step >= n_steps // 2 else len(prior)
                converged[spot] = not _drop_types(by_type, least_share, most) and is_still
                if converged[spot]:
                    break

        if len(ratios):
            for i in range(n_genes):
                gene, value = genes[first + np.uint64(i)], ratio[i]
                for k in range(n_components):
                    ratios[gene, k] += value * mixing[k]
    return converged


@kernel
def _step(
    observed: np.ndarray,
    basis: np.ndarray,
    n: int,
    mixing: np.ndarray,
    present: np.ndarray,
    n_present: int,
    ratio: np.ndarray,
    given: np.ndarray,
) -> None:
    """Write observed / (mixing @ basis), and the counts that this gives each of the components `present`.

    They are taken four at a time, which spares most reads of `ratio`. The last is repeated to fill its four.
    """
    for a in range(n_present, n_present + 3):
        present[a] = present[n_present - 1]
    for i in range(n):
        ratio[i] = 0.0
    for a in range(0, n_present, 4):
        p, q, r, s = present[a], present[a + 1], present[a + 2], present[a + 3]
        mp, mq, mr, ms = mixing[p], mixing[q] * (q != p), mixing[r] * (r != q), mixing[s] * (s != r)
        for i in range(n):
            ratio[i] += mp * basis[p, i] + mq * basis[q, i] + mr * basis[r, i] + ms * basis[s, i]
    for i in range(n):
        ratio[i] = observed[i] / ratio[i]
    for a in range(0, n_present, 4):
        p, q, r, s = present[a], present[a + 1], present[a + 2], present[a + 3]
        gp = gq = gr = gs = 0.0
        for i in range(n):
            gp += ratio[i] * basis[p, i]
            gq += ratio[i] * basis[q, i]
            gr += ratio[i] * basis[r, i]
            gs += ratio[i] * basis[s, i]
        given[p], given[q], given[r], given[s] = gp * mixing[p], gq * mixing[q], gr * mixing[r], gs * mixing[s]


@kernel
def _drop_types(shares: np.ndarray, least: float, most: float) -> bool:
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
