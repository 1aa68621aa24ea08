"""Linear profiles of any platform and kind of gene name, as transcripts per million over one list of genes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import GeneMap, collapse, gene_lengths, gene_symbols, read_gene_map
from scdeconv._messages import InputError, listed
from scdeconv._signature import STANDARD_ERROR, Platform

# Unrelated lists share a few names by accident, as human and mouse symbols do.
_ENOUGH_GENES, _ENOUGH_SHARE = 100, 0.25


def on_common_genes(
    signatures: Sequence[AnnData], gene_map: GeneMap | None
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, Platform]:
    """Return the union of the genes, and every profile and its errors over it (NaN if lacking), and their platform."""
    platforms = {signature.uns["platform"] for signature in signatures}
    platform = platforms.pop() if len(platforms) == 1 else "tpm"  # a mixture of platforms is free of gene length
    gene_map = read_gene_map(gene_map) or None
    names = _gene_names(signatures, gene_map)
    genes = pd.Index(sorted(set().union(*names)), dtype=object)
    ids, values, errors = np.array(genes), [], []
    for signature, own in zip(signatures, names, strict=True):
        linear, factors = signature.X, 1e6 / signature.obs[["total"]].to_numpy(dtype=float)
        if signature.uns["platform"] == "counts" != platform:
            factors = factors * _without_length(linear, gene_lengths(signature.var, gene_map=gene_map))
        positions, error = genes.get_indexer(own), signature.layers[STANDARD_ERROR]
        how = "max" if signature.uns["platform"] == "array" else "sum"
        values.append(collapse(linear * factors, positions, len(genes), how))  # type: ignore[arg-type]
        errors.append(np.sqrt(collapse((error * factors) ** 2, positions, len(genes), how)))  # type: ignore[arg-type]
        if (has_id := signature.var_names.str.startswith("ENS")).any():
            ids[positions[has_id]] = signature.var_names[has_id]
    # Outside human and mouse, only this column can match a bulk table of Ensembl IDs.
    var = pd.DataFrame({"gene_id": ids} if (ids != genes).any() else {}, index=genes)
    return var, np.vstack(values), np.vstack(errors), platform


def _gene_names(signatures: Sequence[AnnData], gene_map: GeneMap | None) -> list[list[str]]:
    """Name the genes by their current symbols, or as they are if that links the signatures and symbols do not."""
    symbols = [gene_symbols(signature.var, gene_map).tolist() for signature in signatures]
    for names in (symbols, [signature.var_names.tolist() for signature in signatures]):
        if _stranger(names) is None:
            return names
    alone, widest = symbols[_stranger(symbols) or 0], max(symbols, key=len)
    raise InputError(
        f"The signatures share too few genes to be combined. One has such as {listed(alone[:: len(alone) // 4 + 1])}, "
        f"and another such as {listed(widest[:: len(widest) // 4 + 1])}. Combine signatures of one species; "
        "for probes or other IDs, give gene_map=."
    )


def _stranger(names: list[list[str]]) -> int | None:
    """Find a list that has too little in common with the longest."""
    widest = set(names[np.argmax([len(own) for own in names])])
    shared = [len(widest.intersection(own)) / min(_ENOUGH_GENES, _ENOUGH_SHARE * len(own)) for own in names]
    return int(np.argmin(shared)) if min(shared) < 1 else None


def _without_length(reads: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the factors that turn reads into transcripts, and keep each profile's sum."""
    known = ~np.isnan(lengths)
    per_base = 1 / np.where(known, lengths, np.median(lengths[known]) if known.any() else 1)
    return per_base * (reads.sum(axis=1) / (reads @ per_base))[:, None]
