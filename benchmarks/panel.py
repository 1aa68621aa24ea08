"""Run every case of the accuracy panel on defaults, and score it beside the other tools.

python -m benchmarks.panel [FOLDER]    # FOLDER gets one CASE.csv for the panel's own score.py
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import scdeconv as sd
from benchmarks.cases import CASES, FOLDERS, SCORER, further_cases, read_bulk, show, signature_of


def run(cases, folder=None):
    """Return one row a case, and one a sample."""
    rows, samples = {}, []
    for case in cases:
        bulk = case.deconvolve()
        if folder:
            sd.get.fractions(bulk, quantity=case.quantity).to_csv(folder / f"{case.name}.csv")
        samples.append(by_sample := case.by_sample(bulk).assign(Tissue=case.tissue))
        rows[case.name] = (
            case.tissue,
            case.cohort,
            *case.score(bulk),
            *by_sample[["Coverage", "Width", "Flagged"]].mean(),
        )
    columns = ["Tissue", "Cohort", "RMSE", "r", "Coverage", "Width", "Flagged"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns), pd.concat(samples)


def summarise(table):
    sizes = table.groupby("Tissue")["Cohort"].agg(Cases="size", Cohorts="nunique")
    return sizes.join(table.groupby("Tissue")[["RMSE", "r", "Coverage", "Width"]].mean())


def calibrated_rmse(case, rng, repeats=3):
    """Calibrate on three samples drawn at random, and score the others."""
    truth, errors = case.truth, []
    options = {"groups": case.groups, "quantity": case.quantity, "scale": case.scale, "malignant": case.malignant}
    for _ in range(repeats):
        measured = rng.choice(truth.index, 3, replace=False)
        signature = sd.tl.calibrate(read_bulk(case.bulk), truth.loc[measured], signature_of(case.reference), **options)
        bulk = case.deconvolve(signature)
        errors.append(case.score(bulk[~bulk.obs_names.isin(measured)].copy())[0])
    return np.mean(errors)


def main(folder):
    (table, samples), rng = run(CASES.values(), folder), np.random.default_rng(0)
    peers = pd.concat(SCORER["score_panel"](panel).assign(Tissue=tissue) for panel, tissue in FOLDERS.items())
    table["Best other"] = peers.groupby("case")["rmse"].min()
    table["Calibrated"] = [calibrated_rmse(case, rng) if case.tissue == "Blood" else np.nan for case in CASES.values()]
    show("By case", table.drop(columns=["Tissue", "Cohort"]))
    show("Means", summarise(table).join(table.groupby("Tissue")["Calibrated"].mean()))
    for tissue, own in peers.groupby("Tissue"):
        means = own.groupby("tool").agg(Cases=("rmse", "size"), RMSE=("rmse", "mean"), r=("r", "mean"))
        show(f"Other tools: {tissue}", means.sort_values("RMSE"))
    plain = [case.score(case.deconvolve(malignant=None)) for case in CASES.values() if case.tissue != "Blood"]
    print("\nSolid tissue without malignant=: RMSE {:.3f}, r {:.2f}".format(*np.mean(plain, axis=0)))
    further, more_samples = run(further_cases())
    show("Further pairs", summarise(further))
    promises = {}
    for title, rows in (("The panel", samples), ("Further pairs", more_samples)):
        is_wrong, flagged = rows["Largest error"] > 0.25, rows["Flagged"]
        promises[title] = len(rows), (is_wrong & ~flagged).mean(), (~is_wrong & flagged).mean()
    columns = ["Samples", "ok, and off by over 0.25", "Flagged, and not"]
    show("Statuses", pd.DataFrame.from_dict(promises, orient="index", columns=columns))
    rare = samples.loc[samples["Tissue"] == "Blood", "Width of rare types"].mean()
    print(f"\nIn blood, the interval of a type under 2% has a mean width of {rare:.3f}")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else None
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    main(folder)
