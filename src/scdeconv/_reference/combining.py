"""Several signatures to one: common genes and labels in, a consensus with states out."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import GeneMap, collapse, gene_lengths, gene_symbols, read_gene_map
from scdeconv._messages import InputError, listed, warn
from scdeconv._priors import NO_LINEAGE
from scdeconv._reference.consensus import FLOOR, Consensus, StudyProfiles, find_consensus, known_mean, membership
from scdeconv._signature import MAX_TYPES, NO_TISSUE, STANDARD_ERROR, Platform, assemble, components, set_states

MAX_SIGNATURES = 100
#: In `obs["lineage_source"]`, marks a lineage that goes before any that markers tell.
CURATED = "curated"
#: The column of `obs` that marks types which a reference has from other tissues, to be complete.
BORROWED = "borrowed"
#: The column of `obs` with each type's Cell Ontology term.
ONTOLOGY_TERM = "cell_type_ontology_term_id"
# An array compresses its range, and nuclei lack most of a cell's RNA. No factor quite undoes either.
_LOW_RELIABILITY = 0.25
# Two types look alike if they correlate this well, over so many markers for each type.
_LEAST_CORRELATION, _MARKERS_A_TYPE = 0.5, 50
# Unrelated lists share a few names by accident, as human and mouse symbols do.
_ENOUGH_GENES, _ENOUGH_SHARE = 100, 0.25
_COLUMNS = [
    *("study", "tissue", "cell_type", "state", "n_cells", "rna_content", "abundance"),
    *("malignant", "nuclei", "lineage", "lineage_source", ONTOLOGY_TERM, "color"),
]


def labels_of(signatures: Sequence[AnnData]) -> list[str]:
    """List the types, and then the states, that `groups=` may name."""
    obs = pd.concat([components(signature).obs[["cell_type", "state"]].astype(str) for signature in signatures])
    return list(dict.fromkeys([*obs["cell_type"], *obs["state"]]))


def combine_signatures(
    signatures: Sequence[AnnData], names: Mapping[str, str], gene_map: GeneMap | None = None, check_labels: bool = True
) -> AnnData:
    """Return the consensus of signatures. `names` gives the labels of types or states their common names."""
    _check(signatures)
    studies = [components(signature) for signature in _without_stand_ins(signatures, names)]
    rows = _label_rows(studies, names)
    var, values, errors, platform = _on_common_genes(studies, gene_map)
    shares = membership(rows["profile"].to_numpy(), rows["rna_share"].to_numpy())  # pools a study's states of a type
    study_of, type_of = rows.drop_duplicates("profile")[["study", "type"]].to_numpy().T
    profiles = StudyProfiles(shares @ values, np.sqrt(shares**2 @ errors**2), study_of, type_of)
    is_poor = rows.groupby("study")["nuclei"].all().to_numpy() | [study.uns["platform"] == "array" for study in studies]
    consensus = find_consensus(profiles, np.where(is_poor, _LOW_RELIABILITY, 1))

    obs = _describe_types(rows, consensus)
    signature = assemble(consensus.values, obs, var, scale="linear", platform=platform)
    signature.layers[STANDARD_ERROR] = consensus.errors
    _add_states(signature, rows, values, errors, consensus)
    signature.uns["malignant"] = obs["cell_type"][obs["malignant"]].tolist()
    if citations := dict.fromkeys(filter(None, (study.uns["params"].get("citation") for study in studies))):
        signature.uns["params"]["citation"] = " | ".join(citations)
    if check_labels and (pairs := _look_alikes(profiles, obs["cell_type"].tolist())):
        warn(
            "These labels look like one cell type but were kept apart, so its cells will be split between them: "
            f"{'; '.join(f'{a!r} and {b!r}' for a, b in pairs)}. Join them with groups= of sd.tl.combine."
        )
    return signature


def _check(signatures: Sequence[AnnData]) -> None:
    if not 0 < len(signatures) <= MAX_SIGNATURES:
        raise InputError(f"There are {len(signatures):,} signatures to combine. Give 1 to {MAX_SIGNATURES}.")
    for signature in signatures:
        if len(tissues := signature.obs["tissue"].unique()) > 1:
            raise InputError(
                f"A signature to combine has several tissues: {listed(tissues)}. "
                "Choose one with tissue= of sd.tl.combine."
            )
        if "calibration" in signature.uns:
            warn("A calibration holds for one signature's profiles only. Run sd.tl.calibrate on the combined one.")


def _without_stand_ins(signatures: Sequence[AnnData], names: Mapping[str, str]) -> list[AnnData]:
    """Leave out a borrowed type whose lineage a signature has under another name, as the two would share its cells."""
    obs = pd.concat([signature.obs.assign(study=i) for i, signature in enumerate(signatures)], ignore_index=True)
    obs = obs.reindex(columns=["study", "cell_type", "lineage", BORROWED])
    labels, is_borrowed = obs["cell_type"].astype(str), obs[BORROWED].eq(True)
    is_unmatched = ~labels.duplicated(keep=False) & ~labels.isin([*names, *names.values()])
    rivals, gives_way = obs[is_unmatched & ~is_borrowed], (is_unmatched & is_borrowed).to_numpy(copy=True)
    for row in np.flatnonzero(gives_way):
        gives_way[row] = obs["lineage"][row] in set(rivals["lineage"][rivals["study"] != obs["study"][row]])
    if gives_way.any():
        warn(
            f"A public reference's {listed(labels[gives_way], 20)} are left out, as another signature has cells of the "
            "same lineage. To keep one, or join it to yours, name it in groups= of sd.tl.combine."
        )
    left_out = [gives_way[obs["study"] == study] for study in range(len(signatures))]
    return [each[~rows] if rows.any() else each for each, rows in zip(signatures, left_out, strict=True)]


def _label_rows(studies: list[AnnData], names: Mapping[str, str]) -> pd.DataFrame:
    """Give every state of every study its common type, and its share of the cells and RNA of that study's profile."""
    tables = [study.obs.assign(study=i, abundance=_abundance(study.obs)) for i, study in enumerate(studies)]
    rows = pd.concat(tables, ignore_index=True).reindex(columns=_COLUMNS)
    rows = rows.astype(dict.fromkeys(["tissue", "cell_type", "state"], str))
    labels = zip(rows["cell_type"], rows["state"], strict=True)
    rows["cell_type"] = [names.get(state, names.get(label, label)) for label, state in labels]
    rows[["malignant", "nuclei"]] = rows[["malignant", "nuclei"]].eq(True)
    rows["is_curated"] = rows["lineage_source"].eq(CURATED)
    rows["type"] = pd.factorize(rows["cell_type"])[0]
    if len(rows) > 5 * MAX_TYPES or rows["type"].max() >= MAX_TYPES:
        raise InputError(f"The signatures have over {MAX_TYPES:,} cell types or {5 * MAX_TYPES:,} states. Give fewer.")
    rows["profile"] = rows.groupby(["study", "type"], sort=False).ngroup()
    cells = rows["n_cells"].clip(lower=1)
    known = rows["rna_content"].notna().groupby(rows["profile"]).transform("all")
    for name, amount in {"cell_share": cells, "rna_share": cells * rows["rna_content"].where(known, 1)}.items():
        rows[name] = amount / amount.groupby(rows["profile"]).transform("sum")
    return rows


def _abundance(states: pd.DataFrame) -> pd.Series:
    """Return each state's usual share of its study's cells, or NaN where the study gives none."""
    within_type = states.get("state_abundance", pd.Series(np.nan, states.index)).fillna(1)
    return states.get("abundance", np.nan) * within_type / within_type.groupby(states["profile"]).transform("sum")


def _on_common_genes(
    signatures: Sequence[AnnData], gene_map: GeneMap | None
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, Platform]:
    """Return the union of the genes, the profiles and errors per million (NaN where lacking), and a platform."""
    platforms = {signature.uns["platform"] for signature in signatures}
    platform: Platform = platforms.pop() if len(platforms) == 1 else "tpm"  # a mixture is made free of gene length
    gene_map = read_gene_map(gene_map) or None
    names = _gene_names(signatures, gene_map)
    genes = pd.Index(sorted(set().union(*names)), dtype=object)
    ids, values, errors = np.array(genes), [], []
    for signature, own in zip(signatures, names, strict=True):
        linear, factors = signature.X, 1e6 / signature.obs[["total"]].to_numpy(dtype=float)
        if signature.uns["platform"] == "counts" != platform:
            factors = factors * _without_length(linear, gene_lengths(signature.var, gene_map=gene_map))
        positions, error = genes.get_indexer(own), signature.layers[STANDARD_ERROR]
        how = "max" if signature.uns["platform"] == "array" else "sum"
        values.append(collapse(linear * factors, positions, len(genes), how))  # type: ignore[arg-type]
        errors.append(np.sqrt(collapse((error * factors) ** 2, positions, len(genes), how)))  # type: ignore[arg-type]
        if (has_id := signature.var_names.str.startswith("ENS")).any():
            ids[positions[has_id]] = signature.var_names[has_id]
    # Outside human and mouse, only this column can match a bulk table of Ensembl IDs.
    var = pd.DataFrame({"gene_id": ids} if (ids != genes).any() else {}, index=genes)
    return var, np.vstack(values), np.vstack(errors), platform


def _gene_names(signatures: Sequence[AnnData], gene_map: GeneMap | None) -> list[list[str]]:
    """Name the genes by their current symbols, or as they are if that links the signatures and symbols do not."""
    symbols = [gene_symbols(signature.var, gene_map).tolist() for signature in signatures]
    for names in (symbols, [signature.var_names.tolist() for signature in signatures]):
        if _stranger(names) is None:
            return names
    alone, widest = symbols[_stranger(symbols) or 0], max(symbols, key=len)
    raise InputError(
        f"The signatures share too few genes to be combined. One has such as {listed(alone[:: len(alone) // 4 + 1])}, "
        f"and another such as {listed(widest[:: len(widest) // 4 + 1])}. Combine signatures of one species; "
        "for probes or other IDs, give gene_map=."
    )


def _stranger(names: list[list[str]]) -> int | None:
    """Find a list that has too little in common with the longest."""
    widest = set(names[np.argmax([len(own) for own in names])])
    shared = [len(widest.intersection(own)) / min(_ENOUGH_GENES, _ENOUGH_SHARE * len(own)) for own in names]
    return int(np.argmin(shared)) if min(shared) < 1 else None


def _without_length(reads: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the factors that turn reads into transcripts, and keep each profile's sum."""
    known = ~np.isnan(lengths)
    per_base = 1 / np.where(known, lengths, np.median(lengths[known]) if known.any() else 1)
    return per_base * (reads.sum(axis=1) / (reads @ per_base))[:, None]


def _describe_types(rows: pd.DataFrame, consensus: Consensus) -> pd.DataFrame:
    by_type = rows.groupby("type")
    by_profile = np.bincount(rows["profile"], rows["cell_share"] * rows["rna_content"])
    content, content_sd = consensus.common_content(by_profile)
    columns = {
        "cell_type": by_type["cell_type"].first(),
        "tissue": rows["tissue"].iloc[0] if rows["tissue"].nunique() == 1 else NO_TISSUE,
        "n_cells": by_type["n_cells"].sum(),
        "n_references": by_type["study"].nunique(),
        "total": 1e6,
        "rna_content": content,
        "rna_content_sd": content_sd,
        "malignant": by_type["malignant"].any(),
        "nuclei": by_type["nuclei"].all(),
    }
    obs = pd.DataFrame(columns)
    if rows["abundance"].notna().any():
        obs["abundance"] = rows.groupby(["type", "study"])["abundance"].sum(min_count=1).groupby("type").mean()
    if rows["lineage"].notna().any():
        obs["lineage"] = [_lineage(own) for _, own in by_type]
        obs["lineage_source"] = np.where(by_type["is_curated"].any(), CURATED, "markers")
    if rows[ONTOLOGY_TERM].notna().any():  # a group of several terms has none
        terms = rows[ONTOLOGY_TERM].astype(object).where(rows[ONTOLOGY_TERM] != "unknown").groupby(rows["type"])
        obs[ONTOLOGY_TERM] = terms.first().where(terms.nunique() == 1, "unknown")
    colors = by_type["color"].first()
    return obs.assign(color=colors.astype(str)) if colors.notna().all() and colors.is_unique else obs


def _lineage(rows: pd.DataFrame) -> str:
    """Return the commonest lineage of some rows, by the curated ones alone if there are any."""
    lineages = rows["lineage"][rows["is_curated"] == rows["is_curated"].any()].astype(object)
    return str([*lineages[lineages != NO_LINEAGE].mode(), NO_LINEAGE][0])


def _add_states(
    signature: AnnData, rows: pd.DataFrame, values: np.ndarray, errors: np.ndarray, consensus: Consensus
) -> None:
    """Carry over how each state differs from its own study's profile. States of one name and type are averaged."""
    table, means, variances = [], [], []
    states = rows[rows["profile"].duplicated(keep=False)]
    for (cell_type, name), own in states.groupby(["type", "state"], sort=False):
        profile, mean, facts = own["profile"].to_numpy(), consensus.values[cell_type], signature.obs.iloc[cell_type]
        factors = consensus.scale[profile, None] * consensus.platform[own["study"]]
        pooled = consensus.profiles.values[profile] / factors
        gain, evenly = (mean + FLOOR) / (pooled + FLOOR), np.ones((1, len(own)))
        moved = known_mean(np.maximum(mean + (values[own.index] / factors - pooled) * gain, 0), evenly)[0]
        moved = np.where(np.isnan(moved), mean, moved)
        sampling = known_mean((errors[own.index] / factors * gain) ** 2, evenly)[0]
        means.append(moved)
        variances.append(np.fmax(sampling, (consensus.errors[cell_type] * (moved + FLOOR) / (mean + FLOOR)) ** 2))
        relative_content = (own["rna_share"] / own["cell_share"]).mean()
        table.append(
            {
                **facts[["tissue", "cell_type", "total"]],
                "state": name,
                "n_cells": own["n_cells"].sum(),
                "rna_content": facts["rna_content"] * relative_content,
                "abundance": own["abundance"].mean(),
                "lineage": _lineage(own) if own["is_curated"].any() else facts.get("lineage"),
            }
        )
    if table:
        described = pd.DataFrame(table)
        is_known = described["abundance"].notna().groupby(described["cell_type"]).transform("all")
        described["abundance"] = described["abundance"].where(is_known)
        described = described if "lineage" in signature.obs else described.drop(columns="lineage")
        set_states(signature, described, np.array(means), np.sqrt(variances))


def _look_alikes(profiles: StudyProfiles, names: list[str]) -> list[tuple[str, str]]:
    """Pair types that no study has both of, where their spelling or their marker genes agree."""
    has_type = (membership(profiles.study) @ membership(profiles.cell_type).T).toarray() > 0
    is_apart = ~(has_type.T @ has_type)
    if not is_apart.any():
        return []
    spellings = np.array([re.sub(r"cells?$|(?<=...)s$|[\s._]|-(?=\w)", "", name.lower()) for name in names])
    is_alike, correlation = spellings[:, None] == spellings, _marker_correlation(profiles)
    for types in has_type:  # a type can pair only with its nearest in each study
        among = correlation[:, types]
        is_alike[:, types] |= (among == among.max(axis=1, keepdims=True)) & (among > _LEAST_CORRELATION)
    return [(names[a], names[b]) for a, b in np.argwhere(np.triu((is_alike | is_alike.T) & is_apart))]


def _marker_correlation(profiles: StudyProfiles) -> np.ndarray:
    """Return types x types: how alike they differ from the middle of their own studies, which leaves platforms out."""
    logs = np.log(profiles.values + 3 * FLOOR)
    sizes = np.bincount(profiles.study)
    middles = np.array([np.median(logs[profiles.study == study], axis=0) for study in range(len(sizes))])
    # The middle of one or two types says little, so they are set against the other studies'.
    middles[sizes < 3] = known_mean(middles, (sizes >= 3)[None].astype(float))
    contrasts = known_mean(logs - middles[profiles.study], membership(profiles.cell_type))
    markers = np.argsort((np.nan_to_num(contrasts) ** 2).sum(axis=0))[-_MARKERS_A_TYPE * max(len(contrasts), 10) :]
    known, contrasts = ~np.isnan(contrasts[:, markers]), np.nan_to_num(contrasts[:, markers])
    contrasts -= known * contrasts.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    squares = contrasts**2 @ known.T
    return contrasts @ contrasts.T / np.maximum(np.sqrt(squares * squares.T), 1e-12)
