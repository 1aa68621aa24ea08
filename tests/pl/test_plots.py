from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

import scdeconv as sd
from scdeconv import _slots
from scdeconv.pl._colors import type_colors

# As mathtext the second label would not parse, and legends hide names like the first.
COLORS = {"_B": "#112233", "$x^$ T": "#aa0000", "NK/T": "#00aa77"}

PLOTS = {
    "stacked": lambda d, **kw: sd.pl.fractions(d.bulk, **kw),
    "stacked by group": lambda d, **kw: sd.pl.fractions(d.bulk, "arm", kind="stacked", **kw),
    "box": lambda d, **kw: sd.pl.fractions(d.bulk, groupby="arm", **kw),
    "intervals": lambda d, **kw: sd.pl.fractions(d.bulk, kind="intervals", **kw),
    "signature": lambda d, **kw: sd.pl.signature(d.signature, tissue="blood", **kw),
    "sources": lambda d, **kw: sd.pl.sources(d.signature, **kw),
    "fit": lambda d, **kw: sd.pl.fit(d.bulk, **kw),
    "agreement": lambda d, **kw: sd.pl.agreement(d.scores, **kw),
    "bland_altman": lambda d, **kw: sd.pl.bland_altman(d.scores, **kw),
    "lda": lambda d, **kw: sd.pl.lda(d.separability, palette=d.cells, **kw),
    "label_scores": lambda d, **kw: sd.pl.label_scores(d.labelled, **kw),
    "comparison": lambda d, **kw: sd.pl.comparison(d.changes, palette=d.bulk, **kw),
}


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data(simulate_cells):
    cells = simulate_cells(types=tuple(COLORS))
    cells.uns["cell_type_colors"] = list(COLORS.values())
    in_lung = (np.arange(cells.n_obs) % 2 == 0) & (cells.obs["cell_type"] != "_B")
    cells.obs["tissue"] = np.where(in_lung, "$lung^$", "blood")
    signature = sd.tl.build_signature(cells, genes="anova", min_cells=20)
    bulk = sd.pp.pseudobulk(cells, n_samples=12)
    bulk.obs["arm"] = ["$a^$", "_b"] * 5 + ["_b", None]
    bulk.obs_names = [f"${n}^$" for n in range(12)]
    bulk.X[0] = 0
    with pytest.warns(sd.ScdeconvWarning, match="No fractions"):
        sd.tl.deconvolve(bulk)
    labelled = cells.copy()
    sd.tl.label_cells(labelled, signature)
    return SimpleNamespace(
        cells=cells,
        signature=signature,
        bulk=bulk,
        labelled=labelled,
        scores=sd.tl.evaluate(bulk),
        separability=sd.tl.separability(cells),
        changes=sd.tl.compare(bulk, "arm", donor_key=None),
    )


def texts(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.findobj(Text)]


def drawn_colors(ax):
    faces = [patch.get_facecolor() for patch in ax.patches]
    faces += [color for each in ax.collections for color in (*each.get_facecolor(), *each.get_edgecolor())]
    return set(map(to_hex, faces))


def of_kind(ax, kind):
    return [each for each in ax.collections if isinstance(each, kind)]


@pytest.mark.parametrize("name", PLOTS)
def test_labels_stay_text_and_keep_their_colours(data, name):
    ax = PLOTS[name](data)
    shown = texts(ax)
    assert all(any(text.startswith(label) for text in shown) for label in COLORS)
    assert set(COLORS.values()) <= drawn_colors(ax)


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_draws_on_the_given_axes(data, name):
    ax = Figure().subplots()
    assert PLOTS[name](data, ax=ax) is ax
    assert ax.has_data()
    assert not plt.get_fignums()


def test_stacked_bands_have_the_fractions_as_heights(data):
    ax = sd.pl.fractions(data.bulk, quantity="rna")
    tops = sd.get.fractions(data.bulk, quantity="rna").cumsum(axis=1).iloc[3]
    for band, top in zip(of_kind(ax, PolyCollection), tops, strict=False):
        x, y = band.get_paths()[0].vertices.T
        assert np.isclose(y[x == 3.5], top).any()
    assert "(not fitted)" in texts(ax)


def test_boxes_hold_each_groups_fitted_samples(data):
    ax = sd.pl.fractions(data.bulk, groupby="arm")
    expected = sd.get.fractions(data.bulk)["_B"][data.bulk.obs["arm"] == "$a^$"].dropna()
    np.testing.assert_allclose(of_kind(ax, PathCollection)[0].get_offsets()[:, 0], np.sort(expected))
    assert [label.get_text() for label in ax.get_yticklabels(minor=True)] == ["$a^$", "_b", "(missing)"] * 3


def test_intervals_are_those_of_get(data):
    ends = np.array(of_kind(sd.pl.fractions(data.bulk, kind="intervals"), LineCollection)[2].get_segments())[..., 0]
    expected = sd.get.fractions(data.bulk, intervals=True).xs("NK/T", axis=1, level=1).dropna()
    np.testing.assert_allclose(np.sort(ends, axis=0), np.sort(expected[["lower", "upper"]], axis=0))


def test_each_types_markers_peak_in_its_row(data):
    values = sd.pl.signature(data.signature, tissue="blood", n_genes=4).images[0].get_array()
    assert values.argmax(axis=0).tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_only_the_borrowed_profile_is_outlined(data):
    (box,) = [box for box in sd.pl.sources(data.signature).patches if to_hex(box.get_facecolor()) == "#ffffff"]
    assert to_hex(box.get_edgecolor()) == COLORS["_B"]


def test_a_good_fit_lies_on_the_diagonal(data):
    fitted, observed = np.log2(of_kind(sd.pl.fit(data.bulk, "$3^$"), PathCollection)[0].get_offsets().data.T)
    assert np.median(np.abs(fitted - observed)) < 0.3


def test_agreement_has_the_truth_across(data):
    points = of_kind(sd.pl.agreement(data.scores), PathCollection)[0].get_offsets()
    np.testing.assert_allclose(points, np.dstack([data.scores.truth, data.scores.predicted]).reshape(-1, 2))


def test_the_curve_marks_each_tissues_least_condition_number(data):
    ax = sd.pl.condition_curve(data.signature)
    assert [dot.get_offsets()[0, 1] for dot in ax.collections] == [min(line.get_ydata()) for line in ax.lines]
    assert "$lung^$" in texts(ax)


def test_cross_tissue_shows_the_errors(data):
    scores = sd.tl.cross_validate(data.cells, design="tissues", n_samples=8, n_folds=2, min_cells=20)
    ax = sd.pl.cross_tissue(scores)
    np.testing.assert_allclose(ax.images[0].get_array(), scores.across_tissues)
    assert f"{scores.across_tissues.iat[0, 1]:.3f}" in texts(ax)


def test_only_significant_changes_are_filled(data):
    ax = sd.pl.comparison(data.changes.assign(fdr=[0.01, 0.2, np.nan]))
    faces = of_kind(ax, PathCollection)[0].get_facecolor()
    assert [to_hex(face) == "#ffffff" for face in faces] == [False, True, True]


def test_two_types_have_one_discriminant_axis(data):
    ax = sd.pl.lda(sd.tl.separability(data.cells[data.cells.obs["cell_type"] != "_B"].copy(), data.signature))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$x^$ T", "NK/T"]


@pytest.mark.parametrize(("n_types", "n_samples"), [(3, 1), (30, 1), (30, 1000)])
@pytest.mark.parametrize("kind", ["stacked", "box"])
def test_names_neither_overlap_nor_leave_the_figure(simulate_cells, n_types, n_samples, kind):
    cells = simulate_cells(n_cells=20, types=[f"CD{n}-positive, alpha-beta memory T cell" for n in range(n_types)])
    bulk = sd.pp.pseudobulk(cells, n_samples=n_samples, n_cells=100)
    _slots.store_table(bulk, "fractions", bulk.obsm["true_fractions"].to_numpy(), bulk.obsm["true_fractions"].columns)
    ax = sd.pl.fractions(bulk, kind=kind)
    ax.figure.draw_without_rendering()
    names = ax.get_legend().get_texts() if kind == "stacked" else ax.get_yticklabels()
    boxes = [name.get_window_extent() for name in names]
    assert len(boxes) == n_types
    assert all(box.count_overlaps(boxes) == 1 and ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_fallback_colours_are_distinct_whatever_the_order():
    labels = [f"type {n}" for n in range(30)]
    assert type_colors(labels) == type_colors(labels[::-1])
    assert len(set(type_colors(labels).values())) == 30


def test_a_palette_wins_and_summed_types_get_a_colour_of_their_own(data):
    ax = sd.pl.fractions(data.bulk, groups={"lymphoid": ["_B", "$x^$ T"]}, palette={"NK/T": "red"})
    assert "#ff0000" in drawn_colors(ax)
    assert not set(COLORS.values()) & drawn_colors(ax)


@pytest.mark.parametrize(
    ("plot", "remedy"),
    [
        (lambda d: sd.pl.fractions(d.cells), "Run sd.tl.deconvolve"),
        (lambda d: sd.pl.fractions(d.bulk, "sex"), "Set groupby="),
        (lambda d: sd.pl.fractions(d.bulk, kind="pie"), "'stacked'"),
        (lambda d: sd.pl.fit(d.bulk, "$0^$"), "the sample is empty"),
        (lambda d: sd.pl.fit(d.bulk, "absent"), "Set sample="),
        (lambda d: sd.pl.signature(d.signature), "Set tissue="),
        (lambda d: sd.pl.agreement(d.bulk), "sd.tl.evaluate"),
        (lambda d: sd.pl.comparison(d.bulk), "sd.tl.compare"),
        (lambda d: sd.pl.label_scores(d.cells), "sd.tl.label_cells"),
        (lambda d: sd.pl.condition_curve(sd.tl.build_signature(d.cells.copy())), "genes='anova'"),
    ],
)
def test_a_wrong_call_names_the_remedy_and_opens_no_figure(data, plot, remedy):
    with pytest.raises(sd.InputError, match=remedy):
        plot(data)
    assert not plt.get_fignums()


@pytest.mark.parametrize("plot", ["stacked", "box", "signature"])
def test_states_are_drawn_in_place_of_their_type(cells, plot):
    cells.obs["major"] = cells.obs["cell_type"].astype(str).replace({"B": "lymphoid", "NK/T": "lymphoid"})
    signature = sd.tl.build_signature(cells, groupby="major", state_key="cell_type")
    bulk = sd.pp.pseudobulk(cells, n_samples=4)
    sd.tl.deconvolve(bulk, signature)
    for level, expected in {"type": {"lymphoid"}, "state": {"B", "NK/T"}}.items():
        if plot == "signature":
            ax = sd.pl.signature(signature, level=level)
        else:
            ax = sd.pl.fractions(bulk, kind=plot, level=level)
        assert {text.get_text() for text in ax.findobj(Text)} & {"lymphoid", "B", "NK/T"} == expected
