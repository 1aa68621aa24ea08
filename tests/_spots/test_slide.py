import numpy as np
from scipy import sparse

from scdeconv._spots.slide import _correlate


def test_the_correlation_is_pearsons():
    rng = np.random.default_rng(0)
    counts, amounts, profiles = rng.poisson(1, (5, 30)).astype(float), rng.random((5, 3)), rng.random((3, 30))
    expected = [np.corrcoef(pair)[0, 1] for pair in zip(counts, amounts @ profiles, strict=True)]
    np.testing.assert_allclose(_correlate(sparse.csr_matrix(counts), amounts, profiles)[1], expected)
