import shlex

import pytest
from typer.testing import CliRunner

import scdeconv as sd
from scdeconv.cli import app


@pytest.fixture
def scdeconv(tmp_path, monkeypatch):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def mixtures(simulate_cells):
    return sd.pp.pseudobulk(simulate_cells(seed=1), n_samples=5)


@pytest.fixture
def counts(cells, mixtures, tmp_path):
    """The table in counts.tsv, which is written beside cells.h5ad."""
    sd.io.write_h5ad(cells, tmp_path / "cells.h5ad")
    table = mixtures.to_df().T.astype(int)
    table.to_csv(tmp_path / "counts.tsv", sep="\t")
    return table
