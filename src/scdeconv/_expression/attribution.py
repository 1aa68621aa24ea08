"""Given that a gene changed, whether one cell type had a part in that.

Three accounts are weighed for each type: only the other types changed, only this one, or both. Two things tell them
apart. Cells that did not change give as much to both groups, so they can hold no more of the gene than the lower group
has. And a change in one type is larger in the samples that have more of that type.
"""

from typing import NamedTuple

import numpy as np

from scdeconv._stats.design import Coefficient

#: How likely it is beforehand that a gene changes both in a type and in the others.
_BOTH = 0.2
#: The part of a gene's change that errors in the shares may pass to a type.
_CROSS_TALK = 0.1
#: The least standard deviation of the log odds of a type's share of a gene.
_LEAST_DOUBT = 0.3
#: The cohort's errors are taken to follow a t distribution, so that one sample cannot decide.
_DF = 7
#: No estimate is taken under this part of what it would be by a plain proportion.
_LEAST_LEFT = 0.2


class Movement(NamedTuple):
    """Each gene's level on the two sides of a contrast, over its mean."""

    before: np.ndarray
    after: np.ndarray
    #: The most of the mean that cells which did not change can hold.
    room: np.ndarray
    #: How far apart the sides are in the design's column, and the part of the samples that are `after`.
    span: float
    part_after: float


def measure_movement(
    effect: np.ndarray, offset: np.ndarray, column: np.ndarray, coefficient: Coefficient, seen: list[np.ndarray]
) -> Movement:
    """Take the two groups, or else the samples that are a standard deviation to either side.

    The `effect` is on the log of each gene plus an `offset`, which is over the gene's geometric mean. It hides how
    near 0 a group is, so `seen` has each group's plain sum over what composition gives.
    """
    span, part = 2 * column.std() if coefficient.is_slope else 1.0, 0.5
    if coefficient.sides:
        part = coefficient.sides[0].sum() / (coefficient.sides[0] | coefficient.sides[1]).sum()
    sides = np.exp(np.outer([-part, 1 - part], (effect * span).clip(-10, 10)))
    sides = np.maximum(sides * (1 + offset) - offset, _LEAST_LEFT * np.minimum(sides**2, 1))
    before, after = sides / ((1 - part) * sides[0] + part * sides[1])
    room = np.minimum(before, after)
    if seen:
        room = np.minimum(room, np.minimum(*seen) / (part * seen[0] + (1 - part) * seen[1] + 1e-30))
    return Movement(before, after, room.clip(1e-3, 1 - 1e-3), span, part)


def gene_shares(parts: np.ndarray, variances: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return types x genes of the log odds of each type's share of the gene, and their standard deviation.

    The prior's `variances` of the parts' logs are weighed against the `errors` with which the cohort shows them.
    """
    shares = (parts / parts.sum(axis=0)).clip(1e-6, 1 - 1e-6)
    of_others = ((shares * variances).sum(axis=0) - shares * variances).clip(0) / (1 - shares)
    seen = np.fmax((parts * (1 - shares) / errors) ** 2, 0)
    return np.log(shares / (1 - shares)), np.sqrt(1 / (1 / (variances + of_others) + seen) + _LEAST_DOUBT**2)


def attribute(
    movement: Movement, shares: tuple[np.ndarray, ...], effects: np.ndarray, errors: np.ndarray, changed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return types x genes: the type's log change, and the probability that the other types made all of the change.

    `effects` and `errors` are what the cohort shows of each type's part of the change, over the gene's mean. `changed`
    marks the genes that changed in the bulk, and `shares` is from `gene_shares`.
    """
    from scipy.special import logit, ndtr

    (log_odds, doubt), room, is_seen = shares, logit(movement.room), np.isfinite(errors)
    share = 1 / (1 + np.exp(-log_odds / np.sqrt(1 + np.pi / 8 * doubt**2)))  # its mean
    others = (1 - _BOTH) * (1 - share) * ndtr((room - log_odds) / doubt)
    alone = (1 - _BOTH) * share * ndtr((room + log_odds) / doubt)
    beforehand = others[:, changed] / (others + alone + _BOTH)[:, changed]

    seen, total = np.where(is_seen, effects * movement.span, 0), np.nansum(effects, axis=0) * movement.span
    noise = np.where(is_seen, errors * movement.span, 1e3) ** 2 + (_CROSS_TALK * total) ** 2
    if_both = noise + share * (1 - share) * total**2
    others *= _density(seen, noise)
    alone *= _density(seen - total, noise)
    both = _BOTH * _density(seen - share * total, if_both)
    others *= _tendency(beforehand, others[:, changed] / (others + alone + both)[:, changed])

    part_if_both = share + (seen - share * total) * total * share * (1 - share) / if_both
    own = (movement.after - movement.before) * (alone + both * part_if_both) / (others + alone + both)
    # Neither the type nor the others can have less than nothing on either side.
    before, after = (
        (share + step * own).clip(_LEAST_LEFT * share * side, side)
        for side, step in ((movement.before, -movement.part_after), (movement.after, 1 - movement.part_after))
    )
    return np.log(after / before) / movement.span, others / (others + alone + both)


def _density(gap: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return (1 + gap**2 / (_DF * variance)) ** (-(_DF + 1) / 2) / np.sqrt(variance)


def _tendency(beforehand: np.ndarray, afterwards: np.ndarray) -> np.ndarray:
    """Return the factor on each type's odds of having no part in a change that best fits all the changed genes.

    The arguments are types x those genes of that probability, before and after the cohort's evidence.
    """
    logs = np.linspace(-2, 2, 17)
    fits = [np.log((1 + step * afterwards) / (1 + step * beforehand)).sum(axis=1) for step in np.expm1(logs)]
    return np.exp(logs)[np.argmax(fits - logs[:, None] ** 2 / 2, axis=0), None]
