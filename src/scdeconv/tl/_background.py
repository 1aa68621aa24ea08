"""Genes that other tissue would drown: those that are high in a background."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._genes import GeneMap, match_genes
from scdeconv._matrix import read_rows
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._scale import resolve_scale, to_linear
from scdeconv._signature import NO_TISSUE
from scdeconv.io import read_bulk

Samples: TypeAlias = AnnData | pd.DataFrame | str | os.PathLike[str]
Background: TypeAlias = Samples | Iterable[str]


def read_samples(samples: Samples) -> tuple[np.ndarray, AnnData]:
    """Return a few bulk samples as linear samples x genes, with their annotation."""
    if isinstance(samples, pd.DataFrame):
        names, genes = (pd.DataFrame(index=axis.astype(str)) for axis in samples.T.axes)
        samples = AnnData(samples.T.to_numpy(dtype=float), names, genes)
    bulk = samples if isinstance(samples, AnnData) else read_bulk(samples)
    values = read_rows(bulk.X, 0, bulk.n_obs)
    what = "the other tissue's samples (give an AnnData of linear values)"
    return to_linear(values, resolve_scale(values, what=what, log1p=bulk.uns.get("log1p"))), bulk


class BackgroundFilter:
    """Bulk samples, or the reference's own types `labels`, or nothing."""

    def __init__(self, background: Background | None, scope: str, var: pd.DataFrame, gene_map: GeneMap | None) -> None:
        check_choice("background_from", scope, ("any", "own"))
        self.labels: list[str] = []
        self._own, self._high, self._tissues = scope == "own", pd.DataFrame(), pd.Index([])
        if isinstance(background, AnnData | pd.DataFrame | str | os.PathLike):
            values, bulk = read_samples(background)
            match = match_genes(var, bulk.var, gene_map=gene_map)
            by_gene = pd.DataFrame(_is_high(values).T).groupby(match.bulk).any().drop(-1, errors="ignore")
            self._high = by_gene.reindex(match.reference, fill_value=False).groupby(var.index.to_numpy()).any()
            self._tissues = pd.Index(bulk.obs.get("tissue", bulk.obs_names)).astype(str)
        elif background is not None:
            self.labels = [str(label) for label in background]

    def kept_rows(self, profiles: AnnData) -> np.ndarray:
        """Mask the profiles that are not background."""
        types = profiles.obs["cell_type"]
        if (absent := set(self.labels) - set(types)) or types.isin(self.labels).all():
            problem = f"names {listed(absent)}, which the reference lacks" if absent else "names every type"
            raise InputError(f"background= {problem}. Choose some of {listed(types.unique(), 40)}.")
        return ~types.isin(self.labels).to_numpy()

    def high(self, profiles: AnnData, linear: np.ndarray, tissue: str) -> np.ndarray:
        """Mask the genes to leave out of one tissue's signature."""
        if self.labels:
            rows = ~self.kept_rows(profiles) & ((profiles.obs["source"] == tissue).to_numpy() | (not self._own))
            return _is_high(linear[rows]).sum(axis=0) > 0
        if self._high.empty:
            return np.zeros(profiles.n_vars, dtype=bool)
        own = np.array([name == tissue or _letters(name) == _letters(tissue) != "" for name in self._tissues])
        if not self._own or tissue == NO_TISSUE:
            own[:] = True
        elif not own.any():
            raise InputError(
                f"No background sample is from {tissue!r}; they are from {listed(self._tissues.unique())}. "
                "Name each one's tissue in obs['tissue'], or set background_from='any'."
            )
        return self._high.loc[profiles.var_names, own].any(axis=1).to_numpy()


def _is_high(linear: np.ndarray) -> np.ndarray:
    """Mark genes above their row's mean, which in a real tissue is about the top tenth of those expressed."""
    detected = np.maximum((linear > 0).sum(axis=1, keepdims=True), 1)
    return linear > np.nansum(linear, axis=1, keepdims=True) / detected


def _letters(name: str) -> str:
    """Make `Small_intestine_2` equal to `small intestine`."""
    return re.sub(r"[\W\d_]", "", name.casefold())
