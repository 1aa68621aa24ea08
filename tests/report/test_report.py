from html.parser import HTMLParser

import anndata
import numpy as np
import pytest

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
    assert "There are no intervals" in page.text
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


def test_an_earlier_report_is_kept_unless_asked(cells, path):
    bulk = deconvolved(cells)
    path.write_text("earlier")
    with pytest.raises(sd.InputError, match="overwrite=True"):
        sd.report.write(bulk, path)
    assert path.read_text() == "earlier"
    assert "Cell-type fractions" in Page(bulk, path, overwrite=True).text
