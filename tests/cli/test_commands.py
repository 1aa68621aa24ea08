import re
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import scdeconv as sd
from scdeconv.cli import _outputs

pytestmark = pytest.mark.usefixtures("counts")

RUN = "run --reference cells.h5ad --bulk counts.tsv --out results"
FILES = {
    "fractions.csv",
    "fractions_rna.csv",
    "intervals.csv",
    "fit.csv",
    "result.h5ad",
    "signature.h5ad",
    "report.html",
}


def saved(name="results/fractions.csv"):
    return sd.io.read_fractions(name)


def contents(folder="results"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def error_of(result):
    assert result.exit_code == 1
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    return line


def test_run_writes_what_the_library_computes(scdeconv, cells, mixtures):
    assert scdeconv(RUN).exit_code == 0
    assert set(contents()) == FILES
    bulk = sd.io.read_bulk("counts.tsv")
    sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    expected = sd.get.fractions(bulk, intervals=True)
    assert list(saved()) == list(cells.obs["cell_type"].cat.categories)
    assert list(saved().index) == list(mixtures.obs_names)
    np.testing.assert_allclose(saved(), expected["estimate"], atol=1e-6)
    np.testing.assert_allclose(saved(), mixtures.obsm["true_fractions"], atol=0.03)
    np.testing.assert_allclose(saved("results/fractions_rna.csv"), sd.get.fractions(bulk, quantity="rna"), atol=1e-6)
    np.testing.assert_allclose(sd.get.fractions(anndata.read_h5ad("results/result.h5ad")), saved())
    intervals = pd.read_csv("results/intervals.csv").pivot(index="sample", columns="cell_type")
    np.testing.assert_allclose(intervals["upper"][list(saved())], expected["upper"], atol=1e-6)
    assert pd.read_csv("results/fit.csv")["status"].tolist() == ["ok"] * 5


def test_signature_then_deconvolve_equals_run(scdeconv):
    scdeconv(RUN)
    scdeconv("signature --reference cells.h5ad --out signature.h5ad")
    scdeconv("deconvolve --signature signature.h5ad --bulk counts.tsv --out steps")
    assert contents("steps")["fractions.csv"] == contents()["fractions.csv"]


def test_options_reach_the_library(scdeconv, cells, counts):
    cells.to_df().T.to_csv("cells.csv")
    cells.obs.rename(columns={"cell_type": "cluster"}).to_csv("labels.csv")
    np.log2(counts + 1).T.to_csv("logs.csv", sep=";", decimal=",")
    pd.DataFrame({"sample": counts.columns, "arm": list("aabbb")}).to_csv("samples.csv", index=False)
    Path("genes.txt").write_text("\n".join(cells.var_names[:150]) + "\n\n")
    result = scdeconv(
        "run --reference cells.csv --reference-orientation genes_in_rows --labels labels.csv --groupby cluster "
        "--donor-key none --cell-types B --cell-types NK/T --genes genes.txt --bulk logs.csv --scale log2p1 "
        "--orientation samples_in_rows --samples samples.csv --unit umi --method nnls --unknown --n-jobs 1 --out out"
    )
    assert result.exit_code == 0
    bulk = anndata.read_h5ad("out/result.h5ad")
    record = bulk.uns["fractions"]
    assert [record[name] for name in ("method", "scale", "unit")] == ["nnls", "log2p1", "umi"]
    assert record["genes"]["n_reference"] == 150
    assert list(bulk.obs["arm"]) == list("aabbb")
    assert list(saved("out/fractions_rna.csv")) == ["B", "NK/T", "unknown"]


def test_validate_prints_and_saves_the_held_out_error(scdeconv, cells):
    result = scdeconv("validate --reference cells.h5ad --n-samples 12 --seed 3 --out scores")
    expected = sd.tl.cross_validate(cells, n_samples=12, rng=3)
    assert f"RMSE {expected.rmse:.3f}" in result.stdout
    np.testing.assert_allclose(pd.read_csv("scores/by_type.csv")["rmse"], expected.by_type["rmse"], atol=1e-6)


def test_demo_prints_a_small_error_and_leaves_no_files(scdeconv):
    before = set(Path().iterdir())
    output = scdeconv("demo").stdout
    assert float(re.search(r"RMSE (\d\.\d+)", output)[1]) < 0.06
    assert "In-sample" not in output
    assert set(Path().iterdir()) == before


def test_the_demo_saves_inputs_that_run_takes(scdeconv):
    scdeconv("demo --out demo")
    scdeconv("run --reference demo/cells.h5ad --bulk demo/counts.tsv --out results")
    assert ((saved() - saved("demo/truth.csv")) ** 2).mean(axis=None) ** 0.5 < 0.06


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--groupby kind", "Set --groupby to one of"),
        ("--layer counts", "Set --layer to one of"),
        ("--reference-layer counts", "Set --reference-layer to one of"),
        ("--scale log2", "Set --scale 'linear'"),
        ("--reference-scale log2", "Set --reference-scale 'linear'"),
        ("--tissue lung", "Set --tissue to one of"),
        ("--genes marker", "--genes 'marker' is not a file"),
        ("--reference counts.tsv", "--labels"),
        ("--permutations 5", "--permutations is part of --method 'nu_svr'"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_option(scdeconv, options, remedy):
    assert remedy in error_of(scdeconv(f"{RUN} {options}"))
    assert not Path("results").exists()


def test_a_bad_bulk_is_refused_before_the_reference_is_opened(scdeconv, counts):
    (np.log2(counts + 1.5) + np.arange(5)).to_csv("logs.csv")
    assert "--scale 'log2'" in error_of(scdeconv("run --reference absent.h5ad --bulk logs.csv --out results"))


def test_earlier_results_are_replaced_only_with_force(scdeconv):
    scdeconv(RUN)
    before = contents()
    assert "--force" in error_of(scdeconv(f"{RUN} --method nnls"))
    assert contents() == before
    assert scdeconv(f"{RUN} --method nnls --force").exit_code == 0
    assert contents()["fractions.csv"] != before["fractions.csv"]


@pytest.mark.parametrize("option", ["--bulk", "--samples", "--gene-map", "--gene-length", "--labels", "--genes"])
def test_no_input_is_replaced_even_with_force(scdeconv, option):
    Path("results").mkdir()
    Path("results/fit.csv").write_text("mine")
    assert "would change the input" in error_of(scdeconv(f"{RUN} {option} results/fit.csv --force"))
    assert contents() == {"fit.csv": b"mine"}


@pytest.mark.parametrize(("failure", "code"), [(KeyboardInterrupt(), 130), (OSError("No space left"), 1)])
def test_a_failure_while_writing_leaves_the_earlier_results(scdeconv, monkeypatch, failure, code):
    def fail(bulk, path):
        path.write_text("half")
        raise failure

    scdeconv(RUN)
    before = contents()
    monkeypatch.setitem(_outputs.RESULTS, "report.html", fail)
    assert scdeconv(f"{RUN} --method nnls --force").exit_code == code
    assert contents() == before


def test_an_empty_sample_is_a_plain_warning_and_formulas_stay_text(scdeconv, counts):
    counts.assign(**{"=1+1": 0}).to_csv("counts.tsv", sep="\t")
    result = scdeconv(RUN)
    (warning,) = [line for line in result.stderr.splitlines() if "=1+1" in line]
    assert result.exit_code == 0
    assert warning.startswith("Warning: No fractions for '=1+1'")
    assert "fit.csv has" in warning
    assert "fit.csv has" in contents()["report.html"].decode()
    for name in FILES:
        assert not name.endswith(".csv") or b"\n'=1+1," in contents()[name]


def test_a_run_with_no_fitted_sample_fails(scdeconv, counts):
    (0 * counts).to_csv("counts.tsv", sep="\t")
    assert "No sample could be fitted" in error_of(scdeconv(RUN))
    assert not Path("results").exists()


def test_run_loads_no_slow_library(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "scdeconv", *RUN.split()]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert (tmp_path / "results/report.html").exists()
    assert not re.search(r"\| +(scanpy|matplotlib|sklearn)$", imports, re.MULTILINE)


def test_version(scdeconv):
    assert scdeconv("--version").stdout == f"scdeconv {sd.__version__}\n"
