"""A reference from its recipe: pool each file's clusters by label, combine the files, and gather labels into types."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._measurement import count_step
from scdeconv._reference.combining import BORROWED, CURATED, ONTOLOGY_TERM, combine_signatures
from scdeconv._reference.consensus import membership
from scdeconv._signature import NO_TISSUE, STANDARD_ERROR, Platform, assemble, set_states
from scdeconv.datasets._catalogue import ancestry, borrowed_by, cell_types, clusters, recipes, sources_of
from scdeconv.io import RValue, read_r

MALIGNANT = "Malignant cell"
_PHI_FLOOR = 1.1e-8  # InstaPrism writes 1e-8 for 0
_LIBRARY_LOG2 = 5 / np.log(2)  # CellProfileLibrary multiplies its means by 5
# Means of ln(1 + counts per 10,000) give back from a third to three quarters of those counts.
_COUNTS_AFTER_LOGS = 5000


def assemble_reference(name: str, paths: list[Path]) -> AnnData:
    """Return a reference of the catalogue, given the paths of its files."""
    sources, chosen = sources_of(name), choose_clusters(name)
    studies = [
        _pool_clusters(source, path, chosen[chosen["file"] == source.file])
        for source, path in zip(sources, paths, strict=True)
    ]
    labels = chosen.drop_duplicates("state").set_index("state")["label"]
    if len(studies) == 1:
        states = studies[0][labels.index]
    else:
        states = _level_lineages(combine_signatures(studies, {}, check_labels=False)[labels.index].copy(), labels)
    signature = _gather_types(states, labels, recipes()[name].abundance)
    borrowed = {ancestry(label)[-1] for part in borrowed_by(name) for label in part.labels or ()}
    if borrowed := borrowed - {ancestry(label)[-1] for label in recipes()[name].labels or ()}:
        signature.obs[BORROWED] = signature.obs_names.isin(borrowed)
    if parenchyma := recipes()[name].parenchyma:
        signature.obs["parenchyma"] = signature.obs_names.isin(parenchyma)
    citation = " | ".join(dict.fromkeys(source.citation for source in sources))
    files = " | ".join(path.name for path in paths)
    signature.uns["params"] |= {"name": name, "citation": citation, "file": files, "n_studies": len(studies)}
    return signature


def choose_clusters(name: str) -> pd.DataFrame:
    """Return the clusters that a reference uses, each with the `label` that gathers it and the name of its `state`."""
    own, borrowed = recipes()[name], borrowed_by(name)
    wanted = [label for recipe in (own, *borrowed) for label in recipe.labels or ()]
    parts = [_clusters_under(wanted, own.files, keep_others=own.labels is None)]
    parts += [_clusters_under(part.labels or (), set(part.files) - set(own.files)) for part in borrowed]
    chosen = pd.concat(parts)
    rank = {label: wanted.index(label) for label in wanted}
    chosen = chosen.sort_values("label", key=lambda labels: labels.map(rank), na_position="first", kind="stable")
    # A tumour's clusters are mostly of one patient each, so their mean would be like none of them.
    is_malignant = np.array([MALIGNANT in ancestry(label) for label in chosen["label"]])
    return chosen.assign(state=chosen["label"] + np.where(is_malignant, [f" {n}" for n in is_malignant.cumsum()], ""))


def _clusters_under(labels: Collection[str], files: Collection[str], *, keep_others: bool = False) -> pd.DataFrame:
    """Relabel the files' clusters with the nearest of `labels` that they fall under."""
    table = clusters()[clusters()["file"].isin(files)]
    nearest = table["label"].map(lambda own: next((label for label in ancestry(own) if label in labels), None))
    return table.assign(label=nearest.fillna(table["label"]) if keep_others else nearest).dropna(subset="label")


def _pool_clusters(source: Any, path: Path, chosen: pd.DataFrame) -> AnnData:
    """Return one file as a signature with a row for each state, per million."""
    means = _read_clusters(path, source.scale).loc[chosen["cluster"]]
    values = means.to_numpy()
    totals = np.where(chosen["total"].isna(), values.sum(axis=1), chosen["total"])
    steps = np.array([[count_step(row)] for row in values])
    errors = np.sqrt(steps * (values + steps))
    rows = chosen.assign(cell_type=chosen["state"], rna_content=totals if source.per_cell else np.nan)
    per_million = 1e6 / totals[:, None]
    return _pool(rows, values * per_million, errors * per_million, pd.DataFrame(index=means.columns), source.platform)


def _read_clusters(path: Path, scale: str) -> pd.DataFrame:
    """Return linear means, clusters x genes, from a file of ABIS, InstaPrism or CellProfileLibrary."""
    if path.suffix == ".txt":
        return pd.read_csv(path, sep="\t", index_col=0).T
    if path.suffix == ".RDS":
        (phi,) = read_r(path).values()
        means = _table(phi["phi.cs"])
        symbols = means.columns.str.replace(r"_ENSG\d+$", "", regex=True)  # the ID is added where a symbol repeats
        return (means * (means > _PHI_FLOOR)).T.groupby(symbols, sort=False).sum().T
    means = _table(read_r(path)["profile_matrix"])
    if scale == "log2 x 5":
        return np.expm1(means / _LIBRARY_LOG2)
    if scale == "log2 CPM x 5":
        return means.apply(lambda row: _undo_logs(row / _LIBRARY_LOG2, 1e6), axis=1, raw=True)
    if scale == "log rescaled":
        return means.apply(lambda row: _undo_logs(row / _log_factor(row), 1e4), axis=1, raw=True)
    return means


def _table(value: RValue) -> pd.DataFrame:
    values, genes, names = value.matrix()
    return pd.DataFrame((values.toarray() if hasattr(values, "toarray") else values).T, names, genes, dtype=float)


def _undo_logs(mean_logs: np.ndarray, total: float) -> np.ndarray:
    """Return mean counts from means of ln(1 + counts), in cells that were normalised to `total`.

    A weak gene is 0 in most cells, so its mean log is far too low, and in proportion to the cells that have it. What
    the exponential leaves of the total is therefore shared out by the mean logs.
    """
    counts = np.expm1(mean_logs)
    return counts + (total - counts.sum()) * mean_logs / mean_logs.sum()


def _log_factor(means: np.ndarray) -> float:
    """Find what a cluster's mean logs were multiplied by, from the counts that they must give back."""
    from scipy.optimize import brentq

    return brentq(lambda factor: np.expm1(means / factor).sum() - _COUNTS_AFTER_LOGS, means.max() / 10, means.sum())


def _level_lineages(states: AnnData, labels: pd.Series) -> AnnData:
    """Give the states of a lineage one sum. One that only some studies have would otherwise lie at their level."""
    sums = pd.Series(np.asarray(states.X).sum(axis=1))
    factors = (sums.groupby(_facts(labels)["lineage"]).transform("median") / sums).to_numpy()
    states.X = states.X * factors[:, None]
    states.layers[STANDARD_ERROR] = states.layers[STANDARD_ERROR] * factors[:, None]
    states.obs["rna_content"] /= factors
    return states


def _gather_types(states: AnnData, labels: pd.Series, abundance: dict[str, float] | None) -> AnnData:
    """Make each type of its states. A state that is alone of its type lends the type its own name."""
    types = labels.map(lambda label: ancestry(label)[-1])
    has_siblings = types.duplicated(keep=False).to_numpy()
    rows = states.obs.assign(cell_type=types.where(has_siblings, labels), state=labels.index, tissue=NO_TISSUE)
    if abundance:
        rows["abundance"] = labels.map(abundance)
    values, errors = np.asarray(states.X), np.asarray(states.layers[STANDARD_ERROR])
    signature = _pool(rows, values, errors, states.var.copy(), states.uns["platform"])
    signature.obs = signature.obs.assign(**_facts(signature.obs_names), lineage_source=CURATED)
    signature.obs["malignant"] = signature.obs_names == MALIGNANT
    signature.uns["malignant"] = [MALIGNANT] * signature.obs["malignant"].any().item()
    if signature.uns["malignant"]:  # which normal cells it is like
        signature.obs.loc[MALIGNANT, "lineage"] = _facts(labels[types == MALIGNANT])["lineage"][0]
    set_states(signature, rows.assign(**_facts(labels))[has_siblings], values[has_siblings], errors[has_siblings])
    return signature


def _facts(labels: Collection[str]) -> dict[str, np.ndarray]:
    facts = cell_types().loc[list(labels)]
    return {"lineage": facts["lineage"].to_numpy(), ONTOLOGY_TERM: facts["term"].to_numpy()}


def _pool(rows: pd.DataFrame, values: np.ndarray, errors: np.ndarray, var: pd.DataFrame, platform: Platform) -> AnnData:
    """Return the signature of the rows' `cell_type`, in which each row has as many cells."""
    codes, names = pd.factorize(rows["cell_type"])
    rna = rows["rna_content"].fillna(1).to_numpy()
    shares = membership(codes, rna / np.bincount(codes, rna)[codes])
    summaries = {"rna_content": "mean", "rna_content_sd": "mean", "nuclei": "all", "abundance": "sum"}
    obs = rows.groupby(codes).agg({name: how for name, how in summaries.items() if name in rows})
    obs = obs.assign(cell_type=names, total=1e6)
    signature = assemble(shares @ values, obs, var, scale="linear", platform=platform)
    signature.layers[STANDARD_ERROR] = np.sqrt(shares**2 @ errors**2)
    return signature
