import anndata as ad
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from anndata import AnnData
from scipy import stats

import scdeconv as sd
from scdeconv import _slots

TYPES = ["B", "CD4", "CD8", "NK/T", "Mono", "DC"]


def study(sizes=(20, 20), folds=1.0, **obs):
    """Groups a, b, ... in that order. `folds` multiplies samples x types."""
    group = np.repeat(list("abc")[: len(sizes)], sizes)
    amounts = np.random.default_rng(0).lognormal(0, 0.2, (len(group), 6)) * [1, 4, 2, 1, 2, 0.3] * folds
    bulk = AnnData(obs=pd.DataFrame({"group": group, **obs}, index=[f"s{i}" for i in range(len(group))]))
    _slots.store_table(bulk, "fractions", amounts / amounts.sum(axis=1, keepdims=True), TYPES)
    return bulk


def changed(result):
    return result.loc[result["fdr"] < 0.01, ["group", "cell_type"]].to_numpy().tolist()


def log_ratio(bulk):
    return np.log2(bulk.obsm["fractions"]["B"] / bulk.obsm["fractions"]["Mono"]).to_numpy()


def test_each_group_is_set_against_the_reference():
    folds = np.ones((60, 6))
    folds[20:40, 1], folds[40:, 3] = 2, 0.25
    result = sd.tl.compare(study((20, 20, 20), folds), "group")
    assert changed(result) == [["b", "CD4"], ["c", "NK/T"]]
    np.testing.assert_allclose(result["log2_fold_change"], np.log2([*folds[20], *folds[40]]), atol=0.25)
    np.testing.assert_allclose(result["fdr"], stats.false_discovery_control(result["p_value"]))
    assert not result.loc[[1, 9], "in_baseline"].any()
    result = sd.tl.compare(study((20, 20, 20), folds), "group", reference="b", groups={"T": ["CD4", "CD8"]})
    assert changed(result) == [["a", "T"], ["c", "T"], ["c", "NK/T"]]


def test_two_groups_give_the_t_test():
    bulk = study()
    row = sd.tl.compare(bulk, "group", reference_type="Mono").iloc[0]
    expected = stats.ttest_ind(log_ratio(bulk)[20:], log_ratio(bulk)[:20])
    np.testing.assert_allclose(
        row[["p_value", "lower", "upper"]].tolist(), [expected.pvalue, *expected.confidence_interval()]
    )


@pytest.mark.parametrize("donors", [np.arange(20), [f"d{i}" for i in range(20)]])
def test_a_donor_gives_the_paired_t_test_and_failed_samples_are_left_out(donors, log):
    bulk = study(donor=np.tile(donors, 2))
    bulk.obsm["fractions"].loc["s0"] = np.nan
    row = sd.tl.compare(bulk, "group", covariates="donor", reference_type="Mono").iloc[0]
    assert row["p_value"] == pytest.approx(stats.ttest_rel(log_ratio(bulk)[21:], log_ratio(bulk)[1:20]).pvalue)
    assert "'s0'" in log.text


def test_a_covariate_explains_a_confounded_change():
    age = np.random.default_rng(1).normal(np.repeat([40, 55], 20), 10)
    bulk = study(folds=np.exp(np.outer(age, [0.05, 0, 0, 0, 0, 0])), age=age)
    assert changed(sd.tl.compare(bulk, "group")) == [["b", "B"]]
    assert changed(sd.tl.compare(bulk, "group", covariates=["age"])) == []


def test_a_type_that_vanishes_is_found_and_one_never_seen_is_not_tested():
    folds = np.ones((40, 6))
    folds[20:, 0], folds[:, 5] = 0, 0
    result = sd.tl.compare(study(folds=folds), "group")
    assert changed(result) == [["b", "B"]]
    assert result["log2_fold_change"][0] < -1
    assert result["n_zero"].tolist() == [20, 0, 0, 0, 0, 40]
    assert result["fdr"].isna().tolist() == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groupby": "nothing"}, "no column"),
        ({"groupby": "site"}, "1 values"),
        ({"groupby": "group", "covariates": "weight"}, "No sample has"),
        ({"groupby": "group", "covariates": "ratio"}, "infinite"),
        ({"groupby": "group", "region": {"site": "x"}}, "among the spots"),
        ({"formula": "C(age)", "groupby": "age"}, "needs two"),
        ({"groupby": "group", "reference": "z"}, "'a', 'b'"),
        ({"groupby": "group", "reference_type": "z"}, "Set reference_type="),
        ({"groupby": "group", "covariates": "donor"}, "cannot be told"),
        ({"groupby": "group", "covariates": "group"}, "cannot be told"),
        ({"groupby": "group", "groups": {"all": TYPES}}, "two cell types"),
        ({"groupby": "group", "quantity": "mass"}, "quantity"),
    ],
)
def test_bad_input(arguments, message):
    obs = {"site": "x", "age": np.arange(40.0), "donor": np.arange(40) // 2, "weight": np.nan}
    with pytest.raises(sd.InputError, match=message):
        sd.tl.compare(study(**obs, ratio=[np.inf, 0.5, 1.5, 2] * 10), **arguments)


def visits(n_donors=20, n_visits=4, seed=0, effect=lambda obs: 0):
    """Donors with their own levels and trends. `effect` is added to the log2 of B cells."""
    rng, donor = np.random.default_rng(seed), np.repeat(np.arange(n_donors), n_visits)
    obs = {"donor": donor, "arm": np.where(donor % 2, "drug", "control"), "age": rng.normal(50, 10, n_donors)[donor]}
    obs = pd.DataFrame(obs | {"visit": np.tile(np.arange(n_visits), n_donors)}).rename(index="s{}".format)
    level, trend = rng.normal(size=(2, n_donors, 6))[:, donor]
    logs = 0.6 * level + 0.1 * trend * obs[["visit"]].to_numpy() + rng.normal(0, 0.25, level.shape)
    logs[:, 0] += effect(obs)
    bulk = AnnData(obs=obs)
    _slots.store_table(bulk, "fractions", 2**logs / (2**logs).sum(axis=1, keepdims=True), TYPES)
    return bulk


def test_visits_give_the_t_test_on_donors_means():
    bulk = visits()
    means = log_ratio(bulk).reshape(20, 4).mean(axis=1)
    row = sd.tl.compare(bulk, "arm", reference_type="Mono").iloc[0]
    assert row["p_value"] == pytest.approx(stats.ttest_ind(means[1::2], means[::2]).pvalue)
    assert row[["term", "df", "n_samples", "n_donors"]].tolist() == ["arm", pytest.approx(18), 80, 20]
    assert sd.tl.compare(bulk, "arm", donor_key=None)["df"][0] == pytest.approx(78)


def test_an_interaction_gives_the_t_test_on_donors_slopes():
    bulk = visits()
    slopes = np.polyfit(np.arange(4), log_ratio(bulk).reshape(20, 4).T, 1)[0]
    table = sd.tl.compare(bulk, formula="~ arm * visit", reference_type="Mono").set_index(["term", "cell_type"])
    row = table.loc["arm:visit", "B"]
    assert row["p_value"] == pytest.approx(stats.ttest_ind(slopes[1::2], slopes[::2]).pvalue)
    assert row[["group", "reference"]].tolist() == ["drug:visit", "control"]
    assert "'arm' is the effect where visit is 0" in " ".join(table.attrs["notes"])


@pytest.mark.parametrize("formula", ["arm * visit + age", "arm * C(visit)", "arm / visit + log2(age)"])
def test_coefficients_are_those_of_statsmodels(formula):
    bulk = visits()
    table = sd.tl.compare(bulk, formula=formula, donor_key=None, reference_type="Mono").query("cell_type == 'B'")
    data = bulk.obs.assign(y=log_ratio(bulk))
    expected = smf.ols(f"y ~ {formula}".replace("log2", "np.log2"), data).fit().params.iloc[1:]
    np.testing.assert_allclose(sorted(table["log2_fold_change"]), sorted(expected))


@pytest.mark.parametrize(("n_donors", "missing"), [(20, 0), (20, 0.3), (8, 0.1)])
def test_false_positive_rate_with_repeated_visits(n_donors, missing):
    tables = []
    for seed in range(60):
        bulk = visits(n_donors, seed=seed)
        bulk.obsm["fractions"].loc[np.random.default_rng(seed).random(bulk.n_obs) < missing] = np.nan
        tables.append(sd.tl.compare(bulk, formula="~ arm * visit + age"))
    assert 0.03 < (pd.concat(tables)["p_value"] < 0.05).mean() < 0.07


def test_a_slope_and_an_interaction_are_found():
    bulk = visits(40, effect=lambda obs: 0.08 * obs["age"] + 0.3 * obs["visit"] * (obs["arm"] == "drug"))
    hits = sd.tl.compare(bulk, formula="~ arm * visit + age").query("fdr < 0.01")
    assert hits[["term", "cell_type"]].to_numpy().tolist() == [["age", "B"], ["arm:visit", "B"]]
    np.testing.assert_allclose(hits["log2_fold_change"], [0.08, 0.3], rtol=0.4)
    assert sd.tl.compare(bulk, "age")["group"].unique().tolist() == ["age"]
    assert sd.tl.compare(bulk, "arm", formula="visit * arm + age")["term"].unique().tolist() == ["arm", "visit:arm"]


def test_numbers_are_groups_or_a_slope_as_asked():
    bulk = visits()
    bulk.obs["years"] = bulk.obs["visit"] / 2
    assert sd.tl.compare(bulk, "slope(visit)")["p_value"].equals(sd.tl.compare(bulk, "years")["p_value"])
    assert sd.tl.compare(bulk, "C(years)")["p_value"].equals(sd.tl.compare(bulk, "visit")["p_value"])


@pytest.mark.parametrize("name", ["Patient ID", "subject", "donor_id"])
def test_usual_names_of_the_donor_column_are_found(name):
    bulk = visits()
    expected = sd.tl.compare(bulk, "arm")
    bulk.obs = bulk.obs.rename(columns={"donor": name})
    pd.testing.assert_frame_equal(table := sd.tl.compare(bulk, "arm"), expected)
    assert table.attrs["donor_key"] == name


@pytest.mark.parametrize("formula", ["~ study arm * `time (weeks)`", "`study arm`*time (weeks)"])
def test_any_column_name_works_in_a_formula(formula):
    bulk = visits()
    expected = sd.tl.compare(bulk, formula="~ arm * visit", reference="drug")
    bulk.obs = bulk.obs.rename(columns={"arm": "study arm", "visit": "time (weeks)", "age": "study"})
    table = sd.tl.compare(bulk, formula=formula, reference={"study arm": "drug"})
    assert table["p_value"].equals(expected["p_value"])
    assert table["term"].unique().tolist() == ["study arm", "time (weeks)", "study arm:time (weeks)"]


@pytest.mark.parametrize(
    "text", ["{open('ran', 'w')}", "I(open('ran', 'w'))", "C(open('ran', 'w'))", "age.to_csv('ran')"]
)
def test_a_formula_is_never_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bulk = visits()
    with pytest.raises(sd.InputError, match="cannot be read"):
        sd.tl.compare(bulk, formula=f"~ arm + {text}")
    bulk.obs[text] = bulk.obs["visit"]
    assert text in set(sd.tl.compare(bulk, formula=f"~ arm + `{text}`")["term"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (None, "Say what to test"),
        ("~ arms", "cannot be read from 'arms'"),
        ("~ arm + (1 | donor)", "donor_key="),
        ("~ arm +", "cannot be read"),
        ("~ arm(age)", "as a function"),
        ("~ arm - 1", "intercept"),
        ("~", "term to test"),
        ("~ (arm + age)**1", r"no \*\*"),
        ("~ log(visit)", "above 0"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(sd.InputError, match=message):
        sd.tl.compare(visits(), formula=formula)


def test_one_donor_a_group_is_refused():
    with pytest.raises(sd.InputError, match="donor_key=None"):
        sd.tl.compare(visits(2), "arm")


def test_a_type_is_tested_only_where_it_was_estimated():
    bulk = visits()
    expected = sd.tl.compare(bulk[8:], "arm", reference_type="Mono", donor_key=None)
    bulk.obsm["fractions"].iloc[:8, 0] = np.nan
    bulk.obsm["fractions"].loc[bulk.obs["arm"] == "drug", "DC"] = np.nan
    table = sd.tl.compare(bulk, "arm", reference_type="Mono", donor_key=None)
    assert table["p_value"][0] == pytest.approx(expected["p_value"][0])
    assert table["n_samples"].tolist() == [72, 80, 80, 80, 80, 40]
    assert table["p_value"].isna().tolist() == [False] * 4 + [True] * 2
    assert sd.tl.compare(bulk, "arm", groups={"M": ["Mono", "DC"]})["p_value"].notna().all()


def test_poor_fits_are_counted_and_named_when_they_fall_in_one_group(cells):
    bulk = sd.pp.pseudobulk(cells, n_samples=24, donor_key=None)
    bulk.obs["arm"], bulk.obs["side"] = np.repeat(["a", "b"], 12), ["x", "y"] * 12
    bulk.X[:6] = np.random.default_rng(0).permuted(bulk.X[:6], axis=1)
    with pytest.warns(sd.ScdeconvWarning):
        sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    with pytest.warns(sd.ScdeconvWarning, match="0 of 12 in 'b', 6 of 12 in 'a'"):
        row = sd.tl.compare(bulk, "arm").iloc[0]
    assert row["n_poor_fit"] == 6
    assert row["poor_fit_p_value"] == pytest.approx(stats.fisher_exact([[0, 12], [6, 6]]).pvalue)
    assert sd.tl.compare(bulk, "side")["poor_fit_p_value"][0] == pytest.approx(1)


@pytest.mark.parametrize("format_1", [False, True])
def test_a_type_that_a_tissue_lacks_is_no_difference(cells, format_1):
    cells.obs["tissue"] = np.where((np.arange(cells.n_obs) % 2) & (cells.obs["cell_type"] != "B"), "lung", "skin")
    bulk = sd.pp.pseudobulk(cells, n_samples=24, donor_key=None)
    sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    if format_1:
        bulk.obsm["fractions"] = bulk.obsm["fractions"].fillna(0)
        del bulk.uns["fractions"]["format_version"]
    table = sd.tl.compare(bulk, "tissue")
    assert table.loc[table["p_value"].isna(), "cell_type"].tolist() == ["B"]


@pytest.mark.parametrize("as_text", [True, False])
def test_repeated_samples_are_noticed_whatever_their_column_is_called(as_text):
    bulk = visits()
    expected = sd.tl.compare(bulk, "arm")
    donors = bulk.obs.pop("donor")
    bulk.obs["decade"], bulk.obs["plate"] = (bulk.obs["age"] // 10).astype(int), list("abcde") * 16
    bulk.obs["code"] = "P" + donors.astype(str) if as_text else donors
    pd.testing.assert_frame_equal(table := sd.tl.compare(bulk, "arm"), expected)
    assert table.attrs["donor_key"] == "code"


def test_the_donor_is_preferred_to_a_biopsy_that_was_sequenced_twice():
    twice = ad.concat([visits(n_visits=2)] * 2, index_unique="_")
    twice.obs["biopsy"] = [name.partition("_")[0] for name in twice.obs_names]
    twice.obs["who"] = twice.obs.pop("donor")
    assert sd.tl.compare(twice, "arm").attrs["donor_key"] == "who"


def test_pairs_are_noticed_by_their_layout_where_they_are_not_alike():
    bulk = study(who=[f"p{k}" for k in range(20)] * 2)
    assert sd.tl.compare(bulk, "group")["n_donors"].max() == 20


def test_a_few_large_sets_within_the_groups_are_asked_about():
    bulk = visits(4, 10)
    bulk.obs = bulk.obs.rename(columns={"donor": "cage"})
    with pytest.raises(sd.InputError, match=r"donor_key='cage'.*donor_key=None"):
        sd.tl.compare(bulk, "arm")
    assert sd.tl.compare(bulk, "visit").attrs["donor_key"] is None


def test_the_samples_names_may_tell_their_donors():
    bulk = visits()
    expected = sd.tl.compare(bulk, "arm")
    bulk.obs_names = "P" + bulk.obs.pop("donor").astype(str) + "_week" + bulk.obs["visit"].astype(str)
    pd.testing.assert_frame_equal(sd.tl.compare(bulk, "arm"), expected)


@pytest.mark.parametrize("arguments", [{"groupby": "group"}, {"formula": "group * diet"}])
@pytest.mark.parametrize("size", [8, 20])
def test_the_conditions_of_a_factorial_study_are_no_donors(arguments, size):
    is_fat = np.arange(2 * size) % 2 == 1
    bulk = study((size, size), np.where(is_fat[:, None], [4, 1, 1, 1, 1, 1], 1), diet=np.where(is_fat, "fat", "lean"))
    bulk.obs["condition"] = bulk.obs["group"] + ", " + bulk.obs["diet"]
    assert sd.tl.compare(bulk, **arguments).attrs["donor_key"] is None


def test_an_age_that_moves_the_cells_is_no_donor():
    age = np.random.default_rng(0).integers(20, 80, 300)
    bulk = study((150, 150), np.exp(np.outer((age - 20) ** 2, [0.001, 0, -0.001, 0, 0, 0])), age=age)
    assert sd.tl.compare(bulk, "group").attrs["donor_key"] is None


def test_ages_scores_and_batches_are_no_donors():
    rng = np.random.default_rng(0)
    batch, score = rng.integers(4, size=40), rng.integers(20, size=40) / 8
    folds = rng.lognormal(0, 1, (4, 6))[batch] * np.exp(np.outer(score, [1, 0, 0, 0, 0, 0]))
    bulk = study(folds=folds, batch=batch, score=score, files=[[k] for k in range(40)], age=rng.integers(40, 70, 40))
    assert sd.tl.compare(bulk, "group").attrs["donor_key"] is None


@pytest.mark.parametrize("codes", [[1, 2, 3], [1.0, 2.0, 3.0], [2019, 2020, 2023]])
def test_batches_coded_as_numbers_are_groups(codes):
    batch = np.repeat([0, 1, 2, 0, 1, 2], [18, 4, 18, 4, 32, 4])
    bulk = study((40, 40), np.where(np.outer(batch == 1, [1, 0, 0, 0, 0, 0]), 4, 1), batch=np.array(codes)[batch])
    assert changed(sd.tl.compare(bulk, "group", covariates="slope(batch)")) == [["b", "B"]]
    assert changed(sd.tl.compare(bulk, "group", covariates="batch")) == []
    assert changed(sd.tl.compare(bulk, formula="~ group + batch")) == [[f"{codes[1]:.0f}", "B"]]
    assert sd.tl.compare(bulk, "batch", reference=codes[1])["reference"][0] == f"{codes[1]:.0f}"


def test_the_ages_of_a_few_donors_are_a_slope():
    bulk = visits(8)
    bulk.obs["age"] = bulk.obs["age"].round()
    assert set(sd.tl.compare(bulk, formula="~ arm + age")["group"]) == {"drug", "age"}


def test_spaces_around_a_label_do_not_count_and_a_blank_is_missing():
    bulk = visits()
    expected = sd.tl.compare(bulk[:-1], "arm")
    bulk.obs["donor"] = [f"d{donor}{' ' * (k % 2)}" for k, donor in enumerate(bulk.obs["donor"])]
    bulk.obs["arm"] = [*(arm + " " * (k % 3) for k, arm in enumerate(bulk.obs["arm"][:-1])), " "]
    pd.testing.assert_frame_equal(sd.tl.compare(bulk, "arm"), expected)


def test_labels_that_differ_only_in_case_are_refused_unless_asked_for():
    bulk = study(genotype=["Aa", "aa"] * 20)
    for arguments in ({"groupby": "genotype"}, {"groupby": "group", "covariates": "genotype"}):
        with pytest.raises(sd.InputError, match="'Aa', 'aa'"):
            sd.tl.compare(bulk, **arguments)
    assert sd.tl.compare(bulk, "C(genotype)")["group"][0] == "aa"


def test_the_change_in_share_is_the_t_test_on_the_fractions():
    bulk = study(folds=np.repeat([[1] * 6, [1, 3, 1, 1, 1, 1]], 20, axis=0))
    row, shares = sd.tl.compare(bulk, "group").iloc[0], bulk.obsm["fractions"]["B"]
    expected = stats.ttest_ind(shares[20:], shares[:20])
    assert row["share_change"] == pytest.approx(row["mean"] - row["mean_reference"])
    np.testing.assert_allclose(
        row[["share_p_value", "share_lower", "share_upper"]].tolist(),
        [expected.pvalue, *expected.confidence_interval()],
    )
    assert row["share_p_value"] < 1e-6 < 0.05 < row["p_value"]
    assert row["relative_to"] == "unchanged types"


def test_where_most_types_change_no_baseline_is_claimed():
    bulk = study(folds=np.repeat([[1] * 6, [0.25, 0.5, 1, 2, 4, 8]], 20, axis=0))
    with pytest.warns(sd.ScdeconvWarning, match="no baseline"):
        table = sd.tl.compare(bulk, "group")
    logs = np.log2(bulk.obsm["fractions"])
    np.testing.assert_allclose(table["log2_fold_change"], logs[20:].mean() - logs[:20].mean())
    assert set(table["relative_to"]) == {"whole sample"}
    assert not table["in_baseline"].any()
    assert set(sd.tl.compare(bulk, "group", reference_type="CD8")["relative_to"]) == {"CD8"}


@pytest.fixture(scope="module")
def without_b(simulate_cells):
    """Samples that have no B cells, and a signature that has. One arm has thrice the monocytes."""
    cells = simulate_cells(types=("B", "NK", "Mono", "CD4", "CD8"), n_genes=600)
    amounts = np.random.default_rng(0).lognormal(0, 0.3, (40, 5)) * np.repeat([[0, 1, 1, 1, 1], [0, 1, 3, 1, 1]], 20, 0)
    table = pd.DataFrame(amounts / amounts.sum(axis=1, keepdims=True), columns=cells.obs["cell_type"].cat.categories)
    bulk = sd.pp.pseudobulk(cells, proportions=table, donor_key=None)
    bulk.obs["arm"] = np.repeat(["a", "b"], 20)
    cells.obs["lineage"] = cells.obs["cell_type"].astype(str).replace({"CD4": "T", "CD8": "T"})
    return bulk, sd.tl.build_signature(cells), sd.tl.build_signature(cells, groupby="lineage", state_key="cell_type")


def test_a_type_that_may_be_absent_throughout_is_not_tested(without_b):
    bulk = sd.tl.deconvolve(*without_b[:2], copy=True)
    table = sd.tl.compare(bulk, "arm")
    assert table.loc[table["p_value"].isna(), "cell_type"].tolist() == ["B"]
    assert changed(table) == [["b", "Mono"]]
    assert "may be absent throughout: 'B'" in " ".join(table.attrs["notes"])
    assert sd.tl.compare(bulk, "arm", groups={"Lymphoid": ["B", "NK"]})["p_value"].notna().all()


def test_a_rare_type_is_tested_if_it_clearly_rises_or_is_said_to_be_present():
    bulk = study(folds=[1, 1, 1, 1, 1, 0.02])
    bulk.obsm["fractions_lower"] = bulk.obsm["fractions"].assign(DC=0)
    assert sd.tl.compare(bulk, "group")["p_value"].count() == 5
    assert sd.tl.compare(bulk, "group", present="DC")["p_value"].count() == 6
    bulk.obsm["fractions"].iloc[20:, 5] *= 12
    with pytest.warns(sd.ScdeconvWarning, match=r"hits are of absent types.*'DC'"):
        assert changed(sd.tl.compare(bulk, "group")) == [["b", "DC"]]
    with pytest.raises(sd.InputError, match="present= names 'pDC'"):
        sd.tl.compare(bulk, "group", present=["pDC"])


@pytest.mark.parametrize("level", ["type", "state"])
def test_joined_results_give_the_table_of_the_whole(without_b, level):
    bulk = sd.tl.deconvolve(without_b[0], without_b[2], copy=True)
    table = sd.tl.compare(bulk, "arm", level=level)
    pd.testing.assert_frame_equal(sd.tl.compare(ad.concat([bulk[:15], bulk[15:]]), "arm", level=level), table)
    assert ("CD4" in set(table["cell_type"])) == (level == "state")
