"""Data as others published them: scanpy's cells, and two papers' matrices, which have no licence to be shipped."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._genes import gene_symbols
from scdeconv._messages import InputError, listed
from scdeconv.datasets._load import reference

TISSUES = ("blood", "bone marrow", "kidney", "liver", "lung", "mammary gland", "muscle", "small intestine", "spleen")


def pbmc() -> AnnData:
    """Return 700 human blood cells x 765 genes, as UMI counts. No network is needed.

    They are the sample of 10x Genomics' 68k PBMCs (Zheng et al. 2017, Nature Communications 8:14049) that scanpy
    ships. That is enough to try scdeconv, and too little for claims about accuracy.
    The counts are in `X`, and the authors' labels in `obs["cell_type"]`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.datasets.pbmc().shape
    (700, 765)
    """
    import scanpy as sc

    cells = sc.datasets.pbmc68k_reduced()
    # scanpy keeps log1p of counts per 10,000, and each cell's total, which together give the counts back.
    counts = np.expm1(cells.raw.X.toarray()) * cells.obs["n_counts"].to_numpy()[:, None] / 1e4
    obs = pd.DataFrame({"cell_type": cells.obs["bulk_labels"]}).rename_axis(None)
    var = pd.DataFrame(index=cells.raw.var_names.tolist())
    return AnnData(sparse.csr_matrix(np.rint(counts), dtype=np.float32), obs=obs, var=var)


def tissue_immucc(tissue: str) -> AnnData:
    """Download tissue-ImmuCC's signature of the immune cells in one mouse tissue (Chen et al. 2019).

    Parameters
    ----------
    tissue
        `"blood"`, `"bone marrow"`, `"kidney"`, `"liver"`, `"lung"`, `"mammary gland"`, `"muscle"`,
        `"small intestine"` or `"spleen"`.

    Returns
    -------
    A signature of log2(1 + 1000 x mean UMIs), to be solved with `nu_svr`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.datasets.catalogue().loc["mouse/tissue_immucc_lung", "file"]
    'Lung.sig.matrix.csv'
    >>> signature = sd.datasets.tissue_immucc("lung")  # doctest: +SKIP
    """
    file_names = {"peripheralblood": "blood", "mammaryglandpregnancy": "mammary gland"}
    spellings = {name.replace(" ", ""): name for name in TISSUES} | file_names
    if (known := spellings.get(re.sub("[^a-z]", "", str(tissue).lower()))) is None:
        raise InputError(f"There is no published matrix for tissue={tissue!r}. Use one of {listed(TISSUES, 9)}.")
    return reference(f"mouse/tissue_immucc_{known}")


def seq_immucc() -> AnnData:
    """Download seq-ImmuCC's signature of ten mouse immune cell types, from sorted RNA-seq (Chen et al. 2018).

    It holds read counts, by Ensembl ID but for five merged receptor genes, to be solved with `nu_svr`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.datasets.catalogue().loc["mouse/seq_immucc", "file"]
    'SignatureMatrix.rnaseq.csv'
    >>> signature = sd.datasets.seq_immucc()  # doctest: +SKIP
    """
    return reference("mouse/seq_immucc")


def refges() -> AnnData:
    """Download RefGES, a signature of nine human immune cell types from sorted-cell arrays (Chiu et al. 2019).

    It holds log2 RMA intensities, to be solved with `epsilon_svr`.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.datasets.catalogue().loc["human/refges", "file"]
    'Pre.reference.csv'
    >>> signature = sd.datasets.refges()  # doctest: +SKIP
    """
    return reference("human/refges")


def seq_immucc_genes() -> list[str]:
    """Download seq-ImmuCC's 162 genes, as mouse symbols. A row that has none keeps its published name.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.datasets.catalogue().loc["mouse/seq_immucc", "licence"]
    'none stated'
    >>> "Cd19" in sd.datasets.seq_immucc_genes()  # doctest: +SKIP
    True
    """
    return gene_symbols(seq_immucc().var).tolist()


def tissue_immucc_genes() -> list[str]:
    """Download tissue-ImmuCC's genes: every mouse symbol that one of its nine matrices has, sorted.

    Examples
    --------
    >>> import scdeconv as sd
    >>> len(sd.datasets.catalogue().filter(like="tissue_immucc", axis=0))
    9
    >>> genes = sd.datasets.tissue_immucc_genes()  # doctest: +SKIP
    """
    return sorted({gene for tissue in TISSUES for gene in tissue_immucc(tissue).var_names})
