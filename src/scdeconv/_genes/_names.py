"""The names of a table's rows: their kind and species, each without its decorations, and the columns that hold them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scdeconv._genes._tables import SPECIES, find, fold, symbols

# Headers of columns that name genes, in lower case and without punctuation.
ID_COLUMNS = re.compile(
    r"(gene|feature|hugo|hgnc|mgi|externalgene|geneshort|official(gene)?)(symbol|name)s?|symbols?|genes?|features?"
    r"|(gene|feature)(stable)?ids?(version)?|(ensembl|entrez|ncbi)(gene)?(ids?)?(version)?|ensgene"
)
_PUNCTUATION = re.compile(r"[\W_]+")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)"
_DATE = (
    rf"(?i)^(\d\d?[-. ]+{_MONTH}(-\d+)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d( 00:00:00)?|\d\d?[/.]\d\d?[/.]\d{{2,4}}"
    r"|\d[.,]\d+E\+\d+)$"
)
_KINDS = re.compile(
    r"(?P<ensembl>ENS[A-Z]*G\d{6,}.*)|(?P<transcript>(?:ENS[A-Z]*T\d{6,}|[NX][MR]_\d+|uc\d{3}[a-z]{3}).*)"
    r"|(?P<probe>.+_[as]t|ILMN_\d+|A_\d+_P\d+|T[CS]\w+\.(?:hg|mm)\.\d|AFFX-.*)|(?P<number>\d{1,18}(?:\.0)?)|(?P<symbol>.*)",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
# What is left of an ID with a version, a number saved as a float, and a symbol that was made unique by its ID.
_DECORATED = (
    r"^(?:((?i:ENS[A-Z]*|[NX][MR]_)\d+)(?:\.\d+)?(?:_PAR_Y)?(?:-\d+)?|(\d+)\.0(?:-\d+)?|(.+)_ENS[A-Z]*G\d{6,}[.\d]*)$"
)
_NOT_RNA = r"^ERCC[-_.]\d{5}$|[-_.]TotalSeq|^chr\w+[:-]\d+-\d+$"
_NO_GENE = ["", "---", "NA", "N/A", "nan", "None", "null", "<NA>", "?", "-"]
# Families that only one of the two species has, to tell them apart when the letter case does not.
_MOUSE_ONLY = r"(?i)^(.*\dRIK|GM\d{3,}|H2-.*|ZFP\d{3}|OLFR\d+)$"
_HUMAN_ONLY = r"(?i)^(HLA-.*|ZNF\d+|C\d+ORF\d+|LINC\d+)$"
# No annotation has this many genes, while a sixth of Entrez IDs are larger.
_MAX_ROW_NUMBER = 100_000
# What joins two names, as in `MSTRG.1|TP53` or `TP53 (7157)`, and the share of names that must have it.
_JOINS = {"|": 0.02, "(": 0.5, "_": 0.5, ":": 0.5, ";": 0.5, ",": 0.5, " ": 0.5, "--": 0.5, "gene-": 0.5}
_OTHER_GENES = re.compile("ortholog|homolog|paralog|near|closest|neighbo|overlap|target|synonym|alias")
_KIND_COLUMNS = ("feature_types", "feature_type", "feature_biotype", "modality", "Type")
_OTHER_KIND = re.compile(
    r"antibody.*|antigen.*|crispr.*|multiplexing.*|custom|peaks?|atac|adt|hto|prot(ein)?|spike.?in", re.IGNORECASE
)
_MOST_ANTIBODIES = 1000  # more features than this with the names of genes are genes, whatever their kind is called


def plain_header(name: object) -> str:
    """Return a column's name in lower case and without punctuation."""
    return _PUNCTUATION.sub("", str(name).lower())


def as_text(values: Iterable[object]) -> list[str]:
    """Write IDs as text without outer spaces: 7157.0 is "7157", and a missing one is empty."""
    values = values.tolist() if hasattr(values, "tolist") else list(values)
    try:
        return list(map(str.strip, values))  # type: ignore[arg-type]
    except TypeError:
        return [
            "" if pd.isna(value) else str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()
            for value in values
        ]


def names_of(values: Iterable[object]) -> "Names":
    """Return the `Names` of these values. A list that was seen lately is not worked out again."""
    if isinstance(dtype := getattr(values, "dtype", None), pd.StringDtype) and dtype.storage == "pyarrow":
        names = pa.table([values], ["name"])[0].combine_chunks().fill_null("")  # no Python object for each name
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(names)], names), pa.scalar("\0", names.type))
        return _remembered(whole[0].as_py(), len(names))
    values = values.tolist() if hasattr(values, "tolist") else list(values)
    try:
        joined = "\0".join(values)  # type: ignore[arg-type]
    except TypeError:
        joined = "\0".join(as_text(values))
    return _remembered(joined, len(values))


@lru_cache(maxsize=32)
def _remembered(joined: str, count: int) -> "Names":
    given = pc.split_pattern(pa.array([joined.encode(errors="replace")]).cast(pa.string()), "\0").values
    return Names(pc.utf8_trim_whitespace(given[:count]))


def _having(names: pa.Array, pattern: str) -> list[str]:
    return names.filter(pc.match_substring_regex(names, pattern)).to_pylist()


def _share(found: pa.Array) -> float:
    return 1 - found.null_count / len(found) if len(found) else 0.0


class Names:
    """The names of some rows. In the arrays that it gives, null is a row that names no gene."""

    def __init__(self, given: pa.Array) -> None:
        self.given = given

    @cached_property
    def sample(self) -> pa.Array:
        """A few hundred of the names, evenly spread."""
        named = self.given.filter(pc.not_equal(self.given, ""))
        return named.take(np.arange(0, len(named), len(named) // 400 + 1))

    @cached_property
    def _kinds(self) -> Counter:
        return Counter(found.lastgroup for found in map(_KINDS.fullmatch, self.sample.to_pylist()) if found)

    @cached_property
    def kind(self) -> str:
        """One of symbol, ensembl, entrez, transcript, probe and number."""
        kind = max(self._kinds, key=self._kinds.__getitem__, default="symbol")
        return "entrez" if kind == "number" and self._entrez_species else kind

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.unique([int(name.removesuffix(".0")) for name in _having(self.given, r"^\d{1,18}(\.0)?$")])

    @cached_property
    def _entrez_species(self) -> str | None:
        # Most small numbers are valid Entrez IDs, by accident. Row numbers come in runs, and some are no IDs.
        if np.count_nonzero(np.diff(self._numbers) == 1) >= 0.9 * (len(self._numbers) - 1):
            return None
        enough = 0.95 if self._numbers[-1] < _MAX_ROW_NUMBER else 0.7
        return next((s for s in SPECIES if _share(find(self._folded_sample, s, "entrez")) > enough), None)

    @cached_property
    def are_positions(self) -> bool:
        """Whether these are row numbers, which AnnData and R give to genes without names, or what is left of them."""
        return self.kind == "number" and self._numbers[-1] < max(_MAX_ROW_NUMBER, 2 * len(self._numbers))

    @cached_property
    def _folded_sample(self) -> pa.Array:
        return fold(_undecorated(self.sample))

    @cached_property
    def _symbol_share(self) -> tuple[str, float]:
        """Return the species that symbols would be of, by their letter case and families, and the share it has."""
        capitalised = len(_having(self.sample, "^[A-Z].*[a-z]")) > len(self.sample) / 2
        mouse, human = (len(_having(self.sample, only)) for only in (_MOUSE_ONLY, _HUMAN_ONLY))
        species = "mouse" if capitalised or mouse > 3 * human + 1 else "human"
        is_shown = capitalised or mouse != human or _having(self.sample, "[A-Z]")
        return species if is_shown else "", _share(find(self._folded_sample, species, "names"))

    @cached_property
    def species(self) -> str | None:
        """Human or mouse, where the names show it."""
        if self.kind == "ensembl":
            prefixes = Counter(name[:7].upper().rstrip("0123456789") for name in self.sample.to_pylist())
            return {"ENSG": "human", "ENSMUSG": "mouse"}.get(prefixes.most_common(1)[0][0])
        if self.kind != "symbol":
            return self._entrez_species if self.kind == "entrez" else None
        species, share = self._symbol_share
        return species if species and share > 0.2 else None

    @cached_property
    def likeness(self) -> float:
        """The share that are IDs of genes, transcripts or probes, or human or mouse symbols."""
        if self.kind == "entrez":
            return 0.15  # weak evidence: the numbers of samples are often Entrez IDs too
        n_ids = sum(self._kinds[kind] for kind in ("ensembl", "transcript", "probe"))
        return n_ids / max(len(self.sample), 1) + (self._symbol_share[1] if self._kinds["symbol"] else 0)

    @cached_property
    def damaged(self) -> list[str]:
        """The names that a spreadsheet has turned into dates or numbers, such as 1-Mar."""
        return _having(self.given, _DATE)

    @cached_property
    def are_not_rna(self) -> np.ndarray:
        """Mask of the spike-ins, antibodies and peaks."""
        return np.asarray(pc.match_substring_regex(self.given, _NOT_RNA))

    @cached_property
    def plain(self) -> pa.Array:
        """Each name without a version or scanpy's `-1`."""
        names = _undecorated(self.given)
        changes: dict[str, str | None] = dict.fromkeys([*_NO_GENE, *self.damaged])
        odd = _having(names, r"///|-\d{1,4}$")
        changes |= {name: _single(name) for name in odd if "///" in name}
        copies = {name: name.rpartition("-") for name in odd if "///" not in name}
        originals = pa.array([original for original, _, _ in copies.values()], pa.string())
        present = set(names.filter(pc.is_in(names, originals)).to_pylist())
        suspects = [
            name
            for name, (original, _, copy) in copies.items()
            if original in present and (copy == "1" or f"{original}-{int(copy) - 1}" in copies)
        ]
        if suspects and self.species:
            real = find(fold(pa.array(suspects)), self.species, "names").to_pylist()
            suspects = [name for name, row in zip(suspects, real, strict=True) if row is None]
        changes |= {name: changes.get(copies[name][0], copies[name][0]) for name in suspects}
        at = pc.index_in(names, pa.array(list(changes)))
        return pc.if_else(at.is_valid(), pa.array(list(changes.values()), pa.string()).take(at), names)

    def folded(self, names: pa.Array, species: str | None) -> pa.Array:
        """Turn some of `plain` into folded symbols, through the species' Ensembl or Entrez IDs."""
        names = fold(names)
        if species and (self.kind == "entrez" or self._kinds["ensembl"]):
            rows = find(names, species, "entrez" if self.kind == "entrez" else "ensembl")
            names = pc.coalesce(fold(symbols(species).take(rows)), names)
        return names

    @cached_property
    def rows(self) -> pa.Array:
        """Each gene's position in the shipped table of its species, which must be known."""
        assert self.species
        folded = self.folded(self.plain, self.species)
        rows = find(folded, self.species, "names")
        return pc.coalesce(rows, find(folded, self.species, "old")) if rows.null_count else rows


def _undecorated(names: pa.Array) -> pa.Array:
    # Finding the few that need it is far quicker than rewriting all.
    marked = pc.match_substring_regex(names, r"\d\.\d|_ENS|_PAR_Y")
    return pc.replace_with_mask(names, marked, pc.replace_substring_regex(names.filter(marked), _DECORATED, r"\1\2\3"))


def _single(name: str) -> str | None:
    genes = {gene.strip() for gene in name.split("///")}
    return genes.pop() if len(genes) == 1 else None


class Naming(NamedTuple):
    """Names, and where they are from."""

    column: str
    names: Names


def namings(var: pd.DataFrame, gene_map: Mapping[str, str] | None = None) -> Iterator[Naming]:
    """Yield the index and the columns with a header such as `gene_name`, each whole and in parts.

    If none of these holds known genes, any other column that does is yielded too.
    """
    headers = {column: plain_header(column) for column in var}
    titled = [column for column, header in headers.items() if ID_COLUMNS.fullmatch(header)]
    seen: list[Names] = []
    for column, values in [("var_names", var.index), *((str(column), _column(var, column)) for column in titled)]:
        for naming in _ways(column, names_of(values), gene_map, split=var.index.name != "transcript_id"):
            seen.append(naming.names)
            yield naming
    others = [column for column, header in headers.items() if column not in titled and not _OTHER_GENES.search(header)]
    others = [column for column in others if _column(var, column).dtype.kind == "O"]
    if others and not any(names.species and names.rows.null_count < len(var) / 2 for names in seen):
        for column in others:
            ways = _ways(str(column), names_of(_column(var, column)), gene_map)
            yield from (
                way for way in ways if _are_distinct(way.names) and (way.names.species or way.names.likeness > 0.3)
            )


def _column(var: pd.DataFrame, name: object) -> pd.Series:
    return var.iloc[:, var.columns.tolist().index(name)]


def _are_distinct(names: Names) -> bool:
    return len(names.sample.unique()) > len(names.sample) / 2


def _ways(column: str, whole: Names, gene_map: Mapping[str, str] | None, *, split: bool = True) -> Iterator[Naming]:
    for names in (whole, *_parts(whole)) if split or gene_map else (whole,):
        translated = _translated(names, gene_map) if gene_map else None
        if translated is None:
            yield Naming(column, names)
        else:
            yield from (Naming(f"{column} through gene_map", way) for way in (translated, *_parts(translated)))


@lru_cache(maxsize=32)
def _parts(whole: Names) -> list[Names]:
    """Split joined names, if that shows genes. A name without the mark stays whole in every part."""
    sample = whole.sample.to_pylist()
    text = "\0".join(sample)
    marks = (
        mark
        for mark, share in _JOINS.items()
        if mark in text and sum(mark in name for name in sample) > share * len(sample)
    )
    mark = next(marks, None)
    if mark is None or (whole.kind in ("probe", "transcript") and mark != "|"):
        return []
    pieces = [name.rstrip(")|").split(mark) for name in whole.given.to_pylist()]
    parts = dict.fromkeys(names_of([row[min(at, len(row) - 1)] for row in pieces]) for at in (0, 1, -1))
    if not any(names.species or names.kind == "ensembl" for names in parts):
        return []
    return [names for names in parts if names.species or (_are_distinct(names) and names.kind != "number")]


def _translated(names: Names, gene_map: Mapping[str, str]) -> Names | None:
    given = names.given.to_pylist()
    found = list(map(gene_map.get, given, map(gene_map.get, names.plain.to_pylist())))
    if not any(found):
        return None
    # A probe, a transcript or a number that the map lacks names no gene. Any other name still may.
    rest = [""] * len(found) if names.kind in ("probe", "transcript", "number") else given
    return names_of([old if new is None else new for new, old in zip(found, rest, strict=True)])


def looks_like_probes(var: pd.DataFrame) -> bool:
    """Tell whether the rows are an array's probes, by the forms of Affymetrix, Illumina and Agilent IDs."""
    return names_of(var.index).kind == "probe"


def rna_features(var: pd.DataFrame) -> np.ndarray:
    """Mask the cell's own RNA, as antibodies, guides, peaks and spike-ins are not; or all rows, where none is."""
    other = names_of(var.index).are_not_rna
    for column in (var[name] for name in _KIND_COLUMNS if name in var):
        for kind in (kind for kind in column.unique() if _OTHER_KIND.fullmatch(str(kind))):
            rows = column.isin([kind]).to_numpy()
            if rows.sum() <= _MOST_ANTIBODIES or not names_of(var.index[rows]).species:
                other = other | rows
    return ~other | other.all()


def gene_likeness(labels: Iterable[str]) -> float:
    """Return the share of labels that are IDs of genes, transcripts or probes, or human or mouse symbols."""
    whole = names_of(labels)
    return max(names.likeness for names in (whole, *_parts(whole)) if names is whole or _are_distinct(names))


def damaged_names(labels: Iterable[str]) -> list[str]:
    """List the names that a spreadsheet has turned into dates or numbers, such as 1-Mar."""
    return list(names_of(labels).damaged)


def portable_names(var: pd.DataFrame) -> list[str] | None:
    """Return names that mean the same genes without the rest of `var`, or None if there are only row numbers."""
    ways = [names for _, names in namings(var) if not names.are_positions]
    best = max(ways, key=lambda names: bool(names.species) or names.likeness > 0.3, default=None)
    return None if best is None else best.given.to_pylist()
