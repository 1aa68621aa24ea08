"""What is known about each row of one `var` table: its symbol, its length and its place in the genome."""

from collections.abc import Mapping
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scdeconv._genes._maps import GeneMap, read_annotation
from scdeconv._genes._match import match_genes, namings_of
from scdeconv._genes._names import Names, Naming, as_text, names_of
from scdeconv._genes._tables import lengths, loci, symbols
from scdeconv._messages import InputError, listed
from scdeconv._tables import MISSING


def gene_symbols(var: pd.DataFrame, gene_map: GeneMap | None = None) -> np.ndarray:
    """Return each row's current symbol where one is known, else its own name."""
    return _symbols(namings_of(var, gene_map), names_of(var.index)).copy()


@lru_cache(maxsize=8)
def _symbols(ways: tuple[Naming, ...], index: Names) -> np.ndarray:
    known = [symbols(names.species).take(names.rows) for _, names in ways if names.species]
    # Symbols of other species, and new ones, are in no table but still beat an ID.
    supplied = [names.plain for column, names in ways if names.kind == "symbol" and column != "var_names"]
    return pc.coalesce(*known, *supplied, index.given).to_numpy(zero_copy_only=False)


class GeneLoci(NamedTuple):
    """The names of the chromosome arms, and each gene's arm, or -1 if it has none that can show its copy number."""

    arms: np.ndarray
    arm: np.ndarray
    #: Genes x what sways a gene's measurement: its share of G and C, and the logs of its span and of its exons' length.
    traits: np.ndarray


def gene_loci(gene_symbols: np.ndarray) -> GeneLoci | None:
    """Place genes on the chromosomes, if they are human or a mouse's."""
    names = names_of(pd.Index(gene_symbols, dtype=object))
    if not names.species:
        return None
    (arms, arm, traits), rows = loci(names.species), np.asarray(names.rows.fill_null(-1))
    return GeneLoci(arms, np.where(rows >= 0, arm[rows], -1), traits[rows])


def gene_lengths(
    var: pd.DataFrame,
    gene_length: str | PathLike[str] | pd.Series | Mapping[Any, float] | None = None,
    *,
    gene_map: GeneMap | None = None,
) -> np.ndarray:
    """Return each row's length in bases, or NaN: from `gene_length`, else `var["length"]`, else the shipped tables."""
    if gene_length is None and "length" not in var:
        return _built_in(namings_of(var, gene_map), len(var)).copy()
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


@lru_cache(maxsize=8)
def _built_in(ways: tuple[Naming, ...], n_rows: int) -> np.ndarray:
    known = [lengths(names.species).take(names.rows) for _, names in ways if names.species]
    return pc.coalesce(*known, pa.repeat(np.nan, n_rows)).to_numpy(zero_copy_only=False)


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
    cells = cells[~cells.isin(MISSING) & (cells.index != "")]
    bases = pd.to_numeric(cells, errors="coerce")
    # Few genes are shorter than a read, so many such lengths mean that 1.300 was written for 1300.
    wrong = bases.isna() | (bases.between(1, 20) if bases.between(1, 20).mean() > 0.25 else False)
    if wrong.any():
        raise InputError(
            f"In {path}, the length of {cells.index[wrong][0]!r} is {cells[wrong].iloc[0]!r}. "
            "Write lengths in bases, as plain numbers with no mark between the thousands."
        )
    return bases
