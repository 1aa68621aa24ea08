import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text
from scipy.stats import linregress

import scdeconv as sd
from scdeconv import _slots

TYPES = ["_B", "$x^$ T", "NK/T"]


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def cohort(n_samples=12, types=TYPES):
    """Donors at two visits, in shuffled order."""
    rng, n = np.random.default_rng(0), np.arange(n_samples)
    obs = {"donor": n // 2, "visit": np.array(["$a^$", "_b"])[n % 2], "arm": n // 2 % 2, "age": 20.0 + n}
    bulk = AnnData(obs=pd.DataFrame(obs, index=n.astype(str)).sample(frac=1, random_state=0))
    _slots.store_table(bulk, "fractions", rng.dirichlet(np.arange(1, len(types) + 1), n_samples), types)
    return bulk


def genes():
    table = pd.DataFrame([(label, f"${n}^$") for label in TYPES for n in range(4)], columns=["cell_type", "gene"])
    p_values = [1e-9, 0.5, 0, np.nan] + [0.3] * 4 + [np.nan] * 4
    contrast = {"term": "arm", "group": "treated", "reference": "placebo"}
    return table.assign(log2_fold_change=[2, 0.1, -3, np.nan] * 3, p_value=p_values, fdr=p_values, **contrast)


def of_kind(ax, kind):
    return [each for each in ax.collections if isinstance(each, kind)]


def texts(artist):
    return [text.get_text() for text in artist.findobj(Text)]


@pytest.mark.parametrize(
    "plot",
    [
        lambda fig: sd.pl.by_type(cohort(), "visit", fig=fig),
        lambda fig: sd.pl.paired(cohort(), "visit", color="arm", fig=fig),
        lambda fig: sd.pl.covariate(cohort(), "age", color="visit", fig=fig),
        lambda fig: sd.pl.volcano(genes(), fig=fig),
    ],
)
def test_each_type_has_a_panel_in_the_given_figure_and_labels_stay_text(plot):
    fig = Figure(layout="constrained")
    assert plot(fig) is fig
    fig.draw_without_rendering()
    assert [ax.get_title() for ax in fig.axes] == TYPES
    assert not plt.get_fignums()


def test_a_panel_holds_its_types_values_on_its_own_axis():
    bulk = cohort()
    bulk.obsm["fractions"]["_B"] /= 100
    rare, _, common = sd.pl.by_type(bulk, "visit").axes
    expected = sd.get.fractions(bulk)["_B"][bulk.obs["visit"] == "_b"]
    np.testing.assert_allclose(of_kind(rare, PathCollection)[1].get_offsets()[:, 1], np.sort(expected))
    assert rare.get_ylim()[1] < 0.01 < common.get_ylim()[1]


def test_a_line_joins_one_donors_visits():
    bulk = cohort()
    bulk.obsm["fractions"].loc["0"] = np.nan
    (ax,) = sd.pl.paired(bulk, "visit", cell_types="NK/T").axes
    lines = sorted(tuple(line[:, 1]) for line in of_kind(ax, LineCollection)[0].get_segments())
    values = sd.get.fractions(bulk)["NK/T"]
    assert lines == sorted(tuple(values[[str(n), str(n + 1)]].dropna()) for n in range(0, 12, 2))


def test_a_blank_visit_is_on_no_donors_line():
    bulk = cohort()
    bulk.obs.loc["0", "visit"] = " "
    (ax,) = sd.pl.paired(bulk, "visit", cell_types="NK/T").axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$a^$", "_b"]


def test_the_line_of_a_scatter_is_least_squares():
    bulk = cohort()
    bulk.obs.loc["3", "age"] = np.nan
    x, y = sd.pl.covariate(bulk, "age").axes[2].lines[0].get_data()
    fit = linregress(bulk.obs["age"].drop("3"), sd.get.fractions(bulk)["NK/T"].drop("3"))
    np.testing.assert_allclose(y, fit.intercept + fit.slope * x)


def test_the_heatmap_has_each_value_under_its_sample():
    bulk = cohort()
    ax = sd.pl.heatmap(bulk, "visit")
    names = [label.get_text() for label in ax.get_xticklabels()]
    assert bulk.obs["visit"][names].is_monotonic_increasing
    np.testing.assert_allclose(ax.images[0].get_array(), sd.get.fractions(bulk).loc[names].T)
    np.testing.assert_allclose(sd.pl.heatmap(bulk, z_score=True).images[0].get_array().std(axis=1), 1)


def test_the_volcano_colours_and_names_only_significant_genes():
    changed, unchanged, untested = sd.pl.volcano(genes(), palette={"_B": "red"}).axes
    hits = of_kind(changed, PathCollection)[1]
    assert to_hex(hits.get_facecolor()[0]) == "#ff0000"
    np.testing.assert_allclose(hits.get_offsets(), [[-3, 300], [2, 9]])
    assert [[text.get_text() for text in ax.texts] for ax in (changed, unchanged)] == [["$2^$", "$0^$"], []]
    assert "not tested" in texts(untested)


def test_each_tissue_shows_only_its_own_types(cells):
    cells.obs["tissue"] = np.where((np.arange(cells.n_obs) % 2 == 0) & (cells.obs["cell_type"] != "B"), "lung", "gut")
    bulk = sd.pp.pseudobulk(cells, n_samples=6)
    sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    stacked = sd.pl.fractions(bulk)
    legends = dict(zip([t.get_text() for t in stacked.get_yticklabels()], stacked.findobj(Legend), strict=True))
    assert {tissue: "B" in texts(legend) for tissue, legend in legends.items()} == {"gut": True, "lung": False}
    assert [t.get_text() for t in sd.pl.fractions(bulk, "tissue").get_yticklabels(minor=True)].count("lung") == 3
    assert [t.get_text() for t in sd.pl.by_type(bulk, "tissue", cell_types="B").axes[0].get_xticklabels()] == ["gut"]


@pytest.mark.parametrize(
    ("plot", "note"),
    [
        (lambda bulk: sd.pl.fractions(bulk), "(115 other types)"),
        (lambda bulk: sd.pl.fractions(bulk, "visit"), "The 75 most abundant of 145 types"),
        (lambda bulk: sd.pl.heatmap(bulk), "1,000 samples"),
        (lambda bulk: sd.pl.covariate(bulk, "age"), "The 30 most abundant of 145 types"),
    ],
)
def test_a_large_cohort_has_a_bounded_figure_that_says_what_it_left_out(plot, note):
    types = [f"CD{n}-positive, alpha-beta memory T cell of the lung" for n in range(145)]
    figure = plot(cohort(1000, types)).figure
    assert max(figure.get_size_inches()) <= 18
    assert note in texts(figure)
    assert any(text.startswith("CD144-") for text in texts(figure))


def test_a_legend_of_many_types_repeats_no_colour():
    legend = sd.pl.fractions(cohort(5, [f"type {n % 5} {n}" for n in range(145)])).get_legend()
    assert len({to_hex(np.ravel(handle.get_facecolor())) for handle in legend.legend_handles}) == 31


@pytest.mark.parametrize(
    ("plot", "remedy"),
    [
        (lambda: sd.pl.by_type(cohort(), "visit", cell_types=["T"]), "Set cell_types="),
        (lambda: sd.pl.by_type(cohort(100), "age"), "sd.pl.covariate"),
        (lambda: sd.pl.paired(cohort(), "arm"), "No donor of 'donor' has samples at two"),
        (lambda: sd.pl.covariate(cohort(), "visit"), "column of numbers"),
        (lambda: sd.pl.volcano(genes()[["gene"]]), "sd.tl.compare_expression"),
    ],
)
def test_a_wrong_call_names_the_remedy_and_opens_no_figure(plot, remedy):
    with pytest.raises(sd.InputError, match=remedy):
        plot()
    assert not plt.get_fignums()


def test_a_box_shows_the_fdr_of_its_test():
    bulk = cohort(24)
    for test in True, sd.tl.compare(bulk, "visit", covariates="age", reference="_b"):
        table = sd.tl.compare(bulk, "visit") if test is True else test
        shown = [ax.texts[0] for ax in sd.pl.by_type(bulk, "visit", test=test).axes]
        assert [text.get_text() for text in shown] == [f"{fdr:.2g}" for fdr in table["fdr"]]
        assert {text.get_position()[0] for text in shown} == {1 if test is True else 0}
    assert not sd.pl.by_type(bulk, "visit", test=False).axes[0].texts
    assert not sd.pl.by_type(bulk[:3], "visit").axes[0].texts
    with pytest.raises(sd.InputError, match="does not compare groups of 'arm'"):
        sd.pl.by_type(bulk, "arm", test=table)


def test_of_many_boxes_the_hits_get_a_star():
    bulk = cohort(80, list("abcdef"))
    bulk.obs = bulk.obs[[]].assign(dose=np.repeat([0, 0.5, 1.5, 4], 20))
    bulk.obsm["fractions"].iloc[40:60, 5] *= 20
    assert [text.get_text() for text in sd.pl.by_type(bulk, "dose").axes[5].texts] == ["", "*", ""]


def test_a_heatmap_puts_what_is_alike_side_by_side_within_the_groups():
    bulk = cohort(8, list("abcd"))
    kinds = np.array([[0.4, 0.1, 0.4, 0.1], [0.1, 0.4, 0.1, 0.4]])
    bulk.obsm["fractions"].iloc[:] = kinds[np.arange(8) % 2]
    bulk.obs["half"] = np.arange(8) // 4
    ax = sd.pl.heatmap(bulk, "half", cluster=True)
    samples, types = ([text.get_text() for text in ticks] for ticks in (ax.get_xticklabels(), ax.get_yticklabels()))
    np.testing.assert_array_equal(drawn := ax.images[0].get_array(), sd.get.fractions(bulk).loc[samples, types].T)
    assert set(samples[:4]) == set(bulk.obs_names[:4])
    np.testing.assert_array_equal(drawn[::2, ::2], drawn[1::2, 1::2])
