"""The same cells in another ordinary form give the same signature, or a refusal."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import scdeconv as sd
from scdeconv.tl import build_signature


def per(total, counts):
    return total * counts / counts.sum(axis=1, keepdims=True)


def assert_alike(found, expected, *, within=1e-4, sizes=True):
    shares = [
        per(1, s.to_df().reindex(expected.obs_names, columns=expected.var_names).fillna(0).to_numpy())
        for s in (found, expected)
    ]
    assert list(found.obs_names) == list(expected.obs_names)
    assert np.abs(shares[0] - shares[1]).sum(axis=1).max() < within
    if sizes:
        assert np.log(found.obs["rna_content"] / expected.obs["rna_content"]).std(skipna=False) < within
    else:
        assert found.obs["rna_content"].isna().all()


@pytest.fixture
def clean(droplets):
    return build_signature(droplets.copy())


def test_corrected_counts_keep_rna_content(counts, as_cells, clean):
    soup = 0.05 * counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / counts.sum()
    assert_alike(build_signature(as_cells(np.maximum(counts - soup, 0))), clean, within=0.06)
    some = (np.random.default_rng(0).random(counts.shape) < 0.002) & (counts > 0)
    assert_alike(build_signature(as_cells(counts - 0.4 * some)), clean, within=0.002)


def test_rounded_normalised_cells_have_no_rna_content(counts, as_cells, clean):
    signature = build_signature(as_cells(np.round(per(1e4, counts))))
    assert_alike(signature, clean, within=0.1, sizes=False)
    assert signature.uns["platform"] != "counts"


def test_logs_of_logs_are_refused(counts, as_cells):
    once = np.log1p(per(1e4, counts))
    for values in (np.log1p(per(1e4, once)), per(1e4, once)):
        with pytest.raises(sd.InputError, match="twice"):
            build_signature(as_cells(values))


@pytest.mark.parametrize("rows", [slice(20, 30), slice(430, 440)])
def test_a_block_of_cells_on_another_scale_is_refused(counts, as_cells, rows):
    logs = np.log1p(per(1e4, counts))
    for values, block in ((logs.copy(), logs[rows] / np.log(2)), (counts, logs[rows])):
        values[rows] = block
        with pytest.raises(sd.InputError, match="one scale"):
            build_signature(as_cells(values))


def test_logs_in_base_10_give_their_counts(counts, as_cells, clean):
    cells = as_cells(np.log10(1 + per(1e4, counts)))
    assert_alike(build_signature(cells), clean)
    with pytest.raises(sd.InputError, match="'log10p1'"):
        build_signature(cells, scale="log1p")


@pytest.mark.parametrize("decoy", ["part", "bins"])
def test_the_counts_are_found_among_other_whole_layers(counts, as_cells, clean, decoy):
    logs = np.log1p(per(1e4, counts))
    cells = as_cells(logs)
    other = np.random.default_rng(0).binomial(counts.astype(int), 0.3) if decoy == "part" else np.ceil(8 * logs)
    cells.layers["a"] = sparse.csr_matrix(other, dtype=np.float32)
    assert_alike(build_signature(cells), clean)


def test_a_few_full_length_cells_are_left_out(counts, as_cells, droplets):
    rng = np.random.default_rng(0)
    deep = np.arange(len(counts)) % 50 == 0
    counts[deep] = np.ceil(counts[deep] * rng.gamma(2, 100, counts[deep].shape))
    assert_alike(build_signature(as_cells(counts)), build_signature(droplets[~deep]))


def test_reads_and_nuclei_have_no_rna_content(counts, as_cells):
    reads = np.ceil(counts * np.random.default_rng(0).gamma(2, 100, counts.shape))
    for cells in (as_cells(reads), as_cells(counts, assay="Smart-seq2"), as_cells(counts, suspension_type="nucleus")):
        profiles = sd.tl.aggregate_profiles(cells)
        assert profiles.obs["rna_content"].notna().all()
        for reference in (cells, profiles):
            assert build_signature(reference).obs["rna_content"].isna().all()


@pytest.mark.parametrize("column", ["donor", "batch"])
def test_the_depth_of_a_types_own_library_is_not_its_size(counts, droplets, as_cells, clean, column):
    own = (droplets.obs["cell_type"] == "B").to_numpy()
    counts[own] = np.random.default_rng(0).binomial(counts[own].astype(int), 0.3)
    content = build_signature(as_cells(counts, **{column: own.astype(str)})).obs["rna_content"]
    assert np.isnan(content["B"])
    assert (content / clean.obs["rna_content"]).drop("B").std(skipna=False) < 1e-6


def test_means_carry_rna_content_only_per_cell(droplets, as_cells, clean):
    means = droplets.to_df().groupby(droplets.obs["cell_type"], observed=True).mean()
    signature = build_signature(as_cells(means, means.index))
    assert_alike(signature, clean)
    relative = [(s.layers["standard_error"] / np.maximum(s.X, 1e-9))[clean.X > 0] for s in (signature, clean)]
    assert np.median(relative[0] / relative[1]) == pytest.approx(1, abs=0.15)
    floored = build_signature(as_cells(np.maximum(per(1e6, means.to_numpy()), 0.01), means.index))
    assert_alike(floored, clean, sizes=False)
    assert floored.uns["platform"] == "unknown"


def test_sums_of_umis_are_pooled_like_their_cells(droplets, as_cells, clean):
    grouped = droplets.to_df().groupby([droplets.obs["cell_type"], np.arange(droplets.n_obs) % 3], observed=True)
    sums = grouped.sum()
    signature = build_signature(as_cells(sums, sums.index.get_level_values(0), n_cells=grouped.size().to_numpy()))
    assert_alike(signature, clean)
    assert signature.uns["platform"] == "umi"


def test_real_sums_of_umis_are_told_from_reads(shared):
    cells = sd.io.read_reference(shared / "panel/references/pbmc3k.h5ad").to_memory()
    sums = cells.to_df().groupby([cells.obs["cell_type"], np.arange(cells.n_obs) % 3], observed=True).sum()
    reads = pd.read_csv(shared / "data/bulk/finotello2019_counts.csv.gz", index_col=0).T
    for table, labels, platform in ((sums, sums.index.get_level_values(0), "umi"), (reads, list("aabbccdd"), "counts")):
        obs = pd.DataFrame({"cell_type": list(labels)}).rename(index=str)
        signature = build_signature(AnnData(table.to_numpy(), obs, pd.DataFrame(index=table.columns)))
        assert (signature.uns["platform"], signature.obs["rna_content"].isna().all()) == (platform, True)


def test_logged_libraries_of_unequal_depth_equal_the_unlogged(as_cells):
    rng = np.random.default_rng(0)
    reads = rng.poisson(np.repeat(rng.lognormal(2, 2, (3, 3000)) * [[1], [3], [1]], 4, axis=0))
    labels = np.repeat(list("abc"), 4)
    logged, linear = (build_signature(as_cells(values, labels)) for values in (np.log2(reads + 1), reads))
    np.testing.assert_allclose(logged.X, linear.X, rtol=1e-4)
    assert logged.uns["platform"] == linear.uns["platform"] == "counts"


def test_antibodies_and_spike_ins_are_not_rna(counts, as_cells, clean):
    cells = as_cells(np.hstack([counts, np.full((len(counts), 2), 500)]))
    cells.var["feature_types"] = ["Gene Expression"] * 3001 + ["Antibody Capture"]
    cells.var_names = [*cells.var_names[:3000], "ERCC-00002", "CD3"]
    signature = build_signature(cells)
    assert list(signature.var_names) == list(clean.var_names)
    assert_alike(signature, clean)


@pytest.mark.parametrize("label", ["Low quality", "T/B doublets", "unassigned", "NA"])
def test_labels_that_are_no_cell_type_are_named_and_left_out(droplets, label, log):
    droplets.obs["cell_type"] = droplets.obs["cell_type"].cat.rename_categories({"B": label})
    assert label not in build_signature(droplets).obs_names
    assert repr(label) in log.text
    assert label in build_signature(droplets, cell_types=[label, "T"]).obs_names


def test_a_shallow_mixture_is_left_out_but_small_cells_and_shallow_siblings_stay(counts, droplets, as_cells):
    rng, labels = np.random.default_rng(0), droplets.obs["cell_type"].tolist()
    debris = rng.binomial(counts[:80].astype(int), 0.2)
    sibling = rng.binomial(counts[droplets.obs["cell_type"] == "Mono"].astype(int), 0.1)
    cells = as_cells(np.vstack([counts, debris, sibling]), [*labels, *["12"] * 80, *["Mono 2"] * 120])
    with pytest.warns(sd.ScdeconvWarning, match="Left out '12': shallow"):
        assert set(build_signature(cells).obs_names) == {*labels, "Mono 2"}
    assert "12" in build_signature(cells, cell_types=["12", "T", "B", "Mono"]).obs_names


@pytest.mark.parametrize("missing", [None, "", "nan"])
def test_cells_without_a_tissue_are_from_the_only_one_that_is_named(droplets, missing):
    expected = build_signature(droplets)
    droplets.obs["tissue"] = np.where(droplets.obs["cell_type"] == "B", missing, "lung")
    found = build_signature(droplets)
    assert set(found.obs["tissue"]) == {"lung"}
    np.testing.assert_array_equal(found.X, expected.X)
    assert "B" in sd.pp.pseudobulk(droplets, n_samples=2).obsm["true_fractions"]


def test_among_several_tissues_a_type_with_none_is_named(droplets):
    droplets.obs["tissue"] = np.where(droplets.obs["cell_type"] == "B", None, np.resize(["lung", "gut"], len(droplets)))
    with pytest.warns(sd.ScdeconvWarning, match="No cell of 'B'"):
        build_signature(droplets)


def test_a_type_without_counts_is_refused(droplets, counts, as_cells):
    counts[droplets.obs["cell_type"] == "B"] = 0
    with pytest.raises(sd.InputError, match="'B' have no counts"):
        build_signature(as_cells(counts))


@pytest.mark.parametrize("label", ["NA cells", "Null cell", "Naive", "Undifferentiated", "Non-myelinating"])
def test_a_real_type_is_not_dropped_for_its_name(droplets, label):
    droplets.obs["cell_type"] = droplets.obs["cell_type"].cat.rename_categories({"B": label})
    assert label in build_signature(droplets).obs_names


def test_a_stray_space_or_capital_makes_no_other_type_or_tissue(droplets):
    expected, odd = build_signature(droplets), np.arange(droplets.n_obs) % 2 == 1
    droplets.obs["tissue"] = np.where(odd, "Lung", "lung ")
    droplets.obs["cell_type"] = droplets.obs["cell_type"].astype(str) + np.where(odd, " ", "")
    found = build_signature(droplets)
    assert found.obs_names.tolist() == expected.obs_names.tolist()
    np.testing.assert_array_equal(found.X, expected.X)


@pytest.mark.parametrize("key", ["signature", "profiles"])
@pytest.mark.parametrize("own", [["CD3D", "CD19"], {"score": 1}, AnnData(np.ones((2, 2)))])
def test_the_users_own_uns_is_kept_and_changes_nothing(droplets, key, own):
    expected, droplets.uns[key] = build_signature(droplets.copy()), own
    np.testing.assert_array_equal(build_signature(droplets).X, expected.X)
    assert droplets.uns[key] is own
    assert sd.pp.pseudobulk(droplets, n_samples=2).n_obs == 2
    assert set(sd.pl.colors_of(droplets)) == set(expected.obs_names)


def test_an_earlier_signature_is_replaced(droplets):
    build_signature(droplets)
    assert build_signature(droplets, genes="markers") is droplets.uns["signature"]


def test_a_median_that_is_zero_in_every_gene_is_named(counts, as_cells, log):
    cells = as_cells(counts)
    rare = np.median(counts[cells.obs["cell_type"] == "Platelet"], axis=0) == 0
    build_signature(cells, preset="tissue_immucc", genes=cells.var_names[rare])
    assert "The median of 'Platelet' is 0 in every chosen gene" in log.text


def test_one_population_under_two_labels_is_inseparable(droplets):
    labels = droplets.obs["cell_type"].astype(str)
    droplets.obs["cell_type"] = labels.mask((labels == "Mono") & (np.arange(len(labels)) % 2 == 0), "Mono too")
    assert build_signature(droplets).uns["inseparable"].to_numpy().tolist() == [["all", "Mono", "Mono too"]]


def test_aggregated_profiles_pool_as_their_cells_do(droplets, clean):
    droplets.obs["tissue"] = np.resize(["liver", "lung", "lung"], droplets.n_obs)
    profiles = sd.tl.aggregate_profiles(droplets)
    pooled = build_signature(profiles, tissue_key=None)
    assert_alike(pooled, clean)
    np.testing.assert_allclose(pooled.layers["standard_error"], clean.layers["standard_error"], rtol=1e-4)
    with pytest.raises(sd.InputError, match="cannot be pooled"):
        build_signature(profiles, tissue_key=None, statistic="median")


def test_the_in_sample_mark_follows_the_cells(droplets, tmp_path):
    first, second = droplets[::2].copy(), droplets[1::2].copy()
    mixtures = sd.pp.pseudobulk(first, n_samples=3, n_cells=100)
    for cells, in_sample in ((first, True), (droplets, True), (second, False)):
        sd.io.write_signature(build_signature(cells), tmp_path / "signature.h5ad", overwrite=True)
        sd.tl.deconvolve(mixtures, tmp_path / "signature.h5ad")
        assert sd.tl.evaluate(mixtures).in_sample == in_sample
