"""Each cell type's part of each sample's expression."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._expression.layers import split_samples
from scdeconv._expression.mixtures import Mixtures
from scdeconv._expression.split import LEAST_SHARE
from scdeconv._grouping import Grouping, membership, sum_groups
from scdeconv._measurement import Scale
from scdeconv._reference.groups import encode

#: From here on, about half of what varies in a layer is the type's own.
_LEAST_RELIABILITY = 0.7


def cell_type_expression(
    bulk: AnnData,
    *,
    groupby: str | None = None,
    per_million: bool = False,
    fractions: pd.DataFrame | str | None = None,
    groups: Grouping | None = None,
    key: str = _slots.FRACTIONS,
    layer: str | None = None,
    scale: Scale = "auto",
    n_jobs: int | None = None,
) -> AnnData:
    """Estimate each cell type's expression in each sample.

    The types' mean levels are learnt from the reference and the cohort together, and so are the patterns that many
    genes share. Each gene of each sample is then shared out among the types. So give the whole cohort, with all its
    genes: a sample's answer improves with the others. To find which type's genes differ between groups, use
    :func:`~scdeconv.tl.compare_expression`.

    Parameters
    ----------
    bulk
        Deconvolved samples, or any samples with `fractions`.
    groupby
        An `obs` column. Return each group's mean in place of each sample.
    per_million
        Return each type's own expression, as a sorted sample of it would have it, and NaN where that cannot be told.
        Without this, the layers only account for the bulk's values, and are not to be tested.
    fractions
        Measured fractions, as in :func:`~scdeconv.tl.compare_expression`. The types' profiles are then learnt from
        the samples, which takes at least three samples a type.
    groups
        Labels to sum first, as `{"T": ["CD4 T", "CD8 T"]}` or `{"CD4 T": "T", "CD8 T": "T"}`. The others stay.
        Broad types have more genes of their own.
    key
        The `key_added` of the deconvolution.
    layer, scale
        With `fractions`, where the values are and their scale. By default those of the deconvolution, or else `X`.
    n_jobs
        Threads. By default, every core.

    Returns
    -------
    An AnnData of samples (or groups) x the bulk's genes, on the linear scale. A type is NaN where it was not estimated.

    `X`
        The bulk.
    `layers`
        One for each type. They sum to `X`, unless `per_million`. `uns["layers"]` has their true labels, where a name
        had to be made safe.
    `obsm["supported"]`
        Samples x types: false where the type has under 5% of the RNA.
    `varm["reliability"]`, `varm["supported"]`
        Genes x types: the correlation to expect, across samples, of the type's log expression with the truth; and
        whether that is at least 0.7.
    `varm["share"]`
        Genes x types: the type's mean share of the gene.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=6)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> myeloid = {"Myeloid": ["CD14+ Monocyte", "Dendritic"]}
    >>> expression = sd.tl.cell_type_expression(bulk, groups=myeloid, per_million=True)
    >>> expression.layers["Myeloid"].shape
    (6, 765)
    """
    mixtures = Mixtures.open(bulk, fractions, key, layer, scale)
    members = membership(mixtures.shares.columns, groups, keep_rest=True)
    if groupby is None:
        group_of, obs = np.arange(bulk.n_obs), bulk.obs.copy()
    else:
        group_of, names = encode(_slots.column(bulk, groupby, "groupby").where(mixtures.fitted))
        obs = pd.DataFrame({"n_samples": np.bincount(group_of + 1, minlength=len(names) + 1)[1:]}, index=names)
    total, layers, gene_share, reliability = split_samples(
        mixtures, members, group_of, len(obs), with_noise=not per_million, n_jobs=n_jobs
    )

    names = _slots.safe_names(members.columns)
    shares = sum_groups(mixtures.shares, members).groupby(group_of).mean().reindex(range(len(obs)))
    enough, told = (shares >= LEAST_SHARE).to_numpy(), reliability >= _LEAST_RELIABILITY
    told_or_nan = np.where(told, 1, np.nan).astype(np.float32)
    for k, own in enumerate(layers):
        own[shares.iloc[:, k].isna()] = np.nan
        if per_million:
            for sample, is_enough in zip(own, enough[:, k], strict=True):
                sample *= told_or_nan[k] * (1e6 / np.nansum(sample) if is_enough else np.nan)
    by_gene = {"share": gene_share, "reliability": reliability, "supported": told}
    return AnnData(
        total,
        obs=obs,
        var=bulk.var.copy(),
        layers=dict(zip(names, layers, strict=True)),
        obsm={"supported": pd.DataFrame(enough, obs.index, names)},
        varm={name: pd.DataFrame(table.T, index=bulk.var_names, columns=names) for name, table in by_gene.items()},
        uns={"layers": pd.DataFrame({"cell_type": pd.Categorical(members.columns)}, index=names)},
    )
