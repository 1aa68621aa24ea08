"""Each part of the default method, on simulated tissue whose truth is known. None of this needs real data."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import simulation as sim
from anndata import AnnData
from scipy import sparse

import scdeconv as sd
from scdeconv._genes import gene_loci

GOLDEN = Path(__file__).parents[1] / "fixtures" / "golden.json"
SOLID = list(sim.TYPES)
TRUTH = sim.fractions()

cells = cache(sim.cells)


@cache
def signature(labels=tuple(sim.BLOOD)):
    return sd.tl.build_signature(sim.cells(list(labels)))


def run(table, reference=None, **options):
    bulk = AnnData(table)
    sd.tl.deconvolve(bulk, signature() if reference is None else reference, **options)
    return bulk


def fractions(table, reference=None, **options):
    return sd.get.fractions(run(table, reference, **options))


def error(found, truth):
    return np.sqrt(((found[truth.columns] - truth) ** 2).to_numpy().mean())


def shift(found, expected):
    return (found.mean() - expected.mean()).abs().max()


def summed(truth, depth, seed=1):
    """Return UMIs of the reference's own platform."""
    means = sum(np.outer(truth[label] * sim.TYPES[label][2], sim.profiles().loc[label]) for label in truth)
    counts = np.random.default_rng(seed).poisson(depth * means / means.sum(axis=1, keepdims=True))
    return pd.DataFrame(counts.astype(float), truth.index, sim.genes().index)


@pytest.fixture(scope="module")
def tpm():
    return sim.tpm(TRUTH)


@pytest.fixture(scope="module")
def clean(tpm):
    return fractions(tpm)


def test_cells_are_counted_on_another_platform(tpm):
    bulk = run(tpm)
    assert error(sd.get.fractions(bulk), TRUTH) < 0.03
    assert (sd.get.fit(bulk)[["status", "platform_gap"]] == ["ok", 1]).all(axis=None)
    types = bulk.uns["fractions"]["cell_types"]
    assert list(types["lineage"]) == ["T cell", "T cell", "B cell", "monocyte"]
    assert set(types["cell_size_source"]) == {"prior and reference"}
    assert types.loc["Mono", "cell_size"] / types.loc["CD4 T", "cell_size"] == pytest.approx(2.75, abs=0.25)
    assert error(fractions(tpm, cell_size="reference"), TRUTH) > 0.06


@pytest.mark.parametrize("depth", [1e4, 1e6])
def test_sums_of_the_references_own_cells_keep_its_sizes_at_any_depth(depth):
    bulk = run(summed(TRUTH, depth))
    assert (sd.get.fit(bulk)["platform_gap"] == 0).all()
    assert bulk.uns["fractions"]["unit"] == "umi"
    assert shift(sd.get.fractions(bulk), TRUTH) < 0.03
    assert shift(sd.get.fractions(bulk)[["Mono"]], TRUTH[["Mono"]]) < 0.015


@pytest.mark.filterwarnings("ignore:.*fit poorly")
def test_the_platform_is_one_answer_for_a_table_and_can_be_given(tpm, log):
    own = summed(TRUTH, 1e6)
    assert run(own).uns["fractions"]["platform"] == "same"
    assert "Platform: taken as the reference's own" in log.text
    # These samples range from the reference's own platform to well beyond it.
    spread = np.linspace(0, 1.2, len(own))[:, None]
    varied = own * np.exp(spread * np.random.default_rng(0).normal(size=own.shape[1]))
    for platform, size in (("auto", None), ("same", 1.4), ("other", 2.5)):
        bulk = run(varied, platform=platform)
        per_cell = sd.get.fractions(bulk, quantity="rna") / sd.get.fractions(bulk)
        sizes = per_cell["Mono"] / per_cell["CD4 T"]
        np.testing.assert_allclose(sizes, size or sizes.iloc[0], rtol=0.15 if size else 1e-9)
        assert bulk.uns["fractions"]["platform"] == (platform if size else "other")
    with pytest.raises(ValueError, match="platform"):
        run(tpm, platform="array")


def test_solid_types_have_sizes_even_where_the_reference_is_normalised():
    truth, reference = sim.fractions(SOLID), sim.cells(SOLID)
    means = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    per_million = 1e6 * means.div(means.sum(axis=1), axis=0)
    bulk = run(sim.tpm(truth), per_million.T)
    assert error(sd.get.fractions(bulk), truth) < 0.025
    assert set(bulk.uns["fractions"]["cell_types"]["cell_size_source"]) == {"prior"}


def test_the_references_totals_count_where_no_lineage_is_known(tpm):
    priors = sd.Priors(lineages=sd.Priors().lineages.assign(markers=""))
    sizes = run(tpm, priors=priors).uns["fractions"]["cell_types"]["cell_size"]
    assert sizes["Mono"] / sizes["CD4 T"] == pytest.approx(1.4, abs=0.1)


def test_reads_give_the_fractions_of_their_tpm_in_one_unit_for_the_table(tpm, clean):
    bulk = run(sim.reads(tpm))
    assert bulk.uns["fractions"]["unit"] == "counts"
    assert (sd.get.fit(bulk)["length_power"] == -1).all()
    assert error(sd.get.fractions(bulk), clean) < 0.003
    assert error(fractions(sim.reads(tpm), method="nnls"), fractions(tpm, method="nnls")) < 0.01


def test_a_trend_with_gene_length_is_fitted(tpm, clean):
    lengths = np.log(sim.genes() / sim.genes().median())
    # As in real cells, one type's markers are longer than another's.
    reference = signature().copy()
    ratio = np.log((reference.X[2] + 0.02) / (reference.X[3] + 0.02))
    kept = reference.var_names[(np.abs(ratio) < 1) | (np.sign(ratio) == np.sign(lengths[reference.var_names]))]
    expected = fractions(tpm[kept])
    assert shift(fractions((tpm * np.exp(0.5 * lengths))[kept]), expected) < 0.015


def test_what_nuclei_do_to_genes_with_long_introns_is_taken_out(tpm, clean, log):
    span = gene_loci(signature().var_names.to_numpy()).traits[:, 1]
    introns = np.exp(0.6 * np.where(span > 0, span - np.median(span[span > 0]), 0))
    nuclei = signature().copy()
    nuclei.X, nuclei.layers["standard_error"] = nuclei.X * introns, nuclei.layers["standard_error"] * introns
    nuclei.obs["nuclei"] = True
    bulk = run(tpm, nuclei)
    assert "The reference is of nuclei" in log.text
    assert sd.get.fit(bulk)["rmse"].mean() < 1.1 * sd.get.fit(run(tpm))["rmse"].mean()
    assert shift(sd.get.fractions(bulk), clean) < 0.05


def test_a_shallow_sample_gives_what_a_deep_one_does(tpm, clean):
    shallow = np.random.default_rng(0).poisson(pd.concat([tpm] * 4) / 200).astype(float)
    assert shift(fractions(pd.DataFrame(shallow, columns=tpm.columns).rename(index=str)), clean) < 0.03


def test_an_arrays_background_is_no_cell_type():
    truth = sim.fractions().assign(B=0.0)
    truth = truth.div(truth.sum(axis=1), axis=0)
    bulk = run(np.log2(sim.array(sim.tpm(truth))), scale="log2")
    assert bulk.uns["fractions"]["unit"] == "array"
    assert error(sd.get.fractions(bulk), fractions(sim.tpm(truth))) < 0.015
    assert sd.get.fractions(bulk)["B"].max() < 0.025


def test_sequencing_that_was_cut_to_its_expressed_genes_is_no_array(tpm, clean):
    bulk = run(tpm.loc[:, tpm.min() > 10])
    assert bulk.uns["fractions"]["unit"] == "normalised"
    assert shift(sd.get.fractions(bulk), clean) < 0.03


def test_a_type_with_few_cells_is_not_halved(tpm, clean):
    few = sd.tl.build_signature(sim.cells(n_cells=[200, 200, 200, 10]))
    assert fractions(tpm, few)["Mono"].mean() / clean["Mono"].mean() == pytest.approx(1, abs=0.08)


def test_a_type_does_not_gain_by_having_more_labels(tpm, clean):
    labels, parts = cells().obs["cell_type"].astype(str), np.random.default_rng(0).integers(8, size=cells().n_obs)
    split = _with(
        cells(), cells().X, [f"{k}#{part}" if k == "CD8 T" else k for k, part in zip(labels, parts, strict=True)]
    )
    found = fractions(tpm, sd.tl.build_signature(split))
    assert abs(found.filter(like="CD8").sum(axis=1) - clean["CD8 T"]).mean() < 0.02


def test_labels_of_a_few_stray_cells_take_next_to_nothing(tpm):
    labels = cells().obs["cell_type"].to_numpy(dtype=object)
    for row in range(0, len(labels), 50):
        labels[row : row + 1 + row % 4] = f"stray {row}"
    found = fractions(tpm, sd.tl.build_signature(_with(cells(), cells().X, labels)))
    assert found.filter(like="stray").sum(axis=1).max() < 0.03


def test_usual_shares_part_siblings_that_no_gene_parts(tpm):
    twins = signature()[[0, 1, 2, 2, 3]].to_df().set_axis(["CD4 T", "CD8 T", "Naive B", "Memory B", "Mono"])
    reference = sd.io.as_signature(twins.T)
    reference.obs["abundance"] = [40, 20, 9, 3, 20]
    bulk = run(tpm, reference)
    np.testing.assert_allclose(sd.get.fractions(bulk).eval("`Naive B` / `Memory B`"), 3, rtol=0.02)
    first, second, total = bulk.uns["fractions"]["inseparable"].to_numpy().T
    assert (list(first), list(second)) == (["Naive B"], ["Memory B"])
    assert total[0] == pytest.approx(TRUTH["B"].mean(), abs=0.03)


def test_the_prior_yields_in_a_sorted_sample():
    table = sim.tpm(pd.DataFrame({"CD8 T": 1.0}, index=TRUTH.index))
    unyielding = fractions(table, parameters=sd.Parameters(sorted_rest=1e-9))
    assert 1 - fractions(table)["CD8 T"].mean() < min(0.05, 0.8 * (1 - unyielding["CD8 T"].mean()))


def test_naive_cd8_t_cells_are_cd8_though_the_reference_has_none():
    truth = TRUTH.rename(columns={"CD8 T": "Naive CD8 T"})
    assert abs((fractions(sim.tpm(truth))["CD8 T"] - TRUTH["CD8 T"]).mean()) < 0.07


def test_states_are_fitted_and_types_reported():
    reference = sim.cells()
    reference.obs["state"] = reference.obs["cell_type"]
    reference.obs["cell_type"] = reference.obs["state"].map(lambda label: "Mono" if label == "Mono" else "Lymphocyte")
    bulk = run(sim.tpm(TRUTH), sd.tl.build_signature(reference, state_key="state"))
    types, states = sd.get.fractions(bulk), sd.get.fractions(bulk, level="state")
    assert error(states, TRUTH) < 0.04
    np.testing.assert_allclose(types["Lymphocyte"], states[["CD4 T", "CD8 T", "B"]].sum(axis=1))
    table = sd.get.fractions(bulk, level="state", intervals=True)
    assert ((table["lower"] <= TRUTH) & (table["upper"] >= TRUTH)).mean(axis=None) > 0.85
    np.testing.assert_allclose(bulk.obsm["fractions_states_lower"], table["lower"], atol=1e-6)
    summed = sd.get.fractions(bulk, level="state", intervals=True, groups={"Lymphocyte": ["CD4 T", "CD8 T", "B"]})
    np.testing.assert_allclose(summed, sd.get.fractions(bulk, intervals=True), atol=1e-5)


def test_foreign_rna_is_flagged_and_becomes_no_type(tpm, clean):
    mixed = 0.3 * tpm + 0.7 * sim.tpm(pd.DataFrame({"Tumour": 1.0}, index=tpm.index))
    with pytest.warns(sd.ScdeconvWarning, match="fit poorly.*epithelial cell markers"):
        bulk = run(mixed, unknown=True)
    assert shift(sd.get.fractions(bulk), clean) < 0.04
    assert sd.get.fit(bulk)["unknown"].mean() == pytest.approx(0.7, abs=0.1)


def test_a_missing_lineage_is_named_even_by_a_signature_of_markers():
    markers = sd.tl.build_signature(sim.cells(), genes="markers")
    with pytest.warns(sd.ScdeconvWarning, match="neutrophil markers"):
        fit = sd.get.fit(run(sim.tpm(TRUTH.assign(Neutrophil=2.0)), markers))
    assert fit["poor_fit"].all()
    assert (fit["missing_lineages"] == "neutrophil").all()
    assert not sd.get.fit(run(sim.tpm(TRUTH), markers))["poor_fit"].any()


@pytest.mark.filterwarnings("ignore:.*chromosome arms")
def test_calibration_corrects_the_purity_of_a_tumour_that_the_reference_lacks():
    truth, reference = sim.fractions([*SOLID[:-1], "Tumour"]), signature(tuple(SOLID[:-1]))
    bulk, measured = (
        AnnData(sim.tpm(truth)),
        truth.assign(Tumour=3 * truth["Tumour"]).rename(columns={"Tumour": "malignant"}),
    )
    measured = measured.div(measured.sum(axis=1), axis=0)
    sd.tl.deconvolve(bulk, sd.tl.calibrate(bulk, measured, reference, malignant=True), malignant=True)
    assert sd.get.fit(bulk)["purity"].mean() == pytest.approx(measured["malignant"].mean(), abs=0.06)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"malignant": "Cancer"}, "'Cancer', which the signature lacks"),
        ({"malignant": True, "unknown": True}, "Leave unknown= out"),
        ({"malignant": True, "method": "nnls"}, "method='robust'"),
        ({"malignant": True, "cell_size": dict.fromkeys(sim.BLOOD, 1)}, "none for 'malignant'"),
    ],
)
def test_what_does_not_go_with_malignant_is_refused(tpm, options, message):
    with pytest.raises(ValueError, match=message):
        run(tpm, **options)


@pytest.mark.parametrize(("n_genes", "n_types"), [(3, 2), (8, 3), (50, 4)])
def test_exact_mixtures_of_a_few_genes_are_recovered(n_genes, n_types):
    rng = np.random.default_rng(0)
    matrix = pd.DataFrame(rng.lognormal(4, 2, (n_genes, n_types))).rename(index="g{}".format, columns="t{}".format)
    truth = sim.fractions(list(matrix))
    np.testing.assert_allclose(fractions(truth @ matrix.T, matrix), truth, atol=2e-3)


def test_counts_that_a_batch_correction_dented_below_0_are_counts(tpm):
    reads = sim.reads(tpm)
    dented = reads.mask(reads == 0, -0.4)
    assert (dented < 0).any(axis=None)
    np.testing.assert_allclose(fractions(dented), fractions(reads))


def test_a_reference_of_another_organ_is_flagged():
    organ = signature(tuple(SOLID)).copy()
    organ.obs["parenchyma"] = organ.obs_names == "Epithelial"
    assert (sd.get.fit(run(sim.tpm(sim.fractions(SOLID).assign(Epithelial=0.5)), organ))["status"] == "ok").all()
    with pytest.warns(
        sd.ScdeconvWarning, match="Sample 's0' has next to none of the working cells.*species and tissue"
    ):
        assert sd.get.fit(run(sim.tpm(sim.fractions(SOLID[:-1])), organ))["poor_fit"].all()


def test_a_sample_of_a_few_molecules_is_flagged():
    with pytest.warns(sd.ScdeconvWarning, match="few counts"):
        assert sd.get.fit(run(summed(TRUTH, 200)))["poor_fit"].all()


def test_neither_markers_alone_nor_an_array_can_show_a_tumour(tpm):
    with pytest.raises(ValueError, match="an array does not show"):
        run(sim.array(tpm), malignant=True)
    with pytest.raises(ValueError, match="marker genes"):
        run(tpm, sd.tl.build_signature(sim.cells(), genes="markers"), malignant=True)


def test_intervals_cover_the_truth_and_carry_doubt_about_sizes(tpm):
    table = sd.get.fractions(run(tpm), intervals=True)
    assert ((table["lower"] <= TRUTH) & (table["upper"] >= TRUTH)).mean(axis=None) > 0.9
    widths = table["upper"] - table["lower"]
    assert 0.08 < widths.mean(axis=None) < 0.3
    doubtful = sd.Priors(lineages=sd.Priors().lineages.assign(sd=0.5))
    wider = sd.get.fractions(run(tpm, priors=doubtful), intervals=True)
    assert (wider["upper"] - wider["lower"])["B"].mean() > 1.1 * widths["B"].mean()


def test_a_rare_type_has_a_narrow_interval_that_reaches_0_where_it_is_absent():
    truth = TRUTH.assign(B=0.0)
    for table in (sim.tpm(truth), summed(truth, 1e6)):
        found = sd.get.fractions(run(table), intervals=True)
        assert (found["lower"]["B"] == 0).all()
        assert found["upper"]["B"].max() < 0.04


def test_excluded_and_variable_genes_move_nothing(tpm, clean):
    changed = tpm * np.where(sd.Priors().roles(tpm.columns.to_numpy()).fitted, 1, 20)
    np.testing.assert_allclose(fractions(changed), clean, atol=1e-6)


def test_gene_lists_name_genes_and_not_prefixes():
    kept, dropped = (
        ["GRIK1", "GRIK5", "HSPG2", "HSPB6", "NR4A2", "RPS6KA1", "MT2A"],
        ["KDM5D", "UTY", "Zfy", "2810417H13Rik", "mt-Co1"],
    )
    assert list(sd.Priors().roles(np.array(kept + dropped)).fitted) == [True] * len(kept) + [False] * len(dropped)


def test_a_result_records_its_constants_and_version(tpm):
    record = run(tpm, parameters=sd.Parameters(n_genes=300)).uns["fractions"]
    assert sd.Parameters(**record["parameters"]) == sd.Parameters(n_genes=300)
    assert record["constants"]["value"]["thresholds.OTHER_PLATFORM"] < record["scatter"]
    assert record["constants"]["value"]["design.FEW_GENES"] == 30
    priors = sd.Priors(lineages=sd.Priors().lineages.assign(sd=0.5))
    stored = sd.Priors(**run(tpm, priors=priors).uns["fractions"]["priors"])
    pd.testing.assert_frame_equal(stored.lineages, priors.lineages)
    assert record["version"] == sd.__version__
    assert record["genes"]["n_used"] <= 304
    with pytest.raises(ValueError, match="floor"):
        sd.Parameters(floor=0)
    with pytest.raises(ValueError, match="positive rna_content"):
        sd.Priors(lineages=sd.Priors().lineages.assign(rna_content=0))


def _with(reference, values, labels=None):
    obs = reference.obs if labels is None else pd.DataFrame({"cell_type": labels}).rename(index=str)
    return AnnData(sparse.csr_matrix(values, dtype=np.float32), obs, reference.var)


def _means(reference, scale):
    means = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    return _with(reference, scale(means).to_numpy(), list(means.index))


def _soup(counts):
    return counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / counts.sum()


FORMS = {
    "ambient RNA removed": lambda a, x, rng: _with(a, np.maximum(x - 0.05 * _soup(x), 0)),
    "a few fractional counts": lambda a, x, rng: _with(a, x - 0.4 * ((rng.random(x.shape) < 0.001) & (x > 0))),
    "rounded per 10,000": lambda a, x, rng: _with(a, np.round(1e4 * x / x.sum(axis=1, keepdims=True))),
    "labels split in four": lambda a, x, rng: _with(a, x, [f"{k}#{rng.integers(4)}" for k in a.obs["cell_type"]]),
    "a label of shallow cells": lambda a, x, rng: _with(
        a, np.vstack([x, rng.binomial(x[::13].astype(int), 0.15)]), [*a.obs["cell_type"], *["C7"] * len(x[::13])]
    ),
    "some full-length cells": lambda a, x, rng: _with(
        a, np.where(rng.random((len(x), 1)) < 0.02, np.ceil(x * rng.gamma(2, 100, x.shape)), x)
    ),
    "means per cell": lambda a, x, rng: _means(a, lambda means: means),
    "means with a floor": lambda a, x, rng: _means(a, lambda m: np.maximum(1e6 * m.div(m.sum(axis=1), axis=0), 0.01)),
}


@pytest.mark.filterwarnings("ignore:Left out 'C7'")
@pytest.mark.parametrize("form", FORMS)
def test_the_same_cells_in_another_form_give_the_same_fractions(form, tpm, clean):
    reference = FORMS[form](cells(), cells().X.toarray(), np.random.default_rng(0))
    found = fractions(tpm, sd.tl.build_signature(reference)).T.groupby(lambda label: label.split("#")[0]).sum().T
    assert found.mean().sub(clean.mean(), fill_value=0).abs().max() < 0.025


def test_cells_cut_to_variable_genes_are_refused_against_a_whole_bulk(tpm):
    means = signature().to_df()
    variable = (means.std() / means.mean()).nlargest(1000).index
    reference = sd.tl.build_signature(cells()[:, variable].copy())
    with pytest.raises(ValueError, match="chosen for being variable"):
        run(tpm, reference)
    assert fractions(tpm, reference, cell_size="reference").notna().all(axis=None)


@pytest.mark.filterwarnings("ignore:.*chromosome arms")
def test_results_are_the_golden_ones(tpm, request):
    """After a deliberate change of the method, run pytest with --update-golden."""
    tumours = sim.tpm(sim.fractions([*SOLID[:-1], "Tumour"], 2))
    results = {
        "tpm": run(tpm[:2]),
        "shallow reads": run(sim.reads(tpm[:2], 3e4)),
        "array": run(sim.array(tpm[:2])),
        "own platform": run(summed(TRUTH[:2], 1e5)),
        "tumour": run(tumours, signature((*SOLID, "Tumour")), malignant="Tumour"),
    }
    found = {
        name: sd.get.fractions(bulk, intervals=True).round(5).to_numpy().tolist() for name, bulk in results.items()
    }
    if request.config.getoption("--update-golden"):
        GOLDEN.write_text("{\n" + ",\n".join(f'"{name}": {rows}' for name, rows in found.items()) + "\n}\n")
    for name, expected in json.loads(GOLDEN.read_text()).items():
        np.testing.assert_allclose(found[name], expected, atol=2e-4, err_msg=name)


def test_priors_that_are_edited_in_place_take_effect():
    priors, genes = sd.Priors(), np.array(["CD3D", "CD3E", "CD3G", "XIST", "LYZ", "CD4"], dtype=object)
    before = priors.roles(genes)
    assert before.fitted.tolist() == [True, True, True, False, True, True]
    before.cd4[:] = priors.markers(genes)["T cell"][:] = 0
    assert priors.roles(genes).cd4[-1]
    assert sorted(priors.markers(genes)["T cell"]) == [0, 1, 2]

    priors.genes.loc["sex-linked", "symbols"], priors.lineages.loc["T cell", "markers"] = "LYZ", "CD4 LYZ CD3D"
    assert priors.roles(genes).fitted.tolist() == [True, True, True, True, False, True]
    assert priors.markers(genes)["T cell"].tolist() == [5, 4, 0]
