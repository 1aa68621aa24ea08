"""What the headers and first rows of a table say about its columns."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np

from scdeconv._genes import ID_COLUMNS, gene_likeness, plain_header
from scdeconv._tables import MISSING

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
    r"|basemean.*|lfcse|aveexpr|logcpm|.+(conf(lo|hi)|ci(lower|upper)|(lower|upper)bound)"
)
_EXTENT = rf"{_PART}{{1,2}}(start|end|stop|tss|width|size|number|count|type)(position)?(bp)?"
_COINED_BESIDE_PLACE = f"{_PLACE}|{_EXTENT}|start|end|stop|width|length|score|phase|frame"
# Words that programs write, and a person might
_COMMON = (
    rf"{ID_COLUMNS.pattern}|{_PLACE}|{_EXTENT}|length|(bio)?type|description|fdr|stat|stdev|variance|dispersion"
    r"|.*(log2?(fc|ratio)|foldchange|[pq]val(?!b|ef)|padj).*|.+vs.+(fdr|fc)|(fdr|fc).+vs.+"
)
_COMMON_BESIDE_PLACE = "pos|position|from|to|left|right|tss|size|len|gc|level"
# Words that describe genes in some tables and name samples in others
_HINTED = (
    rf"{SUMMARY.pattern}|\D*length(in)?(bp|kb|nt|bases)?|id|index|row(number|num|id)?|rank|unnamed\d+|width|start|copies"
    r"|coverage|spotid|(n|num|numberof)(exons|transcripts|isoforms)|.*(gcpercent|gcpct|percentgc).*"
)
# A misspelt number, such as `12 TPM` or `<0.1`, is one here, so that it is refused and not left out.
_like_number = re.compile(r"\W{0,2}\d[\d\s.,'\u2019]*([eE][-+]?\d+)?\s?[^\s\d]{0,8}").fullmatch


def header_kinds(header: list[str]) -> np.ndarray:
    """Say how strongly each header speaks against a sample: "coined", "common", "hinted", or "" for not at all."""
    names = [plain_header(name)[:80] for name in header]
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
