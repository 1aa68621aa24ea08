"""QC metrics and flags: how each sample compares with the mixture of its fitted shares, whatever the method."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from scdeconv._deconvolve.alignment import Alignment
from scdeconv._deconvolve.coverage import MARKER
from scdeconv._deconvolve.states import States
from scdeconv._messages import listed
from scdeconv._model.diagnostics import FEWEST_COUNTS, LEAST_CORRELATION, LEAST_COVERAGE, Flag, agreement, has_lineage
from scdeconv._model.objective import Samples
from scdeconv._model.profiles import WHOLE_TRANSCRIPTOME, best
from scdeconv._priors import Priors

_INCIDENTAL, _TUMOUR_FAMILIES = "incidental", ("epithelial", "neural")
_GENES_NAMED, _NAMED_RATIO = 10, 4


class BulkGenes(NamedTuple):
    """The symbols of all the bulk's genes, and each lineage's markers among them."""

    symbols: np.ndarray
    markers: dict[str, np.ndarray]


class Block(NamedTuple):
    """Linear samples over the bulk's genes and the shared ones, their backgrounds, and their normalised form."""

    values: np.ndarray
    shared: np.ndarray
    background: np.ndarray
    samples: Samples


class QualityControl:
    """`profiles` are the states' in counts per million, and `judged` the genes that the correlation is taken over."""

    def __init__(
        self,
        alignment: Alignment,
        states: States,
        profiles: np.ndarray,
        judged: np.ndarray,
        bulk_genes: BulkGenes,
        priors: Priors,
        *,
        is_tumour: bool,
    ) -> None:
        signature = alignment.signature
        self._profiles, self._judged, self._bulk_symbols = profiles, judged, bulk_genes.symbols
        self._symbols, self._genes = signature.var["symbol"].to_numpy(), states.genes
        own = signature.obs["tissue"].to_numpy() == states.tissue
        self._labels, markers = signature.obs["cell_type"].to_numpy()[own], signature.layers[MARKER][own]
        self._marker_genes = np.flatnonzero(markers.any(axis=0))
        self._marker_weights = markers[:, self._marker_genes].T * np.isin(self._labels, states.labels)

        family = dict(zip(priors.lineages.index.tolist(), priors.lineages["family"].tolist(), strict=True))
        lineages = set(states.lineages)
        excused, present = {_INCIDENTAL, *(_TUMOUR_FAMILIES if is_tumour else ())}, set(map(family.get, lineages))
        place, self._lacking = np.full(signature.n_vars + 1, -1), {}
        place[states.genes] = np.arange(len(states.genes))
        for lineage, columns in bulk_genes.markers.items():
            genes = place[alignment.positions[columns]]
            # A marker that the signature lacks is silent, unless a choice of genes has dropped it from a kin type.
            kept = (genes >= 0) | ("lineage" in states.obs and family[lineage] not in present)
            if lineage not in lineages and family[lineage] not in excused and kept.sum() > 2:
                self._lacking[lineage] = columns[kept], profiles[:, genes[kept]] * (genes[kept] >= 0)

    def __call__(self, block: Block, mixture: np.ndarray, flags: np.ndarray) -> dict[str, np.ndarray]:
        """Return the metrics of samples whose states have the shares `mixture`, and which have `flags` already."""
        samples, judged = block.samples, self._judged
        floor = (samples.floor + 2 * samples.one_count)[:, None]
        base = samples.background[:, None] + floor
        correlation, rmse = agreement(samples.values[:, judged] + floor, mixture @ self._profiles[:, judged] + base)
        flags = flags | (correlation < LEAST_CORRELATION) * Flag.LOW_CORRELATION
        # Counts per million over one count's worth is the number of molecules.
        flags |= (samples.one_count * FEWEST_COUNTS > np.nansum(samples.values[:, judged], axis=1)) * Flag.FEW_COUNTS
        lineages = self._find_lineages(block, mixture)
        unexplained, missing, uncovered = np.full((3, len(mixture)), "", dtype=object)
        for row in np.flatnonzero(np.any([flags, *lineages.values()], axis=0)):
            found = [lineage for lineage, has in lineages.items() if has[row]]
            flags[row] |= bool(found) * Flag.MISSING_LINEAGE
            ratio = (samples.values[row] + floor[row]) / (mixture[row] @ self._profiles + base[row] + 2 * floor[row])
            unexplained[row], missing[row] = self._name_genes(block.values[row], ratio, found), ", ".join(found)
        lacks = np.isfinite(block.shared[:, self._marker_genes]) @ self._marker_weights < LEAST_COVERAGE
        for row in np.flatnonzero(lacks.any(axis=1)):
            flags[row] |= Flag.MISSING_MARKERS
            uncovered[row] = listed(self._labels[lacks[row]])
        flags[np.isnan(mixture[:, 0])] = Flag.NO_WEIGHT
        names = {"unexplained_genes": unexplained, "missing_lineages": missing, "missing_markers": uncovered}
        return {"flags": flags, "correlation": correlation, "rmse": rmse} | names

    def _find_lineages(self, block: Block, mixture: np.ndarray) -> dict[str, np.ndarray]:
        """Mask, for each lineage that the reference lacks, the samples that have it. All the bulk's genes count."""
        if not self._lacking:
            return {}
        totals = block.values.sum(axis=1)
        for row in np.flatnonzero(np.isnan(totals)):
            totals[row] = np.nansum(block.values[row])
        factors = 1e6 * min(block.values.shape[1] / WHOLE_TRANSCRIPTOME, 1) / totals[:, None]
        background = block.background[:, None] * factors
        return {
            lineage: has_lineage(block.values[:, columns] * factors - background, mixture @ levels + background / 3)
            for lineage, (columns, levels) in self._lacking.items()
        }

    def _name_genes(self, values: np.ndarray, ratio: np.ndarray, lineages: list[str]) -> str:
        """Name a missing lineage's markers first: the very highest ratios are often quirks of the annotation."""
        markers = (self._lacking[lineage][0] for lineage in lineages)
        names = [self._bulk_symbols[best(values, 6 // len(lineages) + 1, own[values[own] > 0])] for own in markers]
        names.append(self._symbols[self._genes[best(ratio, _GENES_NAMED, np.flatnonzero(ratio > _NAMED_RATIO))]])
        return ", ".join(pd.unique(np.concatenate(names))[:_GENES_NAMED])
