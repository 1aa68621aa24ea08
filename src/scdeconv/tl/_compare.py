"""Differences in composition between samples."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get
from scdeconv._grouping import Grouping, membership, sum_groups
from scdeconv._stats.design import build_design
from scdeconv._stats.linear import false_discovery_rate
from scdeconv._stats.log_ratios import check_types, compare_shares
from scdeconv._stats.summaries import annotate, check_poor_fits, describe_shares
from scdeconv._validation.measured import estimated_shares, is_deconvolved

_COLUMNS = [
    *("cell_type", "term", "group", "reference", "mean", "mean_reference", "log2_fold_change", "lower", "upper"),
    *("p_value", "fdr", "n_zero", "in_baseline", "df", "n_samples", "n_donors", "n_poor_fit", "poor_fit_p_value"),
]


def compare(
    bulk: AnnData,
    groupby: str | None = None,
    *,
    formula: str | None = None,
    donor_key: str | None = "auto",
    reference: object | None = None,
    covariates: str | Sequence[str] | None = None,
    reference_type: str | None = None,
    groups: Grouping | None = None,
    quantity: Literal["cells", "rna"] = "cells",
    key: str = _slots.FRACTIONS,
) -> pd.DataFrame:
    """Test which cell types differ between groups, or follow a covariate or an interaction.

    Fractions sum to 1, so when one type rises all others fall. Each type is therefore tested on its log-ratio to
    a baseline: the geometric mean of the types that show no change. That assumes that most types did not change;
    if you know one that did not, name it as `reference_type`.

    The model is linear, with errors clustered by donor and small-sample degrees of freedom. Groups may differ in size
    and variance, and donors in their visits. A share under 0.0001 counts as not detected, and is set just below that
    type's low values, so the fold change of a type with many zeros is rough. Samples that have no fit, group or
    covariate are left out, and a type is tested only where it was estimated. Nothing is written to `bulk`.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    groupby
        The column of `obs` to test. Numbers with more than two values are a slope, unless they are categorical.
        With `formula`, only the terms that have this column are reported.
    formula
        Terms over the columns of `obs`, as in `"~ arm * visit + age"`. `C()` makes categories of numbers, and `log()`,
        `log2()` and `log10()` take logs. No other function is known, and the text is never run as code.
    donor_key
        The column that says which samples are of one donor. `"auto"` finds `donor`, `patient`, `subject`,
        `participant`, `individual`, `animal` or `mouse`, in any case and with or without `_id`. With `None`, samples
        are independent.
    reference
        The group that the others are compared with, or `{column: group}`. The default is the first category.
    covariates
        Columns of `obs` to adjust for and not report.
    reference_type
        A cell type to use as the baseline.
    groups
        Labels to sum first, as `{"T": ["CD4 T", "CD8 T"]}` or `{"CD4 T": "T", "CD8 T": "T"}`. The others stay.
    quantity
        Whether to compare fractions of cells or shares of RNA.
    key
        The `key_added` of the deconvolution, or the key of any table of fractions in `obsm`.

    Returns
    -------
    One row for each `term`, `group` and `cell_type`, with NaN for what could not be tested. `attrs["notes"]` says in
    words which samples and donors were used.

    `term`, `group`, `reference`
        Such as `"arm"`, `"treated"` and `"placebo"`. A slope's group is its column, and an interaction joins its parts
        with `:`. Beside an interaction, a main effect is that at the other column's reference, or at 0.
    `mean`, `mean_reference`
        The two groups' mean fractions.
    `log2_fold_change`, `lower`, `upper`
        The change against the baseline, per unit for a slope, with its 95% interval.
    `p_value`, `fdr`, `df`
        The t-test, its Benjamini-Hochberg adjustment over the rows of the term, and its degrees of freedom.
    `n_zero`, `in_baseline`, `n_samples`, `n_donors`
        The samples where the type was not detected, whether it is in the baseline, and where it was estimated.
    `n_poor_fit`, `poor_fit_p_value`
        The poor fits among the samples used. A small p-value, which also warns, means that they follow the term.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=24)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> bulk.obs["donor"] = [f"d{k // 3}" for k in range(24)]
    >>> bulk.obs["arm"], bulk.obs["week"] = ["placebo"] * 12 + ["treated"] * 12, [0, 4, 8] * 8
    >>> table = sd.tl.compare(bulk, formula="~ arm * week")
    >>> table["term"].unique().tolist()
    ['arm', 'week', 'arm:week']
    """
    shares = estimated_shares(bulk, key, quantity)
    shares = sum_groups(shares, membership(shares.columns, groups, keep_rest=True))
    reference_type = None if reference_type is None else str(reference_type)
    estimated = shares[[reference_type]] if reference_type in shares else shares
    fitted = estimated.notna().any(axis=1).to_numpy()
    design = build_design(bulk.obs, fitted, groupby, formula, covariates, reference, donor_key)
    shares = shares[design.used]
    check_types(shares, reference_type)

    table = describe_shares(shares, design).join(compare_shares(shares, design, reference_type))
    table["fdr"] = table.groupby("term")["p_value"].transform(lambda p: false_discovery_rate(p.to_numpy()))
    poor = get.fit(bulk, key=key)["poor_fit"].to_numpy() if is_deconvolved(bulk, key) else np.zeros(bulk.n_obs, bool)
    table["n_poor_fit"] = poor[design.used].sum()
    table["poor_fit_p_value"] = np.repeat(check_poor_fits(poor[design.used], design), shares.shape[1])
    return annotate(table[_COLUMNS], design)
