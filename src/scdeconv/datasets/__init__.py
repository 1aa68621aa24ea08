"""Example cells that need no network, and the published signature matrices."""

from scdeconv.datasets._pbmc import pbmc
from scdeconv.datasets._published import refges, seq_immucc, seq_immucc_genes, tissue_immucc, tissue_immucc_genes

__all__ = ["pbmc", "refges", "seq_immucc", "seq_immucc_genes", "tissue_immucc", "tissue_immucc_genes"]
