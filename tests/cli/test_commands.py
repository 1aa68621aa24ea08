import gzip
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import scdeconv as sd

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
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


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


def test_exclude_leaves_columns_out(scdeconv, counts):
    assert scdeconv(f"{RUN} --exclude {counts.columns[0]} --exclude {counts.columns[3]}").exit_code == 0
    assert list(saved().index) == list(counts.columns[[1, 2, 4]])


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
        ("--groupby a --groupby b", "--groupby was given 2 times"),
        ("--groups T", "--groups 'T' is neither a file nor"),
        ("--groups Lymphoid=B,TT", "--groups names 'TT'"),
        ("--cell-size large", "--cell-size 'large' is not a file"),
        ("--cell-size counts.tsv", "--cell-size needs a table of two columns"),
        ("--reference human/blod", "'human/blood'"),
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


@pytest.mark.parametrize(
    "option", ["--bulk", "--samples", "--gene-map", "--gene-length", "--labels", "--genes", "--groups", "--cell-size"]
)
def test_no_input_is_replaced_even_with_force(scdeconv, option):
    Path("results").mkdir()
    Path("results/fit.csv").write_text("mine")
    assert "would change the input" in error_of(scdeconv(f"{RUN} {option} results/fit.csv --force"))
    assert contents() == {"fit.csv": b"mine"}


@pytest.mark.parametrize(("failure", "code"), [(KeyboardInterrupt(), 130), (OSError("No space left"), 1)])
def test_a_failure_while_writing_leaves_the_earlier_results(scdeconv, monkeypatch, failure, code):
    def fail(bulk, path, **options):
        path.write_text("half")
        raise failure

    scdeconv(RUN)
    before = contents()
    monkeypatch.setattr(sd.io, "write_h5ad", fail)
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


@pytest.mark.parametrize("options", ["--method nnls --method robust", "--out=other", "--scale linear --scale log2"])
def test_a_second_value_is_refused_and_not_dropped(scdeconv, options):
    result = scdeconv(f"{RUN} {options}")
    assert result.exit_code == 2
    assert f"{re.split('[ =]', options)[0]} takes one value" in result.stderr


def test_quiet_prints_only_warnings_and_the_report_keeps_the_log(scdeconv, counts):
    assert scdeconv(f"{RUN} --quiet").output == ""
    assert "Read 5 samples" in contents()["report.html"].decode()
    counts.assign(empty=0).to_csv("counts.tsv", sep="\t")
    assert [line[:8] for line in scdeconv(f"{RUN} -q --force").output.splitlines()] == ["Warning:"]


def test_strict_fails_on_a_problem_but_keeps_the_results(scdeconv, counts):
    assert scdeconv(f"{RUN} --strict").exit_code == 0
    counts.assign(empty=0).to_csv("counts.tsv", sep="\t")
    result = scdeconv(f"{RUN} --strict --force")
    assert result.exit_code == 3
    assert "1 of 6 samples" in result.stderr.splitlines()[-1]
    assert len(saved()) == 6


@pytest.mark.parametrize(
    "table",
    [
        None,
        "label,group\nB,Lymphoid\nNK/T,Lymphoid\n",
        "Lymphoid\tB\nLymphoid\tNK/T\n",
        '"";"type";"broad"\r\n"1";"B";"Lymphoid"\r\n"2";"NK/T";"Lymphoid"\r\n"3";"CD14+ Mono";""\r\n',
    ],
)
def test_groups_are_summed_in_the_tables_and_the_report(scdeconv, table):
    Path("groups.csv").write_text(table or "")
    assert scdeconv(f"{RUN} --groups {'groups.csv' if table else 'Lymphoid=B,NK/T'}").exit_code == 0
    fine = sd.get.fractions(anndata.read_h5ad("results/result.h5ad"))
    np.testing.assert_allclose(saved()["Lymphoid"], fine["B"] + fine["NK/T"], atol=1e-6)
    assert set(pd.read_csv("results/intervals.csv")["cell_type"]) == set(saved()) == {"Lymphoid", *fine.columns[2:]}
    assert "Lymphoid" in contents()["report.html"].decode()


def test_a_misspelt_first_row_is_not_taken_for_a_header(scdeconv):
    Path("groups.csv").write_text("BB,Lymphoid\nNK/T,Lymphoid\n")
    assert "'BB'" in error_of(scdeconv(f"{RUN} --groups groups.csv"))


def test_a_file_of_cell_sizes_turns_rna_into_cells(scdeconv, cells):
    sizes = pd.Series([1, 2.5, 4, 0.5], cells.obs["cell_type"].cat.categories)
    sizes[::-1].to_csv("sizes.csv", sep=";", decimal=",", header=["size"])
    assert scdeconv(f"{RUN} --cell-size sizes.csv").exit_code == 0
    expected = saved("results/fractions_rna.csv") / sizes
    np.testing.assert_allclose(saved(), expected.div(expected.sum(axis=1), axis=0)[list(saved())], atol=1e-5)


@pytest.fixture
def broad(cells):
    """The options that make two of the types into states of one."""
    cells.obs["broad"] = cells.obs["cell_type"].astype(str).replace({"B": "Lymphoid", "NK/T": "Lymphoid"})
    sd.io.write_h5ad(cells, "cells.h5ad", overwrite=True)
    return "--groupby broad --state-key cell_type"


def test_level_state_gives_the_tables_and_the_report_for_states(scdeconv, broad):
    assert scdeconv(f"{RUN} {broad} --level state --groups 'Mixed=NK/T,CD14+ Mono'").exit_code == 0
    bulk = anndata.read_h5ad("results/result.h5ad")
    expected = sd.get.fractions(bulk, level="state", groups={"Mixed": ["NK/T", "CD14+ Mono"]}, intervals=True)
    pd.testing.assert_frame_equal(
        saved(), expected["estimate"], check_names=False, check_index_type=False, check_column_type=False
    )
    intervals = pd.read_csv("results/intervals.csv").pivot(index="sample", columns="cell_type")
    np.testing.assert_allclose(intervals["lower"][list(saved())], expected["lower"], equal_nan=False)
    assert f"<small>{100 * expected['lower']['B'].iloc[0]:.1f}" in contents()["report.html"].decode()
    assert "3 cell states" in contents()["report.html"].decode()


def test_groups_of_states_are_checked_before_the_fit(scdeconv, broad, monkeypatch):
    monkeypatch.delattr(sd.tl, "build_signature")
    assert "'Lymphoid'" in error_of(scdeconv(f"{RUN} {broad} --level state --groups All=Lymphoid"))


def test_states_get_a_file_that_a_later_run_without_them_removes(scdeconv, broad):
    assert scdeconv(f"{RUN} {broad}").exit_code == 0
    states = saved("results/fractions_states.csv")
    np.testing.assert_allclose(states["B"] + states["NK/T"], saved()["Lymphoid"], atol=1e-6)
    scdeconv(f"{RUN} --force")
    assert set(contents()) == FILES


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ("--malignant B --malignant NK/T", ["B", "NK/T"]),
        ("--malignant true --cell-types B --cell-types NK/T", ["malignant"]),
    ],
)
def test_malignant_labels_give_the_purity(scdeconv, options, labels):
    assert scdeconv(f"{RUN} {options}").exit_code == 0
    np.testing.assert_allclose(pd.read_csv("results/fit.csv")["purity"], saved()[labels].sum(axis=1), atol=1e-6)


@pytest.mark.parametrize("option", ["kind=normal", "code=11", "'kind=solid=tissue' --normal kind=normal"])
def test_normal_and_platform_reach_the_library(scdeconv, counts, monkeypatch, option):
    sheet = {
        "sample": counts.columns,
        "kind": ["Normal", "normal", "t", "t", "solid=tissue"],
        "code": [11, 11, 1, 1, None],
    }
    pd.DataFrame(sheet).to_csv("sheet.csv", index=False)
    given, deconvolve = {}, sd.tl.deconvolve
    monkeypatch.setattr(
        sd.tl, "deconvolve", lambda *data, **options: given.update(options) or deconvolve(*data, **options)
    )
    assert scdeconv(f"{RUN} --samples sheet.csv --malignant B --platform other --normal {option}").exit_code == 0
    assert given["normal"].tolist() == [True, True, False, False, "solid" in option]
    assert anndata.read_h5ad("results/result.h5ad").uns["fractions"]["platform"] == "other"


@pytest.mark.parametrize(
    ("option", "remedy"), [("arm=c", "has 'a', 'b'"), ("arm", "COLUMN=VALUE"), ("sex=f", "('arm')")]
)
def test_a_wrong_normal_lists_what_there_is(scdeconv, counts, option, remedy):
    pd.DataFrame({"sample": counts.columns, "arm": list("aabbb")}).to_csv("sheet.csv", index=False)
    assert remedy in error_of(scdeconv(f"{RUN} --samples sheet.csv --malignant B --normal {option}"))


def test_several_references_are_all_used(scdeconv, cells, mixtures):
    types = cells.obs["cell_type"]
    first, second = cells[types != "B"].copy(), cells[types != "CD14+ Mono"].copy()
    second.obs = pd.DataFrame({"cluster": second.obs["cell_type"].cat.rename_categories({"NK/T": "killer"})})
    sd.io.write_h5ad(first, "first.h5ad")
    sd.io.write_h5ad(second, "second.h5ad")
    rest = "--groups NK/T=NK/T,killer --bulk counts.tsv"
    both = "--reference first.h5ad --groupby cell_type --reference second.h5ad --groupby cluster"
    assert scdeconv(f"run {both} {rest} --out results").exit_code == 0
    truth = sd.get.fractions(mixtures, key="true_fractions")
    np.testing.assert_allclose(saved()[list(truth)], truth, atol=0.06)

    scdeconv("signature --reference first.h5ad --out one.h5ad")
    scdeconv("signature --reference second.h5ad --groupby cluster --out two.h5ad")
    scdeconv(f"deconvolve --signature one.h5ad --signature two.h5ad {rest} --out saved")
    scdeconv(f"run --reference one.h5ad --reference second.h5ad --groupby cluster {rest} --out mixed")
    for folder in ("saved", "mixed"):
        np.testing.assert_allclose(saved(f"{folder}/fractions.csv"), saved(), atol=1e-5)


def test_an_option_that_a_ready_signature_would_ignore_is_refused(scdeconv):
    scdeconv("signature --reference cells.h5ad --out ready.h5ad")
    assert "--min-cells is for building" in error_of(scdeconv(f"{RUN.replace('cells', 'ready')} --min-cells 5"))


def test_a_run_with_no_reference_is_pointed_to_the_public_ones(scdeconv):
    result = scdeconv("run --bulk counts.tsv --out results")
    assert result.exit_code == 2
    assert "human/blood" in result.stderr
    assert scdeconv("run --help").exit_code == 0


def test_cell_types_narrows_a_ready_signature(scdeconv):
    scdeconv("signature --reference cells.h5ad --out ready.h5ad")
    assert scdeconv(f"{RUN.replace('cells', 'ready')} --cell-types B --cell-types NK/T").exit_code == 0
    assert list(saved()) == ["B", "NK/T"]


@pytest.mark.parametrize("options", ["--groups T=absent", "--cell-size absent.csv", "--cell-types absent"])
def test_a_wrong_label_or_file_is_refused_before_the_signature_is_built(scdeconv, monkeypatch, options):
    monkeypatch.delattr(sd.tl, "build_signature")
    assert "absent" in error_of(scdeconv(f"{RUN} {options}"))


def test_references_lists_names_and_credits(scdeconv):
    names = [line.split()[0] for line in scdeconv("references").stdout.splitlines()[1:]]
    assert names == list(sd.datasets.catalogue().index)
    assert {line.split("/")[0] for line in scdeconv("references Mouse spleen").stdout.splitlines()[1:]} == {"mouse"}
    assert "Wu et al" in scdeconv("references human/breast_cancer").stdout
    assert "fewer words" in error_of(scdeconv("references unicorn"))


def test_download_fills_the_cache_for_a_machine_without_a_network(scdeconv, served, shared, monkeypatch):
    catalogue = sd.datasets.catalogue().loc[["human/pbmc_abis", "human/breast_cancer"]]
    for url in set(" | ".join(catalogue["url"]).split(" | ")):
        (path := served / url.split("/", 3)[3]).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(shared / "published/catalogue" / path.name)
    assert scdeconv(f"references --download {' '.join(catalogue.index)}").exit_code == 0
    monkeypatch.setenv("SCDECONV_OFFLINE", "1")
    assert scdeconv(f"references --download {' '.join(catalogue.index)}").exit_code == 0
    assert "SCDECONV_OFFLINE" in error_of(scdeconv("references --download mouse/spleen"))


def test_download_takes_a_platform_and_refuses_what_it_does_not_know(scdeconv, served):
    (folder := served / "platforms/GPLnnn/GPL570/annot").mkdir(parents=True)
    (folder / "GPL570.annot.gz").write_bytes(gzip.compress(b"!platform_table_end\n"))
    assert scdeconv("references --download GPL570").exit_code == 0
    assert Path("cache/GPL570.annot.gz").exists()
    assert "'human/blood'" in error_of(scdeconv("references --download human/blod"))
    assert "Name what to download" in error_of(scdeconv("references --download"))


def test_a_name_serves_as_the_reference(scdeconv, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("SCDECONV_CACHE", str(tmp_path))
    shutil.copy(shared / "published/catalogue" / sd.datasets.catalogue().loc["human/pbmc_abis", "file"], tmp_path)
    bulk = shared / "panel/bulk/hoek2015.csv.gz"
    assert scdeconv(f"run --reference human/pbmc_abis --bulk {bulk} --out results").exit_code == 0
    expected = sd.get.fractions(anndata.read_h5ad("results/result.h5ad"))
    assert list(expected) == list(sd.datasets.reference("human/pbmc_abis").obs["cell_type"].unique())


def test_a_platforms_name_serves_as_the_gene_map(scdeconv, counts, tmp_path, monkeypatch):
    scdeconv(RUN)
    monkeypatch.setenv("SCDECONV_CACHE", str(tmp_path))
    probes = [f"{1000 + n}_at" for n in range(len(counts))]
    table = pd.DataFrame({"ID": probes, "Gene symbol": counts.index}).to_csv(sep="\t", index=False)
    Path("GPL570.annot.gz").write_bytes(gzip.compress(f"!platform_table_begin\n{table}!platform_table_end\n".encode()))
    counts.set_axis(probes).to_csv("probes.tsv", sep="\t")
    assert scdeconv("run --reference cells.h5ad --bulk probes.tsv --gene-map GPL570 --out mapped").exit_code == 0
    np.testing.assert_allclose(saved("mapped/fractions.csv"), saved(), atol=0.03)


def test_calibration_brings_other_samples_nearer_to_the_measurements(scdeconv, mixtures):
    measured = sd.get.fractions(mixtures, key="true_fractions") * [2, 1, 1, 1]
    measured = measured.div(measured.sum(axis=1), axis=0)
    (100 * measured[:3]).to_csv("flow.csv")
    scdeconv(RUN)
    calibrate = "calibrate --signature results/signature.h5ad --bulk counts.tsv --measured flow.csv --out"
    assert ".h5ad" in error_of(scdeconv(f"{calibrate} calibrated.tsv"))
    assert scdeconv(f"{calibrate} calibrated.h5ad").exit_code == 0
    scdeconv("deconvolve --signature calibrated.h5ad --bulk counts.tsv --out after")
    before, after = (
        (saved(f"{name}/fractions.csv") - measured)[3:].abs().max(axis=None) for name in ("results", "after")
    )
    assert after < before / 2


@pytest.mark.parametrize("reference", ["cells.h5ad", "signature.h5ad", "signature.tsv"])
def test_label_writes_a_table_that_run_takes(scdeconv, simulate_cells, reference):
    new = simulate_cells(seed=2)
    truth = new.obs.pop("cell_type").cat.rename_categories({"B": "Bee"})
    sd.io.write_h5ad(new, "new.h5ad")
    scdeconv(f"signature --reference cells.h5ad --out {reference}")
    assert scdeconv(f"label --cells new.h5ad --reference {reference} --merge Bee=B --out labels.csv").exit_code == 0
    assert (pd.read_csv("labels.csv", index_col="cell")["cell_type"] == truth.astype(str)).mean() > 0.98
    scdeconv("run --reference new.h5ad --labels labels.csv --bulk counts.tsv --out results")
    assert set(saved()) == set(truth)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL"])
def test_a_run_that_is_ended_while_writing_leaves_no_drafts(scdeconv, name):
    program = (
        "import os, signal, scdeconv as sd; from scdeconv.cli import main\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        f"sd.io.write_h5ad = lambda *_: os.kill(os.getpid(), signal.{name})\nmain()"
    )
    ended = subprocess.run([sys.executable, "-c", program, *RUN.split(), "--method", "nnls"], capture_output=True)
    if name == "SIGHUP":
        assert (ended.returncode, list(Path().glob("results/*"))) == (130, [])
    else:
        assert ended.returncode == -signal.SIGKILL
        assert scdeconv(RUN).exit_code == 0
        assert set(contents()) == FILES
        assert not list(Path("results").glob(".*draft*"))


def test_run_loads_no_slow_library(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "scdeconv", *RUN.split()]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert (tmp_path / "results/report.html").exists()
    assert not re.search(r"\| +(scanpy|matplotlib|sklearn|statsmodels|dask\.array|xarray)$", imports, re.MULTILINE)


def test_the_program_reads_a_seurat_object(shared, tmp_path):
    seurat = shared / "data/files/pbmc_small.rda"
    command = ["signature", "--reference", seurat, "--groupby", "groups", "--out", tmp_path / "seurat.h5ad"]
    subprocess.run([sys.executable, "-m", "scdeconv", *command], capture_output=True, check=True)
    assert set(sd.io.read_signature(tmp_path / "seurat.h5ad").obs["cell_type"]) == {"g1", "g2"}


def test_version(scdeconv):
    assert scdeconv("--version").stdout == f"scdeconv {sd.__version__}\n"


def test_a_group_may_be_longer_than_a_files_name_or_start_with_a_tilde(scdeconv):
    names = ["Lymphoid" * 40, "~Myeloid"]
    assert scdeconv(f"{RUN} --groups {names[0]}=B,NK/T --groups '{names[1]}=CD14+ Mono'").exit_code == 0
    assert set(names) <= set(saved())
