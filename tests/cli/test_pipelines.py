"""The manual's Snakemake rules and lines of R, run as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scdeconv as sd

MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")


def example(language):
    (code,) = re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)
    return code


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Run a program for which `scdeconv` is the code under test, or skip if it is not installed."""
    monkeypatch.chdir(tmp_path)
    (launcher := tmp_path / "scdeconv").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m scdeconv "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(program, *arguments):
        if not shutil.which(program) or sys.platform == "win32":
            pytest.skip(f"needs {program} and a POSIX shell")
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


def test_snakemake_runs_the_rules_again_when_the_input_changes(call, counts):
    Path("Snakefile").write_text(example("python"))
    pd.DataFrame({"sample": counts.columns, "arm": list("aabbb")}).to_csv("sheet.csv", index=False)
    call("snakemake", "-c", "1")
    fractions, changes = sd.io.read_fractions("results/fractions.csv"), pd.read_csv("results/comparison.csv")
    counts.iloc[:, ::-1].set_axis(counts.columns, axis=1).to_csv("counts.tsv", sep="\t")
    call("snakemake", "-c", "1")
    np.testing.assert_allclose(sd.io.read_fractions("results/fractions.csv"), fractions[::-1], atol=1e-6)
    assert not pd.read_csv("results/comparison.csv").equals(changes)


def test_r_gets_the_fractions_under_their_own_names(call, counts, mixtures):
    names = ["007", "008", "09", "10", "11"]
    counts.set_axis(names, axis=1).to_csv("counts.tsv", sep="\t")
    before = 'counts <- as.matrix(read.delim("counts.tsv", row.names = 1, check.names = FALSE))'
    after = 'write.csv(trusted, "trusted.csv", row.names = FALSE)'
    Path("script.R").write_text("\n".join([before, example("r"), after]))
    call("Rscript", "script.R")
    truth = sd.get.fractions(mixtures, key="true_fractions").set_axis(names)
    pd.testing.assert_frame_equal(sd.io.read_fractions("trusted.csv"), truth, atol=0.03, check_dtype=False)
