"""The error on samples that the signature has never seen."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.random import Generator

from scdeconv import _slots
from scdeconv._core.threads import progress_bar
from scdeconv._genes import GeneMap, collapse, match_genes
from scdeconv._matrix import Matrix, select_matrix
from scdeconv._measurement import to_linear
from scdeconv._messages import InputError, check_choice, listed, logger, silenced
from scdeconv._model import Method
from scdeconv._reference.cells import is_aggregated
from scdeconv._reference.gene_choice import BulkSource, background_labels, linear_samples
from scdeconv._reference.groups import Groups, as_labels, as_mask, resolve_groups
from scdeconv._reference.samples import load_samples, resolve_kind
from scdeconv._signature import is_signature, stored_colors
from scdeconv._stats.agreement import Evaluation, agreement
from scdeconv._validation.mixing import HeldOut, mix_cells
from scdeconv.get import fractions
from scdeconv.io import as_reference, as_samples
from scdeconv.tl._build_signature import build_signature
from scdeconv.tl._deconvolve import deconvolve

_FOLDS_OF_CELLS = 5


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


def cross_validate(
    adata: AnnData | str | os.PathLike,
    *,
    groupby: str = "cell_type",
    design: HeldOut = "mixtures",
    n_folds: int = 10,
    n_samples: int = 100,
    foreign: BulkSource | None = None,
    foreign_shares: Sequence[float] = (0.3, 0.5, 0.7),
    method: Method | None = None,
    unknown: bool = False,
    quantity: Literal["cells", "rna"] = "cells",
    rng: int | np.random.Generator | None = 0,
    **options: Any,
) -> CrossValidation:
    """Hold out donors, replicates or cells, rebuild the signature from the rest, and score it on those held out.

    Donors are held out where there are at least two. Genes are chosen anew in each fold. The samples come from the
    reference's own platform, so real bulk will do worse.

    Parameters
    ----------
    adata, groupby
        A reference and its column of cell types, as for :func:`build_signature`. It is not changed.
    design
        `"mixtures"` in random proportions; `"natural"` sums of each tissue's held-out cells as they are; `"pure"`
        samples of one type; or `"tissues"`: every tissue's signature on every tissue's mixtures.
    n_folds
        The most folds. With more donors or replicates than this, several are held out at once. The cells of a
        single donor are split into five at most.
    n_samples
        About how many mixtures to make in all.
    foreign
        Bulk samples of another tissue (an AnnData, a genes x samples table or a path), to mix into every sample.
    foreign_shares
        The shares of the RNA that `foreign` makes up. Each sample is tried at each.
    method, unknown
        As for :func:`deconvolve`.
    quantity
        Score the shares of `"cells"` or of `"rna"`.
    rng
        A seed or generator.
    **options
        Passed to :func:`build_signature`, such as `genes=`, `preset=`, `scale=` or `donor_key=`. Labels in
        `background=` are neither mixed nor scored.

    Returns
    -------
    The errors by type and by sample.

    Examples
    --------
    >>> import scdeconv as sd
    >>> result = sd.tl.cross_validate(sd.datasets.pbmc(), n_folds=2, n_samples=10)
    >>> len(result.samples)
    10
    """
    check_choice("design", design, get_args(HeldOut))
    check_choice("quantity", quantity, ("cells", "rna"))
    check_choice("method", method, (None, *get_args(Method)))
    if n_folds < 2 or n_samples < 1:
        raise InputError(f"n_folds={n_folds} and n_samples={n_samples} are too few. Use at least 2 and 1.")
    if not len(foreign_shares) or not all(0 <= share < 1 for share in foreign_shares):
        raise InputError(f"foreign_shares={foreign_shares!r} are not shares. Use numbers from 0 to under 1.")
    adata, rng = as_reference(adata, names=False), np.random.default_rng(rng)
    if is_aggregated(adata) or is_signature(adata):
        raise InputError("Profiles and signatures have nothing to hold out. Give the cells that they came from.")
    scale, gene_map = options.get("scale", "auto"), options.get("gene_map")
    if foreign is not None:
        foreign = as_samples(foreign, "foreign")
        foreign = AnnData(linear_samples(foreign, "foreign", scale), var=foreign.var)
    options["cell_types"] = as_labels(options.get("cell_types"))
    options["background"] = as_samples(options.get("background"), "background")

    # Background types have no fraction, and only help to choose genes.
    mask = as_mask(options.pop("mask_obs", None), adata.n_obs)
    labels = background_labels(options["background"], adata, groupby, options["cell_types"])
    background = mask & adata.obs[groupby].astype(str).isin(labels).to_numpy() if labels else np.zeros_like(mask)
    keys = options.get("tissue_key", "auto"), options.get("donor_key", "auto")
    groups = resolve_groups(adata, groupby, *keys, options["cell_types"], rows=mask & ~background)
    matrix = select_matrix(adata, layer=options.get("layer"), scale=scale)
    options["kind"] = resolve_kind(options.get("kind", "auto"), matrix, groups)
    if design == "tissues" and len(groups.tissues) < 2:
        raise InputError("design='tissues' needs several tissues. Set tissue_key= to their column.")
    if design == "natural" and options["kind"] == "samples":
        raise InputError("Sorted samples have no natural composition. Use design='mixtures' or 'pure'.")
    fold_of, held = assign_folds(groups, options["kind"], n_folds, rng)
    folds = np.unique(fold_of[fold_of >= 0])
    size = max(round(n_samples / len(folds)), len(groups.tissues))

    parts: list[tuple[pd.DataFrame, ...]] = []
    with silenced(), progress_bar(len(folds), "Cross-validating") as progress:
        for fold in folds:
            rest, own = (groups.used & (fold_of != fold)) | background, groups.among(fold_of == fold)
            signature = build_signature(adata, groupby=groupby, mask_obs=rest, **options)
            if options["kind"] == "cells":
                bulk = _mix_held_out_cells(adata, matrix, own, groupby, design, size, rng)
            else:
                bulk = _mix_held_out_samples(matrix, own, design, size, rng)
            bulk = bulk if foreign is None else _dilute(bulk, foreign, foreign_shares, gene_map, rng)
            bulk.obs["fold"] = int(fold)
            if len(groups.tissues) == 1:
                bulk.obs["tissue"] = signature.obs["tissue"].iloc[0]
            parts += _predict(bulk, signature, design, quantity, method=method, unknown=unknown, gene_map=gene_map)
            progress.update()
    note = f"Held out {held} in {len(folds)} folds; design {design!r}."
    return _score_folds(parts, groups.types, note, stored_colors(adata, groupby))


def _predict(
    bulk: AnnData, signature: AnnData, design: str, quantity: Any, **options: Any
) -> Iterator[tuple[pd.DataFrame, ...]]:
    """Yield the samples' annotation, their prediction, their truth and the intervals' ends, for each signature."""
    unit: Any = bulk.uns[_slots.PSEUDOBULK]["unit"].replace("unknown", "umi")  # so no gene length is applied
    # Held-out cells are summed with the totals that they have, so no prior on RNA per cell applies.
    n_types = signature.obs["tissue"].value_counts(sort=False)
    for tissue in n_types.index[n_types > 1]:
        part = bulk.copy() if design == "tissues" else bulk[bulk.obs["tissue"] == tissue].copy()
        if not part.n_obs:
            continue
        deconvolve(part, signature, tissue=tissue, unit=unit, scale="linear", cell_size="reference", **options)
        table = fractions(part, quantity=quantity, intervals=True)
        table = table.loc[:, table.columns.isin(signature.obs["cell_type"], level=1)]  # less any unknown share
        table = table.div(table["estimate"].sum(axis=1, min_count=1), axis=0)
        obs = part.obs.reindex(columns=["fold", "tissue", "foreign_share"], fill_value=0.0).assign(signature=tissue)
        truth = _slots.load_table(part, _slots.TRUTH + (_slots.RNA if quantity == "rna" else ""))
        yield obs.astype({"tissue": str}), table["estimate"], truth, table["lower"], table["upper"]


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


def _score_folds(parts: list[tuple[pd.DataFrame, ...]], types: list[str], note: str, colors: dict) -> CrossValidation:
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


def _mix_held_out_cells(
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


def _mix_held_out_samples(matrix: Matrix, groups: Groups, design: HeldOut, n_samples: int, rng: Generator) -> AnnData:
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


def _dilute(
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
