"""The shipped facts about human and mouse genes. Each is loaded when it is first needed."""

from functools import cache
from importlib.resources import files
from typing import Literal

import numpy as np

SPECIES = ("human", "mouse")


def fold(text: str) -> str:
    """Undo what programs do to a symbol: another letter case, and R's dots for dashes."""
    return text.upper().replace(".", "-")


def _array(species: str, name: str) -> np.ndarray:
    with (files("scdeconv._genes") / "tables" / f"{species}.npz").open("rb") as file, np.load(file) as arrays:
        return arrays[name] if name in arrays else np.zeros(0, dtype=np.uint8)


def _text(species: str, name: str) -> str:
    return _array(species, name).tobytes().decode()


@cache
def _names(species: str) -> np.ndarray:
    return np.array(_text(species, "names").split("\n"), dtype=object)


@cache
def lookup(species: str, kind: Literal["names", "ensembl", "entrez", "old", "ortholog"]) -> dict[str, str]:
    """Map folded names of one kind to current symbols. An ortholog is a mouse gene's human symbol."""
    symbols = _names(species) if kind == "names" else _names(species)[_array(species, f"{kind}_to")]
    return dict(zip(fold(_text(species, kind)).split("\n"), symbols.tolist(), strict=False))


@cache
def lengths(species: str) -> dict[str, int]:
    """Map current symbols, and the Ensembl IDs of genes without one, to a typical transcript's length."""
    length = _array(species, "length")
    return dict(zip(_names(species)[length > 0].tolist(), length[length > 0].tolist(), strict=True))
