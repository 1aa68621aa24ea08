import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scdeconv import InputError
from scdeconv._measurement import from_linear, is_array, resolve_scale, to_linear

RNG = np.random.default_rng(0)
LINEAR = RNG.lognormal(2, 2.2, 3000) * RNG.lognormal(0, 0.5, (8, 3000)) * (RNG.random((8, 3000)) > 0.2)
TPM = 1e6 * LINEAR / LINEAR.sum(axis=1, keepdims=True)
COUNTS = RNG.poisson(LINEAR / 20)
LOGGED = np.log2(LINEAR + 1)
Z_SCORES = (LOGGED - LOGGED.mean(axis=0)) / LOGGED.std(axis=0)


def judge(values, declared="auto", **options):
    return resolve_scale(values, declared, what="the table", **options)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (COUNTS, "linear"),
        (TPM, "linear"),
        (TPM / 1e6, "linear"),
        (TPM[:1] / 1e4, "linear"),
        (np.vstack([TPM, 0 * TPM[:1]]), "linear"),
        (np.where(COUNTS == 3, np.nan, TPM), "linear"),
        (np.array([[1, 0, 7], [3, 2, 0]]), "linear"),
        (np.log2(TPM + 1), "log2p1"),
        (np.log2(TPM[:1] + 1), "log2p1"),
        (np.log1p(TPM / 321), "log1p"),
        (np.log2(COUNTS + 1), "log2p1"),
        (np.log1p(COUNTS / COUNTS.sum(axis=1, keepdims=True) * 1e4)[:, :1000], "log1p"),
        (np.log2(TPM + 0.001), "log2"),
        (np.log10(TPM + 1), "log10p1"),
    ],
)
def test_auto_follows_the_evidence(values, scale, container):
    assert judge(container(values)) == scale
    assert judge(container(values), scale) == scale


def test_a_log_without_proof_needs_its_base():
    with pytest.raises(InputError, match="scale="):
        judge(LOGGED)
    assert judge(LOGGED, "log2p1") == "log2p1"
    assert judge(LOGGED, log1p={"base": 2}) == "log2p1"
    assert judge(np.log1p(LINEAR), log1p={"base": None}) == "log1p"


def test_a_stale_log1p_record_does_not_outweigh_the_values():
    assert judge(COUNTS, log1p={}) == "linear"
    assert judge(TPM, log1p={}) == "linear"


def test_quantile_normalised_logs_prove_no_base():
    rng = np.random.default_rng(1)
    quantiles = rng.normal(7, 2, 3000).clip(2)
    with pytest.raises(InputError, match="look log-transformed"):
        judge(np.stack([rng.permutation(quantiles) for _ in range(6)]))


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        (TPM, "log2"),
        (TPM / 1e6, "log2p1"),
        (COUNTS.clip(max=20), "log1p"),
        (LOGGED, "linear"),
        (np.log1p(TPM), "log2p1"),
        (np.log2(TPM + 0.001), "log2p1"),
    ],
)
def test_a_contradicted_scale_is_refused(values, declared):
    with pytest.raises(InputError, match=f"scale='{declared}' was given"):
        judge(values, declared)


@pytest.mark.parametrize("declared", ["auto", "log2", "linear"])
@pytest.mark.parametrize("values", [Z_SCORES, Z_SCORES[:1], LINEAR - LINEAR.mean(axis=0)])
def test_centred_values_are_refused(values, declared):
    with pytest.raises(InputError, match="scaled or centred"):
        judge(values, declared)


@pytest.mark.parametrize("linear", [TPM, COUNTS])
def test_logged_rows_among_linear_ones_are_refused(linear):
    with pytest.raises(InputError, match="one scale"):
        judge(np.vstack([linear, LOGGED[:1]]))


@pytest.mark.parametrize("position", [1, 50, 298])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, lambda x: da.from_array(x, chunks=(70, -1))])
def test_one_row_on_another_scale_is_found_wherever_it_lies(position, container):
    many = np.tile(TPM, (38, 1))
    for values, odd, declared in ((many, np.log2(TPM[0] + 1), "auto"), (np.log2(many + 1), np.log1p(TPM[0]), "log2p1")):
        values = values.copy()
        values[position] = odd
        with pytest.raises(InputError, match="one scale"):
            judge(container(values), declared)


def test_one_huge_value_does_not_make_logs_linear():
    values = LOGGED.copy()
    values[3, 5] = 999
    with pytest.raises(InputError, match="one scale"):
        judge(values)


@pytest.mark.parametrize("top", [1, 100])
@pytest.mark.parametrize("values", [TPM, LOGGED])
def test_min_max_scores_are_refused(values, top):
    with pytest.raises(InputError, match="min-max"):
        judge(top * ((values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-9)))


def test_scanpys_record_of_the_base_is_followed():
    assert judge(np.log10(LINEAR + 1), log1p={"base": 10}) == "log10p1"
    with pytest.raises(InputError, match="'log10p1'"):
        judge(np.log10(LINEAR + 1), "log1p", log1p={"base": 10})


@pytest.mark.parametrize("factor", [1e-6, 1, 50])
def test_an_array_is_told_by_its_background(factor):
    assert is_array(factor * (TPM + RNG.lognormal(np.log(30), 0.3, TPM.shape)))
    assert not is_array(factor * TPM)
    assert not is_array(factor * (TPM + 0.001))
    assert not is_array(np.maximum(TPM / 100, 0.1))


def test_real_arrays_are_told_from_sequencing(shared):
    arrays = {"gse19830": 2, "gse64385": 2, "kuhn2011_rat_brain": 2, "nadel2021_cellmix": 2, "gse65133": None}
    for path in [*shared.glob("panel/bulk/*.gz"), *shared.glob("panel/solid/bulk/[kzg]*.gz")]:
        name, values = path.name.removesuffix(".csv.gz"), pd.read_csv(path, index_col=0).to_numpy().T
        assert is_array(2**values if arrays.get(name) else values) == (name in arrays), name


def test_negative_linear_values_and_unknown_scales_are_refused():
    with pytest.raises(InputError, match="negative"):
        judge(np.where(COUNTS == 9, -2, TPM))
    with pytest.raises(InputError, match="not known"):
        judge(TPM, "log10")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("scale", "log"),
    [("linear", np.asarray), ("log1p", np.log1p), ("log2p1", lambda x: np.log2(x + 1)), ("log2", np.log2)],
)
def test_to_linear_undoes_each_log(scale, log, dtype):
    linear = np.array([[0.001, 1, np.nan, 5000]], dtype=dtype)
    values = log(linear)
    undone = to_linear(values, scale)
    assert undone.dtype == dtype
    assert not np.shares_memory(undone, values)
    np.testing.assert_allclose(undone, linear, rtol=1e-4)


def test_conversions_keep_zeros():
    np.testing.assert_allclose(to_linear(sparse.csr_matrix(LOGGED), "log2p1").toarray(), LINEAR)
    np.testing.assert_array_equal(from_linear(np.array([0, 1, 8]), "log2"), [0, 0, 3])


def test_real_tables_are_judged_rightly_or_refused(shared):
    logged = ("gse19830", "gse64385", "gse28490", "dice", "iris")
    patterns = ("*/bulk/*.csv.gz", "data/signatures/*", "data/sorted/*")
    paths = [path for pattern in patterns for path in shared.glob(pattern)]
    assert len(paths) > 15
    for path in paths:
        values = anndata.read_h5ad(path).X if path.suffix == ".h5ad" else pd.read_csv(path, index_col=0).to_numpy().T
        if path.name.startswith(logged):
            with pytest.raises(InputError, match="scale="):
                judge(values)
            assert judge(values, "log2") == "log2"
        else:
            assert judge(values) == judge(values[:1]) == judge(values / 1e6) == "linear", path.name
