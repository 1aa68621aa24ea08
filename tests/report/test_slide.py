# ruff: noqa: F811
import anndata
import numpy as np
import pytest
from slides import signature, simulate_slide, slide  # noqa: F401

import scdeconv as sd


def page_of(slide, folder, **options):
    sd.report.write(slide, folder / "report.html", **options)
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_page_has_the_means_the_statuses_and_the_maps(slide, signature, tmp_path):
    slide.obs["in_tissue"] = np.arange(200) >= 50
    sd.tl.deconvolve_spots(slide, signature, malignant="B")
    del slide.obsm["truth"]
    sd.io.write_h5ad(slide, tmp_path / "result.h5ad")
    page = page_of(anndata.read_h5ad(tmp_path / "result.h5ad"), tmp_path)
    means = sd.get.fractions(slide).mean()
    assert all(f"<td>{mean:.1%}" in page for mean in means)
    assert f"purity, which is {means['B']:.0%}" in page
    assert "25.0% failed: it is off the tissue" in page
    assert page.count("data:image/png") == 2


def test_names_stay_text_and_positions_are_not_needed(slide, signature, tmp_path):
    slide.obs["slide"] = np.repeat(["<script>", "b"], 100)
    del slide.obsm["spatial"]
    sd.tl.deconvolve_spots(slide, signature)
    page = page_of(slide, tmp_path, groups={"<b onload=x>": ["B", "NK/T"]})
    assert "&lt;script&gt;" in page
    assert "&lt;b onload=x&gt;" in page
    assert not any(text in page for text in ("<script", "<b onload", "<img"))


def test_tests_are_refused_and_not_left_out_silently(slide, signature, tmp_path):
    sd.tl.deconvolve_spots(slide, signature)
    with pytest.raises(sd.InputError, match=r"sd\.tl\.compare"):
        page_of(slide, tmp_path, groupby="arm")
