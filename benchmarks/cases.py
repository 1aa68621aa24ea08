"""Real references and cohorts with known fractions: the panel's cases, and further pairs of the same files."""

import json
import logging
import os
import runpy
import warnings
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

import scdeconv as sd

os.environ["SCDECONV_OFFLINE"] = "1"
DATA = Path(os.environ.get("SCDECONV_DATA", Path(__file__).resolve().parents[2] / "shared"))
PANEL = DATA / "panel"
FOLDERS = {PANEL: "Blood", PANEL / "more_blood": "Blood", PANEL / "solid": "Solid tissue"}
SCORER = runpy.run_path(str(PANEL / "score.py"))

read_cells, read_bulk = cache(anndata.read_h5ad), cache(sd.io.read_bulk)
logging.getLogger("scdeconv").setLevel(logging.ERROR)
warnings.simplefilter("ignore", sd.ScdeconvWarning)


@cache
def signature_of(path, without=(), scale="auto"):
    cells = read_cells(path)
    return sd.tl.build_signature(cells, mask_obs=~cells.obs["cell_type"].isin(without).to_numpy(), scale=scale)


@dataclass(frozen=True)
class Case:
    name: str
    tissue: str
    reference: Path
    bulk: Path
    truth_file: Path
    groups: dict
    quantity: str = "cells"
    scale: str = "auto"
    malignant: object = None
    without: tuple = ()
    reference_scale: str = "auto"

    @property
    def cohort(self):
        return self.bulk.name.partition(".")[0]

    @property
    def truth(self):
        truth = pd.read_csv(self.truth_file, index_col=0)[list(self.groups)]
        return truth.div(truth.sum(axis=1), axis=0).dropna()

    def deconvolve(self, signature=None, most=None, **options):
        """Fit the measured samples, or at most `most` of them that are evenly spread."""
        samples = self.truth.index
        samples = samples[np.unique(np.linspace(0, len(samples) - 1, most or len(samples)).round().astype(int))]
        bulk = read_bulk(self.bulk)[samples].copy()
        options = {"scale": self.scale, "malignant": self.malignant} | options
        sd.tl.deconvolve(
            bulk,
            signature_of(self.reference, self.without, self.reference_scale) if signature is None else signature,
            **options,
        )
        return bulk

    def score(self, bulk):
        """Return the RMSE and the mean correlation, by the panel's own rule."""
        return SCORER["score"](
            sd.get.fractions(bulk, quantity=self.quantity), self.truth.loc[bulk.obs_names], self.groups
        )

    def by_sample(self, bulk):
        """Return each sample's RMSE and its 90% intervals' coverage and width, as shares of the measured types."""
        truth = self.truth.loc[bulk.obs_names]
        table = sd.get.fractions(bulk, quantity=self.quantity, groups=self.groups, intervals=True)
        measured = table["estimate"][truth.columns].sum(axis=1)
        estimate, lower, upper = (
            table[end][truth.columns].div(measured, axis=0) for end in ("estimate", "lower", "upper")
        )
        own = sd.get.fractions(bulk, quantity=self.quantity, intervals=True)
        scores = {
            "RMSE": np.sqrt(((estimate - truth) ** 2).mean(axis=1)),
            "Largest error": (estimate - truth).abs().max(axis=1),
            "Width of rare types": (own["upper"] - own["lower"]).where(own["estimate"] < 0.02).mean(axis=1),
            "Coverage": ((lower <= truth) & (truth <= upper)).mean(axis=1),
            "Width": (upper - lower).mean(axis=1),
        }
        return pd.DataFrame(scores).assign(Flagged=sd.get.fit(bulk)["poor_fit"])


def _read_cases():
    for folder, tissue in FOLDERS.items():
        for name, case in json.loads((folder / "cases.json").read_text()).items():
            files = ((folder / case[part]).resolve() for part in ("reference", "bulk", "truth"))
            scale = "log2" if case["unit"] == "log2" else "auto"
            yield name, Case(name, tissue, *files, case["groups"], case["quantity"], scale, case.get("malignant"))


CASES = dict(_read_cases())


def further_cases():
    """Pair every human blood reference with the cohorts that it has not met, and tumours with other cancers' cells."""
    widest = ("pbmc3k-finotello2019", "zheng-finotello2019", "kang-finotello2019", "pbmc4k-sdy67", "haoall-sdy67")
    widest += ("zilionisfine-finotello2019", "newman-nadel2021_cellmix")
    sorted_cells = (
        PANEL / "more_blood/bulk/linsley2014_sorted.csv.gz",
        PANEL / "more_blood/truth/linsley2014_sorted.csv",
    )
    cohorts = {
        case.cohort: case for case in CASES.values() if case.name.partition("-")[0] in ("zheng", "pbmc4k", "newman")
    }
    cohorts["linsley2014_sorted"] = replace(
        CASES[widest[-1]], bulk=sorted_cells[0], truth_file=sorted_cells[1], scale="auto"
    )
    for source in map(CASES.get, widest):
        own = source.groups | {"T": source.groups["CD4"] + source.groups["CD8"]}
        own["Lymphocyte"] = own["T"] + own["B"] + own["NK"]
        for cohort, case in cohorts.items():
            name = f"{source.name.partition('-')[0]}-{cohort}"
            # Whole blood needs neutrophils in the reference.
            if name not in CASES and ("Neutrophil" in own or "wholeblood" not in cohort):
                groups = {group: own[group] for group in case.groups if group in own}
                yield replace(case, name=name, reference=source.reference, groups=groups)

    purity = CASES["wu_means-tcga_brca"]
    for source in map(CASES.get, ("hippen-hippen2023", "peng-hadaca_invitro", "moncada-hadaca_invitro")):
        others = sorted(set(read_cells(source.reference).obs["cell_type"]) - set(source.malignant))
        groups, name = {"Tumour": source.malignant, "Other": others}, f"{source.name.partition('-')[0]}-tcga_brca"
        yield replace(purity, name=name, reference=source.reference, groups=groups, malignant=source.malignant)
    for name, normal in (("wu_cid4465-tcga_brca", ["Normal Epithelial"]), ("tirosh-racle2017", [])):
        case = CASES[name]
        without = (*case.malignant, *normal)
        groups = {
            group: [label for label in labels if label not in without] or ["malignant"]
            for group, labels in case.groups.items()
        }
        yield replace(case, name=name.replace("-", "_no_tumour-"), groups=groups, malignant=True, without=without)
    islets, reference = CASES["baron-segerstolpe_islets"], DATA / "data/references/pancreas_segerstolpe.h5ad"
    yield replace(islets, name="segerstolpe-islets", reference=reference, groups={k: [k] for k in islets.groups})
    for name, scale, quantity in (("gse19830", "log2", "rna"), ("gse11058", "auto", "cells")):
        files = (
            DATA / f"data/sorted/{name}_pure.h5ad",
            DATA / f"data/bulk/{name}.csv.gz",
            DATA / f"data/bulk/{name}.truth.csv",
        )
        groups = {label: [label] for label in read_cells(files[0]).obs["cell_type"].unique()}
        yield Case(name, "Solid tissue", *files, groups, quantity, scale, reference_scale=scale)


def show(title, table, digits=3):
    """Print a table as Markdown."""
    rows = [[table.index.name or "", *table.columns], ["---"] * (table.shape[1] + 1)]
    for name, *values in table.itertuples():
        rows.append([name, *(f"{value:.{digits}f}" if isinstance(value, float) else value for value in values)])
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, row))} |" for row in rows), sep="\n", flush=True)
