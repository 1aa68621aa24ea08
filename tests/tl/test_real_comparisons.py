"""The tests of fractions find what is known of real cohorts, and nothing where the labels are random."""

import shutil

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scdeconv as sd

pytestmark = pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")


@pytest.fixture(scope="module")
def lung(shared, tmp_path_factory):
    """57 lung tumours, and the normal tissue beside each."""
    folder, cache = shared / "panel/tumours", tmp_path_factory.mktemp("cache") / "files"
    shutil.copytree(shared / "published/catalogue", cache)
    bulk = sd.io.read_bulk(folder / "bulk/luad.csv.gz", samples=folder / "samples/luad.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCDECONV_CACHE", str(cache))
        sd.tl.deconvolve(bulk, "human/tumour", malignant=True)
    return bulk[:, :0].copy()


@pytest.fixture
def tumours(lung):
    return lung[lung.obs["sample_type"] == "tumour"].copy()


def test_tumours_against_their_normals_have_no_baseline(lung):
    with pytest.warns(sd.ScdeconvWarning, match="no baseline"):
        table = sd.tl.compare(lung, "sample_type").set_index("cell_type")
    changes = table.loc[["malignant", "Plasma cell", "Endothelial cell"]]
    assert (changes["fdr"] < 0.001).all()
    assert np.sign(changes[["log2_fold_change", "share_change"]]).T.to_numpy().tolist() == [[1, 1, -1]] * 2
    assert table["n_donors"].max() == 57


def test_malignant_cells_follow_the_purity_by_dna(tumours):
    row = sd.tl.compare(tumours, "purity").set_index("cell_type").loc["malignant"]
    assert min(row["lower"], row["share_lower"]) > 0


def test_a_patients_tumour_and_normal_are_not_two_patients(lung):
    renamed = lung.copy()
    renamed.obs = renamed.obs.rename(columns={"patient": "case"})
    with pytest.raises(sd.InputError, match="donor_key='case'"):
        sd.tl.survival(renamed, "days", "died")


def test_shuffled_arms_and_outcomes_give_nothing(tumours):
    rng, outcomes, arms, survivals = np.random.default_rng(0), tumours.obs[["days", "died"]].to_numpy(), [], []
    for _ in range(40):
        tumours.obs["arm"], tumours.obs[["days", "died"]] = rng.integers(2, size=57), rng.permutation(outcomes)
        arms.append(sd.tl.compare(tumours, "arm"))
        survivals.append(sd.tl.survival(tumours, "days", "died"))
    for tables in arms, survivals:
        assert 0.01 < (pd.concat(tables)["p_value"].dropna() < 0.05).mean() < 0.1


def test_real_peoples_repeated_samples_are_noticed(shared):
    table = pd.read_csv(shared / "panel/fine/bulk/cmipb2020.csv.gz", index_col=0).T
    people = table.index.str.partition("_").get_level_values(0)
    obs = pd.DataFrame({"code": people, "arm": pd.factorize(people)[0] % 2}).rename(index=str)
    bulk = AnnData(table.to_numpy(), obs, pd.DataFrame(index=table.columns))
    sd.tl.deconvolve(bulk, sd.tl.build_signature(shared / "panel/references/pbmc3k.h5ad"))
    assert sd.tl.compare(bulk, "arm")["n_donors"].max() == 16
