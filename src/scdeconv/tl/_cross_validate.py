"""The error on samples that the signature has never seen."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._core.threads import progress_bar
from scdeconv._matrix import select_matrix
from scdeconv._messages import InputError, check_choice, silenced
from scdeconv._model import Method
from scdeconv._reference.background import BulkSource, background_labels, linear_samples
from scdeconv._reference.cells import is_aggregated
from scdeconv._reference.groups import as_labels, as_mask, resolve_groups
from scdeconv._reference.samples import resolve_kind
from scdeconv._signature import is_signature, stored_colors
from scdeconv._validation.folds import (
    CrossValidation,
    HeldOut,
    assign_folds,
    dilute,
    mix_held_out_cells,
    mix_held_out_samples,
    score_folds,
)
from scdeconv.get import fractions
from scdeconv.io import as_reference, as_samples
from scdeconv.tl._build_signature import build_signature
from scdeconv.tl._deconvolve import deconvolve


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
    adata
        A reference, as for :func:`build_signature`. It is not changed.
    groupby
        The `obs` column of cell types.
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
                bulk = mix_held_out_cells(adata, matrix, own, groupby, design, size, rng)
            else:
                bulk = mix_held_out_samples(matrix, own, design, size, rng)
            bulk = bulk if foreign is None else dilute(bulk, foreign, foreign_shares, gene_map, rng)
            bulk.obs["fold"] = int(fold)
            if len(groups.tissues) == 1:
                bulk.obs["tissue"] = signature.obs["tissue"].iloc[0]
            parts += _predict(bulk, signature, design, quantity, method=method, unknown=unknown, gene_map=gene_map)
            progress.update()
    note = f"Held out {held} in {len(folds)} folds; design {design!r}."
    return score_folds(parts, groups.types, note, stored_colors(adata, groupby))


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
