"""Score and time `deconvolve_spots`.

python -m benchmarks.spots panel [FOLDER]   # imaged tissue beside other tools; FOLDER gets one CASE.csv a case
python -m benchmarks.spots studies          # spots of one study's cells, fitted with another's, beside plain EM
python -m benchmarks.spots ablation         # what each part of the model is worth
python -m benchmarks.spots shallow          # imaged tissue thinned to few counts, with and without positions
python -m benchmarks.spots few_cells [rctd] # max_types=2, and beside RCTD's doublet mode if rctd-py is installed
python -m benchmarks.spots references       # slides against right and wrong references
python -m benchmarks.spots tumours          # purity on a real section, and on spots of real cells
python -m benchmarks.spots speed            # 500 and 10,000 spots beside FlashDeconv, which must be installed
python -m benchmarks.spots bins             # the same for 700,000 bins, with the memory taken
"""

import json
import math
import os
import sys
import tempfile
import time
import tracemalloc
from functools import cache, partial
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import scdeconv as sd
from benchmarks.cases import DATA, SCORER, read_cells, show
from scdeconv._model.spots_parameters import SpotParameters

SPOTS = DATA / "panel" / "spots"
CASES = json.loads((SPOTS / "cases.json").read_text())
(TUMOUR,) = json.loads((SPOTS / "cases_without_truth.json").read_text()).values()

# For each tissue, its common types, and each study's labels for them as a pattern.
TYPES = {
    "human blood": ["B", "T", "NK", "Monocyte"],
    "mouse leukocytes": ["B", "T", "NK", "Neutrophil"],
    "pancreas": ["Stellate", "Endothelial", "Alpha", "Beta", "Delta", "Gamma", "Ductal", "Acinar"],
}
_SAME_IN_PANCREAS = [f"{name.lower()}( cell)?" for name in TYPES["pancreas"][2:]]
STUDIES = {
    "human blood": {
        "panel/references/pbmc3k": ["B", ".* T", "NK", ".* Mono"],
        "panel/more_blood/references/pbmc4k": ["B", "T_.*", "NK", "MNP"],
        "panel/more_blood/references/pbmc_hao_allgenes": ["B cells", "T.*", "NK cells", "Monocytes"],
        "panel/references/blood_newman_neutrophils": ["B", "CD.T", "NK", "Monocyte"],
        "panel/references/pbmc_kang_8donors": ["B cells", ".* T cells", "NK cells", ".* Monocytes"],
        "panel/references/pbmc_zheng_facs": [".* B", "CD[48].*", ".* NK", ".* Monocyte"],
    },
    "mouse leukocytes": {
        "panel/references/mouse_lung_zilionis": ["B cells", "T cells", "NK cells", "Neutrophils"],
        "panel/references/mouse_tabulamuris_leukocytes": ["B cell", "T cell", "NK cell", "Granulocyte"],
    },
    "pancreas": {
        "panel/solid/references/pancreas_baron_donor1": [".*stellate", "endothelial", *_SAME_IN_PANCREAS],
        "data/references/pancreas_segerstolpe": ["PSC cell", "endothelial cell", *_SAME_IN_PANCREAS],
    },
}
# Spots, cells a spot (a mean, where they vary), and the share of the types that the slide has.
DESIGNS = {
    "300 spots of 6 cells": (300, 6, False, 1.0),
    "1 to 15 cells a spot": (300, 6, True, 1.0),
    "10 spots": (10, 6, False, 1.0),
    "Half of the types": (300, 6, False, 0.5),
}
MOST_COUNTS = 5000


@cache
def signature_of(path):
    return sd.tl.build_signature(read_cells(path))


@cache
def read_slide(path):
    table = pd.read_csv(SPOTS / path, index_col=0).T
    places = pd.read_csv(SPOTS / "coords" / Path(path).stem, index_col=0).loc[table.index, ["x", "y"]]
    obsm = {"spatial": places.to_numpy(dtype=float)}
    return AnnData(sparse.csr_matrix(table, dtype=np.float32), table[[]], table.T[[]], obsm=obsm)


def thinned(slide, depth, rng):
    """Return the slide with each count kept at random, so that its median spot has at most about `depth`."""
    slide = slide.copy()
    kept = min(1, depth / np.median(np.asarray(slide.X.sum(axis=1))))
    slide.X.data[:] = rng.binomial(slide.X.data.astype(int), kept)
    slide.X.eliminate_zeros()
    return slide


def deconvolve(slide, signature, **options):
    return sd.get.fractions(sd.tl.deconvolve_spots(slide, signature, copy=True, **options))


def plain_em(slide, signature, steps=60):
    """Poisson EM on the mean profiles of every shared gene: the baseline."""
    genes = signature.var_names.intersection(slide.var_names)
    counts, profiles = slide[:, genes].X.tocsr(), signature[:, genes].X.astype(np.float32)
    profiles, shares = profiles / profiles.sum(axis=1, keepdims=True), np.ones((slide.n_obs, len(profiles)), np.float32)
    rows, ratios = np.repeat(np.arange(slide.n_obs), np.diff(counts.indptr)), counts.copy()
    for _ in range(steps):
        ratios.data = counts.data / ((shares @ profiles)[rows, counts.indices] + 1e-12)
        shares *= ratios @ profiles.T
    return pd.DataFrame(shares, index=slide.obs_names, columns=signature.obs["cell_type"].astype(str))


def panel_fractions(method=deconvolve):
    return {name: method(read_slide(c["bulk"]), signature_of(SPOTS / c["reference"])) for name, c in CASES.items()}


def panel_scores(method=deconvolve):
    scores = {
        name: SCORER["score"](table, pd.read_csv(SPOTS / CASES[name]["truth"], index_col=0), CASES[name]["groups"])
        for name, table in panel_fractions(method).items()
    }
    return pd.DataFrame(scores, index=["RMSE", "r"]).T


def panel(folder=None):
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(folder or scratch)).mkdir(parents=True, exist_ok=True)
        for name, table in panel_fractions().items():
            table.to_csv(folder / f"{name}.csv")
        scores = SCORER["score_panel"](SPOTS, folder)
    plain = panel_scores(plain_em)
    for metric, title in (("rmse", "RMSE"), ("r", "r")):
        table = scores.pivot(index="case", columns="tool", values=metric).assign(**{"Plain EM": plain[title]})
        table.loc["Mean"] = table.mean()
        show(title, table[table.loc["Mean"].sort_values(ascending=metric == "rmse").index])

    slide = sd.tl.deconvolve_spots(read_slide(TUMOUR["bulk"]), signature_of(SPOTS / TUMOUR["reference"]), copy=True)
    fractions, fit, marker = sd.get.fractions(slide), sd.get.fit(slide), slide[:, "PRSS1"].X.toarray().ravel()
    share = marker / np.asarray(slide.X.sum(axis=1)).ravel()
    figures = {
        "r of acinar cells with PRSS1's share of the counts": np.corrcoef(fractions["Acinar_cells"], share)[0, 1],
        "r with its raw counts": np.corrcoef(fractions["Acinar_cells"], marker)[0, 1],
        "Red cells": fractions["RBCs"].mean(),
        "Spots that converged": fit["converged"].mean(),
        "Poor fits": fit["poor_fit"].mean(),
    }
    show("The tumour section", pd.Series(figures, name="Value").to_frame())


def groups_of(tissue, study):
    labels = pd.Series(read_cells(DATA / f"{study}.h5ad").obs["cell_type"].astype(str).unique())
    patterns = zip(TYPES[tissue], STUDIES[tissue][study], strict=True)
    return {name: labels[labels.str.fullmatch(pattern)].tolist() for name, pattern in patterns}


def mix_cells(cells, groups, n_spots, n_cells, varying, present, rng):
    """Return spots that are sums of real cells, thinned to a slide's depth, and their true numbers of cells."""
    pools = [np.flatnonzero(cells.obs["cell_type"].isin(labels)) for labels in groups.values()]
    kinds = rng.permutation(len(pools))[: round(present * len(pools))]
    abundance = rng.dirichlet(np.full(len(kinds), 4.0)) * 0.7 * len(kinds)
    sizes = np.clip(rng.negative_binomial(5, 5 / (5 + n_cells), n_spots), 1, 15) if varying else [n_cells] * n_spots
    truth = np.zeros((n_spots, len(pools)), dtype=int)
    truth[:, kinds] = rng.multinomial(sizes, rng.dirichlet(abundance, n_spots))
    slide = sum_cells(cells, pools, truth, rng)
    return slide, pd.DataFrame(truth, index=slide.obs_names, columns=list(groups))


def sum_cells(cells, pools, numbers, rng):
    """Return spots with so many cells drawn from each pool."""
    spots = np.concatenate([np.repeat(np.arange(len(numbers)), column) for column in numbers.T])
    members = np.concatenate([rng.choice(pool, column.sum()) for pool, column in zip(pools, numbers.T, strict=True)])
    choice = sparse.csr_matrix((np.ones(len(spots)), (spots, members)), shape=(len(numbers), cells.n_obs))
    return thinned(AnnData(choice @ sparse.csr_matrix(cells.X), var=cells.var[[]]), MOST_COUNTS, rng)


@cache
def study_cases():
    """Every ordered pair of studies of one tissue, in every design. The constants were chosen on 30 of these."""
    rng, cases = np.random.default_rng(1), {}
    for tissue, studies in STUDIES.items():
        for source, reference in permutations(studies, 2):
            for design, settings in DESIGNS.items():
                slide, truth = mix_cells(read_cells(DATA / f"{source}.h5ad"), groups_of(tissue, source), *settings, rng)
                cases[design, tissue, source, reference] = slide, truth
    return cases


def study_errors(method=deconvolve, designs=DESIGNS):
    errors = {}
    for (design, tissue, source, reference), (slide, truth) in study_cases().items():
        if design not in designs:
            continue
        found = method(slide, signature_of(DATA / f"{reference}.h5ad"))
        with np.errstate(invalid="ignore", divide="ignore"):  # an absent type has no correlation
            errors[design, tissue, source, reference] = SCORER["score"](found, truth, groups_of(tissue, reference))[0]
    return pd.Series(errors)


def studies():
    errors = pd.DataFrame({"scdeconv": study_errors(), "Plain EM": study_errors(plain_em)})
    for title, grouped in (("By design", errors.groupby(level=0, sort=False)), ("By tissue", errors.groupby(level=1))):
        table = grouped.mean().assign(Ratio=lambda means: means["scdeconv"] / means["Plain EM"])
        better = (errors["scdeconv"] < errors["Plain EM"]).groupby(grouped.ngroup()).agg(["sum", "size"])
        show(f"{title}, mean RMSE", table.assign(Better=[f"{won} of {n}" for won, n in better.to_numpy()]))

    absent = []
    for (design, tissue, _, reference), (slide, truth) in study_cases().items():
        if DESIGNS[design][-1] < 1:
            groups = groups_of(tissue, reference)
            found = deconvolve(slide, signature_of(DATA / f"{reference}.h5ad"))
            absent += [found[groups[name]].sum(axis=1) for name in truth.columns[~truth.any()]]
    absent = pd.concat(absent)
    print(
        f"\nA type that the slide lacks is 0 in {(absent == 0).mean():.0%} of spots, and {absent.mean():.3f} on average"
    )


def ablation():
    changes = {
        "The whole model": {},
        "No gene factors": {"factor_counts": 1e-3},
        "No profiles of the slide's own": {"profile_counts": 0},
        "No prior on a spot's types": {"prior_counts": 0, "sparsity": 0},
        "Every slide taken for another platform": {"half_gap": 0},
        "No ambient RNA": {"ambient": 1e-6},
        "No weight by contrast": {"half_contrast": 1e-9},
        "No weight by abundance": {"half_abundance": np.inf},
        "RNA per cell not learnt": {"size_spots": 0},
    }
    rows = {}
    for name, change in changes.items():
        with patch("scdeconv.tl._deconvolve_spots._choose_parameters", return_value=SpotParameters(**change)):
            across = study_errors(designs=["300 spots of 6 cells"]).mean()
            rows[name] = {"Imaged tissue": panel_scores()["RMSE"].mean(), "Across studies": across}
    show("Mean RMSE", pd.DataFrame(rows).T)


def shallow():
    def method(slide, signature, depth, positions):
        slide, rng = slide[:, slide.var_names.isin(signature.var_names)], np.random.default_rng(0)
        slide = thinned(slide, depth, rng)
        if positions == "shuffled":
            slide.obsm["spatial"] = rng.permutation(slide.obsm["spatial"])
        return deconvolve(slide, signature, spatial_key=None if positions == "none" else "spatial")

    errors = {
        (depth, positions): panel_scores(partial(method, depth=depth, positions=positions))["RMSE"]
        for depth in (20, 50, 150)
        for positions in ("none", "true", "shuffled")
    }
    table = pd.DataFrame(errors).T.rename_axis(["Counts a spot", "Positions"])
    show("RMSE of thinned slides", table.assign(Mean=table.mean(axis=1)))


@cache
def rctd_tables(most_counts=400):
    """Integrate RCTD's likelihood for a coarse grid of its sigma. rctd-py would download 400 MB of such tables."""
    from rctd._likelihood import _ht_pdf_norm, build_x_vals, compute_q_matrix

    means, logs, sigmas = build_x_vals(), np.arange(-20, 20, 0.02), np.r_[20:70:5, 70:201:10]
    densities = np.array([0.02 * _ht_pdf_norm(100 * logs / sigma) * 100 / sigma for sigma in sigmas])
    rates = logs[:, None] + np.log(means)
    each = [densities @ np.exp(k * rates - np.exp(rates) - math.lgamma(k + 1)) for k in range(most_counts + 3)]
    tables = dict(zip(map("Q_{}".format, sigmas), np.log(np.maximum(np.stack(each, axis=1), 1e-300)), strict=True))
    np.testing.assert_allclose(tables["Q_100"][:6], compute_q_matrix(1.0, means, 3), atol=0.01)
    return tables | {"X_vals": means}


def rctd_doublets(slide, cells):
    """Return RCTD's first type where it calls a singlet, and else its weights of two."""
    from rctd import RCTDConfig, Reference, run_rctd

    reference = Reference(cells, cell_min=5, min_UMI=20)
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, RCTD_Q_MATRICES=folder):
        np.savez(Path(folder) / "q_matrices.npz", **rctd_tables())
        found = run_rctd(slide, reference, mode="doublet", config=RCTDConfig(UMI_min=20, K_val=400, compile=False))
    weights = np.where(found.spot_class[:, None] == 1, [1, 0], found.weights_doublet)
    types = np.eye(len(found.cell_type_names))
    table = weights[:, :1] * types[found.first_type] + weights[:, 1:] * types[found.second_type]
    return pd.DataFrame(table, slide.obs_names[found.pixel_mask], found.cell_type_names)


def few_cells(peer=None):
    """Each study is fitted with the next of its tissue. Half of the spots have one cell, and half two.

    RCTD is slow, so with it a slide has 100 spots, and otherwise 300.
    """
    rng, rows = np.random.default_rng(0), {}
    for tissue, names in STUDIES.items():
        for source, reference in zip(names, np.roll(list(names), -1), strict=True):
            cells, groups = read_cells(DATA / f"{source}.h5ad"), groups_of(tissue, source)
            pools = [np.flatnonzero(cells.obs["cell_type"].isin(labels)) for labels in groups.values()]
            numbers = rng.multinomial(np.tile([1, 2], 50 if peer else 150), rng.dirichlet(np.full(len(pools), 4.0)))
            slide, other = thinned(sum_cells(cells, pools, numbers, rng), 1000, rng), DATA / f"{reference}.h5ad"
            methods = {
                "default": deconvolve(slide, signature_of(other)),
                "max_types=2": deconvolve(slide, signature_of(other), max_types=2),
            } | ({"RCTD": rctd_doublets(slide, read_cells(other))} if peer else {})
            for method, found in methods.items():
                summed = np.column_stack(
                    [
                        found.filter(labels).sum(axis=1).reindex(slide.obs_names)
                        for labels in groups_of(tissue, reference).values()
                    ]
                )
                summed = np.nan_to_num(summed) + 1e-9
                errors = summed / summed.sum(axis=1, keepdims=True) - numbers / numbers.sum(axis=1, keepdims=True)
                rows[method, Path(source).name] = {
                    "RMSE": np.sqrt(np.mean(errors**2)),
                    "Mean error": np.abs(errors).mean(),
                }
    table = pd.DataFrame(rows).T.unstack(0)
    table.loc["Mean"] = table.mean()
    show("Spots of one or two cells", table)


def tissue_slide(path, rng):
    """Return 300 spots of six of a study's cells, in which common types are common."""
    cells = read_cells(DATA / f"{path}.h5ad")
    pools = [rows for rows in cells.obs.groupby("cell_type", observed=True).indices.values() if len(rows) >= 5]
    abundance = np.array(list(map(len, pools))) ** 0.7
    return sum_cells(cells, pools, rng.multinomial(6, rng.dirichlet(2 * abundance / abundance.sum(), 300)), rng)


def references():
    rng, own = np.random.default_rng(0), signature_of(SPOTS / TUMOUR["reference"])
    slides = {
        "Pancreatic tumour, real": (read_slide(TUMOUR["bulk"]), "own", "heart retina spleen blood liver brain tumour"),
        "Islets": (
            tissue_slide("panel/solid/references/pancreas_baron_donor1", rng),
            "pancreas",
            "heart retina spleen blood liver",
        ),
        "Brain": (tissue_slide("panel/solid/references/brain_darmanis", rng), "brain", "heart spleen blood pancreas"),
        "Breast tumour": (
            tissue_slide("panel/solid/references/breast_wu_cid4465", rng),
            "breast_cancer",
            "retina blood brain",
        ),
        "Blood": (tissue_slide("panel/references/pbmc3k", rng), "blood", "retina brain"),
    }
    runs = {
        (name, "own", True): (read_slide(c["bulk"]), signature_of(SPOTS / c["reference"])) for name, c in CASES.items()
    }
    for name, (slide, right, wrong) in slides.items():
        for organ in (right, *wrong.split()):
            runs[name, organ, organ == right] = slide, own if organ == "own" else f"human/{organ}"
    rows = {}
    for key, (slide, signature) in runs.items():
        slide = sd.tl.deconvolve_spots(slide, signature, copy=True)
        fit, summary = sd.get.fit(slide), slide.uns["fractions"]["slides"].iloc[0]
        ok = (fit["status"] == "ok")[fit["n_counts"] >= SpotParameters().fewest_counts].mean()
        rows[key] = {"ok": ok, **summary[["foreign_genes", "factor_sd", "background", "explained_variation"]]}
    show("Spots with enough counts that are ok", pd.DataFrame(rows).T.rename_axis(["Slide", "Reference", "Right"]))


def tumours():
    def purity(slide, reference):
        slide = sd.tl.deconvolve_spots(slide, reference, malignant=True, copy=True)
        return sd.get.fit(slide)["purity"], slide.uns["fractions"]["slides"]["aneuploidy"].iloc[0]

    section = read_slide(TUMOUR["bulk"])
    own = deconvolve(section, signature_of(SPOTS / TUMOUR["reference"]), malignant=False)  # without copy number
    cancer = own.filter(like="Cancer").sum(axis=1)
    rows = {}
    for reference in ("human/tumour", "human/pancreas", "human/lung_cancer"):
        found, aneuploidy = purity(section, reference)
        means = {"Cancer spots": found[cancer > 0.5].mean(), "Other spots": found[cancer <= 0.5].mean()}
        rows[reference] = means | {"r": found.corr(cancer), "Aneuploidy": aneuploidy}
    show("Purity of the pancreatic section, against the study's own cells", pd.DataFrame(rows).T)

    rng, rows = np.random.default_rng(1), {}
    for study in ("breast_wu_cid4465", "pdac_moncada"):
        cells = read_cells(DATA / f"panel/solid/references/{study}.h5ad")
        pools = cells.obs.groupby("cell_type", observed=True).indices
        tumour = np.concatenate([pools.pop(label) for label in list(pools) if "Cancer" in label])
        abundance = np.sqrt(list(map(len, pools.values())))
        for design, shape in {"None": (1e-9, 1), "Little": (0.3, 2), "Mixed": (0.7, 0.7), "Much": (6, 2)}.items():
            malignant = rng.binomial(8, rng.beta(*shape, 300))
            others = rng.multinomial(8 - malignant, rng.dirichlet(3 * abundance / abundance.sum(), 300))
            slide = sum_cells(cells, [tumour, *pools.values()], np.column_stack([malignant, others]), rng)
            found, aneuploidy = purity(slide, "human/tumour")
            error = np.sqrt(np.mean((found - malignant / 8) ** 2))
            rows[study, design] = {
                "True": malignant.mean() / 8,
                "Found": found.mean(),
                "RMSE": error,
                "Aneuploidy": aneuploidy,
            }
    show("Spots of eight real cells, with human/tumour", pd.DataFrame(rows).T)


def large_slide(cells, n_spots, depth, rng):
    """Return a grid of spots of three real cells each, thinned to about `depth` counts."""
    counts, parts = sparse.csr_matrix(cells.X, dtype=np.float32), []
    for size in np.diff([*range(0, n_spots, 5000), n_spots]):
        part = sum(counts[rng.integers(cells.n_obs, size=size)] for _ in range(3))
        part.data[:] = rng.binomial(part.data.astype(int), min(1, depth * size / part.sum()))
        part.eliminate_zeros()
        parts.append(part.copy())
    grid = np.column_stack(np.divmod(np.arange(n_spots), int(n_spots**0.5))).astype(float)
    return AnnData(sparse.vstack(parts, format="csr"), var=cells.var[[]], obsm={"spatial": grid})


def timed_slide(n_spots, depth):
    """Return a slide of islet cells, and their signature. A large one repeats 20,000 spots, in a random order."""
    path, rng = DATA / "panel/solid/references/pancreas_baron_donor1.h5ad", np.random.default_rng(0)
    signature = signature_of(path)
    distinct = large_slide(read_cells(path)[:, signature.var_names], min(n_spots, 20_000), depth, rng)
    grid = np.column_stack(np.divmod(np.arange(n_spots), int(n_spots**0.5))).astype(float)
    counts = distinct.X[rng.permutation(n_spots) % distinct.n_obs]
    return AnnData(counts, var=distinct.var, obsm={"spatial": grid}), signature


def race(sizes, depth, repeats):
    from flashdeconv import FlashDeconv

    def seconds(call, *arguments):
        start = time.perf_counter()
        call(*arguments)
        return time.perf_counter() - start

    rows = {}
    for n_spots in (200, *sizes):  # the first loads the kernels
        slide, signature = timed_slide(n_spots, depth)
        calls = {
            "scdeconv, s": (sd.tl.deconvolve_spots, slide, signature),
            "FlashDeconv, s": (FlashDeconv().fit, slide.X, signature.X, slide.obsm["spatial"]),
        }
        rows[f"{n_spots:,}"] = {name: min(seconds(*call) for _ in range(repeats)) for name, call in calls.items()}
    table = pd.DataFrame(rows).T.rename_axis("Spots")[1:]
    show(
        f"{signature.n_obs} types, {slide.n_vars:,} genes, {slide.X.nnz // slide.n_obs:,} of them in a spot",
        table.assign(Ratio=table.iloc[:, 0] / table.iloc[:, 1]),
    )
    tracemalloc.start()
    sd.tl.deconvolve_spots(slide, signature)
    print(f"\nPeak memory beyond the input, at the largest size: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:] or ["panel"]
    commands = {each.__name__: each for each in (panel, studies, ablation, shallow, few_cells, references, tumours)}
    commands |= {"speed": partial(race, (500, 10_000), 1000, 5), "bins": partial(race, (700_000,), 200, 1)}
    commands[command](*arguments)
