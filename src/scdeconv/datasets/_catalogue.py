"""The public references' names, and the curated tables that say what each is made of."""

import re
import tomllib
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from scdeconv import _download
from scdeconv._messages import InputError, listed

TABLES = Path(__file__).parent / "tables"


class Recipe(NamedTuple):
    """What a reference, or a part that several borrow, takes from which files. See `tables/README.md`."""

    files: list[str]
    tissue: str = ""
    labels: list[str] | None = None
    borrows: tuple[str, ...] = ()
    parenchyma: tuple[str, ...] = ()
    abundance: dict[str, float] | None = None
    method: str = "robust"


def catalogue() -> pd.DataFrame:
    """List the public references that can be used by name. No network is needed.

    Returns
    -------
    One row a name, with `species`, `tissue`, `licence`, `citation`, the `file` in the cache, and its `url` and
    `sha256`. Where a reference is made from several files, their facts are joined by `" | "`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.datasets.catalogue().loc["human/blood", ["species", "tissue"]].tolist()
    ['human', 'PBMC or whole blood']
    """
    rows = {}
    for name, recipe in recipes().items():
        facts = [(s.licence, s.citation, s.file, f"{_download.GITHUB}/{s.address}", s.sha256) for s in sources_of(name)]
        joined = (" | ".join(dict.fromkeys(fact)) for fact in zip(*facts, strict=True))
        rows[name] = [name.partition("/")[0], recipe.tissue, *joined]
    columns = ["species", "tissue", "licence", "citation", "file", "url", "sha256"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("name")


def download(name: str) -> list[Path]:
    """Put the files of a name from :func:`catalogue` in the cache, and return their paths.

    Use it for a machine that will have no network. Files that the cache has already are only checked.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.datasets.catalogue().loc["mouse/spleen", "file"]
    'Spleen_MCA.RData'
    >>> [path.name for path in sd.datasets.download("mouse/spleen")]  # doctest: +SKIP
    ['Spleen_MCA.RData']
    """
    return _download.fetch({source.address: source.sha256 for source in sources_of(find_name(name))})


def find_name(text: str, problem: str = "is not the name of a public reference") -> str:
    """Return the catalogue's name that `text` spells, in any case and with spaces or hyphens, or offer the nearest."""
    text = str(text)
    name = "/".join("_".join(_words(part)) for part in text.split("/"))
    if name in recipes() and not text.endswith((".", "/")):
        return name
    if advice := contents()["removed"].get(name):
        raise InputError(f"{name!r} is no longer in the catalogue: {advice}.")
    nearest = sorted(recipes(), key=lambda known: _likeness(text, known), reverse=True)[:4]
    raise InputError(
        f"{text!r} {problem}. The nearest names are {listed(nearest)}; sd.datasets.catalogue() lists them all."
    )


def _likeness(text: str, name: str) -> float:
    known = _words(f"{name} {recipes()[name].tissue}")
    found = sum(max(SequenceMatcher(None, word, other).ratio() for other in known) ** 4 for word in _words(text)[:8])
    return found - 0.001 * len(name)


def _words(text: str) -> list[str]:
    return re.findall("[a-z0-9]+", text[-200:].lower().replace("tumor", "tumour"))


@cache
def sources() -> dict[str, Any]:
    """Return the rows of `files.csv` by the files' names in the cache."""
    return {row.file: row for row in pd.read_csv(TABLES / "files.csv").itertuples(index=False, name="Source")}


@cache
def clusters() -> pd.DataFrame:
    """Return each file's clusters with their labels, less those that are left out."""
    return pd.read_csv(TABLES / "clusters.csv").dropna(subset="label")


@cache
def cell_types() -> pd.DataFrame:
    """Return each label's parent, lineage and Cell Ontology term."""
    return pd.read_csv(TABLES / "cell_types.csv").set_index("label")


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


def sources_of(name: str) -> list[Any]:
    """Return the files that a reference is made of, its own first."""
    names = (file for recipe in (recipes()[name], *borrowed_by(name)) for file in recipe.files)
    return [sources()[file] for file in dict.fromkeys(names)]


@cache
def contents() -> dict[str, Any]:
    """Return the `references`, the `parts` that they borrow, and the advice on `removed` names."""
    return tomllib.loads((TABLES / "references.toml").read_text(encoding="utf-8"))
