import gzip

import anndata
import h5py
import numpy as np
import pytest
from scipy import io, sparse

from scdeconv import InputError, ScdeconvWarning
from scdeconv.io import read_bulk, read_reference, write_h5ad
from scdeconv.tl import build_signature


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


def test_names_that_r_made_unique_are_the_types_too(counts, save):
    def types(*names):
        return list(read_reference(save(counts.set_axis(names, axis=1).to_csv())).obs.get("cell_type", []))

    assert types("B", "T.1", "B.1") == ["B", "T.1", "B"]
    assert types("B", "B.2", "T") == []


def test_a_matrix_file_finds_its_own_features_and_keeps_biotypes(few, tmp_path):
    for prefix, kind in [("GSM1_", "protein_coding"), ("GSM2_", "Peaks")]:
        io.mmwrite(tmp_path / f"{prefix}matrix.mtx", few.X.T)
        (tmp_path / f"{prefix}features.tsv").write_text("".join(f"ID{g}\t{g}\t{kind}\n" for g in few.var_names))
        (tmp_path / f"{prefix}barcodes.tsv").write_text("\n".join(few.obs_names))
    np.testing.assert_array_equal(read_reference(tmp_path / "GSM1_matrix.mtx").to_df(), few.to_df())
    for path, cause in [(tmp_path / "GSM2_matrix.mtx", "only 'Peaks'"), (tmp_path, "path of one")]:
        with pytest.raises(InputError, match=cause):
            read_reference(path)


def write_hdf5(path, contents):
    with h5py.File(path, "w") as file:
        for name, values in contents.items():
            file[name] = np.array(values, dtype="S") if isinstance(values, list) else values
    return path


def test_cell_ranger_h5_and_loom(few, tmp_path):
    genes, cells = few.var_names.tolist(), few.obs_names.tolist()
    kinds = ["Gene Expression"] * 39 + ["Antibody Capture"]
    features = {"id": genes, "name": genes, "feature_type": kinds, "genome": ["x"] * 40, "_all_tag_keys": ["genome"]}
    contents = {name: getattr(few.X, name) for name in ("data", "indices", "indptr")}
    contents |= {"barcodes": cells, "shape": few.shape[::-1]} | {f"features/{k}": v for k, v in features.items()}
    ranger = read_reference(write_hdf5(tmp_path / "a.h5", {f"matrix/{k}": v for k, v in contents.items()}))
    assert ranger.to_df().to_dict() == few.to_df().iloc[:, :39].to_dict()

    contents = {"matrix": few.X.T.toarray(), "row_attrs/Gene": genes, "col_attrs/CellID": cells}
    contents |= {"col_attrs/donor": few.obs["donor"].tolist(), "col_attrs/pca": np.ones((12, 2))}
    loom = read_reference(write_hdf5(tmp_path / "a.loom", contents))
    assert loom.to_df().to_dict() == few.to_df().to_dict()
    assert loom.obs.to_dict() == few.obs[["donor"]].to_dict()


def test_real_cell_ranger_h5_and_loom(shared):
    assert read_reference(shared / "data/files/filtered_feature_bc_matrix.h5").shape == (1107, 507)
    assert read_reference(shared / "data/files/test.loom").shape == (200, 20)


def test_a_refusal_names_the_format(tmp_path):
    write_hdf5(tmp_path / "a.h5seurat", {"assays/RNA/counts": [], "meta.data/type": []})
    write_hdf5(tmp_path / "abundance.h5", {"est_counts": np.ones(3)})
    with h5py.File(tmp_path / "zstd.h5ad", "w") as file:
        file.create_dataset("X", (2, 2), "f4", compression=32999, allow_unknown_filter=True)
    for name, start in {"a.xls": b"\xd0\xcf\x11\xe0", "a.parquet": b"PAR1", "a.qs": b"\x0b\x0e\x0a\x0c"}.items():
        (tmp_path / name).write_bytes(start + bytes(range(256)))
    causes = {"a.h5seurat": "LoadH5Seurat", "abundance.h5": "HDF5 file of 'est_counts'", "zstd.h5ad": "hdf5plugin"}
    for name, cause in (causes | dict.fromkeys(["a.xls", "a.parquet", "a.qs"], "Save it as CSV")).items():
        for read in (read_reference, read_bulk):
            with pytest.raises(InputError, match=cause):
                read(tmp_path / name)


def before_0_7(cells, path):
    labels = cells.obs["cell_type"].cat
    obs = np.array(list(zip(cells.obs_names, labels.codes, strict=True)), [("index", "S9"), ("cell_type", "i1")])
    var = np.array([(name,) for name in cells.var_names], [("index", "S9")])
    return write_hdf5(
        path, {"X": cells.X.toarray(), "obs": obs, "var": var, "uns/cell_type_categories": list(labels.categories)}
    )


def unsigned(cells, path):
    with h5py.File(path, "r+") as file:
        file["X/indptr"] = file.pop("X/indptr")[:].astype(np.uint64)
    return path


def seurat_disk(cells, path):
    with h5py.File(path, "r+") as file:
        file.move("X", "raw_X")
        file.pop("raw", None)
        file.create_group("raw")["X"] = file.pop("raw_X")
        file.create_dataset("raw/var/_index", data=list(cells.var_names), dtype=h5py.string_dtype())
    return path


def lazy(cells, path):
    pytest.importorskip("xarray")
    return anndata.experimental.read_lazy(path)


def table(cells, path):
    cells.to_df().set_axis(cells.obs["cell_type"].tolist()).T.to_csv(path.with_suffix(".csv"))
    return path.with_suffix(".csv")


@pytest.mark.parametrize("form", [before_0_7, unsigned, seurat_disk, lazy, table])
def test_every_form_gives_the_same_signature(form, simulate_cells, tmp_path):
    cells = simulate_cells(n_cells=60, n_genes=300, types=["B", "T"], n_donors=1)
    write_h5ad(cells, tmp_path / "cells.h5ad")
    expected, found = (build_signature(source).to_df() for source in (cells, form(cells, tmp_path / "cells.h5ad")))
    np.testing.assert_allclose(found.loc[expected.index, expected.columns], expected, rtol=1e-5)
