"""Slides with stroma, a tumour with gains and losses of whole arms, and normal ducts that the reference may lack."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import scdeconv as sd
from scdeconv._genes import gene_loci
from scdeconv._genes._tables import symbols


@pytest.fixture(scope="module")
def profiles():
    rng, ducts = np.random.default_rng(0), sd.Priors().lineages.loc["epithelial cell", "markers"].split()
    everything = np.array(symbols("human").drop_null().to_pylist(), dtype=object)
    placed = np.setdiff1d(everything[gene_loci(everything).arm >= 0], " ".join(sd.Priors().lineages["markers"]).split())
    genes = np.array([*ducts, *rng.choice(placed, 5000, replace=False)], dtype=object)
    names = ["duct", "tumour", "s1", "s2", "s3"]
    table = rng.lognormal(0, 0.8, len(genes)) * rng.lognormal(0, 0.15, (5, len(genes)))
    for k in range(5):
        table[:, 60 * k : 60 * (k + 1)] *= np.where(np.arange(5) == k, 20, 0.05)[:, None]
    arms = gene_loci(genes).arm
    table = pd.DataFrame(table, names, genes)
    table.loc["aneuploid"] = table.loc["tumour"] * rng.choice([0.7, 1, 1, 1.35], arms.max() + 1)[arms]
    return 1e6 * table.div(table.sum(axis=1), axis=0)


def simulate(profiles, tumour):
    rng = np.random.default_rng(1)
    zones = np.repeat([[6, 0.01, 1, 1, 1], [0.01, 6, 1, 1, 1], [0.01, 0.01, 1, 1, 1]], 70, axis=0)
    truth = np.array([rng.dirichlet(zone) for zone in zones])
    platform = rng.lognormal(0, 0.4, profiles.shape[1])
    means = 4e-3 * platform * (truth @ profiles.loc[["duct", tumour, "s1", "s2", "s3"]].to_numpy())
    return AnnData(sparse.csr_matrix(rng.poisson(means), dtype=np.float32), var=profiles.T[[]]), truth


@pytest.mark.filterwarnings("ignore:.*no mixture of these types explains")
@pytest.mark.parametrize(
    ("types", "malignant", "normal"),
    [([], True, "unknown"), (["duct"], True, "duct"), (["duct", "tumour"], "tumour", "duct")],
)
def test_copy_number_tells_the_tumour_from_normal_ducts(profiles, types, malignant, normal):
    slide, truth = simulate(profiles, "aneuploid")
    sd.tl.deconvolve_spots(slide, profiles.loc[["s1", "s2", "s3", *types]].T, malignant=malignant)
    found, fit = sd.get.fractions(slide), sd.get.fit(slide)
    assert np.abs(fit["purity"] - truth[:, 1]).mean() < 0.08
    assert np.abs(found[normal] - truth[:, 0]).mean() < 0.08
    assert ("unknown" in found) == (normal == "unknown")
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_array_equal(fit["purity"], found["malignant" if malignant is True else malignant])
    assert slide.uns["fractions"]["slides"]["aneuploidy"].iloc[0] > 0.1


def test_a_purity_without_gains_or_losses_is_not_ok(profiles):
    slide, _ = simulate(profiles, "tumour")
    with pytest.warns(sd.ScdeconvWarning) as caught:
        sd.tl.deconvolve_spots(slide, profiles.loc[["s1", "s2", "s3"]].T, malignant=True)
    assert any("not gained or lost chromosome arms" in str(each.message) for each in caught)
    assert sd.get.fit(slide)["status"][:140].str.contains("may be normal").mean() > 0.9


def test_a_limit_on_types_holds_for_a_tumour(profiles):
    slide, _ = simulate(profiles, "aneuploid")
    sd.tl.deconvolve_spots(slide, profiles.loc[["s1", "s2", "s3", "duct", "tumour"]].T, malignant="tumour", max_types=3)
    assert (sd.get.fractions(slide) > 0).sum(axis=1).max() == 3


def test_a_real_sections_cancer_is_found_with_a_normal_pancreas(shared):
    slide, references = sd.io.read_bulk(shared / "panel/spots/bulk/pdac_st.csv.gz"), shared / "panel/solid/references"
    sd.tl.deconvolve_spots(slide, sd.tl.build_signature(references / "pdac_moncada.h5ad"), malignant=False)
    is_cancer = sd.get.fractions(slide).filter(like="Cancer").sum(axis=1) > 0.5
    sd.tl.deconvolve_spots(slide, sd.tl.build_signature(references / "pancreas_baron_donor1.h5ad"), malignant=True)
    purity = sd.get.fit(slide)["purity"]
    assert purity[is_cancer].mean() > 0.5
    assert purity[~is_cancer].mean() < 0.2
