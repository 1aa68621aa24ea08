import anndata
import numpy as np
import pytest

import scdeconv as sd
from scdeconv._validation.measured import estimated_shares


@pytest.fixture
def fine(cells):
    """Cells whose first two types are states of one."""
    cells.obs["state"] = cells.obs["cell_type"]
    cells.obs["cell_type"] = cells.obs["state"].astype(str).replace({"B": "lymphoid", "NK/T": "lymphoid"})
    return cells


def test_states_are_scored_against_their_own_truth(fine):
    bulk = sd.pp.pseudobulk(fine, groupby="state", n_samples=8)
    sd.tl.deconvolve(bulk, sd.tl.build_signature(fine, state_key="state"))
    scores, truth = sd.tl.evaluate(bulk, level="state"), sd.get.fractions(bulk, key="true_fractions")
    errors = sd.get.fractions(bulk, level="state")[truth.columns] - truth
    assert set(scores.truth) == set(truth)
    assert scores.rmse == pytest.approx(np.sqrt(np.mean(errors.to_numpy() ** 2)))
    assert scores.rmse < 0.03
    summed = sd.tl.evaluate(bulk, level="state", groups={"lymphoid": ["B", "NK/T"]})
    np.testing.assert_allclose(summed.predicted["lymphoid"], sd.get.fractions(bulk)["lymphoid"])


def test_states_are_not_called_absent_from_a_truth_of_types(fine):
    bulk = sd.pp.pseudobulk(fine, n_samples=3)
    sd.tl.deconvolve(bulk, sd.tl.build_signature(fine, state_key="state"))
    with pytest.raises(sd.InputError, match="whole types, such as 'lymphoid'"):
        sd.tl.evaluate(bulk, level="state")
    with pytest.raises(sd.InputError, match="level="):
        sd.tl.evaluate(bulk, level="fine")


def test_joined_results_have_their_fractions_and_colours(cells):
    bulk = sd.pp.pseudobulk(cells, n_samples=3)
    sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    joined = anndata.concat([bulk, bulk], index_unique="-")
    shares = estimated_shares(joined, "fractions", "cells")
    np.testing.assert_array_equal(shares[:3], sd.get.fractions(bulk))
    assert list(sd.pl.colors_of(joined)) == list(shares)
