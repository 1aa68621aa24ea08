import re

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import statsmodels.api as sm
from anndata import AnnData
from scipy import sparse, stats

import scdeconv as sd

TYPES = ["Mono", "CD4", "B", "NK"]
GENES = pd.Index([f"GENE{k}" for k in range(600)])
RAISED = GENES[-40:]
PROFILES = np.random.default_rng(0).lognormal(0, 0.7, (4, 600)) * np.random.default_rng(1).lognormal(0, 0.8, 600)
PROFILES[:, :160] *= np.where(np.arange(160) // 40 == np.arange(4)[:, None], 3, 0.01)
PROFILES[:, -40:] = PROFILES[0, -40:]
PROFILES /= PROFILES.sum(axis=1, keepdims=True)
SIGNATURE = pd.DataFrame(1e6 * PROFILES.T, index=GENES, columns=TYPES)


def study(seed=0, fold=lambda obs: 4 ** (obs["arm"] == "b"), shift=1, n_visits=1, n_samples=120, tied=False):
    """`fold` multiplies the last 40 genes in monocytes, and `shift` the monocytes of arm b. The truth is in obsm."""
    rng, donor = np.random.default_rng(seed), np.arange(n_samples) // n_visits
    obs = {"donor": donor, "arm": np.where(donor % 2, "b", "a"), "visit": np.arange(n_samples) % n_visits}
    obs = pd.DataFrame(obs | {"score": rng.uniform(0, 1, n_samples)}).rename(index="s{}".format)
    shares = rng.lognormal(0, 0.5, (n_samples, 4)) * [3, 4, 1.5, 1.5]
    shares[obs["arm"] == "b", 0] *= shift
    if tied:
        shares[:, 3] = shares[:, 2]
    shares /= shares.sum(axis=1, keepdims=True)
    parts = shares[:, :, None] * PROFILES * rng.lognormal(0, 0.15, (donor[-1] + 1, *PROFILES.shape))[donor]
    parts[:, 0, -40:] *= np.reshape(np.asarray(fold(obs)), (-1, 1))
    counts = rng.poisson(1e6 * parts.sum(axis=1) * rng.lognormal(0, 0.1, (n_samples, 600))).astype(np.float32)
    return AnnData(counts, obs, pd.DataFrame(index=GENES), obsm={"flow": pd.DataFrame(shares, obs.index, TYPES)})


def deconvolved(**options):
    return sd.tl.deconvolve(study(**options), SIGNATURE, unit="umi", copy=True)


def score(table):
    """The raised genes that are found in monocytes, and all other hits."""
    hits = table[table["fdr"] < 0.05]
    right = (hits["cell_type"] == "Mono") & hits["gene"].isin(RAISED) & (hits["log2_fold_change"] > 0)
    return right.sum(), (~right).sum()


@pytest.mark.parametrize("shift", [1, 2])
def test_a_change_is_found_in_its_own_type(shift):
    table = sd.tl.compare_expression(deconvolved(shift=shift), "arm")
    found, elsewhere = score(table)
    assert found >= 38
    assert elsewhere <= 4
    assert len(table) == 4 * 600
    raised = table[(table["cell_type"] == "Mono") & table["gene"].isin(RAISED)]
    assert raised["log2_fold_change"].median() == pytest.approx(2, abs=0.4)
    assert (raised["bulk_fdr"] < 0.01).all()


def test_composition_alone_gives_no_hit_even_with_badly_measured_fractions():
    with_hits = 0
    for seed in range(20):
        bulk = study(seed, fold=lambda obs: 1, shift=2.5)
        flow = bulk.obsm["flow"] * np.random.default_rng(seed).lognormal(0, 0.4, (120, 4))
        table = sd.tl.compare_expression(bulk, "arm", fractions=1000 * flow)
        assert table["p_value"].notna().mean() > 0.6
        assert (table["bulk_fdr"] < 0.05).sum() < 20
        with_hits += (table["fdr"] < 0.05).any()
    assert with_hits <= 2


@pytest.mark.parametrize(
    ("formula", "term", "fold"),
    [
        ("~ score + arm", "score", lambda obs: 1 + 5 * obs["score"]),
        ("~ arm * visit", "arm:visit", lambda obs: 1 + 4 * obs["visit"] * (obs["arm"] == "b")),
    ],
)
def test_slopes_and_interactions_with_repeated_visits(formula, term, fold):
    table = sd.tl.compare_expression(study(fold=fold, n_visits=2, n_samples=200), formula=formula, fractions="flow")
    found, elsewhere = score(table[table["term"] == term])
    assert found >= 36
    assert elsewhere <= 5
    assert (table.loc[table["term"] != term, "fdr"] < 0.05).sum() <= 1


def test_pairs_with_the_donor_as_a_covariate():
    bulk = study(fold=lambda obs: 4 ** obs["visit"], n_visits=2, n_samples=160)
    assert score(sd.tl.compare_expression(bulk, "visit", covariates="donor", fractions="flow"))[0] >= 36


def test_the_unit_of_a_slope_changes_only_its_size():
    bulk = study(fold=lambda obs: 1 + 5 * obs["score"])
    bulk.obs["scaled"] = 1e9 * (bulk.obs["score"] + 100)
    for verb in sd.tl.compare, sd.tl.compare_expression:
        expected, table = (verb(bulk, name, key="flow") for name in ("score", "scaled"))
        np.testing.assert_allclose(table["p_value"], expected["p_value"], rtol=1e-3)
        np.testing.assert_allclose(1e9 * table["log2_fold_change"], expected["log2_fold_change"], atol=1e-3)


def test_mixtures_without_noise_give_no_hit():
    bulk = study(shift=2)
    bulk.X = 1e6 * bulk.obsm["flow"].to_numpy() @ PROFILES
    assert sd.tl.compare_expression(bulk, "arm", fractions="flow")["bulk_fdr"].min() > 0.5


def test_donors_own_expression_is_no_difference_between_arms():
    bulk = study(fold=lambda obs: 1, n_visits=6)
    table, naive = (sd.tl.compare_expression(bulk, "arm", fractions="flow", donor_key=key) for key in ("auto", None))
    assert (table["p_value"].dropna() < 0.05).mean() < 0.06
    assert (table["bulk_fdr"] < 0.05).mean() < 0.005 < (naive["bulk_fdr"] < 0.05).mean()


def test_a_covariate_explains_a_confounded_change():
    bulk = study(fold=lambda obs: 1 + 5 * obs["score"], n_samples=200)
    bulk.obs["old"] = bulk.obs["score"] + np.random.default_rng(0).normal(0, 0.15, 200) > 0.5
    assert score(sd.tl.compare_expression(bulk, "old", fractions="flow"))[0] > 30
    assert score(sd.tl.compare_expression(bulk, "old", fractions="flow", covariates="score")) == (0, 0)


@pytest.mark.parametrize("covariates", ["batch", None])
def test_a_batch_neither_hides_nor_makes_a_change(covariates):
    def run(**options):
        bulk, rng = study(shift=2, **options), np.random.default_rng(0)
        bulk.obs["batch"] = pd.Categorical(rng.integers(4, size=120))
        bulk.X *= rng.lognormal(0, 0.3, (4, 600))[bulk.obs["batch"]]
        sd.tl.deconvolve(bulk, SIGNATURE, unit="umi")
        return sd.tl.compare_expression(bulk, "arm", covariates=covariates)

    assert score(run())[0] >= 36
    assert (run(fold=lambda obs: 1)["bulk_fdr"] < 0.05).mean() < 0.01


def test_the_change_in_the_bulk_is_that_of_statsmodels():
    bulk = study(fold=lambda obs: 1.3 ** (obs["arm"] == "b"))
    shares, values = (
        bulk.obsm["flow"].to_numpy(),
        bulk.X / np.median(bulk.X / (bulk.obsm["flow"].to_numpy() @ PROFILES), 1)[:, None],
    )
    design = np.column_stack([bulk.obs["arm"] == "b", shares])
    fits = [sm.OLS(np.log(column), design).fit(cov_type="HC2") for column in values[:, -40:].T]
    table = sd.tl.compare_expression(bulk, "arm", fractions="flow", adjust=False)
    rows = table[(table["cell_type"] == "Mono") & table["gene"].isin(RAISED)]
    np.testing.assert_allclose(rows["bulk_log2_fold_change"], [fit.params[0] / np.log(2) for fit in fits], atol=0.01)
    assert stats.spearmanr(rows["bulk_fdr"], [fit.pvalues[0] for fit in fits]).statistic > 0.95


def test_a_change_in_most_genes_is_not_explained_away():
    bulk, rng = study(fold=lambda obs: 1), np.random.default_rng(0)
    # The groups lie at the two ends of a pattern that also varies within them, as subtypes of a cancer do.
    pattern, loadings = 4 * (bulk.obs[["arm"]] == "b").to_numpy() + rng.normal(size=(120, 1)), rng.normal(0, 0.2, 600)
    bulk.X = rng.poisson(bulk.X * np.exp(pattern * loadings)).astype(np.float32)
    table = sd.tl.compare_expression(bulk, "arm", fractions="flow")
    assert (table["bulk_fdr"][:600][np.abs(loadings) > 0.1] < 0.05).mean() > 0.9


def test_the_log_says_what_was_adjusted_for_and_that_can_be_turned_off(caplog):
    bulk, rng = study(), np.random.default_rng(0)
    bulk.X *= rng.lognormal(0, 0.3, (2, 600))[rng.integers(2, size=120)]
    with caplog.at_level("INFO", "scdeconv"):
        adjusted = sd.tl.compare_expression(bulk, "arm", fractions="flow")
    assert re.search("Adjusted for: .*errors in the shares.*hidden factor", caplog.text)
    plain = sd.tl.compare_expression(bulk, "arm", fractions="flow", adjust=False)
    assert plain.attrs["notes"][-1] == "Adjusted for: composition, counting noise."
    assert adjusted["bulk_fdr"][560:600].median() < plain["bulk_fdr"][560:600].median()


@pytest.mark.parametrize("per_length", [False, True])
def test_a_group_that_was_sequenced_less_deeply_has_next_to_no_hit(per_length):
    n_hits = 0
    for seed in range(5):
        bulk, rng = study(seed, fold=lambda obs: 1), np.random.default_rng(seed)
        depth = np.where(bulk.obs[["arm"]] == "b", 0.01, 1) * rng.lognormal(-3, 2, 600)
        bulk.X = rng.poisson(bulk.X * depth) / rng.lognormal(0, 0.7 * per_length, 600)
        table = sd.tl.compare_expression(bulk, "arm", fractions="flow")
        n_hits += (table["bulk_fdr"][:600] < 0.05).sum()
        assert re.search("Not adjusted for.*depth", " ".join(table.attrs["notes"]))
    assert n_hits <= 3


def test_the_reference_tells_whose_gene_changed_where_the_shares_cannot():
    bulk = study(fold=lambda obs: 1, n_samples=12)
    bulk.X[np.ix_(bulk.obs["arm"] == "b", range(5))] *= 4
    table = sd.tl.compare_expression(sd.tl.deconvolve(bulk, SIGNATURE, unit="umi", copy=True), "arm")
    hits = table[table["fdr"] < 0.05]
    assert hits["gene"].tolist() == GENES[:5].tolist()
    assert (hits["cell_type"] == "Mono").all()
    np.testing.assert_allclose(hits["log2_fold_change"], 2, atol=0.5)


def test_types_that_keep_one_ratio_are_nan_until_they_are_summed():
    bulk = study(tied=True)
    table = sd.tl.compare_expression(bulk, "arm", fractions="flow")
    tested = table["p_value"].notna().groupby(table["cell_type"], observed=True).any()
    assert tested.tolist() == [True, True, False, False]
    assert table.loc[table["p_value"].isna(), ["log2_fold_change", "fdr"]].isna().all(axis=None)
    assert "'B', 'NK'" in table.attrs["notes"][-1]
    assert score(table)[0] >= 38
    table = sd.tl.compare_expression(bulk, "arm", fractions="flow", groups={"Other": ["B", "NK"]})
    assert table.loc[table["cell_type"] == "Other", "p_value"].notna().mean() > 0.5


def test_groups_that_composition_alone_tells_apart_get_a_note():
    for shift in 2, 50:
        notes = sd.tl.compare_expression(study(shift=shift), "arm", fractions="flow").attrs["notes"]
        assert any("Composition follows" in note for note in notes) == (shift == 50)


def test_results_that_were_joined_are_tested_on_their_shares():
    bulk = deconvolved()
    assert score(sd.tl.compare_expression(anndata.concat([bulk[:60], bulk[60:]]), "arm"))[0] >= 38


def slides(seed=0, fold=4):
    """Eight slides of 300 spots. In arm b the last 40 genes are raised in the monocytes of the cortex."""
    rng, slide = np.random.default_rng(seed), np.repeat(np.arange(8), 300)
    obs = {"slide": slide.astype(str), "arm": np.where(slide % 2, "b", "a"), "zone": ["cortex", "medulla"] * 1200}
    obs, levels = pd.DataFrame(obs).rename(index=str), (PROFILES * rng.lognormal(0, 0.1, (8, 4, 600)))[slide]
    levels[(obs["arm"] == "b") & (obs["zone"] == "cortex"), 0, -40:] *= fold
    shares = rng.gamma(np.array([[0.6, 0.6, 0.3, 0.3], [1.2, 0.6, 0.3, 0.3]])[slide % 2]) + 1e-9
    counts = rng.poisson(3000 * np.einsum("sk,skg->sg", shares / shares.sum(axis=1, keepdims=True), levels))
    spots = AnnData(sparse.csr_matrix(counts.astype(np.float32)), obs, pd.DataFrame(index=GENES))
    return sd.tl.deconvolve_spots(spots, SIGNATURE, library_key="slide", copy=True)


def test_slides_are_the_samples_of_spots():
    spots = slides()
    table = sd.tl.compare_expression(spots, "arm", region={"zone": "cortex"})
    found, elsewhere = score(table)
    assert found >= 36
    assert elsewhere <= 4
    assert "8 slides are pooled into 8 samples" in table.attrs["notes"][0]
    assert score(sd.tl.compare_expression(spots, "arm", region={"zone": "medulla"})) == (0, 0)
    within = sd.tl.compare_expression(spots[spots.obs["arm"] == "b"], "zone", reference="medulla")
    assert score(within)[0] >= 30
    with pytest.raises(sd.InputError, match="several slides"):
        sd.tl.compare_expression(spots[spots.obs["slide"] == "0"], "zone")
    with pytest.raises(sd.InputError, match="region= chooses among the spots"):
        sd.tl.compare_expression(study(), "arm", fractions="flow", region={"arm": "a"})


def test_a_gene_is_not_tested_in_types_that_lack_it():
    table = sd.tl.compare_expression(study(), "arm", fractions="flow")
    markers = table[table["gene"].isin(GENES[:40])]
    assert markers.loc[markers["cell_type"] == "Mono", "p_value"].notna().all()
    assert markers.loc[markers["cell_type"] != "Mono", "p_value"].notna().mean() < 0.25


def test_too_few_samples_give_nan_and_a_warning():
    with pytest.warns(sd.ScdeconvWarning, match="cannot be told"):
        assert sd.tl.compare_expression(study(n_samples=8), "arm", fractions="flow")["p_value"].isna().all()


def test_gaps_silent_genes_and_samples_without_fractions():
    bulk = study()
    bulk.X[:, 0], bulk.X[:40, 1], bulk.X[np.arange(40), np.arange(560, 600)] = 0, np.nan, np.nan
    table = sd.tl.compare_expression(bulk, "arm", fractions=bulk.obsm["flow"][:-3])
    assert score(table)[0] >= 38
    assert table.loc[table["gene"].isin(GENES[:2]), ["p_value", "bulk_fdr"]].isna().all(axis=None)
    assert "'s119'" in table.attrs["notes"][0]
    assert np.isnan(bulk.X).sum() == 80


def test_the_form_of_the_input_does_not_matter():
    bulk = study()
    expected, flow = sd.tl.compare_expression(bulk, "arm", fractions="flow"), bulk.obsm["flow"]
    bulk.layers["logs"], bulk.X = np.log2(1 + bulk.X), sparse.csr_matrix(bulk.X * np.arange(1, 121)[:, None])
    for options in ({"fractions": 100 * flow[::-1].T}, {"key": "flow", "layer": "logs", "scale": "log2p1"}):
        pd.testing.assert_frame_equal(sd.tl.compare_expression(bulk, "arm", **options), expected, atol=2e-3, rtol=1e-3)


def test_what_was_not_measured_is_a_type_of_its_own():
    bulk = study()
    table = sd.tl.compare_expression(bulk, "arm", fractions=100 * bulk.obsm["flow"][["Mono", "B", "NK"]])
    assert table["cell_type"].unique().tolist() == ["Mono", "B", "NK", "unknown"]
    assert score(table)[0] >= 38


def test_bad_input():
    bulk = study()
    with pytest.raises(sd.InputError, match=r"Run sd\.tl\.deconvolve"):
        sd.tl.compare_expression(bulk, "arm")
    with pytest.raises(sd.InputError, match="not negative"):
        sd.tl.compare_expression(bulk, "arm", fractions=-bulk.obsm["flow"])
    bulk.X[7] = 0
    with pytest.raises(sd.InputError, match="'s7' is empty"):
        sd.tl.compare_expression(bulk, "arm", fractions="flow")


@pytest.mark.parametrize("fractions", [None, "flow"])
def test_cell_type_expression_leaves_shared_genes_unattributed(fractions):
    bulk = deconvolved()
    result = sd.tl.cell_type_expression(bulk, per_million=True, fractions=fractions)
    assert not result.varm["supported"]["CD4"][RAISED].any()
    assert result.varm["supported"]["CD4"][40:80].mean() > 0.7
    ratios = (
        np.nanmean(result.layers["CD4"][:, result.varm["supported"]["CD4"]], axis=0)
        / SIGNATURE["CD4"][result.varm["supported"]["CD4"]]
    )
    np.testing.assert_allclose(ratios, 1, atol=0.2)
    whole = sd.tl.cell_type_expression(bulk, fractions=fractions, groups={"Other": ["B", "NK"]})
    np.testing.assert_allclose(sum(whole.layers[name] for name in ("Mono", "CD4", "Other")), bulk.X, rtol=1e-5)


@pytest.mark.parametrize("verb", [sd.tl.cell_type_expression, sd.tl.compare_expression])
def test_values_that_changed_since_the_deconvolution_are_undone_or_refused(verb):
    def run(bulk):
        result = verb(bulk, groupby="arm")
        return result.layers["Mono"] if isinstance(result, AnnData) else result["p_value"].to_numpy()

    bulk = deconvolved(n_samples=40)
    logged, normalised = bulk.copy(), bulk.copy()
    sc.pp.log1p(logged)
    np.testing.assert_allclose(run(logged), run(bulk), rtol=1e-3, atol=2e-3)
    sc.pp.normalize_total(normalised)
    sc.pp.log1p(normalised)
    assert np.isfinite(run(normalised[::-1, :99:-1])).any()
    for values in [stats.zscore(bulk.X), np.sqrt(bulk.X), bulk.X + 500, bulk.X[[1, 0, *range(2, 40)]]]:
        bulk.X = values
        with pytest.raises(sd.InputError, match="changed since"):
            run(bulk)


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
def test_real_breast_tumours_differ_by_subtype_and_not_by_chance(shared):
    bulk = sd.io.read_bulk(
        shared / "panel/solid/bulk/tcga_brca.csv.gz", samples=shared / "panel/tumours/samples/brca.csv"
    )
    signature = sd.tl.build_signature(shared / "panel/solid/references/breast_wu_means.h5ad")
    sd.tl.deconvolve(bulk, signature, malignant="Cancer Epithelial")
    bulk.obs["kind"] = (
        bulk.obs["subtype"].astype(str).map({"BRCA.Basal": "basal", "BRCA.LumA": "luminal", "BRCA.LumB": "luminal"})
    )
    table = sd.tl.compare_expression(bulk, "kind", reference="luminal")
    bulk.obs["kind"] = np.random.default_rng(0).permutation(bulk.obs["kind"])
    assert not (sd.tl.compare_expression(bulk, "kind")["fdr"] < 0.05).any()
    own = table[table["cell_type"] == "Cancer Epithelial"].set_index("gene")
    assert (own["bulk_fdr"] < 0.05).sum() > 4000
    known = own.loc[["ESR1", "GATA3", "FOXA1", "FOXC1"]]
    assert (known["fdr"] < 0.05).all()
    assert np.sign(known["log2_fold_change"]).tolist() == [-1, -1, -1, 1]
