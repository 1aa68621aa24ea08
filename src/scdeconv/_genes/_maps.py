"""The user's own tables about genes: from IDs to names, and from names to lengths."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from scdeconv._download import fetch_geo_platform, is_geo_platform
from scdeconv._genes._names import ID_COLUMNS, as_text, names_of, plain_header
from scdeconv._messages import InputError, listed
from scdeconv._tables import existing, open_text, read_cells

GeneMap: TypeAlias = Mapping[Any, Any] | pd.Series | pd.DataFrame | str | PathLike[str]
ORTHOLOGS = "orthologs"

# Headers of the column to translate to, best first. Affymetrix gene arrays put the symbol inside gene_assignment.
_TARGETS = (
    r"(gene|hugo|hgnc|mgi)?symbols?|ilmngene",
    r"(external)?genename|featurename",
    "geneassignment",
    "gene(id)?",
)
_SOURCES = r"id|idref|probe(set)?(id|name)?|(transcript|tx)(stable)?(id|name)?"
_GTF_LINE = re.compile(r"([^\t]*\t){3}\d+\t\d+\t[^\t]*\t[-+.]\t[^\t]*\t")
_ATTRIBUTES = [re.compile(rf'{key}(?<=[\s;]{key})[ =]"?([^";]+)') for key in ("gene_id", "transcript_id", "gene_name")]


def read_gene_map(gene_map: GeneMap | None) -> dict[str, str]:
    """Return a dict from IDs to gene names. An ID that is given several genes maps to none, the empty name."""
    if gene_map is None or (isinstance(gene_map, str) and gene_map == ORTHOLOGS):
        return {}
    if isinstance(gene_map, str | PathLike):
        path = existing(fetch_geo_platform(str(gene_map)) if is_geo_platform(gene_map) else gene_map)
        return _read_map_file(path.absolute(), (path.stat().st_ctime_ns, path.stat().st_size))
    if isinstance(gene_map, pd.DataFrame):
        gene_map = _pick_columns(gene_map)
    if not isinstance(gene_map, Mapping | pd.Series):
        raise InputError(f"gene_map= takes a dict, a Series, a DataFrame or a path, not {type(gene_map).__name__}.")
    ids = as_text(gene_map.keys())
    names = as_text(gene_map if isinstance(gene_map, pd.Series) else gene_map.values())
    mapping: dict[str, str] = {}
    for key, name in {*zip(ids, names, strict=True), *zip(_unversioned(ids), names, strict=True)}:
        if key and name:
            mapping[key] = "" if key in mapping else name
    if not mapping:
        raise InputError("gene_map= is empty. It needs IDs in its first column and their gene names in another.")
    return mapping


def _unversioned(names: list[str]) -> list[str]:
    """Drop the version and `_PAR_Y` of Ensembl and RefSeq IDs. A symbol such as AC069544.1 stays whole."""
    prefixes = ("ENS", "ens", "Ens", "NM_", "NR_", "XM_", "XR_")
    return [name.partition(".")[0].removesuffix("_PAR_Y") if name.startswith(prefixes) else name for name in names]


@lru_cache(maxsize=2)
def _read_map_file(path: Path, version: object) -> dict[str, str]:
    """Read a file once for all the steps of a call, and again when its `version` has changed."""
    return read_gene_map(read_annotation(path))


def read_annotation(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a GTF, a GEO platform table or a delimited table, as text. Its first line stays a row if it is data."""
    with open_text(path, errors="replace") as file:
        lines = (line for line in file if line.strip() and line[0] != "#")
        if _GTF_LINE.match(first := next(lines, "")):
            return _from_gtf(chain([first], lines))
    header, rows, _ = read_cells(path, _holds_ids, _titled, untidy=True)
    if len(header) < 2:
        raise InputError(f"{path} needs two columns or more, and starts with {rows[0][0][:60]!r}.")
    return pd.DataFrame(rows, columns=header if any(header) else None, dtype=object)


def _holds_ids(row: list[str]) -> bool:
    return any(re.search(r"\d{3}|^\d+$", cell) for cell in row[:2]) or names_of(row[:2]).likeness > 0


def _titled(row: list[str]) -> bool:
    return any(ID_COLUMNS.fullmatch(name) or re.fullmatch(_SOURCES, name) for name in map(plain_header, row))


def _from_gtf(lines: Iterable[str]) -> pd.DataFrame:
    """Pair every gene and transcript ID with the gene's name, or with its ID where it has no name."""
    genes: dict[str, str] = {}
    names: dict[str, str] = {}
    for line in lines:
        gene, transcript, name = (found and found[1] for found in (form.search(line) for form in _ATTRIBUTES))
        if gene:
            genes[gene] = genes[transcript or gene] = gene
            if name:
                names[gene] = name
    return pd.DataFrame({"id": list(genes), "symbol": [names.get(gene, gene) for gene in genes.values()]})


def _pick_columns(table: pd.DataFrame) -> pd.Series:
    """Find the names by their header, else take the column after the IDs."""
    if not isinstance(table.index, pd.RangeIndex) and (table.shape[1] == 1 or table.index.dtype.kind != "i"):
        table = table.reset_index(allow_duplicates=True)
    headers = [plain_header(name) for name in table.columns]
    if len(headers) < 2:
        raise InputError("gene_map= needs IDs in its index or first column, and their gene names in another column.")
    target = next((i for form in _TARGETS for i, name in enumerate(headers) if re.fullmatch(form, name)), None)
    if len(headers) == 2 and not target:
        target = 0 if target == 0 and re.fullmatch(_SOURCES, headers[1]) else 1
    if target is None:
        if not all(map(str.isdigit, headers)):
            raise InputError(
                f"gene_map= has no column of gene symbols among {listed(table.columns)}. "
                "Name one 'symbol', or pass just two columns: the IDs, then the names."
            )
        target = 1
    names = table.iloc[:, target]
    if headers[target] == "geneassignment":
        names = names.map(lambda text: "///".join(re.findall(r"(?:^|/// )\S+ // (\S+)", str(text))))
    others = [i for i in range(len(headers)) if i != target]
    # Row numbers that a program wrote before the IDs have no header.
    sources = [i for i in others if re.fullmatch(_SOURCES, headers[i])] or others[: 1 if headers[others[0]] else 2]
    # The data may use any of the table's kinds of ID, and these kinds cannot be mistaken for each other.
    kinds = {i: names_of(table.iloc[:, i][:2000]).kind for i in others}
    distinct = {"ensembl", "transcript", "probe"} | ({"entrez"} if "number" not in map(kinds.get, sources) else set())
    sources += [i for i in others if kinds[i] in distinct - set(map(kinds.get, sources))]
    return pd.concat([names.set_axis(as_text(table.iloc[:, i])) for i in sources])
