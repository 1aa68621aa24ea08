"""The folds of a cross-validation: the rows that each holds out, the samples made of them, and the score of all."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.random import Generator

from scdeconv import _slots
from scdeconv._genes import GeneMap, collapse, match_genes
from scdeconv._matrix import Matrix
from scdeconv._measurement import to_linear
from scdeconv._messages import InputError, listed, logger
from scdeconv._reference.groups import Groups
from scdeconv._reference.samples import load_samples
from scdeconv._stats.agreement import Evaluation, agreement
from scdeconv._validation.mixing import mix_cells

_FOLDS_OF_CELLS = 5
HeldOut = Literal["mixtures", "natural", "pure", "tissues"]


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Evaluation):
    """An :class:`Evaluation` of held-out samples, and where each came from.

    Attributes
    ----------
    samples
        Each sample's `fold`, `tissue`, the tissue of its `signature`, its `foreign_share` and its `rmse`.
    coverage
        The share of true values inside their 90% interval; NaN for methods that have none.
    interval_width
        The mean width of those intervals.
    """

    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    coverage: float = np.nan
    interval_width: float = np.nan

    def rmse_by(self, *columns: str) -> pd.Series:
        """Return the RMSE for each value of some columns of `samples`, such as `"fold"` or `"foreign_share"`."""
        return (self.samples["rmse"] ** 2).groupby([self.samples[column] for column in columns]).mean() ** 0.5

    @property
    def across_tissues(self) -> pd.DataFrame:
        """The RMSE of each tissue's signature (rows) on each tissue's samples (columns)."""
        return self.rmse_by("signature", "tissue").unstack()


def assign_folds(groups: Groups, kind: str, n_folds: int, rng: np.random.Generator) -> tuple[np.ndarray, str]:
    """Return each row's fold, or -1 for one that always stays in the signature, and what is held out."""
    if len(groups.donors) > 1:
        return np.where(groups.used, rng.permutation(len(groups.donors))[groups.donor_of] % n_folds, -1), "donors"
    order = rng.permutation(len(groups.pair_of))
    by_pair = pd.Series(order, index=order).groupby(groups.pair_of[order])
    rank, size = by_pair.cumcount().sort_index().to_numpy(), by_pair.transform("size").sort_index().to_numpy()
    sizes = groups.count()
    if sizes.max() < 2:
        raise InputError("Every cell type has just one row, so none can be held out. Give cells or replicates.")
    # With more folds than most types have replicates, the last folds would have too few types to mix.
    n_folds = min(n_folds, _FOLDS_OF_CELLS if kind == "cells" else int(np.median(sizes[sizes > 1])))
    fold_of = np.where(groups.used & (size > 1), rank % n_folds, -1)
    return fold_of, "cells (of the same donor, which flatters)" if kind == "cells" else "replicates"


def score_folds(parts: list[tuple[pd.DataFrame, ...]], types: list[str], note: str, colors: dict) -> CrossValidation:
    """Score the folds' samples together. Each part has their annotation, prediction, truth and intervals' ends."""
    if not parts:
        raise InputError("No tissue has two cell types left once a fold is held out. Use tissue_key=None to pool them.")

    samples, predicted, truth, lower, upper = (
        pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True)
    )
    labels = [label for label in types if label in predicted or label in truth]
    failed = predicted.isna().all(axis=1)
    unseen = (predicted.reindex(columns=labels).isna() & (truth.reindex(columns=labels) > 0))[~failed].any()
    predicted, truth = (table.reindex(columns=labels).fillna(0) for table in (predicted, truth))
    scores = agreement(predicted[~failed], truth[~failed])
    inside = (lower.le(truth[lower.columns] + 1e-9) & upper.ge(truth[lower.columns] - 1e-9)).astype(float)
    notes = [note]
    if failed.any():
        notes.append(f"Left out {failed.sum():,} samples whose fit failed.")
    if unseen.any():
        notes.append(f"Predicted as 0 where a fold's signature lacked them: {listed(unseen.index[unseen])}.")
    logger.info(" ".join([*notes, f"RMSE {scores.rmse:.3f}."]))
    return CrossValidation(
        **vars(replace(scores, notes=tuple(notes), colors=colors)),
        samples=samples.assign(rmse=scores.by_sample["rmse"]),
        coverage=float(inside.where(lower.notna()).stack().mean()),
        interval_width=float((upper - lower).stack().mean()),
    )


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
