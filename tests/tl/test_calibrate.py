import warnings

import numpy as np
import pandas as pd
import pytest

import scdeconv as sd

BIAS = np.array([2, 1, 0.5, 1])


@pytest.fixture
def bulk(cells):
    sd.tl.build_signature(cells)
    return sd.pp.pseudobulk(cells, n_samples=30, n_cells=1000)


@pytest.fixture
def measured(bulk):
    """What a cytometer would count if it lost some types' cells."""
    counts = sd.get.fractions(bulk, key="true_fractions") * BIAS
    return counts.div(counts.sum(axis=1), axis=0)


def rmse(bulk, signature, truth, **options):
    return sd.tl.evaluate(sd.tl.deconvolve(bulk, signature, copy=True), truth, **options).rmse


def test_a_few_samples_correct_the_others_and_the_signature_can_be_saved(bulk, measured, tmp_path):
    calibrated = sd.tl.calibrate(bulk, measured[:4])
    sd.io.write_signature(calibrated, tmp_path / "calibrated.h5ad")
    assert rmse(bulk[4:], tmp_path / "calibrated.h5ad", measured[4:]) < rmse(bulk[4:], None, measured[4:]) / 4
    assert "fractions" not in bulk.obsm
    assert "cell_calibration" not in bulk.uns["signature"].obs


def test_only_ratios_count_and_gaps_are_skipped(bulk, measured):
    gapped = measured[:4].copy()
    gapped.iloc[0, 1] = np.nan
    scaled = gapped.mul([100, 37, 80, 55], axis=0)
    first, second = (sd.tl.calibrate(bulk, table).obs["cell_calibration"] for table in (gapped, scaled))
    np.testing.assert_allclose(first, second)
    assert first["B"] > 1.5 * first["NK/T"] > 2.2 * first["CD14+ Mono"]


def test_a_broad_type_gives_its_labels_one_factor(bulk, measured):
    labels = list(measured)
    broad = pd.DataFrame({"B": measured["B"], "T": measured[labels[1::2]].sum(axis=1)})[:5]
    factors = sd.tl.calibrate(bulk, broad, groups={"T": labels[1::2]}).obs["cell_calibration"]
    assert factors.iloc[1] == factors.iloc[3]
    assert factors["B"] / factors.iloc[1] == pytest.approx(2, rel=0.2)
    assert factors["CD14+ Mono"] == 1


def test_calibrating_again_starts_afresh_and_counted_cells_leave_rna_alone(bulk, measured):
    once = sd.tl.calibrate(bulk, measured[:3])
    twice = sd.tl.calibrate(bulk, measured[:3], once)
    np.testing.assert_allclose(twice.obs["cell_calibration"], once.obs["cell_calibration"])
    before, after = (sd.tl.deconvolve(bulk, signature, copy=True) for signature in (None, once))
    np.testing.assert_allclose(after.obsm["fractions_rna"], before.obsm["fractions_rna"])


def test_a_mask_of_normal_samples_is_over_the_whole_bulk(bulk, measured):
    normal = (measured["B"].rank() <= 3).to_numpy()
    with warnings.catch_warnings(action="ignore", category=sd.ScdeconvWarning):
        calibrated = sd.tl.calibrate(bulk, measured[:4], malignant="B", normal=normal)
    assert calibrated.obs["cell_calibration"].idxmin() == "CD14+ Mono"
    assert calibrated.uns["calibration"]["samples"].tolist() == bulk.obs_names[:4].tolist()


def test_one_measured_type_has_no_ratio(bulk, measured):
    with pytest.raises(ValueError, match="ratio"):
        sd.tl.calibrate(bulk, measured[["B"]])
