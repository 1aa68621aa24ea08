"""The steps from a draft to a signature, apart from the choice of genes."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import GeneMap, gene_symbols, looks_like_probes
from scdeconv._measurement import to_linear
from scdeconv._measurement.references import look_like_nuclei
from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._priors import Priors
from scdeconv._reference.draft import Draft, profile_names
from scdeconv._reference.gene_choice import best_probes
from scdeconv._reference.poor_labels import find_poor_profiles, inseparable_pairs
from scdeconv._signature import CHOSEN, STANDARD_ERROR, STATES, assemble, set_states


def annotate(draft: Draft, gene_map: GeneMap | None) -> np.ndarray:
    """Add each profile's lineage and whether it is of nuclei. Mask the genes that protocols measure alike."""
    symbols, priors, obs = gene_symbols(draft.var, gene_map), Priors(), draft.obs
    obs["lineage"] = priors.name_lineages(draft.mean, symbols, roles := priors.roles(symbols))
    said = obs.get("nuclei", np.zeros(len(draft.mean)))
    obs["nuclei"] = said > 0
    for source in set(obs["source"][said == 0]):
        rows = (obs["source"] == source) & (said == 0)
        obs["nuclei"][rows] = look_like_nuclei(draft.mean[rows], symbols, draft.uns["platform"])
    return roles.comparable


def keep_types(draft: Draft, background: list[str], comparable: np.ndarray, *, screen: bool) -> np.ndarray:
    """Mask the profiles that are not background. `screen` leaves out the labels of poor cells too."""
    kept, names = ~np.isin(draft.obs["cell_type"], background), profile_names(draft.obs)
    if not kept.any():
        raise InputError("background= names every type. Leave out of it the types that the signature is for.")
    if (empty := ~draft.mean.any(axis=1)).any():
        raise InputError(f"The cells of {listed(names[empty])} have no counts. Set cell_types= to the rest.")
    of_umis = draft.uns["input"]["kind"] == "cells" and draft.uns["platform"] == "umi"
    if screen and of_umis and (poor := kept & find_poor_profiles(draft, comparable)).any():
        warn(
            f"Left out {listed(names[poor], 20)}: shallow cells with no genes of their own, which are a mixture of "
            "other types, as damaged cells and empty droplets are. cell_types= can keep them."
        )
        return kept & ~poor
    return kept


def make_signature(draft: Draft, chosen: np.ndarray, order: list[str], gene_map: GeneMap | None) -> AnnData:
    """Cut the draft down to the profiles and genes in the mask `chosen`, with the genes in any given `order`."""
    rows, genes = np.flatnonzero(chosen.any(axis=1)), np.flatnonzero(chosen.any(axis=0))
    if order:
        genes = genes[np.argsort(pd.Index(order).get_indexer(draft.var.index[genes]), kind="stable")]
    var, of_samples = draft.var.iloc[genes].copy(), draft.uns["input"]["kind"] == "samples"
    if of_samples and gene_map is not None and looks_like_probes(var):
        genes, var = best_probes(draft, genes, gene_map)
    obs = pd.DataFrame({name: column[rows] for name, column in draft.obs.items()})
    signature = assemble(draft.values[rows].take(genes, axis=1), obs, var, scale=draft.uns["scale"])
    signature.uns |= draft.uns | {"inseparable": _inseparable(draft, chosen)}
    signature.uns["input"]["n_genes"] = len(draft.var)
    if of_samples or draft.statistic == "mean":
        signature.layers[STANDARD_ERROR] = draft.errors[rows].take(genes, axis=1).astype(np.float32)
    if not (chosen := chosen[rows].take(genes, axis=1)).all():
        signature.layers[CHOSEN] = chosen
    if states := [(row, state) for row in rows for state in draft.states[row]]:
        labels = [(draft.obs["tissue"][row], draft.obs["cell_type"][row], *state[:4]) for row, state in states]
        table = pd.DataFrame(labels, columns=["tissue", "cell_type", "state", "n_cells", "total", "rna_content"])
        values, errors = np.array([(state.values[genes], state.errors[genes]) for _, state in states]).swapaxes(0, 1)
        set_states(signature, table, values, errors)
    return signature


def _inseparable(draft: Draft, chosen: np.ndarray) -> pd.DataFrame:
    pairs = []
    for tissue, rows in draft.rows_by_tissue(np.asarray(chosen.any(axis=1))).items():
        labels, genes = draft.obs["cell_type"][rows], chosen[rows[0]]
        values, errors = (table[rows].compress(genes, axis=1) for table in (draft.values, draft.errors))
        found = inseparable_pairs(to_linear(values, draft.uns["scale"]), errors)
        pairs += [(tissue, labels[first], labels[second]) for first, second in found]
    columns = zip(("tissue", "first", "second"), np.array(pairs, dtype=object).reshape(-1, 3).T, strict=True)
    return pd.DataFrame({name: pd.Categorical(names) for name, names in columns}, np.arange(len(pairs)).astype(str))


def log_signature(signature: AnnData) -> None:
    """Say what was built, and what cannot be told apart."""
    obs, params = signature.obs, signature.uns["params"]
    n_types, n_tissues = (len(obs[name].cat.categories) for name in ("cell_type", "tissue"))
    tissues = f" in {n_tissues} tissues" if n_tissues > 1 else ""
    states = f" with {len(signature.uns[STATES]):,} states" if STATES in signature.uns else ""
    nuclei = " It is made of nuclei." if obs["nuclei"].to_numpy().all() else ""
    logger.info(
        f"Signature: the {params['statistic']} of {n_types} types{states}{tissues}, "
        f"{signature.n_vars:,} genes ({params['genes']}).{nuclei}"
    )
    values = signature.X if CHOSEN not in signature.layers else signature.X * signature.layers[CHOSEN]
    if n_empty := int((~values.any(axis=0)).sum()):
        logger.info(f"{n_empty:,} of those genes have a {params['statistic']} of 0 in every type.")
    if len(pairs := signature.uns["inseparable"]):
        names = [f"{first} | {second}" for _, first, second in pairs.to_numpy()]
        logger.info(
            f"Too alike to tell apart: {listed(dict.fromkeys(names))}. Sum them with groups= of sd.get.fractions."
        )
