"""Purity against DNA in eight TCGA cohorts, for docs/tumours.md.

python -m benchmarks.tumours [accuracy] [left_out] [forms] [speed]
"""

import sys
import time
from dataclasses import replace
from functools import cache
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from anndata import AnnData

import scdeconv as sd
from benchmarks.cases import PANEL, show
from scdeconv._deconvolve import tumour

COHORTS = sorted(sheet.stem for sheet in (PANEL / "tumours/samples").glob("*.csv"))
OWN = {"brca": "breast_cancer", "gbm": "glioblastoma", "luad": "lung_cancer", "kirc": "kidney_cancer"}
OWN["kirp"] = OWN["kirc"]
CHOICES = {"skew": (-0.2, -0.3, -0.4, -0.5), "gain": (2.0, 2.35, 2.7, 3.05)}

reference = cache(lambda name: sd.datasets.reference(f"human/{name}"))


def cancer(cohort):
    return cohort.removesuffix("_4k")


@cache
def read(cohort):
    path = PANEL / ("solid/bulk/tcga_brca.csv.gz" if cohort == "brca" else f"tumours/bulk/{cohort}.csv.gz")
    values = pd.read_csv(path, index_col=0).clip(lower=0).T.astype(float)
    obs = pd.read_csv(PANEL / f"tumours/samples/{cohort}.csv", index_col=0).loc[values.index]
    return AnnData(values, obs.assign(is_normal=obs["sample_type"] == "normal"))


def fit(bulk, name="tumour", **options):
    """Return the table of `get.fit`, with the leukocytes' share of the cells."""
    result = sd.tl.deconvolve(bulk, reference(name), malignant=True, copy=True, **options)
    lineages = reference(name).obs["lineage"].astype(str)
    leukocytes = lineages.index[lineages.map(sd.Priors().lineages["leukocyte"]).eq(True)]
    return sd.get.fit(result).assign(leukocytes=sd.get.fractions(result)[leukocytes].sum(axis=1))


def accuracy_of(got, bulk, column="purity"):
    truth = bulk.obs.loc[~bulk.obs["is_normal"], column]
    return np.sqrt(((got[column] - truth) ** 2).mean()), got[column].corr(truth)


def score(bulk, name):
    got, is_normal = fit(bulk, name), bulk.obs["is_normal"]
    tumours, normals, truth = got[~is_normal], got[is_normal], bulk.obs["purity"][~is_normal].dropna()
    row = dict(zip(("RMSE", "r"), accuracy_of(got, bulk), strict=True)) | {
        "Leukocytes, r": accuracy_of(got, bulk, "leukocytes")[1],
        "Coverage": truth.between(*(got.loc[truth.index, f"purity_{end}"] for end in ("lower", "upper"))).mean(),
        "Width": (tumours["purity_upper"] - tumours["purity_lower"]).mean(),
        "Tumours flagged": (tumours["status"] != "ok").mean(),
        "Aneuploidy, tumours": tumours["aneuploidy"].median(),
        "Aneuploidy, normals": normals["aneuploidy"].median(),
        "Normals, purity": normals["purity"].mean(),
        "Normals ok over 0.25": ((normals["status"] == "ok") & (normals["purity"] > 0.25)).mean(),
    }
    if is_normal.any():
        told = is_normal & (is_normal.cumsum() % 2 == 0)
        got = fit(bulk, name, normal=told)
        row |= {"Told, RMSE": accuracy_of(got, bulk)[0], "Told, other normals": got["purity"][is_normal & ~told].mean()}
    return row


def accuracy():
    """Score the general reference and each cancer's own. "Told" has every second normal sample as `normal=`."""
    general = {cohort: score(read(cohort), "tumour") for cohort in COHORTS}
    own = {cohort: score(read(cohort), OWN[cancer(cohort)]) for cohort in COHORTS if cancer(cohort) in OWN}
    for title, rows in (("human/tumour", general), ("The cancer's own reference", own)):
        table = pd.DataFrame(rows).T
        show(title, pd.concat([table, table.mean().to_frame("Mean").T]))


def left_out():
    """Score each cancer with the constants that do best on the others."""
    tumours, scores = {cohort: read(cohort)[~read(cohort).obs["is_normal"]].copy() for cohort in COHORTS}, {}
    for values in product(*CHOICES.values()):
        with patch.object(tumour, "CONSTANTS", replace(tumour.CONSTANTS, **dict(zip(CHOICES, values, strict=True)))):
            scores[values] = {cohort: accuracy_of(fit(bulk), bulk) for cohort, bulk in tumours.items()}
    rows = {}
    for cohort in COHORTS:
        others = [other for other in COHORTS if cancer(other) != cancer(cohort)]
        errors = {values: np.mean([own[other][0] for other in others]) for values, own in scores.items()}
        chosen = min(errors, key=errors.get)
        rows[cohort] = *scores[chosen][cohort], *chosen
    table = pd.DataFrame(rows, index=["RMSE", "r", *CHOICES]).T
    show("Each cancer left out", pd.concat([table, table.mean().to_frame("Mean").T]))


def forms():
    """Give the whole transcriptomes in other forms, and score them and their largest change of any sample's purity."""
    rng, rows = np.random.default_rng(0), []
    for cohort in (cohort for cohort in COHORTS if cohort == cancer(cohort)):
        bulk = read(cohort)
        tables = {"As published": bulk, "Per million": bulk.copy()}
        tables["Per million"].X *= 1e6 / bulk.X.sum(axis=1, keepdims=True)
        expressed = np.flatnonzero(np.median(bulk.X, axis=0) > 0)
        for n_genes in (8000, 4000, 2000):
            tables[f"{n_genes:,} random genes"] = bulk[:, np.sort(rng.choice(expressed, n_genes, replace=False))].copy()
        fits = {form: fit(table) for form, table in tables.items()}
        for form, got in fits.items():
            change, is_ok = (got["purity"] - fits["As published"]["purity"]).abs().max(), got["status"] == "ok"
            flagged, silent = (
                1 - is_ok[~bulk.obs["is_normal"]].mean(),
                (is_ok & (got["purity"] > 0.25))[bulk.obs["is_normal"]],
            )
            rows.append((form, *accuracy_of(got, bulk), change, flagged, silent.mean()))
    table = pd.DataFrame(
        rows, columns=["Form", "RMSE", "r", "Largest change", "Tumours flagged", "Normals ok over 0.25"]
    )
    show("Other forms, with human/tumour", table.groupby("Form", sort=False).mean())


def speed(n_samples=1000):
    """Time as many tumours as blood samples, over the same genes."""
    tumours, blood = read("brca").to_df(), pd.read_csv(PANEL / "bulk/finotello2019.csv.gz", index_col=0).T
    genes, rows = tumours.columns.intersection(blood.columns), {}
    for name, table, options in (
        ("blood", blood, {}),
        ("tumour", tumours, {"malignant": True}),
        ("breast_cancer", tumours, {}),
    ):
        bulk, seconds = (
            AnnData(np.resize(table[genes].to_numpy(float), (n_samples, len(genes))), var=pd.DataFrame(index=genes)),
            [],
        )
        for _ in range(4):
            start = time.perf_counter(), time.process_time()
            sd.tl.deconvolve(bulk, reference(name), **options)
            seconds.append((time.perf_counter() - start[0], time.process_time() - start[1]))
        rows[f"human/{name}"] = np.min(seconds, axis=0)
    table = pd.DataFrame(rows, index=["Seconds", "CPU seconds"]).T
    show(f"{n_samples:,} samples", table.assign(**{"Against blood": table["Seconds"] / table["Seconds"].iloc[0]}))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, left_out, forms, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
