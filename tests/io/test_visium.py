"""Slides in the forms that people have them in."""

import gzip
import io
import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from PIL import Image
from scipy import sparse
from scipy.io import mmwrite

from scdeconv import InputError, ScdeconvWarning
from scdeconv.io import read_bulk, read_reference, read_visium, write_h5ad

COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]
R_SLIDES = Path(__file__).parent / "r_files/slides.rds"


def make_slide(seed=0, barcode="AAAC{}-1"):
    rng = np.random.default_rng(seed)
    slide = AnnData(sparse.csr_matrix(rng.poisson(2, (8, 3)), dtype=np.float32))
    slide.obs_names, slide.var_names = [barcode.format(i + 1) for i in range(8)], ["CD3E", "CD19", "LYZ"]
    slide.obsm["spatial"] = rng.integers(1000, size=(8, 2)).astype(float)
    return slide


def in_memory(write):
    write(file := io.BytesIO())
    return file.getvalue()


def matrix_files(slide, folder=""):
    return {
        f"{folder}matrix.mtx": in_memory(lambda file: mmwrite(file, slide.X.T.astype(int))),
        f"{folder}barcodes.tsv": "\n".join(slide.obs_names),
        f"{folder}features.tsv": "".join(f"ID{gene}\t{gene}\tGene Expression\n" for gene in slide.var_names),
    }


def h5_file(slide):
    """In the layout of Cell Ranger 2. The later one is among the references' tests."""
    contents = {name: getattr(slide.X, name) for name in ("data", "indices", "indptr")} | {"shape": slide.shape[::-1]}
    names = {"barcodes": slide.obs_names, "genes": slide.var_names, "gene_names": slide.var_names}

    def write(stream):
        with h5py.File(stream, "w") as file:
            file.create_group("GRCh38").update(contents | {k: np.array(list(v), "S") for k, v in names.items()})

    return in_memory(write)


def spatial_files(slide, folder="spatial/", positions="tissue_positions.csv", n_off=0):
    """Space Ranger lists every position, in an order of its own."""
    spots = enumerate(zip(slide.obs_names, slide.obsm["spatial"], strict=True))
    rows = [(name, int(i >= n_off), 0, i, y, x) for i, (name, (x, y)) in spots]
    table = pd.DataFrame([("glass", 0, 77, 127, 1, 1), *reversed(rows)], columns=COLUMNS)
    text = table.to_csv(index=False, header="list" not in positions)
    return {
        folder + positions: table.to_parquet() if "parquet" in positions else text,
        folder + "scalefactors_json.json": json.dumps({"tissue_lowres_scalef": 0.5}),
        folder + "tissue_lowres_image.png": in_memory(lambda file: Image.new("RGB", (13, 7)).save(file, "png")),
    }


def write(folder, files, *, packed=False):
    for name, content in files.items():
        path, content = folder / name, content.encode() if isinstance(content, str) else content
        path.parent.mkdir(parents=True, exist_ok=True)
        Path(f"{path}{'.gz' * packed}").write_bytes(gzip.compress(content) if packed else content)
    return folder


def run(slide, **options):
    return matrix_files(slide, "filtered_feature_bc_matrix/") | spatial_files(slide, **options)


def assert_holds(found, slide, name):
    own = found[found.obs["library_id"] == name]
    np.testing.assert_array_equal(own.obsm["spatial"], slide.obsm["spatial"])
    np.testing.assert_array_equal(own.X.toarray(), slide.X.toarray())
    assert found.uns["spatial"][name]["images"]["lowres"].shape == (7, 13, 3)
    assert found.uns["spatial"][name]["scalefactors"] == {"tissue_lowres_scalef": 0.5}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("positions", ["tissue_positions.csv", "tissue_positions_list.csv", "tissue_positions.parquet"])
def test_each_spot_gets_its_own_position(positions, packed, tmp_path):
    write(tmp_path / "lung/outs", run(make_slide(), positions=positions), packed=packed)
    assert_holds(read_visium(tmp_path / "lung"), make_slide(), "lung")


def test_raw_counts_keep_only_the_spots_under_tissue(tmp_path):
    slide = make_slide()
    write(tmp_path, {"raw_feature_bc_matrix.h5": h5_file(slide)} | spatial_files(slide, n_off=5))
    assert read_visium(tmp_path).obs_names.tolist() == slide.obs_names[5:].tolist()


def test_geos_loose_files_are_sorted_into_slides(tmp_path):
    slides = {name: make_slide(seed) for seed, name in enumerate(["A", "A_2", "GSM3_left"])}
    for name, slide in slides.items():
        counts = (
            matrix_files(slide, f"{name}_")
            if "A" in name
            else {f"{name}_filtered_feature_bc_matrix.h5": h5_file(slide)}
        )
        files = counts | spatial_files(slide, f"{name}_", "tissue_positions_list.csv")
        write(tmp_path / "series", files, packed=True)
        assert_holds(read_visium(write(tmp_path / name, files, packed=True)), slide, name)
    write(tmp_path / "series", matrix_files(make_slide(), "GSM4_cells_"))
    with pytest.warns(ScdeconvWarning, match="no positions for 'GSM4_cells_matrix.mtx'"):
        found = read_visium(tmp_path / "series")
    for name, slide in slides.items():
        assert_holds(found, slide, name)


def test_visium_hd_shares_its_pictures_among_bins_and_cells(tmp_path):
    bins, cells = make_slide(0), make_slide(1, "cellid_{:09}-1")
    square = np.array([[-2, -2], [2, -2], [2, 2], [-2, 2], [-2, -2]])
    outlines = [
        {"geometry": {"type": "Polygon", "coordinates": [(square + centre).tolist()]}, "properties": {"cell_id": i + 1}}
        for i, centre in enumerate(cells.obsm["spatial"])
    ]
    files, outs = run(bins), tmp_path / "colon/outs"
    write(outs, {"spatial/tissue_lowres_image.png": files.pop("spatial/tissue_lowres_image.png")})
    write(outs / "binned_outputs/square_008um", files)
    assert_holds(read_visium(outs), bins, "colon")
    segmented = {
        "filtered_feature_cell_matrix.h5": h5_file(cells),
        "cell_segmentations.geojson": json.dumps({"features": outlines[::-1]}),
        "graphclust_annotated_cell_segmentations.geojson": "{}",
        "spatial/scalefactors_json.json": files["spatial/scalefactors_json.json"],
    }
    assert_holds(read_visium(write(outs / "segmented_outputs", segmented)), cells, "colon")
    with pytest.raises(InputError, match=r"Visium HD.*square_008um.*segmented_outputs"):
        read_visium(outs)


def test_cellxgenes_files_join_runs_of_space_ranger(tmp_path):
    saved = read_visium(write(tmp_path / "first", run(make_slide(0))))
    del saved.obs["library_id"]
    saved.obs["in_tissue"], saved.uns["spatial"]["is_single"] = [0, 0, *[1] * 6], True
    write_h5ad(saved, tmp_path / "heart.h5ad")
    assert_holds(read_visium(tmp_path / "heart.h5ad"), make_slide(0)[2:], "first")
    found = read_visium([tmp_path / "heart.h5ad", write(tmp_path / "lung", run(make_slide(1)))])
    assert_holds(found, make_slide(0)[2:], "heart")
    assert_holds(found, make_slide(1), "lung")
    assert_holds(read_visium({"mine": tmp_path / "lung"}), make_slide(1), "mine")


@pytest.mark.parametrize("read", [read_visium, read_bulk, read_reference])
@pytest.mark.parametrize("name", ["visium1", "visium2", "imaged", "spatial_experiment"])
def test_slides_from_r_keep_their_positions_names_and_pictures(name, read, tmp_path):
    found = read(R_SLIDES, sheet=name)
    np.testing.assert_array_equal(found.X.toarray().ravel(), np.arange(72) * 7 % 11)
    np.testing.assert_array_equal(found.obsm["spatial"], [[10 * i, i] for i in range(1, 7)])
    assert found.obs["library_id"].tolist() == list("aaabbb")
    for slide in "ab" * (name != "imaged"):
        assert np.argwhere(found.uns["spatial"][slide]["images"]["lowres"] == 255).tolist() == [[0, 2, 0]]
        assert found.uns["spatial"][slide]["scalefactors"] == {"tissue_lowres_scalef": 0.05}
    write_h5ad(found, tmp_path / "saved.h5ad")


def test_what_cannot_be_read_says_why(tmp_path):
    write(tmp_path, run(make_slide()))
    with pytest.raises(InputError, match="distinct names"):
        read_visium([tmp_path, tmp_path])
    with pytest.raises(InputError, match="no positions"):
        read_visium(R_SLIDES.with_name("seurat5.rds"))
    positions = tmp_path / "spatial/tissue_positions.csv"
    for text, cause in [("other,1,0,0,5,5\n", "lacks the spots"), ("a,b\n", "not as Space Ranger"), ("", "csv")]:
        positions.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_visium(tmp_path)
    positions.unlink()
    with pytest.raises(InputError, match="has no spatial/tissue_positions"):
        read_visium(tmp_path)


def test_an_objects_pictures_can_be_left_out():
    found = read_visium(R_SLIDES, sheet="visium1", images=False)
    assert found.uns["spatial"]["a"] == {"images": {}, "scalefactors": {"tissue_lowres_scalef": 0.05}}
