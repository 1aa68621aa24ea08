"""Find the genes that a reference and a bulk table share, and put either one's columns on them."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scdeconv._genes._maps import ORTHOLOGS, GeneMap, read_gene_map
from scdeconv._genes._names import Names, Naming, looks_like_probes, names_of, namings
from scdeconv._genes._tables import find, fold, symbols
from scdeconv._messages import InputError, listed

# Unrelated lists share a few names by accident. A real match has this many genes, or this share of the shorter list.
ENOUGH_GENES = 100
ENOUGH_SHARE = 0.25
# A pair of columns that matches this share of the shorter list ends the search for a better one.
COMPLETE_SHARE = 0.98


class GeneMatch(NamedTuple):
    """The shared genes, and for each row of either `var` its position among them, or -1."""

    names: np.ndarray
    reference: np.ndarray
    bulk: np.ndarray
    record: dict[str, str | int]


class _Pairing(NamedTuple):
    """Two namings, with a number for each shared gene at its rows on both sides, and -1 elsewhere."""

    sides: tuple[Names, Names]
    genes: tuple[np.ndarray, np.ndarray]
    n_genes: int
    n_exact: int


def namings_of(var: pd.DataFrame, gene_map: GeneMap | None) -> tuple[Naming, ...]:
    """Return every way in which `var` names its rows, through the user's table if there is one."""
    return tuple(namings(var, None if gene_map is None else read_gene_map(gene_map)))


def match_genes(reference_var: pd.DataFrame, bulk_var: pd.DataFrame, *, gene_map: GeneMap | None = None) -> GeneMatch:
    """Match rows by name, through whichever pair of ID columns shares the most genes."""
    orthologs = isinstance(gene_map, str) and gene_map == ORTHOLOGS
    mapping = {} if gene_map is None else read_gene_map(gene_map)
    shorter = min(len(reference_var), len(bulk_var))
    if mapping and looks_like_probes(bulk_var) and reference_var.index.isin(bulk_var.index).sum() > shorter / 2:
        mapping = {}

    tried: list[_Pairing] = []
    columns = []
    for reference, bulk in ((a, b) for a in namings(reference_var, mapping) for b in namings(bulk_var, mapping)):
        tried.append(_pair((reference.names, bulk.names), orthologs=orthologs, mapped=bool(mapping)))
        columns.append((reference.column, bulk.column))
        if tried[-1].n_genes >= COMPLETE_SHARE * shorter:
            break
    best, used = max(zip(tried, columns, strict=True), key=lambda pair: pair[0].n_genes)
    if best.n_genes < max(1, min(ENOUGH_GENES, ENOUGH_SHARE * shorter)):
        raise InputError(_explain(best, tried, transcripts=bulk_var.index.name == "transcript_id"))

    rows, of_reference, of_bulk = _number(best.sides, names_of(reference_var.index), orthologs, bool(mapping))
    names = np.array(reference_var.index.astype(str), dtype=object)[rows]
    return GeneMatch(names, of_reference.copy(), of_bulk.copy(), _record(best, used))


@lru_cache(maxsize=8)
def _number(sides: tuple[Names, Names], index: Names, orthologs: bool, mapped: bool) -> tuple[np.ndarray, ...]:
    """Put the shared genes in the order of the reference's `index`. Of its names for one gene, the first stands."""
    genes, rows = _pair(sides, orthologs=orthologs, mapped=mapped).genes, pc.sort_indices(index.given).to_numpy()
    rows = rows[genes[0][rows] >= 0]
    rows = rows[~pd.Index(genes[0][rows]).duplicated()]
    position = np.full(genes[0].max() + 2, -1)
    position[genes[0][rows]] = np.arange(len(rows))
    return rows, position[genes[0]], position[genes[1]]


def _two_species(sides: tuple[Names, Names]) -> bool:
    return {side.species for side in sides} == {"human", "mouse"}


@lru_cache(maxsize=32)
def _pair(sides: tuple[Names, Names], *, orthologs: bool, mapped: bool) -> _Pairing:
    """Match in rounds of ever looser names. A row that one round has matched is out of the later ones."""
    genes = (np.full(len(sides[0].given), -1), np.full(len(sides[1].given), -1))
    rounds = ["exact", "folded", "renamed"]
    if any(side.are_positions for side in sides):
        rounds = []
    elif _two_species(sides):
        rounds = ["folded", "renamed"] if orthologs else ["exact"] if mapped else []
    keys, rows, counts, n_numbers = [side.plain for side in sides], [np.arange(len(found)) for found in genes], {}, 0
    for way in rounds:
        if not all(map(len, keys)):
            break
        keys = [_loosen(names, way, sides[i], sides[1 - i]) for i, names in enumerate(keys)]
        encoded = pa.concat_arrays(keys).dictionary_encode()
        found = np.split(encoded.indices.fill_null(-1).to_numpy(), [len(keys[0])])
        present = np.zeros((2, len(encoded.dictionary) + 1), dtype=bool)
        present[0, found[0]] = present[1, found[1]] = True
        shared = np.append(present[:, :-1].all(axis=0), False)
        for i, numbers in enumerate(found):
            hit = shared[numbers]
            genes[i][rows[i][hit]] = numbers[hit] + n_numbers
            keys[i], rows[i] = keys[i].filter(~hit), rows[i][~hit]
        counts[way], n_numbers = int(shared.sum()), n_numbers + len(shared)
    return _Pairing(sides, genes, sum(counts.values()), counts.get("exact", 0))


def _loosen(names: pa.Array, way: str, side: Names, other: Names) -> pa.Array:
    """Turn the names of the last round into those of this one."""
    species = side.species or other.species
    if way == "folded":
        names = side.folded(names, species)
    # A mouse gene's ortholog goes before a human gene that only has the same letters.
    to_human = species == "mouse" and other.species == "human"
    if species and way == ("folded" if to_human else "renamed"):
        renamed = symbols(species).take(find(names, species, "ortholog" if to_human else "old"))
        names = pc.coalesce(fold(renamed), names)
    return names


def _record(pairing: _Pairing, columns: tuple[str, str]) -> dict[str, str | int]:
    record: dict[str, str | int] = {"n_matched": pairing.n_genes, "n_exact": pairing.n_exact}
    for role, side, column in zip(("reference", "bulk"), pairing.sides, columns, strict=True):
        record |= {
            f"{role}_column": column,
            f"{role}_ids": side.kind,
            f"{role}_species": side.species or "unknown",
            f"n_{role}": len(side.given),
        }
    damaged = [name for side in pairing.sides for name in side.damaged]
    return record | {"n_damaged": len(damaged), "damaged": listed(sorted(set(damaged))) if damaged else ""}


def _explain(best: _Pairing, tried: list[_Pairing], *, transcripts: bool) -> str:
    """Say why too few genes match, and what to pass."""
    reference, bulk = best.sides
    kinds = {reference.kind, bulk.kind}
    problem = f"The reference and the data share {f'only {best.n_genes}' if best.n_genes else 'no'} genes"
    remedy = "Give both sides the same kind of gene name, or pass gene_map= with a table from one kind to the other."
    if crossed := [pairing.sides for pairing in tried if _two_species(pairing.sides)]:
        reference, bulk = crossed[0]
        problem = f"The reference's genes are named as in {reference.species}, and the data's as in {bulk.species}"
        remedy = (
            f"Use a reference of the data's species. To match across species, or if only the letter case differs, "
            f"pass gene_map={ORTHOLOGS!r} or your own table of orthologs."
        )
    elif transcripts or "transcript" in kinds:
        remedy = "Transcripts need a transcript-to-gene table: pass it, or the GTF, as gene_map=."
    elif "probe" in kinds:
        remedy = "Array probes need their platform table (GEO's GPL or annot file): pass it as gene_map=."
    elif "number" in kinds:
        remedy = "Row numbers name no genes: put the names in var_names. For numbered probes, pass gene_map=."
    return f"{problem}. The reference has {_examples(reference)}; the data have {_examples(bulk)}. {remedy}"


def _examples(names: Names) -> str:
    return f"{len(names.given):,}, such as {listed([name for name in names.given.to_pylist() if name][:4])}"


def collapse(values: np.ndarray, positions: np.ndarray, n_genes: int, how: Literal["sum", "max"]) -> np.ndarray:
    """Turn rows x columns into rows x genes, given each column's gene or -1. NaN is missing, never zero."""
    columns = np.flatnonzero(positions >= 0)
    copies = np.bincount(positions[columns], minlength=n_genes)
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    if not len(columns):
        return np.full((len(values), n_genes), np.nan, dtype=dtype)
    source = np.zeros(n_genes, dtype=np.intp)
    source[positions[columns]] = columns
    # `take` is the quicker for rows that lie together, but would first copy any other array whole.
    result = (values.take(source, axis=1) if values.flags.c_contiguous else values[:, source]).astype(dtype, copy=False)
    result[:, copies == 0] = np.nan

    repeated = columns[copies[positions[columns]] > 1]
    if len(repeated) and len(values):
        repeated = repeated[np.argsort(positions[repeated])]
        block, (genes, starts) = values[:, repeated].astype(float), np.unique(positions[repeated], return_index=True)
        combined = np.fmax.reduceat(block, starts, axis=1)
        if how == "sum":
            totals = np.add.reduceat(np.where(np.isnan(block), 0, block), starts, axis=1)
            combined = np.where(np.isnan(combined), np.nan, totals)
        result[:, genes] = combined
    return result
