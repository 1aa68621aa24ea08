import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scdeconv as sd

NUMBERS = ["mean", "log2_fold_change", "p_value", "df"]


@pytest.fixture(scope="module")
def fitted(simulate_cells):
    """Eight slides of 60 spots, and their signature. Each has more B cells at its edge, and none has NK cells."""
    signature = sd.tl.build_signature(simulate_cells(types=("B", "T", "Mono", "DC", "NK"), n_genes=300))
    rng, profiles = np.random.default_rng(0), signature.to_df().loc[["B", "T", "Mono", "DC"]]
    slide, is_edge = np.repeat(np.arange(8), 60), np.tile(np.arange(60) < 30, 8)
    amounts = rng.gamma(rng.lognormal(0, 0.2, (8, 4))[slide] * np.where(is_edge[:, None], [4, 1, 1, 1], 1))
    means = amounts @ profiles.to_numpy()
    obs = {"library_id": [f"slide{k}" for k in slide], "arm": np.where(slide < 4, "a", "b")}
    obs |= {"zone": np.where(is_edge, "edge", "core"), "distance": rng.random(len(slide))}
    counts = rng.poisson(2000 * means / means.sum(axis=1, keepdims=True)).astype(np.float32)
    spots = ad.AnnData(counts, pd.DataFrame(obs).rename(index=str), signature.var[[]])
    sd.tl.deconvolve_spots(spots, signature)
    return spots, signature


@pytest.fixture
def spots(fitted):
    return fitted[0].copy()


def averaged(spots, *columns):
    """The means of the spots, as a table that is no result."""
    means = sd.get.fractions(spots).drop(columns="NK").groupby([spots.obs[name] for name in columns]).mean()
    obs = means.index.to_frame(index=False).rename(index=str)
    return ad.AnnData(obs=obs, obsm={"fractions": means.set_axis(obs.index)})


def assert_same_tests(table, expected):
    assert table.loc[table["p_value"].isna(), "cell_type"].tolist() == ["NK"]
    np.testing.assert_allclose(table.loc[table["cell_type"] != "NK", NUMBERS], expected[NUMBERS], rtol=1e-5)


def test_a_slide_is_one_sample(spots):
    table = sd.tl.compare(spots, "arm")
    assert_same_tests(table, sd.tl.compare(averaged(spots, "library_id", "arm"), "arm"))
    assert table["n_donors"].max() == 8


def test_slides_of_one_donor_are_not_independent(spots):
    spots.obs["patient"] = np.arange(spots.n_obs) // 120
    table = sd.tl.compare(spots, "arm")
    assert_same_tests(table, sd.tl.compare(averaged(spots, "library_id", "patient", "arm"), "arm"))
    assert table.loc[0, ["n_samples", "n_donors"]].tolist() == [8, 4]


def test_regions_are_paired_within_their_slides(spots):
    table = sd.tl.compare(spots, "zone")
    assert_same_tests(table, sd.tl.compare(averaged(spots, "library_id", "zone"), "zone", donor_key="library_id"))
    assert table.loc[table["fdr"] < 0.01, "cell_type"].tolist() == ["B"]


def test_only_the_spots_of_a_region_count(spots):
    is_edge = spots.obs["zone"] == "edge"
    for region in ({"zone": "edge"}, {"zone": ["edge"]}, is_edge):
        pd.testing.assert_frame_equal(sd.tl.compare(spots, "arm", region=region), sd.tl.compare(spots[is_edge], "arm"))


def test_a_mask_in_another_order_is_matched_by_its_spots_names(spots):
    is_edge = spots.obs["zone"] == "edge"
    table = sd.tl.compare(spots, "arm", region=is_edge[::-1])
    pd.testing.assert_frame_equal(table, sd.tl.compare(spots[is_edge], "arm"))


def test_slides_that_were_fitted_apart_are_told_apart_once_joined(fitted):
    spots, signature = fitted
    parts = [sd.tl.deconvolve_spots(spots[k : k + 60], signature, copy=True) for k in range(0, 480, 60)]
    joined = ad.concat(parts)
    assert sd.tl.compare(joined, "arm")["n_donors"].max() == 8
    joined.obs = joined.obs.rename(columns={"library_id": "block"})
    with pytest.raises(sd.InputError, match="set donor_key="):
        sd.tl.compare(joined, "arm")
    assert sd.tl.compare(joined, "arm", donor_key="block")["n_donors"].max() == 8


def test_survival_takes_a_slide_for_a_patient(spots):
    spots.obs["days"], spots.obs["died"] = np.repeat([5, 2, 7, 1, 8, 4, 3, 6], 60), 1
    with pytest.warns(sd.ScdeconvWarning, match="8 events"):
        assert sd.tl.survival(spots, "days", "died")["n_patients"].max() == 8


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (slice(60), {"groupby": "zone"}, "several slides"),
        (slice(180, 300), {"groupby": "arm"}, "needs two"),
        (slice(None), {"groupby": "library_id"}, "needs two"),
        (slice(None), {"groupby": "distance"}, "over 20 parts"),
        (slice(None), {"groupby": "arm", "region": {"zone": "rim"}}, "'core', 'edge'"),
        (slice(None), {"groupby": "arm", "region": "edge"}, "region= takes"),
    ],
)
def test_what_has_no_replicates_is_refused(spots, rows, arguments, message):
    with pytest.raises(sd.InputError, match=message):
        sd.tl.compare(spots[rows], **arguments)
