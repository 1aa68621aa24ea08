"""Test samples of known composition, from held-out cells or sorted samples."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.random import Generator

from scdeconv import _slots
from scdeconv._genes import GeneMap, collapse, match_genes
from scdeconv._matrix import Matrix
from scdeconv._measurement import to_linear
from scdeconv._reference.groups import Groups
from scdeconv._reference.samples import load_samples
from scdeconv._validation.mixing import mix_cells

HeldOut = Literal["mixtures", "natural", "pure", "tissues"]


def mix_held_out_cells(
    adata: AnnData, matrix: Matrix, groups: Groups, groupby: str, design: HeldOut, n_samples: int, rng: Generator
) -> AnnData:
    """Return sums of the cells in `groups`, with both truths."""
    parts = [key for key in (groups.tissue_key, groups.donor_key, groupby if design == "pure" else None) if key]
    if design in ("natural", "pure") and parts:
        return mix_cells(adata, matrix, groups, rng, by=parts)
    if design == "natural":
        own = dict(zip(groups.types, groups.count().sum(axis=0), strict=True))
        return mix_cells(adata, matrix, groups, rng, n_samples=1, proportions=own)
    return mix_cells(adata, matrix, groups, rng, n_samples=n_samples)


def mix_held_out_samples(matrix: Matrix, groups: Groups, design: HeldOut, n_samples: int, rng: Generator) -> AnnData:
    """Return the linear samples in `groups`, or mixtures of one sample of each of a tissue's types."""
    samples, scale, var, platform, *_ = load_samples(matrix[groups.used])
    type_of, tissue_of = groups.type_of[groups.used], groups.tissue_of[groups.used]
    weights, tissues = np.eye(len(samples)), tissue_of
    if design != "pure":
        weights, tissues = np.zeros((n_samples, len(samples))), np.arange(n_samples) % len(groups.tissues)
        for mixture, tissue in zip(weights, tissues, strict=True):
            candidates = rng.permutation(np.flatnonzero(tissue_of == tissue))
            one_of_each = candidates[np.unique(type_of[candidates], return_index=True)[1]]
            mixture[one_of_each] = rng.dirichlet(np.ones(len(one_of_each)))
    obs = pd.DataFrame({"tissue": np.array(groups.tissues)[tissues]}).rename(index=str)
    bulk = AnnData(weights @ to_linear(samples, scale), obs, var, uns={_slots.PSEUDOBULK: {"unit": platform}})
    for key in (_slots.TRUTH, _slots.TRUTH + _slots.RNA):
        _slots.store_table(bulk, key, weights @ np.eye(len(groups.types))[type_of], groups.types)
    return bulk


def dilute(
    bulk: AnnData, foreign: AnnData, foreign_shares: Sequence[float], gene_map: GeneMap | None, rng: Generator
) -> AnnData:
    """Return each sample with each share of a linear `foreign` one. The truth stays that of the known part."""
    match = match_genes(bulk.var, foreign.var, gene_map=gene_map)
    other = collapse(foreign.X, match.bulk, len(match.names), "sum")[:, match.reference]
    shared = np.flatnonzero((match.reference >= 0) & np.isfinite(other).all(axis=0))
    rows, shares = np.repeat(np.arange(bulk.n_obs), len(foreign_shares)), np.tile(foreign_shares, bulk.n_obs)[:, None]
    own, other = bulk.X[rows][:, shared], other[rng.integers(len(other), size=len(rows))][:, shared]
    values = (1 - shares) * own + shares * other * (own.sum(axis=1) / other.sum(axis=1))[:, None]
    obs = bulk.obs.iloc[rows].reset_index(drop=True).rename(index=str).assign(foreign_share=shares[:, 0])
    obsm = {key: table.iloc[rows].set_axis(obs.index) for key, table in bulk.obsm.items()}
    return AnnData(values, obs, bulk.var.iloc[shared].copy(), obsm=obsm, uns=bulk.uns)
