import numpy as np
import pytest

import scdeconv as sd


@pytest.fixture
def bulk(cells, simulate_cells):
    bulk = sd.pp.pseudobulk(simulate_cells(seed=1), n_samples=20)
    return sd.tl.deconvolve(bulk, sd.tl.build_signature(cells), copy=True)


def test_intervals_hold_the_estimate_and_grow_with_their_level(bulk):
    narrow, wide = (sd.get.fractions(bulk, intervals=True, level=level) for level in (0.9, 0.99))
    ends = np.array([wide["lower"], narrow["lower"], narrow["estimate"], narrow["upper"], wide["upper"]])
    assert (np.diff(ends, axis=0, prepend=0, append=1) >= 0).all()
    assert (ends[4] > ends[3]).all()
    np.testing.assert_allclose(narrow["lower"], bulk.obsm["fractions_lower"], atol=1e-6)


def test_groups_sum_their_labels_and_the_sum_of_all_is_certain(bulk):
    fine = sd.get.fractions(bulk)
    broad = sd.get.fractions(bulk, groups={"lymphoid": ["B", "NK/T"]})
    np.testing.assert_allclose(broad["lymphoid"], fine["B"] + fine["NK/T"])
    np.testing.assert_allclose(broad["CD14+ Mono"], fine["CD14+ Mono"])
    np.testing.assert_allclose(sd.get.fractions(bulk, groups={"all": list(fine)}, intervals=True), 1, atol=1e-3)


def test_as_anndata_keeps_the_samples_annotation(bulk):
    shares = sd.get.fractions(bulk, as_anndata=True, intervals=True)
    assert shares.obs.equals(bulk.obs)
    np.testing.assert_array_equal(shares.to_df("upper"), sd.get.fractions(bulk, intervals=True)["upper"])
    assert "NK/T" in shares.var_names


def test_a_missing_result_says_what_to_run(cells):
    with pytest.raises(ValueError, match="deconvolve"):
        sd.get.fractions(cells)
