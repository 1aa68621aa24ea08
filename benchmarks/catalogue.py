"""Score the catalogue's references, and tl.combine, on real samples. SCDECONV_CACHE must hold their files.

python -m benchmarks.catalogue [organs] [retina] [blood] [fine] [combine] [neutrophils] [mouse]
"""

import json
import runpy
import sys

import numpy as np
import pandas as pd

import scdeconv as sd
from benchmarks.cases import DATA, PANEL, SCORER, read_bulk, show, signature_of

MORE = PANEL / "more_blood"
# Each cohort's folder, scale, and whether its truth counts cells or RNA.
BLOOD = {
    "finotello2019": (PANEL, "auto", "cells"),
    "hoek2015": (PANEL, "auto", "cells"),
    "sdy67": (MORE, "auto", "cells"),
    "gse65133": (PANEL, "auto", "cells"),
    "newman2019_wholeblood": (PANEL, "auto", "cells"),
    "linsley2014_wholeblood": (MORE, "auto", "cells"),
    "gse64385": (PANEL, "log2", "rna"),
    "nadel2021_cellmix": (MORE, "log2", "cells"),
}
COHORTS = BLOOD | {"petitprez2020": (PANEL, "auto", "cells")}

# The catalogue's labels that make up each measured type.
B, CD4 = ["B cell", "Plasma cell"], ["CD4 T cell", "Regulatory T cell"]
T = ["T cell", *CD4, "CD8 T cell", "Gamma delta T cell"]
MEASURED = {
    "B": B,
    "CD4": CD4,
    "CD8": ["CD8 T cell"],
    "T": T,
    "NK": ["NK cell"],
    "Lymphocyte": [*B, *T, "NK cell"],
    "Mono": ["Monocyte"],
    "DC": ["Dendritic cell", "Myeloid dendritic cell", "Plasmacytoid dendritic cell"],
    "Neutrophil": ["Neutrophil"],
}
# For each organ's reference: the GTEx tissues that it is for, those too near to count against it, and its parenchyma.
GUT = "colon|intestine|stomach"
ORGANS = {
    "brain": ("cortex.*brain|brain.*cortex", "brain|pituitary", "neuron|Astrocyte|Oligodendrocyte"),
    "colon": ("colon.*transverse", f"{GUT}|muscularis|junction", "Enterocyte|Crypt|Goblet|Enteroendocrine"),
    "esophagus": ("esophagus.*mucosa", "esophagus|vagina|ectocervix|skin", "epithelial"),
    "heart": ("heart", "heart", "Cardiomyocyte"),
    "ileum": ("ileum", f"{GUT}|muscularis|junction", "Enterocyte|Crypt|Goblet|Enteroendocrine"),
    "kidney": ("kidney", "kidney", "tubule|Henle|duct|Urothelial"),
    "liver": ("liver", "liver", "Hepatocyte"),
    "lung": ("lung", "lung", "Alveolar type|Airway|Ciliated"),
    "muscle": ("skeletal", "skeletal", "fibre"),
    "pancreas": ("pancreas", "pancreas", "Acinar|Ductal|Alpha|Beta|Delta"),
    "prostate": ("prostate", "prostate", "epithelial|Neuroendocrine"),
    "skin": ("skin", "skin|esophagus.*mucosa|vagina|ectocervix", "Keratinocyte|Melanocyte"),
    "spleen": ("spleen", "spleen|blood", "B cell|T cell|NK|Plasma|Macrophage"),
    "testis": ("testis", "testis", "Sperm"),
}


def truth_of(cohort):
    return pd.read_csv(COHORTS[cohort][0] / "truth" / f"{cohort}.csv", index_col=0)


def estimate(cohort, signature):
    folder, scale, quantity = COHORTS[cohort]
    bulk = sd.tl.deconvolve(read_bulk(folder / "bulk" / f"{cohort}.csv.gz"), signature, scale=scale, copy=True)
    return sd.get.fractions(bulk, quantity=quantity)


def score(cohort, fractions, groups=None):
    """Return the RMSE and the mean correlation by the panel's rule, over every measured type unless told."""
    truth = truth_of(cohort)
    return SCORER["score"](fractions, truth, groups or {name: MEASURED[name] for name in truth})


def organs():
    """Fit every GTEx tissue with every organ's reference."""
    bulk, rows = read_bulk(DATA / "data/tissues/gtex_tissue_means.csv.gz"), {}
    for organ, (own, near, parenchyma) in ORGANS.items():
        result = sd.tl.deconvolve(bulk, f"human/{organ}", copy=True)
        is_own, is_near = (bulk.obs_names.str.contains(pattern, case=False) for pattern in (own, near))
        is_ok, rna = sd.get.fit(result)["status"] == "ok", sd.get.fractions(result, quantity="rna")
        rows[organ] = {
            "Own tissues": is_own.sum(),
            "Of them ok": is_ok[is_own].sum(),
            "Least parenchyma": rna.filter(regex=parenchyma).sum(axis=1)[is_own].min(),
            "Other organs": (~is_near).sum(),
            "Of those ok": is_ok[~is_near].sum(),
        }
    table = pd.DataFrame(rows).T
    show("GTEx tissues", table, 2)
    print(f"Other organs that are ok: {table['Of those ok'].sum() / table['Other organs'].sum():.1%}")


def retina():
    """Set the retina's fractions beside those of the same retinas' nuclei."""
    names = {"RGC": "Retinal ganglion", "AC": "Amacrine", "BC": "Bipolar", "Rod": "Rod", "Cone": "Cone", "MG": "Müller"}
    bulk = sd.tl.deconvolve(read_bulk(PANEL / "solid/bulk/guo2024_retina.csv.gz"), "human/retina", copy=True)
    truth = pd.read_csv(PANEL / "solid/truth/guo2024_retina.csv", index_col=0).mean()
    found = sd.get.fractions(bulk).mean()
    rows = {name: (truth[short], found[f"{name} cell"]) for short, name in names.items()}
    show("Retina: mean fractions", pd.DataFrame(rows, index=["Nuclei", "Estimated"]).T, 2)


def blood():
    table = pd.DataFrame([score(each, estimate(each, "human/blood")) for each in BLOOD], list(BLOOD), ["RMSE", "r"])
    for name in ("human/pbmc_abis", "human/tumour_safetme"):
        table[name] = [score(cohort, estimate(cohort, name))[0] for cohort in BLOOD]
    table.loc["Mean"] = table.mean()
    show("human/blood, and the RMSE of two of its sources", table, 4)


def fine():
    """Score the states of human/blood against cytometry."""
    scorer, folder = runpy.run_path(str(PANEL / "fine/score.py")), PANEL / "fine"
    for cohort, scale in {"cmipb2020": "auto", "sdy420": "log2"}.items():
        gates = scorer["score"](folder / f"bulk/{cohort}.csv.gz", folder / f"truth/{cohort}.csv", scale=scale)
        title = "{}: RMSE {:.3f}, r {:.2f}".format(cohort, *scorer["summary"](gates))
        show(title, gates[["measured", "estimated", "r"]])


def combine():
    references, cases, rows = ["pbmc3k", "zheng", "hao", "kang"], json.loads((PANEL / "cases.json").read_text()), {}
    finest = [cases[f"{name}-finotello2019"] for name in references]
    names = {label: name for case in finest for name, labels in case["groups"].items() for label in labels}
    signatures = [signature_of(PANEL / case["reference"]) for case in finest]
    combined = sd.tl.combine(signatures, groups=names)
    for cohort in ("finotello2019", "hoek2015", "gse65133"):
        # Zheng's reference has no dendritic cells, so every answer is scored without them.
        groups = {name: ["CD4", "CD8"] if name == "T" else [name] for name in cases[f"zheng-{cohort}"]["groups"]}
        results = [estimate(cohort, one).T.groupby(names).sum().T for one in signatures]
        rows[cohort] = {
            "One alone": np.mean([score(cohort, result, groups)[0] for result in results]),
            "Mean of results": score(cohort, pd.concat(results).fillna(0).groupby(level=0).mean(), groups)[0],
            "Combined": score(cohort, estimate(cohort, combined), groups)[0],
        }
    table = pd.DataFrame(rows).T
    table.loc["Mean"] = table.mean()
    show("Four PBMC references: RMSE", table.assign(Ratio=table["Combined"] / table["One alone"]), 4)


def neutrophils():
    cohort, pbmc = "newman2019_wholeblood", signature_of(MORE / "references/pbmc4k.h5ad")
    newman = signature_of(PANEL / "references/blood_newman_neutrophils.h5ad")
    groups = {"CD4": ["T_CD4", "CD4T"], "CD8": ["T_CD8", "CD8T"], "Mono": ["MNP", "Monocyte"]}
    signatures = {
        "All of Newman's types": sd.tl.combine([pbmc, newman], groups=groups),
        "The neutrophils alone": sd.tl.combine(
            [pbmc, newman["Neutrophil"]], groups={k: v[:1] for k, v in groups.items()}
        ),
    }
    same = {label: [label] for label in truth_of(cohort)}
    rows = {name: score(cohort, estimate(cohort, signature), same) for name, signature in signatures.items()}
    show("Newman's whole blood, with pbmc4k and", pd.DataFrame(rows, index=["RMSE", "r"]).T)


def mouse():
    names = ["mouse/blood", "mouse/blood_mca"]
    rows = {name: score("petitprez2020", estimate("petitprez2020", name)) for name in names}
    show("Mouse blood and spleen", pd.DataFrame(rows, index=["RMSE", "r"]).T)
    bulk, rows = read_bulk(DATA / "data/bulk/tsoucas2019_mouse_organs.csv.gz"), {}
    for organ in ("kidney", "liver", "lung", "small_intestine"):
        signature = sd.datasets.reference(f"mouse/{organ}")
        result = sd.tl.deconvolve(bulk, signature, copy=True)
        is_own = bulk.obs_names.str.lower().str.startswith(organ.replace("_", ""))
        is_ok, rna = sd.get.fit(result)["status"] == "ok", sd.get.fractions(result, quantity="rna")
        parenchyma = rna[signature.obs_names[signature.obs["parenchyma"]]].sum(axis=1)
        rows[organ] = is_ok[is_own].sum(), parenchyma[is_own].min(), is_ok[~is_own].sum()
    columns = ["Of 2 own samples ok", "Least parenchyma", "Of 6 others ok"]
    show("Mouse organs", pd.DataFrame(rows, index=columns).T, 2)


if __name__ == "__main__":
    for part in (organs, retina, blood, fine, combine, neutrophils, mouse):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
