import socket

import anndata
import numpy as np
import pandas as pd
import pytest
import rdata
from anndata import AnnData

import scdeconv as sd
from scdeconv import _download
from scdeconv._signature import components
from scdeconv.datasets import _catalogue, find_signature
from scdeconv.datasets._assemble import choose_clusters

CANCERS = [f"human/{name}" for name in ("breast_cancer", "glioblastoma", "kidney_cancer", "lung_cancer", "melanoma")]
SPLEEN = "Spleen_MCA.RData"


def means(file, n_genes=300):
    """Random genes x the labelled clusters of a file, each with a total of 1,000."""
    rng, clusters = np.random.default_rng(0), _catalogue.clusters().query("file == @file")["cluster"].tolist()
    values = rng.lognormal(0, 1.5, (n_genes, 1)) * rng.lognormal(0, 0.7, (n_genes, len(clusters)))
    genes = pd.Index([f"GENE{i}" for i in range(n_genes)], dtype=object)
    return pd.DataFrame(1e3 * values / values.sum(axis=0), genes, pd.Index(clusters, dtype=object))


def library(table):
    return lambda path: rdata.write_rda(path, {"profile_matrix": table})


def test_the_catalogue_is_listed_offline(served):
    table = sd.datasets.catalogue()
    assert {"human/blood", "human/tumour", "mouse/blood", "mouse/spleen", "human/refges"} < set(table.index)
    assert table.index.is_unique
    assert (table != "").all(axis=None)
    assert table.loc["mouse/spleen", ["species", "tissue", "file"]].tolist() == ["mouse", "spleen", "Spleen_MCA.RData"]


def test_the_files_have_the_published_addresses_and_hashes(shared):
    published = pd.read_csv(shared / "published/catalogue.csv", index_col="file")
    for file in _catalogue.clusters()["file"].unique():
        row, source = published.loc[file], _catalogue.sources()[file]
        address = f"{row['repository']}/{row['commit']}/{row['path']}"
        assert (source.licence, source.address, source.sha256) == (row["licence"], address, row["sha256"])


def test_the_tables_agree_with_each_other():
    labels = _catalogue.cell_types()
    assert labels["term"].str.fullmatch(r"CL:\d{7}").all()
    assert set(labels["lineage"]) <= {*sd.Priors().lineages.index, "other"}
    assert set(_catalogue.clusters()["label"]) <= set(labels.index)
    assert {source.file for name in _catalogue.recipes() for source in _catalogue.sources_of(name)} == set(
        _catalogue.sources()
    )
    for name, recipe in _catalogue.recipes().items():
        if recipe.method == "robust":
            chosen = choose_clusters(name)
            assert set(chosen["file"]) == {source.file for source in _catalogue.sources_of(name)}, name
            assert set(recipe.labels or ()) <= set(chosen["label"]), name
            assert set(recipe.parenchyma) <= {_catalogue.ancestry(label)[-1] for label in chosen["label"]}, name
            # A label beside a finer one, such as a B cell beside a naive B cell, would be a state of itself.
            coarser = {label for own in chosen["label"] for label in _catalogue.ancestry(own)[1:]}
            assert not coarser & set(chosen["label"]), name


@pytest.mark.parametrize("name", CANCERS)
def test_each_cancer_has_the_leukocytes_of_any_tumour(name):
    def leukocytes(name):
        types = _catalogue.cell_types().loc[
            [_catalogue.ancestry(label)[-1] for label in choose_clusters(name)["label"]]
        ]
        return set(types.index[types["lineage"].map(sd.Priors().lineages["leukocyte"])])

    assert leukocytes(name) == leukocytes("human/tumour")
    assert {"CD8 T cell", "NK cell", "Plasma cell", "Mast cell"} < leukocytes(name)


def test_a_reference_is_downloaded_once_and_has_the_curated_labels(publish, tmp_path):
    table = means(SPLEEN)
    table["Dendritic.cell.Siglech.high"] *= 3
    path = publish(SPLEEN, library(table))
    assert sd.datasets.download("mouse/spleen") == [tmp_path / "cache" / SPLEEN]
    path.unlink()
    signature = sd.datasets.reference("Mouse/Spleen")
    facts = signature.obs.loc["Dendritic cell", ["rna_content", "lineage", "cell_type_ontology_term_id"]]
    assert facts.tolist() == [pytest.approx(2000), "dendritic cell", "CL:0000451"]
    np.testing.assert_allclose(signature["Dendritic cell"].X[0], 1e6 * table.filter(like="Dendr").sum(axis=1) / 4000)
    assert signature.uns["states"]["state"].tolist() == ["Myeloid dendritic cell", "Plasmacytoid dendritic cell"]
    assert signature.uns["malignant"] == []


def test_a_damaged_copy_in_the_cache_is_replaced(publish, tmp_path):
    path = publish(SPLEEN, library(means(SPLEEN)))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / SPLEEN).write_bytes(path.read_bytes()[:100])
    assert sd.datasets.reference("mouse/spleen").n_obs == 8


@pytest.mark.parametrize(("scale", "total", "factor"), [("log2 CPM x 5", 1e6, 5 / np.log(2)), ("log rescaled", 1e4, 4)])
def test_means_of_logs_give_back_the_means_of_the_cells(publish, monkeypatch, scale, total, factor):
    rng, true = np.random.default_rng(0), means(SPLEEN, 4000)
    counts = rng.poisson(true.to_numpy() * rng.lognormal(0, 0.3, (100, *true.shape)))
    logs = np.log1p(total * counts / counts.sum(axis=1, keepdims=True)).mean(axis=0)
    monkeypatch.setitem(_catalogue.sources(), SPLEEN, _catalogue.sources()[SPLEEN]._replace(scale=scale))
    publish(SPLEEN, library(factor * pd.DataFrame(logs, true.index, true.columns)))
    ratio = sd.datasets.reference("mouse/spleen")["T cell"].X[0] / (1e3 * true["T.cell"])
    by_level = ratio.groupby(pd.qcut(true["T.cell"], 5), observed=True).mean()
    np.testing.assert_allclose(by_level, 1, atol=0.3)


def test_a_removed_name_says_why_and_what_to_use(served):
    with pytest.raises(sd.InputError, match=r"no longer in the catalogue: .* Use 'mouse/bone_marrow'"):
        sd.tl.deconvolve(AnnData(np.ones((1, 3))), "mouse/bone marrow ckit")


def test_without_the_files_the_error_gives_every_address_and_the_folder(served, tmp_path):
    with pytest.raises(sd.InputError) as error:
        sd.datasets.reference("human/blood")
    for text in [*sd.datasets.catalogue().loc["human/blood", "url"].split(" | "), str(tmp_path / "cache")]:
        assert text in str(error.value)


def test_a_stalled_server_ends_in_an_error(served, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(_download, "GITHUB", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr(_download, "TIMEOUT", 0.1)
        with pytest.raises(sd.InputError, match="ReadTimeout"):
            sd.datasets.reference("mouse/spleen")


@pytest.mark.parametrize(
    ("given", "nearest"),
    [("human/blod", "human/blood"), ("PBMC", "human/blood"), ("breast", "human/breast_cancer"), (None, "human/blood")],
)
def test_an_unknown_name_or_none_gets_the_nearest_names(served, given, nearest):
    with pytest.raises(sd.InputError, match=f"(are|such as) '{nearest}'"):
        sd.tl.deconvolve(AnnData(np.ones((1, 3))), given)


def test_a_file_goes_before_a_name_and_a_missing_file_is_no_name(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "human").mkdir()
    means(SPLEEN).iloc[:, :2].set_axis(["mine", "yours"], axis=1).to_csv(tmp_path / "human/blood")
    assert find_signature("human/blood").obs_names.tolist() == ["mine", "yours"]
    with pytest.raises(sd.InputError, match="does not exist"):
        find_signature("human/blood.csv")


@pytest.mark.parametrize("name", ["human/glioblastoma", "human/heart", "human/liver", "mouse/blood"])
def test_a_real_reference_can_be_saved_and_its_lineages_agree_with_its_markers(cached, tmp_path, name):
    find_signature(name).write_h5ad(tmp_path / "signature.h5ad")
    signature = anndata.read_h5ad(tmp_path / "signature.h5ad")
    assert (components(signature).X >= 0).all()
    assert signature.uns["params"]["citation"] == sd.datasets.catalogue().loc[name, "citation"]
    assert list(signature.uns["malignant"]) == ["Malignant cell"] * (name in CANCERS)
    by_markers = sd.Priors().name_lineages(signature.X, signature.var_names.to_numpy())
    is_named = by_markers != "other"
    assert is_named.mean() > 0.6
    assert (by_markers == signature.obs["lineage"])[is_named].mean() > 0.8


def test_a_combined_reference_is_kept_and_survives_a_bad_copy(cached):
    first = sd.datasets.reference("mouse/blood")
    (saved,) = (cached / "combined").iterdir()
    written = saved.stat().st_mtime_ns
    np.testing.assert_array_equal(sd.datasets.reference("mouse/blood").X, first.X)
    assert saved.stat().st_mtime_ns == written
    saved.write_bytes(saved.read_bytes()[:1000])
    np.testing.assert_array_equal(sd.datasets.reference("mouse/blood").X, first.X)
    (cached / "Spleen_MCA.RData").unlink()
    with pytest.raises(sd.InputError, match="Spleen_MCA"):
        sd.datasets.reference("mouse/blood")


def test_human_blood_finds_the_neutrophils_of_whole_blood(cached, shared):
    bulk = sd.io.read_bulk(shared / "panel/bulk/newman2019_wholeblood.csv.gz")
    sd.tl.deconvolve(bulk, "human/blood")
    truth = pd.read_csv(shared / "panel/truth/newman2019_wholeblood.csv", index_col=0)
    assert (sd.get.fractions(bulk)["Neutrophil"] - truth["Neutrophil"]).abs().mean() < 0.08


def test_human_blood_tells_naive_cd8_from_naive_cd4_t_cells(cached, shared):
    bulk = sd.io.read_bulk(shared / "panel/fine/bulk/cmipb2020.csv.gz")
    sd.tl.deconvolve(bulk, "human/blood")
    states, truth = sd.get.fractions(bulk, level="state"), pd.read_csv(shared / "panel/fine/truth/cmipb2020.csv")
    found = states["Naive CD8 T cell"].sum() / states["Naive CD4 T cell"].sum()
    assert found == pytest.approx(truth["Naive CD8"].sum() / truth["Naive CD4"].sum(), rel=0.3)
    assert {"Regulatory T cell", "MAIT cell"} < set(states)


@pytest.mark.parametrize(("organ", "tissue"), [("heart", "Heart - Left Ventricle"), ("liver", "Liver")])
def test_an_organs_reference_fits_its_own_tissue_and_not_an_artery(cached, shared, organ, tissue):
    bulk = sd.io.read_bulk(shared / "data/tissues/gtex_tissue_means.csv.gz")[[tissue, "Artery - Aorta", "Lung"]].copy()
    with pytest.warns(sd.ScdeconvWarning, match="2 of 3 samples fit poorly"):
        sd.tl.deconvolve(bulk, signature := sd.datasets.reference(f"human/{organ}"))
    assert (sd.get.fit(bulk)["status"] == "ok").tolist() == [True, False, False]
    assert sd.get.fractions(bulk, quantity="rna").loc[tissue, signature.obs["parenchyma"]].sum() > 0.4
