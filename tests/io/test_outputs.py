import subprocess
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

from scdeconv import InputError
from scdeconv.io import atomic_write, check_outputs, read_fractions, write_fractions, write_h5ad


def test_a_failed_write_leaves_the_earlier_file(save, tmp_path):
    path = save("earlier")

    def fail():
        with atomic_write(path, overwrite=True) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])


def test_outputs_are_refused_before_anything_is_written(save, tmp_path):
    source = save("x", "inputs/counts.csv")
    (tmp_path / "link.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    (tmp_path / "photos.zarr").mkdir()
    for path, inputs, cause in [
        (source, [source], "input"),
        (source, [source.parent], "input"),
        (tmp_path / "link.csv", [source], "input"),
        (tmp_path / "hard.csv", [source], "input"),
        (tmp_path / "photos.zarr", [], "folder"),
        (source / "below.csv", [], "not a writable folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_outputs([path], inputs=inputs, overwrite=True)
    with pytest.raises(InputError, match="overwrite=True"):
        check_outputs([source])
    check_outputs([source.parent / "new" / "fractions.csv"], inputs=[source.parent, None])


def test_names_stay_text_in_a_spreadsheet_and_come_back(tmp_path):
    table = pd.DataFrame(np.eye(4)[:, :3], ["=1+1", "-5", "007", "'=x"], ["@SUM(A1)", "+B", "NK/T, γδ"])
    write_fractions(table.assign(note="=cmd"), tmp_path / "f.csv")
    cells = pd.read_csv(tmp_path / "f.csv", header=None, dtype=str).to_numpy().ravel()
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    pd.testing.assert_frame_equal(read_fractions(tmp_path / "f.csv"), table)


def test_measured_fractions_keep_their_gaps(save):
    table = read_fractions(save("Mixture;B;T;P-value;Absolute score (sig.score)\n1;10,5;;0;1\n2;20;30;0;1\n"))
    expected = pd.DataFrame({"B": [10.5, 20], "T": [np.nan, 30]}, index=["1", "2"])
    pd.testing.assert_frame_equal(table, expected)


def test_h5ad_has_no_nullable_strings_and_the_object_is_unchanged(simulate_cells, tmp_path):
    cells = simulate_cells(n_cells=2, n_genes=20)
    cells.obs["note"] = pd.array(["a", None] * 4, dtype="string")
    cells.obs["name"] = list("aabbccdd")
    cells.obsm["fit"] = cells.obs[["note", "name"]].copy()
    cells.raw = cells
    cells.uns["signature"] = cells[:2].copy()
    dtypes = cells.obs.dtypes.copy()
    write_h5ad(cells, tmp_path / "a.h5ad")
    encodings = set()
    with h5py.File(tmp_path / "a.h5ad") as file:
        file.visititems(lambda _, element: encodings.add(element.attrs.get("encoding-type")))
    assert "string-array" in encodings
    assert "nullable-string-array" not in encodings
    assert cells.obs.dtypes.equals(dtypes)
    saved = anndata.read_h5ad(tmp_path / "a.h5ad")
    assert saved.obsm["fit"]["note"].isna().tolist() == [False, True] * 4
    assert (saved.raw.X != cells.X).nnz == 0
    assert saved.uns["signature"].obs["name"].tolist() == ["a", "a"]


def test_a_backed_object_is_copied_but_never_over_its_file(cells, tmp_path):
    write_h5ad(cells, tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    with pytest.raises(InputError, match="input"):
        write_h5ad(backed, tmp_path / "a.h5ad", overwrite=True)
    write_h5ad(backed, tmp_path / "b.h5ad")
    assert (anndata.read_h5ad(tmp_path / "b.h5ad").X != cells.X).nnz == 0


def python(code, folder):
    return subprocess.Popen(
        [sys.executable, "-c", code], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs limits that Windows lacks")
def test_a_full_disk_and_a_killed_run_leave_no_mess(tmp_path):
    code = """
import resource, time, anndata, numpy as np
from scdeconv.io import atomic_write, write_h5ad
for limit in (100, 3_000, 100_000, 801_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    try:
        write_h5ad(anndata.AnnData(np.ones((100, 1000))), "new/deep/a.h5ad")
    except OSError as error:
        print(error.strerror, error.filename[-7:], flush=True)
with atomic_write("b.csv") as draft:
    draft.write_text("half")
    print("drafting", flush=True)
    time.sleep(60)
"""
    with python(code, tmp_path) as run:
        try:
            assert [run.stdout.readline() for _ in range(5)] == ["File too large /a.h5ad\n"] * 4 + ["drafting\n"]
            write_fractions(pd.DataFrame({"B": [1.0]}), tmp_path / "c.csv")
            assert len(list(tmp_path.glob(".*/b.csv"))) == 1  # the draft of a live run stays
        finally:
            run.kill()
    write_fractions(pd.DataFrame({"B": [1.0]}), tmp_path / "b.csv")
    assert sorted(path.name for path in tmp_path.rglob("*") if path.name not in ("new", "deep")) == ["b.csv", "c.csv"]


def test_a_failed_move_brings_the_earlier_store_back(tmp_path):
    (store := tmp_path / "a.zarr").mkdir()
    (store / "zarr.json").write_text("earlier")
    with pytest.raises(FileNotFoundError, match=r"a\.zarr"), atomic_write(store, overwrite=True):
        pass
    assert ((store / "zarr.json").read_text(), list(tmp_path.iterdir())) == ("earlier", [store])
