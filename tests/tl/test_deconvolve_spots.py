# ruff: noqa: F811
import tracemalloc
from contextlib import nullcontext

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from slides import signature, simulate_slide, slide  # noqa: F401

import scdeconv as sd


def fractions(slide, signature, **options):
    return sd.get.fractions(sd.tl.deconvolve_spots(slide, signature, copy=True, **options))


def rmse(found, slide):
    return np.sqrt(((found - slide.obsm["truth"]) ** 2).to_numpy().mean())


@pytest.mark.parametrize(("n_spots", "most"), [(200, 0.04), (10, 0.06), (1, 0.12)])
def test_fractions_of_cells_are_found_on_another_platform(simulate_slide, signature, n_spots, most):
    slide = simulate_slide(n_spots)
    found = fractions(slide, signature)
    assert rmse(found, slide) < most
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_gene_factors_follow_the_platform(simulate_slide, signature):
    slide, factors = simulate_slide(platform=0), np.random.default_rng(0).integers(1, 6, 400)
    slide.X = sparse.csr_matrix(slide.X.multiply(factors))
    sd.tl.deconvolve_spots(slide, signature)
    learnt = slide.uns["fractions"]["gene_factors"]
    assert np.corrcoef(learnt["factor"], factors[slide.var_names.get_indexer(learnt["gene"])])[0, 1] > 0.9


@pytest.mark.parametrize("present", [(1, 1, 0, 0), (0, 0, 1, 0)])
def test_types_that_a_slide_lacks_get_zeros(simulate_slide, signature, present):
    absent = fractions(simulate_slide(present=present), signature).to_numpy()[:, np.equal(present, 0)]
    assert (absent == 0).mean() > 0.9
    assert absent.max() < 0.03


def test_the_fit_describes_each_spot(slide, signature):
    counts = slide.X.toarray()
    counts[0], counts[1] = 0, np.arange(400) < 5
    counts[2, 390:] += 300
    slide.X = counts
    sd.tl.deconvolve_spots(slide, signature)
    fit, found = sd.get.fit(slide), sd.get.fractions(slide)
    assert np.flatnonzero(fit["failed"]).tolist() == [0]
    assert np.flatnonzero(fit["poor_fit"]).tolist() == [1, 2]
    assert found.iloc[0].isna().all()
    assert fit.iloc[0][["dominant_type", "correlation", "unexplained"]].isna().all()
    assert (fit["dominant_type"][1:] == found[1:].idxmax(axis=1)).all()
    assert fit["converged"].all()
    assert fit["correlation"][3:].min() > 0.8


@pytest.mark.parametrize("column", ["library_id", "Sample", "orig.ident", "named_by_images"])
def test_slides_are_fitted_apart(simulate_slide, signature, column):
    slides = {"a": simulate_slide(60, seed=1), "b": simulate_slide(40, present=(0, 1, 1, 1), seed=2)}
    both = anndata.concat(slides, label=column, index_unique="_")
    both.uns["spatial"] = {"a": {}, "b": {}} if column == "named_by_images" else {}
    expected = np.vstack([fractions(slide, signature) for slide in slides.values()])
    order = np.random.default_rng(0).permutation(100)
    np.testing.assert_allclose(fractions(both[order], signature), expected[order], atol=1e-6)
    assert np.abs(fractions(both, signature, library_key=None) - expected).max(axis=None) > 0.02


def test_an_empty_slide_fails_alone(slide, signature):
    slide.X = sparse.csr_matrix(slide.X.multiply(np.arange(200)[:, None] >= 20))
    slide.obs["slide"] = np.where(np.arange(200) < 20, "blank", "tissue")
    with pytest.warns(sd.ScdeconvWarning, match="20 of 200 spots.*'blank'.*no counts"):
        found = fractions(slide, signature)
    assert found[:20].isna().all(axis=None)
    np.testing.assert_allclose(found[20:], fractions(slide[20:], signature), atol=1e-9)


def test_order_chunks_and_threads_change_nothing(simulate_slide, signature, monkeypatch):
    slide, rng = simulate_slide(1500, depth=0.03), np.random.default_rng(0)  # more spots than are sampled
    expected = fractions(slide, signature, n_jobs=1)
    monkeypatch.setattr("scdeconv._matrix.storage.CHUNK_VALUES", 20_000)
    shuffled = slide[rng.permutation(1500), rng.permutation(400)].copy()
    found = fractions(shuffled, signature[::-1].copy(), n_jobs=2)
    np.testing.assert_allclose(found.loc[expected.index, expected.columns], expected, atol=1e-6)


@pytest.mark.parametrize("form", ["dense", "csc", "backed", "dask", "logged", "layer", "split gene"])
def test_every_form_of_the_counts_gives_one_answer(slide, signature, form, tmp_path):
    expected, counts = fractions(slide, signature), slide.X
    logged = counts.multiply(1e4 / counts.sum(axis=1)).tocsr().log1p()
    if form == "backed":
        sd.io.write_h5ad(anndata.AnnData(counts, var=slide.var), tmp_path / "slide.h5ad")
        slide = anndata.read_h5ad(tmp_path / "slide.h5ad", backed="r")
    elif form == "dask":
        slide.X = pytest.importorskip("dask.array").from_array(counts.toarray(), chunks=(64, 150))
    elif form == "split gene":
        half = counts[:, :50].toarray() // 2
        with pytest.warns(UserWarning, match="not unique"):
            slide = anndata.AnnData(
                np.hstack([counts[:, :50].toarray() - half, counts[:, 50:].toarray(), half]),
                var=pd.DataFrame(index=[*slide.var_names, *slide.var_names[:50]]),
            )
    else:
        slide.X = {"dense": counts.toarray().astype(int), "csc": counts.tocsc()}.get(form, logged)
        slide.layers.update({"counts": counts} if form == "layer" else {})
    sd.tl.deconvolve_spots(slide, signature)
    np.testing.assert_allclose(sd.get.fractions(slide), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::scdeconv.ScdeconvWarning")
def test_memory_has_no_part_of_spots_by_genes_or_types_squared(monkeypatch):
    rng, n_spots, n_types = np.random.default_rng(0), 5000, 40
    table = pd.DataFrame(rng.gamma(0.3, 100, (3000, n_types))).rename(index="G{}".format, columns=str)
    counts = sparse.random(n_spots, 3000, 0.03, "csr", np.float32, 0, np.ones)
    slide = anndata.AnnData(counts, var=table[[]])
    monkeypatch.setattr("scdeconv._matrix.storage.CHUNK_VALUES", 50_000)
    sd.tl.deconvolve_spots(slide[:20].copy(), table)
    tracemalloc.start()
    sd.tl.deconvolve_spots(slide, table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_spots * n_types**2 * 4


def test_states_are_fitted_and_summed(simulate_cells, slide, signature):
    cells = simulate_cells()
    cells.obs["broad"] = np.where(cells.obs["cell_type"].isin(["B", "NK/T"]), "lymphoid", cells.obs["cell_type"])
    with_states = sd.tl.build_signature(cells, groupby="broad", state_key="cell_type")
    sd.tl.deconvolve_spots(slide, with_states, cell_size="reference")
    found, states = sd.get.fractions(slide), sd.get.fractions(slide, level="state")
    as_types = fractions(slide, signature, cell_size="reference")
    np.testing.assert_allclose(states[as_types.columns], as_types, atol=0.02)
    np.testing.assert_allclose(found["lymphoid"], states["B"] + states["NK/T"])
    assert found.shape[1] == 3
    assert np.abs(found["lymphoid"] - slide.obsm["truth"][["B", "NK/T"]].sum(axis=1)).mean() < 0.04


def test_given_sizes_turn_rna_into_cells(slide, signature):
    sizes = pd.Series([1.0, 2, 3, 4], signature.obs["cell_type"].astype(str))
    sd.tl.deconvolve_spots(slide, signature, cell_size=sizes.to_dict())
    cells = sd.get.fractions(slide, quantity="rna") / sizes
    np.testing.assert_allclose(sd.get.fractions(slide), cells.div(cells.sum(axis=1), axis=0)[sizes.index])


def test_a_result_replaces_the_last_and_survives_a_file(simulate_slide, signature, tmp_path):
    slide = simulate_slide(20, depth=5)
    del slide.obsm["truth"], slide.obsm["spatial"]
    before = slide.copy()
    sd.tl.deconvolve(slide, signature, method="nnls")
    sd.tl.deconvolve_spots(slide, [signature])
    assert set(slide.obsm) == set(sd.tl.deconvolve_spots(before, signature, copy=True).obsm)
    assert (slide.X != before.X).nnz == 0
    pd.testing.assert_frame_equal(slide.obs, before.obs)
    sd.io.write_h5ad(slide, tmp_path / "result.h5ad")
    saved = anndata.read_h5ad(tmp_path / "result.h5ad")
    np.testing.assert_array_equal(sd.get.fractions(saved), sd.get.fractions(slide))
    assert sd.get.fit(saved)["dominant_type"].tolist() == sd.get.fit(slide)["dominant_type"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"library_key": "absent"}, "library_key="),
        ({"key_added": "spatial"}, "key_added="),
        ({"cell_size": {"B": 1}}, "cell_size="),
        ({"cell_size": "large"}, "cell_size="),
        ({"layer": "absent"}, "layer="),
        ({"max_types": 0}, "max_types="),
        ({"max_types": 1.5}, "max_types="),
        ({"malignant": "absent"}, "malignant="),
        ({"spatial_key": "absent"}, "spatial_key="),
        ({"tissue": "absent"}, "tissue="),
    ],
)
def test_bad_arguments_are_named(slide, signature, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.tl.deconvolve_spots(slide, signature, **options)
    assert "fractions" not in slide.obsm


def test_a_tumour_sections_acinar_cells_follow_their_marker(shared):
    table = pd.read_csv(shared / "panel/spots/bulk/pdac_st.csv.gz", index_col=0).T
    slide = anndata.AnnData(table)
    sd.tl.deconvolve_spots(slide, sd.tl.build_signature(shared / "panel/solid/references/pdac_moncada.h5ad"))
    found = sd.get.fractions(slide)
    assert found["Acinar_cells"].corr(table["PRSS1"] / table.sum(axis=1)) > 0.75
    assert found["RBCs"].mean() < 0.02
    assert sd.get.fit(slide)["converged"].all()


def test_what_spots_lack_is_missing_or_refused(slide, signature):
    sd.tl.deconvolve_spots(slide, signature)
    assert sd.get.fractions(slide, intervals=True)["lower"].isna().all(axis=None)
    for call in (sd.pl.fit, sd.tl.cell_type_expression):
        with pytest.raises(sd.InputError, match="result is of spots"):
            call(slide)


@pytest.mark.parametrize("marks", [(0, 1), (False, True), ("0", "1"), (0.0, np.nan)])
def test_spots_off_the_tissue_get_nothing_and_teach_nothing(slide, signature, marks):
    slide.obs["in_tissue"] = np.repeat(marks, [80, 120])
    found = fractions(slide, signature)
    np.testing.assert_allclose(found[80:], fractions(slide[80:], signature), atol=1e-9)
    sd.tl.deconvolve_spots(slide, signature)
    assert found[:80].isna().all(axis=None)
    assert sd.get.fit(slide)["status"].tolist() == ["failed: it is off the tissue"] * 80 + ["ok"] * 120
    with pytest.raises(sd.InputError, match="every spot off the tissue"):
        fractions(slide[:80], signature)


def test_only_the_slide_of_another_tissue_is_flagged(simulate_slide, signature):
    own, other = simulate_slide(100, seed=1), simulate_slide(100, seed=2)
    other.X = other.X[:, np.random.default_rng(0).permutation(400)]  # cell types with other markers
    both = anndata.concat({"own": own, "other": other}, label="slide", index_unique="_")
    with pytest.warns(sd.ScdeconvWarning) as caught:
        sd.tl.deconvolve_spots(both, signature)
    assert "does not fit the reference ('other')" in str(caught[0].message)
    fit = sd.get.fit(both)
    assert (fit["status"][:100] == "ok").all()
    assert fit["status"][100:].str.contains("its slide does not fit").all()
    assert both.uns["fractions"]["slides"]["fits_reference"].tolist() == [True, False]


def test_more_types_than_the_limit_are_refused(slide):
    table = pd.DataFrame(np.random.default_rng(0).gamma(1, 100, (400, 201)), slide.var_names).rename(columns=str)
    with pytest.raises(sd.InputError, match="201 cell types, and a fit takes 200"):
        sd.tl.deconvolve_spots(slide, table)


@pytest.mark.filterwarnings("ignore:.*no mixture of these types explains")
@pytest.mark.parametrize("max_types", [1, 2, 3])
@pytest.mark.parametrize("quantity", ["cells", "rna"])
def test_no_spot_has_more_types_than_allowed(slide, signature, max_types, quantity):
    sd.tl.deconvolve_spots(slide, signature, max_types=max_types)
    found = sd.get.fractions(slide, quantity=quantity)
    assert (found > 0).sum(axis=1).max() == max_types
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert sd.get.fit(slide)["converged"].all()
    assert slide.uns["fractions"]["parameters"]["max_types"] == max_types


def test_a_limit_of_two_types_counts_whole_cells(simulate_slide, signature):
    slide = simulate_slide(n_cells=(1, 2), depth=0.5)
    assert rmse(fractions(slide, signature, max_types=2), slide) < 0.5 * rmse(fractions(slide, signature), slide)


@pytest.mark.filterwarnings("ignore:.*fewer than 25 counts")
@pytest.mark.parametrize(("is_sorted", "most"), [(True, 0.9), (False, 1.0)])
def test_neighbours_help_shallow_spots_and_do_no_harm_where_they_differ(simulate_slide, signature, is_sorted, most):
    slide = simulate_slide(600, depth=0.001)
    truth = slide.obsm["truth"].to_numpy()
    if is_sorted:
        slide.obsm["spatial"] = truth[:, :2] + np.random.default_rng(0).normal(0, 0.02, (600, 2))
    found = fractions(slide, signature)
    assert rmse(found, slide) < most * rmse(fractions(slide, signature, spatial_key=None), slide)
    order = np.random.default_rng(1).permutation(600)
    np.testing.assert_allclose(fractions(slide[order], signature), found.iloc[order], atol=1e-6)


def test_positions_leave_deep_spots_alone(slide, signature):
    pd.testing.assert_frame_equal(fractions(slide, signature), fractions(slide, signature, spatial_key=None))


@pytest.mark.parametrize(("reference", "fits"), [("pdac_moncada", True), ("retina_guo_batch1_means", False)])
def test_a_real_section_fits_only_its_own_tissue(shared, reference, fits):
    slide = sd.io.read_bulk(shared / "panel/spots/bulk/pdac_st.csv.gz")
    signature = sd.tl.build_signature(shared / f"panel/solid/references/{reference}.h5ad")
    with nullcontext() if fits else pytest.warns(sd.ScdeconvWarning, match="does not fit the reference"):
        sd.tl.deconvolve_spots(slide, signature)
    assert (sd.get.fit(slide)["status"] == "ok").mean() == pytest.approx(float(fits), abs=0.05)
