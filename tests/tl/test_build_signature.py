import warnings

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import stats

import scdeconv as sd
from scdeconv import _download
from scdeconv.tl import build_signature


def by_type(adata, statistic):
    return adata.to_df().astype(float).groupby(adata.obs["cell_type"].astype(str)).agg(statistic)


def assert_holds(signature, table):
    np.testing.assert_allclose(signature.X, table.loc[signature.obs["cell_type"], signature.var_names], rtol=1e-6)


def assert_same(found, expected):
    assert found.obs["cell_type"].tolist() == expected.obs["cell_type"].tolist()
    np.testing.assert_allclose(found.X, expected.X)
    np.testing.assert_allclose(found.obs["rna_content"], expected.obs["rna_content"])
    assert set(found.layers) == set(expected.layers)
    for name in expected.layers:
        np.testing.assert_allclose(found.layers[name], expected.layers[name], atol=1e-6)


def genes_of(signature, tissue):
    row = signature.obs["tissue"].tolist().index(tissue)
    return set(signature.var_names[signature.layers["chosen"][row] if "chosen" in signature.layers else slice(None)])


@pytest.fixture
def organs(simulate_cells):
    cells = simulate_cells(n_cells=60)
    cells.obs["tissue"] = np.resize(["lung", "liver"], cells.n_obs)
    return cells


@pytest.fixture
def arrays():
    """Log2 intensities of 3 types x 4 replicates, with two probes a gene. The first 120 probes differ by type."""
    rng = np.random.default_rng(0)
    means = rng.uniform(5, 11, 600) + rng.normal(0, 1.5, (3, 600)) * (np.arange(600) < 120)
    obs = pd.DataFrame({"cell_type": np.repeat(["B", "NK/T", "Mono"], 4)}).rename(index=str)
    var = pd.DataFrame(index=[f"{200000 + i}_at" for i in range(600)])
    return AnnData(np.repeat(means, 4, axis=0) + rng.normal(0, 0.2, (12, 600)), obs, var)


def test_the_default_is_the_mean_of_every_detected_gene(cells):
    cells.X = cells.X.multiply(np.arange(cells.n_vars) != 7).tocsr()
    signature = build_signature(cells)
    assert signature is cells.uns["signature"]
    assert list(signature.var_names) == list(cells.var_names.drop("GENE7"))
    assert_holds(signature, by_type(cells, "mean"))
    assert signature.uns["method"] == "robust"


def test_supplied_genes_keep_their_order_and_the_missing_are_named(cells, log):
    signature = build_signature(cells, genes=["GENE9", "gene60", "ABSENT", "GENE3", "GENE9"], statistic="median")
    assert list(signature.var_names) == ["GENE9", "GENE60", "GENE3"]
    assert_holds(signature, 1000 * by_type(cells, "median"))
    assert list(signature.uns["missing_genes"]) == ["ABSENT"]
    assert "'ABSENT'" in log.text


def test_markers_are_each_types_own_genes(cells):
    signature = build_signature(cells, genes="markers", n_markers=10)
    blocks = signature.var_names.str.removeprefix("GENE").astype(int) // 50
    assert np.bincount(blocks).tolist() == [10] * 4
    np.testing.assert_array_equal(signature.X.argmax(axis=0), blocks)


def test_anova_on_cells_keeps_the_genes_with_the_highest_f(cells):
    signature = build_signature(cells, genes="anova")
    logs = np.log2(1 + 1e4 * cells.X.toarray() / np.asarray(cells.X.sum(axis=1)))
    f = stats.f_oneway(*(logs[cells.obs["cell_type"] == name] for name in signature.obs_names)).statistic
    assert set(signature.var_names) == set(cells.var_names[np.argsort(-f)[: signature.n_vars]])


def test_refges_follows_the_paper(arrays):
    f = stats.f_oneway(*np.split(arrays.X, 3)).statistic
    ranked = arrays[:, np.argsort(-f)].to_df()
    conditions = pd.Series({size: np.linalg.cond(ranked.iloc[:, :size]) for size in range(20, 601, 20)})
    gene_of = pd.Series([f"GENE{i // 2}" for i in range(600)], arrays.var_names)
    probes = ranked.iloc[:, : conditions.idxmin()].median().groupby(gene_of).idxmax()

    signature = build_signature(arrays, preset="refges", scale="log2", gene_map=gene_of)
    np.testing.assert_allclose(signature.uns["condition_curve"]["condition_number"], conditions, rtol=1e-6)
    assert signature.var["probe"].to_dict() == probes.to_dict()
    assert_holds(signature, by_type(arrays, "median")[probes].set_axis(probes.index, axis=1))
    np.testing.assert_allclose(np.log2(signature.uns["quantiles"]), np.sort(arrays.X).mean(axis=0))
    assert [signature.uns[name] for name in ("method", "scale", "platform")] == ["epsilon_svr", "log2", "array"]


def test_an_array_reference_mixes_linearly_by_default(arrays):
    truth = pd.DataFrame([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]], ["a", "b"], ["B", "NK/T", "Mono"])
    bulk = AnnData(np.log2(truth @ 2 ** by_type(arrays, "mean")))
    sd.tl.deconvolve(bulk, build_signature(arrays, genes="anova", scale="log2"), scale="log2")
    np.testing.assert_allclose(sd.get.fractions(bulk)[truth.columns], truth, atol=0.03)


def test_tissue_immucc_takes_medians_and_borrows_from_blood(simulate_cells):
    cells = simulate_cells(n_cells=200)
    in_lung = cells.obs.groupby("cell_type", observed=True).cumcount() < np.where(
        cells.obs["cell_type"] == "B", 99, 100
    )
    cells.obs["tissue"] = np.where(in_lung, "lung", "Peripheral_Blood")
    signature = build_signature(cells, preset="tissue_immucc", genes=cells.var_names[::3])
    lung = signature[signature.obs["tissue"] == "lung"]
    expected = by_type(cells[in_lung], "median")
    expected.loc["B"] = by_type(cells[~in_lung], "median").loc["B"]
    assert_holds(lung, 1000 * expected)
    assert lung.obs["source"].tolist() == ["Peripheral_Blood", "lung", "lung", "lung"]
    assert signature.uns["method"] == "nu_svr"


def test_tissue_immucc_says_how_to_do_without_its_download(cells, monkeypatch, tmp_path):
    monkeypatch.setenv("SCDECONV_CACHE", str(tmp_path))
    with pytest.raises(sd.InputError, match=f"{_download.GITHUB}.*SCDECONV_CACHE.*genes="):
        build_signature(cells, preset="tissue_immucc")


@pytest.mark.parametrize("scope", ["any", "own"])
def test_genes_that_are_high_in_a_background_table_are_left_out(organs, scope, tmp_path):
    table = pd.DataFrame(1, organs.var_names, ["Lung_1", "Liver_1"])
    table.loc["GENE0", "Lung_1"] = table.loc["GENE1", "Liver_1"] = 1000
    table.to_csv(tmp_path / "organs.csv")
    for background in (table, AnnData(table.T), tmp_path / "organs.csv"):
        signature = build_signature(organs, background=background, background_from=scope)
        for tissue, own in (("lung", {"GENE0"}), ("liver", {"GENE1"})):
            assert set(organs.var_names) - genes_of(signature, tissue) == (
                own if scope == "own" else {"GENE0", "GENE1"}
            )


def test_a_tissue_without_background_keeps_its_genes(organs):
    table = pd.DataFrame({"lung": np.where(organs.var_names == "GENE0", 1000, 1)}, organs.var_names)
    with pytest.warns(sd.ScdeconvWarning, match="from 'liver', so"):
        signature = build_signature(organs, background=table, background_from="own")
    assert genes_of(signature, "liver") - genes_of(signature, "lung") == {"GENE0"}
    with pytest.raises(sd.InputError, match="No background sample"):
        build_signature(organs, background=table.set_axis(["skin"], axis=1), background_from="own")


@pytest.mark.parametrize("scope", ["any", "own"])
def test_the_references_own_types_can_be_the_background(organs, scope):
    best = build_signature(organs, genes="markers", n_markers=1, tissue_key=None).var_names[1]
    organs.X = organs.X.toarray()
    organs.X[(organs.obs["cell_type"] == "B") & (organs.obs["tissue"] == "lung"), organs.var_names == best] = 500
    signature = build_signature(organs, genes="markers", background=["B"], background_from=scope)
    assert "B" not in set(signature.obs["cell_type"])
    assert best not in genes_of(signature, "lung")
    assert (best in genes_of(signature, "liver")) == (scope == "own")


def test_a_subset_of_types_or_rows_is_the_signature_of_those_cells(cells):
    kept = cells.obs["cell_type"].isin(["B", "NK/T"]).to_numpy()
    expected = build_signature(cells[kept].copy())
    assert_same(build_signature(cells, mask_obs=kept), expected)
    assert "signature" not in cells.uns
    assert_same(build_signature(cells, cell_types=["NK/T", "B"]), expected)


def test_cluster_means_borrow_only_absent_types(cells):
    means = by_type(cells, "mean")
    obs = pd.DataFrame({"cell_type": [*means.index, *means.index[1:]], "tissue": ["blood"] * 4 + ["lung"] * 3})
    values = np.vstack([means, 7 * means[1:].to_numpy()[:, ::-1]])
    signature = build_signature(AnnData(values, obs.rename(index=str), cells.var))
    assert signature.obs["source"].tolist() == ["blood"] * 5 + ["lung"] * 3
    np.testing.assert_allclose(
        signature.X, (1e6 * values / values.sum(axis=1, keepdims=True))[[0, 1, 2, 3, 0, 4, 5, 6]]
    )


@pytest.mark.parametrize("statistic", [None, "median"])
def test_profiles_stand_in_for_their_cells(organs, statistic, tmp_path):
    options = {"statistic": statistic, "genes": "markers", "cell_types": ["B", "NK/T"]}
    expected = build_signature(organs, **options)
    sd.io.write_h5ad(sd.tl.aggregate_profiles(organs), tmp_path / "profiles.h5ad")
    found = build_signature(tmp_path / "profiles.h5ad", **options)
    pd.testing.assert_frame_equal(found.to_df(), expected.to_df(), check_index_type=False, check_column_type=False)
    with pytest.raises(sd.InputError, match="needs cells or replicates"):
        build_signature(tmp_path / "profiles.h5ad", genes="anova")


def after_scanpy(cells, tmp_path):
    import scanpy as sc

    sc.pp.normalize_total(cells, target_sum=1e4)
    sc.pp.log1p(cells)
    cells.raw = cells
    cells = cells[:, ::4].copy()
    cells.X = cells.X.toarray()
    sc.pp.scale(cells, max_value=10)
    return cells


def from_cellxgene(cells, tmp_path):
    obs = cells.obs.rename(columns={"donor": "donor_id"}).astype({"cell_type": str})
    obs = pd.concat([obs, obs[:30].assign(cell_type="unknown").rename(index="extra_{}".format)])
    obs = obs.astype({"cell_type": pd.CategoricalDtype([*cells.obs["cell_type"].cat.categories, "unknown"])})
    var = pd.DataFrame({"feature_name": cells.var_names}, index=[f"ENSG9{i:010}" for i in range(cells.n_vars)])
    counts = cells.X[np.arange(len(obs)) % cells.n_obs]
    obs = obs.assign(tissue="blood", assay="10x 3' v3", suspension_type="cell")
    return AnnData(counts.log1p() * 0.7, obs, var, raw={"X": counts, "var": var})


def saved(name, cells, tmp_path):
    sd.io.write_h5ad(cells, tmp_path / name)
    return tmp_path / name


FORMS = {
    "scanpy": after_scanpy,
    "CELLxGENE": from_cellxgene,
    "view": lambda cells, _: cells[::-1].copy()[::-1],
    "csc": lambda cells, _: AnnData(cells.X.tocsc(), cells.obs, cells.var),
    "dask": lambda cells, _: AnnData(da.from_array(cells.X, chunks=(250, -1), asarray=False), cells.obs, cells.var),
    "backed": lambda *given: anndata.read_h5ad(saved("a.h5ad", *given), backed="r"),
    "h5ad": lambda *given: saved("a.h5ad", *given),
    "zarr": lambda *given: str(saved("a.zarr", *given)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_signature_of_its_counts(form, simulate_cells, tmp_path):
    cells = simulate_cells(n_cells=250)
    given = FORMS[form](cells.copy(), tmp_path)
    assert_same(build_signature(given), build_signature(cells))
    assert form != "view" or given.is_view


def test_types_that_do_not_differ_are_named(cells, log):
    assert build_signature(cells).uns["inseparable"].empty
    labels = cells.obs["cell_type"].astype(str)
    cells.obs["cell_type"] = labels.mask((labels == "B") & (np.arange(cells.n_obs) % 2 == 0), "B too")
    assert build_signature(cells).uns["inseparable"].to_numpy().tolist() == [["all", "B", "B too"]]
    assert "B | B too" in log.text


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("genes", [None, "anova", ["GENE1", "GENE70", "GENE120", "GENE160", "GENE300", "GENE301"]])
def test_a_saved_signature_gives_the_same_fractions(organs, genes, suffix, tmp_path):
    signature = build_signature(organs, genes=genes)
    sd.io.write_signature(signature, tmp_path / f"own{suffix}")
    bulk = sd.pp.pseudobulk(organs, n_samples=4)
    sd.tl.deconvolve(bulk)
    expected = sd.get.fractions(bulk)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anndata announces changes to its zarr defaults
        getattr(bulk, f"write_{suffix[1:]}")(tmp_path / f"bulk{suffix}")
    for name in ("own", "bulk"):
        loaded = sd.io.read_signature(tmp_path / f"{name}{suffix}")
        assert_same(loaded, signature)
        bulk = sd.io.read_bulk(tmp_path / f"bulk{suffix}")
        assert "NK/T" in sd.get.fractions(bulk)
        sd.tl.deconvolve(bulk, loaded)
        np.testing.assert_allclose(sd.get.fractions(bulk), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "nothing"}, "no column 'nothing'"),
        ({"preset": "cibersort"}, "preset="),
        ({"statistic": "mode"}, "statistic="),
        ({"genes": "GENE1"}, "'anova', 'markers'"),
        ({"genes": []}, "genes= is empty"),
        ({"genes": ["Cd3e", "Ms4a1"]}, "Too few of the 2 supplied genes"),
        ({"genes": "markers", "n_markers": 0}, "n_markers="),
        ({"cell_types": []}, "cell_types= is empty"),
        ({"cell_types": ["T"]}, "has no 'T'"),
        ({"mask_obs": np.arange(5)}, "mask_obs="),
        ({"background": "B"}, "go in a list"),
        ({"background": ["T"]}, "background= names 'T'"),
        ({"background": ["B"], "cell_types": ["B", "NK/T"]}, "in both"),
        ({"background_from": "own"}, "needs background="),
        ({"background": pd.DataFrame({"lung": [0, 0]}, ["GENE1", "GENE2"])}, "empty sample"),
    ],
)
def test_bad_input(cells, options, message):
    with pytest.raises(sd.InputError, match=message):
        build_signature(cells, **options)


def test_a_signature_is_no_reference(cells):
    with pytest.raises(sd.InputError, match="signature already"):
        build_signature(build_signature(cells))


def test_the_mouse_cell_atlas_with_the_published_genes(shared, monkeypatch):
    monkeypatch.setenv("SCDECONV_CACHE", str(shared / "published"))
    monkeypatch.setattr("pooch.retrieve", lambda url, known_hash, fname, path: path / fname)
    clusters = anndata.read_h5ad(shared / "data/sorted/mca_tissue_profiles.h5ad")
    clusters.obs["major"] = clusters.obs["cell_type"].str.extract(r"^(B|T|NK|Neutrophil)\b", expand=False)
    signature = build_signature(clusters, groupby="major", preset="tissue_immucc")
    liver = signature[signature.obs["tissue"] == "Liver"]
    assert liver.obs["source"].tolist() == ["Liver", "PeripheralBlood", "Liver", "Liver"]
    assert liver.to_df()[["Cd79a", "Cd3d"]].idxmax().tolist() == ["Liver: B", "Liver: T"]
    assert 100 < signature.n_vars <= 162
