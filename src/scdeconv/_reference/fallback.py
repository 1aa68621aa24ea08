"""The blood fallback: which profiles a tissue borrows, and what the default method fits for them.

Blood's profile m is a prior for the tissue's. In each gene, the mean x of the tissue's own few cells, whose standard
error is s, gets the weight w = t^2 / (t^2 + s^2), where t = max(x, m): tissues can differ by a gene's whole level.
The state is w x + (1 - w) m, with the error s. With no cells it is m, with a further error of m / 2.
"""

import re
from collections.abc import Sequence

import numpy as np

from scdeconv._messages import InputError, listed, logger
from scdeconv._reference.draft import Columns, State, profile_names
from scdeconv._reference.groups import Groups
from scdeconv._signature import MAX_TYPES, find_tissue

_BLOOD = re.compile(r"(adult)?((peripheral|whole|venous)?blood(mononuclearcells?)?|pbmcs?|pb)")
_BETWEEN_TISSUES = 0.5
_CELLS_FOR_SIZE = 5  # with this many cells, their RNA content counts as much as blood's


def plan_profiles(
    groups: Groups, counts: np.ndarray, min_cells: int, fallback: str | None
) -> tuple[Columns, np.ndarray, np.ndarray]:
    """List the profiles that tissues x types `counts` allow, with the pair that each is made of, and its own pair.

    Pairs are those of `groups.pair_of`. With `min_cells=1` only absent types are borrowed, which suits samples.
    """
    if min_cells < 0:
        raise InputError(f"min_cells={min_cells} is not a number of cells. Use 0 or more.")
    tissues, types = np.array(groups.tissues, dtype=object), np.array(groups.types, dtype=object)
    made_of = np.arange(counts.size).reshape(counts.shape)
    if (blood := _find_blood(groups.tissues, counts.sum(axis=1), fallback)) is not None:
        made_of = np.where((counts < min_cells) & (counts[blood] >= max(min_cells, 1)), made_of[blood], made_of)
    own = np.flatnonzero(counts.ravel()[made_of])
    made_of = made_of.ravel()[own]
    obs = {
        "cell_type": types[own % len(types)],
        "tissue": tissues[own // len(types)],
        "source": tissues[made_of // len(types)],
        "n_cells": counts.ravel()[made_of],
    }
    for tissue in dict.fromkeys(obs["tissue"][made_of != own]):
        rows = (made_of != own) & (obs["tissue"] == tissue)
        logger.info(f"{tissue} borrows from {obs['source'][rows][0]}: {listed(obs['cell_type'][rows], MAX_TYPES)}.")
    if len(few := profile_names(obs)[obs["n_cells"] < min_cells]):
        logger.info(f"{len(few)} cell type(s) have fewer than {min_cells} cells: {listed(few, 20)}.")
    return obs, made_of, own


def _find_blood(tissues: list[str], sizes: np.ndarray, fallback: str | None) -> int | None:
    if fallback == "auto":
        found = [code for code, name in enumerate(tissues) if _BLOOD.fullmatch(re.sub("[^a-z]", "", name.casefold()))]
        return max(found, key=lambda code: sizes[code], default=None)
    if fallback is None:
        return None
    if (name := find_tissue(fallback, tissues)) is None:
        raise InputError(f"There is no tissue {fallback!r}. Set fallback= to one of {listed(tissues, 60)}, or None.")
    return tissues.index(name)


def borrowed_states(lent: State, lent_states: list[State], own: Sequence[State] = ()) -> list[State]:
    """Return the states of a type whose profile is `lent`, given the states of the tissue's `own` few cells."""
    if with_counts := [state for state in own if state.values.any()]:
        return [_shrunk(state, lent) for state in with_counts]
    return [
        state._replace(errors=np.hypot(state.errors, _BETWEEN_TISSUES * state.values))
        for state in lent_states or [lent]
    ]


def _shrunk(own: State, lent: State) -> State:
    values, errors = (lent.total / own.total * part for part in (own.values, own.errors))
    between = np.maximum(values, lent.values) ** 2
    values = lent.values + (values - lent.values) * between / np.maximum(between + errors**2, 1e-300)
    ratio = np.nan_to_num(own.rna_content / lent.rna_content, nan=1)
    content = lent.rna_content * ratio ** (own.n_cells / (own.n_cells + _CELLS_FOR_SIZE))
    return State(own.name or lent.name, own.n_cells, values.sum(), content, values, errors)
