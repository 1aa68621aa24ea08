import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from loopback import served  # noqa: F401
from scipy import sparse

TYPES = ("B", "NK/T", "CD14+ Mono", "\N{GREEK SMALL LETTER GAMMA}δ T")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data, which the project does not ship."""
    folder = Path(os.environ.get("SCDECONV_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "panel").is_dir():
        pytest.skip(f"no real data in {folder}; set SCDECONV_DATA")
    return folder


@pytest.fixture
def log(caplog):
    """What scdeconv logs, as `log.text`."""
    return caplog


@pytest.fixture(scope="session")
def simulate_cells():
    """Poisson UMI counts. Type k has its own block of markers and 1 + k / 2 times the RNA of the first."""

    def simulate(n_cells=150, n_genes=400, types=TYPES, n_donors=3, seed=0):
        truth = np.random.default_rng(12345)
        profiles = truth.lognormal(0, 1.2, n_genes) * truth.lognormal(0, 0.3, (len(types), n_genes))
        block = n_genes // (2 * len(types))
        for k in range(len(types)):
            profiles[:, k * block : (k + 1) * block] *= np.where(np.arange(len(types)) == k, 4, 0.05)[:, None]
        profiles *= (1500 * (1 + np.arange(len(types)) / 2) / profiles.sum(axis=1))[:, None]
        rng = np.random.default_rng(seed)
        codes = rng.permutation(np.repeat(np.arange(len(types)), n_cells))
        donors = rng.integers(n_donors, size=len(codes))
        means = profiles[codes] * rng.lognormal(0, 0.1, (n_donors, n_genes))[donors]
        counts = rng.poisson(means * rng.lognormal(0, 0.2, (len(codes), 1)))
        obs = {"cell_type": pd.Categorical.from_codes(codes, types), "donor": pd.Categorical([f"d{d}" for d in donors])}
        return AnnData(
            sparse.csr_matrix(counts.astype(np.float32)),
            obs=pd.DataFrame(obs, index=[f"cell{i}" for i in range(len(codes))]),
            var=pd.DataFrame(index=[f"GENE{i}" for i in range(n_genes)]),
        )

    return simulate


@pytest.fixture
def cells(simulate_cells):
    return simulate_cells()
