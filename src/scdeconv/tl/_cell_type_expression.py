"""Each cell type's part of each sample's expression."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv import _slots
from scdeconv._expression.mixtures import MOST_VALUES, Mixtures
from scdeconv._grouping import Grouping, membership, sum_groups
from scdeconv._measurement import Scale
from scdeconv._messages import InputError
from scdeconv._reference.groups import encode

#: From here on, about half of what varies in a layer is the type's own.
_LEAST_RELIABILITY = 0.7
_SAMPLES_PER_TYPE = 3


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
    fractions, groups, key, layer, scale
        As in :func:`~scdeconv.tl.compare_expression`. With `fractions` the types' profiles are learnt from the samples
        alone, which takes three samples a type. Broad `groups` have more genes of their own.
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
    from scdeconv._expression.split import LEAST_SHARE, split_samples  # loads numba, which is slow to import

    mixtures = Mixtures.open(bulk, fractions, key, layer, scale)
    members = membership(mixtures.shares.columns, groups, keep_rest=True)
    if groupby is None:
        group_of, obs = np.arange(bulk.n_obs), bulk.obs.copy()
    else:
        group_of, names = encode(_slots.column(bulk, groupby, "groupby").where(mixtures.fitted))
        obs = pd.DataFrame({"n_samples": np.bincount(group_of + 1, minlength=len(names) + 1)[1:]}, index=names)
    _check_size(mixtures, members, len(obs))
    in_group = sparse.eye_array(len(obs) + 1, dtype=np.float32, format="csc")[1:, group_of + 1].tocsr()
    layers, gene_share, reliability = split_samples(
        mixtures, members, in_group[:, mixtures.fitted], with_noise=not per_million, n_jobs=n_jobs
    )
    total = mixtures.reader.linear(group_of) if groupby is None else _group_means(mixtures, group_of, len(obs))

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


def _check_size(mixtures: Mixtures, members: pd.DataFrame, n_groups: int) -> None:
    shares = mixtures.shares.fillna(0).to_numpy()[mixtures.fitted] @ members.to_numpy()
    (n_samples, n_types), n_genes = shares.shape, mixtures.bulk.n_vars
    if n_types * n_groups * n_genes > MOST_VALUES:
        raise InputError(
            f"{n_types} types x {n_groups:,} samples x {n_genes:,} genes is past the limit of {MOST_VALUES:,} "
            "values. Set groupby=, or give fewer samples at a time."
        )
    if not n_samples or not n_groups:
        raise InputError("No sample has both fractions and a group. See sd.get.fit(bulk) and groupby=.")
    if not mixtures.alignment and (
        n_samples < _SAMPLES_PER_TYPE * n_types or np.linalg.matrix_rank(shares) < shares.any(axis=0).sum()
    ):
        raise InputError(
            f"With fractions=, the profiles are learnt from the samples, and {n_samples:,} samples cannot tell these "
            f"{n_types} types apart. Give {_SAMPLES_PER_TYPE} samples a type that differ in composition, or sum types "
            "with groups=."
        )


def _group_means(mixtures: Mixtures, group_of: np.ndarray, n_groups: int) -> np.ndarray:
    means = np.full((n_groups, mixtures.bulk.n_vars), np.nan)
    for group in np.unique(group_of[group_of >= 0]):
        means[group] = pd.DataFrame(mixtures.reader.linear(np.flatnonzero(group_of == group))).mean()
    return means
