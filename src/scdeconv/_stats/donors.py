"""Which samples are of one donor: by what the user says, by a column's name, or by how alike its samples are."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from scdeconv._grouping import donor_columns
from scdeconv._messages import InputError, listed
from scdeconv._stats.columns import check_column, check_spelling, tidy_labels
from scdeconv._stats.linear import ROUNDING, reduced_svd

_FEW_DONORS = 5
_FEWEST_SETS = 4  # two in each of two groups
_MANY_SETS = 10
_FEW_LEVELS = 3
_NAME_STEM = "start of the sample name"
#: P-values. The first is enough for text whose sets lie within the tested groups, where a miss would give false hits.
_ALIKE, _CLEARLY_ALIKE = 0.05, 0.001


def named_donor_key(obs: pd.DataFrame, donor_key: str | None, tested: Iterable[str] = ()) -> str | None:
    """Return the column given, or for "auto" one named as donors are, whose values repeat.

    Donors that are themselves `tested` are compared on their own samples.
    """
    if donor_key != "auto":
        return None if donor_key is None else check_column(obs, donor_key, "donor_key")
    named = [name for name in donor_columns(obs) if name not in tested]
    return next((name for name in named if 1 < tidy_labels(obs[name]).nunique() < obs[name].count()), None)


def find_donors(
    obs: pd.DataFrame, donor_key: str | None, model: Sequence[str], tested: Sequence[str], shares: np.ndarray | None
) -> pd.Series | None:
    """Return the samples' donors, if there are any. With no column to say so, the samples' names may."""
    if (named := named_donor_key(obs, donor_key, tested if len(tested) == 1 else ())) is not None:
        return obs[named]
    if donor_key is None or shares is None:
        return None
    stems = obs.index.astype(str).str.replace(r"[-_. ][^-_. ]*$", "", regex=True)
    obs = obs.assign(**{_NAME_STEM: stems}) if stems.nunique() >= _MANY_SETS else obs
    noticed = notice_donors(obs, model, tested, shares)
    return None if noticed is None else obs[noticed]


def notice_donors(obs: pd.DataFrame, model: Sequence[str], tested: Sequence[str], shares: np.ndarray) -> str | None:
    """Return the column whose samples are alike in composition, beyond what the `model` columns explain.

    Many small sets of such samples are donors. A few large ones may be batches or subtypes. They matter only if each
    lies within one tested group, and then the user is asked.
    """
    sets = {name: codes for name in obs if name not in model and (codes := _repeats(obs[name])) is not None}
    sets = {name: codes for name, codes in sets.items() if not _names_conditions(codes, obs, model)}
    if not sets:
        return None
    matrix = pd.get_dummies(obs[list(model)].assign(_intercept=1)).to_numpy(dtype=float)
    p_values = {name: _alike(_residuals(shares, np.c_[matrix, _trend(obs[name])]), sets[name]) for name in sets}
    groups, by_p_value = [_codes(obs[column]) for column in tested], sorted(sets, key=p_values.__getitem__)
    is_nested = {name: any(_lies_within(codes, own) for own in groups) for name, codes in sets.items()}
    clear = [name for name in by_p_value if p_values[name] < _CLEARLY_ALIKE]
    nested = [name for name in clear if is_nested[name]]
    likely = [
        name
        for name in by_p_value
        if not is_numeric_dtype(obs[name])
        and ((is_nested[name] and p_values[name] < _ALIKE) or any(_is_planned(sets[name], own) for own in groups))
    ]
    # Of equal sets, this asks for more of them than each has samples.
    if small := [name for name in nested + clear + likely if (np.bincount(sets[name]) ** 2).sum() <= len(obs) ** 1.5]:
        return _widest(small, sets, _residuals(shares, matrix))
    if nested:
        raise InputError(
            f"Samples with the same {nested[0]!r} are alike, and are in the same tested group. If they are repeats of "
            f"one donor, cage or culture, set donor_key={nested[0]!r}. If they are independent, set donor_key=None."
        )
    return None


def code_donors(obs: pd.DataFrame, donors: pd.Series | None, notes: list[str]) -> np.ndarray:
    """Return a number for each sample's donor."""
    if donors is None:
        notes.append("Samples are treated as independent. If donors gave several, set donor_key= to their column.")
        return np.arange(len(obs))
    check_spelling(labels := tidy_labels(donors), " If not, rename one.")
    donor_key, n_donors = donors.name, labels.nunique()
    notes.append(
        f"The {len(obs):,} samples come from {n_donors:,} donors, by {donor_key!r}. If they do not, set donor_key=None."
    )
    if n_donors < _FEW_DONORS:
        notes.append(
            f"So few donors give little power. To test within just these, set donor_key=None and put {donor_key!r}, "
            "as categories, in covariates=."
        )
    if labels.isna().any():
        notes.append(
            f"These have no {donor_key!r}, and are treated as independent: {listed(obs.index[labels.isna()])}."
        )
    return _codes(labels)


def _codes(labels: pd.Series) -> np.ndarray:
    """Return a number for each label, and one of its own for each gap."""
    codes, names = pd.factorize(labels)
    return np.where(codes < 0, len(names) + np.cumsum(codes < 0) - 1, codes)


def _repeats(column: pd.Series) -> np.ndarray | None:
    """Return the codes of a column that could name donors. Measurements cannot, though their values may repeat."""
    if is_float_dtype(column) and (column.dropna() % 1 != 0).any():
        return None
    labels = tidy_labels(column.astype(str).where(column.notna()))
    return _codes(labels) if _FEWEST_SETS <= labels.nunique() < labels.count() else None


def _lies_within(inner: np.ndarray, outer: np.ndarray) -> bool:
    return bool(pd.Series(outer).groupby(inner).nunique().max() == 1)


def _names_conditions(codes: np.ndarray, obs: pd.DataFrame, model: Sequence[str]) -> bool:
    """Tell a column such as "mutant, treated", which only repeats the model's groups or crosses them with a factor."""
    sizes = {name: obs[name].nunique() for name in model}
    groups = [name for name in model if not is_numeric_dtype(obs[name]) or 2 * sizes[name] <= codes.max() + 1]
    if not groups or codes.max() >= _FEW_LEVELS * prod(sizes[name] for name in groups):
        return False
    factors = [name for name in obs if obs[name].astype(str).nunique() <= _FEW_LEVELS]
    crossed = (obs.groupby([*groups, name], observed=True, dropna=False).ngroup() for name in groups[:1] + factors)
    return any(_lies_within(conditions.to_numpy(), codes) for conditions in crossed)


def _is_planned(codes: np.ndarray, groups: np.ndarray) -> bool:
    """Tell whether many sets follow the tested groups, as no chance does: each is in one group, or once in each."""
    sizes = np.bincount(codes)
    is_paired = groups.max() < sizes.max() and len(set(zip(codes, groups, strict=True))) == len(codes)
    return bool((sizes > 1).sum() >= _MANY_SETS and (is_paired or _lies_within(codes, groups)))


def _widest(names: list[str], sets: dict[str, np.ndarray], residuals: np.ndarray) -> str:
    """Return the first column, or one whose sets join its sets and are alike too, as a donor's biopsies are."""
    found = names[0]
    for name in names[1:]:
        if sets[name].max() < sets[found].max() and _lies_within(sets[found], sets[name]):
            means = pd.DataFrame(residuals).groupby(sets[found]).mean().to_numpy()
            if _alike(means, pd.Series(sets[name]).groupby(sets[found]).first().to_numpy()) < _CLEARLY_ALIKE:
                found = name
    return found


def _trend(column: pd.Series) -> np.ndarray:
    """Return the terms of a smooth curve over many numbers. Samples of one age are alike, but so are the next age's."""
    if not is_numeric_dtype(column) or column.nunique() < _MANY_SETS:
        return np.empty((len(column), 0))
    return np.vander(column.rank(pct=True).to_numpy(dtype=float, na_value=0.5), 4)


def _residuals(shares: np.ndarray, model: np.ndarray) -> np.ndarray:
    """Return the ranks of each type's shares, less what the model explains."""
    ranks = pd.DataFrame(shares).rank(pct=True).fillna(0.5).to_numpy()
    model = np.nan_to_num(model)  # an infinite covariate is refused later
    basis = reduced_svd(model / np.maximum(np.abs(model).max(axis=0), ROUNDING))[0]
    return ranks - basis @ (basis.T @ ranks)


def _alike(values: np.ndarray, codes: np.ndarray) -> float:
    """Return the p-value of one analysis of variance over all columns, with Box's correction for their correlation."""
    from scipy.special import fdtrc

    values = values - values.mean(axis=0)
    if (total := (values**2).sum()) < ROUNDING:
        return 1
    between = (pd.DataFrame(values).groupby(codes).transform("mean").to_numpy() ** 2).sum()
    dimensions = total**2 / ((values.T @ values) ** 2).sum()
    df_between, df_within = codes.max(), len(codes) - codes.max() - 1
    ratio = (between / df_between) / (max(total - between, ROUNDING) / df_within)
    return float(fdtrc(dimensions * df_between, dimensions * df_within, ratio))
