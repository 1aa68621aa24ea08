"""Public references by name, the two papers' matrices, and example cells that need no network."""

from scdeconv.datasets._catalogue import catalogue, download
from scdeconv.datasets._load import SignatureSource as SignatureSource
from scdeconv.datasets._load import find_signature as find_signature
from scdeconv.datasets._load import is_name as is_name
from scdeconv.datasets._load import reference
from scdeconv.datasets._published import pbmc, refges, seq_immucc, seq_immucc_genes, tissue_immucc, tissue_immucc_genes

__all__ = [
    "catalogue",
    "download",
    "pbmc",
    "reference",
    "refges",
    "seq_immucc",
    "seq_immucc_genes",
    "tissue_immucc",
    "tissue_immucc_genes",
]
