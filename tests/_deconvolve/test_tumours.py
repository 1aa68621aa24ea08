import shutil
from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
import simulation as sim
from anndata import AnnData

import scdeconv as sd
from scdeconv._deconvolve.tumour import says_tumour
from scdeconv._genes import gene_loci

pytestmark = pytest.mark.filterwarnings("ignore:.*chromosome arms")

STROMA = [*sim.BLOOD, "Fibroblast"]
COPIES = {"1q": 3, "7p": 3, "7q": 3, "8q": 4, "20q": 3, "3p": 1, "8p": 1, "9q": 1, "13q": 1, "17p": 1, "10q": 1}
PURITY = np.linspace(0.45, 0.85, 6)


@cache
def signature(*more):
    return sd.tl.build_signature(sim.cells([*STROMA, *more]))


def tissue(share, profile="Tumour", copies=COPIES, seed=0):
    """Return another platform's samples, in which that share of the cells has the profile, and the copies by arm."""
    rng, loci = np.random.default_rng(seed), gene_loci(sim.genes().index.to_numpy())
    dosage = np.append([copies.get(arm, 2) / 2 for arm in loci.arms], 1)[loci.arm]
    own = sim.profiles().loc[profile].to_numpy() * dosage * rng.lognormal(0, 0.3, (len(share), sim.N_GENES))
    others = sim.fractions(STROMA, len(share), seed).mul(1 - share, axis=0) * list(map(sim.rna_per_cell, STROMA))
    values = others @ sim.profiles().loc[STROMA] + (3 * share / own.sum(axis=1))[:, None] * own
    values *= np.random.default_rng(99).lognormal(0, 0.5, sim.N_GENES)
    return (1e6 * values.div(values.sum(axis=1), axis=0)).rename(index=f"{profile}{seed}_{{}}".format)


def normals(seed=1):
    return tissue(PURITY, "Epithelial", {}, seed)


def run(table, reference, **options):
    return sd.tl.deconvolve(AnnData(table), reference, copy=True, **options)


@pytest.mark.parametrize(("more", "malignant"), [(["Tumour"], None), (["Tumour", "Epithelial"], "Tumour"), ([], True)])
def test_purity_is_found_with_one_patients_tumour_or_none(more, malignant):
    bulk = run(tissue(PURITY), signature(*more), malignant=malignant)
    found, fit = sd.get.fractions(bulk), sd.get.fit(bulk)
    assert np.abs(fit["purity"] - PURITY).mean() < 0.08
    assert (fit["status"] == "ok").all()
    assert ((fit["purity_lower"] < PURITY) & (fit["purity_upper"] > PURITY)).all()
    np.testing.assert_allclose(found["Tumour" if more else "malignant"], fit["purity"])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    arms = bulk.obsm["fractions_arms"].mean()
    assert arms.idxmax() == "8q"
    assert arms[[arm for arm, n in COPIES.items() if n == 1]].max() < -0.2


def test_copy_number_decides_who_gets_what_looks_normal():
    table = pd.concat([normals(), tissue(PURITY, "Epithelial")])
    fit = sd.get.fit(run(table, signature("Tumour", "Epithelial")))
    assert fit["purity"][:6].max() < 0.1
    assert np.abs(fit["purity"][6:] - PURITY).max() < 0.25
    assert fit["aneuploidy"][:6].max() < 0.05 < 0.1 < fit["aneuploidy"][6:].min()


def test_a_tumour_that_is_like_the_stroma_takes_part_of_it():
    diploid, aneuploid = (tissue(PURITY[-2:], "Fibroblast", copies) for copies in ({}, COPIES))
    assert sd.get.fit(run(diploid, signature(), malignant=True))["purity"].max() < 0.2
    assert sd.get.fit(run(aneuploid, signature(), malignant=True))["purity"].min() > 0.45


@pytest.mark.parametrize("table", [normals, lambda: tissue(PURITY, copies={})])
def test_purity_with_no_gains_or_losses_is_flagged_and_kept(table):
    with pytest.warns(sd.ScdeconvWarning, match="name them as normal="):
        fit = sd.get.fit(run(table(), signature(), malignant=True))
    assert fit["status"].str.contains("may be normal tissue").all()
    assert fit["purity"].min() > 0.3
    assert (fit["purity_lower"] == 0).all()


def test_an_aneuploid_sample_of_b_cells_is_flagged_until_they_are_named():
    lymphoma = tissue(PURITY[-2:], "B")
    with pytest.warns(sd.ScdeconvWarning, match="if it is a lymphoma"):
        assert sd.get.fit(run(lymphoma, signature(), malignant=True))["poor_fit"].all()
    fit = sd.get.fit(run(lymphoma, signature(), malignant="B"))
    assert (fit["status"] == "ok").all()
    assert fit["purity"].min() > 0.7


def test_genes_of_no_known_species_have_a_flagged_purity_and_no_arms():
    names = {gene: f"g{n}" for n, gene in enumerate(sim.genes().index)}
    cells = sim.cells([*STROMA, "Tumour"])
    cells.var_names = list(names.values())
    bulk = run(tissue(PURITY).rename(columns=names), sd.tl.build_signature(cells))
    assert sd.get.fit(bulk)["aneuploidy"].isna().all()
    assert sd.get.fit(bulk)["status"].str.contains("may be normal tissue").all()
    assert sd.get.fit(bulk)["purity"].corr(pd.Series(PURITY, bulk.obs_names)) > 0.9
    assert "fractions_arms" not in bulk.obsm


def test_a_sample_depends_on_neither_the_others_nor_the_order_of_genes():
    table = pd.concat([tissue(PURITY), normals()])
    whole, part = (run(some, signature(), malignant=True) for some in (table, table.iloc[5:7, ::-1]))
    for read in (sd.get.fractions, lambda bulk: bulk.obsm["fractions_arms"]):
        np.testing.assert_allclose(read(whole)[5:7], read(part), atol=1e-5)


@pytest.mark.parametrize("more", [[], ["Tumour"]])
def test_normal_samples_teach_what_normal_tissue_is(more, tmp_path):
    table = pd.concat([normals(), normals(2), tissue(PURITY), tissue(PURITY, copies={}, seed=3)])
    bulk = AnnData(table, pd.DataFrame({"known": np.arange(24) < 6}, table.index))
    untold = sd.get.fit(run(table, signature(*more), malignant=True))["purity"]
    sd.tl.deconvolve(bulk, signature(*more), malignant=True, normal="known")
    bulk.write_h5ad(tmp_path / "bulk.h5ad")
    stored = anndata.read_h5ad(tmp_path / "bulk.h5ad")
    found, fit = sd.get.fractions(stored), sd.get.fit(stored)
    assert (fit["purity"][:6] == 0).all()
    assert fit["purity"][6:12].mean() < 0.05 < 0.2 < found["normal tissue"][:12].min()
    np.testing.assert_allclose(fit["purity"][12:18], untold[12:18], atol=0.02)
    assert fit["purity"][18:].mean() > 0.8 * untold[18:].mean()
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert np.isfinite(sd.get.fractions(stored, intervals=True)).all(axis=None)


def test_a_mask_is_matched_by_name_and_may_mark_every_sample():
    table = pd.concat([normals()[:1], tissue(PURITY)[:2]])
    mask = pd.Series([False, False, True], table.index[::-1])
    assert (sd.get.fit(run(table, signature(), malignant=True, normal=mask))["purity"] > 0).tolist() == [
        False,
        True,
        True,
    ]
    assert (sd.get.fit(run(table, signature(), malignant=True, normal=[True] * 3))["purity"] == 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normal": "kind"}, "no column of obs"),
        ({"normal": [True, False]}, "each of the 6 samples"),
        ({"normal": ["normal", "tumour"] * 3}, "True or False"),
        ({"normal": [0, 1, 2, 3, 4, 5]}, "True or False"),
        ({"normal": pd.array([True, None] * 3)}, "True or False"),
        ({"normal": [False] * 6}, "marks no sample"),
        ({"normal": [True] * 6, "malignant": False}, "malignant="),
        ({"unknown": True}, "malignant=False"),
    ],
)
def test_what_does_not_go_with_a_tumour_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(normals(), signature("Tumour"), **options)


def test_a_label_that_may_be_a_clone_or_a_lymphocyte_is_refused():
    profiles = sim.profiles().loc[[*STROMA, "Tumour"]].rename(index={"Tumour": "Tumor_B"}).T
    with pytest.raises(ValueError, match="or a tumour's lymphocytes"):
        run(tissue(PURITY), profiles)
    assert sd.get.fit(run(tissue(PURITY), profiles, malignant="Tumor_B"))["purity"].min() > 0.3


def test_a_label_that_says_tumour_can_be_turned_off():
    assert sd.get.fit(run(tissue(PURITY), signature("Tumour"), malignant=False))["purity"].isna().all()


@pytest.mark.parametrize(
    "label",
    ["Cancer Epithelial", "Cancer_clone_B", "Melanoma cells", "malignant B cell", "TumorCells", "neoplastic cell"],
)
def test_labels_that_say_tumour(label):
    assert says_tumour(label)


@pytest.mark.parametrize(
    "label", ["Cancer associated fibroblasts", "Non-malignant", "tumour endothelium", "tumor T cells", "Melanocyte"]
)
def test_labels_that_only_mention_one(label):
    assert not says_tumour(label)


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
def test_real_tumours_and_normals(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("SCDECONV_CACHE", str(shutil.copytree(shared / "published/catalogue", tmp_path / "cache")))
    values = pd.read_csv(shared / "panel/tumours/bulk/kirp.csv.gz", index_col=0).clip(lower=0).T
    truth = pd.read_csv(shared / "panel/tumours/samples/kirp.csv", index_col=0).loc[values.index]
    is_normal, reference = truth["sample_type"] == "normal", sd.datasets.reference("human/tumour")
    fit = sd.get.fit(run(values, reference, malignant=True))
    assert np.sqrt(((fit["purity"] - truth["purity"])[~is_normal] ** 2).mean()) < 0.125
    assert (fit["status"][~is_normal] == "ok").mean() > 0.85
    assert not ((fit["status"] == "ok") & (fit["purity"] > 0.25))[is_normal].any()
    # Lymph nodes that are half B cells, in a table that lacks a few of their markers.
    nodes = pd.read_csv(shared / "data/bulk/racle2017.csv.gz", index_col=0)[["LAU355", "LAU1314"]].T
    assert sd.get.fractions(run(nodes, reference, malignant=True))["B cell"].min() > 0.4
    told = is_normal & (is_normal.cumsum() % 2 == 0)
    assert sd.get.fit(run(values, reference, malignant=True, normal=told))["purity"][is_normal & ~told].mean() < 0.05
