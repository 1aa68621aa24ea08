"""How a reference was measured: as cells, nuclei or samples, in UMIs or reads, in replicates or not."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from scdeconv._measurement import MANY_READS, Platform, are_counts, are_means_per_cell, is_array, sums_platform

_FULL_LENGTH_ASSAY = r"smart|ss2|fluidigm|flash.?seq|full.?length|patch.?seq"
_NUCLEAR_ASSAY = r"(?<!mono)(?<!morpho)nucle(?!ic|at|ot)|(?<![a-z])sn([-_ ]?(rna|seq)|uc|$)|dronc|multiome"
_CELL_COUNT_COLUMNS = ("n_cells", "n_obs_aggregated", "psbulk_cells", "psbulk_n_cells", "ncells")

_RIBOSOMAL_PROTEIN = r"^(RP[LS]\d+[AXL]?|RPLP\d|RPSA)$"
_MOST_RIBOSOMAL_PROTEINS = 40  # of about 80. With fewer, they were filtered out, and their share tells nothing.
# Shares of a typical profile's RNA. Ribosomal proteins are 0.1 to 0.3% in nuclei, and over 3% in whole cells' UMIs.
# Reads of whole cells can have as little, but their MALAT1 is under 1%, where that of nuclei is 3 to 12%.
_RIBOSOMAL_IN_NUCLEI, _MALAT1_IN_NUCLEI = 0.015, 0.015

MOST_REPLICATES = 200  # a type with more rows than this is single cells
_FEW_REPLICATES = 30
_DEEP_GENE, _DEEP_ROW = 20, 50_000  # mean counts that few cells reach
# Replicates differ fourfold in up to this share of their expressed genes, and most states of a type in more.
_REPLICATE_NOISE = 0.03
READS_OVER_UMIS = 10  # a cell of full-length reads has at least this many times a typical cell's UMIs


def annotated_reads(obs: pd.DataFrame) -> np.ndarray:
    """Mask the rows whose `assay` reads whole transcripts."""
    return _matches(obs, "assay", _FULL_LENGTH_ASSAY)


def annotated_nuclei(obs: pd.DataFrame) -> np.ndarray:
    """Return 1 for the rows that `suspension_type` or `assay` calls nuclei, -1 for those called cells, else 0."""
    said = np.zeros(len(obs))
    said[_matches(obs, "assay", _NUCLEAR_ASSAY)] = 1
    said[_matches(obs, "suspension_type", "cell")] = -1
    said[_matches(obs, "suspension_type", _NUCLEAR_ASSAY)] = 1
    return said


def annotated_cell_counts(obs: pd.DataFrame) -> np.ndarray | None:
    """Return the number of cells in each row, where the tool that aggregated them has recorded it."""
    for name in obs.columns.intersection(_CELL_COUNT_COLUMNS):
        if ((counts := pd.to_numeric(obs[name], errors="coerce").to_numpy(dtype=float)) >= 1).all():
            return counts.astype(np.int64)
    return None


def _matches(obs: pd.DataFrame, name: str, pattern: str) -> np.ndarray:
    if name not in obs:
        return np.zeros(len(obs), dtype=bool)
    return obs[name].isin([value for value in obs[name].unique() if re.search(pattern, str(value).lower())]).to_numpy()


def look_like_nuclei(linear: np.ndarray, symbols: np.ndarray, platform: str) -> bool:
    """Tell profiles of nuclei, which lack the cytoplasm's transcripts of ribosomal proteins and are rich in MALAT1."""
    names = pc.ascii_upper(pa.array(symbols, pa.string()))
    ribosomal = linear[:, np.asarray(pc.match_substring_regex(names, _RIBOSOMAL_PROTEIN))]
    malat1 = linear[:, np.asarray(pc.equal(names, "MALAT1"))]
    if platform == "array" or ribosomal.any(axis=0).sum() < _MOST_RIBOSOMAL_PROTEINS:
        return False
    totals = np.maximum(linear.sum(axis=1), 1e-300)
    ribosomal_share, malat1_share = (np.median(genes.sum(axis=1) / totals) for genes in (ribosomal, malat1))
    if not malat1.any():  # as where only coding genes were kept
        return bool(platform == "umi" and ribosomal_share < _RIBOSOMAL_IN_NUCLEI / 3)
    return bool(ribosomal_share < _RIBOSOMAL_IN_NUCLEI and malat1_share > _MALAT1_IN_NUCLEI)


def look_like_reads(cells: sparse.csr_matrix) -> np.ndarray:
    """Mask the cells in which most detected genes have many counts, as amplified reads have and UMIs have not."""
    return 2 * (cells >= MANY_READS).getnnz(axis=1) > (cells > 0).getnnz(axis=1)


def look_like_samples(linear: sparse.csr_matrix, whole: bool, rows_a_type: float) -> bool:
    """Tell sorted samples, arrays, sums and means from single cells: they are few to a type, deep, and lack zeros."""
    filled = linear.nnz / max(linear.shape[0] * len(np.unique(linear.indices)), 1)
    deep = linear.sum() >= min(_DEEP_GENE * linear.nnz, _DEEP_ROW * linear.shape[0])
    averaged = not whole and rows_a_type <= _FEW_REPLICATES
    return bool((deep or averaged) and (filled > 0.5 or rows_a_type <= 5))


def look_like_replicates(linear: np.ndarray, members: list[np.ndarray]) -> bool:
    """Tell repeated measurements from means of states: they repeat most types, and agree. `members` lists rows."""
    repeated = [rows for rows in members if len(rows) > 1]
    if len(repeated) < 0.75 * len(members):
        return False
    levels, differing = linear / linear.mean(axis=1, keepdims=True), []
    for rows in repeated:
        first, second = levels[rows[:-1]], levels[rows[1:]]
        high, low = np.maximum(first, second), np.minimum(first, second)
        differing.append(((high > 1) & (high > 4 * low)).sum() / max((high > 1).sum(), 1))
    return bool(np.mean(differing) < _REPLICATE_NOISE)


def samples_platform(linear: np.ndarray, lengths: np.ndarray, *, probes: bool) -> tuple[Platform, bool]:
    """Return what measured samples x genes, and whether they are sums of counts."""
    if probes or is_array(linear):
        return "array", False
    if are_counts(linear):
        return sums_platform(linear, lengths), True
    return "umi" if are_means_per_cell(linear) else "unknown", False


def normalised_count(mean: np.ndarray, variance: np.ndarray) -> float:
    """Return the typical value of one count in normalised cells: in a rare gene it is the variance over the mean."""
    rare = (mean > 0) & (variance > 10 * mean**2)
    return float(np.median(variance[rare] / mean[rare])) if rare.any() else 0.0
