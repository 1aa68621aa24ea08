"""Differences in composition between samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping
from scdeconv._messages import listed, warn
from scdeconv._stats.design import build_design, design_columns
from scdeconv._stats.linear import false_discovery_rate
from scdeconv._stats.log_ratios import WHOLE_SAMPLE, check_types, compare_shares
from scdeconv._stats.summaries import annotate, check_hits, check_poor_fits, describe_shares, find_present
from scdeconv._study.samples import Level, Quantity, load_samples
from scdeconv._study.slides import Region

_COLUMNS = [
    *("cell_type", "term", "group", "reference", "mean", "mean_reference", "log2_fold_change", "lower", "upper"),
    *("p_value", "fdr", "relative_to", "share_change", "share_lower", "share_upper", "share_p_value"),
    *("n_zero", "in_baseline", "df", "n_samples", "n_donors", "n_poor_fit", "poor_fit_p_value"),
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
    present: str | Sequence[str] = (),
    region: Region | None = None,
    level: Level = "type",
    groups: Grouping | None = None,
    quantity: Quantity = "cells",
    key: str = _slots.FRACTIONS,
) -> pd.DataFrame:
    """Test which cell types differ between groups, or follow a covariate or an interaction.

    Fractions sum to 1, so when one type rises all others fall. Each type is therefore tested on its ratio to a
    baseline: the geometric mean of the types that show no change. Where most types change there is no such baseline.
    A warning then says so, and the shares themselves are tested.

    The model is linear, with errors clustered by donor. A type that may be absent from all samples is not tested.
    Samples that have no fit, group or covariate are left out. Nothing is written to `bulk`.

    Parameters
    ----------
    bulk
        Deconvolved samples. Of deconvolved spots, each slide is one sample.
    groupby
        The column of `obs` to test. Text and a few whole numbers are groups, and other numbers are a slope. With
        `formula`, only the terms that have this column are reported.
    formula
        Terms over the columns of `obs`, as in `"~ arm * week + age"`. `C()` takes numbers as groups, `slope()` as a
        slope, and `log()`, `log2()` and `log10()` take logs. In an interaction, numbers that start at 0 are a slope.
        The text is never run as code.
    donor_key
        The column that says which samples are of one donor. `"auto"` takes one with a name such as `donor` or
        `patient_id`, or else one whose samples are alike in composition. With `None`, samples are independent.
    reference
        The group that the others are compared with, or `{column: group}`. The default is the first category.
    covariates
        Columns of `obs` to adjust for and not report.
    reference_type
        A cell type that you know not to change, to use as the baseline.
    present
        Types that you know to be in the samples. They are tested however small their shares are.
    region
        The spots that count, as `{"layer": "L4"}` or a mask. By default all that were fitted.
    level
        `"state"` tests the states inside the types.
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
    `log2_fold_change`, `lower`, `upper`, `relative_to`
        The change with its 95% interval, per unit for a slope. It is relative to the `"unchanged types"`, to the
        `"whole sample"` where there are none, or to `reference_type`.
    `p_value`, `fdr`, `df`
        The t-test, its Benjamini-Hochberg adjustment over the rows of the term, and its degrees of freedom.
    `share_change`, `share_lower`, `share_upper`, `share_p_value`
        The change in the fraction itself, by the same design: 0.03 for a rise from 9% to 12%.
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
    columns = design_columns(bulk.obs, groupby, formula, covariates)
    samples = load_samples(
        bulk, columns, donor_key=donor_key, region=region, level=level, groups=groups, quantity=quantity, key=key
    )
    shares, reference_type = samples.shares, None if reference_type is None else str(reference_type)
    fitted = (shares[[reference_type]] if reference_type in shares else shares).notna().any(axis=1).to_numpy()
    design = build_design(samples.obs, fitted, groupby, formula, covariates, reference, samples.donor_key, shares)
    design.notes[:0] = samples.notes
    shares, poor = shares[design.used], samples.is_poor_fit[design.used]
    check_types(shares, reference_type)
    is_present = samples.is_present[design.used] | (shares.columns == reference_type)
    tested, doubtful = find_present(shares, is_present, present, design.notes)
    tests = compare_shares(shares[tested], design, reference_type)

    table = describe_shares(shares, design).join(tests).reset_index(drop=True)
    table["fdr"] = table.groupby("term")["p_value"].transform(lambda p: false_discovery_rate(p.to_numpy()))
    table["in_baseline"], table["n_poor_fit"] = table["in_baseline"] == 1, poor.sum()
    table["poor_fit_p_value"] = np.repeat(check_poor_fits(poor, design), shares.shape[1])
    check_hits(table, doubtful, design.notes)
    if len(without := table.loc[table["relative_to"] == WHOLE_SAMPLE, "group"].unique()):
        design.notes.append(
            f"There is no baseline of unchanged types for {listed(without)}, as most types change against one another. "
            "These fold changes are of shares of the whole sample, so a type may fall only because others rose. "
            "If you know a type that did not change, set reference_type= to it."
        )
        warn(design.notes[-1])
    return annotate(table[_COLUMNS], design)
