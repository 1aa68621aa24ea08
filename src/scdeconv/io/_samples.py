"""The one rule for which columns are samples: the user's word wins, the values come next, and a name is a hint."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from scdeconv._genes import plain_header
from scdeconv._messages import InputError, listed, warn
from scdeconv._tables import parse_numbers
from scdeconv.io._columns import SUMMARY, header_kinds
from scdeconv.io._table import Options, Table, dense

# What becomes of a column that the user has not named, by the kind of its header and by its values.
_ALIKE, _UNCLEAR, _UNLIKE = range(3)
_WITHOUT_SHEET = {
    "": ("keep", "keep", "keep and warn"),
    "hinted": ("keep", "ask", "drop and warn"),
    "other measure": ("ask", "ask", "drop and warn"),
    "common": ("ask", "drop", "drop"),
    "coined": ("drop", "drop", "drop"),
}
# What is kept here is refused later, as a sample that the sheet lacks.
_WITH_SHEET = dict.fromkeys(_WITHOUT_SHEET, ("drop and warn", "drop", "drop"))
_WITH_SHEET |= {"": ("keep", "keep", "drop"), "coined": ("drop", "drop", "drop")}

_GENES_COMPARED, _COLUMNS_AT_EACH_EDGE = 500, 100
_AGREEMENT = 0.6  # which a sample reaches with some other, even across tissues, and gene lengths do not
_FEWEST_GENES = 200  # on a shorter list, such as markers, a real sample may agree with no other
_SUMMARIES: dict[str, Callable] = {"total": np.sum, "sum": np.sum, "median": np.median}


def only_samples(table: Table, options: Options, is_other_measure: np.ndarray | None = None) -> Table:
    """Move the columns that are no samples to the genes' annotation."""
    names, n_numeric = pd.Index([*table.columns.index, *table.rows.columns], dtype=object), len(table.columns)
    kinds, is_text = header_kinds(names.tolist()), np.arange(len(names)) >= n_numeric
    if is_other_measure is not None:
        kinds[:n_numeric][is_other_measure & (kinds[:n_numeric] != "coined")] = "other measure"
    kinds[is_text & (kinds != "coined")] = "common"  # a sample with many words among its numbers is here
    kinds[names.isin(options.exclude)] = "coined"
    is_listed = options.listed(names) & ~names.isin(options.exclude) & ~is_text
    if not (is_listed | (kinds == "")).any():
        kinds[np.isin(kinds, ["hinted", "common"]) & ~is_text] = ""

    likeness = _judge_values(table, kinds, is_listed if is_listed.any() else kinds == "")
    is_other = np.isin(kinds, ["", "hinted"]) & (likeness != _UNLIKE)
    kinds[:n_numeric][are_summaries(table, is_other[:n_numeric])] = "coined"
    rule = _WITH_SHEET if is_listed.any() else _WITHOUT_SHEET
    verdicts = np.where(is_listed, "keep", [rule[kind][like] for kind, like in zip(kinds, likeness, strict=True)])

    if len(found := names[verdicts == "ask"]):
        raise InputError(f"In {table.path}, nothing shows whether {listed(found)} are samples. {options.remedy}")
    if len(found := names[verdicts == "drop and warn"]):
        warn(f"In {table.path}, {listed(found)} are not read as samples. {options.remedy}")
    if len(found := names[verdicts == "keep and warn"]) and options.is_bulk:
        warn(f"In {table.path}, {listed(found)} are read as samples, though unlike the others. {options.remedy}")
    return table.set_aside(np.char.startswith(verdicts[:n_numeric], "drop"))


def are_summaries(table: Table, is_other: np.ndarray | bool) -> np.ndarray:
    """Tell the columns that are called the total, mean or median of the others, and are."""
    forms = [SUMMARY.fullmatch(plain_header(name)) for name in table.columns.index]
    found = np.array([form is not None for form in forms])
    is_other = is_other & ~found
    for column, form in enumerate(forms):
        if form and is_other.any():
            values = np.nan_to_num(dense(table.values[:: len(table.rows) // _GENES_COMPARED + 1]))
            expected = _SUMMARIES.get(form["of"], np.mean)(values[:, is_other], axis=1)
            found[column] = np.allclose(values[:, column], expected, rtol=1e-3, atol=min(0.5, expected.max() / 100))
    return found & is_other.any()


def _judge_values(table: Table, kinds: np.ndarray, is_sample: np.ndarray) -> np.ndarray:
    """Say how like the sure samples each column is, those of numbers first and then those of text."""
    at, n_numeric, step = np.arange(len(kinds)), len(table.columns), len(table.rows) // _GENES_COMPARED + 1
    # Annotation stands at the edges, so the middle of a wide table needs a look only where a header hints.
    is_seen = (kinds != "") | (np.minimum(at, n_numeric - at) < _COLUMNS_AT_EACH_EDGE)
    text = [parse_numbers(cells[::step].tolist(), table.decimal or ".") for _, cells in table.rows.items()]
    likeness = np.full(len(kinds), _ALIKE)
    values = np.column_stack([dense(table.values[::step][:, is_seen[:n_numeric]]), *text])
    likeness[is_seen] = _compare(values, is_sample[is_seen])
    return likeness


def _compare(values: np.ndarray, is_sample: np.ndarray) -> np.ndarray:
    """Judge columns by whether their logs rise and fall with a sample's, and as far: Lin's concordance, less depth."""
    logs = np.log1p(np.where(np.isfinite(values), values, 0).clip(0))
    centred, is_self = logs - logs.mean(axis=0), np.arange(len(is_sample))[:, None] == np.flatnonzero(is_sample)
    spread, has_genes = (centred**2).sum(axis=0), len(values) >= 10
    agreement = 2 * centred.T @ centred[:, is_sample] / (spread[:, None] + spread[is_sample] + 1e-9)
    is_alike = ((agreement >= _AGREEMENT) & ~is_self).any(axis=1) & has_genes
    is_unlike = (values == values[0]).all(axis=0) & (values[0] != 0) & has_genes & (spread[is_sample] > 1e-9).any()
    if is_alike[is_sample].sum() > is_sample.sum() / 2:
        is_unlike |= ~is_alike & ((values != 0).mean(axis=0) > 0.99) & (len(values) >= _FEWEST_GENES)
    else:  # one sample, or no pattern among several: only the size of the numbers is left to go by
        quartiles = np.quantile(logs, [0.25, 0.5, 0.75], axis=0)
        is_alike |= (np.abs(quartiles[:, :, None] - quartiles[:, None, is_sample]) < np.log(3)).all(axis=0).any(axis=1)
    is_alike |= (values == 0).mean(axis=0) > 0.5  # a failed library, which agrees with nothing
    is_words = np.isfinite(values).mean(axis=0) <= 0.5
    return np.select([is_words, is_unlike, is_alike], [_UNCLEAR, _UNLIKE, _ALIKE], _UNCLEAR)
