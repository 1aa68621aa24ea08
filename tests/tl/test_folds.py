import numpy as np
import pandas as pd
import pytest

import scdeconv as sd
from scdeconv._reference.groups import resolve_groups
from scdeconv.tl._cross_validate import assign_folds


@pytest.mark.parametrize("name", ["donor", "patient", "Subject_ID"])
def test_no_donor_is_split_between_folds(cells, name):
    cells.obs = cells.obs.rename(columns={"donor": name})
    fold_of, held = assign_folds(resolve_groups(cells, "cell_type"), "cells", 10, np.random.default_rng(0))
    assert held == "donors"
    assert (pd.crosstab(fold_of, cells.obs[name].to_numpy()) > 0).sum().tolist() == [1, 1, 1]


def test_one_donors_cells_are_dealt_evenly_and_a_lone_cell_stays_in(cells):
    cells.obs["cell_type"] = ["rare", *cells.obs["cell_type"][1:]]
    groups = resolve_groups(cells, "cell_type", donor_key=None)
    fold_of, _ = assign_folds(groups, "cells", 10, np.random.default_rng(0))
    sizes = pd.crosstab(fold_of[1:], groups.type_of[1:])
    assert (fold_of[0], len(sizes)) == (-1, 5)
    assert (sizes.max() - sizes.min()).max() <= 1


def test_a_donor_without_a_tissue_is_held_out_like_the_others(simulate_cells):
    cells = simulate_cells(n_cells=60)
    expected = sd.tl.cross_validate(cells, n_samples=6)
    cells.obs["tissue"] = np.where(cells.obs["donor"] == "d0", "lung", None)
    pd.testing.assert_frame_equal(sd.tl.cross_validate(cells, n_samples=6).predicted, expected.predicted)
