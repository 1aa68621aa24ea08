"""Inputs of any size, resampled from real cells and samples."""

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import sparse_dataset

import scdeconv as sd
from benchmarks.cases import DATA, PANEL, read_bulk, read_cells

PBMC = PANEL / "references/pbmc3k.h5ad"
MOUSE = PANEL / "references/mouse_tabulamuris_leukocytes.h5ad"
BLOOD = PANEL / "bulk/finotello2019.csv.gz"
R_BULK = DATA / "data/files/salmon.merged.gene_counts.rds"
R_CELLS = DATA / "data/files/single_cell_data_2.RData"
ARRAYS = PANEL / "bulk/gse65133.csv.gz"

_N_DONORS = 4
_CELLS_AT_ONCE = 50_000


def _draw(source, n_cells):
    rng = np.random.default_rng(0)
    rows, donors = rng.integers(source.n_obs, size=n_cells), rng.integers(_N_DONORS, size=n_cells)
    obs = source.obs[["cell_type"]].iloc[rows].assign(donor=pd.Categorical(donors.astype(str)))
    return rows, obs.set_axis(np.arange(n_cells).astype(str))


def cells(n_cells, path=PBMC):
    """Draw cells with replacement, and deal them out to a few made-up donors."""
    source = read_cells(path)
    rows, obs = _draw(source, n_cells)
    return AnnData(source.X[rows].astype(np.float32, copy=False), obs, source.var.copy())


def write_cells(n_cells, path):
    """Write what `cells` gives to an uncompressed h5ad, without ever holding it."""
    source = read_cells(PBMC)
    rows, obs = _draw(source, n_cells)
    AnnData(obs=obs, var=source.var.copy()).write_h5ad(path)
    with h5py.File(path, "a") as file:
        group = file.create_group("X")
        group.attrs.update(
            {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (n_cells, source.n_vars)}
        )
        group["indptr"] = indptr = np.append(0, np.cumsum(np.diff(source.X.indptr)[rows], dtype=np.int64))
        arrays = {
            name: group.create_dataset(name, indptr[-1:], kind) for name, kind in (("data", "f4"), ("indices", "i4"))
        }
        for first in range(0, n_cells, _CELLS_AT_ONCE):
            block = source.X[rows[first : first + _CELLS_AT_ONCE]]
            for name, array in arrays.items():
                array[indptr[first] : indptr[first] + block.nnz] = getattr(block, name)
    return path


def read_matrix(path):
    """Read a file's matrix once, in blocks, and keep none of it."""
    with h5py.File(path) as file:
        matrix = sparse_dataset(file["X"])
        for first in range(0, matrix.shape[0], 5000):
            matrix[first : first + 5000]


def samples(n_samples, path=BLOOD):
    """Draw real samples with replacement, each with a little noise of its own."""
    source, rng = read_bulk(path), np.random.default_rng(0)
    values = source.X[rng.integers(source.n_obs, size=n_samples)]
    values *= 1 + 0.2 * rng.random(values.shape, dtype=np.float32)
    design = {"group": np.resize(["a", "b"], n_samples), "donor": (np.arange(n_samples) // 2).astype(str)}
    design |= {"days": rng.integers(1, 3000, n_samples), "died": np.arange(n_samples) % 10 > 0}
    obs = pd.DataFrame(design | {"age": rng.uniform(20, 80, n_samples)}, [f"sample{i}" for i in range(n_samples)])
    return AnnData(values, obs, source.var.copy())


def many_types(n_types):
    """Split the cells of each real type at random, and give each part its own factor for every gene."""
    drawn, rng = cells(200 * n_types), np.random.default_rng(0)
    order = np.argsort(drawn.obs["cell_type"].cat.codes.to_numpy(), kind="stable")
    part = np.argsort(order) * n_types // drawn.n_obs
    factors, counts = rng.lognormal(0, 0.5, (n_types, drawn.n_vars)), drawn.X
    counts.data[:] = np.ceil(counts.data * factors[np.repeat(part, np.diff(counts.indptr)), counts.indices])
    drawn.obs["cell_type"] = pd.Categorical(part.astype(str))
    return sd.tl.build_signature(drawn)


def write_slide(slide, folder):
    """Write a slide as Space Ranger does, with no image."""
    (folder / "spatial").mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / "filtered_feature_bc_matrix.h5", "w") as file:
        genes, counts = slide.var_names.to_numpy(dtype="S"), slide.X
        file["matrix/data"], file["matrix/shape"] = counts.data.astype(np.int32), slide.shape[::-1]
        file["matrix/indices"], file["matrix/indptr"] = counts.indices, counts.indptr
        file["matrix/barcodes"] = slide.obs_names.to_numpy(dtype="S")
        file["matrix/features/id"] = file["matrix/features/name"] = genes
        file["matrix/features/feature_type"] = np.full(len(genes), b"Gene Expression")
    places = np.column_stack([np.ones(slide.n_obs), slide.obsm["spatial"], slide.obsm["spatial"]]).astype(int)
    pd.DataFrame(places, slide.obs_names).to_csv(folder / "spatial/tissue_positions_list.csv", header=False)
    return folder


def abis():
    return sd.io.read_signature(DATA / "data/signatures/abis_rnaseq.csv")


def refges():
    return sd.io.read_signature(DATA / "published/Pre.reference.csv", scale="log2")


def many_arrays(n_probes=54_675, n_arrays=148):
    """Return log2 probes x arrays of the size in Chiu et al., drawn from real sorted-cell arrays, with noise."""
    source, rng = read_cells(DATA / "data/sorted/gse28490_b_cd4_cd8.h5ad"), np.random.default_rng(0)
    drawn = source.X[np.ix_(rng.integers(source.n_obs, size=n_arrays), rng.integers(source.n_vars, size=n_probes))]
    return np.ascontiguousarray(drawn.T + rng.normal(0, 0.2, (n_probes, n_arrays)))


def shared_genes(signature, bulk):
    """Return genes x types and samples x genes over the genes of the same name, for a baseline to start from."""
    genes = signature.var_names.intersection(bulk.var_names)
    return np.ascontiguousarray(signature[:, genes].X.T), np.ascontiguousarray(bulk[:, genes].X)
