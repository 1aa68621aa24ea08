"""A bulk and a signature over the genes that they share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._core.quantiles import map_to_quantiles, reference_quantiles
from scdeconv._deconvolve.reader import BulkReader
from scdeconv._genes import GeneMap, GeneMatch, collapse, gene_lengths, match_genes
from scdeconv._matrix import rna_features
from scdeconv._measurement import to_linear


@dataclass(frozen=True)
class SharedGenes:
    """`var` has each shared gene's `symbol`, built-in `length`, and the `bulk_length` that converts this bulk's counts.

    `columns` are their places in the signature. Where several of its genes are one, the strongest stands for them.
    """

    match: GeneMatch
    columns: np.ndarray
    var: pd.DataFrame
    sums_copies: bool

    @classmethod
    def of(
        cls, signature: AnnData, symbols: np.ndarray, bulk: AnnData, gene_map: GeneMap | None, gene_length: Any
    ) -> "SharedGenes":
        """Match the genes. `symbols` are the signature's."""
        match = match_genes(signature.var, bulk.var, gene_map=gene_map)
        if not (is_rna := rna_features(bulk.var)).all():  # an antibody may carry its gene's name
            match = replace(match, bulk=np.where(is_rna, match.bulk, -1))
        n_genes, matched = len(match.names), np.flatnonzero(match.reference >= 0)
        is_array, has_copies = signature.uns["platform"] == "array", len(matched) > n_genes
        if has_copies:
            values = np.asarray(signature.X)[:, matched]
            matched = matched[np.argsort(-(np.median if is_array else np.sum)(values, axis=0), kind="stable")]
        first = np.full(n_genes, len(matched))
        np.minimum.at(first, match.reference[matched], np.arange(len(matched)))
        columns = matched[first]
        own = signature.var.drop(columns="length") if "length" in signature.var else signature.var
        lengths = bulk_lengths = gene_lengths(own, gene_map=gene_map)[columns]
        if gene_length is not None or "length" in bulk.var:
            given = gene_lengths(bulk.var, gene_length, gene_map=gene_map)
            bulk_lengths = collapse(given[None], match.bulk, n_genes, "max")[0]
        index = pd.Index(match.names, dtype=object)
        symbol = pd.Series(symbols[columns], index=index, dtype=object, copy=False)
        var = pd.DataFrame({"symbol": symbol, "length": lengths, "bulk_length": bulk_lengths}, index=index)
        return cls(match, columns, var, has_copies and not is_array and signature.uns["scale"] == "linear")

    def take(self, table: np.ndarray) -> np.ndarray:
        """Turn rows x the signature's genes into rows x shared genes. Sequenced copies of a gene are summed."""
        if self.sums_copies and table.dtype != bool:
            return collapse(table, self.match.reference, len(self.columns), "sum")
        return np.take(table, self.columns, axis=1)


@dataclass(frozen=True)
class Alignment:
    """`signature` has just the shared genes, and `positions` tells which of them each gene of the bulk is, or -1."""

    reader: BulkReader
    signature: AnnData
    positions: np.ndarray
    unit: str
    quantile_map: bool = False

    @classmethod
    def of_result(cls, bulk: AnnData, key: str) -> "Alignment":
        """Return the alignment that a stored result was fitted with."""
        record = _slots.bulk_record(bulk, key)
        reader = BulkReader.reopen(bulk, str(record["layer"]) if "layer" in record else None, str(record["scale"]))
        positions = np.asarray(bulk.varm[key])[:, 0]
        return cls(reader, record[_slots.SIGNATURE], positions, str(record["unit"]), bool(record["quantile_map"]))

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return linear samples x shared genes."""
        return self.share(self.reader.linear(rows))

    def share(self, values: np.ndarray) -> np.ndarray:
        """Turn linear samples x the bulk's genes into samples x shared genes."""
        uns = self.signature.uns
        if self.quantile_map and "quantiles" in uns:
            values = map_to_quantiles(values, uns["quantiles"])
        values = collapse(values, self.positions, self.signature.n_vars, "max" if self.unit == "array" else "sum")
        if self.quantile_map and "quantiles" not in uns:
            values = map_to_quantiles(values, to_linear(reference_quantiles(self.signature.X), uns["scale"]))
        return values


def relative_lengths(var: pd.DataFrame) -> np.ndarray:
    """Return what the bulk's counts of each shared gene grow by, with 1 for a gene of unknown length."""
    lengths = var["bulk_length"].to_numpy()
    known = np.isfinite(lengths)
    return np.where(known, lengths / np.median(lengths[known]), 1) if known.any() else np.ones(len(lengths))
