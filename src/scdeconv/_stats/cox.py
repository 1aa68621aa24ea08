"""Cox models of one cell type's share, with or without covariates."""

import warnings

import numpy as np
import pandas as pd

from scdeconv._messages import InputError, warn
from scdeconv._stats.linear import ROUNDING, reduced_svd
from scdeconv._stats.log_ratios import log_shares

_FEWEST_EVENTS, _ENOUGH_EVENTS = 5, 10  # for each coefficient
_NO_ESTIMATE = 30  # a standard error, per standard deviation of the predictor
_Z_95 = 1.959963984540054


def log_ratios_to(shares: pd.DataFrame, reference_type: str | None) -> pd.DataFrame:
    """Return log2 of each type's ratio to all the other cells, or to `reference_type`."""
    own = shares.to_numpy(dtype=float)
    against = (
        np.nansum(own, axis=1, keepdims=True) - own if reference_type is None else shares[[reference_type]].to_numpy()
    )
    ratios = pd.DataFrame(log_shares(own) - log_shares(against), shares.index, shares.columns)
    return ratios.where(shares.notna())


def check_events(n_events: int, n_coefficients: int, notes: list[str]) -> None:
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


def hazard_ratio(predictor: np.ndarray, covariates: np.ndarray, outcomes: pd.DataFrame) -> dict[str, float]:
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
