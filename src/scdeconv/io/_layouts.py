"""The layouts that programs write, as data, and which way round a table is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from scdeconv._genes import ID_COLUMNS, gene_likeness, plain_header
from scdeconv._messages import InputError, listed
from scdeconv.io._columns import SAMPLE_COLUMN
from scdeconv.io._table import Orientation, Table


@dataclass(frozen=True)
class Layout:
    """How to know a program's file, and what its columns mean. Headers are in lower case, without punctuation."""

    name: str
    headers: str = ""  # all of these are in the header
    mark: str = ""  # a comment line or summary row starts like this
    unit: str | None = None
    one_sample: bool = False  # the columns of numbers are measures of one sample
    transcripts: bool = False


LAYOUTS = [
    Layout("GDC", "geneid unstranded strandedfirst strandedsecond", one_sample=True),
    Layout("RSEM", "isopct expectedcount", one_sample=True, transcripts=True),
    Layout("RSEM", "geneid expectedcount", one_sample=True),
    Layout("salmon", "name effectivelength numreads", one_sample=True, transcripts=True),
    Layout("kallisto", "targetid estcounts", one_sample=True, transcripts=True),
    Layout("StringTie", "geneid coverage fpkm tpm", one_sample=True),
    Layout("Cufflinks", "trackingid fpkm", one_sample=True),
    Layout("Cuffdiff", "trackingid"),
    Layout("featureCounts", "geneid chr start end strand length", unit="counts"),
    Layout("cBioPortal", "hugosymbol"),
    Layout("nf-core", "geneid genename"),
    Layout("STAR", mark="N_unmapped", unit="counts"),
    Layout("HTSeq", mark="(__)?no_feature", unit="counts"),
    Layout("GCT", mark=r"#1\.[23]\b"),
    Layout("GEO series matrix", mark="!Series_type.*profiling by array", unit="array"),
    Layout("GEO series matrix", mark="(?i:!series_|!sample_)"),
]
PLAIN = Layout("plain")

_GENE_LABEL = re.compile(r"(gene|probe|feature).*|g[-_]?\d+|FBgn\d+|WBGene\d+|AT\wG\d{5}|Y[A-P][LR]\d{3}[WC].*", re.I)
_SAMPLE_LABEL = re.compile(r"(sample|patient|donor|mix|bulk|cell|TCGA-|GTEX-).*|(s|GSM|[SED]RR)[-_]?\d+", re.I)


def find_layout(table: Table) -> Layout:
    """Return the first layout whose signs the table shows."""
    headers = set(map(plain_header, table.header))
    marks = [*(" ".join(row[:2]) for row in table.comments), *table.rows.index[:5], *table.rows.index[-6:]]
    for layout in LAYOUTS:
        if set(layout.headers.split()) <= headers and (not layout.mark or any(re.match(layout.mark, m) for m in marks)):
            return layout
    return PLAIN


def genes_in_rows(
    rows: Sequence[str], columns: Sequence[str], corner: str = "", *, by_names_only: bool = False
) -> bool | None:
    """Tell by the names which side has the genes, from the strongest evidence down. None if nothing does."""
    shares = [gene_likeness(rows), gene_likeness(columns)]
    corner = plain_header(corner)
    evidence: list[list[float]] = [
        [
            share * (share >= 0.1 and share * len(side) >= 10)
            for share, side in zip(shares, (rows, columns), strict=True)
        ],
        [_most(_GENE_LABEL, a) + _most(_SAMPLE_LABEL, b) for a, b in ((rows, columns), (columns, rows))],
        # The corner of many genes x samples tables says "sample", so that word proves nothing by itself.
        [bool(ID_COLUMNS.fullmatch(corner)), bool(SAMPLE_COLUMN.fullmatch(corner)) and len(columns) > len(rows)],
        # Unknown names, in the usual shape. If this is wrong no gene will match, so it cannot mislead.
        [len(rows) >= max(20, 2 * len(columns)), False],
        [share * (share > 0.5) for share in shares],
    ]
    evidence = evidence[:2] if by_names_only else evidence
    return next((down > across for down, across in evidence if max(down, across) > 2 * min(down, across)), None)


def _most(form: re.Pattern[str], labels: Sequence[str]) -> bool:
    return sum(bool(form.fullmatch(label)) for label in labels[:100]) > len(labels[:100]) / 2


def orient(table: Table, orientation: Orientation) -> Orientation:
    """Settle a table's orientation, or ask for it."""
    if orientation != "auto":
        return orientation
    rows, columns = table.rows.index.tolist(), table.columns.index.tolist()
    found = genes_in_rows(rows, columns, table.corner)
    if found is None:
        raise InputError(
            f"Nothing shows whether the genes of {table.path} are its rows ({listed(rows, 3)}) or its columns "
            f"({listed(columns, 3)}). Set orientation='genes_in_rows' or 'samples_in_rows'."
        )
    return "genes_in_rows" if found else "samples_in_rows"


def geo_samples(table: Table) -> pd.DataFrame:
    """Return what the `!Sample_` lines say. Characteristics go by their keys, since samples order them differently."""
    rows = [row for row in table.comments if row[0].startswith("!Sample_")]
    samples = next((row[1:] for row in rows if row[0] == "!Sample_geo_accession"), table.columns.index.tolist())
    facts: dict[str, dict[str, str]] = {}
    for name, *cells in rows:
        for sample, cell in zip(samples, cells, strict=False):
            key, value = name.removeprefix("!Sample_"), cell
            if key.startswith("characteristics") and ":" in cell:
                key, _, value = map(str.strip, cell.partition(":"))
            if value:
                earlier = facts.setdefault(key, {}).get(sample)
                facts[key][sample] = f"{earlier}; {value}" if earlier else value
    columns = {key: [values.get(sample, "") for sample in table.columns.index] for key, values in facts.items()}
    return pd.DataFrame(columns, index=table.columns.index)
