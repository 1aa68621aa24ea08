"""Test samples of known composition, from held-out cells or sorted samples."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._genes import GeneMap, collapse, match_genes
from scdeconv._matrix import select_matrix
from scdeconv._measurement import to_linear
from scdeconv._messages import InputError
from scdeconv._reference.background import linear_samples
from scdeconv._reference.groups import resolve_groups
from scdeconv._reference.samples import load_samples
from scdeconv._signature import NO_TISSUE
from scdeconv._validation.mixing import mix_cells

Design = Literal["mixtures", "natural", "pure", "tissues"]


def held_out_samples(
    adata: AnnData,
    groupby: str,
    rows: np.ndarray,
    kind: str,
    design: Design,
    n_samples: int,
    rng: np.random.Generator,
    options: dict[str, Any],
) -> AnnData:
    """Return linear samples made of `rows`, with both truths and `obs["tissue"]`."""
    grouping = {name: value for name, value in options.items() if name not in ("layer", "scale")}
    groups = resolve_groups(adata, groupby, rows=rows, **grouping)
    if kind == "cells":
        parts = [key for key in (groups.tissue_key, groups.donor_key, design == "pure" and groupby) if key]
        if design in ("natural", "pure") and parts:
            bulk = mix_cells(adata, groupby=groupby, rows=rows, by=parts, **options)
        else:
            own = dict(zip(groups.types, groups.count().sum(axis=0), strict=True)) if design == "natural" else None
            size = 1 if own else n_samples
            bulk = mix_cells(adata, groupby=groupby, rows=rows, n_samples=size, proportions=own, rng=rng, **options)
        bulk.obs["tissue"] = bulk.obs["tissue"] if groups.tissue_key else NO_TISSUE
        return bulk
    if design == "natural":
        raise InputError("Sorted samples have no natural composition. Use design='mixtures' or 'pure'.")

    matrix = select_matrix(adata, layer=options["layer"], scale=options["scale"])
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


class Foreign:
    """Samples of another tissue, to dilute test samples with."""

    def __init__(self, samples: AnnData, shares: Sequence[float], scale: str, gene_map: GeneMap | None) -> None:
        if not len(shares) or not all(0 <= share < 1 for share in shares):
            raise InputError(f"foreign_shares={shares!r} are not shares. Use numbers from 0 to under 1.")
        self._values = linear_samples(samples, "foreign", scale)
        self._var, self._shares, self._gene_map = samples.var, np.asarray(shares, dtype=float), gene_map

    def mix_into(self, bulk: AnnData, rng: np.random.Generator) -> AnnData:
        """Return each sample at each share, over the genes that both have. The truth stays that of the known part."""
        match = match_genes(bulk.var, self._var, gene_map=self._gene_map)
        other = collapse(self._values, match.bulk, len(match.names), "sum")[:, match.reference]
        shared = np.flatnonzero((match.reference >= 0) & np.isfinite(other).all(axis=0))
        rows, shares = np.repeat(np.arange(bulk.n_obs), len(self._shares)), np.tile(self._shares, bulk.n_obs)[:, None]
        own, other = bulk.X[rows][:, shared], other[rng.integers(len(other), size=len(rows))][:, shared]
        values = (1 - shares) * own + shares * other * (own.sum(axis=1) / other.sum(axis=1))[:, None]
        obs = bulk.obs.iloc[rows].reset_index(drop=True).rename(index=str).assign(foreign_share=shares[:, 0])
        obsm = {key: table.iloc[rows].set_axis(obs.index) for key, table in bulk.obsm.items()}
        return AnnData(values, obs, bulk.var.iloc[shared].copy(), obsm=obsm, uns=bulk.uns)
