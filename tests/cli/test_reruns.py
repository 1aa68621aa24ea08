"""A second run into one folder."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import scdeconv as sd

RUN = "run --reference cells.h5ad --bulk counts.tsv --out results"
COMPARE = "compare --result results --samples sheet.csv --groupby arm --out results"


def contents(folder="results"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


@pytest.fixture(autouse=True)
def first(scdeconv, counts, cells):
    """The files of a first run. Beside its input are another table and a sample sheet."""
    sd.pp.pseudobulk(cells, n_samples=3).to_df().T.to_csv("other.csv")
    pd.DataFrame({"sample": counts.columns, "arm": list("aabbb")}).to_csv("sheet.csv", index=False)
    assert scdeconv(RUN).exit_code == 0
    return contents()


@pytest.mark.parametrize("declared", ["fractions.csv", "report.html", "result.h5ad"])
def test_a_rerun_needs_no_force_once_a_declared_output_is_gone(scdeconv, first, declared):
    Path("results", declared).unlink()
    assert scdeconv(f"{RUN} --method nnls").exit_code == 0
    assert contents().keys() == first.keys()
    assert contents()["intervals.csv"] != first["intervals.csv"]


def test_other_samples_replace_the_rest_only_once_the_fractions_are_gone(scdeconv, first):
    Path("results/result.h5ad").unlink()
    assert "--force" in scdeconv(RUN.replace("counts.tsv", "other.csv")).stderr
    assert contents()["fractions.csv"] == first["fractions.csv"]
    Path("results/fractions.csv").unlink()
    assert scdeconv(RUN.replace("counts.tsv", "other.csv")).exit_code == 0
    assert len(pd.read_csv("results/fit.csv")) == 3


def test_an_edited_file_stops_a_rerun_and_force_keeps_it(scdeconv, first):
    for number in (1, 2):
        Path("results/fractions.csv").unlink()
        Path("results/fit.csv").write_text(f"edit {number}")
        assert "fit.csv exists" in scdeconv(RUN).stderr
        assert f"fit.kept{number}.csv" in scdeconv(f"{RUN} --force --quiet").stderr
    assert [contents()[f"fit.kept{number}.csv"] for number in (1, 2)] == [b"edit 1", b"edit 2"]
    assert contents()["fit.csv"] == first["fit.csv"]


def test_force_touches_no_file_of_the_users(scdeconv):
    mine = dict.fromkeys(["notes.txt", "comparison.csv", "fractions_states.csv"], b"mine")
    for name, text in mine.items():
        Path("results", name).write_bytes(text)
    Path("results/fit.csv").unlink()
    Path("results/fit.csv").symlink_to("notes.txt")
    assert scdeconv(f"{RUN} --force").exit_code == 0
    assert mine.items() <= contents().items()


def test_new_results_remove_the_comparison_of_the_old_ones_in_a_moved_folder_too(scdeconv, first):
    assert scdeconv(COMPARE).exit_code == 0
    shutil.move("results", "moved")
    assert "Removed 'comparison.csv'" in scdeconv(f"{RUN.replace('results', 'moved')} --force").stderr
    assert contents("moved").keys() == first.keys()


def test_an_edited_comparison_is_named_and_stays(scdeconv):
    scdeconv(COMPARE)
    Path("results/comparison.csv").write_text("edited")
    assert "Out of date" in scdeconv(f"{RUN} --force --quiet").stderr
    assert contents()["comparison.csv"] == b"edited"
    assert "comparison.html" not in contents()


def test_a_comparison_of_another_folders_results_stays(scdeconv):
    shutil.copytree("results", "other")
    scdeconv(COMPARE.replace("--result results", "--result other"))
    scdeconv(f"{RUN} --force")
    assert "comparison.csv" in contents()


def test_the_earlier_signature_stays_only_while_it_is_the_one_in_use(scdeconv, first):
    shutil.copy("results/signature.h5ad", "copy.h5ad")
    deconvolve = "deconvolve --bulk counts.tsv --out results --force --signature"
    scdeconv(f"{deconvolve} results/signature.h5ad")
    assert contents().keys() == first.keys()
    scdeconv(f"{deconvolve} copy.h5ad")
    assert contents().keys() == first.keys() - {"signature.h5ad"}


def test_a_folder_may_be_named_after_an_options_value(scdeconv):
    for _ in range(2):
        assert scdeconv(f"{RUN.replace('results', 'markers')} --genes markers --force").exit_code == 0


def test_a_damaged_receipt_vouches_for_nothing(scdeconv):
    (receipt,) = Path("results").glob(".*")
    receipt.write_text("[")
    Path("results/fractions.csv").unlink()
    assert "--force" in scdeconv(RUN).stderr
