"""Linear support-vector regression with few unknowns and many rows, by Mehrotra's interior-point method.

With C = 1, residuals `r = y - X w - b` and n genes, nu-SVR minimises over `w`, `b` and the tube's half-width `e`

    (|w|^2 + intercept_ridge b^2) / 2 + nu n e + sum max(0, r - e) + sum max(0, -r - e)

Each hinge has a multiplier in [0, 1], held as its distances from the two ends (`low`, `high`), and its argument
is split into `excess - slack`. At the optimum `low * slack` and `high * excess` are 0; their sum is the duality gap.
Without a tube `e` is 0, and a gene's two hinges are one with a multiplier in [-1, 1].

Newton's equations reduce to one system in `(w, b, e)`, so an iteration costs O(genes x types^2).
"""

from collections.abc import Sequence

import numpy as np

from scdeconv._core.dense import combine, factorise, multiply, substitute, weighted_gram
from scdeconv._core.jit import kernel
from scdeconv._solvers import is_constant

NO_TUBE = 0.0
"""In place of a nu: the absolute error, which is epsilon-SVR with epsilon 0."""

MAX_ITERATIONS = 200
_RELATIVE_GAP = 1e-8  # of |w|^2
_LEAST_GAP = 1e-16  # ends a fit whose weights are all 0
_TO_BOUNDARY = 0.995

# What is kept for each hinge.
_LOW, _HIGH, _SLACK, _EXCESS, _CURVATURE, _MULTIPLIER_STEP, _SLACK_STEP, _EXCESS_STEP = range(8)


def fit_svr(
    signature: np.ndarray, bulk: np.ndarray, *, nus: Sequence[float], intercept_ridge: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the coefficients (samples x nus x types), and whether and in how many iterations each fit converged.

    Coefficients are 0 for a constant sample, and where they cannot be told from 0.
    """
    n_genes, n_types = signature.shape
    design = np.ones((n_types + 1, n_genes))
    design[:-1] = signature.T
    ridge = np.array([1.0] * n_types + [intercept_ridge, 0.0])
    unknowns = np.zeros((len(bulk), len(nus), n_types + 2))
    converged, iterations = np.ones(unknowns.shape[:2], dtype=bool), np.zeros(unknowns.shape[:2], dtype=np.int64)
    hinges, by_gene = np.empty((8, 2, n_genes)), np.empty(n_genes)
    normal, step = np.empty((n_types + 2, n_types + 2)), np.empty(n_types + 2)
    for sample in np.flatnonzero(~is_constant(bulk)):
        target = np.array(bulk[sample], dtype=np.float64)
        for k, nu in enumerate(nus):
            converged[sample, k], iterations[sample, k] = _minimise(
                design, target, float(nu), ridge, unknowns[sample, k], hinges, by_gene, normal, step, MAX_ITERATIONS
            )
    coefficients = unknowns[..., :n_types]
    # The objective is strongly convex in w, so a gap of g leaves w within sqrt(2 g) of the optimum.
    resolution = np.sqrt(2 * _LEAST_GAP) + _RELATIVE_GAP * np.abs(coefficients).max(axis=2, keepdims=True)
    return np.where(np.abs(coefficients) > resolution, coefficients, 0), converged, iterations


@kernel
def _minimise(design, target, nu, ridge, unknowns, hinges, by_gene, normal, step, max_iterations):
    tube, n_genes = design.shape
    n_sides, floor = (1, -1.0) if nu == NO_TUBE else (2, 0.0)
    gap = _start(target, nu, n_sides, hinges)
    for iteration in range(max_iterations):
        size = 0.0
        for k in range(tube - 1):
            size += unknowns[k] * unknowns[k]
        if gap <= _RELATIVE_GAP * size + _LEAST_GAP:
            return True, iteration
        _normal_matrix(design, ridge, n_sides, hinges, by_gene, normal, step)
        centre, length = 0.0, 0.0
        for corrected in range(2):
            pull = _aim(centre, corrected > 0, floor, n_sides, hinges, by_gene)
            multiply(design, by_gene, step)
            step[tube] = pull - nu * n_genes if n_sides == 2 else 0.0
            for k in range(tube):
                step[k] -= ridge[k] * unknowns[k]
            substitute(normal, step)
            combine(design, step, by_gene)
            length, cross = _follow(by_gene, step[tube], n_sides, hinges)
            if not corrected:
                length = min(length, 1.0)
                shrink = 1 - length + length * length * cross / gap
                centre = shrink * shrink * shrink * gap / (2 * n_sides * n_genes)
        length = min(_TO_BOUNDARY * length, 1.0)
        for k in range(tube + 1):
            unknowns[k] += length * step[k]
        gap = _advance(length, n_sides, hinges)
    return False, max_iterations


@kernel
def _start(target, nu, n_sides, hinges):
    """Start from unknowns of 0, which multipliers that cancel make feasible. Return the gap."""
    margin = 0.0
    for g in range(len(target)):
        margin += abs(target[g]) / len(target)
    low = nu / 2 if n_sides == 2 else 1.0
    gap = 0.0
    for side in range(n_sides):
        for g in range(len(target)):
            argument = (1 - 2 * side) * target[g]
            slack, excess = max(-argument, 0.0) + margin, max(argument, 0.0) + margin
            high = 3 - n_sides - low
            hinges[_LOW, side, g], hinges[_HIGH, side, g] = low, high
            hinges[_SLACK, side, g], hinges[_EXCESS, side, g] = slack, excess
            gap += low * slack + high * excess
    return gap


@kernel
def _normal_matrix(design, ridge, n_sides, hinges, by_gene, normal, scratch):
    tube, n_genes = design.shape
    for g in range(n_genes):
        by_gene[g] = 0.0
    for side in range(n_sides):
        low, high, slack, excess = hinges[_LOW, side], hinges[_HIGH, side], hinges[_SLACK, side], hinges[_EXCESS, side]
        curvature = hinges[_CURVATURE, side]
        for g in range(n_genes):
            curvature[g] = low[g] * high[g] / (slack[g] * high[g] + excess[g] * low[g])
            by_gene[g] += curvature[g]
    weighted_gram(design, by_gene, normal)
    if n_sides == 2:
        for g in range(n_genes):
            by_gene[g] = hinges[_CURVATURE, 0, g] - hinges[_CURVATURE, 1, g]
        multiply(design, by_gene, scratch)
    normal[tube, tube] = normal[tube - 1, tube - 1]
    for k in range(tube):
        normal[tube, k] = scratch[k] if n_sides == 2 else 0.0
        normal[k, k] += ridge[k]
    factorise(normal)


@kernel
def _aim(centre, corrected, floor, n_sides, hinges, by_gene):
    total = 0.0
    for g in range(len(by_gene)):
        by_gene[g] = 0.0
    for side in range(n_sides):
        low, high, slack, excess = hinges[_LOW, side], hinges[_HIGH, side], hinges[_SLACK, side], hinges[_EXCESS, side]
        curvature, move = hinges[_CURVATURE, side], hinges[_MULTIPLIER_STEP, side]
        slack_step, excess_step = hinges[_SLACK_STEP, side], hinges[_EXCESS_STEP, side]
        sign = 1.0 - 2 * side
        for g in range(len(by_gene)):
            to_slack, to_excess = -slack[g], -excess[g]
            if corrected:
                to_slack += (centre - move[g] * slack_step[g]) / low[g]
                to_excess += (centre + move[g] * excess_step[g]) / high[g]
            slack_step[g], excess_step[g] = to_slack, to_excess
            multiplier = floor + low[g] + curvature[g] * (to_slack - to_excess)
            by_gene[g] += sign * multiplier
            total += multiplier
    return total


@kernel
def _follow(fit_step, tube_step, n_sides, hinges):
    steepest, cross = 0, 0.0
    for side in range(n_sides):
        low, high, slack, excess = hinges[_LOW, side], hinges[_HIGH, side], hinges[_SLACK, side], hinges[_EXCESS, side]
        curvature, move = hinges[_CURVATURE, side], hinges[_MULTIPLIER_STEP, side]
        slack_step, excess_step = hinges[_SLACK_STEP, side], hinges[_EXCESS_STEP, side]
        sign = 1.0 - 2 * side
        for g in range(len(fit_step)):
            change = curvature[g] * (slack_step[g] - excess_step[g] - sign * fit_step[g] - tube_step)
            low_fall, high_fall = -change / low[g], change / high[g]
            to_slack, to_excess = slack_step[g] + slack[g] * low_fall, excess_step[g] + excess[g] * high_fall
            fall = max(max(low_fall, high_fall), max(-to_slack / slack[g], -to_excess / excess[g]))
            move[g], slack_step[g], excess_step[g] = change, to_slack, to_excess
            cross += change * (to_slack - to_excess)
            steepest = max(steepest, np.float64(fall).view(np.int64))
    return 1 / np.int64(steepest).view(np.float64), cross


@kernel
def _advance(length, n_sides, hinges):
    gap = 0.0
    for side in range(n_sides):
        low, high, slack, excess = hinges[_LOW, side], hinges[_HIGH, side], hinges[_SLACK, side], hinges[_EXCESS, side]
        move, slack_step, excess_step = (
            hinges[_MULTIPLIER_STEP, side],
            hinges[_SLACK_STEP, side],
            hinges[_EXCESS_STEP, side],
        )
        for g in range(len(low)):
            low[g] += length * move[g]
            high[g] -= length * move[g]
            slack[g] += length * slack_step[g]
            excess[g] += length * excess_step[g]
            gap += low[g] * slack[g] + high[g] * excess[g]
    return gap
