"""A known tissue, seen through droplets, bulk reads and an array. Only its genes' names and lengths are real."""

from functools import cache

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import scdeconv as sd
from scdeconv._genes import gene_lengths
from scdeconv._genes._tables import symbols as known_symbols

#: Label: lineage, true RNA per cell, and the UMIs that droplets catch. They lose half of a monocyte's.
TYPES = {
    "CD4 T": ("T cell", 1.0, 2000),
    "CD8 T": ("T cell", 1.0, 2000),
    "B": ("B cell", 1.1, 2200),
    "Mono": ("monocyte", 3.0, 2800),
    "Fibroblast": ("fibroblast", 1.9, 3800),
    "Epithelial": ("epithelial cell", 3.3, 6600),
}
BLOOD = list(TYPES)[:4]
N_GENES = 6000
# The lineages of a tissue that this one is not. Their markers are ordinary genes here.
_ELSEWHERE = ["germ cell", "proximal tubule cell"]


@cache
def genes():
    """Return the symbols with their lengths: those that the priors name, and then evenly spread others."""
    priors = sd.Priors()
    named = " ".join([*priors.lineages["markers"].drop(_ELSEWHERE), *priors.genes["symbols"]]).split()
    human = pd.Index(known_symbols("human").drop_null().to_pylist()).unique().sort_values()
    lengths = pd.Series(gene_lengths(pd.DataFrame(index=human)), human).dropna()
    own = lengths.index.intersection(named)
    others = lengths.index[priors.roles(lengths.index.to_numpy()).fitted].difference(own)
    return lengths[own.append(others[np.linspace(0, len(others) - 1, N_GENES - len(own)).astype(int)])]


@cache
def profiles():
    """Return each type's share of its RNA by gene, and those of naive CD8 T cells, neutrophils and a tumour."""
    rng, names, priors = np.random.default_rng(0), genes().index, sd.Priors()
    base = pd.Series(rng.lognormal(0, 1.3, len(names)), names)
    base[names.str.match(r"RP[LS]\d")] = 60
    base[
        names.intersection(
            [*" ".join(priors.lineages["markers"].drop(_ELSEWHERE)).split(), "CD4", "CD40LG", "CD8A", "CD8B"]
        )
    ] = 0.02
    free = iter(rng.permutation(names[-N_GENES // 2 :]))

    def vary(profile, n_markers, spread, raised=()):
        profile = profile * rng.lognormal(0, spread, len(names))
        for gene in (next(free) for _ in range(n_markers)):
            base_level = rng.lognormal(1.5, 0.7)
            profile[gene], silenced[gene] = base_level, base_level
        profile[names.intersection(list(raised))] = 15
        return profile

    silenced, rows = {}, {}
    for lineage in dict.fromkeys([*(lineage for lineage, *_ in TYPES.values()), "neutrophil"]):
        rows[lineage] = vary(base, 150, 0.25, priors.lineages.loc[lineage, "markers"].split())
    table = {label: rows[lineage] for label, (lineage, *_) in TYPES.items()} | {"Neutrophil": rows["neutrophil"]}
    table["CD4 T"] = vary(rows["T cell"], 25, 0.1, ["CD4", "CD40LG"])
    table["CD8 T"] = vary(rows["T cell"], 25, 0.1, ["CD8A", "CD8B"])
    table["Tumour"] = vary(rows["epithelial cell"], 100, 0.4)
    table = pd.DataFrame(table).T
    for gene, level in silenced.items():  # a marker is nearly silent in the types that it was not made for
        table[gene] = (
            table[gene].where(table[gene] > 0.6 * level, 0.03 * table[gene])
            if table[gene].median() < 0.6 * level
            else table[gene]
        )
    table.loc["Naive CD8 T"] = table.loc["CD4 T"].where(
        ~names.isin(["CD4", "CD40LG", "CD8A", "CD8B"]), table.loc["CD8 T"]
    )
    return table.div(table.sum(axis=1), axis=0)


def rna_per_cell(label):
    return {"Naive CD8 T": 1.0, "Neutrophil": 0.3, "Tumour": 3.0}.get(label) or TYPES[label][1]


def cells(labels=BLOOD, n_cells=200, seed=0):
    """Return droplets' UMIs. `n_cells` is one number, or one for each label."""
    rng, names = np.random.default_rng(seed), np.repeat(labels, n_cells)
    depth = np.array([TYPES[name][2] if name in TYPES else 6000 for name in names]) * rng.lognormal(0, 0.2, len(names))
    counts = rng.poisson(profiles().loc[names].to_numpy() * depth[:, None]).astype(np.float32)
    obs = pd.DataFrame({"cell_type": pd.Categorical(names, labels)}).rename(index="cell{}".format)
    return AnnData(sparse.csr_matrix(counts), obs, pd.DataFrame(index=genes().index))


def fractions(labels=BLOOD, n_samples=8, seed=0):
    shares = np.random.default_rng(seed).dirichlet(np.full(len(labels), 3), n_samples)
    return pd.DataFrame(shares, columns=labels).rename(index="s{}".format)


def tpm(truth, seed=0):
    """Return another platform's samples: each gene has a factor, and each patient's tumour a profile of its own."""
    rng, values = np.random.default_rng(seed), 0
    for label, share in truth.items():
        own = profiles().loc[label].to_numpy() * rng.lognormal(
            0, 1 if label == "Tumour" else 0.15, (len(truth), N_GENES)
        )
        values = values + (share.to_numpy() * rna_per_cell(label) / own.sum(axis=1))[:, None] * own
    values = values * np.random.default_rng(99).lognormal(0, 0.6, N_GENES)
    return pd.DataFrame(1e6 * values / values.sum(axis=1, keepdims=True), truth.index, genes().index)


def reads(table, depth=5e6, seed=0):
    longer = table * genes()
    counts = np.random.default_rng(seed).poisson(depth * longer.div(longer.sum(axis=1), axis=0))
    return pd.DataFrame(counts.astype(float), table.index, table.columns)


def array(table, seed=0):
    """Return intensities, with silent probes for genes that no cell has."""
    silent = pd.DataFrame(0.0, table.index, [f"SILENT{n}" for n in range(N_GENES // 2)])
    table = table.join(silent)
    return table + np.random.default_rng(seed).lognormal(np.log(80), 0.1, table.shape)
