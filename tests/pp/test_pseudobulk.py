import anndata
import numpy as np
import pandas as pd
import pytest

import scdeconv as sd
from scdeconv._signature import assemble
from scdeconv._slots import load_table


@pytest.fixture
def tagged():
    """Each cell has a gene of its own, so a sum shows which cells are in it. Lung has no NK/T; donor c has no B."""
    obs = pd.MultiIndex.from_product([["blood", "lung"], list("abc"), ["B", "DC", "Mono", "NK/T"], range(6)])
    obs = obs.to_frame(index=False, name=["tissue", "donor", "cell_type", "copy"])
    obs = obs.query("not (tissue == 'lung' and cell_type == 'NK/T') and not (donor == 'c' and cell_type == 'B')")
    obs = obs.assign(size=np.where(obs["cell_type"] == "Mono", 3, 1)).rename(index=str)
    return anndata.AnnData(np.diag(obs["size"]).astype(np.float32), obs=obs)


def members(bulk, tagged):
    return pd.DataFrame((bulk.X / tagged.obs["size"].to_numpy()).T, index=tagged.obs_names, columns=bulk.obs_names)


@pytest.mark.parametrize("options", [{"n_samples": 40, "n_cells": 30}, {"by": ["tissue", "donor"]}])
def test_truths_describe_the_cells_that_were_summed(tagged, options):
    bulk = sd.pp.pseudobulk(tagged, **options)
    times = members(bulk, tagged)
    np.testing.assert_array_equal(times.sum(), bulk.obs["n_cells"])
    for key, amounts in (("true_fractions", times), ("true_fractions_rna", times.mul(tagged.obs["size"], axis=0))):
        expected = (amounts.groupby(tagged.obs["cell_type"]).sum() / amounts.sum()).T
        np.testing.assert_allclose(load_table(bulk, key)[expected.columns], expected)
    for sample in bulk.obs_names:
        for name in ("tissue", "donor"):
            assert set(tagged.obs[name][times[sample] > 0]) == {bulk.obs.loc[sample, name]}
    assert set(bulk.obs["donor"]) == set("abc")
    assert set(bulk.obs["tissue"]) == {"blood", "lung"}


def test_sums_by_donor_are_the_plain_sums(cells):
    bulk = sd.pp.pseudobulk(cells, by="donor")
    expected = pd.DataFrame(cells.X.toarray()).groupby(cells.obs["donor"].to_numpy()).sum()
    np.testing.assert_array_equal(bulk.X, expected.loc[bulk.obs_names])


def test_given_proportions(tagged):
    table = pd.DataFrame({"NK/T": [30, 0], "B": [70, 100]}, index=["x", "y"])
    bulk = sd.pp.pseudobulk(tagged, proportions=table, n_cells=10)
    np.testing.assert_allclose(load_table(bulk, "true_fractions")[table.columns], table / 100)
    assert bulk.obs.loc["x", "tissue"] == "blood"
    assert "c" not in set(bulk.obs["donor"])
    even = sd.pp.pseudobulk(tagged, proportions={"B": 1, "DC": 1}, n_samples=5, n_cells=12)
    assert even.n_obs == 5
    assert even.X.max() == 1  # no cell repeats while there are enough


def test_donors_are_pooled_when_each_has_its_own_types(cells):
    cells.obs["donor"] = cells.obs["cell_type"]
    bulk = sd.pp.pseudobulk(cells, n_samples=10)
    assert bulk.obs["donor"].isna().all()
    assert (bulk.obsm["true_fractions"].max() > 0).all()


def test_the_seed_decides(tagged):
    first, again, other = (sd.pp.pseudobulk(tagged, rng=seed).X for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_a_signature_comes_along_only_while_its_labels_match(cells, tmp_path):
    profiles = sd.tl.aggregate_profiles(cells)
    cells.uns["signature"] = assemble(profiles.X, profiles.obs, profiles.var, scale="linear", groupby="cell_type")
    sd.pp.pseudobulk(cells, n_samples=3).write_h5ad(tmp_path / "bulk.h5ad")
    bulk = anndata.read_h5ad(tmp_path / "bulk.h5ad")
    assert bulk.uns["signature"].shape == profiles.shape
    assert bulk.uns["pseudobulk"] == {"unit": "umi", "groupby": "cell_type", "slot": "X", "in_sample": True}
    assert "NK/T" in load_table(bulk, "true_fractions")

    cells.obs["copy"] = cells.obs["cell_type"]
    assert "signature" not in sd.pp.pseudobulk(cells, groupby="copy").uns
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories({"B": "B cell"})
    bulk = sd.pp.pseudobulk(cells)
    assert "signature" not in bulk.uns
    assert not bulk.uns["pseudobulk"]["in_sample"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_samples": 0}, "1 or more"),
        ({"n_samples": 10**9}, "limit"),
        ({"by": "mouse"}, "no column 'mouse'"),
        ({"by": "donor", "proportions": {"B": 1}}, "only one"),
        ({"proportions": {"T": 1}}, "unknown or repeated types: 'T'"),
        ({"proportions": {"B": -1, "DC": 2}}, "from 0 up"),
        ({"proportions": [0.5, 0.5]}, "names"),
        ({"proportions": {"B": 1, "DC": 1}, "tissue_key": "cell_type"}, "No one tissue"),
    ],
)
def test_bad_requests_are_named(tagged, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.pp.pseudobulk(tagged, **options)
