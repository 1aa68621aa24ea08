"""Run every case of the accuracy panel on defaults, and score it beside the other tools.

python -m benchmarks.panel [FOLDER]    # FOLDER gets one CASE.csv for the panel's own score.py
"""

import json
import logging
import os
import runpy
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

import scdeconv as sd

DATA = Path(os.environ.get("SCDECONV_DATA", Path(__file__).resolve().parents[2] / "shared"))
PANEL = DATA / "panel"
CASES = json.loads((PANEL / "cases.json").read_text())
SCORER = runpy.run_path(str(PANEL / "score.py"))

read_cells, read_bulk = cache(anndata.read_h5ad), cache(sd.io.read_bulk)
logging.getLogger("scdeconv").setLevel(logging.ERROR)
warnings.simplefilter("ignore", sd.ScdeconvWarning)


def show(title, table, digits=3):
    """Print a table as Markdown."""
    rows = [[table.index.name or "", *table.columns], ["---"] * (table.shape[1] + 1)]
    for name, *values in table.itertuples():
        rows.append([name, *(f"{value:.{digits}f}" if isinstance(value, float) else value for value in values)])
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, row))} |" for row in rows), sep="\n", flush=True)


def build_signatures():
    paths = {case["reference"] for case in CASES.values()}
    return {path: sd.tl.build_signature(read_cells(PANEL / path)) for path in paths}


def scale_of(case):
    return "log2" if case["unit"] == "log2" else "auto"


def truth_of(case):
    truth = pd.read_csv(PANEL / case["truth"], index_col=0)[list(case["groups"])]
    return truth.div(truth.sum(axis=1), axis=0)


def deconvolve(case, signature, **options):
    return sd.tl.deconvolve(read_bulk(PANEL / case["bulk"]), signature, scale=scale_of(case), copy=True, **options)


def score(case, bulk, samples=slice(None)):
    """Return the RMSE and the mean correlation, by the panel's own rule."""
    predicted = sd.get.fractions(bulk, quantity=case["quantity"])
    return SCORER["score"](predicted, truth_of(case).loc[samples], case["groups"])


def coverage(case, bulk):
    """Return the share of true values in their 90% interval, and its width, as shares of the measured types."""
    truth = truth_of(case)
    table = sd.get.fractions(bulk, quantity=case["quantity"], groups=case["groups"], intervals=True).loc[truth.index]
    measured = table["estimate"][truth.columns].sum(axis=1)
    lower, upper = (table[end][truth.columns].div(measured, axis=0) for end in ("lower", "upper"))
    return ((lower <= truth) & (truth <= upper)).mean(axis=None), (upper - lower).mean(axis=None)


def calibrated_rmse(case, signature, rng, repeats=5):
    """Calibrate on three samples drawn at random, and score the others."""
    truth, bulk, errors = truth_of(case), read_bulk(PANEL / case["bulk"]), []
    options = {"groups": case["groups"], "quantity": case["quantity"], "scale": scale_of(case)}
    for _ in range(repeats):
        measured = rng.choice(truth.index, 3, replace=False)
        calibrated = sd.tl.calibrate(bulk, truth.loc[measured], signature, **options)
        errors.append(score(case, deconvolve(case, calibrated), truth.index.difference(measured))[0])
    return np.mean(errors)


def main(folder):
    signatures, rng, extra = build_signatures(), np.random.default_rng(0), {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, case in CASES.items():
        signature = signatures[case["reference"]]
        bulk = deconvolve(case, signature)
        sd.get.fractions(bulk, quantity=case["quantity"]).to_csv(folder / f"{name}.csv")
        extra[name] = (*coverage(case, bulk), calibrated_rmse(case, signature, rng))
    scores = SCORER["score_panel"](PANEL, folder)
    rmse, r = (scores.pivot(index="case", columns="tool", values=metric) for metric in ("rmse", "r"))
    show("Means", pd.DataFrame({"RMSE": rmse.mean(), "r": r.mean()}).sort_values("RMSE"))
    others = rmse.drop(columns="scdeconv")
    table = pd.DataFrame({"RMSE": rmse["scdeconv"], "Best other": others.min(axis=1)})
    table = table.assign(**{"Median other": others.median(axis=1), "r": r["scdeconv"]})
    table[["Coverage", "Width", "Calibrated"]] = pd.DataFrame(extra).T
    table.loc["Mean"] = table.mean()
    show("By case", table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
