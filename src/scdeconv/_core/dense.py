"""Kernels for a wide matrix of few rows and its small normal equations, where a call to BLAS costs too much."""

import math

import numpy as np

from scdeconv._core.jit import kernel


@kernel
def multiply(rows: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Set `out[:len(rows)]` to `rows @ vector`."""
    last = len(rows) - 1
    for i0 in range(0, len(rows), 3):
        i1, i2 = min(i0 + 1, last), min(i0 + 2, last)
        sum0 = sum1 = sum2 = 0.0
        for g in range(len(vector)):
            sum0 += rows[i0, g] * vector[g]
            sum1 += rows[i1, g] * vector[g]
            sum2 += rows[i2, g] * vector[g]
        out[i0], out[i1], out[i2] = sum0, sum1, sum2


@kernel
def combine(rows: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to `factors[:len(rows)] @ rows`."""
    for g in range(len(out)):
        out[g] = 0.0
    last = len(rows) - 1
    for i0 in range(0, len(rows), 3):
        i1, i2 = min(i0 + 1, last), min(i0 + 2, last)
        f0, f1, f2 = factors[i0], factors[i1] if i1 > i0 else 0.0, factors[i2] if i2 > i1 else 0.0
        for g in range(len(out)):
            out[g] += f0 * rows[i0, g] + f1 * rows[i1, g] + f2 * rows[i2, g]


@kernel
def weighted_gram(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Write the lower triangle of `rows * weights @ rows.T`, in tiles of 3 x 3 that stay in registers."""
    last = len(rows) - 1
    for i0 in range(0, len(rows), 3):
        i1, i2 = min(i0 + 1, last), min(i0 + 2, last)
        for j0 in range(0, i0 + 1, 3):
            j1, j2 = min(j0 + 1, last), min(j0 + 2, last)
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for g in range(len(weights)):
                a0, a1, a2 = rows[i0, g] * weights[g], rows[i1, g] * weights[g], rows[i2, g] * weights[g]
                b0, b1, b2 = rows[j0, g], rows[j1, g], rows[j2, g]
                s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
                s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
            out[i0, j0], out[i0, j1], out[i0, j2] = s00, s01, s02
            out[i1, j0], out[i1, j1], out[i1, j2] = s10, s11, s12
            out[i2, j0], out[i2, j1], out[i2, j2] = s20, s21, s22


@kernel
def factorise(matrix: np.ndarray) -> None:
    """Replace a lower triangle by its Cholesky factor. Where rounding swamps a pivot, that unknown will be 0."""
    for j in range(len(matrix)):
        for i in range(j, len(matrix)):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            if i > j:
                matrix[i, j] = value / matrix[j, j]
            else:
                matrix[j, j] = math.sqrt(value) if value > 1e-15 * matrix[j, j] else math.inf


@kernel
def substitute(factor: np.ndarray, vector: np.ndarray) -> None:
    """Solve `factor @ factor.T @ x = vector` in place."""
    for i in range(len(factor)):
        for k in range(i):
            vector[i] -= factor[i, k] * vector[k]
        vector[i] /= factor[i, i]
    for i in range(len(factor) - 1, -1, -1):
        vector[i] /= factor[i, i]
        for k in range(i):
            vector[k] -= factor[i, k] * vector[i]
