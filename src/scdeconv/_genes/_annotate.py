"""What is known about each row of one `var` table: its symbol and its length."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scdeconv._genes._maps import GeneMap, read_annotation, read_gene_map
from scdeconv._genes._match import match_genes
from scdeconv._genes._names import as_text, namings
from scdeconv._genes._tables import lengths
from scdeconv._messages import InputError, listed


def gene_symbols(var: pd.DataFrame, gene_map: GeneMap | None = None) -> np.ndarray:
    """Return each row's current symbol where one is known, else its own name."""
    ways = list(namings(var, read_gene_map(gene_map)))
    known = [way.symbols(way.species) for way in ways if way.species]
    # Symbols of other species, and new ones, are in no table but still beat an ID.
    supplied = [way.plain for way in ways if way.kind == "symbol" and way.column != "var_names"]
    symbols = var.index.astype(str).tolist()
    for better in reversed([*known, *supplied]):
        symbols = [new or old for new, old in zip(better, symbols, strict=True)]
    return np.array(symbols, dtype=object)


def gene_lengths(
    var: pd.DataFrame,
    gene_length: str | PathLike[str] | pd.Series | Mapping[Any, float] | None = None,
    *,
    gene_map: GeneMap | None = None,
) -> np.ndarray:
    """Return each row's length in bases, or NaN: from `gene_length`, else `var["length"]`, else the shipped tables."""
    if gene_length is None and "length" not in var:
        return _built_in(var, gene_map)
    if gene_length is None or (isinstance(gene_length, str) and gene_length in var):
        return _positive(var[gene_length or "length"])
    if isinstance(gene_length, str | PathLike):
        if not Path(gene_length).expanduser().is_file():
            raise InputError(f"gene_length={str(gene_length)!r} is neither a file nor a var column ({listed(var)}).")
        gene_length = _read_lengths(gene_length)
    if not isinstance(gene_length, Mapping | pd.Series):
        raise InputError("gene_length= takes a column of var, a path, or a Series or dict from gene names to lengths.")
    table = pd.Series(gene_length)
    try:
        match = match_genes(pd.DataFrame(index=as_text(table.index)), var, gene_map=gene_map)
    except InputError as error:
        raise InputError(
            f"gene_length= names genes such as {listed(table.index[:4])}, which do not match the data's, "
            f"such as {listed(var.index[:4])}. Index the lengths by the data's gene names."
        ) from error
    by_gene = pd.Series(_positive(table)).groupby(match.reference).median().drop(-1, errors="ignore")
    return np.array(by_gene.reindex(match.bulk))


def _built_in(var: pd.DataFrame, gene_map: GeneMap | None) -> np.ndarray:
    result = np.full(len(var), np.nan)
    for way in namings(var, read_gene_map(gene_map)):
        if way.species:
            known = lengths(way.species)
            found = np.array([known.get(symbol, np.nan) for symbol in way.symbols(way.species)], dtype=float)
            result = np.where(np.isnan(result), found, result)
    return result


def _positive(column: pd.Series) -> np.ndarray:
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    usable = np.isfinite(values) & (values > 0)
    if not usable.any():
        raise InputError(f"Gene lengths must be positive numbers, not {listed(column[:4])}. Set gene_length=.")
    return np.where(usable, values, np.nan)


def _read_lengths(path: str | PathLike[str]) -> pd.Series:
    table = read_annotation(path)
    columns = [i for i, name in enumerate(table.columns) if "length" in str(name).lower()]
    if not columns and table.shape[1] > 2:
        raise InputError(f"{path} has no column called 'length' among {listed(table.columns)}. Name one so.")
    at = columns[0] if columns else 1
    cells = table.iloc[:, at].set_axis(table.iloc[:, 0 if at else 1]).dropna().astype(str).str.strip()
    cells = cells[~cells.str.lower().isin(["", "na", "nan"])]
    bases = pd.to_numeric(cells, errors="coerce")
    # Few genes are shorter than a read, so many such lengths mean that 1.300 was written for 1300.
    wrong = bases.isna() | (bases.between(1, 20) if bases.between(1, 20).mean() > 0.25 else False)
    if wrong.any():
        raise InputError(
            f"In {path}, the length of {cells.index[wrong][0]!r} is {cells[wrong].iloc[0]!r}. "
            "Write lengths in bases, as plain numbers with no mark between the thousands."
        )
    return bases
