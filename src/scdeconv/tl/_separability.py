"""How well a signature's genes tell apart the types of its own reference."""

from os import PathLike

import numpy as np
from anndata import AnnData

from scdeconv._genes import GeneMap
from scdeconv._measurement import Scale
from scdeconv._validation.separation import Separability, draw_rows, log_expression, separate
from scdeconv.datasets import SignatureSource, find_signature
from scdeconv.io import as_reference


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
    rows, labels = draw_rows(adata, genes, groupby, rng)
    return separate(log_expression(adata, genes, rows, layer, scale, gene_map), labels, adata.obs_names[rows], rng)
