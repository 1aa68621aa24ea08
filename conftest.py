"""No test downloads anything, and the docstrings' examples run in a folder of their own."""

import os

import pytest

os.environ["SCDECONV_OFFLINE"] = "1"


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/fixtures/golden.json")


@pytest.fixture(autouse=True)
def _examples_write_to_a_temporary_folder(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
        monkeypatch.setenv("MPLBACKEND", "Agg")
