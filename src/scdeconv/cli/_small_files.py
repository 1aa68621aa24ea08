"""The lists and two-column tables that stand for Python's lists and dicts."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from scdeconv._messages import InputError, listed
from scdeconv._tables import find_decimal, open_text, parse_numbers, read_cells


def read_genes(path: str) -> list[str]:
    """Read a file with one gene a line."""
    if not Path(path).expanduser().exists():
        raise InputError(f"genes={path!r} is not a file. Give one with a gene on each line, 'markers' or 'anova'.")
    with open_text(path) as file:
        return [gene for line in file if (gene := line.strip().strip('"'))]


def read_groups(
    given: list[str] | None, labels: Collection[str], argument: str = "groups"
) -> dict[str, list[str]] | None:
    """Read `GROUP=LABEL,LABEL` and tables of labels and their groups, as `{group: [labels]}`."""
    groups: dict[str, list[str]] = {}
    for text in given or ():
        group, equals, members = (part.strip() for part in text.partition("="))
        if os.path.isfile(os.path.expanduser(text)):  # noqa: PTH111, PTH113 (Path raises for a long list of labels)
            pairs = _read_pairs(text, labels, argument)
        elif equals and group and members:
            pairs = [(label.strip(), group) for label in ([members] if members in labels else members.split(","))]
        else:
            raise InputError(f"{argument}={text!r} is neither a file nor of the form 'GROUP=LABEL,LABEL'.")
        for label, group in pairs:
            groups.setdefault(group or label, []).append(label)
    return groups or None


def read_cell_sizes(path: str, labels: Collection[str]) -> Any:
    """Read a table of cell types and their RNA per cell, unless `path` is one of the option's two words."""
    if path in ("auto", "reference"):
        return path
    if not Path(path).expanduser().is_file():
        raise InputError(f"cell_size={path!r} is not a file. Give a table of types and sizes, 'auto' or 'reference'.")
    names, cells = zip(*_read_pairs(path, labels, "cell_size"), strict=True)
    sizes = pd.Series(parse_numbers(list(cells), find_decimal(cells, ".", path) or "."), index=names)
    if sizes.index.has_duplicates:
        raise InputError(f"{path} has several sizes for {listed(sizes.index[sizes.index.duplicated()])}. Keep one.")
    return sizes


def read_malignant(given: list[str] | None) -> list[str] | bool | None:
    """Read `--malignant` as labels, or as Python's `True` or `False`."""
    words = [word.lower() for word in given or ()]
    return words == ["true"] if words in (["true"], ["false"]) else given


def read_normal(given: list[str] | None, obs: pd.DataFrame) -> pd.Series | None:
    """Mark the samples that any `COLUMN=VALUE` describes, whatever the value's letter case."""
    masks = []
    for text in given or ():
        column, equals, value = (part.strip() for part in text.partition("="))
        if not equals or column not in obs:
            raise InputError(
                f"normal= takes 'COLUMN=VALUE', with a column of samples= ({listed(obs, 30)}), and not {text!r}."
            )
        cells = obs[column]
        mask = cells.astype(str).str.strip().str.casefold() == value.casefold()
        if cells.dtype.kind in "iuf":  # a code such as 11 is 11.0 in a column with gaps
            mask = cells == pd.to_numeric(value, errors="coerce")
        if not mask.any():
            raise InputError(f"normal={text!r} marks no sample. That column has {listed(cells.dropna().unique(), 30)}.")
        masks.append(mask)
    return pd.concat(masks, axis=1).any(axis=1) if masks else None


def _read_pairs(path: str, labels: Collection[str], argument: str) -> list[tuple[str, str]]:
    """Read two columns as (label, value). The labels show which column is theirs, and whether there is a header."""
    cells = pd.DataFrame([[cell.strip() for cell in row] for row in read_cells(path, lambda row: True)[1]])
    cells = cells.iloc[:, 1:] if cells.shape[1] == 3 and cells[0][1:].str.isdecimal().all() else cells  # row numbers
    known = cells.isin(list(labels)).to_numpy()
    if cells.shape[1] != 2 or not known.any():
        raise InputError(
            f"{argument}= needs a table of two columns, one of them with the cell types: {listed(labels, 40)}. "
            f"{path} starts with {listed(cells.iloc[0])}."
        )
    column = int(known.sum(axis=0).argmax())
    names, values = cells.iloc[:, column].tolist(), cells.iloc[:, 1 - column].tolist()
    has_header = not known[0].any() and values[0] not in values[1:]
    return list(zip(names, values, strict=True))[has_header:]
