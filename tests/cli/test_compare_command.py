from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import scdeconv as sd

COMPARE = "compare --result results --samples sheet.csv --out results"
NUMBERS = ["log2_fold_change", "p_value", "fdr"]


@pytest.fixture(scope="module")
def trial(simulate_cells):
    """Thirty donors, seen twice. The treated have three times the B cells, and four times GENE0, a marker of those."""
    cells, rng = simulate_cells(), np.random.default_rng(0)
    arms, shares = np.repeat(["placebo", "treated"], 30), rng.lognormal(0, 0.4, (60, 4))
    shares[arms == "treated", 0] *= 3
    table = pd.DataFrame(shares / shares.sum(axis=1, keepdims=True), columns=cells.obs["cell_type"].cat.categories)
    bulk = sd.pp.pseudobulk(cells, proportions=table)
    bulk.X[arms == "treated", 0] *= 4
    bulk.obs = bulk.obs[[]]
    sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    return bulk, pd.DataFrame({"arm": arms, "visit": ["v1", "v2"] * 30, "who": np.arange(60) // 2}, bulk.obs_names)


@pytest.fixture
def bulk(trial, scdeconv):
    """The saved result, with the sheet that is written beside it."""
    sd.io.write_h5ad(trial[0], "results/result.h5ad")
    trial[1].to_csv("sheet.csv", index_label="sample")
    saved = anndata.read_h5ad("results/result.h5ad")
    saved.obs = trial[1].copy()
    return saved


def test_the_table_is_the_librarys(scdeconv, bulk):
    result = scdeconv(f"{COMPARE} --groupby arm --reference treated")
    expected, written = sd.tl.compare(bulk, "arm", reference="treated"), pd.read_csv("results/comparison.csv")
    np.testing.assert_allclose(written[NUMBERS], expected[NUMBERS], rtol=1e-5)
    assert written.set_index("cell_type").loc["B", "log2_fold_change"] == pytest.approx(-np.log2(3), abs=0.4)
    assert result.stdout.splitlines()[1].split()[:4] == ["arm", "placebo", "treated", "B"]
    assert "placebo against treated" in Path("results/comparison.html").read_text("utf-8")


def test_a_formula_with_donors_and_groups(scdeconv, bulk):
    options = "--donor-key who --reference arm=treated --reference visit=v2 --groups Lymphoid=B,NK/T --quantity rna"
    assert scdeconv(f"{COMPARE} --formula '~ arm * visit' {options}").exit_code == 0
    design = {"donor_key": "who", "reference": {"arm": "treated", "visit": "v2"}, "groups": {"Lymphoid": ["B", "NK/T"]}}
    expected = sd.tl.compare(bulk, formula="~ arm * visit", quantity="rna", **design)
    np.testing.assert_allclose(pd.read_csv("results/comparison.csv")[NUMBERS], expected[NUMBERS], rtol=1e-5)


def test_expression_finds_the_changed_gene_in_its_type(scdeconv, bulk):
    assert scdeconv(f"{COMPARE} --groupby arm --expression").exit_code == 0
    best = pd.read_csv("results/expression.csv").iloc[0]
    assert (best["cell_type"], best["gene"]) == ("B", "GENE0")


@pytest.mark.usefixtures("bulk")
@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("compare --result results --out out --groupby arm", "Give one as --samples"),
        ("compare --result sheet.csv --out out --groupby arm", "--result takes the folder"),
        (COMPARE, "--groupby or --formula. The columns are 'arm', 'visit', 'who'"),
        (f"{COMPARE} --groupby sex", "--groupby"),
        (f"{COMPARE} --groupby arm --reference placebo --reference treated", "Give --reference once"),
    ],
)
def test_a_wrong_call_names_the_remedy_and_writes_nothing(scdeconv, line, remedy):
    result = scdeconv(line)
    assert result.exit_code == 1
    assert remedy in result.stderr
    assert not list(Path().glob("*/comparison*"))


def test_survival_writes_the_librarys_table_and_its_curves(scdeconv, bulk):
    sheet = bulk.obs[["arm"]].assign(days=np.arange(60)[::-1], status=["gone", "here", "gone"] * 20)
    sheet.to_csv("sheet.csv", index_label="sample")
    command = "survival --result results --samples sheet.csv --out results --time-key days --event-key status"
    assert "Set --event to" in scdeconv(command).stderr
    assert "relative to all other cells" in scdeconv(f"{command} --event gone --covariates arm").stdout
    bulk.obs, numbers = sheet, ["hazard_ratio", "p_value"]
    expected = sd.tl.survival(bulk, "days", "status", event="gone", covariates="arm")
    np.testing.assert_allclose(pd.read_csv("results/survival.csv")[numbers], expected[numbers], rtol=1e-4)
    assert Path("results/survival.png").read_bytes().startswith(b"\x89PNG")


def test_slides_take_a_sheet_of_slides_and_a_region(scdeconv, cells):
    spots = sd.pp.pseudobulk(cells, n_samples=120, n_cells=8)
    spots.obs = spots.obs[[]].assign(library_id=np.repeat(list("abcdef"), 20), zone=["core", "edge"] * 60)
    sd.tl.deconvolve_spots(spots, sd.tl.build_signature(cells))
    sd.io.write_h5ad(spots, "results/result.h5ad")
    Path("sheet.csv").write_text("slide,arm\nf,y\ne,y\nd,y\nc,x\nb,x\na,x\n")
    assert scdeconv(f"{COMPARE} --groupby arm --region zone=edge").exit_code == 0
    spots.obs["arm"] = np.repeat(["x", "y"], 60)
    expected = sd.tl.compare(spots, "arm", region={"zone": "edge"})
    np.testing.assert_allclose(pd.read_csv("results/comparison.csv")[NUMBERS], expected[NUMBERS], rtol=1e-4)
