"""What is expected of the weights before the sample is seen. It depends on the profiles, not on the number of labels.

The prior is a Dirichlet tree. A weak one shares a sample among the lineages, and a stronger one shares each lineage
among its states, which few genes tell apart.
"""

from typing import NamedTuple

import numpy as np

from scdeconv._model.parameters import Parameters

#: Types count as one where their likeness to this power is near 1. It is 0.54 at a likeness of 0.95, and 0.07 at 0.8.
LIKENESS_POWER = 12


class Prior(NamedTuple):
    """The pseudo-counts of each row within its group, each row's group, and the pseudo-counts of the groups."""

    within: np.ndarray
    group: np.ndarray
    between: np.ndarray
    #: The cost of each row's weight, which is 0 but for a label of few cells.
    penalty: np.ndarray


class Kinship(NamedTuple):
    """Types x types: how alike their profiles are. And how much of a distinct type each one is."""

    likeness: np.ndarray
    parts: np.ndarray


def cosines(levels: np.ndarray, variance: np.ndarray, gene_weights: np.ndarray, floor: float) -> np.ndarray:
    """Return the likeness of each pair of rows, from 0 to 1, as it would be if their profiles had no errors."""
    scale = np.sqrt(gene_weights) / (levels.max(axis=0) + floor)
    products = (levels * scale) @ (levels * scale).T
    squares = np.maximum(products.diagonal() - variance @ scale**2, 0.1 * products.diagonal()) + 1e-30
    return np.maximum(np.minimum(products / np.sqrt(np.outer(squares, squares)), 1), np.eye(len(levels)))


def kinship(likeness: np.ndarray, n_cells: np.ndarray) -> Kinship:
    """Let types that are alike share one part, by their cells. Splitting a type at random then changes nothing."""
    return Kinship(likeness, n_cells / (likeness**LIKENESS_POWER @ n_cells))


def stray_penalty(likeness: np.ndarray, n_cells: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Make a type of few cells yield to a like one of more. One that is like no other has nothing to yield to."""
    doubt = (parameters.few_cells / n_cells) ** 2
    return (likeness**2 * np.maximum(doubt[:, None] - doubt, 0)).max(axis=1)


def share_out(
    parts: np.ndarray, usual: np.ndarray, group: np.ndarray, parameters: Parameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pseudo-counts of states within their groups, and of the groups."""
    within, between = parts * usual, np.bincount(group, parts)
    within *= parameters.sibling_concentration / np.bincount(group, within)[group]
    return within, parameters.concentration * between / between.sum()
