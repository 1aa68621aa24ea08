# ruff: noqa: F811
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from slides import signature, simulate_slide, slide  # noqa: F401

import scdeconv as sd


@pytest.mark.parametrize(
    ("flags", "options"), [("", {}), ("--malignant B --max-types 3", {"malignant": "B", "max_types": 3})]
)
def test_the_command_fits_each_slide_as_python_does(scdeconv, simulate_slide, signature, flags, options):
    slides = {"a": simulate_slide(30, seed=1), "b": simulate_slide(20, seed=2)}
    both = anndata.concat(slides, label="library_id", index_unique="_")
    del both.obsm["truth"]
    sd.io.write_h5ad(both, "slides.h5ad")
    sd.io.write_signature(signature, "signature.h5ad")
    assert scdeconv(f"spots --slide slides.h5ad --reference signature.h5ad --out out {flags}").exit_code == 0

    alone = [sd.get.fractions(sd.tl.deconvolve_spots(s, signature, copy=True, **options)) for s in slides.values()]
    np.testing.assert_allclose(pd.read_csv("out/fractions.csv", index_col=0), np.vstack(alone), atol=1e-5)
    fit = pd.read_csv("out/fit.csv")
    assert fit["x"].tolist() == both.obsm["spatial"][:, 0].tolist()
    assert ("purity" in fit) == bool(options)
    assert Path("out/spots.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out/report.html").read_text(encoding="utf-8").count("data:image/png") == 4
