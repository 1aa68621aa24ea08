import numpy as np
import pandas as pd
import pytest

GENES = {
    "CD3E": ("ENSG00000198851", 916),
    "CD4": ("ENSG00000010610", 920),
    "CD8A": ("ENSG00000153563", 925),
    "MS4A1": ("ENSG00000156738", 931),
    "CD19": ("ENSG00000177455", 930),
    "CD14": ("ENSG00000170458", 929),
    "LYZ": ("ENSG00000090382", 4069),
    "NKG7": ("ENSG00000105374", 4818),
    "GNLY": ("ENSG00000115523", 10578),
    "TP53": ("ENSG00000141510", 7157),
    "ACTB": ("ENSG00000075624", 60),
    "GAPDH": ("ENSG00000111640", 2597),
}


@pytest.fixture
def ids():
    return pd.DataFrame(GENES, index=["ensembl", "entrez"]).T


@pytest.fixture
def counts():
    """The one small genes x samples table from which every layout is written."""
    values = np.random.default_rng(0).integers(0, 5000, (len(GENES), 3))
    return pd.DataFrame(values, index=list(GENES), columns=["ctrl", "dose_1", "dose_2"])


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save
