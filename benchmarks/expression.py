"""The figures of docs/expression.md: real cohorts with true and shuffled labels, and mixtures with a known truth.

python -m benchmarks.expression [findings] [shuffled] [depth] [slides] [simulations] [leak] [layers] [speed]
"""

import json
import runpy
import sys
import time
import tracemalloc
from functools import cache
from itertools import combinations

import anndata
import numpy as np
import pandas as pd
from scipy import stats

import scdeconv as sd
from benchmarks.cases import PANEL, read_bulk, read_cells, show, signature_of
from benchmarks.comparisons import TYPICAL, draw_amounts, mix, reference, sample_sheet

BREAST = PANEL / "solid/references/breast_wu_means.h5ad"
PAM50 = (
    "ACTR3B ANLN BAG1 BCL2 BIRC5 BLVRA CCNB1 CCNE1 CDC20 CDC6 CDH3 CENPF CEP55 CXXC5 EGFR ERBB2 ESR1 EXO1 FGFR4 FOXA1 "
    "FOXC1 GPR160 GRB7 KIF2C KRT14 KRT17 KRT5 MAPT MDM2 MELK MIA MKI67 MLPH MMP11 MYBL2 MYC NAT1 NDC80 NUF2 ORC6 PGR "
    "PHGDH PTTG1 RRM2 SFRP1 SLC39A6 TMEM45B TYMS UBE2C UBE2T"
)
EXPRESSION_STUDIES = {
    "Kang": {"profiles": "Kang"},
    "Kang, the 40 most abundant": {"profiles": "Kang", "abundant": True},
    "Kang, 20 donors x 3 visits a group": {"profiles": "Kang", "visits": 3},
    "Kang, twice the noise": {"profiles": "Kang", "noise": 2},
    "Kang, 4 hidden factors": {"profiles": "Kang", "factors": 4},
    "pbmc3k, Hao's signature": {"profiles": "pbmc3k", "signature": "Hao"},
    "Hao, pbmc3k's signature, little noise": {"profiles": "Hao", "signature": "pbmc3k", "noise": 0.25, "spread": 0.8},
    "pbmc3k, measured with 30% error": {"profiles": "pbmc3k", "measured": 0.3, "noise": 0.5},
}


@cache
def cohorts():
    return runpy.run_path(str(PANEL / "tumours/score.py"))["cohorts"]()


@cache
def tumours(name, signature="human/tumour"):
    """Return a cohort's deconvolved tumours, and the label of their malignant cells."""
    bulk = cohorts()[name]
    bulk = bulk[bulk.obs["sample_type"] == "tumour"].copy()
    if signature == "Wu":
        sd.tl.deconvolve(bulk, signature_of(BREAST), malignant="Cancer Epithelial")
    else:
        sd.tl.deconvolve(bulk, signature, malignant=True if signature == "human/tumour" else None)
    return bulk, bulk.uns["fractions"]["malignant"][0]


def per_million(rows):
    return 1e6 * rows / rows.sum(axis=-1, keepdims=True)


def n_changed(table):
    return table.loc[table["bulk_fdr"] < 0.05, "gene"].nunique()


def findings():
    """Look for what is known: the genes that part subtypes, the sexes' genes, and those that type breast tumours."""
    rows = {}
    subtypes = [("brca", name, "Basal", "LumA|LumB") for name in ("Wu", "human/breast_cancer", "human/tumour")]
    for name, signature, group, other in [*subtypes, ("ucs", "human/tumour", r"UCS\.2", r"UCS\.1")]:
        bulk, malignant = tumours(name, signature)
        layers = sd.tl.cell_type_expression(bulk, per_million=True)
        bulk = bulk[bulk.obs["subtype"].str.contains(f"{group}|{other}", na=False)].copy()
        bulk.obs["kind"] = kind = bulk.obs["subtype"].str.contains(group).to_numpy(dtype=bool)
        logs = np.log2(1 + per_million(bulk.to_df().to_numpy()))
        genes, logs = bulk.var_names[logs.mean(axis=0) > 1], logs[:, logs.mean(axis=0) > 1]
        welch = stats.ttest_ind(logs[kind], logs[~kind], equal_var=False)
        top = np.argsort(-np.abs(welch.statistic))[:100]
        table = sd.tl.compare_expression(bulk, "kind")
        own = table[table["cell_type"] == malignant].set_index("gene").loc[genes[top]]
        rows[name, signature] = {
            "Welch": (stats.false_discovery_control(welch.pvalue) < 0.05).sum(),
            "bulk_fdr": n_changed(table),
            "malignant, of 100": ((own["fdr"] < 0.05) & (own["log2_fold_change"] * welch.statistic[top] > 0)).sum(),
            "PAM50 given": layers.varm["supported"][malignant].reindex(PAM50.split()).sum(),
        }
    show("Subtypes", pd.DataFrame(rows).T, 0)

    rows = {}
    for name, signature in ("luad", "human/lung_cancer"), ("luad", "human/tumour"), ("gbm", "human/tumour"):
        table = sd.tl.compare_expression(tumours(name, signature)[0], "sex")
        for gene in "XIST", "RPS4Y1":
            own = table[table["gene"] == gene]
            rows[name, signature, gene] = {"bulk_fdr": own["bulk_fdr"].min(), "types": (own["fdr"] < 0.05).sum()}
    show("Sexes", pd.DataFrame(rows).T, 4)


def rates(tables):
    found = np.array([[(table["fdr"] < 0.05).any(), n_changed(table) > 0] for table in tables])
    return dict(zip(["any hit, %", "any by bulk_fdr, %"], 100 * found.mean(axis=0), strict=True))


def with_arms(bulk, arms):
    bulk.obs["arm"] = arms
    return sd.tl.compare_expression(bulk, "arm")


def shuffled(n_studies=40):
    """Give real samples random arms, of a half and of a quarter in turn."""
    rng, blood = np.random.default_rng(0), read_bulk(PANEL / "fine/bulk/sdy420.csv.gz").copy()
    sd.tl.deconvolve(blood, "human/blood", scale="log2")
    studies = {"brca": tumours("brca", "Wu")[0], "luad": tumours("luad", "human/lung_cancer")[0]}
    rows = {}
    for name, bulk in (studies | {"gbm": tumours("gbm")[0], "kirp": tumours("kirp")[0], "sdy420": blood}).items():
        arms = (rng.permutation(bulk.n_obs) % (2 + 2 * (k % 2)) == 0 for k in range(n_studies))
        rows[name] = rates(with_arms(bulk, each) for each in arms)
    show("Shuffled labels", pd.DataFrame(rows).T, 1)


def depth(n_studies=10):
    """Thin a random half of a cohort to 300,000 reads, and test that half against the other."""

    def study(name, rng):
        counts, is_thin = cohorts()[name].X.astype(int), rng.permutation(cohorts()[name].n_obs) % 2 == 0
        counts[is_thin] = rng.binomial(counts[is_thin], 3e5 / counts[is_thin].sum(axis=1, keepdims=True))
        bulk = anndata.AnnData(counts.astype(np.float32), var=cohorts()[name].var)
        return with_arms(sd.tl.deconvolve(bulk, "human/tumour", malignant=True, copy=True), is_thin)

    rng = np.random.default_rng(0)
    rows = {name: rates(study(name, rng) for _ in range(n_studies)) for name in ("brca", "gbm")}
    show("Half at 300,000 reads", pd.DataFrame(rows).T, 1)


def slides():
    """Cut real sections into eight strips, fit each as a slide, and try all 35 ways to make two arms of four."""
    folder, rows = PANEL / "spots", {}
    cases = [json.loads((folder / name).read_text()) for name in ("cases.json", "cases_without_truth.json")]
    for name, case in (cases[0] | cases[1]).items():
        spots = read_bulk(folder / case["bulk"]).copy()
        positions = pd.read_csv(folder / case["coords"], index_col=0).rename(index=str).loc[spots.obs_names]
        strip = pd.qcut(positions.iloc[:, 0].rank(method="first"), 8, labels=False).to_numpy()
        spots.obs["library_id"] = strip.astype(str)
        sd.tl.deconvolve_spots(spots, signature_of(folder / case["reference"]))
        rows[name] = rates(with_arms(spots, np.isin(strip, chosen)) for chosen in combinations(range(1, 8), 4))
    show("Four slides an arm", pd.DataFrame(rows).assign(Mean=lambda table: table.mean(axis=1)).T, 1)


def expression_study(
    seed, *, changed, profiles, signature=None, abundant=False, visits=1, noise=1, spread=0.4, measured=0, factors=0
):
    """Return 60 samples a group, the raised genes and any measured fractions. Unless `changed`, only cells differ."""
    rng, signature, profiles = np.random.default_rng(seed), reference(signature or profiles)[1], reference(profiles)[0]
    sheet = sample_sheet(rng, 120 // visits, visits)
    amounts = draw_amounts(rng, sheet, spread, spread / 2)
    levels = profiles.div(profiles.sum(axis=1), axis=0)
    both = levels.columns[(levels.loc["Mono"] / levels.loc["CD4"]).between(0.5, 2) & (levels.loc["Mono"] > 1e-4)]
    raised = (both[:40] if abundant else rng.choice(both, 40, replace=False)) if changed else []
    if not changed:
        amounts[sheet["arm"] == "b"] *= [2, 1, 0.5, 1, 1]
    bulk = mix(rng, sheet, amounts, profiles, noise, raised)
    if factors:
        hidden = rng.normal(size=(bulk.n_obs, factors)) @ rng.normal(0, 0.1, (factors, bulk.n_vars))
        bulk.X = np.rint(bulk.X * np.exp(hidden))
    if measured:
        amounts *= rng.lognormal(0, measured, amounts.shape)
        return bulk, raised, pd.DataFrame(amounts / amounts.sum(axis=1, keepdims=True), sheet.index, TYPICAL.index)
    sd.tl.deconvolve(bulk, signature, unit="umi")
    return bulk, raised, None


def plain_interaction(bulk, fractions):
    """Least squares on the shares and their products with the group."""
    shares = sd.get.fractions(bulk, quantity="rna") if fractions is None else fractions
    design = np.hstack([shares, shares.mul(bulk.obs["arm"] == "b", axis=0)])
    effects, squares, rank, _ = np.linalg.lstsq(design, bulk.X / bulk.X.sum(axis=1, keepdims=True, dtype=float))
    df = len(design) - rank
    t = (effects / np.sqrt(np.outer(np.diag(np.linalg.inv(design.T @ design)), squares / df)))[
        shares.shape[1] :
    ].ravel()
    table = pd.MultiIndex.from_product([shares.columns, bulk.var_names], names=["cell_type", "gene"]).to_frame(False)
    return table.assign(log2_fold_change=t, fdr=stats.false_discovery_control(2 * stats.t.sf(np.abs(t), df)))


def simulations(n_studies=10, n_null=40):
    """Count the raised genes that are found, the rises elsewhere, and the null studies with any hit."""
    methods = {"": lambda bulk, fractions: sd.tl.compare_expression(bulk, "arm", fractions=fractions)}
    methods["plain: "] = plain_interaction
    rows = {}
    for name, options in EXPRESSION_STUDIES.items():
        counts = {method: np.zeros(3) for method in methods}
        for seed in range(n_studies + n_null):
            bulk, raised, fractions = expression_study(seed, changed=seed < n_studies, **options)
            for method, test in methods.items():
                hits = test(bulk, fractions).query("fdr < 0.05")
                rises = hits[hits["log2_fold_change"] > 0]
                right = ((rises["cell_type"] == "Mono") & rises["gene"].isin(raised)).sum()
                counts[method] += [right, len(rises), 0] if len(raised) else [0, 0, len(hits) > 0]
        rows[name] = {}
        for method, (right, rises, false) in counts.items():
            rows[name][f"{method}found"] = right / n_studies
            rows[name][f"{method}elsewhere, %"] = 100 * (1 - right / rises)
            rows[name][f"{method}null hit, %"] = 100 * false / n_null
    show("Expression", pd.DataFrame(rows).T, 1)


def leak(n_studies=10):
    """Count the genes raised in monocytes that a t-test finds in the CD4 T layer."""
    rows = []
    for seed in range(n_studies):
        bulk, raised, _ = expression_study(seed, changed=True, profiles="Kang")
        rows.append({})
        for per_million in True, False:
            layer = sd.tl.cell_type_expression(bulk, per_million=per_million)[:, raised].layers["CD4"]
            test = stats.ttest_ind(layer[bulk.obs["arm"] == "a"], layer[bulk.obs["arm"] == "b"])
            rows[-1][f"per_million={per_million}"] = (test.pvalue < 0.05).sum()
    show("Raised genes that are significant in CD4 T cells", pd.DataFrame(rows).mean().to_frame("of 40"), 1)


def mixed_tumours(states, malignant, rng, n_samples=80):
    """Mix tumours from the half of the malignant states that the signature lacks. Return them, it and the truth."""
    labels, profiles = states.obs["cell_type"].to_numpy(dtype=str), per_million(states.to_df().to_numpy(float))
    genes, types = profiles.max(axis=0) > 20, list(dict.fromkeys(labels))
    unseen = rng.permutation(np.flatnonzero(labels == malignant))[: (labels == malignant).sum() // 2]
    platform, truth = rng.lognormal(0, 0.5, genes.sum()), []
    for label in types:
        own = profiles[unseen if label == malignant else labels == label][:, genes]
        mixed = rng.dirichlet(np.full(len(own), 0.1 if label == malignant else 2), n_samples) @ own
        truth.append(per_million(mixed * platform * rng.lognormal(0, 0.25, mixed.shape)))
    shares = rng.dirichlet([5 if label == malignant else 5 / (len(types) - 1) for label in types], n_samples)
    counts = rng.poisson(20 * np.einsum("sk,ksg->sg", shares, truth) * rng.lognormal(0, 0.1, truth[0].shape))
    signature = sd.tl.build_signature(states[np.setdiff1d(np.arange(len(labels)), unseen)].copy())
    bulk = anndata.AnnData(counts / 20, var=states.var[genes][[]])
    sd.tl.deconvolve(bulk, signature, malignant=malignant, unit="tpm")
    return bulk, dict(zip(types, truth, strict=True))


def mixed_blood(rng, n_samples=40):
    """Mix cells that were sorted from real people. Return the samples and the truth."""
    folder, names = PANEL / "more_blood", {"Mono": "Monocyte", "Neutrophil": "Neutrophil", "B": "B cell"}
    names |= {"CD4": "CD4 T cell", "CD8": "CD8 T cell", "NK": "NK cell"}
    cells = read_bulk(folder / "bulk/linsley2014_sorted.csv.gz").to_df()
    kinds, truth = pd.read_csv(folder / "truth/linsley2014_sorted.csv", index_col=0).idxmax(axis=1), {}
    for kind, label in names.items():
        own = per_million(cells.loc[kinds.index[kinds == kind]].to_numpy(float))
        truth[label] = own[rng.permutation(n_samples) % len(own)]
    means = np.einsum("sk,ksg->sg", rng.dirichlet([4] * len(names), n_samples), list(truth.values()))
    counts = rng.poisson(20 * means * rng.lognormal(0, 0.05, means.shape))
    bulk = anndata.AnnData(counts / 20, var=pd.DataFrame(index=cells.columns))
    sd.tl.deconvolve(bulk, sd.datasets.reference("human/blood")[list(truth)].copy())
    return bulk, truth


def score_genes(bulk, truth):
    """Return, for each type and gene that it has at 20 per million, the stated and measured r, and that of the bulk."""
    result, tables = sd.tl.cell_type_expression(bulk, per_million=True), {}
    for name, label in result.uns["layers"]["cell_type"].items():
        genes, told = truth[label].mean(axis=0) > 20, result.obsm["supported"][name].to_numpy()
        if told.sum() >= 10:
            want, own, whole = (
                pd.DataFrame(np.log(each[told][:, genes] + 5)) for each in (truth[label], result.layers[name], bulk.X)
            )
            stated = result.varm["reliability"][name].to_numpy()[genes]
            tables[label] = pd.DataFrame({"r": own.corrwith(want), "bulk": whole.corrwith(want), "stated": stated})
    return pd.concat(tables)


def layers():
    """Score each type's expression in each sample against the truth."""
    rng, studies = np.random.default_rng(1), {"Breast": (read_cells(BREAST), "Cancer Epithelial")}
    studies["Melanoma"] = read_cells(BREAST.with_name("melanoma_tirosh_means.h5ad")), "Melanoma cells"
    lung = sd.datasets.reference("human/lung_cancer")
    obs = lung.uns["states"][["cell_type", "state"]].rename(columns={"state": "cell_state"}).astype(str)
    studies["Lung"] = anndata.AnnData(per_million(lung.varm["states"].T), obs, lung.var[[]]), "Malignant cell"
    scores = {name: score_genes(*mixed_tumours(*study, rng)) for name, study in studies.items()}
    rows = {}
    for name, table in (scores | {"Sorted blood": score_genes(*mixed_blood(rng))}).items():
        is_malignant = table.index.get_level_values(0) == studies.get(name, [""])[-1]
        for kind, genes in table.groupby(np.where(is_malignant, "malignant", "others")):
            given = genes.dropna()
            by_decile = given.groupby(pd.qcut(given["stated"], 10), observed=True).mean()
            rows[name, kind] = {"genes": len(given), "of expressed": len(given) / len(genes), **given.median()}
            rows[name, kind]["worst type"] = given["r"].groupby(level=0).median().min()
            rows[name, kind]["worst decile"] = (by_decile["stated"] - by_decile["r"]).abs().max()
    show("Expression in each sample", pd.DataFrame(rows).T, 2)


def proportional_split(values, profiles, n_steps=100):
    """Share out each gene in proportion to a Poisson fit of the profiles."""
    weights = np.full((len(values), len(profiles)), 1 / len(profiles))
    for _ in range(n_steps):
        weights *= (values / (weights @ profiles + 1e-9)) @ profiles.T / 1e6
    ratios = values / (weights @ profiles + 1e-9)
    for own, profile in zip(weights.T, profiles, strict=True):
        per_million(ratios * np.outer(own, profile))


def speed(n_samples=1000, n_genes=20_000, n_types=10):
    """Time both functions, against the proportional split and against least squares on the same design."""
    rng, genes = np.random.default_rng(0), [f"GENE{k}" for k in range(n_genes)]
    sheet, shares = sample_sheet(rng, n_samples, 1), rng.dirichlet([4] * n_types, n_samples)
    profiles = per_million(rng.lognormal(4, 1.5, n_genes) * rng.lognormal(0, 1, (n_types, n_genes)))
    values = rng.poisson(20 * shares @ profiles * rng.lognormal(0, 0.2, (n_samples, n_genes))).astype(float)
    bulk = anndata.AnnData(values.astype(np.float32), obs=sheet, var=pd.DataFrame(index=genes))
    sd.tl.deconvolve(bulk, pd.DataFrame(profiles.T, genes).add_prefix("type "), unit="umi")
    design = np.hstack([shares, shares * (sheet[["arm"]] == "b").to_numpy()])

    tracemalloc.start()  # this first call also compiles
    result = sd.tl.cell_type_expression(bulk, per_million=True)
    peak, size = tracemalloc.get_traced_memory()[1], result.X.nbytes + n_types * result.layers["type 0"].nbytes
    tracemalloc.stop()
    del result
    print(f"cell_type_expression peaks at {peak / size:.2f} times the {size / 1e9:.2f} GB that it returns")
    calls = {
        "cell_type_expression": lambda: sd.tl.cell_type_expression(bulk, per_million=True),
        "proportional split": lambda: proportional_split(values, profiles),
        "compare_expression": lambda: sd.tl.compare_expression(bulk, "arm"),
        "lstsq": lambda: np.linalg.lstsq(design, values),
    }
    rows = {}
    for name, call in calls.items():
        start = time.perf_counter(), time.process_time()
        call()
        rows[name] = {"wall": time.perf_counter() - start[0], "CPU": time.process_time() - start[1]}
    show("Seconds", pd.DataFrame(rows).T, 2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (findings, shuffled, depth, slides, simulations, leak, layers, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
