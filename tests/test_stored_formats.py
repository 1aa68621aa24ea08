"""Signatures and results that each release wrote still open, and work in every call."""

import runpy
import tarfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import scdeconv as sd

FOLDER = Path(__file__).parent / "fixtures"
SIGNATURES = ["cells.h5ad", "tissues.h5ad", "arrays.h5ad", "supplied.h5ad", "calibrated.h5ad", "text.tsv"]
RESULTS = ["cells", "tissues", "arrays", "nu_svr", "calibrated", "unknown", "failed"]
FIT = ["correlation", "rmse", "n_genes", "p_value", "unknown"]

simulated = SimpleNamespace(**runpy.run_path(str(FOLDER / "format1/write.py")))
every_result = pytest.mark.parametrize("name", RESULTS)
every_signature = pytest.mark.parametrize("name", SIGNATURES)
# Whether today's method doubts a fit of a few hundred genes is not at stake here.
pytestmark = pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")


@pytest.fixture(scope="module", params=["format1", "format2"])
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with tarfile.open(FOLDER / request.param / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def result(files):
    """Return a fresh copy of a result by its name."""
    opened = cache(lambda name: anndata.read_h5ad(files / f"result_{name}.h5ad"))
    return lambda name: opened(name).copy()


@pytest.fixture(scope="module")
def genes(result):
    return result("cells").var_names


def ax():
    return Figure().subplots()


def error_of(bulk):
    return sd.tl.evaluate(bulk, "measured").rmse


@every_result
@pytest.mark.parametrize("quantity", ["cells", "rna"])
def test_fractions_and_intervals_come_back_as_written(files, result, name, quantity):
    written = pd.read_csv(files / f"{quantity}_{name}.csv", header=None, index_col=0)
    table = sd.get.fractions(result(name), quantity=quantity, intervals=True)
    assert list(table.columns) == list(zip(*written.iloc[:2].to_numpy(), strict=True))
    assert list(table.index) == list(written.index[2:])
    np.testing.assert_allclose(table, written.iloc[2:].astype(float), atol=1e-6)


@every_result
def test_the_fit_comes_back_as_written(files, result, name):
    written = pd.read_csv(files / f"fit_{name}.csv", index_col=0, dtype={"unexplained_genes": str})
    fit = sd.get.fit(result(name))
    np.testing.assert_allclose(fit[FIT].astype(float), written[FIT], atol=1e-6)
    for column in ("status", "tissue", "unexplained_genes"):
        assert list(fit[column]) == list(written[column].fillna(""))
    assert list(fit["failed"]) == list(written["status"].str.startswith("failed"))
    assert list(fit["poor_fit"]) == list(~written["status"].str.match("ok|failed"))


def test_the_files_hold_a_failed_sample_and_a_poor_fit(result):
    fit = sd.get.fit(result("failed"))
    assert list(fit.index[fit["failed"]]) == ["s0"]
    assert fit["poor_fit"].any()


@every_result
def test_types_sum_into_groups(result, name):
    bulk = result(name)
    summed = sd.get.fractions(bulk, groups={"Lymphocytes": ["T", "B"]}, intervals=True, as_anndata=True)
    fine = sd.get.fractions(bulk)
    np.testing.assert_allclose(summed.to_df()["Lymphocytes"], fine["T"] + fine["B"])
    assert not (summed.layers["lower"] > summed.X + 1e-9).any()
    assert not (summed.layers["upper"] < summed.X - 1e-9).any()


@every_result
def test_the_tools_take_a_result(result, name):
    bulk = result(name)
    assert error_of(bulk) < 0.15
    assert sd.tl.compare(bulk, "arm").set_index("cell_type").loc[["T", "B"], "p_value"].between(0, 1).all()
    parts, fitted = sd.tl.cell_type_expression(bulk), ~sd.get.fit(bulk)["failed"].to_numpy()
    total = np.nansum([parts.layers[layer] for layer in parts.uns["layers"].index], axis=0)
    np.testing.assert_allclose(total[fitted], parts.X[fitted], rtol=1e-3)


@every_result
def test_the_plots_take_a_result(result, name):
    bulk = result(name)
    scores = sd.tl.evaluate(bulk, "measured")
    drawn = [
        sd.pl.fractions(bulk, ax=ax()),
        sd.pl.fractions(bulk, "arm", quantity="rna", ax=ax()),
        sd.pl.fit(bulk, ax=ax()),
        sd.pl.heatmap(bulk, "arm", ax=ax()),
        sd.pl.comparison(sd.tl.compare(bulk, "arm"), palette=bulk, ax=ax()),
        sd.pl.agreement(scores, ax=ax()),
        sd.pl.bland_altman(scores, ax=ax()),
    ]
    if name not in ("arrays", "nu_svr"):
        drawn.append(sd.pl.fractions(bulk, kind="intervals", ax=ax()))
    assert all(each.has_data() for each in drawn)


@pytest.mark.parametrize("name", ["tissues", "failed"])
def test_the_plots_of_panels_take_a_result(result, name):
    bulk = result(name)
    bulk.obs = bulk.obs.assign(donor=list("ppqqrrss"), age=range(8))
    for plot, column in ((sd.pl.by_type, "arm"), (sd.pl.paired, "arm"), (sd.pl.covariate, "age")):
        assert plot(bulk, column, cell_types="T", fig=Figure()).axes[0].has_data()


@every_result
def test_the_report_takes_a_result_that_was_saved_again(result, name, tmp_path):
    sd.io.write_h5ad(result(name), tmp_path / "again.h5ad")
    bulk = anndata.read_h5ad(tmp_path / "again.h5ad")
    sd.report.write(bulk, tmp_path / "report.html")
    assert f">{100 * sd.get.fractions(bulk).loc['s7', 'T']:.1f}" in (tmp_path / "report.html").read_text("utf-8")


@every_result
def test_a_result_can_be_fitted_again(files, result, name):
    bulk = result(name)
    signature = {"tissues": "tissues", "arrays": "arrays"}.get(name, "cells")
    given = None if name == "cells" else files / f"signature_{signature}.h5ad"
    sd.tl.deconvolve(bulk, given, scale="log2" if name == "arrays" else "auto")
    assert error_of(bulk) < 0.15


@pytest.mark.parametrize(("name", "signature"), [("arrays", "arrays"), ("nu_svr", "supplied")])
def test_the_papers_solvers_give_what_they_gave(files, result, name, signature):
    bulk, options = result(name), {"arrays": {"scale": "log2"}, "nu_svr": {"method": "nu_svr"}}[name]
    again = sd.tl.deconvolve(bulk, files / f"signature_{signature}.h5ad", copy=True, **options)
    np.testing.assert_allclose(sd.get.fractions(again), sd.get.fractions(bulk), atol=1e-3)


@every_signature
def test_a_signature_deconvolves_and_calibrates(files, genes, name):
    signature, array = sd.io.read_signature(files / f"signature_{name}"), name == "arrays.h5ad"
    bulk = simulated.simulate_bulk(genes, ["blood"] * 4 + ["lung" if "tissues" in name else "blood"] * 4, array=array)
    options = {"scale": "log2"} if array else {}
    sd.tl.deconvolve(bulk, signature, **options)
    before = error_of(bulk)
    assert before < 0.15
    sd.tl.deconvolve(bulk, sd.tl.calibrate(bulk, "measured", signature, **options), **options)
    assert error_of(bulk) < max(before, 0.04)


@pytest.mark.parametrize("name", [name for name in SIGNATURES if name != "tissues.h5ad"])
def test_a_signature_combines_with_a_new_one(files, genes, name):
    new = sd.tl.build_signature(simulated.simulate_cells(genes), tissue_key=None)
    bulk = simulated.simulate_bulk(genes, ["blood"] * 8)
    sd.tl.deconvolve(bulk, sd.tl.combine([sd.io.read_signature(files / f"signature_{name}"), new]))
    assert error_of(bulk) < 0.15


@every_signature
def test_a_signature_fits_spots(files, genes, name):
    spots, options = simulated.simulate_cells(genes)[:480:4].copy(), {"tissue": "blood"} if "tissues" in name else {}
    spots.obsm["spatial"] = np.indices((12, 10)).reshape(2, -1).T
    sd.tl.deconvolve_spots(spots, files / f"signature_{name}", **options)
    assert (sd.get.fractions(spots).idxmax(axis=1) == spots.obs["cell_type"].astype(str)).mean() > 0.95
    assert sd.pl.spots(spots, ax=ax()).has_data()


@every_result
def test_expression_is_compared_on_a_result(result, name):
    bulk = result(name)
    rest = list(sd.get.fractions(bulk, quantity="rna").columns.drop("CD14+ Mono"))  # eight samples part only two types
    tested = sd.tl.compare_expression(bulk, "arm", groups={"Rest": rest}).set_index(["cell_type", "gene"])
    assert tested["expression"]["CD14+ Mono", "LYZ"] > 5 * np.nan_to_num(tested["expression"]["Rest", "LYZ"])
    assert not (tested["fdr"] < 0.05).any()  # the arms do not differ


@every_signature
def test_a_signature_labels_cells(files, genes, name):
    signature, cells = sd.io.read_signature(files / f"signature_{name}"), simulated.simulate_cells(genes)[:480:4].copy()
    sd.tl.label_cells(cells, signature, key_added="label")
    assert (cells.obs["label"].astype(str) == cells.obs["cell_type"].astype(str)).mean() > 0.95
    assert sd.tl.separability(cells, signature=signature).accuracy > 0.8


@every_signature
def test_a_signature_is_drawn_and_saved_again(files, name, tmp_path):
    signature = sd.io.read_signature(files / f"signature_{name}")
    tissue = "lung" if "tissues" in name else None
    assert sd.pl.signature(signature, tissue=tissue, ax=ax()).has_data()
    assert sd.pl.sources(signature, ax=ax()).has_data()
    sd.io.write_signature(signature, tmp_path / "again.h5ad")
    np.testing.assert_array_equal(sd.io.read_signature(tmp_path / "again.h5ad").X, signature.X)


@pytest.mark.parametrize("files", ["format2"], indirect=True)
@pytest.mark.parametrize("name", ["states", "tumour", "spots"])
def test_states_tumours_and_spots_come_back_as_written(files, result, name, tmp_path):
    stored = result(name)
    for quantity in ("cells", "rna"):
        test_fractions_and_intervals_come_back_as_written(files, result, name, quantity)
    written, fit = pd.read_csv(files / f"fit_{name}.csv", index_col=0).select_dtypes("number"), sd.get.fit(stored)
    numbers = written.columns.difference(["unexplained_genes", "missing_lineages", "missing_markers"])
    np.testing.assert_allclose(fit[numbers].astype(float), written[numbers], atol=1e-6)
    states = sd.get.fractions(stored, level="state", intervals=True)["estimate"]
    np.testing.assert_allclose(states, pd.read_csv(files / f"states_{name}.csv", index_col=0), atol=1e-6)
    sd.report.write(stored, tmp_path / "report.html")
    assert "CD14+ Mono" in (tmp_path / "report.html").read_text("utf-8")
    if name == "spots":
        assert sd.pl.spots(stored, ax=ax()).has_data()
    else:
        assert sd.tl.compare(stored, "arm", level="state")["p_value"].notna().any()
        assert np.nansum(sd.tl.cell_type_expression(stored).layers["T"]) > 0


@pytest.mark.parametrize("files", ["format2"], indirect=True)
@pytest.mark.parametrize("name", ["states", "combined"])
def test_a_signature_keeps_its_states(files, genes, name):
    bulk = sd.tl.deconvolve(simulated.simulate_bulk(genes), files / f"signature_{name}.h5ad", copy=True)
    assert error_of(bulk) < 0.05
    assert sd.get.fractions(bulk, level="state", intervals=True)["upper"][["T a", "T b"]].notna().all(axis=None)


def test_what_a_signature_recorded_is_kept(files, result):
    tissues = sd.io.read_signature(files / "signature_tissues.h5ad").obs
    assert tissues.loc["lung: B", "source"] == "blood"
    assert sd.pl.condition_curve(files / "signature_arrays.h5ad", ax=ax()).has_data()
    legend = sd.pl.fractions(result("cells"), ax=ax()).get_legend()
    assert (17 / 255, 17 / 255, 153 / 255, 1) in [tuple(np.ravel(h.get_facecolor())) for h in legend.legend_handles]
