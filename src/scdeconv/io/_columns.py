"""Which columns are names, annotation or samples: the user's word wins, the values come next, and a name is a hint."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd

from scdeconv._genes import ID_COLUMNS, gene_likeness, plain_header
from scdeconv._messages import InputError, listed, warn
from scdeconv._tables import MISSING, parse_numbers
from scdeconv.io._table import Options, Table, dense

# The forms here match headers in lower case and without punctuation.
SAMPLE_COLUMN = re.compile(r"(sample|patient|subject|mixture|cell)s?(id|name)?|barcodes?|celltypes?")
GENE_COLUMN = re.compile(rf"{ID_COLUMNS.pattern}|probe(set)?(id)?|(transcript|target|tx|tracking)(id)?")
_NAMES = re.compile(rf"{GENE_COLUMN.pattern}|{SAMPLE_COLUMN.pattern}|id|idref|hybridizationref|names?")
SUMMARY = re.compile(
    r"(counts?|reads|tpm|fpkm|row|grand|overall)?(?P<of>total|sum|mean|average|avg|median)s?(counts?|reads|tpm|fpkm|expr)?"
)

_PART = "(gene|transcript|tx|exons?|exonic|cds|feature|mrna|protein|locus|eff|effective|merged|union|chrom|chr)"
_PLACE = "(chr|chrom|chromosome(scaffold)?|seqnames?|seqid|strand|locus)(name)?"
# Names that programs have coined, and that people do not give to samples
_COINED = (
    # BioMart, UCSC, NCBI, cBioPortal, the quantifiers and the sequencing vendors
    rf"{_PART}{{1,2}}(len|length|gc|version|ids?|biotype)(bp)?|gene(start|end|type)(bp)?|{_PART}{_PLACE}"
    r"|(start|end)position|.*gccontent|tax(on|onomy)?id|(hgnc|mgi|omim|mim)id|.*entrez(gene|id).*"
    # DESeq2, edgeR, limma, Cufflinks and RSEM
    r"|basemean.*|lfcse|aveexpr|logcpm|.+(conf(lo|hi)|(tpm|fpkm)ci(lower|upper)|(lower|upper)bound)"
)
_EXTENT = rf"{_PART}{{1,2}}(start|end|stop|tss|width|size|number|count|type)(position)?(bp)?"
_COINED_BESIDE_PLACE = f"{_PLACE}|{_EXTENT}|start|end|stop|width|length|score|phase|frame"
# Words that programs write, and a person might
_COMMON = (
    rf"{ID_COLUMNS.pattern}|{_PLACE}|{_EXTENT}|length|(bio)?type|description|fdr|stat|stdev|variance|dispersion"
    r"|.*(log2?(fc|ratio)|foldchange|[pq]value).*|.+vs.+(fdr|fc|[pq]val|padj)|(fdr|fc|[pq]val|padj).+vs.+"
    r"|.+ci(lower|upper)"
)
# pval and padj count only as whole words of the header as it is written: not in Pvalb, rep_val_1 or P1_Tp_adjacent.
_WORD_EDGE = "((?<![A-Za-z])|(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_has_p_value = re.compile(rf"{_WORD_EDGE}(?i:(adj|raw)?[pq][\W_]?(vals?(adj)?|adj(ust(ed)?)?)){_WORD_EDGE}").search
_COMMON_BESIDE_PLACE = "pos|position|from|to|left|right|tss|size|len|gc|level"
# Words that describe genes in some tables and name samples in others
_HINTED = (
    rf"{SUMMARY.pattern}|\D*length(in)?(bp|kb|nt|bases)?|id|index|row(number|num|id)?|rank|unnamed\d+|width|start|copies"
    r"|coverage|spotid|(n|num|numberof)(exons|transcripts|isoforms)|.*(gcpercent|gcpct|percentgc).*"
)
# A misspelt number, such as `12 TPM` or `<0.1`, is one here, so that it is refused and not left out.
_like_number = re.compile(r"\W{0,2}\d[\d\s.,'\u2019]*([eE][-+]?\d+)?\s?[^\s\d]{0,8}").fullmatch

# What becomes of a column that the user has not named, by the kind of its header and by its values.
_ALIKE, _UNCLEAR, _UNLIKE = range(3)
_WITHOUT_SHEET = {
    "": ("keep", "keep", "keep and warn"),
    "hinted": ("keep", "ask", "drop and warn"),
    "other measure": ("ask", "ask", "drop and warn"),
    "common": ("ask", "drop", "drop"),
    "coined": ("drop", "drop", "drop"),
}
# What is kept here is refused later, as a sample that the sheet lacks.
_WITH_SHEET = dict.fromkeys(_WITHOUT_SHEET, ("drop and warn", "drop", "drop"))
_WITH_SHEET |= {"": ("keep", "keep", "drop"), "coined": ("drop", "drop", "drop")}

_GENES_COMPARED, _COLUMNS_AT_EACH_EDGE = 500, 100
_AGREEMENT = 0.6  # which a sample reaches with some other, even across tissues, and gene lengths do not
_FEWEST_GENES = 200  # on a shorter list, such as markers, a real sample may agree with no other
_SUMMARIES: dict[str, Callable] = {"total": np.sum, "sum": np.sum, "median": np.median}


def header_kinds(header: list[str]) -> np.ndarray:
    """Say how strongly each header speaks against a sample: "coined", "common", "hinted", or "" for not at all."""
    names = ["pvalue" if _has_p_value(name) else plain_header(name)[:80] for name in header]
    forms = {"coined": _COINED, "common": _COMMON, "hinted": _HINTED}
    forms["hinted"] += "|end" * ("start" in names) + "|t|b|f|lr" * ("logfc" in names)  # limma's and edgeR's statistics
    has = {part: any(map(re.compile(f"{_PART}?{part}(position)?(bp)?").fullmatch, names)) for part in (_PLACE, "start")}
    forms["coined"] += f"|{_COINED_BESIDE_PLACE}" * all(has.values())
    forms["common"] += f"|{_COMMON_BESIDE_PLACE}" * any(has.values())
    kind_of = re.compile("|".join(f"(?P<{kind}>{form})" for kind, form in forms.items())).fullmatch
    return np.array([found.lastgroup if (found := kind_of(name)) else "" for name in names], dtype=object)


def names_rows(header: str) -> bool:
    """Tell a header such as `gene` or `Sample ID`."""
    return bool(_NAMES.fullmatch(plain_header(header)))


def word_columns(rows: list[list[str]]) -> set[int]:
    """Return the columns that hold words and hardly any numbers."""
    words = Counter[int]()
    for row in rows:
        if found := {cell for cell in set(row) - MISSING if not _like_number(cell)}:
            words.update(i for i, cell in enumerate(row) if cell in found)
    return {i for i, count in words.items() if count >= 0.9 * len(_cells(rows, i))}


def find_names(header: list[str], rows: list[list[str]], words: set[int]) -> tuple[int, bool]:
    """Return the column that names the rows, and whether the first one only numbers them."""
    first = _cells(rows, 0)
    # Row numbers have gaps once a table has been filtered.
    numbered = all(map(str.isdecimal, first)) and all((len(a), a) < (len(b), b) for a, b in pairwise(first))
    distinct = [i for i in sorted(words) if len(set(_cells(rows, i))) >= 0.9 * len(rows)]
    titled = [i for i in sorted(words) if names_rows(header[i])]
    # A sample may be called Mixture, but not Entrez ID.
    titled += [i for i, name in enumerate(header[:20]) if re.search("entrez|geneid", plain_header(name))]
    is_titled = names_rows(header[0]) and not (numbered and plain_header(header[0]) == "id")
    if is_titled or not any(header) or (0 in words and header_kinds(header[:1])[0] != "coined"):
        return 0 if first else min(distinct, default=0), False
    if not (header[0] or titled) and (not numbered or gene_likeness(first)):
        return 0, False  # Entrez IDs, or samples with numbers for names
    name = next(iter([*titled, *distinct]), 0)
    return name, name > 0 and (not header[0] or (numbered and name == 1))


def _cells(rows: list[list[str]], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row) and row[column] not in MISSING]


def only_samples(table: Table, options: Options, is_other_measure: np.ndarray | None = None) -> Table:
    """Move the columns that are no samples to the genes' annotation."""
    names, n_numeric = pd.Index([*table.columns.index, *table.rows.columns], dtype=object), len(table.columns)
    kinds, is_text = header_kinds(names.tolist()), np.arange(len(names)) >= n_numeric
    if is_other_measure is not None:
        kinds[:n_numeric][is_other_measure & (kinds[:n_numeric] != "coined")] = "other measure"
    kinds[is_text & (kinds != "coined")] = "common"  # a sample with many words among its numbers is here
    kinds[names.isin(options.exclude)] = "coined"
    is_listed = options.listed(names) & ~names.isin(options.exclude) & ~is_text
    if not (is_listed | (kinds == "")).any():
        kinds[np.isin(kinds, ["hinted", "common"]) & ~is_text] = ""

    likeness = _judge_values(table, kinds, is_listed if is_listed.any() else kinds == "")
    is_other = np.isin(kinds, ["", "hinted"]) & (likeness != _UNLIKE)
    kinds[:n_numeric][are_summaries(table, is_other[:n_numeric])] = "coined"
    rule = _WITH_SHEET if is_listed.any() else _WITHOUT_SHEET
    verdicts = np.where(is_listed, "keep", [rule[kind][like] for kind, like in zip(kinds, likeness, strict=True)])

    if len(found := names[verdicts == "ask"]):
        raise InputError(f"In {table.path}, nothing shows whether {listed(found)} are samples. {options.remedy}")
    if len(found := names[verdicts == "drop and warn"]):
        warn(f"In {table.path}, {listed(found)} are not read as samples. {options.remedy}")
    if len(found := names[verdicts == "keep and warn"]) and options.is_bulk:
        warn(f"In {table.path}, {listed(found)} are read as samples, though unlike the others. {options.remedy}")
    return table.set_aside(np.char.startswith(verdicts[:n_numeric], "drop"))


def are_summaries(table: Table, is_other: np.ndarray | bool) -> np.ndarray:
    """Tell the columns that are called the total, mean or median of the others, and are."""
    forms = [SUMMARY.fullmatch(plain_header(name)) for name in table.columns.index]
    found = np.array([form is not None for form in forms])
    is_other = is_other & ~found
    for column, form in enumerate(forms):
        if form and is_other.any():
            values = np.nan_to_num(dense(table.values[:: len(table.rows) // _GENES_COMPARED + 1]))
            expected = _SUMMARIES.get(form["of"], np.mean)(values[:, is_other], axis=1)
            found[column] = np.allclose(values[:, column], expected, rtol=1e-3, atol=min(0.5, expected.max() / 100))
    return found & is_other.any()


def _judge_values(table: Table, kinds: np.ndarray, is_sample: np.ndarray) -> np.ndarray:
    """Say how like the sure samples each column is, those of numbers first and then those of text."""
    at, n_numeric, step = np.arange(len(kinds)), len(table.columns), len(table.rows) // _GENES_COMPARED + 1
    # Annotation stands at the edges, so the middle of a wide table needs a look only where a header hints.
    is_seen = (kinds != "") | (np.minimum(at, n_numeric - at) < _COLUMNS_AT_EACH_EDGE)
    text = [parse_numbers(cells[::step].tolist(), table.decimal or ".") for _, cells in table.rows.items()]
    likeness = np.full(len(kinds), _ALIKE)
    values = np.column_stack([dense(table.values[::step][:, is_seen[:n_numeric]]), *text])
    likeness[is_seen] = _compare(values, is_sample[is_seen])
    return likeness


def _compare(values: np.ndarray, is_sample: np.ndarray) -> np.ndarray:
    """Judge columns by whether their logs rise and fall with a sample's, and as far: Lin's concordance, less depth."""
    logs = np.log1p(np.where(np.isfinite(values), values, 0).clip(0))
    centred, is_self = logs - logs.mean(axis=0), np.arange(len(is_sample))[:, None] == np.flatnonzero(is_sample)
    spread, has_genes = (centred**2).sum(axis=0), len(values) >= 10
    agreement = 2 * centred.T @ centred[:, is_sample] / (spread[:, None] + spread[is_sample] + 1e-9)
    is_alike = ((agreement >= _AGREEMENT) & ~is_self).any(axis=1) & has_genes
    is_unlike = (values == values[0]).all(axis=0) & (values[0] != 0) & has_genes & (spread[is_sample] > 1e-9).any()
    if is_alike[is_sample].sum() > is_sample.sum() / 2:
        is_unlike |= ~is_alike & ((values != 0).mean(axis=0) > 0.99) & (len(values) >= _FEWEST_GENES)
    else:  # one sample, or no pattern among several: only the size of the numbers is left to go by
        quartiles = np.quantile(logs, [0.25, 0.5, 0.75], axis=0)
        is_alike |= (np.abs(quartiles[:, :, None] - quartiles[:, None, is_sample]) < np.log(3)).all(axis=0).any(axis=1)
    is_alike |= (values == 0).mean(axis=0) > 0.5  # a failed library, which agrees with nothing
    is_words = np.isfinite(values).mean(axis=0) <= 0.5
    return np.select([is_words, is_unlike, is_alike], [_UNCLEAR, _UNLIKE, _ALIKE], _UNCLEAR)
