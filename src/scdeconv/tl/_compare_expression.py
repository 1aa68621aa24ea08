"""Differences in each cell type's expression between samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._expression.mixtures import Mixtures
from scdeconv._grouping import Grouping, membership, sum_groups
from scdeconv._measurement import Scale
from scdeconv._stats.design import build_design
from scdeconv._stats.expression import compare_genes
from scdeconv._stats.summaries import annotate, check_poor_fits, tabulate_genes


def compare_expression(
    bulk: AnnData,
    groupby: str | None = None,
    *,
    formula: str | None = None,
    donor_key: str | None = "auto",
    reference: object | None = None,
    covariates: str | Sequence[str] | None = None,
    fractions: pd.DataFrame | str | None = None,
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    layer: str | None = None,
    scale: Scale = "auto",
) -> pd.DataFrame:
    """Test which cell type's expression of each gene differs between groups, or follows a covariate.

    A change in one type is larger in samples that have more of that type. Each gene is fitted on the linear scale as
    the sum over types of `share * (level + design @ change)`, and each type's change is tested with errors clustered
    by donor. The shares are first refined on the cohort's unchanged genes, so give all genes and not a chosen few.
    It takes tens of samples a group, whose composition varies. Nothing is written to `bulk`.

    Parameters
    ----------
    bulk
        Deconvolved samples, or any samples with `fractions`.
    groupby, formula, donor_key, reference, covariates
        The design, as in :func:`~scdeconv.tl.compare`.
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
    One row for each `term`, `group`, `cell_type` and `gene`. A row is NaN where the data cannot tell: the type does
    not measurably express the gene, or its share does not vary apart from the others'. `attrs["notes"]` names such
    types, and the samples that were used.

    `expression`
        The type's mean level of the gene, per million.
    `log2_fold_change`
        Of that level, per unit for a slope. It is rough where either level is near 0.
    `p_value`
        That the type's change is no more than error in the shares could pass to it from the other types.
    `fdr`
        Benjamini-Hochberg over the term's rows, with most of the weight on genes whose `bulk_fdr` is under 0.05.
    `bulk_fdr`
        That the gene changed in no type, once composition is allowed for. A gene may pass this and have no hit in
        any type: it changed, and the data cannot say where.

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
    (7650, 10)
    """
    mixtures = Mixtures.open(bulk, fractions, key, layer, scale)
    design = build_design(bulk.obs, mixtures.fitted, groupby, formula, covariates, reference, donor_key)
    shares = sum_groups(mixtures.shares, membership(mixtures.shares.columns, groups, keep_rest=True))[design.used]
    changes = compare_genes(mixtures.per_million(np.flatnonzero(design.used)), shares.fillna(0).to_numpy(float), design)
    table = tabulate_genes(changes, design, shares.columns, bulk.var_names)
    if mixtures.alignment is not None:
        check_poor_fits(get.fit(bulk, key=key)["poor_fit"].to_numpy()[design.used], design)
    return annotate(table, design)
