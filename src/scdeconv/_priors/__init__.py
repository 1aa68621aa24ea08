"""What is known of genes and lineages before any data: tables that a user can read and replace."""

from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scdeconv._messages import InputError, listed
from scdeconv._model.markers import read_lineages
from scdeconv._model.profiles import GeneRoles

NO_LINEAGE, MALIGNANT, T_CELL, EPITHELIAL = "other", "malignant", "T cell", "epithelial cell"
NORMAL = "normal tissue"
_ROLES = ("excluded", "variable", "CD4", "CD8")
_COLUMNS = {"lineages": ["family", "rna_content", "sd", "markers"], "genes": ["role", "symbols", "pattern"]}
_LEAST_MARKERS = 3


@cache
def _read(name: str) -> pd.DataFrame:
    with files(__package__).joinpath(f"{name}.csv").open(encoding="utf-8") as table:
        return pd.read_csv(table, index_col=0, keep_default_na=False)


@dataclass(frozen=True, eq=False)
class Priors:
    """The tables behind the default method. They are keyed on gene symbols in capitals, never on labels.

    Parameters
    ----------
    lineages
        One row a lineage: its `markers`, separated by spaces; its `rna_content`, with a T cell as 1; the `sd` of the
        log of that; its `source`; and its `family`. A reference may lack those of the family `"incidental"`.
    genes
        One row a group of genes: its `symbols`, or a `pattern` for names that are only numbered, and its `role`.
        `"excluded"` genes are never markers or fitted, `"variable"` ones are not fitted, and `"CD4"` and `"CD8"`
        tell kinds of T cell apart.

    Examples
    --------
    >>> import scdeconv as sd
    >>> lineages = sd.Priors().lineages
    >>> float(lineages.loc["monocyte", "rna_content"])
    3.0
    >>> lineages.loc["monocyte", "rna_content"] = 2.0
    >>> priors = sd.Priors(lineages=lineages)  # for sd.tl.deconvolve(..., priors=priors)
    """

    lineages: pd.DataFrame = field(default_factory=lambda: _read("lineages").copy())
    genes: pd.DataFrame = field(default_factory=lambda: _read("genes").copy())

    def __post_init__(self) -> None:
        for name, columns in _COLUMNS.items():
            if absent := [column for column in columns if column not in getattr(self, name)]:
                raise InputError(
                    f"The table {name}= lacks the columns {listed(absent)}. Start from sd.Priors().{name}."
                )
        numbers = [self.lineages[name].to_numpy(dtype=float) for name in ("rna_content", "sd")]
        if not np.all(np.greater(numbers, 0)) or not self.lineages.index.is_unique:
            raise InputError("The table lineages= needs one row a lineage, with a positive rna_content and sd.")
        if strange := set(self.genes["role"]) - set(_ROLES):
            raise InputError(f"The table genes= has the roles {listed(strange)}. Use {listed(_ROLES)}.")

    def roles(self, symbols: np.ndarray) -> GeneRoles:
        """Tell which of these genes can be compared between protocols, and which define kinds of T cell."""
        groups = zip(*(_texts(self.genes[name]) for name in _COLUMNS["genes"]), strict=True)
        excluded, variable, cd4, cd8 = _find_roles(tuple(symbols.tolist()), tuple(groups)).copy()
        comparable, fitted = ~excluded, ~(excluded | variable)
        if fitted.mean() <= 0.3:  # a panel that was made of such genes has nothing else
            comparable = fitted = np.ones_like(fitted)
        return GeneRoles(comparable, fitted, cd4, cd8)

    def markers(self, symbols: np.ndarray) -> dict[str, np.ndarray]:
        """Locate the markers of each lineage that has enough of them among these genes."""
        found = _find_markers(tuple(symbols.tolist()), _texts(self.lineages["markers"]))
        pairs = zip(self.lineages.index.tolist(), found, strict=True)
        return {name: genes.copy() for name, genes in pairs if len(genes) >= _LEAST_MARKERS}

    @property
    def n_markers(self) -> int:
        """The number of all lineages' markers."""
        return len(" ".join(_texts(self.lineages["markers"])).split())

    def name_lineages(self, profiles: np.ndarray, symbols: np.ndarray, roles: GeneRoles | None = None) -> np.ndarray:
        """Name the lineage whose markers are highest in each linear profile, or `"other"`."""
        markers = self.markers(symbols)
        found = read_lineages(profiles, (roles or self.roles(symbols)).fitted, list(markers.values()))
        return np.array([*markers, NO_LINEAGE], dtype=object)[found]


# These two are remembered by the whole text of their arguments, so an edited table is never answered from memory.
@lru_cache(maxsize=8)
def _find_roles(symbols: tuple[str, ...], groups: tuple[tuple[str, ...], ...]) -> np.ndarray:
    """Return a mask of roles x genes."""
    names, found = _capitals(symbols), np.zeros((len(_ROLES), len(symbols)), dtype=bool)
    for role, listing, pattern in groups:
        if words := listing.upper().split():
            found[_ROLES.index(role)] |= np.asarray(pc.is_in(names, pa.array(words)))
        if pattern.strip():
            found[_ROLES.index(role)] |= np.asarray(pc.match_substring_regex(names, f"^(?:{pattern})$"))
    return found


@lru_cache(maxsize=8)
def _find_markers(symbols: tuple[str, ...], listings: tuple[str, ...]) -> list[np.ndarray]:
    lists = [listing.upper().split() for listing in listings]
    wanted = pa.array([symbol for words in lists for symbol in words], pa.string())
    positions = np.asarray(pc.index_in(wanted, _capitals(symbols)).fill_null(-1))
    return [part[part >= 0] for part in np.split(positions, np.cumsum([len(words) for words in lists])[:-1])]


def _texts(column: pd.Series) -> tuple[str, ...]:
    return tuple(cell if isinstance(cell, str) else "" for cell in column.tolist())


def _capitals(symbols: tuple[str, ...]) -> pa.Array:
    return pc.utf8_upper(pa.array(symbols, pa.string()))
