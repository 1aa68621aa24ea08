"""A stored result as tables with the user's own labels."""

from typing import Literal

import pandas as pd
from anndata import AnnData

from scdeconv import _result
from scdeconv._grouping import Grouping, membership, sum_groups
from scdeconv._messages import check_choice


def fractions(
    bulk: AnnData,
    *,
    quantity: Literal["cells", "rna"] = "cells",
    groups: Grouping | None = None,
    intervals: bool = False,
    level: float | Literal["type", "state"] = 0.9,
    as_anndata: bool = False,
    key: str = "fractions",
) -> pd.DataFrame | AnnData:
    """Return the fractions as samples x cell types.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    quantity
        Shares of the `"cells"`, as cytometry counts them, or of the `"rna"`.
    groups
        Sum fine types into broad ones: `{"T": ["CD4 T", "CD8 T"]}` or `{"CD4 T": "T", "CD8 T": "T"}`.
        Types that it does not name stay as they are.
    intervals
        Add each fraction's interval. That of a sum allows for its parts' errors cancelling. They are NaN for methods
        other than `"robust"`.
    level
        The intervals' coverage; or `"state"` for the states inside the types, with 90% intervals.
    as_anndata
        Return an AnnData with the bulk's `obs`, for `scanpy.pl`.
    key
        The `key_added` of the deconvolution.

    Returns
    -------
    A DataFrame. With `intervals`, its columns have two levels, and `table["estimate"]`, `table["lower"]` and
    `table["upper"]` are each samples x types. In an AnnData, the last two are layers.
    A type that a sample's tissue lacks is NaN.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=4)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> table = sd.get.fractions(bulk, intervals=True)
    >>> bool((table["lower"] <= table["estimate"]).all(axis=None))
    True
    """
    if isinstance(level, str):
        check_choice("level", level, ("type", "state"))
    shares = _result.load_shares(bulk, key, quantity, states=level == "state")
    members = membership(shares.columns, groups, keep_rest=True)
    estimate, ends = shares if groups is None else sum_groups(shares, members), {}
    if intervals:
        coverage = 0.9 if isinstance(level, str) else level
        bounds = _result.load_intervals(
            bulk, key, quantity, estimate.to_numpy(), members.to_numpy(), coverage, states=level == "state"
        )
        ends = dict(zip(("lower", "upper"), bounds, strict=True))
    if as_anndata:
        obsm, uns = ({"spatial": slot["spatial"]} if "spatial" in slot else {} for slot in (bulk.obsm, bulk.uns))
        var = pd.DataFrame(index=estimate.columns)
        return AnnData(estimate.to_numpy(copy=True), bulk.obs.copy(), var, uns, obsm=obsm, layers=ends)
    tables = {name: pd.DataFrame(values, estimate.index, estimate.columns) for name, values in ends.items()}
    return pd.concat({"estimate": estimate} | tables, axis=1) if intervals else estimate


def fit(bulk: AnnData, *, key: str = "fractions") -> pd.DataFrame:
    """Return how well each sample was fitted.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    key
        The `key_added` of the deconvolution.

    Returns
    -------
    One row a sample, with NaN for what was not computed.

    `status`
        `"ok"`, or `"poor fit"`, `"markers missing"`, `"may be normal tissue"` or `"failed"` followed by the reason.
    `failed`, `poor_fit`
        Whether it has no fractions, and whether it has them with any other status than `"ok"`.
    `flags`, `missing_lineages`, `missing_markers`
        The reasons as bits, and the lineages and types that they concern.
    `correlation`, `rmse`
        Of the sample with its fitted mixture, in log2 over markers and evenly expressed genes.
    `unexplained_genes`
        For a poor fit, the genes that are furthest above it.
    `n_genes`
        The genes that the method used.
    `p_value`, `unknown`
        From `permutations=` and `unknown=True`.
    `purity`, `purity_lower`, `purity_upper`
        For tumours, the malignant cells' share of all cells, and its 90% interval.
    `aneuploidy`
        For tumours, the evidence of gained and lost chromosome arms.
    `platform_gap`
        0 where the table was taken for the reference's own platform, and 1 for another.
    `length_power`
        -1 where the values were divided by gene length, 1 where multiplied, else 0.
    `tissue`
        Whose profiles were used.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=2)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> sd.get.fit(bulk)["status"].tolist()
    ['ok', 'ok']
    """
    return _result.load_fit(bulk, key)
