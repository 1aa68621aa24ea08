import numpy as np
import pytest

from scdeconv._reference.groups import resolve_groups
from scdeconv._validation.mixing import natural_design, random_design


@pytest.mark.parametrize("seed", range(4))
def test_a_mixture_has_its_cells_from_one_donor_among_the_rows_in_use(cells, seed):
    rng = np.random.default_rng(seed)
    groups = resolve_groups(cells, "cell_type").among(rng.random(cells.n_obs) < 0.5)
    members, obs = random_design(groups, groups.used, 8, 50, None, rng)
    times = members.toarray()
    assert times.sum(axis=0).tolist() == [50] * 8
    assert not times[~groups.used].any()
    assert [set(cells.obs["donor"][column > 0]) for column in times.T] == [{donor} for donor in obs["donor"]]


def test_a_natural_sample_has_each_of_its_cells_once(cells):
    groups = resolve_groups(cells, "cell_type")
    members, obs = natural_design(cells, groups, groups.used, "donor")
    np.testing.assert_array_equal(members.toarray(), cells.obs["donor"].to_numpy()[:, None] == obs.index.to_numpy())
