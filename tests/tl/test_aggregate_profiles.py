import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scdeconv as sd
from scdeconv._matrix import select_matrix
from scdeconv._reference import medians as _medians
from scdeconv._reference.cells import summarise
from scdeconv._reference.gene_choice import draw_cells
from scdeconv._reference.groups import resolve_groups


def atlas(blocks, columns=("tissue", "cell_type")):
    """Poisson cells from {annotations: (number of cells, mean count)}."""
    rng = np.random.default_rng(0)
    obs = pd.DataFrame([key for key, (size, _) in blocks.items() for _ in range(size)], columns=list(columns))
    counts = np.vstack([rng.poisson(mean, (size, 60)) for size, mean in blocks.values()])
    return anndata.AnnData(sparse.csr_matrix(counts, dtype=np.float32), obs=obs.rename(index=str))


@pytest.mark.parametrize("seed", range(12))
def test_statistics_equal_numpy(seed, monkeypatch):
    monkeypatch.setattr(_medians, "_BINS_IN_ALL", 200)
    rng = np.random.default_rng(seed)
    n_cells = rng.integers(4, 300)
    values = rng.negative_binomial(1, 1 / (1 + rng.lognormal(0, 1 + seed % 3, 40)), (n_cells, 40)).astype(float)
    if seed % 2:
        values *= rng.uniform(50, 90, values.shape)
    labels = rng.choice(3, n_cells, p=[0.02, 0.3, 0.68])
    adata = anndata.AnnData(values, obs=pd.DataFrame({"cell_type": labels}).rename(index=str))
    profiles = sd.tl.aggregate_profiles(adata)
    assert list(profiles.obs_names) == [str(label) for label in np.unique(labels)]
    for row, label in enumerate(np.unique(labels)):
        own = values[labels == label]
        np.testing.assert_array_equal(profiles.X[row], 1000 * np.median(own, axis=0))
        np.testing.assert_allclose(profiles.layers["mean"][row], own.mean(axis=0))
        np.testing.assert_allclose(profiles.layers["detection"][row], (own > 0).mean(axis=0))
        np.testing.assert_allclose(profiles.layers["variance"][row], own.var(axis=0, ddof=min(1, len(own) - 1)))


def test_medians_are_exact_when_a_fraction_hides_among_counts(cells):
    cells.X.data[cells.X.indptr[20] : cells.X.indptr[80]] += 0.5
    expected = np.median(cells.X.toarray()[cells.obs["cell_type"] == "B"], axis=0)
    np.testing.assert_array_equal(sd.tl.aggregate_profiles(cells).X[0], 1000 * expected)


@pytest.mark.parametrize("blood", ["blood", "Peripheral_Blood", "PBMC"])
@pytest.mark.parametrize(("n_cells", "borrows"), [(0, True), (99, True), (100, False)])
def test_fallback_threshold(n_cells, borrows, blood, log):
    adata = atlas({(blood, "B"): (120, 9), ("lung", "B"): (n_cells, 1), ("lung", "T"): (100, 3)})
    profiles = sd.tl.aggregate_profiles(adata)
    assert list(profiles.obs_names) == [f"{blood}: B", "lung: B", "lung: T"]
    assert profiles.obs.loc["lung: B", ["source", "n_cells"]].tolist() == ([blood, 120] if borrows else ["lung", 100])
    assert profiles.X[1].mean() == pytest.approx(9000 if borrows else 1000, rel=0.1)
    assert (f"lung borrows from {blood}: 'B'" in log.text) == borrows


def test_few_cells_are_kept_where_blood_cannot_help(log):
    adata = atlas({("blood", "B"): (99, 9), ("lung", "B"): (3, 1), ("spleen", "B"): (100, 4)})
    assert sd.tl.aggregate_profiles(adata).obs["n_cells"].tolist() == [99, 3, 100]
    assert "fewer than 100 cells: 'blood: B', 'lung: B'" in log.text
    assert set(sd.tl.aggregate_profiles(adata, fallback="spleen").obs["source"]) == {"spleen"}
    assert sd.tl.aggregate_profiles(adata, min_cells=50).obs["n_cells"].tolist() == [99, 99, 100]
    assert sd.tl.aggregate_profiles(adata, min_cells=50, fallback=None).obs["n_cells"].tolist() == [99, 3, 100]
    assert sd.tl.aggregate_profiles(adata, tissue_key=None).obs["n_cells"].tolist() == [202]
    with pytest.raises(sd.InputError, match="no tissue 'liver'"):
        sd.tl.aggregate_profiles(adata, fallback="liver")


def test_cluster_means_borrow_only_absent_types():
    adata = atlas({("blood", "B"): (1, 1), ("blood", "T"): (2, 1), ("lung", "T"): (1, 1)})
    assert sd.tl.aggregate_profiles(adata, min_cells=1).obs["source"].tolist() == ["blood", "blood", "blood", "lung"]


def test_cells_without_a_label_are_left_out(cells, log):
    labels = cells.obs["cell_type"].cat.add_categories(["unknown", "unused"])
    labels.iloc[:10], labels.iloc[10:25] = np.nan, "unknown"
    cells.obs["cell_type"] = labels
    profiles = sd.tl.aggregate_profiles(cells)
    assert list(profiles.obs_names) == list(labels.cat.categories[:4])
    np.testing.assert_array_equal(profiles.layers["mean"], sd.tl.aggregate_profiles(cells[25:]).layers["mean"])
    assert "Left out 25 cells" in log.text
    assert list(sd.tl.aggregate_profiles(cells, cell_types=["NK/T"]).obs_names) == ["NK/T"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "type"}, "no column 'type'"),
        ({"donor_key": "mouse"}, "donor_key="),
        ({"groupby": "barcode"}, "limit is 1,000"),
        ({"groupby": "blank"}, "No cell is left"),
        ({"cell_types": ["B", "DC"]}, "has no 'DC'"),
    ],
)
def test_bad_annotations_are_named(simulate_cells, options, message):
    cells = simulate_cells(n_cells=260, n_genes=40)
    cells.obs = cells.obs.assign(barcode=cells.obs_names, blank=np.nan)
    with pytest.raises(sd.InputError, match=message):
        sd.tl.aggregate_profiles(cells, **options)


def test_rna_content_is_compared_within_donors():
    # T has twice the RNA of B in each donor, but nearly all B cells come from the deeper one.
    blocks = {("deep", "B"): (300, 10), ("deep", "T"): (30, 20), ("thin", "B"): (30, 1), ("thin", "T"): (300, 2)}
    adata = atlas(blocks, ("donor_id", "cell_type"))
    b, t = sd.tl.aggregate_profiles(adata).obs["rna_content"]
    assert t / b == pytest.approx(2, rel=0.03)
    pooled = sd.tl.aggregate_profiles(adata, donor_key=None)
    np.testing.assert_allclose(pooled.obs["rna_content"], pooled.layers["mean"].sum(axis=1))


def test_borrowed_rna_content_is_put_at_the_tissues_depth():
    adata = atlas({("blood", "B"): (100, 10), ("blood", "T"): (100, 20), ("lung", "T"): (100, 2)})
    content = sd.tl.aggregate_profiles(adata).obs["rna_content"]
    assert content["lung: T"] / content["lung: B"] == pytest.approx(2, rel=0.03)


def test_units_are_never_averaged():
    blocks = {("10x 3' v3", "cell", name): (50, mean) for name, mean in (("B", 1), ("T", 2))}
    blocks |= {("Smart-seq2", "cell", "B"): (80, 100), ("10x 3' v3", "nucleus", "T"): (80, 0.2)}
    columns = ("assay", "suspension_type", "cell_type")
    profiles = sd.tl.aggregate_profiles(atlas(blocks, columns))
    np.testing.assert_allclose(profiles.layers["mean"].mean(axis=1), [1, 2], rtol=0.05)
    np.testing.assert_allclose(profiles.obs["rna_content"], [60, 120], rtol=0.05)
    assert profiles.uns["platform"] == "umi"

    blocks |= {("Smart-seq2", "cell", "DC"): (30, 100)}
    with pytest.warns(sd.ScdeconvWarning, match="another assay.*'DC'"):
        profiles = sd.tl.aggregate_profiles(atlas(blocks, columns))
    assert profiles.obs.loc["DC", "rna_content"] == pytest.approx(90, rel=0.05)

    reads = sd.tl.aggregate_profiles(atlas({("Smart-seq2", "cell", "B"): (30, 100)}, columns))
    assert (reads.uns["platform"], reads.uns["rna_content_from"]) == ("counts", "reads")


def test_kept_cells_are_real_and_spread_over_donors(cells, monkeypatch):
    monkeypatch.setattr("scdeconv._reference.gene_choice._CELLS_OF_A_TYPE", 30)
    rows = np.arange(cells.n_obs) >= 100
    matrix, groups = select_matrix(cells), resolve_groups(cells, "cell_type", rows=rows)
    summary = summarise(cells.obs, matrix, groups)
    for profile, kept in enumerate(draw_cells(matrix, groups, summary, None)):
        mine = rows & (cells.obs["cell_type"] == summary.obs["cell_type"][profile])
        own = cells.X.toarray()[mine]
        np.testing.assert_allclose(summary.layers["mean"][profile], own.mean(axis=0), rtol=1e-6)
        donor_of = dict(zip(map(bytes, own), cells.obs["donor"][mine], strict=True))
        donors = sorted(donor_of[cell] for cell in {*map(bytes, kept.toarray())})
        assert donors == 10 * ["d0"] + 10 * ["d1"] + 10 * ["d2"]


def test_profiles_survive_h5ad(cells, tmp_path):
    profiles = sd.tl.aggregate_profiles(cells)
    profiles.write_h5ad(tmp_path / "profiles.h5ad")
    again = anndata.read_h5ad(tmp_path / "profiles.h5ad")
    assert again.uns["profiles"]["groupby"] == "cell_type"
    assert list(again.obs["cell_type"]) == list(cells.obs["cell_type"].cat.categories)
