"""The figures of docs/comparing.md: real cohorts with true and shuffled labels, and simulated studies.

python -m benchmarks.comparisons [findings] [shuffled] [repeats] [slides] [composition]
"""

import json
import runpy
import sys
from functools import cache
from itertools import combinations

import anndata
import numpy as np
import pandas as pd

import scdeconv as sd
from benchmarks.cases import DATA, PANEL, read_bulk, show, signature_of

TYPICAL = pd.Series({"Mono": 0.2, "CD4": 0.35, "B": 0.1, "CD8": 0.15, "NK": 0.1})
# Each reference's labels of those five types.
REFERENCES = {
    "Kang": (
        "data/references/pbmc_kang_12k_1287genes.h5ad",
        [["CD14+ Monocytes"], ["CD4 T cells"], ["B cells"], ["CD8 T cells"], ["NK cells"]],
    ),
    "pbmc3k": (
        "panel/references/pbmc3k.h5ad",
        [["CD14+ Mono"], ["Naive CD4 T", "Memory CD4 T"], ["B"], ["CD8 T"], ["NK"]],
    ),
    "Hao": (
        "panel/references/pbmc_hao_small.h5ad",
        [["Monocytes"], ["T cells CD4 conv"], ["B cells"], ["T cells CD8"], ["NK cells"]],
    ),
}


@cache
def reference(name):
    """Return the types' mean counts of the 4,000 most expressed genes, and the signature."""
    path, labels = REFERENCES[name]
    cells = anndata.read_h5ad(DATA / path)
    names = {label: name for name, own in zip(TYPICAL.index, labels, strict=True) for label in own}
    cells = cells[cells.obs["cell_type"].isin(names)].copy()
    cells.obs["cell_type"] = cells.obs["cell_type"].astype(str).map(names)
    means = cells.to_df().groupby(cells.obs["cell_type"]).mean().loc[TYPICAL.index]
    return means[means.sum().nlargest(4000).index], sd.tl.build_signature(cells)


def sample_sheet(rng, n_donors, n_visits):
    donor = np.repeat(np.arange(n_donors), n_visits)
    columns = {"donor": donor, "arm": np.where(donor < n_donors // 2, "a", "b")}
    columns |= {"visit": np.tile(np.arange(n_visits), n_donors), "age": rng.normal(50, 12, n_donors)[donor]}
    return pd.DataFrame(columns, index=[f"s{k}" for k in range(len(donor))])


def draw_amounts(rng, sheet, between=0.4, within=0.2, trend=0.0):
    """Draw cells of each type, with a level and a trend for each donor and noise for each visit."""
    level, slope = rng.normal(size=(2, sheet["donor"].max() + 1, len(TYPICAL)))[:, sheet["donor"]]
    logs = between * level + trend * slope * sheet[["visit"]].to_numpy() + rng.normal(0, within, level.shape)
    return TYPICAL.to_numpy() * np.exp(logs)


def mix(rng, sheet, amounts, profiles, noise=1.0, raised=()):
    """Count 5 million molecules a sample.

    Each gene has a factor for the platform (SD 0.5), for each donor and type (0.2) and for each sample (0.1).
    """
    donors = rng.standard_normal((sheet["donor"].max() + 1, *profiles.shape), dtype=np.float32)
    parts = amounts[:, :, None] * profiles.to_numpy() * np.exp(0.2 * noise * donors)[sheet["donor"]]
    parts[np.ix_(sheet["arm"] == "b", [0], profiles.columns.isin(raised))] *= 4
    means = parts.sum(axis=1) * rng.lognormal(0, 0.5, profiles.shape[1])
    means *= rng.lognormal(0, 0.1 * noise, means.shape)
    counts = rng.poisson(5e6 * means / means.sum(axis=1, keepdims=True)).astype(np.float32)
    return anndata.AnnData(counts, obs=sheet, var=pd.DataFrame(index=profiles.columns))


def composition_study(seed, n_donors, n_visits, missing=0.0, trend=0.0, doubled=None):
    rng, (profiles, signature) = np.random.default_rng(seed), reference("Kang")
    sheet = sample_sheet(rng, n_donors, n_visits)
    sheet = sheet[(rng.random(len(sheet)) >= missing) | (sheet["visit"] == 0)]
    amounts = draw_amounts(rng, sheet, trend=trend)
    amounts[np.ix_(sheet["arm"] == "b", TYPICAL.index == doubled)] *= 2
    bulk = mix(rng, sheet, amounts, profiles)
    sd.tl.deconvolve(bulk, signature, unit="umi")
    return bulk


def composition(n_studies=100):
    """Count the p-values under 0.05 where nothing differs, and how often a doubled type is found."""
    designs = {
        "20 donors x 4 visits": {"n_donors": 20, "n_visits": 4},
        "The same, 30% of later visits missing, own trends": {
            "n_donors": 20,
            "n_visits": 4,
            "missing": 0.3,
            "trend": 0.15,
        },
        "8 donors x 4 visits": {"n_donors": 8, "n_visits": 4},
        "12 donors x 2 visits": {"n_donors": 12, "n_visits": 2},
    }
    rows = {}
    for name, design in designs.items():
        results = []
        for seed in range(n_studies):
            bulk = composition_study(seed, **design)
            table = sd.tl.compare(bulk, formula="~ arm * visit + age")
            own = (table["p_value"] < 0.05).groupby(table["term"], sort=False).mean()
            for label, donor_key in ("any hit", "auto"), ("any hit, donors ignored", None):
                own[label] = float((sd.tl.compare(bulk, "arm", donor_key=donor_key)["fdr"] < 0.05).any())
            results.append(own)
        rows[name] = 100 * pd.DataFrame(results).mean()
    show("Null p-values under 0.05, %", pd.DataFrame(rows).T, 1)

    rows = {}
    for doubled in "Mono", "CD4", "NK":
        tables = [
            sd.tl.compare(composition_study(seed, 40, 4, doubled=doubled), "arm") for seed in range(n_studies // 4)
        ]
        table = pd.concat(tables)
        own, hit = table["cell_type"] == doubled, table["fdr"] < 0.05
        rows[doubled] = {"found, %": 100 * hit[own].mean(), "other types, %": 100 * hit[~own].mean()}
        rows[doubled]["log2 fold change"] = table["log2_fold_change"][own].mean()
    show("A doubled type", pd.DataFrame(rows).T, 2)


@cache
def tumour_cohorts():
    """Return the TCGA cohorts, deconvolved and without their genes."""
    cohorts = runpy.run_path(str(PANEL / "tumours/score.py"))["cohorts"]()
    return {
        name: sd.tl.deconvolve(bulk, "human/tumour", malignant=True, copy=True)[:, :0].copy()
        for name, bulk in cohorts.items()
    }


def tumours_of(name):
    bulk = tumour_cohorts()[name]
    return bulk[bulk.obs["sample_type"] == "tumour"].copy()


def findings():
    """Test what other measurements have shown of these cohorts."""
    rows = {}
    for name, bulk in tumour_cohorts().items():
        labels = sd.get.fractions(bulk).columns
        is_other = labels.str.contains("(?i)malignant|fibroblast|endothelial|vascular|epithelial")
        groups = {"Leukocytes": list(labels[~is_other])}
        tests = {
            "Leukocytes, by methylation": (tumours_of(name), "leukocytes", "Leukocytes"),
            "Malignant cells, by DNA": (tumours_of(name), "purity", "malignant"),
            "Malignant cells, tumour against normal": (bulk, "sample_type", "malignant"),
        }
        for title, (samples, column, label) in tests.items():
            if samples.obs[column].nunique() > 1:
                row = sd.tl.compare(samples, column, groups=groups).set_index("cell_type").loc[label]
                rows[title, name] = row[["log2_fold_change", "fdr", "share_change", "share_p_value"]].astype(float)
    show("Known differences", pd.DataFrame(rows).T.sort_index(), 4)

    joined = anndata.concat([tumours_of(name) for name in tumour_cohorts() if name != "brca_4k"], label="cancer")
    table = sd.tl.survival(joined, "days", "died", covariates=["cancer", "age"])
    show("Survival in all cohorts", table.set_index("cell_type").select_dtypes("number"), 3)


def _rates(tables):
    p_values = pd.concat(tables)["p_value"].dropna()
    any_hit = np.mean([(table["fdr"] < 0.05).any() for table in tables])
    return {"p under 0.05, %": 100 * (p_values < 0.05).mean(), "any hit, %": 100 * any_hit}


def shuffled(n_studies=100):
    """Give the tumours random arms, and one another's outcomes."""
    rng, rows = np.random.default_rng(0), {}
    for name in tumour_cohorts():
        bulk, arms, outcomes = tumours_of(name), [], []
        known = bulk.obs[["days", "died"]].to_numpy()
        for _ in range(n_studies):
            bulk.obs["arm"] = rng.permutation(np.arange(bulk.n_obs) % 2)
            bulk.obs[["days", "died"]] = rng.permutation(known)
            arms.append(sd.tl.compare(bulk, "arm"))
            if bulk.obs["died"].sum() >= 5:
                outcomes.append(sd.tl.survival(bulk, "days", "died"))
        rows["compare", name] = _rates(arms)
        if outcomes:
            rows["survival", name] = _rates(outcomes) | {"events": bulk.obs["died"].sum()}
    show("Shuffled labels", pd.DataFrame(rows).T.sort_index(), 1)


def repeats(n_studies=100):
    """Give random arms to real people who each gave three samples of blood. Their column's name is no hint."""
    rng, bulk = np.random.default_rng(0), read_bulk(PANEL / "fine/bulk/cmipb2020.csv.gz").copy()
    sd.tl.deconvolve(bulk, "human/blood")
    bulk.obs["code"] = [name.partition("_")[0] for name in bulk.obs_names]
    person, tables = pd.factorize(bulk.obs["code"])[0], {"auto": [], None: []}
    for _ in range(n_studies):
        bulk.obs["arm"] = rng.permutation(np.arange(person.max() + 1) % 2)[person]
        for donor_key, own in tables.items():
            own.append(sd.tl.compare(bulk, "arm", donor_key=donor_key))
    show("Repeated samples", pd.DataFrame({f"donor_key={key}": _rates(own) for key, own in tables.items()}).T, 1)


def slides():
    """Cut real sections into eight strips, fit each as a slide, and try all 35 ways to make two arms of four."""
    folder, rows = PANEL / "spots", {}
    cases = [json.loads((folder / name).read_text()) for name in ("cases.json", "cases_without_truth.json")]
    for name, case in (cases[0] | cases[1]).items():
        spots, tables = read_bulk(folder / case["bulk"]).copy(), []
        positions = pd.read_csv(folder / case["coords"], index_col=0).rename(index=str).loc[spots.obs_names]
        for axis in 0, 1:
            strip = pd.qcut(positions.iloc[:, axis].rank(method="first"), 8, labels=False).to_numpy()
            spots.obs["library_id"] = strip.astype(str)
            sd.tl.deconvolve_spots(spots, signature_of(folder / case["reference"]))
            for chosen in combinations(range(1, 8), 4):
                spots.obs["arm"] = np.isin(strip, chosen)
                tables.append(sd.tl.compare(spots, "arm"))
        rows[name] = _rates(tables)
    show("Four slides an arm", pd.DataFrame(rows).assign(Mean=lambda table: table.mean(axis=1)).T, 1)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (findings, shuffled, repeats, slides, composition)}
    for name in sys.argv[1:] or parts:
        parts[name]()
