"""Which cell types go with a longer or a shorter survival."""

from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping
from scdeconv._messages import logger
from scdeconv._stats.cox import check_events, hazard_ratio, log_ratios_to
from scdeconv._stats.design import covariate_columns, covariate_matrix
from scdeconv._stats.linear import false_discovery_rate
from scdeconv._stats.log_ratios import check_types
from scdeconv._stats.summaries import check_hits, find_present
from scdeconv._study.patients import load_patients
from scdeconv._study.samples import Level, Quantity

_COLUMNS = ["hazard_ratio", "lower", "upper", "p_value", "fdr", "relative_to", "mean", "n_patients", "n_events"]


def survival(
    bulk: AnnData,
    time_key: str,
    event_key: str,
    *,
    covariates: str | Sequence[str] | None = None,
    event: object | None = None,
    donor_key: str | None = "auto",
    reference_type: str | None = None,
    present: str | Sequence[str] = (),
    level: Level = "type",
    groups: Grouping | None = None,
    quantity: Quantity = "cells",
    key: str = _slots.FRACTIONS,
) -> pd.DataFrame:
    """Fit a Cox model of survival for each cell type.

    A hazard ratio is for twice as many cells of the type, relative to all the other cells. The predictor is thus
    `log2(share / (1 - share))`, and a doubling takes 1% to 2%, or 50% to 67%. Ties are handled by Efron's method.
    Samples that have no fit, outcome or covariate are left out. Nothing is written to `bulk`.

    Parameters
    ----------
    bulk
        Deconvolved samples, one for each patient. Of deconvolved spots, each slide is one sample.
    time_key
        The column of `obs` with the time to the event, or to the end of follow-up, in any unit.
    event_key
        The column that says whether the event happened: 1 and 0, true and false, or words such as dead and alive.
    covariates
        Columns of `obs` to adjust for, read as in :func:`compare`. Each coefficient takes at least 5 events.
    event
        For other codes, the value or values of `event_key` that mean the event. The others are censored.
    donor_key
        The column of patients, whose samples are then averaged. With `"auto"`, a patient who has several samples is
        an error, lest a tumour be averaged with normal tissue. With `None`, each sample is another patient.
    reference_type
        A cell type that the doubling is relative to, in place of all the other cells.
    present, level, groups, quantity, key
        As in :func:`compare`.

    Returns
    -------
    One row for each `cell_type`, with NaN for what could not be tested. `attrs["notes"]` says who was used.

    `hazard_ratio`, `lower`, `upper`, `relative_to`
        Per doubling, with its 95% interval. Over 1, patients with more of the type have the event sooner.
    `p_value`, `fdr`
        Wald's test, and its Benjamini-Hochberg adjustment over the types.
    `mean`, `n_patients`, `n_events`
        The type's mean fraction, and the patients and events in its model.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=40)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> bulk.obs["days"], bulk.obs["status"] = range(100, 900, 20), ["dead", "alive"] * 20
    >>> table = sd.tl.survival(bulk, "days", "status")
    >>> int(table["n_events"].max())
    20
    """
    columns = covariate_columns(bulk.obs, covariates)
    choice = {"donor_key": donor_key, "level": level, "groups": groups, "quantity": quantity, "key": key}
    patients, outcomes = load_patients(bulk, time_key, event_key, event, columns, **choice)
    shares, notes = patients.shares, patients.notes
    check_types(shares, reference_type := None if reference_type is None else str(reference_type))
    adjusted = covariate_matrix(patients.obs, covariates, notes)
    check_events(int(outcomes["event"].sum()), 1 + adjusted.shape[1], notes)

    tested, doubtful = find_present(shares, patients.is_present, present, notes)
    ratios = log_ratios_to(shares, reference_type)
    rows = [hazard_ratio(ratios[label].to_numpy(), adjusted, outcomes) for label in tested]
    table = pd.DataFrame(rows, tested).reindex(index=shares.columns, columns=_COLUMNS)
    table = table.assign(relative_to=reference_type or "all other cells", mean=shares.mean(), n_patients=shares.count())
    table["n_events"] = shares.notna().T @ outcomes["event"].astype(int)
    table["fdr"] = false_discovery_rate(table["p_value"].to_numpy())
    table = table.rename_axis("cell_type").reset_index()
    check_hits(table, doubtful, notes)
    for note in notes:
        logger.info(note)
    table.attrs = {"notes": notes}
    return table
