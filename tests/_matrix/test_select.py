import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import scdeconv as sd
from scdeconv._genes._tables import symbols
from scdeconv._matrix import select_matrix


def normalised(counts, total=1e4):
    return sparse.csr_matrix(counts.multiply(total / counts.sum(axis=1)), dtype=np.float32)


def scaled(values):
    values = values.toarray()
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-9)


def assert_counts(adata, counts, slot, **options):
    matrix = select_matrix(adata, **options)
    assert (matrix.slot, matrix.is_counts) == (slot, True)
    np.testing.assert_array_equal(matrix.take().toarray(), counts.toarray())


def test_a_usual_scanpy_object_gives_its_counts_for_all_genes(cells):
    counts = cells.X.copy()
    cells.layers["counts"] = counts
    cells.X = normalised(counts).log1p()
    cells.raw = cells
    cells = cells[:, :100].copy()
    cells.X = scaled(cells.X)
    assert_counts(cells, counts, "raw.X")
    assert select_matrix(cells, recover=False).slot == "raw.X"
    assert_counts(cells, counts[:, :100], "layers['counts']", layer="counts")
    with pytest.raises(sd.InputError, match="scaled or centred"):
        select_matrix(cells, layer="X")


def test_stored_counts_beat_recovered_ones_whatever_the_names(cells):
    counts = cells.X.copy()
    cells.X = normalised(counts).log1p()
    cells.layers["counts"] = normalised(counts)
    cells.layers["mask"] = (counts > 0).astype(np.float32)
    cells.layers["spliced"] = (counts / 2).floor()
    assert_counts(cells, counts, "layers['counts']")
    assert select_matrix(cells).recovered
    assert not select_matrix(cells, recover=False).is_counts
    cells.layers["other"] = counts
    assert_counts(cells, counts, "layers['other']")


@pytest.mark.parametrize("names", [("raw_counts", "decontX"), ("spliced", "unspliced")])
def test_layers_of_counts_that_differ_are_asked_about(cells, names):
    counts, fewer = cells.X.copy(), (cells.X * 0.95).floor()
    cells.X, cells.layers[names[0]], cells.layers[names[1]] = scaled(counts), counts, fewer
    with pytest.raises(sd.InputError, match=f"{names[0]}.*{names[1]}.*layer="):
        select_matrix(cells)
    cells.X = normalised(counts).log1p()
    np.testing.assert_array_equal(select_matrix(cells).take().toarray(), counts.toarray())


def test_raw_counts_come_before_any_other_layer(cells):
    counts = cells.X.copy()
    cells.raw = cells
    cells.X, cells.layers["doubled"] = scaled(counts), 2 * counts
    assert_counts(cells, counts, "raw.X")


def test_counts_are_recovered_in_a_cell_with_no_count_of_one(cells):
    counts = cells.X.copy()
    counts.data[: counts.indptr[1]] += 1
    cells.X = normalised(counts).log1p() / np.float32(np.log(2))
    assert_counts(cells, counts, "X")


def test_values_that_hide_their_counts_leave_rna_content_unknown(cells, log):
    linear = normalised(cells.X.multiply(np.random.default_rng(0).uniform(0.5, 2, cells.n_vars)))
    cells.X = linear.log1p()
    profiles = sd.tl.aggregate_profiles(cells)
    assert profiles.obs["rna_content"].isna().all()
    assert (profiles.uns["platform"], profiles.uns["scale"]) == ("unknown", "log1p")
    assert "RNA per cell is unknown" in log.text
    expected = linear.toarray()[cells.obs["cell_type"] == "B"].mean(axis=0)
    np.testing.assert_allclose(profiles.layers["mean"][0], expected, rtol=1e-4)


def test_shallow_cells_normalised_to_their_median_are_not_taken_for_logs():
    rng = np.random.default_rng(0)
    counts = sparse.csr_matrix(rng.poisson(rng.lognormal(-3, 1.2, 2000) * rng.gamma(4, 0.25, (400, 1))), dtype="f4")
    totals = np.asarray(counts.sum(axis=1))
    assert_counts(anndata.AnnData(counts.multiply(np.median(totals) / totals).tocsr()), counts, "X")


def test_a_rounded_table_is_not_taken_for_counts():
    values = np.random.default_rng(0).lognormal(-2, 2, (12, 2000)).round(2)
    assert not select_matrix(anndata.AnnData(values)).is_counts


def test_log2_values_may_be_negative_or_zero():
    values = np.random.default_rng(0).normal(5, 3, (6, 300)).round(1)
    np.testing.assert_allclose(select_matrix(anndata.AnnData(values), scale="log2").take().toarray(), 2**values)


def test_genes_scaled_without_centring_are_refused(cells):
    logs = normalised(cells.X).log1p().toarray()
    cells.var["std"], cells.uns["log1p"] = logs.std(axis=0), {"base": None}
    cells.X = logs / np.maximum(logs.std(axis=0), 1e-9)
    with pytest.raises(sd.InputError, match=r"unit variance"):
        select_matrix(cells)


def test_missing_matrices_are_named(cells):
    with pytest.raises(sd.InputError, match="no layer 'counts'"):
        select_matrix(cells, layer="counts")
    with pytest.raises(sd.InputError, match="no matrix"):
        select_matrix(anndata.AnnData(obs=cells.obs, var=cells.var))
    with pytest.raises(sd.InputError, match="empty"):
        select_matrix(cells[:0])


def test_scanpys_own_example_gives_its_counts():
    adata = sc.datasets.pbmc68k_reduced()
    counts = np.rint(np.expm1(adata.raw.X.toarray()) * adata.obs["n_counts"].to_numpy()[:, None] / 1e4)
    assert_counts(adata, sparse.csr_matrix(counts), "raw.X", layer="raw")


def test_real_references_give_their_platform_and_counts(shared):
    paths = list(shared.glob("*/references/*.h5ad"))
    assert len(paths) > 10
    for path in paths:
        adata = anndata.read_h5ad(path)
        counts, adata.X = adata.X, normalised(adata.X).log1p()
        matrix = select_matrix(adata)
        assert matrix.platform == ("counts" if "segerstolpe" in path.name else "umi")
        assert (matrix.take() != counts).nnz == 0


def test_genes_whose_kind_is_called_protein_are_no_antibodies():
    genes = symbols("human").to_pylist()[::10][:1500]
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(2, (50, 1500)), dtype="f4")
    cells = anndata.AnnData(counts, var=pd.DataFrame({"Type": ["protein"] * 1400 + ["lncRNA"] * 100}, genes))
    assert select_matrix(cells).shape[1] == 1500
    cells.var["Type"] = ["gene"] * 1400 + ["protein"] * 100
    assert select_matrix(cells).shape[1] == 1400
