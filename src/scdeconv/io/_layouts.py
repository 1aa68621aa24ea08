"""Arrange a table as samples x genes, by the layout of the program that wrote it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import ID_COLUMNS, damaged_names, gene_likeness, plain_header
from scdeconv._matrix import repeated_names_allowed
from scdeconv._messages import InputError, listed
from scdeconv.io._columns import GENE_COLUMN, SAMPLE_COLUMN, SUMMARY, only_samples
from scdeconv.io._table import Options, Orientation, Table, dense, gene_table, typed

_FILE_ENDING = re.compile(
    r"([._-]?(ReadsPerGene\.out|Aligned[.\w]*\.out)|[._](rna_seq\.augmented_star_gene_counts|genes|isoforms|htseq"
    r"|counts?|sorted|markdup))*(\.(csv|tsv|txt|tab|sf|results|xlsx?|counts?|htseq|[bs]am|cram|fpkm_tracking))?"
    r"(\.(gz|bz2|xz))?$",
    re.IGNORECASE,
)
# HTSeq's and STAR's counts of the reads that fell in no gene
_UNASSIGNED = r"(__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
_UNASSIGNED += r"|N_(unmapped|multimapping|noFeature|ambiguous)"

# Measures and their units, best first. TPM leads, because its maker knew the lengths of this sample's transcripts.
MEASURES = {
    **dict.fromkeys(["tpm", "tpmunstranded", "tpmunstrand", "abundance", "scaledestimate"], "tpm"),
    **dict.fromkeys(["unstranded", "expectedcount", "numreads", "estcounts"], "counts"),
    **dict.fromkeys(["rawcount", "rawcounts", "readcount", "readcounts", "reads"], "counts"),
    **dict.fromkeys(["fpkm", "rpkm", "fpkmunstranded", "fpkmuqunstranded"], "fpkm"),
    **dict.fromkeys(["count", "counts", "cpm", "normalizedcount", "normalizedcounts"]),
    **dict.fromkeys(["strandedfirst", "strandedsecond"], "counts"),
}
STRANDS = ["unstranded", "forward", "reverse"]
_MEASURE = r"(?P<measure>[tc]pm|[fr]pkm|reads|((raw|read|expected|normalized)[\W_]?)?counts?)"
_SAMPLE_WITH_MEASURE = [
    re.compile(rf"(?P<sample>.+?)[\W_]{{1,2}}{_MEASURE}\)?", re.IGNORECASE),
    re.compile(rf"{_MEASURE}[\W_]{{1,2}}(?P<sample>.+?)\)?", re.IGNORECASE),
]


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


def sample_name(path: Path) -> str:
    """Name a sample after its file, or after its folder where a program gives every file one name."""
    name = _FILE_ENDING.sub("", path.name[-255:], count=1)
    return path.resolve().parent.name if name in ("", "quant", "abundance", "genes", "isoforms") else name


def to_anndata(table: Table, options: Options) -> AnnData:
    """Arrange a table as samples x genes. The samples' names may still repeat."""
    layout = find_layout(table)
    if _is_long(table):
        raise InputError(f"{table.path} has a row for each gene in each sample. Pivot it to genes x samples.")
    table = _name_samples(table, layout)
    orientation = orient(table, options.orientation) if layout is PLAIN and any(table.header) else "genes_in_rows"
    table = without_totals(table if orientation == "genes_in_rows" else table.turned())
    table, measure = _one_measure(table, layout, options)

    var = gene_table(table.rows, table.decimal).rename_axis("transcript_id" if layout.transcripts else None)
    obs = typed(table.columns.drop(columns="", errors="ignore"), table.decimal)
    record = {"file": table.path.name, "layout": layout.name, "orientation": orientation, "measure": measure}
    record["unit"] = unit_of(measure) if measure else layout.unit
    record["damaged"] = listed(damaged) if (damaged := damaged_names(var.index.tolist())) else None
    with repeated_names_allowed():
        return AnnData(table.values.T, obs, var, uns={"read": {key: text for key, text in record.items() if text}})


def without_totals(table: Table) -> Table:
    """Drop the rows of unassigned reads, and a row called Total that no other exceeds."""
    names = table.rows.index.astype("string[pyarrow]")
    is_kept = ~names.str.fullmatch(f"(?:{_UNASSIGNED})").to_numpy(bool)
    for row in np.flatnonzero(names.str.contains("total|sum", case=False).to_numpy(bool)):
        if SUMMARY.fullmatch(plain_header(names[row])):
            some = np.nan_to_num(dense(table.values[:, :20]))
            is_kept[row] = (some[row] < some[is_kept].max(axis=0)).any()
    if not is_kept.any() or all(np.isnan(dense(table.values[:, [i]])).all() for i in range(len(table.columns))):
        raise InputError(f"No row of {table.path} has a value. Check that the file is whole.")
    return table if is_kept.all() else table.turned().with_columns(is_kept).turned()


def _is_long(table: Table) -> bool:
    """Tell a table whose genes come again for each value of another column. They would be summed as repeats."""
    text = [(table.corner, table.rows.index), *table.rows.items()]
    for title, cells in text:
        genes, names = pd.factorize(cells)
        if 1 < len(names) <= len(genes) / 2 and _are_genes(title, names, table.columns.index):
            for other in [*(cells for _, cells in text), *dense(table.values[:, :30]).T]:
                samples, labels = pd.factorize(other, use_na_sentinel=False)
                n_pairs = len(pd.unique(genes * len(labels) + samples))
                if len(labels) <= len(genes) / 2 and n_pairs >= max(0.9 * len(genes), 0.3 * len(names) * len(labels)):
                    return True
    return False


def _are_genes(title: str, names: pd.Index, headers: pd.Index) -> bool:
    """Where the headers are genes, a column of genes says which was knocked out in each sample."""
    return (
        bool(GENE_COLUMN.fullmatch(plain_header(title)) or gene_likeness(names) > 0.3) and gene_likeness(headers) <= 0.5
    )


def _name_samples(table: Table, layout: Layout) -> Table:
    """Give the columns the names and notes that the layout keeps elsewhere than in the header."""
    if layout.name == "HTSeq":  # whose further attributes have no count of unassigned reads
        table = table.set_aside(np.isnan(dense(table.values[table.rows.index.str.endswith("no_feature")])).all(axis=0))
    columns, name = table.columns, sample_name(table.path)
    if layout.name.startswith("GEO"):
        return replace(table, columns=geo_samples(table))
    if layout.name == "featureCounts":
        short = [sample_name(Path(PureWindowsPath(file).name)) for file in columns.index]
        names = short if len(set(short)) == len(short) else columns.index
        return replace(table, columns=columns.assign(file=columns.index).set_axis(names))
    if any(table.header):
        return table
    if len(columns) == 1:
        names = [name]
    elif layout.name == "HTSeq":
        names = [f"{name}_{i + 1}" for i in range(len(columns))]
    elif layout.name == "STAR" and len(columns) == len(STRANDS):
        names = STRANDS
    else:
        raise InputError(f"{table.path} has no header. Add one, or if its names are numbers, empty its first cell.")
    return replace(table, columns=columns.set_axis(names))


def _one_measure(table: Table, layout: Layout, options: Options) -> tuple[Table, str | None]:
    """Keep one column for each sample, and return which measure of it that is."""
    headers = table.columns.index.tolist()
    pairs = split_measures(table, options, one_sample=layout.one_sample or headers == STRANDS)
    if pairs is None:
        if options.measure is not None:
            raise InputError(f"measure= picks one of several measures, and {table.path} has one. Leave it out.")
        if layout.name == "GCT" or not any(table.header):  # where the format says that all are samples
            return table, None
        return only_samples(table, options, are_measures(headers, options)), None
    measure = pick_measure([name for _, name in pairs if name], options.measure, table.path)
    chosen = {sample for sample, name in pairs if name == measure}
    is_chosen = np.array([name == measure for _, name in pairs])
    is_kept = is_chosen | np.array([not name or sample not in chosen for sample, name in pairs])
    names = np.where(is_chosen, [sample or sample_name(table.path) for sample, _ in pairs], headers).astype(object)
    table = replace(table, columns=table.columns.set_axis(names)).with_columns(is_kept)
    return table if layout.one_sample else only_samples(table, options, ~is_chosen[is_kept]), measure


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
    sides, corner = (rows, columns), plain_header(corner)
    shares = list(map(gene_likeness, sides))
    evidence: list[list[float]] = [
        [share * (share >= max(0.1, 10 / (len(side) or 1))) for share, side in zip(shares, sides, strict=True)],
        [_most(_GENE_LABEL, a) + _most(_SAMPLE_LABEL, b) for a, b in (sides, sides[::-1])],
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


def unit_of(measure: str) -> str | None:
    """Return the unit that a measure's name proves."""
    return "counts" if measure in STRANDS else MEASURES.get(plain_header(measure))


def pick_measure(offered: Sequence[str], measure: str | None, path: Path) -> str:
    """Return the measure that was asked for, by its name or its unit, or else the best one."""
    wanted = list(MEASURES) if measure is None else [plain_header(measure)]
    wanted += [name for name, unit in MEASURES.items() if measure and (unit or f"{name}s") == measure]
    found = next((name for header in wanted for name in offered if plain_header(name) == header), None)
    if found is None:
        raise InputError(f"Set measure= to one of those in {path}: {listed(dict.fromkeys(offered))}.")
    return found


def split_measures(table: Table, options: Options, *, one_sample: bool) -> list[tuple[str, str]] | None:
    """Return each column's sample and measure, or None if the columns are just samples.

    The measure may be the whole header, a part of it, or in a header row of its own.
    """
    names, notes = table.columns.index.tolist(), [note.tolist() for _, note in table.columns.items()]
    ways = [list(zip(names, note, strict=True)) for note in notes if any(map(unit_of, set(note)))]
    if not one_sample and not options.listed(names).any():
        is_measure = [plain_header(name) in MEASURES for name in names]
        one_sample = all(is_measure) or (options.measure is not None and any(is_measure))
        ways.append(list(map(_split_header, names)))
    if one_sample:
        return [("", name) for name in names]
    for pairs in ways:
        n_measures = Counter(sample for sample, _ in set(pairs))
        is_asked = options.measure is not None or options.listed(list(n_measures)).any()
        has_several = sum(count > 1 for count in n_measures.values()) >= min(2, len(n_measures))
        if has_several or (is_asked and any(measure for _, measure in pairs)):
            return pairs
    return None


def are_measures(headers: list[str], options: Options) -> np.ndarray:
    """Tell the headers among samples that name a measure: `TPM`, or `S1_TPM` where the sample sheet lists `S1`."""
    of_listed = options.listed([sample if measure else "" for sample, measure in map(_split_header, headers)])
    return of_listed | [plain_header(name) in MEASURES for name in headers]


def _split_header(name: str) -> tuple[str, str]:
    found = next(filter(None, (form.fullmatch(name[:200]) for form in _SAMPLE_WITH_MEASURE)), None)
    return (found["sample"], found["measure"]) if found else (name, "")
