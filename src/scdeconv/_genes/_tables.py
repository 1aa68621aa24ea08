"""The shipped facts about human and mouse genes. Each is loaded when it is first needed."""

from functools import cache
from importlib.resources import files
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPECIES = ("human", "mouse")


def _array(species: str, name: str) -> np.ndarray:
    with (files("scdeconv._genes") / "tables" / f"{species}.npz").open("rb") as file, np.load(file) as arrays:
        return arrays[name] if name in arrays else np.zeros(0, dtype=np.uint8)


def _words(species: str, name: str) -> pa.Array:
    return pc.split_pattern(pa.array([_array(species, name).tobytes()]).cast(pa.string()), "\n").values


def fold(names: pa.Array) -> pa.Array:
    """Undo what programs do to a symbol: another letter case, and R's dots for dashes."""
    return pc.replace_substring(pc.ascii_upper(names), ".", "-")


@cache
def symbols(species: str) -> pa.Array:
    """Return the current symbols, and the Ensembl IDs of genes without one."""
    return _words(species, "names")


@cache
def lengths(species: str) -> pa.Array:
    """Return a typical transcript's length for each of `symbols`, or null."""
    length = _array(species, "length")
    return pa.array(length.astype(float), mask=length == 0)


@cache
def loci(species: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the chromosome arms' names, and for each of `symbols` its arm or -1, and genes x their traits.

    The traits are the share of G and C, and the logs of the gene's span and of its exons' length.
    """
    arm, *traits = _array(species, "loci").astype(int)
    units = 0.01, np.log(2) / 8, np.log(2) / 8
    return np.array(_words(species, "arms").to_pylist(), dtype=object), arm - 1, np.column_stack(traits) * units


@cache
def _keys(species: str, kind: str) -> tuple[pa.Array, pa.Array]:
    keys = fold(symbols(species) if kind == "names" else _words(species, kind))
    rows = np.arange(len(keys)) if kind == "names" else _array(species, f"{kind}_to")
    # Of symbols that differ in letter case alone, such as the mouse's CD19 and Cd19, the later is the usual one.
    return keys.take(np.arange(len(rows))[::-1]), pa.array(rows[::-1], pa.int32())


def find(folded: pa.Array, species: str, kind: Literal["names", "ensembl", "entrez", "old", "ortholog"]) -> pa.Array:
    """Return the position of each name's gene among `symbols`, or null. An ortholog is a mouse gene's human symbol."""
    keys, rows = _keys(species, kind)
    if len(folded) < len(keys) / 10:  # hashing the few names is quicker than hashing the table
        asked = pc.is_in(keys, folded)
        keys, rows = keys.filter(asked), rows.filter(asked)
    return rows.take(pc.index_in(folded, keys))
