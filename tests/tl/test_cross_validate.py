import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scdeconv as sd
from scdeconv.tl import cross_validate


@pytest.fixture
def cells(simulate_cells):
    return simulate_cells(n_cells=60)


@pytest.fixture
def replicates(cells):
    """Four sorted samples of each type, as log2(1 + TPM)."""
    cells.obs["replicate"] = np.arange(cells.n_obs) % 4
    sums = sd.pp.pseudobulk(cells, by=["cell_type", "replicate"])
    values = sums.X * np.random.default_rng(0).lognormal(0, 0.1, sums.shape)
    return AnnData(np.log2(1 + 1e6 * values / values.sum(axis=1, keepdims=True)), sums.obs[["cell_type"]], sums.var)


@pytest.mark.parametrize(("design", "n_samples"), [("mixtures", 30), ("natural", 3), ("pure", 12)])
def test_each_donor_is_held_out(cells, design, n_samples):
    result = cross_validate(cells, design=design, n_samples=30)
    assert result.samples["fold"].value_counts().tolist() == [n_samples // 3] * 3
    assert list(result.truth) == list(cells.obs["cell_type"].cat.categories)
    assert result.rmse == pytest.approx(np.sqrt(((result.predicted - result.truth) ** 2).to_numpy().mean()))
    assert result.rmse < 0.03
    assert result.coverage > 0.7
    assert "donors" in result.notes[0]
    assert not cells.uns


def test_a_fold_is_what_a_user_would_get_by_hand(cells):
    by_hand = []
    for donor in cells.obs["donor"].unique():
        held = cells.obs["donor"] == donor
        bulk = sd.pp.pseudobulk(cells[held], by="donor")
        sd.tl.deconvolve(bulk, sd.tl.build_signature(cells[~held], genes="markers"), method="nnls")
        by_hand.append(sd.get.fractions(bulk, quantity="rna").iloc[0].tolist())
    result = cross_validate(cells, design="natural", genes="markers", method="nnls", quantity="rna")
    np.testing.assert_allclose(sorted(result.predicted.to_numpy().tolist()), sorted(by_hand))
    assert np.isnan(result.coverage)


@pytest.mark.parametrize("reference", ["cells", "samples"])
def test_nothing_leaks_so_labels_that_mean_nothing_score_as_chance(reference):
    rng = np.random.default_rng(0)
    n_rows, depth = (200, 1) if reference == "cells" else (20, 50)
    counts = rng.poisson(depth * rng.lognormal(0, 1, (n_rows, 2000)))
    obs = pd.DataFrame({"cell_type": np.resize(["a", "b"], n_rows)}).rename(index=str)
    noise = AnnData(counts.astype(np.float32), obs, pd.DataFrame(index=[f"GENE{i}" for i in range(2000)]))
    result = cross_validate(noise, design="pure", genes="markers", method="nnls", n_folds=4)
    assert (result.predicted * result.truth).sum(axis=1).mean() < 0.62
    assert ("cells" if reference == "cells" else "replicates") in result.notes[0]


def test_a_seed_repeats_and_a_path_will_do(cells, tmp_path):
    sd.io.write_h5ad(cells, tmp_path / "cells.h5ad")
    first, again, other = (
        cross_validate(source, n_samples=4, n_folds=2, rng=seed).predicted
        for source, seed in ((cells, 1), (tmp_path / "cells.h5ad", 1), (cells, 2))
    )
    np.testing.assert_allclose(first, again)
    assert not np.allclose(first, other)


def test_a_type_that_one_donor_has_alone_is_named(cells):
    cells.obs.loc[cells.obs["cell_type"] == "B", "donor"] = "d0"
    result = cross_validate(cells, design="natural")
    assert (result.predicted["B"][result.truth["B"] > 0] == 0).all()
    assert "lacked them: 'B'" in result.notes[-1]


@pytest.mark.parametrize("options", [{"background": ["B"]}, {"cell_types": ["NK/T", "CD14+ Mono"]}])
def test_only_the_signatures_types_are_mixed_and_scored(cells, options):
    result = cross_validate(cells, n_samples=12, **options)
    assert "B" not in result.truth
    assert result.rmse < 0.03


def test_each_tissues_signature_meets_each_tissues_samples(simulate_cells):
    blood, lung = simulate_cells(n_cells=60), simulate_cells(n_cells=60, seed=1)
    lung.X = lung.X[:, np.roll(np.arange(lung.n_vars), 25)]
    both = anndata.concat({"blood": blood, "lung": lung}, label="tissue", index_unique="-")
    table = cross_validate(both, design="tissues", n_samples=24, min_cells=10).across_tissues
    assert list(table.index) == list(table.columns) == ["blood", "lung"]
    assert np.diag(table).max() < 0.03 < np.diag(table[::-1]).min()


@pytest.mark.parametrize(("design", "preset"), [("pure", None), ("mixtures", None), ("pure", "refges")])
def test_sorted_samples(replicates, design, preset):
    result = cross_validate(replicates, design=design, preset=preset, n_samples=16)
    assert result.samples["fold"].value_counts().tolist() == [4] * 4
    assert result.rmse < 0.05


def test_foreign_tissue_makes_up_its_share_of_the_rna(replicates):
    # A tissue that is just like the B cells must be taken for them.
    foreign = replicates[replicates.obs["cell_type"] == "B"]
    result = cross_validate(replicates, foreign=foreign, n_samples=8)
    share = result.samples["foreign_share"]
    assert share.value_counts().to_dict() == {0.3: 8, 0.5: 8, 0.7: 8}
    np.testing.assert_allclose(result.predicted["B"], share + (1 - share) * result.truth["B"], atol=0.06)
    assert result.rmse_by("foreign_share").is_monotonic_increasing


def test_foreign_logs_take_the_references_scale(replicates):
    replicates.X = replicates.X + np.random.default_rng(0).uniform(0, 1, (replicates.n_obs, 1))
    logs, options = replicates[:3].to_df().T, {"scale": "log2p1", "n_samples": 2, "n_folds": 2}
    found, expected = (cross_validate(replicates, foreign=table, **options) for table in (logs, 2**logs - 1))
    np.testing.assert_allclose(found.predicted, expected.predicted, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "random"}, "design="),
        ({"design": "tissues"}, "several tissues"),
        ({"method": "svm"}, "method="),
        ({"n_folds": 1}, "too few"),
        ({"mask_obs": [True]}, "mask_obs="),
        ({"foreign": "breast"}, "no file"),
        ({"foreign": pd.DataFrame(), "foreign_shares": [30]}, "not shares"),
    ],
)
def test_bad_input(cells, options, message):
    with pytest.raises(sd.InputError, match=message):
        cross_validate(cells, **options)


def test_what_has_nothing_to_hold_out_is_refused(cells, replicates):
    for reference, design, message in [
        (sd.tl.aggregate_profiles(cells), "pure", "nothing to hold out"),
        (sd.tl.build_signature(cells), "pure", "nothing to hold out"),
        (replicates[::4], "pure", "just one row"),
        (replicates, "natural", "no natural composition"),
    ]:
        with pytest.raises(sd.InputError, match=message):
            cross_validate(reference, design=design)


@pytest.mark.parametrize(("name", "scale"), [("gse28490_b_cd4_cd8", "log2"), ("dice_60", "log2p1")])
def test_left_out_pure_samples_reach_the_papers_floor(shared, name, scale):
    result = cross_validate(shared / f"data/sorted/{name}.h5ad", design="pure", genes="anova", scale=scale, n_folds=5)
    assert ((result.predicted * result.truth).sum() / result.truth.sum()).min() >= 0.81
