"""The names of the public references, and their files."""

import re
from difflib import SequenceMatcher
from pathlib import Path

import pandas as pd

from scdeconv import _download
from scdeconv._messages import InputError, listed
from scdeconv.datasets._tables import contents, recipes, sources_of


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
    """Put a public reference's files in the cache, as for a machine that will have no network.

    Parameters
    ----------
    name
        A name from :func:`catalogue`.

    Returns
    -------
    The files' paths. Those that the cache has already are only checked.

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
