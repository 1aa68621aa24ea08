"""Every kind of array gives the same answer through every caller of the chunk path."""

import os
import signal
import threading
import warnings
from functools import partial

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scdeconv as sd
from scdeconv._matrix import open_reference, select_matrix, storage
from scdeconv._reference.fingerprints import fingerprint

IN_MEMORY = {
    "dense": lambda x: x.toarray(),
    "dense fortran int": lambda x: np.asfortranarray(x.toarray().astype(np.int64)),
    "csr array float64": lambda x: sparse.csr_array(x, dtype=np.float64),
    "csr unsorted": lambda x: x[:, ::-1][:, np.arange(x.shape[1])[::-1]],
    "csr repeated": lambda x: sparse.csr_matrix(
        (np.stack([x.data - 1, np.ones_like(x.data)], axis=1).ravel(), x.indices.repeat(2), 2 * x.indptr), x.shape
    ),
    "csc": lambda x: x.tocsc(),
    "dask dense": lambda x: da.from_array(x.toarray(), chunks=(170, 150)),
    "dask csr": lambda x: da.from_array(x, chunks=(250, -1), asarray=False),
}
ON_DISK = [f"{store} {layout}" for store in ("h5ad", "zarr", "backed") for layout in ("csr", "csc", "dense")]


def write(adata, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anndata announces changes to its zarr defaults
        (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path)
    return path


@pytest.fixture(params=[*IN_MEMORY, *ON_DISK, "view", "backed view", "layer on disk", "raw on disk"])
def stored(request, cells, tmp_path, monkeypatch):
    """The same cells in another form, read in many small chunks."""
    monkeypatch.setattr(storage, "CHUNK_VALUES", 30_000)
    monkeypatch.setattr(storage, "_PIECE_VALUES", 50_000)
    form, other = request.param, cells.copy()
    if form in IN_MEMORY:
        other.X = IN_MEMORY[form](cells.X)
        return other
    if form.endswith("view"):
        order, backwards = np.random.default_rng(0).permutation(cells.n_obs), np.arange(cells.n_vars)[::-1]
        parent = cells[order, backwards].copy()
        if form == "backed view":
            parent = anndata.read_h5ad(write(parent, tmp_path / "a.h5ad"), backed="r")
        return parent[np.argsort(order), backwards]
    if form.endswith("on disk"):
        if form == "raw on disk":
            other.raw = cells
        else:
            other.layers["anything"] = cells.X
        other.X = np.random.default_rng(0).normal(size=cells.shape)
        return open_reference(write(other, tmp_path / "a.h5ad"))
    store, layout = form.split()
    other.X = cells.X.toarray() if layout == "dense" else cells.X.asformat(layout)
    path = write(other, tmp_path / ("a.zarr" if store == "zarr" else "a.h5ad"))
    return anndata.read_h5ad(path, backed="r") if store == "backed" else open_reference(path)


def test_every_form_gives_the_same_answers(stored, cells):
    dense, rows = cells.X.toarray(), np.array([599, 3, 3, 250, 0])
    np.testing.assert_array_equal(select_matrix(stored).take(rows).toarray(), dense[rows])

    found, expected = (sd.tl.aggregate_profiles(data) for data in (stored, cells))
    medians = [np.median(dense[cells.obs["cell_type"] == name], axis=0) for name in found.obs_names]
    np.testing.assert_array_equal(found.X, 1000 * np.array(medians, dtype=float))
    for layer in ("mean", "variance", "detection"):
        np.testing.assert_array_equal(found.layers[layer], expected.layers[layer])
    np.testing.assert_allclose(found.obs["rna_content"], expected.obs["rna_content"])

    for options in ({"n_samples": 120, "n_cells": 20}, {"by": "donor"}):
        np.testing.assert_array_equal(sd.pp.pseudobulk(stored, **options).X, sd.pp.pseudobulk(cells, **options).X)

    if not stored.is_view:
        for data in (stored, cells):
            sd.tl.label_cells(data, sd.tl.aggregate_profiles(cells), key_added="found")
        np.testing.assert_allclose(stored.obs["found_score"], cells.obs["found_score"], atol=1e-5)


def test_a_path_leaves_its_matrices_on_disk(cells, tmp_path):
    cells.raw, cells.layers["counts"] = cells, cells.X.toarray()
    opened = open_reference(write(cells, tmp_path / "a.h5ad"))
    for array in (opened.X, opened.raw.X, opened.layers["counts"]):
        assert array.shape == cells.shape
        assert not sparse.issparse(array)
        assert not isinstance(array, np.ndarray)


def test_what_is_not_anndata_is_refused(tmp_path):
    (tmp_path / "text.h5ad").write_text("gene,a")
    for source, message in [
        (tmp_path / "absent.h5ad", "no file"),
        (tmp_path / "text.h5ad", "cannot be read"),
        (tmp_path, "cannot be read"),
        (pd.DataFrame(), "got a DataFrame"),
    ]:
        with pytest.raises(sd.InputError, match=message):
            open_reference(source)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
@pytest.mark.parametrize("form", ["dense", "csc", "dask csr"])
def test_a_bad_value_outside_the_inspected_rows_is_an_error(cells, form, bad):
    cells.X.data[cells.X.indptr[40] + 5] = bad
    cells.X = IN_MEMORY[form](cells.X)
    assert select_matrix(cells).is_counts
    with pytest.raises(sd.InputError, match="negative, missing"):
        sd.tl.aggregate_profiles(cells)


def test_a_damaged_index_is_an_error_and_no_crash(cells):
    cells.X.indices[cells.X.indptr[40] + 5] = 10**6
    with pytest.raises(sd.InputError, match="damaged"):
        sd.tl.aggregate_profiles(cells)


@pytest.mark.parametrize("form", ["csr unsorted", "csr repeated"])
def test_the_users_matrix_is_not_touched(cells, form):
    cells.X = IN_MEMORY[form](cells.X)
    before = cells.X.data.copy(), cells.X.indices.copy()
    sd.pp.pseudobulk(cells)
    sd.tl.label_cells(cells, cells)
    np.testing.assert_array_equal((cells.X.data, cells.X.indices), before)


def test_a_cluster_survives_a_killed_worker(simulate_cells, tmp_path):
    distributed = pytest.importorskip("distributed")
    cells = simulate_cells(n_cells=500)
    expected = sd.tl.aggregate_profiles(cells)

    def die_once(marker, block, block_id=None):
        # Block 15 is past the first batch, and is not among the rows that are inspected before the pass.
        if block_id[0] == 15 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return block

    marker, blocks = tmp_path / "killed", da.from_array(cells.X, chunks=(100, -1), asarray=False)
    cells.X = blocks.map_blocks(partial(die_once, marker), meta=blocks._meta)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, local_directory=tmp_path) as cluster, distributed.Client(cluster):
        found = sd.tl.aggregate_profiles(cells)
        sd.tl.label_cells(cells, found, key_added="found")
        bulk = sd.pp.pseudobulk(cells, by="donor")
    assert int(marker.read_text()) != os.getpid()
    np.testing.assert_array_equal(found.X, expected.X)
    np.testing.assert_array_equal(found.layers["variance"], expected.layers["variance"])
    assert (cells.obs["found"].astype(str) == cells.obs["cell_type"].astype(str)).all()
    assert bulk.X.sum() == pytest.approx(500 * expected.layers["mean"].sum())


def test_chunks_that_wait_in_a_queue_are_not_overwritten_by_later_reads(cells, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_VALUES", 5000)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    expected, found = (sd.pp.pseudobulk(source, n_samples=300, n_jobs=2) for source in (cells, tmp_path / "cells.h5ad"))
    np.testing.assert_array_equal(found.X, expected.X)


def test_ctrl_c_stops_the_threads_and_leaves_the_object_as_it_was(cells, monkeypatch):
    monkeypatch.setattr(storage, "CHUNK_VALUES", 5000)
    before = set(threading.enumerate())
    unpressed = threading.Lock()

    def press_once(chunk):  # a second press could land after the call, and stop pytest itself
        if unpressed.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        return fingerprint(chunk)

    monkeypatch.setattr("scdeconv._reference.cells.fingerprint", press_once)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    with pytest.raises(KeyboardInterrupt):
        sd.tl.build_signature(cells, n_jobs=2)
    assert not cells.uns
    for thread in set(threading.enumerate()) - before:  # the pool cannot wait for one that it was just starting
        thread.join(30)
        assert not thread.is_alive()
