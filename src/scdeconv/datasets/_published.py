"""The authors' own matrices. They have no licence, so they are downloaded and never shipped."""

import re

import pandas as pd
from anndata import AnnData

from scdeconv._genes import gene_symbols
from scdeconv._messages import InputError, listed
from scdeconv._signature import NO_TISSUE, Platform, assemble
from scdeconv.datasets._download import fetch
from scdeconv.io._expression import gene_table
from scdeconv.io._table import read_table

_IMMUCC = "wuaipinglab/ImmuCC/4d51c97fb7d31ecdb897d5e2d92d7a45f371dd61"
_REFGES = "holiday01/deconvolution-to-estimate-immune-cell-subsets/422256a129c16c17a58a93b482456e7bb27f7f90"

TISSUES = {
    "blood": "PeripheralBlood",
    "bone marrow": "BoneMarrow",
    "kidney": "Kidney",
    "liver": "Liver",
    "lung": "Lung",
    "mammary gland": "MammaryGland.Pregnancy",
    "muscle": "Muscle",
    "small intestine": "SmallIntestine",
    "spleen": "Spleen",
}
SHA256 = {
    "BoneMarrow.sig.matrix.csv": "4405060d07f44e99445727b5225a4fd877aa24a9bacc234707bf1c2960a2c12e",
    "Kidney.sig.matrix.csv": "e27d222958033936a3ab40ead827cde18fd86825d245b56d782b6e2aa9c63fb8",
    "Liver.sig.matrix.csv": "693677b164cabceb0b33cf990f2c1d1d03d3276ab3566ebeb97826cf53bb727b",
    "Lung.sig.matrix.csv": "648bd02910b62bc157cae5b1b652251b4b81ebbd20868c63e8e564f49c31d7aa",
    "MammaryGland.Pregnancy.sig.matrix.csv": "5d70d28feb56ed01d0f8cbfdef4cafe9ca595a46bce29d2cef017a3ca4448e45",
    "Muscle.sig.matrix.csv": "2cb0db6c595099e077e2b74946367b3c600ec078799b12670bfd83e46b476c07",
    "PeripheralBlood.sig.matrix.csv": "6297ff953a0955f7ebfe42828cc8f2eef53f03d02802ee968d011d4cb929c8e9",
    "Pre.reference.csv": "d3937bf865ac2f75ef5658cf914fc427119e274c110a74faed5cdba662969e62",
    "SignatureMatrix.rnaseq.csv": "eaf33a5ba8792415e3582d7f6c238ecabf8a09e517062c6c41d8b388d5f083b2",
    "SmallIntestine.sig.matrix.csv": "b8dde7a808a0a5b55693c771614d140f813c7f361ac183e112279783abbbf116",
    "Spleen.sig.matrix.csv": "759af6494301a7c728ef82589a040fe6e8600614f9f2968e7a3773c5c9cf3791",
}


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
    """
    spellings = {_letters(name): key for key, file in TISSUES.items() for name in (key, file)}
    if (known := spellings.get(_letters(tissue))) is None:
        raise InputError(f"There is no published matrix for tissue={tissue!r}. Use one of {listed(TISSUES, 9)}.")
    return _signature(
        f"{_IMMUCC}/tissue_immucc/SignatureMatrix/{TISSUES[known]}.sig.matrix.csv",
        tissue=known,
        scale="log2p1",
        platform="umi",
        method="nu_svr",
        citation="Chen et al., Tissue-specific deconvolution of immune cell composition by integrating bulk and "
        "single-cell transcriptomes. Bioinformatics (2020; online 2019)",
    )


def seq_immucc() -> AnnData:
    """Download seq-ImmuCC's signature of ten mouse immune cell types, from sorted RNA-seq (Chen et al. 2018).

    Returns
    -------
    A signature of read counts, by Ensembl ID but for five merged receptor genes, to be solved with `nu_svr`.
    """
    return _signature(
        f"{_IMMUCC}/webserver/SignatureMatrix.rnaseq.csv",
        scale="linear",
        platform="counts",
        method="nu_svr",
        citation="Chen et al., seq-ImmuCC. Frontiers in Immunology 9:1286 (2018). doi:10.3389/fimmu.2018.01286",
    )


def refges() -> AnnData:
    """Download RefGES, a signature of nine human immune cell types from sorted-cell arrays (Chiu et al. 2019).

    Returns
    -------
    A signature of log2 RMA intensities, to be solved with `epsilon_svr`.
    """
    return _signature(
        f"{_REFGES}/Pre.reference.csv",
        scale="log2",
        platform="array",
        method="epsilon_svr",
        citation="Chiu et al., Improved cell composition deconvolution method of bulk gene expression profiles to "
        "quantify subsets of immune cells. BMC Medical Genomics (2019). doi:10.1186/s12920-019-0613-5",
    )


def seq_immucc_genes() -> list[str]:
    """Download seq-ImmuCC's 162 genes.

    Returns
    -------
    Their mouse symbols. A row that has none keeps its published name.
    """
    return gene_symbols(seq_immucc().var).tolist()


def tissue_immucc_genes() -> list[str]:
    """Download the genes of tissue-ImmuCC's nine matrices.

    Returns
    -------
    Every mouse symbol that one of them has, sorted.
    """
    return sorted({gene for tissue in TISSUES for gene in tissue_immucc(tissue).var_names})


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", str(name).lower())


def _signature(
    address: str, *, scale: str, platform: Platform, method: str, citation: str, tissue: str = NO_TISSUE
) -> AnnData:
    file = address.rpartition("/")[2]
    table = read_table(fetch(address, SHA256[file]))
    obs = pd.DataFrame({"cell_type": table.columns.index.tolist(), "tissue": tissue})
    values, var = table.values.T.copy(), gene_table(table.rows)
    return assemble(values, obs, var, scale=scale, platform=platform, method=method, citation=citation, file=file)
