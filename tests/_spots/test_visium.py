"""Space Ranger's folders, the command that reads them, and the maps."""

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from typer.testing import CliRunner

import scdeconv as sd
from scdeconv.cli import app


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "positions",
    ["tissue_positions.csv", "tissue_positions_list.csv", "tissue_positions.parquet", "GSM1_tissue_positions.csv.gz"],
)
def test_each_spot_gets_its_own_position(slide, write_space_ranger, tmp_path, positions):
    write_space_ranger(slide, tmp_path / "lung" / "outs", positions)
    read = sd.io.read_visium(tmp_path / "lung")
    np.testing.assert_array_equal(read.obsm["spatial"], slide.obsm["spatial"])
    np.testing.assert_array_equal(read.to_df(), slide.to_df())
    assert set(read.obs["library_id"]) == {"lung"}
    assert read.uns["spatial"]["lung"]["images"]["lowres"].shape == (70, 130, 3)


def test_raw_counts_keep_only_the_spots_under_tissue(slide, write_space_ranger, tmp_path):
    read = sd.io.read_visium(write_space_ranger(slide, tmp_path, kind="raw", off_tissue=slide.obs_names[:5]))
    assert read.obs_names.tolist() == slide.obs_names[5:].tolist()


def test_folders_that_cannot_be_read_say_why(slide, write_space_ranger, tmp_path):
    bins = write_space_ranger(slide, tmp_path / "binned_outputs" / "square_008um")
    with pytest.raises(sd.InputError, match=r"Visium HD.*square_008um"):
        sd.io.read_visium(tmp_path)
    with pytest.raises(sd.InputError, match="distinct names"):
        sd.io.read_visium([bins, bins])
    positions = bins / "spatial" / "tissue_positions.csv"
    for text, message in (("other,1,0,0,5,5\n", "lacks the spots"), ("a,b\n", "not a table"), ("", "not a table")):
        positions.write_text(text)
        with pytest.raises(sd.InputError, match=message):
            sd.io.read_visium(bins)
    positions.unlink()
    with pytest.raises(sd.InputError, match="has no spatial/tissue_positions"):
        sd.io.read_visium(bins)


def test_the_command_fits_each_folder_as_python_does(simulate_slide, signature, write_space_ranger, tmp_path):
    slides = {"a": simulate_slide(30, seed=1), "b": simulate_slide(20, seed=2)}
    sd.io.write_signature(signature, tmp_path / "signature.h5ad")
    line = ["spots", "--reference", str(tmp_path / "signature.h5ad"), "--out", str(tmp_path / "out")]
    folders = [f"--slide={write_space_ranger(slide, tmp_path / name)}" for name, slide in slides.items()]
    assert CliRunner().invoke(app, line + folders, catch_exceptions=False).exit_code == 0
    expected = np.vstack([sd.get.fractions(sd.tl.deconvolve_spots(s, signature, copy=True)) for s in slides.values()])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out/fractions.csv", index_col=0), expected, atol=1e-5)
    assert pd.read_csv(tmp_path / "out/fit.csv")["x"][:30].tolist() == slides["a"].obsm["spatial"][:, 0].tolist()
    assert (tmp_path / "out/spots.png").read_bytes().startswith(b"\x89PNG")
    assert len(sd.pl.spots(anndata.read_h5ad(tmp_path / "out/result.h5ad")).images) == 2

    assert CliRunner().invoke(app, line + folders).exit_code == 1  # results are not replaced unasked
    again = [*line[:-1], str(tmp_path / "again"), f"--slide={tmp_path / 'out/result.h5ad'}"]
    assert CliRunner().invoke(app, again, catch_exceptions=False).exit_code == 0
    assert (tmp_path / "again/fractions.csv").read_text() == (tmp_path / "out/fractions.csv").read_text()


def test_maps_show_each_spots_own_values(slide, signature):
    slide.X = slide.X.multiply(np.arange(200)[:, None] > 0).tocsr()
    sd.tl.deconvolve_spots(slide, signature)
    found, dominant = sd.get.fractions(slide), sd.get.fit(slide)["dominant_type"]
    palette = dict(zip(found, ["#ff0000", "#00ff00", "#0000ff", "#000000"], strict=True))
    ax = sd.pl.spots(slide, palette=palette)
    (discs,) = ax.collections
    assert [to_hex(color) for color in discs.get_facecolors()[1:]] == [palette[label] for label in dominant[1:]]
    assert to_hex(discs.get_facecolors()[0]) not in palette.values()
    np.testing.assert_allclose(discs.get_offsets() * 190 + 20, slide.obsm["spatial"])
    assert ax.yaxis_inverted()

    for discs, label in zip(sd.pl.spots(slide, ["NK/T", "B"]).collections, ["NK/T", "B"], strict=True):
        np.testing.assert_allclose(discs.get_array().filled(np.nan), found[label])
    wedges = sd.pl.spots(slide, kind="pie").collections[-1]
    assert len(wedges.get_paths()) == np.count_nonzero(found > 0)
    sd.pl.fractions(slide).figure.canvas.draw()


def test_maps_refuse_what_they_cannot_draw(slide, signature):
    sd.tl.deconvolve_spots(slide, signature)
    for options in ({"cell_types": "absent"}, {"library_id": "absent"}, {"spatial_key": "absent"}, {"kind": "absent"}):
        with pytest.raises(sd.InputError, match=f"{next(iter(options))}="):
            sd.pl.spots(slide, **options)
