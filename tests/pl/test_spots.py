# ruff: noqa: F811
import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.colors import to_hex
from slides import signature, simulate_slide, slide  # noqa: F401

import scdeconv as sd


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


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


def test_each_type_has_a_scale_of_its_own_that_slides_share(simulate_slide, signature):
    slide = simulate_slide(present=(1, 1, 1, 0.05))
    slide.obs["slide"] = np.repeat(["a", "b"], 100)
    sd.tl.deconvolve_spots(slide, signature)
    highest = sd.get.fractions(slide).max().iloc[[0, 3]]
    ax = sd.pl.spots(slide, highest.index)
    assert highest.iloc[1] < 0.9 * highest.iloc[0]
    assert [discs.get_clim() for discs in ax.collections] == [(0, top) for top in highest] * 2
    assert [discs.colorbar.ax.get_ylim()[1] for discs in ax.collections] == [*highest] * 2


@pytest.mark.parametrize("n_pictures", [0, 1])
def test_the_flag_of_cellxgene_is_no_picture(slide, signature, n_pictures):
    picture = {"images": {"hires": np.zeros((30, 30, 3))}, "scalefactors": {"tissue_hires_scalef": 0.1}}
    slide.uns["spatial"] = {"is_single": np.True_} | {"section": picture} if n_pictures else {"is_single": True}
    sd.tl.deconvolve_spots(slide, signature)
    assert len(sd.pl.spots(slide).images) == n_pictures
