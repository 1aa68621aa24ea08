"""The default method on real references and cohorts."""

import json
import runpy
import shutil
from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scdeconv as sd

PBMC = ("pbmc3k", "pbmc_zheng_facs", "pbmc_hao_small", "pbmc_kang_8donors")


@pytest.fixture(scope="module")
def signature(shared):
    return cache(lambda name="pbmc3k": sd.tl.build_signature(shared / f"panel/references/{name}.h5ad"))


@pytest.fixture(scope="module")
def cohort(shared):
    return cache(lambda name="finotello2019": sd.io.read_bulk(shared / f"panel/bulk/{name}.csv.gz"))


def fractions(bulk, signature, quantity="cells", **options):
    bulk = AnnData(bulk) if isinstance(bulk, pd.DataFrame) else bulk
    return sd.get.fractions(sd.tl.deconvolve(bulk, signature, copy=True, **options), quantity=quantity)


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
@pytest.mark.parametrize(
    ("folders", "most_rmse", "least_r"), [((".", "more_blood"), 0.071, 0.8), (("solid",), 0.11, 0.71)]
)
def test_the_panel_keeps_its_accuracy(shared, folders, most_rmse, least_r):
    score, scores = runpy.run_path(str(shared / "panel/score.py"))["score"], []
    build, read = cache(sd.tl.build_signature), cache(sd.io.read_bulk)
    for panel in (shared / "panel" / folder for folder in folders):
        for case in json.loads((panel / "cases.json").read_text()).values():
            options = {"scale": "log2" if case["unit"] == "log2" else "auto", "malignant": case.get("malignant")}
            predicted = fractions(
                read(panel / case["bulk"]), build(panel / case["reference"]), case["quantity"], **options
            )
            scores.append(score(predicted, pd.read_csv(panel / case["truth"], index_col=0), case["groups"]))
    rmse, r = np.mean(scores, axis=0)
    assert rmse < most_rmse
    assert r > least_r


def test_units_scales_and_gene_ids_do_not_matter(shared, signature, cohort):
    tpm = cohort().to_df()
    expected = fractions(tpm, signature())
    ids = pd.read_csv(shared / "data/genes/human_grch38_ensembl_symbol.csv.gz").drop_duplicates("symbol")
    ids = ids.set_index("symbol").iloc[:, 0]
    by_id = tpm[tpm.columns.intersection(ids.index)].rename(columns=ids + ".7")
    np.testing.assert_allclose(fractions(tpm / 1e6, signature()), expected, atol=1e-6)
    np.testing.assert_allclose(fractions(np.log2(tpm + 1), signature(), scale="log2p1"), expected, atol=1e-6)
    np.testing.assert_allclose(fractions(by_id, signature()), expected, atol=0.01)
    with pytest.raises(ValueError, match=r"scaled|z-score|centred"):
        fractions(((tpm - tpm.mean()) / tpm.std()).dropna(axis=1), signature())


def test_the_log_of_a_small_multiple_is_not_taken_for_linear(signature, cohort):
    tpm = cohort().to_df()
    with pytest.raises(ValueError, match="look log-transformed"):
        fractions(np.log1p(tpm.iloc[:, ::2] / 50), signature())
    expected = fractions(tpm, signature())
    np.testing.assert_allclose(fractions(np.log1p(tpm / 100), signature(), scale="log1p"), expected, atol=1e-6)
    np.testing.assert_allclose(fractions(tpm / 3000, signature()), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
def test_stray_labels_of_a_spleen_take_next_to_nothing(shared, cohort):
    cells = anndata.read_h5ad(shared / "panel/references/mouse_tabulamuris_leukocytes.h5ad")
    sd.tl.label_cells(cells, shared / "data/sorted/mca_scmca_894.h5ad", key_added="found")
    reference = sd.tl.build_signature(cells, groupby="found")
    spleens = fractions(cohort("petitprez2020"), reference).filter(like="Sp", axis=0)
    is_stray = reference.obs["n_cells"].to_numpy() <= 6
    assert is_stray.sum() > 10
    assert spleens.loc[:, is_stray].sum(axis=1).mean() < 0.05
    assert spleens.filter(like="B cell").sum(axis=1).mean() == pytest.approx(0.69, abs=0.12)


@pytest.mark.parametrize("reference", PBMC)
def test_read_counts_give_the_fractions_of_their_tpm(shared, signature, cohort, reference):
    bulk = sd.io.read_bulk(shared / "data/bulk/finotello2019_counts.csv.gz")
    sd.tl.deconvolve(bulk, signature(reference))
    assert sd.get.fit(bulk)["length_power"].median() == -1
    counts = sd.get.fractions(bulk)
    assert (counts - fractions(cohort(), signature(reference)).loc[counts.index]).abs().mean(axis=None) < 0.015


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
@pytest.mark.parametrize("source", PBMC)
@pytest.mark.parametrize("reference", PBMC[:2])
def test_saved_umis_are_not_corrected_for_length(shared, signature, source, reference, tmp_path):
    sd.pp.pseudobulk(shared / f"panel/references/{source}.h5ad", n_samples=6).to_df().T.to_csv(tmp_path / "umis.csv")
    bulk = sd.tl.deconvolve(sd.io.read_bulk(tmp_path / "umis.csv"), signature(reference), copy=True)
    assert (sd.get.fit(bulk)["length_power"] == 0).all()


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
def test_reads_per_million_are_reads_and_tpm_that_rise_with_length_are_not(shared, signature, cohort):
    reads = sd.io.read_bulk(shared / "data/bulk/finotello2019_counts.csv.gz").to_df()
    per_million = 1e6 * reads.div(reads.sum(axis=1), axis=0)
    np.testing.assert_allclose(fractions(per_million, signature()), fractions(reads, signature()), atol=1e-6)
    blood = sd.tl.deconvolve(cohort("newman2019_wholeblood"), signature("blood_newman_neutrophils"), copy=True)
    assert blood.uns["fractions"]["unit"] == "normalised"


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
@pytest.mark.parametrize(("tissue", "reference"), [("Liver", "human/liver"), ("Whole Blood", "human/blood")])
def test_mean_reads_of_a_tissue_with_short_genes_are_reads(shared, tmp_path, monkeypatch, tissue, reference):
    monkeypatch.setenv("SCDECONV_CACHE", str(shutil.copytree(shared / "published/catalogue", tmp_path / "cache")))
    bulk = sd.io.read_bulk(shared / "data/tissues/gtex_tissue_means.csv.gz")[[tissue]].copy()
    sd.tl.deconvolve(bulk, reference)
    assert bulk.uns["fractions"]["unit"] == "counts"


def test_renaming_every_label_changes_nothing(shared, signature, cohort):
    cells = anndata.read_h5ad(shared / "panel/references/pbmc3k.h5ad")
    labels = list(cells.obs["cell_type"].unique())
    swapped = dict(zip(labels, np.roll(labels, 1), strict=True))
    cells.obs["cell_type"] = cells.obs["cell_type"].astype(str).map(swapped)
    expected = fractions(cohort(), signature()).rename(columns=swapped)
    np.testing.assert_allclose(fractions(cohort(), sd.tl.build_signature(cells))[expected.columns], expected, atol=1e-6)


def test_published_sizes_are_recorded_for_real_bulk_and_off_for_pseudobulk(shared, signature, cohort):
    real = sd.tl.deconvolve(cohort(), signature(), copy=True).uns["fractions"]
    types = real["cell_types"]
    assert real["cell_size"] == "published"
    assert set(types.index[types["lineage"] == "monocyte"]) == {"CD14+ Mono", "FCGR3A+ Mono", "DC"}
    assert 2.3 < types.loc["CD14+ Mono", "cell_size"] / types.loc["Naive CD4 T", "cell_size"] < 3.5
    summed = sd.pp.pseudobulk(shared / "panel/references/pbmc3k.h5ad", n_samples=3)
    assert sd.tl.deconvolve(summed, signature(), copy=True).uns["fractions"]["cell_size"] == "reference"


def test_whole_blood_is_flagged_for_its_neutrophils_and_pbmc_is_not(signature, cohort):
    with pytest.warns(sd.ScdeconvWarning, match="12 of 12 samples fit poorly.*neutrophil"):
        blood = sd.tl.deconvolve(cohort("newman2019_wholeblood"), signature(), copy=True)
    assert sd.get.fit(blood)["unexplained_genes"].str.contains("FCGR3B|CXCR2").all()
    for name in ("finotello2019", "hoek2015", "gse65133"):
        assert (sd.get.fit(sd.tl.deconvolve(cohort(name), signature(), copy=True))["status"] == "ok").all()


@pytest.mark.parametrize("reference", PBMC)
def test_unknown_follows_islets_mixed_into_pbmc(shared, signature, cohort, reference):
    islets = sd.io.read_bulk(shared / "data/bulk/segerstolpe2016_islets.csv.gz")
    tables = cohort()[:7].to_df().align(islets.to_df(), axis=1, fill_value=0)
    own, other = (table.div(table.sum(axis=1), axis=0) * 1e6 for table in tables)
    shares = np.linspace(0, 0.9, 7)[:, None]
    with pytest.warns(sd.ScdeconvWarning, match="fit poorly"):
        found = fractions(own * (1 - shares) + other.to_numpy() * shares, signature(reference), "rna", unknown=True)
    assert np.abs(found["unknown"] - shares[:, 0]).mean() < 0.11


def test_a_linear_array_is_known_by_its_background_and_gets_no_false_unknown(signature, cohort):
    with pytest.raises(ValueError, match="array's background"):
        fractions(cohort("gse65133"), signature(), unknown=True)


def test_designed_array_mixtures(shared):
    signature = sd.tl.build_signature(shared / "data/sorted/gse19830_pure.h5ad", genes="anova", scale="log2")
    bulk = sd.tl.deconvolve(sd.io.read_bulk(shared / "data/bulk/gse19830.csv.gz"), signature, scale="log2", copy=True)
    assert sd.tl.evaluate(bulk, sd.io.read_fractions(shared / "data/bulk/gse19830.truth.csv")).rmse < 0.04


@pytest.mark.parametrize(("name", "scale"), [("gse28490_b_cd4_cd8", "log2"), ("dice_60", "log2p1")])
def test_left_out_pure_samples_reach_the_floor_of_chiu_et_al(shared, name, scale):
    result = sd.tl.cross_validate(shared / f"data/sorted/{name}.h5ad", design="pure", genes="anova", scale=scale)
    assert (result.predicted * result.truth).sum(axis=1).mean() > 0.81


def test_held_out_donors_have_less_error_than_with_nu_svr(shared):
    path = shared / "data/references/pbmc_kang_12k_1287genes.h5ad"
    ours, theirs = (sd.tl.cross_validate(path, design="natural", method=method) for method in (None, "nu_svr"))
    assert ours.rmse < min(0.025, 0.55 * theirs.rmse)
    assert ours.coverage > 0.8
