import re
import warnings
from html.parser import HTMLParser

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import scdeconv as sd

MARKUP = ('<img src=x onerror="alert(1)">', "</td></table><script>alert(1)</script>", '" onmouseover="alert(1)')


class Page(HTMLParser):
    """A report's tags, attributes, text, and the rows of each table."""

    def __init__(self, bulk, path, **options):
        super().__init__()
        self.tags, self.attributes, self.text, self.tables, self.rows = set(), set(), "", {}, None
        sd.report.write(bulk, path, **options)
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(attrs)
        if tag == "table":
            self.rows = self.tables[dict(attrs)["id"]] = []
        elif tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append([])

    def handle_endtag(self, tag):
        self.rows = None if tag == "table" else self.rows

    def handle_data(self, data):
        self.text += data
        if self.rows and data.strip():
            self.rows[-1][-1].append(data.strip())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def deconvolved(cells, n_samples=3, **options):
    sd.tl.build_signature(cells)
    return sd.tl.deconvolve(sd.pp.pseudobulk(cells, n_samples=n_samples), copy=True, **options)


def test_the_tables_hold_the_results_of_a_saved_file(cells, path, tmp_path):
    sd.io.write_h5ad(deconvolved(cells, key_added="other"), tmp_path / "result.h5ad")
    bulk = anndata.read_h5ad(tmp_path / "result.h5ad")
    page = Page(bulk, path, key="other")
    estimate, lower, upper = (
        100 * sd.get.fractions(bulk, intervals=True, key="other").xs("NK/T", axis=1, level=1).iloc[2]
    )
    assert page.tables["fractions"][0][2] == ["NK/T"]
    assert page.tables["fractions"][3][2] == [f"{estimate:.1f}", f"{lower:.1f}\N{EN DASH}{upper:.1f}"]
    assert page.tables["fit"][1][1] == [f"{sd.get.fit(bulk, key='other')['correlation'].iloc[0]:.2f}"]
    assert page.tables["genes"][0][:2] == [["In the bulk"], ["400"]]
    assert page.tables["markers"][1][:2] == [["B"], ["100%"]]
    assert all(note in page.text for note in bulk.uns["other"]["notes"])
    assert "No warnings" in page.text


def test_markup_stays_text_and_nothing_is_fetched(simulate_cells, path):
    cells = simulate_cells(types=MARKUP)
    cells.uns["cell_type_colors"] = ["red;background:url(x)", "tab:blue", "#123456"]
    bulk = deconvolved(cells)
    bulk.obs_names = list(MARKUP)
    page = Page(bulk, path, title=MARKUP[1])
    assert [row[0] for row in page.tables["composition"]] == [[name] for name in MARKUP]
    assert not page.tags & {"script", "img", "link"}
    assert not [name for name, value in page.attributes if name.startswith(("on", "src", "href")) or "url(" in value]
    assert {("style", "background:#1f77b4"), ("style", "background:#123456")} <= page.attributes


def test_a_supplied_table_and_a_method_without_intervals(cells, path):
    table = sd.tl.build_signature(cells).to_df().T
    page = Page(deconvolved(cells, signature=table, method="nu_svr", permutations=3, unknown=True), path)
    assert "gives no intervals" in page.text
    assert "nan" not in page.text.split()
    assert page.tables["fit"][0][4:6] == [["Unknown RNA"], ["p-value"]]


def test_a_large_cohort_stays_small_and_lists_its_problems(cells, path):
    few = sd.pp.pseudobulk(cells, n_samples=10)
    bulk = anndata.AnnData(np.tile(few.X, (1000, 1)), var=few.var)
    bulk.X[9998] = 0
    with pytest.warns(sd.ScdeconvWarning) as caught:
        sd.tl.deconvolve(bulk, sd.tl.build_signature(cells, genes="markers", n_markers=5), method="nnls")
    page = Page(bulk, path)
    assert path.stat().st_size < 500_000
    assert page.tables["composition"][-1] == [["9998"], ["Not fitted"]]
    assert "200 of the 10,000 samples" in page.text
    assert str(caught[0].message) in page.text


@pytest.fixture
def trial(cells):
    """Twelve donors, seen twice. The treated ones have three times the B cells."""
    rng = np.random.default_rng(0)
    obs = {"donor": np.repeat(list("abcdefghijkl"), 2), "arm": np.repeat(["placebo", MARKUP[0]], 12)}
    shares = rng.lognormal(0, 0.15, (24, 4)) * np.where(obs["arm"][:, None] == "placebo", 1, [3, 1, 1, 1])
    table = pd.DataFrame(shares / shares.sum(axis=1, keepdims=True), columns=cells.obs["cell_type"].cat.categories)
    bulk = sd.pp.pseudobulk(cells, proportions=table)
    sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    others = {"coded": np.repeat([0, 1], 12), "visit": ["first", "second"] * 12, "age": rng.normal(50, 9, 24)}
    bulk.obs = pd.DataFrame(obs | others, index=bulk.obs_names)
    return bulk


def test_a_sample_sheet_gives_fractions_by_group_and_their_test(trial, path):
    page = Page(trial, path)
    assert re.findall(r"^By (\w+)$", page.text, re.MULTILINE) == ["arm", "visit"]
    median = sd.get.fractions(trial)["B"][trial.obs["arm"] == "placebo"].median()
    assert [["placebo", "(12)"], [], [f"{median:.1%}"]] in page.tables["groups1-1"]
    test = sd.tl.compare(trial, "arm").set_index("cell_type").loc["B"]
    assert test["fdr"] < 0.05
    assert page.tables["tests1-1"][1][2::3] == [[f"{test['log2_fold_change']:+.2f}"], [f"{test['fdr']:.2g}"]]
    assert "img" not in page.tags
    assert "By arm" not in Page(trial, path, groupby=None, overwrite=True).text


def test_groupby_takes_the_columns_of_a_table(trial, path):
    page = Page(trial, path, groupby=trial.obs[["visit", "arm"]].columns)
    assert re.findall(r"^By (\w+)$", page.text, re.MULTILINE) == ["visit", "arm"]


def test_level_is_not_the_intervals_coverage(trial, path):
    with pytest.raises(sd.InputError, match="level="):
        sd.report.write(trial, path, level=0.5)


def test_a_given_comparison_is_shown_term_by_term(trial, path):
    page = Page(trial, path, comparison=sd.tl.compare(trial, formula="~ arm * visit + age"))
    assert [name for name in page.tables if name.startswith("tests")] == [f"tests1-{n}" for n in (1, 2, 3, 4)]
    assert ["placebo, second", "(6)"] in [row[0] for row in page.tables["groups1-1"]]
    assert "age, per unit" in page.text
    assert "Interaction of arm and visit" in page.text


def test_odd_columns_are_neither_interactions_nor_errors(trial, path):
    trial.obs = pd.DataFrame({3: trial.obs["arm"], "time: h": ["1:00", "2:00"] * 12})
    assert "time: h: 2:00 against 1:00" in Page(trial, path).text
    assert sd.pl.comparison(sd.tl.compare(trial, "time: h"), ax=Figure().subplots()).get_title().startswith("2:00 vs")


def test_groups_that_cannot_be_tested_are_still_drawn(trial, path):
    trial.obs["arm"] = ["alone"] + ["a"] * 12 + ["b"] * 11
    trial.obsm["fractions"].iloc[13:] = np.nan
    page = Page(trial, path, groupby="arm")
    assert "Not tested" in page.text
    assert len(page.tables["groups1-1"]) == 3


def test_the_bars_show_the_unknown_share_and_no_advice_to_ask_for_it(cells, path):
    bulk = sd.pp.pseudobulk(cells, n_samples=3)
    with warnings.catch_warnings(action="ignore", category=sd.ScdeconvWarning):
        sd.tl.deconvolve(
            bulk, sd.tl.build_signature(cells, cell_types=cells.obs["cell_type"].cat.categories[:3]), unknown=True
        )
    page, share = Page(bulk, path), sd.get.fractions(bulk, quantity="rna")["unknown"].max()
    assert share > 0.1
    assert ("title", f"unknown: {share:.1%}") in page.attributes
    assert "unknown=True" not in page.text


@pytest.mark.parametrize(("n_types", "malignant", "label"), [(3, True, "malignant"), (4, "B", "B")])
def test_the_bars_show_the_malignant_share(cells, path, n_types, malignant, label):
    signature = sd.tl.build_signature(cells, cell_types=cells.obs["cell_type"].cat.categories[:n_types])
    with warnings.catch_warnings(action="ignore", category=sd.ScdeconvWarning):
        bulk = deconvolved(cells, signature=signature, malignant=malignant)
    page, purity = Page(bulk, path), sd.get.fit(bulk)["purity"]
    assert ("title", f"{label}: {purity.max():.1%}") in page.attributes
    assert [row[4] for row in page.tables["fit"]] == [["Purity"], *([f"{value:.0%}"] for value in purity)]
    assert "malignant=" not in page.text
    assert sd.pl.fit(bulk, ax=Figure().subplots()).has_data()


@pytest.fixture
def tumours(cells):
    """Samples whose malignant type looks like a B cell, beside two kinds of leukocyte and a fibroblast."""
    with warnings.catch_warnings(action="ignore", category=sd.ScdeconvWarning):
        bulk = deconvolved(cells, malignant="B")
    bulk.uns["fractions"]["cell_types"]["lineage"] = ["B cell", "NK cell", "monocyte", "fibroblast"]
    return bulk


def test_leukocytes_are_shares_of_all_cells_and_of_the_leukocytes(tumours, path):
    page, cells = Page(tumours, path, groups={"Other": ["NK/T", "B"]}), sd.get.fractions(tumours)
    total = cells["NK/T"] + cells["CD14+ Mono"]
    assert [row[:3] for row in page.tables["leukocytes"][1:]] == [
        [[label], [f"{shares.mean():.1%}"], [f"{(shares / total).mean():.1%}"]]
        for label, shares in {**cells[["NK/T", "CD14+ Mono"]], "All leukocytes": total}.items()
    ]
    assert [row[1] for row in page.tables["infiltrates"][1:]] == [[f"{share:.1%}"] for share in total]


def test_samples_marked_as_normal_are_listed_but_not_summarised(tumours, path):
    purity = sd.get.fit(tumours)["purity"]
    tumours.obsm["fractions_fit"]["normal"] = purity < purity.max()
    page = Page(tumours, path)
    assert f"with a median of {purity.max():.0%}" in page.text
    assert [row[0] for row in page.tables["purity"][1:]] == [[name] for name in purity.sort_values().index[::-1]]
    assert "types alone" not in page.text


def test_purity_has_its_interval_and_each_arm_its_colour(tumours, path):
    assert "Chromosome arms" not in Page(tumours, path).text
    tumours.obsm["fractions_fit"][["purity_lower", "purity_upper", "aneuploidy"]] = 0.11, 0.92, 0.5
    arms = {"1p": 0.0, "1q": 9.0, "2p": -9.0, "2q": [np.nan, np.nan, 0], "13p": np.nan}
    tumours.obsm["fractions_arms"] = pd.DataFrame(arms, tumours.obs_names)
    page, purity = Page(tumours, path, overwrite=True), sd.get.fit(tumours)["purity"].max()
    assert page.tables["purity"][0][-1] == ["Chromosome arms", "1", "2"]
    assert page.tables["purity"][1][2:4] == [[f"{purity:.0%}"], ["11\N{EN DASH}92%"]]
    colors = re.findall(r'background:(\S+)" title="[12][pq]', path.read_text("utf-8"))
    assert colors[:3] == ["#ffffff", "#b2182b", "#2166ac"]
    assert sorted(colors[3::4]) == ["#ffffff", "none", "none"]


def test_only_tumours_have_their_section(cells, path):
    assert "purity" not in Page(deconvolved(cells), path).tables


def test_the_sizes_that_were_used_are_listed(cells, path):
    sizes = dict(zip(cells.obs["cell_type"].cat.categories, (1, 2, 2, 6), strict=True))
    rows = Page(deconvolved(cells, cell_size=sizes), path).tables["sizes"][1:]
    assert [row[2:] for row in rows] == [[[size], ["given"]] for size in ("0.50", "1.00", "1.00", "3.00")]


def test_a_result_of_spots_is_sent_to_its_own_plot(cells):
    sd.tl.deconvolve_spots(slide := sd.pp.pseudobulk(cells, n_samples=30, n_cells=5), sd.tl.build_signature(cells))
    with pytest.raises(sd.InputError, match=r"sd\.pl\.spots"):
        sd.pl.fit(slide)


def test_each_tissue_lists_only_its_own_types(cells, path):
    cells.obs["tissue"] = np.where((np.arange(cells.n_obs) % 2 == 0) & (cells.obs["cell_type"] != "B"), "lung", "gut")
    page = Page(deconvolved(cells, n_samples=4), path)
    assert sorted(len(page.tables[name]) - 1 for name in ("summary", "summary2")) == [3, 4]


def test_an_earlier_report_is_kept_unless_asked(cells, path):
    bulk = deconvolved(cells)
    path.write_text("earlier")
    with pytest.raises(sd.InputError, match="overwrite=True"):
        sd.report.write(bulk, path)
    assert path.read_text() == "earlier"
    assert "Cell-type fractions" in Page(bulk, path, overwrite=True).text
