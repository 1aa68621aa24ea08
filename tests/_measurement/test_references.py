import anndata
import numpy as np
import pytest

import scdeconv as sd


@pytest.mark.parametrize("kind", ["cells", "samples"])
@pytest.mark.parametrize(
    ("column", "nuclei", "whole"),
    [
        ("suspension_type", "nucleus", "cell"),
        ("assay", "snRNA-seq", "10x 3' v3"),
        ("assay", "DroNc-seq", "Drop-seq"),
        ("assay", "10x_snRNA", "10x of mononuclear cells"),
    ],
)
def test_nuclei_are_known_by_their_annotation(cells, kind, column, nuclei, whole):
    cells.obs[column] = nuclei
    assert sd.tl.build_signature(cells, kind=kind).obs["nuclei"].all()
    cells.obs[column] = whole
    assert not sd.tl.build_signature(cells, kind=kind).obs["nuclei"].any()


def test_aggregated_nuclei_stay_nuclei(cells):
    cells.obs["suspension_type"] = "nucleus"
    assert sd.tl.build_signature(sd.tl.aggregate_profiles(cells)).obs["nuclei"].all()


@pytest.mark.parametrize(("ribosomal", "malat1", "expected"), [(0.01, 150, True), (8, 150, False), (0.01, 3, False)])
def test_nuclei_are_known_by_their_values_unless_the_user_says_otherwise(cells, ribosomal, malat1, expected):
    means = np.append(np.full(60, ribosomal), malat1)
    cells.X = np.hstack([np.random.default_rng(0).poisson(means, (cells.n_obs, 61)), cells.X[:, 61:].toarray()])
    cells.var_names = [*(f"RPL{i}" for i in range(60)), "MALAT1", *cells.var_names[61:]]
    assert (sd.tl.build_signature(cells).obs["nuclei"] == expected).all()
    cells.obs["suspension_type"] = "cell"
    assert not sd.tl.build_signature(cells).obs["nuclei"].any()


def test_of_the_real_solid_tissues_only_the_retina_is_of_nuclei(shared):
    paths = list(shared.glob("panel/solid/references/*.h5ad"))
    found = [path.stem for path in paths if sd.tl.build_signature(anndata.read_h5ad(path)).obs["nuclei"].any()]
    assert found == ["retina_guo_batch1_means"]
