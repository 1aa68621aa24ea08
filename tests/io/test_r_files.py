"""The files in r_files/ are written by scripts/write_r_fixtures.R."""

import gzip
import lzma
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import scdeconv as sd
from scdeconv import InputError
from scdeconv.io import _r_parser, read_bulk, read_reference, read_signature, write_h5ad

FILES = Path(__file__).parent / "r_files"
GENES = ["CD3E", "CD4", "CD8A", "MS4A1", "CD19", "CD14", "LYZ", "NKG7", "GNLY", "TP53", "ACTB", "GAPDH"]
COUNTS = pd.DataFrame((np.arange(72) * 7 % 11).reshape(6, 12), [f"cell{i}" for i in range(1, 7)], GENES)


def assert_holds(adata, expected, layer=None):
    table = adata.to_df(layer).set_axis(adata.var.get("gene_name", adata.var_names), axis=1)
    assert (list(table.index), sorted(table.columns)) == (list(expected.index), sorted(expected.columns))
    np.testing.assert_allclose(table[expected.columns], expected)


@pytest.mark.parametrize("read", [read_reference, read_bulk])
@pytest.mark.parametrize("name", ["seurat4", "seurat5", "seurat5_split", "single_cell", "summarized", "expression_set"])
def test_an_object_gives_its_counts_and_metadata(name, read, tmp_path):
    adata = read(FILES / f"{name}.rds")
    assert_holds(adata, COUNTS)
    assert adata.obs["type"].astype(object).fillna("").tolist() == ["T", "B", "γδ/T", "T", "", "B"]
    assert adata.obs["cluster"].tolist() == list("123456")
    np.testing.assert_array_equal(adata.obs["age"], [30, np.nan, 50, 30, 40, 50])
    if name.startswith("seurat"):
        assert_holds(adata, np.log1p(COUNTS), "data")
        assert adata.obs["ident"].tolist() == list("ababba")
    write_h5ad(adata, tmp_path / "saved.h5ad")
    assert_holds(anndata.read_h5ad(tmp_path / "saved.h5ad"), COUNTS)


def test_layers_with_different_genes_are_joined_as_seurat_joins_them():
    expected = COUNTS.copy()
    expected.iloc[3:, 0] = 0
    assert_holds(read_reference(FILES / "seurat5_merged.rds"), expected)


def test_another_assay_is_chosen_by_name():
    assert_holds(read_reference(FILES / "seurat5.rds", sheet="ADT"), COUNTS.iloc[:, :2] * 100)
    assert_holds(read_bulk(FILES / "summarized.rds", measure="tpm"), COUNTS / 2)
    with pytest.raises(InputError, match=r"sheet=.*'RNA', 'ADT'"):
        read_reference(FILES / "seurat5.rds", sheet="SCT")
    with pytest.raises(InputError, match=r"measure=.*'counts', 'tpm'"):
        read_bulk(FILES / "summarized.rds", measure="fpkm")


@pytest.mark.parametrize("read", [read_reference, read_bulk])
@pytest.mark.parametrize("name", ["counts", "packed", "triplets", "whole", "frame", "tibble", "edger"])
def test_matrices_and_data_frames(name, read):
    assert_holds(read(FILES / "workspace.RData", sheet=name), COUNTS)


def test_row_names_that_r_keeps_as_numbers(ids):
    assert_holds(read_bulk(FILES / "workspace.RData", sheet="entrez"), COUNTS.rename(columns=ids.entrez.astype(str)))


def test_a_matrix_serves_as_a_signature():
    assert_holds(read_signature(FILES / "workspace.RData", sheet="counts"), COUNTS)


def test_a_file_that_was_compressed_again(tmp_path):
    (tmp_path / "GSE1.RDS.gz").write_bytes(gzip.compress((FILES / "seurat5.rds").read_bytes()))
    assert_holds(read_reference(tmp_path / "GSE1.RDS.gz"), COUNTS)


def test_refusals_name_the_cause_and_the_way_out(monkeypatch):
    for name, sheet, cause in [
        ("on_disk.rds", None, r"(?s)outside the object.*saveRDS"),
        ("workspace.RData", "absent", r"sheet=.*'packed'"),
        ("workspace.RData", "nameless", "rownames"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_reference(FILES / name, sheet=sheet)
    for limit in ("MAX_FILE_BYTES", "MAX_UNPACKED_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(_r_parser, limit, 100)
            with pytest.raises(InputError, match=r"(?s)too large.*saveRDS"):
                read_reference(FILES / "seurat5.rds")


def test_a_damaged_file_is_read_or_refused(tmp_path):
    rng, whole, refused = np.random.default_rng(0), lzma.decompress((FILES / "seurat5_split.rds").read_bytes()), 0
    for trial in range(80):
        damaged = bytearray(whole[: rng.integers(len(whole))] if trial % 4 == 0 else whole)
        for at in rng.integers(len(damaged), size=2):
            damaged[at] = rng.integers(256)
        (tmp_path / "damaged.rds").write_bytes(damaged)
        try:
            read_reference(tmp_path / "damaged.rds")
        except InputError:
            refused += 1
    assert 20 <= refused < 80


def test_a_real_experiment_gives_the_signature_of_its_h5ad_copy(shared):
    copy = anndata.read_h5ad(shared / "panel/solid/references/breast_wu_cid4465.h5ad")
    ours = sd.tl.build_signature(shared / "data/files/single_cell_data_2.RData", groupby="celltype_major")
    theirs = sd.tl.build_signature(copy)
    pd.testing.assert_frame_equal(ours.to_df(), theirs.to_df(), check_like=True, check_column_type=False, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("pbmc_small.rda", (80, 230)),
        ("Mousebulkeset.rds", (10, 19033)),
        ("salmon.merged.gene_counts.rds", (6, 63140)),
    ],
)
def test_real_objects(name, shape, shared):
    adata = read_bulk(shared / "data/files" / name)
    assert adata.shape == shape
    if "nCount_RNA" in adata.obs:
        np.testing.assert_array_equal(adata.to_df().sum(axis=1), adata.obs["nCount_RNA"])


@pytest.mark.parametrize("name", ["integer64", "text", "factor", "list", "scaled", "nested", "characters"])
def test_a_sample_is_read_however_r_stores_it(name):
    expected = COUNTS.rename({"cell5": "more.cell5", "cell6": "more.cell6"}) if name == "nested" else COUNTS
    assert_holds(read_bulk(FILES / "frames.rds", sheet=name), expected)


def test_a_word_in_a_sample_is_named_as_in_a_text_file():
    with pytest.raises(InputError, match="'CD3E' has '<5' in column 'cell2'"):
        read_bulk(FILES / "frames.rds", sheet="spoilt")
    assert_holds(read_bulk(FILES / "frames.rds", sheet="spoilt", exclude="cell2"), COUNTS.drop("cell2"))


@pytest.mark.parametrize(
    "sheet",
    [
        "sketched",
        "active_bins",
        "antibodies",
        "converted",
        "two_bins/Spatial.008um",
        "unknown/GEX",
        "two_layers/counts.raw",
    ],
)
def test_of_several_candidates_the_measured_or_named_one_is_read(sheet):
    assert_holds(read_reference(FILES / "candidates.rds", sheet=sheet), COUNTS)


@pytest.mark.parametrize(
    ("sheet", "offered"),
    [(None, "'sketched'"), ("two_bins", "'Spatial.016um'"), ("unknown", "'GEX'"), ("two_layers", "'counts.raw'")],
)
def test_candidates_that_the_format_does_not_rank_are_offered(sheet, offered):
    with pytest.raises(InputError, match=offered) as caught:
        read_reference(FILES / "candidates.rds", sheet=sheet)
    assert "sheet=" in str(caught.value)


def test_a_sheet_or_labels_saved_from_r_are_joined():
    cells = {"path": FILES / "workspace.RData", "sheet": "counts"}
    assert read_bulk(**cells, samples=FILES / "sheet.rds").obs["donor"].tolist() == list("ababba")
    assert read_reference(**cells, labels=FILES / "labels.rds").obs["cell_type"].tolist() == list("ababba")


def test_zstd(tmp_path):
    with pa.output_stream(tmp_path / "cells.rds", compression="zstd") as file:
        file.write(lzma.decompress((FILES / "seurat5.rds").read_bytes()))
    assert_holds(read_reference(tmp_path / "cells.rds"), COUNTS)
