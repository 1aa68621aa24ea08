import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scdeconv as sd
from scdeconv.tl import cell_type_expression


def stacked(result):
    return np.array([result.layers[name] for name in result.uns["layers"].index])


@pytest.fixture
def bulk(cells):
    """Six mixtures with next to no cells of the last type. The signature lacks the last ten genes."""
    shares = dict(zip(cells.obs["cell_type"].cat.categories, [0.4, 0.3, 0.29, 0.01], strict=True))
    bulk = sd.pp.pseudobulk(cells, n_samples=6, proportions=shares)
    bulk.obs["group"], bulk.var["length"] = list("aaabbb"), 1500
    bulk.uns["signature"] = sd.tl.build_signature(cells[:, :-10])
    return bulk


@pytest.mark.parametrize("options", [{}, {"unknown": True}, {"method": "nnls"}])
def test_layers_sum_to_the_bulk(bulk, options):
    sd.tl.deconvolve(bulk, **options)
    result = cell_type_expression(bulk)
    np.testing.assert_array_equal(result.X, bulk.X)
    np.testing.assert_allclose(stacked(result).sum(axis=0), bulk.X, rtol=1e-5)
    shares = stacked(result).sum(axis=2).T / bulk.X.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(shares, sd.get.fractions(bulk, quantity="rna"), atol=0.02)


def test_logs_come_back_linear(bulk):
    counts, bulk.X = bulk.X, np.log2(bulk.X + 1)
    sd.tl.deconvolve(bulk, scale="log2p1")
    np.testing.assert_allclose(stacked(cell_type_expression(bulk)).sum(axis=0), counts, rtol=1e-5)


def test_a_change_in_a_marker_goes_to_its_type(bulk):
    marker = bulk.uns["signature"][0, :50].to_df().iloc[0].idxmax()
    bulk.X[3:, bulk.var_names.get_loc(marker)] *= 3
    sd.tl.deconvolve(bulk)
    result = cell_type_expression(bulk, groupby="group")
    before, after = stacked(result[:, marker])[:, :, 0].T
    assert 2.5 < after[0] / before[0] < 3.5
    assert (after[1:3] / before[1:3] < 0.7 * after[0] / before[0]).all()
    np.testing.assert_allclose(result.layers["B"][1], cell_type_expression(bulk).layers["B"][3:].mean(axis=0), 1e-5)
    assert result.obs["n_samples"].to_dict() == {"a": 3, "b": 3}


def test_what_the_data_cannot_support_is_marked(bulk, tmp_path):
    sd.tl.deconvolve(bulk)
    sd.io.write_h5ad(cell_type_expression(bulk, per_million=True), tmp_path / "a.h5ad")
    result = anndata.read_h5ad(tmp_path / "a.h5ad")
    known = result.obsm["supported"].to_numpy().T[:, :, None] & result.varm["supported"].to_numpy().T[:, None]
    np.testing.assert_array_equal(np.isfinite(stacked(result)), known)
    pd.testing.assert_frame_equal(result.varm["supported"], result.varm["reliability"] >= 0.7)
    assert result.uns["layers"]["cell_type"].tolist() == list(sd.get.fractions(bulk))
    assert result.obsm["supported"].sum().tolist() == [6, 6, 6, 0]
    genes = result.varm["supported"]["B"].to_numpy()
    assert genes[:50].all()
    assert not genes[50:150].any()
    assert not result.varm["supported"][-10:].any(axis=None)


def test_gaps_stay_gaps(bulk):
    bulk.X[0], bulk.X[1, 5] = 0, np.nan
    with pytest.warns(sd.ScdeconvWarning, match="No fractions"):
        sd.tl.deconvolve(bulk)
    gaps = np.isnan(bulk.X) | (np.arange(6) == 0)[:, None]
    np.testing.assert_array_equal(np.isnan(stacked(cell_type_expression(bulk))), [gaps] * 4)
    means = cell_type_expression(bulk, groupby="group")
    np.testing.assert_allclose(stacked(means).sum(axis=0)[0], np.nanmean(bulk.X[1:3], axis=0), rtol=1e-5)


def test_neither_the_order_nor_the_threads_matter(bulk):
    sd.tl.deconvolve(bulk)
    expected, backwards = stacked(cell_type_expression(bulk, n_jobs=1)), bulk[::-1, ::-1].copy()
    np.testing.assert_allclose(stacked(cell_type_expression(backwards, n_jobs=2))[:, ::-1, ::-1], expected, rtol=0.01)


def test_one_sample_is_split_much_as_in_its_cohort(bulk):
    sd.tl.deconvolve(bulk)
    alone, together = stacked(cell_type_expression(bulk[[4]])), stacked(cell_type_expression(bulk))[:, [4]]
    assert np.abs(alone - together).sum() < 0.05 * together.sum()


def tumours(seed=0, n_samples=60, n_genes=1500):
    """Mix three normal types with tumours of five subtypes, of which the signature has only a distant relative."""
    rng, types = np.random.default_rng(seed), ["Tumour", "T", "Myeloid", "Stroma"]
    profiles = rng.lognormal(0, 1, n_genes) * rng.lognormal(0, 1.2, (4, n_genes))
    truth = profiles[:, None] * rng.lognormal(0, 0.25, (4, n_samples, n_genes)) * rng.lognormal(0, 0.4, n_genes)
    truth[0] *= rng.lognormal(0, 0.5, (5, n_genes))[np.arange(n_samples) % 5] * rng.lognormal(0, 0.5, n_genes)
    truth *= 1e6 / truth.sum(axis=2, keepdims=True)
    shares, genes = rng.dirichlet([6, 2, 2, 2], n_samples), pd.Index([f"GENE{k}" for k in range(n_genes)])
    counts = rng.poisson(np.einsum("sk,ksg->sg", shares, truth) * rng.lognormal(0, 0.1, (n_samples, n_genes)))
    bulk = AnnData(counts.astype(np.float32), var=pd.DataFrame(index=genes))
    signature = pd.DataFrame(1e6 * profiles.T / profiles.sum(axis=1), genes, types)
    return sd.tl.deconvolve(bulk, signature, unit="umi", malignant="Tumour", copy=True), truth


@pytest.mark.filterwarnings("ignore:.*chromosome arms")
def test_a_tumour_has_most_of_its_genes_and_the_reliability_is_borne_out():
    bulk, truth = tumours()
    result = cell_type_expression(bulk, per_million=True)
    found, stated = np.log(stacked(result) + 5), result.varm["reliability"].to_numpy().T
    measured, of_bulk = (
        np.array(
            [pd.DataFrame(own).corrwith(pd.DataFrame(np.log(want + 5))) for own, want in zip(each, truth, strict=True)]
        )
        for each in (found, [np.log(bulk.X + 5)] * 4)
    )
    told = np.isfinite(measured)
    assert told[0].mean() > 0.5
    assert told[1:].sum() > 100
    for k in range(4):
        assert np.median(measured[k, told[k]]) > np.median(of_bulk[k, told[k]]) + 0.05
    by_decile = pd.Series((stated - measured)[told]).groupby(pd.qcut(stated[told], 10), observed=True).mean()
    assert by_decile.abs().max() < 0.1


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
def test_real_breast_tumours_keep_the_genes_that_define_their_subtypes(shared):
    bulk = sd.io.read_bulk(
        shared / "panel/solid/bulk/tcga_brca.csv.gz", samples=shared / "panel/tumours/samples/brca.csv"
    )
    signature = sd.tl.build_signature(shared / "panel/solid/references/breast_wu_means.h5ad")
    sd.tl.deconvolve(bulk, signature, malignant="Cancer Epithelial")
    result = cell_type_expression(bulk, per_million=True)
    told = result.varm["supported"]["Cancer Epithelial"]
    assert told[["ESR1", "PGR", "MKI67", "ERBB2", "FOXA1", "KRT5"]].all()
    assert not told[["COL1A1", "CD3E", "C1QA", "PECAM1"]].any()
    esr1 = result.to_df("Cancer Epithelial")["ESR1"].groupby(bulk.obs["subtype"], observed=True).median()
    assert esr1["BRCA.LumA"] > 30 * esr1["BRCA.Basal"]


def test_states_make_up_their_type_whether_or_not_the_result_has_their_profiles(cells, bulk):
    cells = cells.copy()
    cells.obs["cell_state"] = cells.obs["cell_type"].astype(str) + np.where(np.arange(cells.n_obs) % 2, " a", " b")
    sd.tl.deconvolve(bulk, sd.tl.build_signature(cells, state_key="cell_state"))
    older = bulk.copy()
    del older.uns["fractions"]["signature"].uns["states"], older.uns["fractions"]["signature"].varm["states"]
    for result in bulk, older:
        shares = stacked(cell_type_expression(result)).sum(axis=2).T / bulk.X.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(shares, sd.get.fractions(bulk, quantity="rna"), atol=0.02)


def test_a_group_without_samples_is_nan(bulk):
    bulk.obs["group"] = pd.Categorical(bulk.obs["group"], ["none", "a", "b"])
    result = cell_type_expression(sd.tl.deconvolve(bulk, copy=True), groupby="group")
    assert np.isnan(result.layers["B"]).all(axis=1).tolist() == (result.obs["n_samples"] == 0).tolist()


def test_bad_input(bulk):
    with pytest.raises(sd.InputError, match=r"Run sd\.tl\.deconvolve"):
        cell_type_expression(AnnData(np.ones((2, 2))))
    sd.tl.deconvolve(bulk)
    with pytest.raises(sd.InputError, match="no column"):
        cell_type_expression(bulk, groupby="nothing")


def test_held_out_donors_are_nearer_to_their_true_profiles_than_the_reference_is(shared):
    cells, errors = anndata.read_h5ad(shared / "data/references/pbmc_kang_12k_1287genes.h5ad"), []

    def profiles(cells):
        sums = cells.to_df().groupby(cells.obs["cell_type"], observed=True).sum()
        return np.log2(1 + 1e6 * sums.div(sums.sum(axis=1), axis=0))

    for donor in cells.obs["donor"].unique()[:4]:
        held = cells.obs["donor"] == donor
        bulk = sd.pp.pseudobulk(cells[held], by="donor")
        sd.tl.deconvolve(bulk, sd.tl.build_signature(cells[~held]))
        result, truth, reference = (
            cell_type_expression(bulk, per_million=True),
            profiles(cells[held]),
            profiles(cells[~held]),
        )
        for label, share in bulk.obsm["true_fractions"].iloc[0].items():
            if share > 0.1 and (known := result.varm["supported"][label]).sum() >= 5:
                guesses = (np.log2(1 + result.layers[label][0]), reference.loc[label])
                errors.append([label, *(np.sqrt(np.mean((guess - truth.loc[label])[known] ** 2)) for guess in guesses)])
    errors = pd.DataFrame(errors, columns=["label", "found", "reference"]).groupby("label").mean()
    assert len(errors) >= 2
    assert (errors["found"] < errors["reference"]).all()
