import numpy as np
import pytest

from scdeconv import InputError, datasets
from scdeconv.datasets import _published

MATRIX = b'"","B cell","T cell"\n"Cd19",9.5,0\n"Cd3e",0,8.25\n'


@pytest.fixture
def lung(publish):
    return publish("Lung.sig.matrix.csv", lambda path: path.write_bytes(MATRIX))


def test_a_matrix_is_downloaded_once(lung):
    signature = datasets.tissue_immucc("Lung")
    assert signature.X.tolist() == [[9.5, 0], [0, 8.25]]
    assert (signature.uns["scale"], signature.uns["method"]) == ("log2p1", "nu_svr")
    assert signature.obs["tissue"].tolist() == ["lung", "lung"]
    lung.unlink()
    np.testing.assert_array_equal(datasets.tissue_immucc("lung").X, signature.X)


def test_a_changed_file_is_refused_and_not_cached(lung, tmp_path):
    lung.write_bytes(MATRIX + b'"Cd4",1,1\n')
    with pytest.raises(InputError, match="not the published file"):
        datasets.tissue_immucc("lung")
    assert not list((tmp_path / "cache").iterdir())


def test_a_failed_download_names_the_address_and_the_cache(served, tmp_path):
    with pytest.raises(InputError, match=rf"http://.*/Pre\.reference\.csv.*{tmp_path.name}.cache"):
        datasets.refges()


def test_an_unknown_tissue_lists_the_known(served):
    with pytest.raises(InputError, match="'spleen'"):
        datasets.tissue_immucc("brain")


def test_the_published_files_have_the_recorded_hashes_and_shapes(cached):
    refges = datasets.refges()
    assert refges.shape == (9, 12366)
    assert [refges.uns[key] for key in ("platform", "scale", "method")] == ["array", "log2", "epsilon_svr"]
    assert datasets.seq_immucc().shape == (10, 162)
    genes = datasets.seq_immucc_genes()
    assert (len(genes), genes[1]) == (162, "Cd19")
    assert all(136 <= datasets.tissue_immucc(tissue).n_vars <= 156 for tissue in _published.TISSUES)
    assert len(set(datasets.tissue_immucc_genes()) & set(genes)) > 140


def test_the_offline_cells_are_scanpys_own_counts():
    import scanpy as sc

    cells, logged = datasets.pbmc(), sc.datasets.pbmc68k_reduced()
    assert cells.obs["cell_type"].nunique() == 10
    assert (cells.X.data % 1 == 0).all()
    again = np.log1p(cells.X.toarray() / logged.obs["n_counts"].to_numpy()[:, None] * 1e4)
    np.testing.assert_allclose(again, logged.raw.X.toarray(), atol=1e-3)
