"""The runner behind every method: from a block of linear samples of one tissue to shares and QC metrics."""

from typing import Any, NamedTuple

import numpy as np

from scdeconv._deconvolve.alignment import Alignment, relative_lengths
from scdeconv._deconvolve.arguments import Options
from scdeconv._deconvolve.other_methods import OtherMethod
from scdeconv._deconvolve.qc import Block, BulkGenes, QualityControl
from scdeconv._deconvolve.quantities import Shares, Sizes, to_quantity
from scdeconv._deconvolve.states import States
from scdeconv._deconvolve.unit import Measurement
from scdeconv._messages import InputError
from scdeconv._model.design import even_genes, weigh_genes
from scdeconv._model.diagnostics import Flag, is_foreign, platform_gap, platform_scatter
from scdeconv._model.objective import Samples
from scdeconv._model.profiles import GeneRoles, background, best, one_count, per_million
from scdeconv._model.robust import Robust, Weights
from scdeconv._model.tumour import gather_tumour
from scdeconv._priors import MALIGNANT, T_CELL


class Fits(NamedTuple):
    """A block's answers, for the fitter's states and `labels`."""

    cells: Shares
    rna: Shares
    metrics: dict[str, Any]


class Fitter:
    """Prepares one tissue's profiles once, and then fits any number of blocks, from any thread."""

    def __init__(
        self,
        alignment: Alignment,
        states: States,
        roles: GeneRoles,
        bulk_genes: BulkGenes,
        measured: Measurement,
        options: Options,
    ) -> None:
        signature, parameters, added = alignment.signature, options.parameters, options.adds_malignant
        self.states, self.labels = states, [*states.labels, *[MALIGNANT] * added]
        self._measured, self._options = measured, options
        is_array = signature.uns["platform"] == "array"
        # Two arrays' backgrounds are compared over the same genes.
        self._background_from_own_genes = is_array or alignment.quantile_map
        self._reference = reference = states.reference
        self._mean_profile = reference.profiles.mean(axis=0)
        self._count_scale = relative_lengths(signature.var)[states.genes] ** measured.length_power

        if added and measured.has_background and not is_array:
            raise InputError(
                "malignant=True finds a tumour by what the other types leave, which an array does not show against a "
                "sequenced reference. Use a reference that has tumour cells, and name them as malignant=."
            )
        self._tumour = tumour = states.tumour(options.malignant, added=added)
        discounted, roles = reference.discounted(parameters.discount), roles.of(states.genes)
        is_t_cell, log_length = states.lineages == T_CELL, np.log(signature.var["length"].to_numpy()[states.genes])
        has_siblings = len(set(states.type_of[is_t_cell])) > 1 or "lineage" not in states.obs
        weights = weigh_genes(discounted, (roles.cd4 | roles.cd8) & has_siblings, parameters)
        malignant = None if tumour is None else tumour.malignant
        if options.has_errors:
            self._robust = Robust(discounted, weights, roles, log_length, is_t_cell, malignant, parameters)
        self._other = None if options.method == "robust" else OtherMethod(signature, states, measured, options)
        self._even = even_genes(reference, parameters.floor)
        self._even_profiles = reference.profiles[:, self._even]
        self._even_variance = reference.errors[:, self._even] ** 2
        judged = np.union1d(self._even, best(weights, 2 * len(self._even), np.flatnonzero(weights)))
        self._qc = QualityControl(
            alignment, states, reference.profiles, judged, bulk_genes, options.priors, is_tumour=tumour is not None
        )

        self._type_of = np.append(states.type_of, len(states.labels) if added else -1)
        rna = reference.factors * states.column("total", 1) * states.column("rna_calibration", 1)
        self._rna_of_weight = np.append(rna, np.median(rna))
        self._cells_of_weight = self._rna_of_weight * np.append(states.column("cell_calibration", 1), 1)
        self.sizes = Sizes.choose(states, tumour, options.cell_size, options.method, options.priors, parameters)

    def __call__(self, values: np.ndarray, shared: np.ndarray) -> Fits:
        """Fit usable linear samples, given over the bulk's genes and over the shared ones."""
        block, parameters = self._normalise(values, shared), self._options.parameters
        fitted, metrics = self._fit(block)
        explained = fitted.weights[:, :-1].sum(axis=1)
        mixture = fitted.weights[:, :-1] / explained[:, None]
        scatter = self._scatter(block.samples, mixture)
        gap = platform_gap(scatter, parameters)

        flags = ~fitted.converged * Flag.NOT_CONVERGED
        # Weights sum to the explained share of a sample only on a whole, sequenced transcriptome.
        if self._other is not None or not self.states.is_whole or self._measured.has_background:
            explained = np.ones(len(values))
        if not self._options.adds_malignant:
            flags |= is_foreign(explained, gap) * Flag.FOREIGN
        if self._tumour is not None and self._other is None:
            fitted = gather_tumour(fitted, self._tumour, gap, explained, parameters)
        metrics |= self._qc(block, mixture, flags) | {"platform_gap": gap}

        # Profiles of samples mix exactly only in a computer. Real cells have their sizes, even on one platform.
        metrics["size_gap"] = gap if self.states.are_of_cells else platform_gap(3 * scatter, parameters)
        log_size, doubt = self.sizes.at(metrics["size_gap"])
        cells = to_quantity(fitted, self._cells_of_weight / np.exp(log_size), doubt, self._type_of)
        return Fits(cells, to_quantity(fitted, self._rna_of_weight, 0, self._type_of), metrics)

    def _normalise(self, values: np.ndarray, shared: np.ndarray) -> Block:
        """Bring the tissue's genes to counts per million, in the reference's unit."""
        own, levels = np.take(shared, self.states.genes, axis=1), np.zeros(len(values))
        if self._measured.has_background:
            levels = background(own if self._background_from_own_genes else values)
            own -= levels[:, None]
        count = 0 * levels if self._measured.has_background else one_count(own)
        if self._measured.length_power:
            own *= self._count_scale
        factors = per_million(np.maximum(own, 0) if levels.any() else own, self._mean_profile)
        own *= factors[:, None]
        if levels.any():
            np.maximum(own + (levels * factors)[:, None], 0, out=own)
        floor = np.full(len(own), self._reference.floor(self._options.parameters))
        return Block(values, shared, levels, Samples(own, levels * factors, floor, count * factors, self._count_scale))

    def _scatter(self, samples: Samples, mixture: np.ndarray) -> np.ndarray:
        return platform_scatter(
            samples.of_genes(self._even), mixture @ self._even_profiles, mixture**2 @ self._even_variance
        )

    def _fit(self, block: Block) -> tuple[Weights, dict[str, Any]]:
        """Return the weights of the normalised profiles, with what only the method knows of each sample."""
        metrics: dict[str, Any] = {}
        if self._options.has_errors:
            scatter = self._scatter(block.samples, self._reference.averaging.mean(axis=0, keepdims=True))
            some = block.samples.of_genes(self._robust.genes)
            fitted = self._robust(some, platform_gap(scatter, self._options.parameters))
            metrics["n_genes"] = np.isfinite(some.values).sum(axis=1)
        if self._options.unknown:
            signal = block.samples.values - block.samples.background[:, None]
            known = fitted.weights[:, :-1] * (np.isfinite(signal) @ self._reference.profiles.T)
            metrics["unknown"] = 1 - known.sum(axis=1) / np.nansum(signal, axis=1)
        if self._other is not None:
            weights, converged, metrics["p_value"], metrics["n_genes"] = self._other(block.shared)
            fitted = Weights.without_errors(weights / self._reference.factors, converged)
        return fitted, metrics
