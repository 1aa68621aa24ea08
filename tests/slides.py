"""Fixtures of slides whose cells are known."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import scdeconv as sd


@pytest.fixture(scope="session")
def signature(simulate_cells):
    return sd.tl.build_signature(simulate_cells())


@pytest.fixture(scope="session")
def simulate_slide(simulate_cells):
    """Spots of other cells than the signature's, on a platform that scales each gene by a factor of its own."""
    cells = simulate_cells(seed=1)
    labels, codes = cells.obs["cell_type"].cat.categories, cells.obs["cell_type"].cat.codes.to_numpy()
    counts = cells.X.toarray()

    def simulate(n_spots=200, present=(1, 1, 1, 1), platform=0.7, depth=0.2, seed=0, n_cells=6):
        rng = np.random.default_rng(seed)
        truth = rng.multinomial(np.resize(n_cells, n_spots), rng.dirichlet(0.7 * np.array(present), n_spots))
        members = [np.concatenate([rng.choice(np.flatnonzero(codes == k), n) for k, n in enumerate(t)]) for t in truth]
        means = (
            depth * np.array([counts[own].sum(axis=0) for own in members]) * rng.lognormal(0, platform, cells.n_vars)
        )
        slide = AnnData(sparse.csr_matrix(rng.poisson(means), dtype=np.float32), var=cells.var.copy())
        slide.obs_names = [f"spot{i}" for i in range(n_spots)]
        slide.obsm["spatial"] = 10.0 * np.column_stack(np.divmod(np.arange(n_spots), 10)) + 20
        slide.obsm["truth"] = pd.DataFrame(
            truth / truth.sum(axis=1, keepdims=True), index=slide.obs_names, columns=labels
        )
        return slide

    return simulate


@pytest.fixture
def slide(simulate_slide):
    return simulate_slide()
