"""Time `read_bulk` against `pandas.read_csv` on 20,000 genes x 1,000 samples, and weigh it on 20,000 samples.

python -m benchmarks.reading [--folder DIR] [--repeats N] [KIND ...]
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import scdeconv as sd

N_GENES, N_SAMPLES = 20_000, 1_000
# Each kind's file, and its decimals.
KINDS = {"counts": ("counts.csv", 0), "tpm": ("tpm.csv", 3), "digits": ("digits.csv", 12), "gzip": ("counts.csv.gz", 0)}


# The growth of the peak of resident memory while reading, over the size of the values. Linux only.
MEMORY = """
import re, sys, pathlib, scdeconv as sd
def peak(): return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
read, before = sd.io.read_bulk, peak()
size = read(sys.argv[1]).X.nbytes
print(f"20,000 samples, {size / 1e6:.0f} MB of values: memory grew by {(peak() - before) / size:.2f} times that.")
"""


def write(path, decimals, n_genes=N_GENES, n_samples=N_SAMPLES):
    rng = np.random.default_rng(0)
    values = (rng.lognormal(3, 2.5, n_genes) * rng.gamma(5, 0.2, (n_samples, n_genes))).round(decimals)
    columns = {"gene": [f"ENSG{i:011}" for i in range(n_genes)]} | {f"S{i}": row for i, row in enumerate(values)}
    with pa.output_stream(path) as file:
        csv.write_csv(pa.table(columns), file, csv.WriteOptions(quoting_style="none"))


def timed(read, path):
    start = time.perf_counter()
    result = read(path)
    return time.perf_counter() - start, result


def compare(path, repeats):
    """Return the best time of each reader. They take turns, and must agree."""
    times = []
    for _ in range(repeats):
        (ours, bulk), (theirs, table) = timed(sd.io.read_bulk, path), timed(pd.read_csv, path)
        np.testing.assert_allclose(bulk.X[:, ::100].T, table.iloc[::100, 1:], rtol=1e-9)
        times.append((ours, theirs))
        del bulk, table
    return np.min(times, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--folder", type=Path, help="where to keep the files between runs")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.getLogger("scdeconv").setLevel(logging.WARNING)
    print("| File | MB | read_bulk (s) | pandas (s) | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, decimals in map(KINDS.get, options.kinds):
            path = (options.folder or Path(scratch)) / name
            if not path.exists():
                write(path, decimals)
            ours, theirs = compare(path, options.repeats)
            print(f"| {name} | {path.stat().st_size / 1e6:.0f} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |")
        write(path := Path(scratch, "wide.csv"), 0, n_genes=5_000, n_samples=20_000)
        subprocess.run([sys.executable, "-c", MEMORY, path], check=True)


if __name__ == "__main__":
    main()
