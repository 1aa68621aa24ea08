import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import optimize, stats

import scdeconv as sd

TYPES = ["B", "T", "Mono", "Tumour"]


def cohort(n=120, seed=0, hazard_ratio=2):
    """Each doubling of B cells multiplies the hazard. Times are whole months, so many are tied, and some are 0."""
    rng = np.random.default_rng(seed)
    amounts = rng.lognormal(0, 0.7, (n, 4)) * [1, 2, 1, 8]
    obs = pd.DataFrame({"age": rng.normal(60, 10, n), "stage": rng.integers(1, 4, n)}).rename(index="s{}".format)
    shares = pd.DataFrame(amounts / amounts.sum(axis=1, keepdims=True), obs.index, TYPES)
    hazard = hazard_ratio ** (log_odds(shares["B"]) + 3.5) * np.exp(0.03 * (obs["age"] - 60) + (obs["stage"] == 2))
    event, end = rng.exponential(30 / hazard), rng.uniform(0, 60, n)
    obs = obs.assign(months=np.minimum(event, end).astype(int), died=(event < end).astype(int))
    return AnnData(obs=obs, obsm={"fractions": shares})


def log_odds(share):
    return np.log2(share / (1 - share))


def slow_cox(matrix, times, events):
    """The first coefficient and its standard error, from Efron's partial likelihood as it is defined."""

    def loss(beta):
        risks, total = np.exp(matrix @ beta), -(matrix @ beta)[events].sum()
        for time in set(times[events]):
            tied = risks[events & (times == time)]
            total += np.log(risks[times >= time].sum() - tied.sum() * np.arange(len(tied)) / len(tied)).sum()
        return total

    beta, steps = optimize.minimize(loss, np.zeros(matrix.shape[1]), jac="3-point").x, 1e-3 * np.eye(matrix.shape[1])
    hessian = [
        [loss(beta + a + b) - loss(beta + a - b) - loss(beta - a + b) + loss(beta - a - b) for a in steps]
        for b in steps
    ]
    return beta[0], np.sqrt(np.linalg.inv(np.array(hessian) / 4e-6)[0, 0])


@pytest.mark.parametrize("adjusted", [False, True])
@pytest.mark.parametrize("reference_type", [None, "Tumour"])
def test_hazard_ratios_are_those_of_the_definition(adjusted, reference_type):
    bulk = cohort()
    obs, shares = bulk.obs, bulk.obsm["fractions"]
    assert (obs["months"] == 0).any()
    covariates = ["age", "stage"] if adjusted else None
    table = sd.tl.survival(bulk, "months", "died", covariates=covariates, reference_type=reference_type)
    own = log_odds(shares["B"]) if reference_type is None else np.log2(shares["B"] / shares["Tumour"])
    matrix = np.column_stack([own, *[obs["age"] / 10, obs["stage"] == 2, obs["stage"] == 3] * adjusted])
    beta, error = slow_cox(matrix, obs["months"].to_numpy(), obs["died"].to_numpy() == 1)
    expected = [*np.exp([beta, *stats.norm(beta, error).interval(0.95)]), 2 * stats.norm.sf(abs(beta) / error)]
    np.testing.assert_allclose(
        table.loc[0, ["hazard_ratio", "lower", "upper", "p_value"]].tolist(), expected, rtol=1e-3
    )
    assert table["relative_to"][0] == (reference_type or "all other cells")
    np.testing.assert_allclose(table["fdr"].dropna(), stats.false_discovery_control(table["p_value"].dropna()))
    assert table["p_value"].isna().tolist() == [label == reference_type for label in TYPES]


def test_a_known_hazard_ratio_is_found():
    row = sd.tl.survival(cohort(400), "months", "died", covariates=["age", "stage"]).iloc[0]
    assert 1.5 < row["lower"] < 2 < row["upper"] < 2.6


@pytest.mark.parametrize(
    ("codes", "event"),
    [
        ((False, True), None),
        ((0.0, 1.0), None),
        (("Alive", "Dead "), None),
        (("0:LIVING", "1:DECEASED"), None),
        (("no", "Yes"), "yes"),
        ((1, 2), 2),
        ((1, 0), 0),
    ],
)
def test_events_may_be_coded_in_many_ways(codes, event):
    bulk = cohort(60)
    expected = sd.tl.survival(bulk, "months", "died")
    bulk.obs["died"] = [codes[died] for died in bulk.obs["died"]]
    bulk.obs["months"] = pd.to_timedelta(30 * bulk.obs["months"], "D") if event else bulk.obs["months"].astype(str)
    pd.testing.assert_frame_equal(sd.tl.survival(bulk, "months", "died", event=event), expected)


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({"died": [1, 2] * 30}, {}, "holds '1', '2'. Set event="),
        ({"died": ["yes", "no"] * 30}, {}, "Set event="),
        ({"died": ["Dead", "Alive", "Not Reported"] * 20}, {}, "'Not Reported'"),
        ({}, {"event": "dead"}, "has no 'dead'"),
        ({"died": 0}, {}, "0 events"),
        ({"died": np.nan}, {}, "No sample has"),
        ({"died": [1] * 4 + [0] * 56}, {}, "4 events"),
        ({"died": [1] * 12 + [0] * 48}, {"covariates": "stage"}, "12 events for 3 coefficients"),
        ({"months": np.arange(60) - 1}, {}, "holds '-1', in 's0'"),
        ({"months": ["[Not Available]", *range(59)]}, {}, "Not Available"),
        ({}, {"covariates": "sex"}, "no column 'sex'"),
        ({}, {"covariates": "died"}, "is the outcome"),
        ({"patient": np.arange(60) // 2}, {}, "differ in 'months'"),
    ],
)
def test_bad_input(columns, arguments, message):
    bulk = cohort(60)
    bulk.obs = bulk.obs.assign(**columns)
    with pytest.raises(sd.InputError, match=message):
        sd.tl.survival(bulk, "months", "died", **arguments)


def test_few_events_are_warned_of():
    bulk = cohort(60)
    bulk.obs["died"] = [1] * 7 + [0] * 53
    with pytest.warns(sd.ScdeconvWarning, match="7 events"):
        sd.tl.survival(bulk, "months", "died")


def test_samples_with_gaps_are_left_out_and_an_absent_type_is_not_tested():
    bulk = cohort()
    bulk.obsm["fractions"]["NK"] = 0.0
    expected = sd.tl.survival(bulk[4:], "months", "died", covariates="age")
    for k, column in enumerate(["months", "died", "age"]):
        bulk.obs[column] = bulk.obs[column].mask(bulk.obs_names == f"s{k}")
    bulk.obsm["fractions"].loc["s3"] = np.nan
    pd.testing.assert_frame_equal(table := sd.tl.survival(bulk, "months", "died", covariates="age"), expected)
    assert table["p_value"].isna().tolist() == [False] * 4 + [True]


def test_a_group_with_no_events_and_a_constant_column_do_no_harm():
    bulk = cohort()
    bulk.obs["cured"], bulk.obs["sex"] = (bulk.obs["died"] == 0) & (np.arange(120) < 40), "female"
    table = sd.tl.survival(bulk, "months", "died", covariates=["cured", "sex"])
    expected = sd.tl.survival(bulk[~bulk.obs["cured"]], "months", "died")
    np.testing.assert_allclose(table[["hazard_ratio", "p_value"]], expected[["hazard_ratio", "p_value"]], rtol=1e-3)


def test_a_share_that_orders_the_deaths_exactly_has_no_estimate():
    bulk = cohort(20)
    bulk.obs["months"], bulk.obs["died"] = bulk.obsm["fractions"]["B"].rank(), 1
    assert sd.tl.survival(bulk, "months", "died")["hazard_ratio"].isna().tolist() == [True, False, False, False]


@pytest.mark.parametrize(("name", "as_text"), [("patient", True), ("code", True), ("code", False)])
def test_a_patient_counts_once(name, as_text):
    bulk = cohort(60)
    bulk.obs[name] = bulk.obs_names if as_text else np.arange(60)
    twice = AnnData(obs=pd.concat([bulk.obs] * 2).set_axis(np.arange(120).astype(str)))
    twice.obsm["fractions"] = pd.concat([bulk.obsm["fractions"]] * 2).set_axis(twice.obs_names)
    with pytest.raises(sd.InputError, match=f"donor_key='{name}' to average"):
        sd.tl.survival(twice, "months", "died")
    expected = sd.tl.survival(bulk, "months", "died")
    pd.testing.assert_frame_equal(sd.tl.survival(twice, "months", "died", donor_key=name), expected)


def test_the_time_in_another_column_is_no_patient():
    bulk = cohort()
    bulk.obs["died"], bulk.obs["days"] = 1, 30 * bulk.obs["months"]
    assert sd.tl.survival(bulk, "months", "died")["n_patients"][0] == 120


def test_the_curves_are_kaplan_and_meiers():
    from matplotlib.figure import Figure
    from statsmodels.duration.survfunc import SurvfuncRight

    bulk = cohort()
    (ax,) = sd.pl.survival(bulk, "months", "died", cell_types="B", fig=Figure()).axes
    high = bulk.obs[bulk.obsm["fractions"]["B"] > bulk.obsm["fractions"]["B"].median()]
    expected, drawn = SurvfuncRight(high["months"], high["died"]), dict(ax.lines[-1].get_xydata())
    np.testing.assert_allclose([drawn[time] for time in expected.surv_times], expected.surv_prob, atol=1e-12)
    assert ax.texts[0].get_text().startswith(f"HR {sd.tl.survival(bulk, 'months', 'died')['hazard_ratio'][0]:.2f}")
