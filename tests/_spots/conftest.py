import json

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from PIL import Image
from scipy import io, sparse

import scdeconv as sd

COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


@pytest.fixture(scope="session")
def signature(simulate_cells):
    return sd.tl.build_signature(simulate_cells())


@pytest.fixture(scope="session")
def simulate_slide(simulate_cells):
    """Spots of other cells than the signature's, on a platform that scales each gene by a factor of its own."""
    cells = simulate_cells(seed=1)
    labels, codes = cells.obs["cell_type"].cat.categories, cells.obs["cell_type"].cat.codes.to_numpy()
    counts = cells.X.toarray()

    def simulate(n_spots=200, present=(1, 1, 1, 1), platform=0.7, depth=0.2, seed=0):
        rng = np.random.default_rng(seed)
        truth = rng.multinomial(6, rng.dirichlet(0.7 * np.array(present), n_spots))
        members = [np.concatenate([rng.choice(np.flatnonzero(codes == k), n) for k, n in enumerate(t)]) for t in truth]
        means = depth * counts[np.array(members)].sum(axis=1) * rng.lognormal(0, platform, cells.n_vars)
        slide = AnnData(sparse.csr_matrix(rng.poisson(means), dtype=np.float32), var=cells.var.copy())
        slide.obs_names = [f"spot{i}" for i in range(n_spots)]
        slide.obsm["spatial"] = 10.0 * np.column_stack(np.divmod(np.arange(n_spots), 10)) + 20
        slide.obsm["truth"] = pd.DataFrame(truth / 6, index=slide.obs_names, columns=labels)
        return slide

    return simulate


@pytest.fixture
def slide(simulate_slide):
    return simulate_slide()


@pytest.fixture
def write_space_ranger():
    """Write a slide as Space Ranger does: every position is listed, in an order of its own."""

    def write(slide, folder, positions="tissue_positions.csv", kind="filtered", off_tissue=()):
        matrix, spatial = folder / f"{kind}_feature_bc_matrix", folder / "spatial"
        matrix.mkdir(parents=True)
        spatial.mkdir()
        io.mmwrite(matrix / "matrix.mtx", slide.X.T.astype(int))
        (matrix / "barcodes.tsv").write_text("\n".join(slide.obs_names))
        (matrix / "features.tsv").write_text("".join(f"ID{g}\t{g}\tGene Expression\n" for g in slide.var_names))
        rows = [
            (name, int(name not in off_tissue), i // 10, i % 10, y, x)
            for i, (name, (x, y)) in enumerate(zip(slide.obs_names, slide.obsm["spatial"], strict=True))
        ]
        table = pd.DataFrame([("glass", 0, 77, 127, 1, 1), *reversed(rows)], columns=COLUMNS)
        if positions.endswith("parquet"):
            table.to_parquet(spatial / positions)
        else:
            table.to_csv(spatial / positions, index=False, header="list" not in positions)
        (spatial / "scalefactors_json.json").write_text(json.dumps({"tissue_lowres_scalef": 0.5}))
        Image.new("RGB", (130, 70), "pink").save(spatial / "tissue_lowres_image.png")
        return folder

    return write
