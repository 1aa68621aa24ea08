import numpy as np
import pytest

from scdeconv._genes import gene_loci
from scdeconv._model.aneuploidy import arm_dosage, diploid_baseline, residuals

N_GENES, N_ARMS = 4000, 39
RNG = np.random.default_rng(0)
ARM = RNG.integers(N_ARMS, size=N_GENES)
# Arms differ in GC content, as real ones do.
TRAITS = RNG.normal(0, 0.05, (N_GENES, 2)) + RNG.normal(0, 0.04, (N_ARMS, 2))[ARM]
PROFILES = RNG.lognormal(4, 0.7, N_GENES) * RNG.lognormal(0, 0.2, (4, N_GENES))
BASELINE = diploid_baseline(PROFILES, ARM, TRAITS, 7)


def logs(n_samples, changes=0, seed=0):
    """Each sample has its own platform, which also favours genes by their GC content."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 0.4, (n_samples, N_GENES)) + rng.normal(0, 4, (n_samples, 1)) * TRAITS[:, 0]
    return (np.log(PROFILES.mean(axis=0) + 7) + noise + (changes + np.zeros(N_ARMS))[ARM])[:, BASELINE.genes]


def dosage(values):
    return arm_dosage(residuals(values, BASELINE), BASELINE)


def test_diploid_samples_have_no_evidence_and_the_stated_error():
    found = dosage(logs(300))
    assert abs(found.variance.mean()) < 0.5 * found.error.mean()
    assert found.variance.std() == pytest.approx(found.error.mean(), rel=0.2)
    assert found.evidence(0.065).max() < 1


def test_gains_and_losses_are_measured_on_their_arms():
    changes = np.zeros(N_ARMS)
    changes[:5], changes[5:10] = 0.3, -0.3
    found = dosage(logs(20, changes))
    np.testing.assert_allclose(found.arms.mean(axis=0), changes, atol=0.08)
    assert np.sqrt(found.variance.mean()) == pytest.approx(changes.std(), rel=0.1)
    assert (found.evidence(0.065) == 1).all()


def test_residuals_are_those_of_weighted_least_squares():
    values = 0.1 * logs(1)  # too small to be clipped
    root = np.sqrt(BASELINE.members.sum(axis=1))
    coefficients = np.linalg.lstsq(root[:, None] * BASELINE.covariates, root * values[0])[0]
    np.testing.assert_allclose(
        residuals(values, BASELINE)[0], values[0] - BASELINE.covariates @ coefficients, atol=1e-7
    )


def test_missing_values_are_neither_losses_nor_felt_by_other_samples():
    whole = logs(3)
    values = whole.copy()
    values[0, ARM[BASELINE.genes] < 3], values[1, 100:] = np.nan, np.nan
    found = dosage(values)
    assert np.isnan(found.arms[0]).tolist() == [True] * 3 + [False] * (N_ARMS - 3)
    assert np.isnan(found.variance).tolist() == [False, True, False]
    assert found.evidence(0.065).tolist() == [0, 0, 0]
    np.testing.assert_allclose(found.arms[2], dosage(whole).arms[2], atol=1e-12)


def test_too_few_placed_genes_have_no_baseline():
    assert diploid_baseline(PROFILES, np.where(np.arange(N_GENES) < 200, ARM, -1), TRAITS, 7) is None


@pytest.mark.parametrize(
    "places",
    [
        {"TP53": "17p", "ERBB2": "17q", "MYC": "8q", "VHL": "3p", "AR": None, "NOT_A_GENE": None},
        {"Trp53": "11", "Myc": "15", "Kras": "6", "Jak2": "19", "Xist": None},
    ],
)
def test_genes_are_on_their_arms(places):
    loci = gene_loci(np.array(list(places), dtype=object))
    assert [loci.arms[arm] if arm >= 0 else None for arm in loci.arm] == list(places.values())
    assert 0.45 < loci.traits[0, 0] < 0.55


def test_unknown_genes_have_no_loci():
    assert gene_loci(np.array(["g1", "g2"], dtype=object)) is None
