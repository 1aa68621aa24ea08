import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scdeconv as sd
from scdeconv._genes import gene_lengths
from scdeconv._signature import assemble, components

TYPES = ["B", "T", "NK", "Mono", "Neutrophil"]
TERM = "cell_type_ontology_term_id"
GENES = pd.Index([f"GENE{i}" for i in range(1000)])


@pytest.fixture(scope="module")
def truth():
    """Types x genes, per million. Each type has 60 markers."""
    rng = np.random.default_rng(0)
    profiles = rng.lognormal(0, 1, len(GENES)) * rng.lognormal(0, 0.2, (len(TYPES), len(GENES)))
    for k in range(len(TYPES)):
        profiles[:, 60 * k : 60 * k + 60] *= np.where(np.arange(len(TYPES)) == k, 5, 0.05)[:, None]
    return pd.DataFrame(1e6 * profiles / profiles.sum(axis=1, keepdims=True), TYPES, GENES)


def signature(table, content=np.nan, scale="linear", platform="umi", **columns):
    obs = pd.DataFrame({"cell_type": table.index, "rna_content": content, **columns})
    return assemble(table.to_numpy(), obs, pd.DataFrame(index=table.columns), scale=scale, platform=platform)


def study(truth, seed, platform_sd=0.0, noise=0.0):
    rng = np.random.default_rng(seed)
    return truth * rng.lognormal(0, platform_sd, truth.shape[1]) * rng.lognormal(0, noise, truth.shape)


def per_million(signature):
    return signature.to_df().div(signature.obs["total"], axis=0).reindex(columns=GENES) * 1e6


def log_error(table, truth):
    return np.log(table / truth).std(axis=1).mean()


def test_a_signature_with_itself_or_another_scale_of_it_is_itself(truth):
    forms = [signature(truth, [1, 1, 1, 3, 0.5]), signature(np.log2(truth / 50 + 1).iloc[::-1, ::-1], scale="log2p1")]
    combined = sd.tl.combine(forms)
    np.testing.assert_allclose(per_million(combined), truth, rtol=1e-9)
    np.testing.assert_allclose(combined.obs["rna_content"], [1, 1, 1, 3, 0.5])
    np.testing.assert_allclose(combined.layers["standard_error"], 0, atol=1e-6)


def test_profiles_of_one_type_inform_each_other(truth):
    studies = [study(truth, seed, 0.5, 0.3) for seed in range(4)]
    combined = sd.tl.combine([signature(table) for table in studies])
    assert log_error(per_million(combined), truth) < 0.6 * log_error(studies[0], truth)


def test_a_type_of_one_study_is_moved_to_the_common_platform(truth):
    first, second = study(truth, 1, 0.7), study(truth, 2, 0.7)
    combined = per_million(sd.tl.combine([signature(first.iloc[:4]), signature(second)]))
    contrast = np.log(truth.loc["Neutrophil"] / truth.loc["B"])
    assert np.log(second.loc["Neutrophil"] / np.sqrt(first * second).loc["B"]).sub(contrast).std() > 0.4
    assert np.log(combined.loc["Neutrophil"] / combined.loc["B"]).sub(contrast).std() < 0.1


def test_the_order_of_signatures_changes_no_value(truth):
    parts = [signature(study(truth, i, 0.5, 0.2).iloc[i : i + 3, 50 * i :], [1, 2, 4]) for i in range(3)]
    one, other = sd.tl.combine(parts), sd.tl.combine(parts[::-1])[TYPES]
    np.testing.assert_allclose(one.X, other.X, rtol=1e-8)
    np.testing.assert_allclose(one.layers["standard_error"], other.layers["standard_error"], rtol=1e-8)
    np.testing.assert_allclose(one.obs["rna_content"], other.obs["rna_content"], rtol=1e-8)


def test_rna_per_cell_is_compared_through_shared_types_only(truth):
    deep, shallow = signature(truth.iloc[:4], [1e4, 1e4, 1e4, 3e4]), signature(truth.iloc[2:], [100, 300, 50])
    content = sd.tl.combine([deep, shallow]).obs["rna_content"]
    np.testing.assert_allclose(content / content["B"], [1, 1, 1, 3, 0.5])
    apart = sd.tl.combine([deep, signature(truth.iloc[4:], 50)]).obs["rna_content"]
    np.testing.assert_allclose(apart, [1e4, 1e4, 1e4, 3e4, np.nan])


def test_a_list_of_markers_is_put_on_the_scale_of_whole_profiles(truth):
    markers = truth.iloc[:4, :400].mul([1, 7, 0.2, 3], axis=0)
    combined = sd.tl.combine([signature(markers), signature(truth)])
    np.testing.assert_allclose(per_million(combined), truth, rtol=0.01)


def test_a_missing_gene_is_guessed_silent_if_it_is_a_marker_and_else_as_high(truth):
    is_expressed = truth.iloc[3:].max() > 0.1 * truth.max()  # a study drops the genes that are silent in it
    is_expressed[GENES[900:]] = False
    combined = sd.tl.combine([signature(truth.iloc[:3]), signature(truth.iloc[3:].loc[:, is_expressed])])
    assert set(combined.var_names) == set(GENES)
    found = per_million(combined)
    assert (found.loc["Neutrophil", GENES[:60]] < 0.02 * found.loc["B", GENES[:60]]).all()
    assert np.median((found.loc["Neutrophil"] / found.loc["B"])[900:]) == pytest.approx(1, abs=0.15)
    guessed = combined["Neutrophil", ~is_expressed[combined.var_names].to_numpy()]
    assert (guessed.layers["standard_error"] >= guessed.X).all()


def test_rna_that_leaks_into_shared_types_is_not_taken_from_its_owner(truth):
    clean = truth.iloc[:4].copy()
    clean[GENES[240:300]] = 0.0
    leaky = pd.concat([clean + 0.05 * truth.loc["Neutrophil"], truth.iloc[4:]])
    found = per_million(sd.tl.combine([signature(leaky), signature(clean), signature(clean)]))[GENES[240:300]]
    np.testing.assert_allclose(found.loc["Neutrophil"], truth.loc["Neutrophil", GENES[240:300]], rtol=0.15)
    assert (found.loc["B"] < 0.001 * found.loc["Neutrophil"]).all()


def test_curated_facts_are_carried_and_go_before_those_from_markers(truth):
    facts = {"lineage": ["B cell", "other"], "lineage_source": "curated", TERM: ["CL:0000236", "CL:0000084"]}
    curated = signature(truth.iloc[:2], nuclei=True, **facts)
    mine = signature(truth.iloc[1:3], lineage=["monocyte", "NK cell"])
    obs = sd.tl.combine([curated, mine, mine]).obs
    assert obs["lineage"].tolist() == ["B cell", "other", "NK cell"]
    assert obs["lineage_source"].tolist() == ["curated", "curated", "markers"]
    assert obs[TERM].tolist() == ["CL:0000236", "CL:0000084", "unknown"]
    assert obs["nuclei"].tolist() == [True, False, False]


def test_usual_shares_and_the_lineages_of_states_are_carried(truth):
    lineages = ["B cell", "T cell", "NK cell"]
    usual = signature(truth.iloc[:3], abundance=[10, 60, 15], lineage=lineages, lineage_source="curated")
    grouped = sd.tl.combine([usual], groups={"Killer": ["T", "NK"]})
    assert sd.tl.combine([grouped, signature(truth.iloc[:1])]).obs["abundance"].tolist() == [10, 75]
    wider = sd.tl.combine([grouped, signature(truth.iloc[3:])])
    np.testing.assert_array_equal(wider.obs["abundance"], [10, 75, np.nan, np.nan])
    assert wider.uns["states"][["abundance", "lineage"]].to_numpy().tolist() == [[60, "T cell"], [15, "NK cell"]]


def test_a_borrowed_type_gives_way_to_ones_own_of_its_lineage(truth):
    organ = signature(truth.iloc[:3], lineage=["B cell", "T cell", "T cell"], borrowed=[True, True, False])
    mine = signature(truth.iloc[:1].rename({"B": "Mine"}), lineage="B cell")
    with pytest.warns(sd.ScdeconvWarning, match="'B' are left out"):
        assert sd.tl.combine([organ, mine]).obs_names.tolist() == ["T", "NK", "Mine"]
    assert sd.tl.combine([organ, mine], groups={"B": ["B", "Mine"]}).obs["n_references"].tolist() == [2, 1, 1]


def test_disagreement_widens_the_interval(truth):
    bulk = AnnData(pd.DataFrame([[0.1, 0.3, 0.1, 0.2, 0.3]], ["s"], TYPES) @ study(truth, 9, 0.3))
    widths = []
    for noise in (0.02, 0.5):
        combined = sd.tl.combine([signature(study(truth, seed, 0, noise), 1.0) for seed in range(3)])
        assert np.median(combined.layers["standard_error"] / combined.X) == pytest.approx(noise / 3**0.5, rel=0.3)
        sd.tl.deconvolve(bulk, combined)
        widths.append((bulk.obsm["fractions_upper"] - bulk.obsm["fractions_lower"]).to_numpy().mean())
    assert widths[1] > 1.1 * widths[0]


def test_disagreement_on_rna_per_cell_widens_that_types_interval(truth):
    bulk, widths = AnnData(pd.DataFrame([[0.2] * 5], ["s"], TYPES) @ truth), []
    for factor in (1, 2):
        sd.tl.deconvolve(bulk, [signature(truth, [1, 1, 1, size, 1]) for size in (factor, 1 / factor)])
        widths.append((bulk.obsm["fractions_upper"] - bulk.obsm["fractions_lower"]).loc["s", "Mono"])
    assert widths[1] > 2 * widths[0]


def test_a_twin_that_only_one_reference_has_takes_the_smaller_part(truth):
    with_twin = signature(pd.concat([truth, truth.loc[["T"]].rename({"T": "ILC"})]), 1.0)
    combined = sd.tl.combine([with_twin, *(signature(truth, 1.0) for _ in range(3))])
    bulk = AnnData(pd.DataFrame([[0.1, 0.5, 0.1, 0.1, 0.2]], ["s"], TYPES) @ study(truth, 9, 0.3))
    sd.tl.deconvolve(bulk, combined)
    fractions = sd.get.fractions(bulk).iloc[0]
    assert fractions["T"] > 2 * fractions["ILC"]
    assert fractions["T"] + fractions["ILC"] == pytest.approx(0.5, abs=0.05)


def test_labels_of_one_signature_in_one_group_stay_states(truth):
    fine = signature(truth.iloc[:4], [1, 1, 2, 3], n_cells=[10, 30, 10, 10])
    combined = sd.tl.combine([fine], groups={"Killer": ["T", "NK"]})
    np.testing.assert_allclose(per_million(combined).loc["Killer"], 0.6 * truth.loc["T"] + 0.4 * truth.loc["NK"])
    assert combined.obs.loc["Killer", "rna_content"] == pytest.approx(1.25)
    states = components(combined)
    assert states.obs["state"].tolist() == TYPES[:4]
    np.testing.assert_allclose(states[:, GENES].X, truth.iloc[:4])
    np.testing.assert_allclose(states.obs["rna_content"], [1, 1, 2, 3])
    assert sd.tl.combine([combined], groups={"Innate": ["NK", "Mono"]}).obs_names.tolist() == ["B", "Killer", "Innate"]


def test_labels_that_look_like_one_type_are_named(truth):
    first, second = (
        signature(study(truth, 1, 0.5).iloc[:4]),
        study(truth, 2, 0.5).rename({"Mono": "c7", "T": "t cells"}),
    )
    with pytest.warns(sd.ScdeconvWarning, match="them: 'T' and 't cells'; 'Mono' and 'c7'. Join"):
        sd.tl.combine([first, signature(second)])
    assert sd.tl.combine([first, signature(second)], groups={"T": ["t cells"], "Mono": ["c7"]}).n_obs == 5


def test_read_counts_lose_their_gene_lengths_and_ids_find_their_symbols(truth):
    symbols = sd.datasets.pbmc().var_names
    symbols = symbols[np.isfinite(gene_lengths(pd.DataFrame(index=symbols)))][:400]
    table = truth.iloc[:, :400].set_axis(symbols, axis=1)
    reads = (table * gene_lengths(pd.DataFrame(index=symbols))).set_axis([f"{i}_at" for i in range(400)], axis=1)
    parts = [signature(table), signature(reads, platform="counts")]
    combined = sd.tl.combine(parts, gene_map=dict(zip(reads.columns, symbols, strict=True)))
    assert (combined.n_vars, combined.uns["platform"]) == (400, "tpm")
    assert np.median(combined.layers["standard_error"] / combined.X) < 0.01
    with pytest.raises(sd.InputError, match=r"too few genes.*'0_at'.*gene_map="):
        sd.tl.combine(parts)


def test_a_list_serves_as_a_signature_and_the_result_can_be_saved(truth, tmp_path):
    parts = [signature(truth.iloc[:4], malignant=[True, False, False, False]), truth.iloc[1:].T]
    before = parts[0].copy()
    sd.io.write_signature(sd.tl.combine(parts), tmp_path / "both.h5ad")
    assert list(anndata.read_h5ad(tmp_path / "both.h5ad").uns["malignant"]) == ["B"]
    bulk = AnnData(pd.DataFrame([[0.1, 0.3, 0.1, 0.2, 0.3]], ["s"], TYPES) @ truth)
    results = [sd.tl.deconvolve(bulk, form, method="nnls", copy=True) for form in (parts, tmp_path / "both.h5ad")]
    np.testing.assert_allclose(sd.get.fractions(results[0], quantity="rna"), [[0.1, 0.3, 0.1, 0.2, 0.3]], atol=1e-6)
    pd.testing.assert_frame_equal(*map(sd.get.fractions, results))
    np.testing.assert_array_equal(parts[0].X, before.X)


def test_bad_arguments_are_refused(truth):
    one, tissues = signature(truth), signature(truth, tissue=["lung", "lung", "lung", "gut", "gut"])
    for arguments, options, message in [
        (one, {}, "takes a list"),
        ([], {}, "0 signatures"),
        ([one, None], {}, "no signature"),
        ([one, one], {"groups": {"X": ["B", "Bee"]}}, "'Bee'"),
        ([one, tissues], {}, "several tissues.*tissue="),
    ]:
        with pytest.raises(sd.InputError, match=message):
            sd.tl.combine(arguments, **options)
    assert sd.tl.combine([one, tissues], tissue="gut").obs["n_references"].tolist() == [1, 1, 1, 2, 2]
