"""Which cell types go with a longer or a shorter survival."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, logger, warn
from scdeconv._stats.design import covariate_matrix, covariate_terms
from scdeconv._stats.linear import ROUNDING, false_discovery_rate, reduced_svd
from scdeconv._stats.log_ratios import check_types, log_shares
from scdeconv._stats.summaries import check_hits, find_present
from scdeconv._study.samples import Level, Quantity, load_patients

_COLUMNS = ["hazard_ratio", "lower", "upper", "p_value", "fdr", "relative_to", "mean", "n_patients", "n_events"]
_FEWEST_EVENTS, _ENOUGH_EVENTS = 5, 10  # for each coefficient
_NO_ESTIMATE = 30  # a standard error, per standard deviation of the predictor
_Z_95 = 1.959963984540054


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
    terms = covariate_terms(bulk.obs.rename(columns=str), covariates)
    columns = list(dict.fromkeys(variable.column for (variable,) in terms))
    choice = {"donor_key": donor_key, "level": level, "groups": groups, "quantity": quantity, "key": key}
    patients, outcomes = load_patients(bulk, time_key, event_key, event, columns, **choice)
    shares, notes = patients.shares, patients.notes
    check_types(shares, reference_type := None if reference_type is None else str(reference_type))
    adjusted = covariate_matrix(patients.obs, terms, notes)
    _check_events(int(outcomes["event"].sum()), 1 + adjusted.shape[1], notes)

    tested, doubtful = find_present(shares, patients.is_present, present, notes)
    own = shares.to_numpy(dtype=float)
    others = np.nansum(own, axis=1, keepdims=True) - own if reference_type is None else shares[[reference_type]]
    ratios = pd.DataFrame(log_shares(own) - log_shares(np.asarray(others)), shares.index, shares.columns)
    ratios = ratios.where(shares.notna())
    rows = [_hazard_ratio(ratios[label].to_numpy(), adjusted, outcomes) for label in tested]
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


def _check_events(n_events: int, n_coefficients: int, notes: list[str]) -> None:
    """Refuse a model that has too few events to be fitted, and warn of one that has few."""
    counts = f"There are {n_events:,} events for {n_coefficients:,} coefficient{'s' * (n_coefficients > 1)}"
    remedy = " Use fewer covariates=." * (n_coefficients > 1)
    if n_events < _FEWEST_EVENTS * n_coefficients:
        raise InputError(
            f"{counts}, and a Cox model needs {_FEWEST_EVENTS} for each. Censored patients do not count.{remedy}"
        )
    if n_events < _ENOUGH_EVENTS * n_coefficients:
        notes.append(f"{counts}. With under {_ENOUGH_EVENTS} for each, hazard ratios are rough.{remedy}")
        warn(notes[-1])


def _hazard_ratio(predictor: np.ndarray, covariates: np.ndarray, outcomes: pd.DataFrame) -> dict[str, float]:
    """Return the hazard ratio per unit of `predictor`, with Wald's interval and test. NaN is left out.

    The answer is empty where the predictor has too few events, repeats the covariates, or has no finite estimate.
    """
    from scipy.special import ndtr
    from statsmodels.duration.hazard_regression import PHReg

    known = ~np.isnan(predictor)
    outcomes, matrix = outcomes[known], np.column_stack([covariates, predictor])[known]
    if outcomes["event"].sum() < _FEWEST_EVENTS * matrix.shape[1]:
        return {}
    # With orthogonal columns the fit is stable, and covariates that repeat one another do no harm.
    matrix = matrix - matrix.mean(axis=0)
    others = reduced_svd(matrix[:, :-1])[0]
    own = matrix[:, -1] - others @ (others.T @ matrix[:, -1])
    if (unit := own.std()) < ROUNDING:
        return {}
    matrix = np.column_stack([own / unit, others * np.sqrt(len(own))])
    model = PHReg(outcomes["time"].to_numpy(), matrix, outcomes["event"].to_numpy(), ties="efron")
    with warnings.catch_warnings(action="ignore"):  # a covariate's group with no events has no finite coefficient
        fit = model.fit(method="bfgs", gtol=1e-6, maxiter=500)
        effect, error = fit.params[0] / unit, fit.bse[0] / unit
    if not error * unit < _NO_ESTIMATE:
        return {}
    ratio, lower, upper = np.exp(effect + _Z_95 * error * np.array([0, -1, 1]))
    return {"hazard_ratio": ratio, "lower": lower, "upper": upper, "p_value": 2 * ndtr(-abs(effect / error))}
