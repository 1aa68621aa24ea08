import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import scdeconv as sd
from scdeconv._signature import assemble


def signature_of(adata, selected=True):
    types = pd.DataFrame({"cell_type": adata.obs["cell_type"].unique()})
    var = adata.var[[]][np.broadcast_to(selected, adata.n_vars)]
    return assemble(np.ones((len(types), len(var))), types, var, scale="linear")


def test_distinct_types_separate_and_shuffled_labels_do_not(cells):
    cells.uns["signature"] = signature_of(cells, np.arange(400) < 200)
    result = sd.tl.separability(cells)
    assert min(result.accuracy, result.ari_hierarchical, result.ari_kmeans) > 0.99
    assert result.n_genes == 200
    assert result.coordinates.columns.tolist() == ["LD1", "LD2", "LD3"]
    assert result.samples["label"].tolist() == cells.obs["cell_type"][result.coordinates.index].tolist()
    assert "NK/T" in repr(result)
    cells.obs["shuffled"] = np.random.default_rng(0).integers(4, size=cells.n_obs)
    result = sd.tl.separability(cells, groupby="shuffled")
    assert result.accuracy < 0.33
    assert max(result.ari_hierarchical, result.ari_kmeans) < 0.02


def test_twin_types_are_confused_with_each_other_only(simulate_cells):
    cells = simulate_cells(n_cells=500, types=("B", "T"))
    cells.obs["cell_type"] = np.where(cells.obs["cell_type"] == "B", "B", np.tile(["T1", "T2"], 500))
    result = sd.tl.separability(cells, signature_of(cells))
    assert len(result.samples) == 600
    assert result.confusion.loc["B", "B"] == 1
    np.testing.assert_allclose(result.confusion.loc[["T1", "T2"], ["T1", "T2"]], 0.5, atol=0.12)
    pd.testing.assert_frame_equal(sd.tl.separability(cells, signature_of(cells)).samples, result.samples)


def test_the_tree_is_on_correlation_and_a_lone_sample_is_not_scored(simulate_cells):
    cells = simulate_cells(n_cells=4)
    cells = cells[(cells.obs["cell_type"] != "B") | ~cells.obs["cell_type"].duplicated()]
    result = sd.tl.separability(cells, signature_of(cells))
    counts = cells.X.toarray().astype(float)
    logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    expected = hierarchy.linkage(np.sqrt(2 * pdist(logs - logs.mean(axis=0), "correlation")), "ward")
    np.testing.assert_allclose(result.linkage, expected, rtol=1e-5)
    assert result.confusion.loc["B"].isna().all()
    assert result.accuracy == 1


def test_bad_input(cells):
    with pytest.raises(sd.InputError, match="build_signature"):
        sd.tl.separability(cells)
    for rows in (cells.obs["cell_type"] == "B", ~cells.obs["cell_type"].duplicated()):
        with pytest.raises(sd.InputError, match="two types or more, with replicates"):
            sd.tl.separability(cells[rows], signature_of(cells))


def test_real_sorted_arrays_separate(shared):
    arrays = anndata.read_h5ad(shared / "data/sorted/gse28490_b_cd4_cd8.h5ad")
    assert sd.tl.separability(arrays, signature_of(arrays), scale="log2").accuracy > 0.9
