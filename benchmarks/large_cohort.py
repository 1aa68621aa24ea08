"""The memory of `scdeconv run` on 20,000 samples, from a file to a report: `python -m benchmarks.large_cohort`.

The samples are Poisson draws from real whole blood. It needs Linux, and 6 GB of disk.
"""

import argparse
import os
import pty
import re
import select
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

from benchmarks.cases import PANEL
from benchmarks.speed.measure import peak

N_GENES, N_DISTINCT, DEPTH = 20_000, 200, 2e7


def write_cohort(path, n_samples):
    """Write a few distinct samples over and over, which is quick, and a sample sheet beside them."""
    blood = pd.read_csv(PANEL / "bulk" / "newman2019_wholeblood.csv.gz", index_col=0)
    blood = blood.iloc[np.argsort(-blood.mean(axis=1).to_numpy())[:N_GENES]]
    rng, repeats = np.random.default_rng(0), n_samples // N_DISTINCT
    counts = rng.poisson(DEPTH * (blood / blood.sum()).to_numpy() @ rng.dirichlet([0.3] * blood.shape[1], N_DISTINCT).T)
    names = pd.Index([f"s{n}" for n in range(repeats * N_DISTINCT)], name="sample")
    pd.DataFrame({"arm": rng.choice(["placebo", "treated"], len(names))}, names).to_csv(path.with_name("sheet.csv"))
    if path.suffix == ".h5ad":
        values = np.tile(counts.T.astype(np.float32), (repeats, 1))
        anndata.AnnData(values, pd.DataFrame(index=names), blood[[]]).write_h5ad(path)
        return
    with path.open("w") as file:
        print("gene", *names, sep="\t", file=file)
        for gene, row in zip(blood.index, counts, strict=True):
            print(gene + "".join(f"\t{count}" for count in row.tolist()) * repeats, file=file)


def run_in_terminal(arguments):
    """Return the command's peak memory in MB, and all that it showed."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown, most = b"", 0.0
    with subprocess.Popen([sys.executable, "-m", "scdeconv", *arguments], stdout=terminal, stderr=terminal) as process:
        while process.poll() is None:
            most = np.fmax(most, peak(process.pid))
            if select.select([screen], [], [], 0.02)[0]:
                shown += os.read(screen, 1 << 16)
    if process.returncode:
        sys.exit(shown.decode())
    return most, shown.decode()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--formats", nargs="+", default=["tsv", "h5ad"])
    parser.add_argument("--reference", default="human/blood")
    options = parser.parse_args()
    for ending in options.formats:
        with tempfile.TemporaryDirectory() as folder:
            write_cohort(path := Path(folder, f"counts.{ending}"), options.samples)
            start = time.perf_counter()
            files = ["--bulk", path, "--samples", path.with_name("sheet.csv"), "--out", folder]
            megabytes, shown = run_in_terminal(["run", "--reference", options.reference, *files])
            seconds, values = time.perf_counter() - start, anndata.read_h5ad(Path(folder, "result.h5ad"), backed="r").X
            table = values.size * values.dtype.itemsize / 1e6
            bars = dict.fromkeys(re.findall(r"\r([^\r\n:]+): +\d+%", shown))
            print(
                f"{ending}: {path.stat().st_size / 1e6:,.0f} MB on disk and {table:,.0f} MB as {values.dtype}. "
                f"Peak {megabytes:,.0f} MB, {megabytes / table:.2f} times the table, in {seconds:.0f} s. "
                f"Progress bars: {', '.join(bars) or 'none'}."
            )


if __name__ == "__main__":
    main()
