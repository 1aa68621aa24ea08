"""How a reference was measured, where its annotation or its values show it."""

import re

import numpy as np
import pandas as pd

_NUCLEAR_ASSAY = re.compile(r"nucle(us|i|ar)|\bsn[-_ ]?(rna|seq)|snuc|dronc|multiome", re.IGNORECASE)
_RIBOSOMAL_PROTEIN = r"RP[LS]\d+[AXL]?|RPLP\d|RPSA"
_MOST_RIBOSOMAL_PROTEINS = 40  # of about 80. With fewer, they were filtered out, and their share tells nothing.
# Shares of a typical profile's RNA. Ribosomal proteins are 0.1 to 0.3% in nuclei, and over 3% in whole cells' UMIs.
# Reads of whole cells can have as little, but their MALAT1 is under 1%, where that of nuclei is 3 to 12%.
_RIBOSOMAL_IN_NUCLEI, _MALAT1_IN_NUCLEI = 0.015, 0.015


def annotated_nuclei(obs: pd.DataFrame) -> np.ndarray:
    """Return 1 for the rows that `suspension_type` or `assay` calls nuclei, 0 for those called cells, else NaN."""
    said = np.full(len(obs), np.nan)
    if "assay" in obs:
        said[matches(obs["assay"], _NUCLEAR_ASSAY)] = 1
    if "suspension_type" in obs:
        said[matches(obs["suspension_type"], re.compile("cell", re.IGNORECASE))] = 0
        said[matches(obs["suspension_type"], _NUCLEAR_ASSAY)] = 1
    return said


def matches(column: pd.Series, pattern: re.Pattern) -> np.ndarray:
    """Mask the rows whose value has the pattern."""
    return column.isin([value for value in column.unique() if pattern.search(str(value))]).to_numpy()


def look_like_nuclei(linear: np.ndarray, symbols: np.ndarray, platform: str) -> bool:
    """Tell profiles of nuclei, which lack the cytoplasm's transcripts of ribosomal proteins and are rich in MALAT1."""
    names = pd.Index(symbols, dtype="string[pyarrow]").str.upper()
    ribosomal, malat1 = (linear[:, names.str.fullmatch(form)] for form in (_RIBOSOMAL_PROTEIN, "MALAT1"))
    if platform == "array" or ribosomal.any(axis=0).sum() < _MOST_RIBOSOMAL_PROTEINS:
        return False
    totals = np.maximum(linear.sum(axis=1), 1e-300)
    ribosomal_share, malat1_share = (np.median(genes.sum(axis=1) / totals) for genes in (ribosomal, malat1))
    if not malat1.any():  # as where only coding genes were kept
        return bool(platform == "umi" and ribosomal_share < _RIBOSOMAL_IN_NUCLEI / 3)
    return bool(ribosomal_share < _RIBOSOMAL_IN_NUCLEI and malat1_share > _MALAT1_IN_NUCLEI)
