"""How well a signature's genes tell apart the types of its own reference."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._genes import GeneMap, collapse, match_genes
from scdeconv._matrix import Matrix, select_matrix
from scdeconv._measurement import Scale
from scdeconv._messages import InputError, listed, logger
from scdeconv._reference.groups import resolve_groups
from scdeconv.datasets import SignatureSource, find_signature
from scdeconv.io import as_reference

_MOST_ROWS, _LEAST_OF_A_TYPE, _MOST_OF_A_TYPE = 2000, 5, 200
_MOST_COMPONENTS, _SHRINKAGE, _FOLDS = 50, 0.1, 10
_RARE = 0.06  # of the rows: up to here, a gene is multiplied more quickly as sparse


@dataclass(frozen=True, eq=False, repr=False)
class Separability:
    """Three views of whether the labels follow the signature's genes.

    Attributes
    ----------
    accuracy
        The share of held-out samples that LDA gives their own label, averaged over the types.
    ari_hierarchical, ari_kmeans
        Each clustering's adjusted Rand index against the labels: 1 is agreement, 0 is chance.
    coordinates
        Samples x `LD1`, `LD2`, ...: at most one axis fewer than there are types.
    samples
        For the same samples, `label`, the held-out LDA's `predicted` label (missing for the only sample of a
        type), and the clusters `hierarchical` and `kmeans`.
    confusion
        For each label in rows, the share of its samples that LDA gave each label.
    linkage
        The tree of the samples, for :func:`scipy.cluster.hierarchy.dendrogram`.
    n_genes
        The number of genes used.
    """

    accuracy: float
    ari_hierarchical: float
    ari_kmeans: float
    coordinates: pd.DataFrame
    samples: pd.DataFrame
    confusion: pd.DataFrame
    linkage: np.ndarray
    n_genes: int

    def __repr__(self) -> str:
        own = pd.Series(np.diag(self.confusion), index=self.confusion.index)
        return (
            f"Separability of {len(own)} types in {len(self.samples):,} samples x {self.n_genes:,} genes\n"
            f"Adjusted Rand index: hierarchical {self.ari_hierarchical:.2f}, k-means {self.ari_kmeans:.2f}\n"
            f"Held-out LDA accuracy: {self.accuracy:.2f}\n{own.round(2).to_string(max_rows=40)}"
        )


def separability(
    adata: AnnData | str | PathLike[str],
    signature: SignatureSource | None = None,
    *,
    groupby: str = "cell_type",
    layer: str | None = None,
    scale: Scale = "auto",
    gene_map: GeneMap | None = None,
    rng: int | np.random.Generator | None = 0,
) -> Separability:
    """Check by LDA and by clustering that a signature's genes separate the types of its reference.

    Samples are scaled to one total and logged. LDA and k-means run on up to 50 principal components, and the
    hierarchical clustering is Ward's, on the correlations of the samples once each gene is centred. The LDA is scored
    on held-out samples, but the genes were chosen with all of them: :func:`~scdeconv.tl.cross_validate` is the
    stricter test. At most 200 samples or cells of a type are drawn, and fewer where there are over 10 types.
    Nothing is written to `adata`.

    Parameters
    ----------
    adata
        The sorted samples or cells, or their path.
    signature
        The signature whose chosen genes are checked. The default is `adata.uns["signature"]`.
    groupby
        The column of `obs` that holds the labels. Labels that the signature lacks are left out, unless it has
        fewer than two of them.
    layer, scale
        How `adata` is read, as for :func:`build_signature`.
    gene_map
        Each probe's gene, where `adata` has probes and the signature has genes.
    rng
        The seed for the draw and for k-means.

    Returns
    -------
    The scores, the confusion table, and the coordinates that :func:`~scdeconv.pl.lda` draws.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> result = sd.tl.separability(cells, sd.tl.build_signature(cells, genes="markers"))
    >>> bool(result.confusion.loc["CD19+ B", "CD19+ B"] > 0.9)
    True
    """
    adata, rng = as_reference(adata), np.random.default_rng(rng)
    genes = find_signature(adata if signature is None else signature)
    rows, labels = _draw_rows(adata, genes, groupby, rng)
    values = _log_expression(select_matrix(adata, layer=layer, scale=scale)[rows], genes, gene_map)
    return _separate(values, labels, adata.obs_names[rows], rng)


def _draw_rows(
    adata: AnnData, signature: AnnData, groupby: str, rng: np.random.Generator
) -> tuple[np.ndarray, pd.Categorical]:
    """Return the rows to use, and their labels."""
    groups = resolve_groups(adata, groupby, tissue_key=None, donor_key=None)
    known = np.isin(groups.types, signature.obs["cell_type"].astype(str).tolist())
    kept = np.flatnonzero(known) if known.sum() > 1 else np.arange(len(known))
    most = np.clip(_MOST_ROWS // len(kept), _LEAST_OF_A_TYPE, _MOST_OF_A_TYPE)
    members = [np.flatnonzero(groups.type_of == code) for code in kept]
    rows = np.sort(np.concatenate([rng.permutation(own)[:most] for own in members]))
    if len(kept) < 2 or len(rows) == len(kept):
        raise InputError(
            f"Separability needs two types or more, with replicates, and obs[{groupby!r}] has {len(rows):,} rows of "
            f"{listed(groups.types[code] for code in kept)}. Give the cells or samples that the signature came from."
        )
    if len(rows) < adata.n_obs:
        logger.info(f"Using {len(rows):,} of {adata.n_obs:,} rows: at most {most} of each of {len(kept)} types.")
    return rows, pd.Categorical.from_codes(groups.type_of[rows], groups.types).remove_unused_categories()


def _log_expression(matrix: Matrix, signature: AnnData, gene_map: GeneMap | None) -> sparse.csr_matrix:
    """Return the rows x the signature's chosen genes."""
    match = match_genes(signature.var, matrix.var, gene_map=gene_map)
    linear = matrix.take()
    totals = np.asarray(linear.sum(axis=1, dtype=np.float64))
    columns = np.flatnonzero(match.bulk >= 0)
    if matrix.is_counts:
        values = linear[:, columns] @ sparse.identity(len(match.names), np.float32, "csr")[match.bulk[columns]]
    else:
        values = collapse(linear[:, columns].toarray(), match.bulk[columns], len(match.names), "max")
    # Cells go to the usual 10,000; deeper samples keep their own depth, where the 1 that is added matters less.
    factors = max(np.median(totals), 1e4) / np.where(totals > 0, totals, 1)
    return sparse.csr_matrix(values).multiply(factors).tocsr().log1p()


def _centred_products(values: sparse.csr_matrix) -> np.ndarray:
    """Return the products of the rows, once each gene is centred."""
    is_rare = values.getnnz(axis=0) < _RARE * values.shape[0]
    common, rare = values[:, ~is_rare].toarray(), values[:, is_rare]
    common -= common.mean(axis=0)
    products = (rare @ rare.T).toarray()
    means = products.mean(axis=0)
    return common @ common.T + products - means - means[:, None] + means.mean()


def _separate(
    values: sparse.csr_matrix, labels: pd.Categorical, names: pd.Index, rng: np.random.Generator
) -> Separability:
    """Cluster and classify logged samples x genes, and compare the results with their labels."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform
    from sklearn.cluster import KMeans
    from sklearn.decomposition import KernelPCA
    from sklearn.metrics import adjusted_rand_score

    codes, types = labels.codes.astype(np.int64), labels.categories
    gram, sums = _centred_products(values), values.sum(axis=1).A1
    # Each row's own mean comes off too, for Pearson's correlation.
    covariance = gram - np.outer(sums - sums.mean(), (sums - sums.mean()) / values.shape[1])
    spread = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
    distances = np.sqrt(np.maximum(2 - 2 * covariance / np.outer(spread, spread), 0))
    linkage = hierarchy.linkage(squareform(distances, checks=False), method="ward")
    if len(np.unique(gram.round(6), axis=0)) < len(types):
        raise InputError(f"On the signature's genes, fewer than {len(types)} samples differ. Choose more genes.")

    # With more components than the replicates can pin down, LDA would separate any labels.
    n_components = max(len(types), min(_MOST_COMPONENTS, (len(codes) - len(types)) // 2))
    solver = "arpack" if len(codes) > 10 * n_components else "dense"
    points = KernelPCA(n_components, kernel="precomputed", eigen_solver=solver, random_state=0).fit_transform(gram)
    k_means = KMeans(len(types), n_init=10, random_state=rng.integers(2**31))
    predicted, axes = _discriminate(points, codes, rng)
    samples = {
        "label": labels,
        "predicted": pd.Categorical.from_codes(predicted, types),
        "hierarchical": hierarchy.fcluster(linkage, len(types), criterion="maxclust") - 1,
        "kmeans": k_means.fit_predict(points),
    }
    given = np.eye(len(types))[codes].T @ (samples["predicted"].codes[:, None] == np.arange(len(types)))
    confusion = pd.DataFrame(given, index=types, columns=types)
    confusion = confusion.div(confusion.sum(axis=1), axis=0)
    coordinates = pd.DataFrame(axes, index=names)
    return Separability(
        accuracy=float(np.nanmean(np.diag(confusion))),
        ari_hierarchical=float(adjusted_rand_score(codes, samples["hierarchical"])),
        ari_kmeans=float(adjusted_rand_score(codes, samples["kmeans"])),
        coordinates=coordinates.rename(columns=lambda axis: f"LD{axis + 1}"),
        samples=pd.DataFrame(samples, index=coordinates.index),
        confusion=confusion,
        linkage=linkage,
        n_genes=values.shape[1],
    )


def _discriminate(points: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return LDA's label for each tenth of each type given the rest (-1 for a type's only sample), and its axes."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    def fit(rows: np.ndarray) -> LinearDiscriminantAnalysis:
        # Each sample twice, a hair apart, since a type with one sample or with equal ones has no covariance.
        twice = np.vstack([points[rows], points[rows] + rng.normal(0, 1e-4 * points.std(), points[rows].shape)])
        model = LinearDiscriminantAnalysis("eigen", _SHRINKAGE, priors=np.full(len(sizes), 1 / len(sizes)))
        return model.fit(twice, np.tile(codes[rows], 2))

    points, sizes = points.astype(np.float64), np.bincount(codes)
    folds = np.where(sizes[codes] > 1, np.argsort(np.argsort(codes, kind="stable")) % _FOLDS, -1)
    predicted = np.full(len(codes), -1)
    for fold in np.unique(folds[folds >= 0]):
        predicted[folds == fold] = fit(folds != fold).predict(points[folds == fold])
    return predicted, fit(np.arange(len(codes))).transform(points)
