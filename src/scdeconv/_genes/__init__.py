"""The one owner of gene identity: which names mean the same gene, and what is known about it."""

from scdeconv._genes._annotate import gene_lengths, gene_loci, gene_symbols
from scdeconv._genes._collapse import collapse
from scdeconv._genes._maps import GeneMap, read_gene_map
from scdeconv._genes._match import GeneMatch, match_genes
from scdeconv._genes._namings import damaged_names, gene_likeness, looks_like_probes, named_as_not_rna, portable_names
from scdeconv._genes._text import ID_COLUMNS, as_text, plain_header

__all__ = [
    "ID_COLUMNS",
    "GeneMap",
    "GeneMatch",
    "as_text",
    "collapse",
    "damaged_names",
    "gene_lengths",
    "gene_likeness",
    "gene_loci",
    "gene_symbols",
    "looks_like_probes",
    "match_genes",
    "named_as_not_rna",
    "plain_header",
    "portable_names",
    "read_gene_map",
]
