"""The curated tables: what each published file holds, what its clusters are, and what each name is made of."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import pandas as pd

from scdeconv._signature import Platform

TABLES = files(__package__) / "tables"


class Source(NamedTuple):
    """One published file. `tables/README.md` explains the fields, here and in `Recipe`."""

    file: str
    platform: Platform
    scale: str
    per_cell: bool
    licence: str
    citation: str
    address: str
    sha256: str


class Recipe(NamedTuple):
    """What a reference, or a part that several borrow, takes from which files."""

    files: list[str]
    tissue: str = ""
    labels: list[str] | None = None
    borrows: tuple[str, ...] = ()
    parenchyma: tuple[str, ...] = ()
    abundance: dict[str, float] | None = None
    method: str = "robust"


@cache
def sources() -> dict[str, Source]:
    """Return the published files by their names in the cache."""
    return {row[0]: Source(*row) for row in _read("files.csv").itertuples(index=False)}


@cache
def clusters() -> pd.DataFrame:
    """Return each file's clusters with their labels, less those that are left out."""
    return _read("clusters.csv").dropna(subset="label")


@cache
def cell_types() -> pd.DataFrame:
    """Return each label's parent, lineage and Cell Ontology term."""
    return _read("cell_types.csv").set_index("label")


@cache
def ancestry(label: str) -> tuple[str, ...]:
    """Return a label and the ever coarser ones that it falls under. The last is its cell type."""
    parent = cell_types().loc[label, "parent"]
    return (label, *ancestry(parent)) if isinstance(parent, str) else (label,)


@cache
def recipes() -> dict[str, Recipe]:
    """Return the references by their names."""
    return {name: Recipe(**recipe) for name, recipe in contents()["references"].items()}


def borrowed_by(name: str) -> list[Recipe]:
    """Return the parts or other references that complete a reference."""
    return [recipes().get(part) or Recipe(**contents()["parts"][part]) for part in recipes()[name].borrows]


def sources_of(name: str) -> list[Source]:
    """Return the files that a reference is made of, its own first."""
    names = (file for recipe in (recipes()[name], *borrowed_by(name)) for file in recipe.files)
    return [sources()[file] for file in dict.fromkeys(names)]


@cache
def contents() -> dict[str, Any]:
    """Return the `references`, the `parts` that they borrow, and the advice on `removed` names."""
    return tomllib.loads((TABLES / "references.toml").read_text(encoding="utf-8"))


def _read(name: str) -> pd.DataFrame:
    with (TABLES / name).open(encoding="utf-8") as table:
        return pd.read_csv(table)
