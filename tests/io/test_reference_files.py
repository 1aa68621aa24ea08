import gzip

import numpy as np
import pytest
from scipy import io, sparse

from scdeconv import InputError, ScdeconvWarning
from scdeconv.io import read_reference


@pytest.fixture
def few(simulate_cells):
    return simulate_cells(n_cells=3, n_genes=40)


@pytest.mark.parametrize("turn", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"header": False}, {"sep": "\t", "index_label": "barcode"}, {"index_label": False}]
)
def test_a_counts_table_gets_its_labels_by_name(turn, options, few, save):
    path = save((few.to_df().T if turn else few.to_df()).to_csv())
    reference = read_reference(path, labels=save(few.obs["cell_type"][::-1].to_csv(**options), "labels.csv"))
    assert reference.X.format == "csr"
    np.testing.assert_array_equal(reference.X.toarray(), few.X.toarray())
    assert reference.obs["cell_type"].tolist() == few.obs["cell_type"].tolist()


def test_repeated_column_names_are_the_types(few, save):
    reference = read_reference(save(few.to_df().set_axis(few.obs["cell_type"].tolist()).T.to_csv(sep="\t")))
    assert reference.obs["cell_type"].tolist() == few.obs["cell_type"].tolist()
    assert reference.obs_names.is_unique


def test_a_cell_ranger_folder_keeps_gene_expression_only(few, tmp_path):
    with gzip.open(tmp_path / "matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.vstack([few.X.T, np.ones((1, few.n_obs))]))
    features = [f"ID{name}\t{name}\tGene Expression" for name in few.var_names] + ["CD3\tCD3\tAntibody Capture"]
    (tmp_path / "features.tsv").write_text("\n".join(features))
    (tmp_path / "barcodes.tsv").write_text("\n".join(few.obs_names))
    with pytest.warns(ScdeconvWarning, match="no row for 1 of 12"):
        reference = read_reference(tmp_path, labels=few.obs[1:])
    np.testing.assert_array_equal(reference.X.toarray(), few.X.toarray())
    assert list(reference.var_names) == list(few.var_names)
    assert reference.obs["cell_type"].isna().tolist() == [True] + [False] * 11
    assert reference.obs["donor"][1:].tolist() == few.obs["donor"][1:].tolist()
    (tmp_path / "barcodes.tsv").write_text("cell0")
    with pytest.raises(InputError, match="one run"):
        read_reference(tmp_path)


def test_labels_join_an_h5ad(few, tmp_path):
    few.write_h5ad(tmp_path / "cells.h5ad")
    reference = read_reference(tmp_path / "cells.h5ad", labels=few.obs["donor"][::-1].rename("cluster"))
    assert reference.obs["cell_type"].tolist() == few.obs["donor"].tolist()
