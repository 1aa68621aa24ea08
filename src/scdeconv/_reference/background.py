"""Genes that other tissue would drown: those that are high in a background."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scdeconv._genes import GeneMap, match_genes
from scdeconv._measurement import resolve_scale, to_linear
from scdeconv._messages import InputError, listed, logger, warn
from scdeconv._reference.draft import Draft
from scdeconv._reference.groups import encode
from scdeconv._signature import NO_TISSUE
from scdeconv._slots import column

BulkSource: TypeAlias = AnnData | pd.DataFrame | str | os.PathLike[str]
Background: TypeAlias = BulkSource | Iterable[str]


def background_labels(
    background: AnnData | Iterable[str] | None, adata: AnnData, groupby: str, cell_types: list[str] | None
) -> list[str]:
    """Return the reference's own labels that `background` names; none, if it is bulk samples."""
    if background is None or isinstance(background, AnnData):
        return []
    labels, types = [str(label) for label in background], encode(column(adata, groupby, "groupby"))[1]
    if absent := [label for label in labels if label not in types]:
        raise InputError(f"background= names {listed(absent)}, which the reference lacks. Use {listed(types, 40)}.")
    if both := [label for label in labels if label in (cell_types or ())]:
        raise InputError(f"{listed(both)} cannot be in both cell_types= and background=. Take them out of one.")
    return labels


def linear_samples(bulk: AnnData, argument: str, scale: str) -> np.ndarray:
    """Return a few bulk samples as linear samples x genes. Logs of no proven base take the reference's `scale`."""
    values = bulk.to_memory().X
    values = np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=np.float64)
    what = f"{argument}= (give linear values, or logs on the reference's scale)"
    try:
        found = resolve_scale(values, what=what, log1p=bulk.uns.get("log1p"))
    except InputError:
        if scale in ("auto", "linear"):
            raise
        found = resolve_scale(values, scale, what=what)
        logger.info(f"{argument}= is read as {found}, like the reference.")
    linear = to_linear(values, found)
    if not len(linear) or not (linear > 0).any(axis=1).all():
        raise InputError(f"{argument}= has an empty sample, or none. Give samples with expression.")
    return linear


def high_in_samples(bulk: AnnData, var: pd.DataFrame, gene_map: GeneMap | None, scale: str) -> pd.DataFrame:
    """Mask the reference's genes x the samples, which are named by their tissues."""
    is_high, match = _is_high(linear_samples(bulk, "background", scale)), match_genes(var, bulk.var, gene_map=gene_map)
    by_gene = pd.DataFrame(is_high.T).groupby(match.bulk).any().drop(-1, errors="ignore")
    high = by_gene.reindex(match.reference, fill_value=False).groupby(var.index.to_numpy()).any()
    return high.set_axis([str(name) for name in bulk.obs.get("tissue", bulk.obs_names)], axis=1)


def allowed_genes(
    draft: Draft, tissues: list[str], labels: list[str], samples: pd.DataFrame | None, *, own: bool
) -> list[np.ndarray]:
    """Mask each tissue's genes that are high in no background; with `own`, in none from that tissue.

    The background is the profiles with `labels`, or the `samples` of `high_in_samples`.
    """
    if samples is None:
        rows = np.isin(draft.obs["cell_type"], labels)
        high = _is_high(to_linear(draft.values[rows], draft.uns["scale"]))
        return [~high[(draft.obs["source"][rows] == tissue) | (not own)].any(axis=0) for tissue in tissues]
    mine = [[not own or _same_tissue(name, tissue) for name in samples] for tissue in tissues]
    bare = [tissue for tissue, mask in zip(tissues, mine, strict=True) if not any(mask)]
    if bare == tissues:
        raise InputError(
            f"No background sample is from {listed(bare)}; they are from {listed(samples.columns.unique())}. "
            "Name each one's tissue in obs['tissue'], or set background_from='any'."
        )
    if bare:
        warn(f"No background sample is from {listed(bare, 20)}, so they keep all their genes.")
    high = samples.loc[draft.var.index].to_numpy()
    return [~high[:, mask].any(axis=1) for mask in mine]


def _is_high(linear: np.ndarray) -> np.ndarray:
    """Mark genes above their row's mean, which in a real tissue is about the top tenth of those expressed."""
    detected = np.maximum((linear > 0).sum(axis=1, keepdims=True), 1)
    return linear > np.nansum(linear, axis=1, keepdims=True) / detected


def _same_tissue(sample: str, tissue: str) -> bool:
    """Take `Small_intestine_2` for `small intestine`, and any sample for a reference that names no tissue."""
    first, second = (re.sub(r"[\W\d_]", "", name.casefold()) for name in (sample, tissue))
    return tissue in (sample, NO_TISSUE) or first == second != ""
