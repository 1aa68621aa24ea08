"""The one owner of gene identity: which names mean the same gene, and what is known about it."""

from scdeconv._genes._annotate import gene_lengths, gene_loci, gene_symbols
from scdeconv._genes._maps import GeneMap, read_gene_map
from scdeconv._genes._match import GeneMatch, collapse, match_genes
from scdeconv._genes._names import (
    ID_COLUMNS,
    as_text,
    damaged_names,
    gene_likeness,
    looks_like_probes,
    plain_header,
    portable_names,
    rna_features,
)
