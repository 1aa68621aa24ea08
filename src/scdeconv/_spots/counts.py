"""Sums, samples and chosen genes of a slide's counts."""

from functools import partial

import numpy as np
from scipy import sparse

from scdeconv._matrix import Matrix, buffers, wrap_csr
from scdeconv._model.spots_parameters import SpotParameters


def sum_counts(matrix: Matrix, gene_of: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts of the shared genes by spot and by gene."""
    shared = gene_of >= 0
    # Minute differences between genes break ties between spots, so that their order does not choose the sample.
    work = partial(_sum_chunk, shared * (1 + gene_of * 2.0**-32))
    totals, sums = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
    for rows, (by_spot, by_column) in matrix.map(work, n_jobs=n_jobs, label="Summing spots"):
        totals[rows] = by_spot
        sums += by_column
    return totals, np.bincount(gene_of[shared], sums[shared])


def _sum_chunk(weights: np.ndarray, chunk: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    from scdeconv._model.spots_kernels import add_counts

    by_spot, by_column = np.empty(chunk.shape[0]), np.zeros(chunk.shape[1])
    add_counts(*buffers(chunk), weights, by_spot, by_column)
    return by_spot, by_column


def choose_sample(totals: np.ndarray, parameters: SpotParameters, times: int = 1) -> np.ndarray:
    """Choose spots evenly from the poorest to the richest. Nearly empty ones, as on bare glass, are seldom taken."""
    order = np.argsort(totals, kind="stable")[np.count_nonzero(totals == 0) :]
    typical = np.average(totals, weights=totals)
    n_spots = times * max(parameters.sampled_spots, int(parameters.sampled_counts / typical))
    if len(order) <= n_spots:
        return order
    ends = np.cumsum(np.minimum(totals[order], typical / 4))
    return order[np.unique(np.searchsorted(ends, (np.arange(n_spots) + 0.5) / n_spots * ends[-1]))]


def narrow(gene_of: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Turn each column's place among the shared genes into its place among some of those, or -1."""
    places = np.full(gene_of.max() + 2, -1, dtype=np.int32)
    places[genes] = np.arange(len(genes))
    return places[gene_of]


def keep_genes(chunk: sparse.csr_matrix, gene_of: np.ndarray) -> sparse.csr_matrix:
    """Return spots x the genes that `gene_of` gives to columns. The columns of one gene are summed."""
    from scdeconv._model.spots_kernels import copy_entries

    counts, genes = np.empty(chunk.nnz + 1), np.empty(chunk.nnz + 1, dtype=np.int32)
    ends = np.zeros(chunk.shape[0] + 1, dtype=np.int32)
    copy_entries(*buffers(chunk), gene_of, counts, genes, ends)
    kept = wrap_csr(counts[: ends[-1]], genes[: ends[-1]], ends, int(gene_of.max()) + 1)
    if np.count_nonzero(gene_of >= 0) > kept.shape[1]:
        kept.sum_duplicates()
    return kept
