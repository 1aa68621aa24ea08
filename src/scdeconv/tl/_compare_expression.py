"""Differences in each cell type's expression between samples."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._expression.changes import compare_genes
from scdeconv._expression.mixtures import Mixtures, pool_counts
from scdeconv._grouping import Grouping, membership, sum_groups
from scdeconv._matrix import select_matrix
from scdeconv._measurement import Scale
from scdeconv._messages import InputError, listed, warn
from scdeconv._stats.design import Design, build_design, design_columns
from scdeconv._stats.summaries import annotate, check_poor_fits
from scdeconv._study.samples import load_fractions
from scdeconv._study.slides import Region, is_of_spots, pool_spots


def compare_expression(
    bulk: AnnData,
    groupby: str | None = None,
    *,
    formula: str | None = None,
    donor_key: str | None = "auto",
    reference: object | None = None,
    covariates: str | Sequence[str] | None = None,
    adjust: bool = True,
    region: Region | None = None,
    fractions: pd.DataFrame | str | None = None,
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    layer: str | None = None,
    scale: Scale = "auto",
) -> pd.DataFrame:
    """Test which cell type's expression of each gene differs between groups, or follows a covariate.

    Each gene is first tested in the whole sample, beyond what the samples' composition explains. A change is then put
    down to a type if the other types cannot have made it: either they give too little of the gene, or the change is
    larger in the samples that have more of that type. Give all genes and not a chosen few, since the unchanged ones
    show what else differs between the samples. Nothing is written to `bulk`.

    Parameters
    ----------
    bulk
        Deconvolved samples, or any samples with `fractions`. Of deconvolved spots, each slide is one sample.
    groupby, formula, donor_key, reference, covariates, region
        The design, as in :func:`~scdeconv.tl.compare`.
    adjust
        Also allow for what is learnt from the cohort: errors in the shares, depth, and hidden factors such as a batch
        that nobody recorded. Any of these that would explain away a tested term is left out, and the log says which.
    fractions
        Measured fractions, percentages or counts to use in place of the deconvolution's: a table of samples x types,
        or its key in `obsm`. Where they leave out over a tenth of the samples, the rest is the type `"unknown"`.
    groups
        Labels to sum first, as `{"T": ["CD4 T", "CD8 T"]}` or `{"CD4 T": "T", "CD8 T": "T"}`. The others stay.
    key
        The `key_added` of the deconvolution.
    layer, scale
        With `fractions`, where the values are and their scale. By default those of the deconvolution, or else `X`.

    Returns
    -------
    One row for each `term`, `group`, `cell_type` and `gene`. A row is NaN where the data cannot tell: the type has
    under 1% of the RNA or 5% of the gene, or the gene averages under one count. `attrs["notes"]` says which samples
    were used, and what was adjusted for.

    `expression`
        The type's mean level of the gene, per million.
    `log2_fold_change`
        Of that level, per unit for a slope. It is rough where either level is near 0.
    `fdr`
        The chance that a hit is false: that the gene did not change, by `bulk_fdr`, or else that it changed only in
        other types. Choose hits by this.
    `p_value`
        The same, with the gene's own p-value in place of `bulk_fdr`.
    `bulk_log2_fold_change`, `bulk_fdr`
        The gene's change in the whole sample, once composition is allowed for, and its Benjamini-Hochberg adjustment
        over the term's genes. A gene may pass this and have no hit in any type: the data cannot say where it changed.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=80)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> bulk.obs["arm"] = ["placebo", "treated"] * 40
    >>> table = sd.tl.compare_expression(bulk, "arm")
    >>> hits = table[table["fdr"] < 0.05]
    >>> table.shape
    (7650, 11)
    """
    study = partial(build_design, groupby=groupby, formula=formula, covariates=covariates, reference=reference)
    if is_of_spots(bulk, key):
        if fractions is not None:
            raise InputError("fractions= is for bulk samples. Spots are tested on their own deconvolution.")
        slides = pool_spots(bulk, key, design_columns(bulk.obs, groupby, formula, covariates), donor_key, region)
        shares = load_fractions(bulk, key, "rna", "type", groups)
        design = study(slides.obs, np.ones(len(slides.obs), bool), donor_key=slides.donor_key)
        design.notes[:0] = slides.notes
        if layer is None and (slot := str(bulk.uns.get(key, {}).get("slot", ""))):  # the one that was deconvolved
            layer = "raw" if slot == "raw.X" else slot.removeprefix("layers['").removesuffix("']")
        counts = select_matrix(bulk, layer=layer, scale=scale)
        (values, mixed, profiles), genes = pool_counts(counts, shares, slides.members[design.used]), counts.var.index
        is_poor = slides.mean(bulk.obsm[key + _slots.FIT][["poor_fit"]])["poor_fit"].to_numpy() > 0.5
    else:
        if region is not None:
            raise InputError("region= chooses among the spots of slides. To choose among samples, give bulk[mask].")
        mixtures = Mixtures.open(bulk, fractions, key, layer, scale)
        members = membership(mixtures.shares.columns, groups, keep_rest=True)
        shares, genes = sum_groups(mixtures.shares, members), bulk.var_names
        design = study(bulk.obs, mixtures.fitted, donor_key=donor_key, shares=shares)
        rows = np.flatnonzero(design.used)
        profiles = mixtures.states(rows, members).types
        values, mixed = mixtures.per_million(rows)[0], shares.fillna(0).to_numpy(float)[rows]
        is_poor = get.fit(bulk, key=key)["poor_fit"].to_numpy() if mixtures.alignment else np.zeros(bulk.n_obs, bool)
    numbers = compare_genes(values, mixed, profiles, design, adjust=adjust)
    if (untested := np.isnan(numbers["expression"]).all(axis=2)).any():
        design.notes.append(
            f"These types are too rare or cannot be told from the others{' in some terms' * (len(untested) > 1)}, and "
            f"are NaN: {listed(shares.columns[untested.any(axis=0)])}. Sum similar types with groups=."
        )
    if untested.all():
        warn(design.notes[-1])
    check_poor_fits(is_poor[design.used], design)
    return annotate(_long_table(numbers, design, shares.columns, genes), design)


def _long_table(numbers: dict[str, np.ndarray], design: Design, types: pd.Index, genes: pd.Index) -> pd.DataFrame:
    """Give a row to each cell of arrays that broadcast to tested coefficients x types x genes."""
    shape, columns = (len(design.tested), len(types), len(genes)), {}
    axes = {"cell_type": (types, 1), "gene": (genes, 2)}
    axes |= {name: ([getattr(each, name) for each in design.tested], 0) for name in ("term", "group", "reference")}
    for name, (labels, axis) in axes.items():
        codes, categories = pd.factorize(pd.Index(labels))
        along_axis = codes.astype(np.int32)[np.indices(shape, sparse=True)[axis]]
        columns[name] = pd.Categorical.from_codes(np.broadcast_to(along_axis, shape).ravel(), categories)
    return pd.DataFrame(
        columns | {name: np.broadcast_to(each, shape).astype(float).ravel() for name, each in numbers.items()}
    )
