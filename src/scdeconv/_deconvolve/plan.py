"""Everything that is settled before any sample is fitted: the genes, the unit, and a fitter for each tissue."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._deconvolve.alignment import Alignment, SharedGenes
from scdeconv._deconvolve.arguments import Options
from scdeconv._deconvolve.coverage import MARKER, describe_markers, mark
from scdeconv._deconvolve.fitting import Fitter
from scdeconv._deconvolve.qc import BulkGenes
from scdeconv._deconvolve.reader import BulkReader
from scdeconv._deconvolve.states import States, check_totals, commonest, name_lineages
from scdeconv._deconvolve.unit import measure
from scdeconv._deconvolve.unknown import matched_share
from scdeconv._genes import GeneMap, gene_symbols
from scdeconv._model.profiles import WHOLE_TRANSCRIPTOME
from scdeconv._result import Result
from scdeconv._signature import CHOSEN, STANDARD_ERROR, STATES, components

_SIZE_SOURCES = {"given": "given", "prior": "published", "reference": "reference"}


@dataclass(frozen=True)
class Plan:
    """`genes` counts those supplied and matched. `matched_share` is there if the unknown share is asked for."""

    alignment: Alignment
    length_power: int
    fitters: dict[str, Fitter]
    genes: dict[str, str | int]
    matched_share: np.ndarray | None

    @classmethod
    def of(
        cls,
        bulk: AnnData,
        reader: BulkReader,
        signature: AnnData,
        tissues: np.ndarray,
        options: Options,
        *,
        unit: str,
        quantile_map: bool,
        gene_map: GeneMap | None,
        gene_length: Any,
    ) -> "Plan":
        """Align the bulk with the signature. Nothing here depends on which tissues the other samples are of."""
        priors, symbols = options.priors, gene_symbols(signature.var, gene_map)
        shared, roles = SharedGenes.of(signature, symbols, bulk, gene_map, gene_length), priors.roles(symbols)
        states = components(signature, states=options.method == "robust")
        if (lineages := name_lineages(states, symbols, roles, priors)) is not None:
            states.obs["lineage"] = pd.Series(lineages, states.obs_names, dtype=object)
        if options.method == "robust" and isinstance(options.cell_size, str) and options.cell_size == "auto":
            check_totals(signature, lineages, symbols, bulk.n_vars)
        if options.method != "robust" and signature.uns.get("input", {}).get("kind") == "samples":
            states.obs["rna_content"] = np.nan  # the papers' methods report the weights of such profiles
        platform = str(states.uns["platform"])
        bulk_symbols = gene_symbols(bulk.var, gene_map)
        bulk_genes = BulkGenes(bulk_symbols, priors.markers(bulk_symbols))
        unfiltered = priors.are_unfiltered(bulk_genes.markers) or bulk.n_vars > 1.5 * WHOLE_TRANSCRIPTOME
        measured = measure(
            reader, bulk.var, shared, shared.take(states.X), platform, unit, gene_map, unfiltered=unfiltered
        )

        used = np.isin(signature.obs["tissue"].to_numpy(), pd.unique(tissues))
        if not used.all():
            states.obs["profile"] = (np.cumsum(used) - 1)[states.obs["profile"].to_numpy()]
            signature = signature[used].copy()
        layers = {
            name: np.asarray(signature.layers[name]) for name in (STANDARD_ERROR, CHOSEN) if name in signature.layers
        }
        aligned = AnnData(
            shared.take(np.asarray(signature.X)),
            obs=signature.obs.copy(),
            var=shared.var,
            layers={
                name: shared.take(table)
                for name, table in (
                    layers | {MARKER: mark(signature, roles.fitted, shared.match.reference >= 0)}
                ).items()
            },
            uns={name: value for name, value in signature.uns.items() if name != STATES} | {"platform": platform},
        )
        alignment = Alignment(reader, aligned, shared.match.bulk, measured.unit, quantile_map)

        roles = roles.of(shared.columns)
        in_genes = matched_share(alignment, priors.roles(bulk_symbols).fitted) if options.unknown else None
        by_tissue = [States.of(states, tissue, shared, roles.fitted) for tissue in pd.unique(tissues)]
        del states  # makes room for the fitters' own work
        fitters = {own.tissue: Fitter(alignment, own, roles, bulk_genes, measured, options) for own in by_tissue}
        return cls(alignment, measured.length_power, fitters, shared.match.record, in_genes)

    def record(self, result: Result, options: Options) -> dict[str, Any]:
        """Return what is stored of how a result came about."""
        alignment, types = self.alignment, self._describe_types(result)
        sources = " ".join(types["cell_size_source"])
        return {
            "method": options.method,
            "parameters": asdict(options.parameters),
            "scale": alignment.reader.scale,
            "unit": alignment.unit,
            "has_lengths": bool(np.isfinite(alignment.signature.var["bulk_length"].to_numpy()).mean() > 0.5),
            "quantile_map": alignment.quantile_map,
            "malignant": np.array(options.malignant, dtype=str),
            "adds_malignant": options.adds_malignant,
            "unknown": options.unknown,
            "permutations": options.permutations,
            "cell_size": next((name for word, name in _SIZE_SOURCES.items() if word in sources), "none"),
            "genes": {**self.genes, "n_used": int(result.metrics["n_genes"].max())},
            "cell_types": types,
            _slots.SIGNATURE: alignment.signature,
        }

    def _describe_types(self, result: Result) -> pd.DataFrame:
        """Return each profile's lineage, markers and RNA per cell, the last as it was in the tissue's median sample."""
        obs, tissues = self.alignment.signature.obs, result.metrics["tissue"]
        size, sd = np.full((2, len(obs)), np.nan)
        source, lineage = np.full(len(obs), "none", dtype=object), np.full(len(obs), "other", dtype=object)
        for tissue, fitter in self.fitters.items():
            gaps, profile = result.metrics["size_gap"][tissues == tissue], fitter.states.obs["profile"].to_numpy()
            gap = np.median(gaps[np.isfinite(gaps)]) if np.isfinite(gaps).any() else 1.0
            log_size, covariance = fitter.sizes.at(np.asarray(gap))
            for row in np.unique(profile):
                own = np.flatnonzero(profile == row)
                size[row], sd[row] = np.exp(log_size[own].mean()), np.sqrt(covariance.diagonal()[own].mean())
                source[row] = str(fitter.sizes.sources[int(gap > 0), own[0]])
                lineage[row] = commonest(fitter.states.lineages[own])
        sizes = {"lineage": lineage, "cell_size": size, "cell_size_sd": sd, "cell_size_source": source}
        own_columns = {name: obs[name].array for name in ("tissue", "cell_type", "source")}
        return pd.DataFrame(own_columns | describe_markers(self.alignment, tissues) | sizes, index=obs.index)
