"""Predicted fractions against measured or designed ones."""

from dataclasses import replace
from typing import Literal

import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._grouping import Grouping, membership
from scdeconv._messages import InputError, check_choice, listed, logger
from scdeconv._reference.fingerprints import share_cells
from scdeconv._signature import signature_colors
from scdeconv._stats.agreement import Evaluation, agreement
from scdeconv._validation.measured import match_types, read_truth, share_denominator


def evaluate(
    bulk: AnnData,
    truth: pd.DataFrame | str | None = None,
    *,
    groups: Grouping | None = None,
    quantity: Literal["cells", "rna"] = "cells",
    level: Literal["type", "state"] = "type",
    key: str = _slots.FRACTIONS,
) -> Evaluation:
    """Score the fractions of :func:`~scdeconv.tl.deconvolve` against the truth.

    Samples and types are joined by name. Both sides are then scaled to sum 1 over the types that they share, so
    the truth may be fractions, percentages or counts, of all cells or of one gate. A single measured type is
    compared as a share of all cells. A sample with gaps is compared over its measured types, scaled to the total
    that those have on average. A type that was not estimated in a sample is left out of that sample on both sides.
    The result's `notes` say what was left out. Nothing is written to `bulk`.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    truth
        A table of samples x measured types, or its key in `obsm`. The default is the truth that
        :func:`~scdeconv.pp.pseudobulk` stored. That one is complete: a type that it lacks is truly 0, and the
        `unknown` share of RNA is compared with the types that the signature lacks.
    groups
        The labels that sum to each measured type, as `{"T": ["CD4 T", "CD8 T"]}` or `{"CD4 T": "T", "CD8 T": "T"}`.
        Other labels keep their names. A truth that has the fine labels is summed in the same way.
    quantity
        Whether the truth counts cells or RNA.
    level
        Score each `"type"`, or each `"state"` inside the types. The truth and `groups` then name states.
    key
        The `key_added` of the deconvolution.

    Returns
    -------
    The overall RMSE and correlation, tables by type and by sample, and the values that were compared.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells[::2], n_samples=10)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells[1::2]))
    >>> sd.tl.evaluate(bulk).by_type.columns.tolist()
    ['n', 'rmse', 'r', 'bias', 'mape', 'lower', 'upper']
    """
    check_choice("level", level, ("type", "state"))
    notes: list[str] = []
    predicted = get.fractions(bulk, quantity=quantity, level=level, key=key)
    measured, members = read_truth(bulk, truth, quantity, notes), membership(predicted.columns, groups, keep_rest=True)
    complete = truth is None and _slots.PSEUDOBULK in bulk.uns
    split = get.fractions(bulk, key=key).columns.difference([*predicted, *members]) if level == "state" else []
    if complete and len(whole := measured.columns.intersection(split)):
        raise InputError(
            f"The mixtures' truth has whole types, such as {listed(whole, 3)}, and not their states. Give "
            "sd.pp.pseudobulk the column of states as groupby=, or leave out level=."
        )
    predicted, measured = match_types(predicted, measured, members, complete, notes)
    predicted, measured = share_denominator(predicted, measured, notes)
    for note in notes:
        logger.info(note)
    record = bulk.uns.get(key, {})
    signature = record.get(_slots.SIGNATURE)
    came_along = bulk.uns.get(_slots.PSEUDOBULK, {}).get("in_sample") and record.get("own_signature")
    in_sample = came_along or (signature is not None and share_cells(bulk.uns, signature.uns.get("input", {})))
    colors = signature_colors(signature)
    return replace(agreement(predicted, measured), in_sample=bool(in_sample), notes=tuple(notes), colors=colors)
