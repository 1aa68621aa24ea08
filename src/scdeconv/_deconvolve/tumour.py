"""Tumours: which labels are malignant, which samples are normal, and the fit that tells them apart."""

import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._deconvolve.align import Table
from scdeconv._deconvolve.methods import fit_robust
from scdeconv._deconvolve.tumour_evidence import likeness_to_normals, measure_arms
from scdeconv._deconvolve.weights import Weights
from scdeconv._messages import InputError, listed
from scdeconv._model.tumour import Compartments, TumourParameters, share_out, undo_lowest_markers, with_foreign
from scdeconv._priors import MALIGNANT, NO_LINEAGE
from scdeconv._result import Flag

CONSTANTS = TumourParameters()
_PARENCHYMA, _STROMA = ("epithelial", "neural", "germ"), ("stromal", "endothelial")
_TUMOUR = r"cancer|tumou?r|(carcin|melan|sarc|gli|blast|lymph|myel|mesotheli)oma|leuka?emi"
_DENIED = r"\b(non|not|pre|peri|anti|para) ?(malig|neopl|canc|tumo)|normal|benign|adjacent|associated|infiltrat"
_GUEST = (
    r"\b([bt] |(nk|dc|ecs?|cd[48]|treg|cafs?|tams?|tils?|fibro|endo|mast)\b)|fibroblast|endothel|"
    r"pericyte|stroma|vessel|vascul|macro|monocy|myeloid|dendritic|neutrophil|plasma|lymphocy|immune|microenv"
)


def malignant_labels(signature: AnnData, labels: list[str], malignant: bool | str | Iterable[str] | None) -> list[str]:
    """Return the labels that are a tumour's. One that is not among `labels` is added to the reference."""
    if malignant is None or isinstance(malignant, bool | np.bool_):
        marked = signature.obs["malignant"].to_numpy(dtype=bool) if "malignant" in signature.obs else []
        own = list(pd.unique(signature.obs["cell_type"].to_numpy(dtype=object)[marked]))
        if malignant is not None and not malignant:
            return []
        return own or _labels_by_name(labels) or ([MALIGNANT] if malignant else [])
    named = list(dict.fromkeys(map(str, malignant if pd.api.types.is_list_like(malignant) else [malignant])))
    if absent := [label for label in named if label not in labels]:
        raise InputError(
            f"malignant= names {listed(absent)}, which the signature lacks. Choose from {listed(labels, 40)}, or set "
            "malignant=True if it has no tumour cells."
        )
    return named


def _labels_by_name(labels: list[str]) -> list[str]:
    named = list(filter(says_tumour, labels))
    if unclear := [label for label in named if re.fullmatch(r"(?i)tumou?r[\W_]*[bt]", label)]:
        raise InputError(
            f"{listed(unclear)} may be cancer cells, or a tumour's lymphocytes. Name the cancer cells' labels as "
            "malignant=, or set malignant=False."
        )
    return named if len(named) < len(labels) else []  # cell lines alone are no tissue


def says_tumour(label: str) -> bool:
    """Tell "Cancer Epithelial" and "malignant B" from "Cancer-associated fibroblast" and "tumour endothelium"."""
    words = re.sub(r"[\W_]+", " ", str(label).lower())
    is_named = re.search("malignan|neoplas|cell lymphoma", words) or (
        re.search(_TUMOUR, words) and not re.search(_GUEST, words)
    )
    return bool(is_named) and not re.search(_DENIED, words)


def normal_mask(bulk: AnnData, normal: Any) -> np.ndarray | None:
    """Return the mask of the samples that are known to hold no tumour, from a mask or the name of a column of `obs`."""
    if normal is None:
        return None
    example = "such as bulk.obs['sample_type'] == 'normal'"
    if isinstance(normal, str):
        if normal not in bulk.obs:
            raise InputError(
                f"normal={normal!r} is no column of obs ({listed(bulk.obs)}). Give one, or a mask {example}."
            )
        normal = bulk.obs[normal]
    if isinstance(normal, pd.Series) and normal.index.is_unique and bulk.obs_names.isin(normal.index).all():
        normal = normal[bulk.obs_names]
    values = np.asarray(normal, dtype=object)
    if values.shape != (bulk.n_obs,) or pd.api.types.infer_dtype(values, skipna=False) != "boolean":
        raise InputError(f"normal= needs True or False for each of the {bulk.n_obs:,} samples, {example}.")
    if not values.any():
        raise InputError("normal= marks no sample. Check the value that it compares with, or leave it out.")
    return values.astype(bool)


def fit_tumours(table: Table) -> Weights:
    """Fit samples that may hold a tumour, and share their RNA out as `_model/tumour.py` says."""
    states, options = table.states, table.options
    if is_added := MALIGNANT in options.added:
        _check_room_for_tumour(table)
    elif not states.is_malignant.any():
        return fit_robust(table)
    is_normal = np.zeros(len(table.rows), dtype=bool) if options.normal is None else options.normal[table.rows]
    dosage, arms = measure_arms(table, is_normal)
    evidence = dosage.evidence(CONSTANTS.normal_arm_sd) * ~is_normal
    compartments = find_compartments(states.lineages, states.is_malignant, options.priors.lineages)
    # Where copy number cannot be measured, the user's word that these are tumours stands, though under a flag.
    fitted = _fit_and_share_out(table, compartments, np.where(np.isnan(dosage.variance), ~is_normal, evidence))

    normal = np.maximum(likeness_to_normals(table, is_normal, evidence, CONSTANTS) * (1 - evidence), is_normal)
    shares = fitted.weights / fitted.weights.sum(axis=1, keepdims=True)
    has_tumour = (1 - normal) * (shares @ compartments.malignant) > CONSTANTS.trace
    has_b_cells = (
        shares[:, :-1] @ ((states.lineages == "B cell") & compartments.leukocytes[:-1]) > CONSTANTS.most_b_cells
    )
    if options.normal is not None:
        fitted = _add_normal_tissue(fitted, compartments.malignant, normal)
    # On its own platform, a reference that has tumour cells tells them from normal ones.
    is_settled = table.measurement.platform == "same" and not is_added
    doubts = np.where(evidence < 1, has_tumour * Flag.MAY_BE_NORMAL, has_b_cells * Flag.MAY_BE_LYMPHOMA)
    return replace(
        fitted,
        flags=fitted.flags if is_settled else fitted.flags | doubts,
        metrics=fitted.metrics | {"aneuploidy": np.sqrt(np.maximum(dosage.variance, 0))},
        tables={_slots.ARMS: arms} if arms.size else {},
        record={"tumour_parameters": asdict(CONSTANTS)},
    )


def find_compartments(lineages: np.ndarray, is_malignant: np.ndarray, known: pd.DataFrame) -> Compartments:
    """Sort states by their lineage's row in the table `known`. With no malignant one, foreign RNA is the tumour."""
    malignant, lineages = np.append(is_malignant, not is_malignant.any()), np.append(lineages, NO_LINEAGE)
    rows = known.reindex(lineages, columns=["family", "leukocyte"])
    is_kin = np.isin(lineages, lineages[malignant]) & (lineages != NO_LINEAGE)
    parenchyma = ~malignant & (rows["family"].isin(_PARENCHYMA).to_numpy() | is_kin)
    others = ~malignant & ~parenchyma
    stroma = [others & (lineages == name) for name in pd.unique(lineages[others & rows["family"].isin(_STROMA)])]
    return Compartments(malignant, parenchyma, others & rows["leukocyte"].eq(True).to_numpy(), stroma)


def _fit_and_share_out(table: Table, compartments: Compartments, evidence: np.ndarray) -> Weights:
    states, parameters, measurement = table.states, table.parameters, table.measurement
    if measurement.platform == "same":
        fitted = fit_robust(table, states.is_malignant)
        weights = with_foreign(fitted.weights, compartments.malignant)
        return replace(fitted, weights=weights, explained=fitted.explained + weights[:, -1])
    is_consensus = table.shared.types.uns["params"].get("n_studies", 1) >= CONSTANTS.n_studies
    if by_lowest := is_consensus and not measurement.has_background:
        changed = {name: value for name, value in asdict(CONSTANTS).items() if hasattr(parameters, name)}
        strongest = states.gene_weights * (states.gene_weights >= np.sort(states.gene_weights)[-CONSTANTS.n_genes :][0])
        table = replace(
            table, parameters=replace(parameters, **changed), states=replace(states, gene_weights=strongest)
        )
    fitted = fit_robust(table, states.is_malignant)
    leftover = np.maximum(1 - fitted.explained / parameters.usually_explained - fitted.weights[:, -1], 0)
    if not by_lowest and states.is_malignant.any():
        leftover *= CONSTANTS.leftover * evidence
    weights = share_out(fitted.weights, compartments, leftover, evidence, parameters, CONSTANTS)
    if by_lowest:
        weights = undo_lowest_markers(weights, compartments, evidence, CONSTANTS)
    # Only one study's tumour cells are meant to explain the tumour, so only there is little explained a poor fit.
    is_judged = states.is_malignant.any() and not by_lowest
    return replace(fitted, weights=weights, explained=fitted.explained if is_judged else np.ones(len(weights)))


def _add_normal_tissue(fitted: Weights, malignant: np.ndarray, share: np.ndarray) -> Weights:
    """Move a share of the malignant columns to a new one after the states. The last stays only if it is the tumour."""
    moved = share[:, None] * malignant
    kept = np.eye(len(malignant)) * (1 - moved)[:, None]
    transfer = np.insert(kept, -1, moved, axis=1)[:, : len(malignant) + malignant[-1]]
    return replace(
        fitted,
        weights=np.einsum("sij,sj->si", transfer, fitted.weights),
        covariance=transfer @ fitted.covariance @ transfer.mT,
        shared_variance=np.pad(fitted.shared_variance, ((0, 0), (0, 1)), "edge"),
    )


def _check_room_for_tumour(table: Table) -> None:
    if table.measurement.has_background and table.shared.types.uns["platform"] != "array":
        raise InputError(
            "malignant=True finds a tumour by what the other types leave, which an array does not show against a "
            "sequenced reference. Use a reference that has tumour cells, and name them as malignant=."
        )
    if not table.states.is_whole:
        raise InputError(
            f"malignant=True finds a tumour by what the other types leave, which {len(table.states.genes):,} marker "
            "genes cannot show. Use a signature with all its genes, or one that has tumour cells."
        )
