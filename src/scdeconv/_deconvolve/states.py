"""One tissue's part of a signature, as the arrays that the methods take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv._deconvolve.alignment import SharedGenes
from scdeconv._messages import InputError
from scdeconv._model.design import Reference
from scdeconv._model.profiles import GeneRoles
from scdeconv._model.tumour import Tumour
from scdeconv._priors import EPITHELIAL, NO_LINEAGE, Priors
from scdeconv._signature import CHOSEN, STANDARD_ERROR

#: With fewer genes than this a signature is a choice of markers, whose levels say nothing of lineages.
WHOLE_SIGNATURE = 5000
MOST_STATES = 1000
_RIBOSOMAL_GENES = 60


def commonest(lineages: np.ndarray) -> str:
    """Return the lineage that most of some states have, if any has one."""
    named = [str(lineage) for lineage in lineages if lineage != NO_LINEAGE]
    return max(named, key=named.count, default=NO_LINEAGE)


def check_totals(signature: AnnData, lineages: np.ndarray | None, symbols: np.ndarray, n_bulk_genes: int) -> None:
    """Refuse cells that were cut to variable genes against a whole bulk, since their totals are not RNA per cell."""
    n_genes = signature.uns.get("input", {}).get("n_genes", WHOLE_SIGNATURE)
    is_cut = 3 * n_genes < min(n_bulk_genes, 2 * WHOLE_SIGNATURE) and signature.uns["input"]["kind"] == "cells"
    # Ribosomal genes are kept by any choice but one for variance.
    if (
        is_cut
        and lineages is not None
        and (lineages != NO_LINEAGE).any()
        and n_genes < 2 * signature.n_vars
        and sum(symbol.upper().startswith(("RPL", "RPS")) for symbol in symbols) < _RIBOSOMAL_GENES
    ):
        raise InputError(
            f"The reference has only {n_genes:,} genes, which look chosen for being variable, and the bulk has "
            f"{n_bulk_genes:,}. They have lost each type's RNA per cell and many of its markers. Build the signature "
            "from all genes, which raw often still has; or, to go on, set cell_size='reference'."
        )


def name_lineages(states: AnnData, symbols: np.ndarray, roles: GeneRoles, priors: Priors) -> np.ndarray | None:
    """Return each state's lineage, or `None` where the signature cannot tell. A state with none has its type's."""
    stored = states.obs["lineage"].to_numpy(dtype=object) if "lineage" in states.obs else None
    if states.n_vars < WHOLE_SIGNATURE:
        return stored
    lineages, profile = priors.name_lineages(states.X, symbols, roles), states.obs["profile"].to_numpy()
    for row in np.flatnonzero(lineages == NO_LINEAGE):
        lineages[row] = commonest(lineages[profile == profile[row]])
    return lineages


@dataclass(frozen=True)
class States:
    """The states that can be seen among the shared genes of one tissue. A type with none is its own only state."""

    tissue: str
    obs: pd.DataFrame
    #: Normalised states x `genes`, and those genes' places among the shared ones.
    reference: Reference
    genes: np.ndarray
    #: The labels of the types that are seen, and each state's type among them.
    labels: np.ndarray
    type_of: np.ndarray
    #: Whether the genes are a fair part of the bulk's and not a choice of markers; and whether cells are behind them.
    is_whole: bool
    are_of_cells: bool

    @classmethod
    def of(cls, states: AnnData, tissue: str, shared: SharedGenes, fitted: np.ndarray) -> "States":
        """Keep the tissue's rows and chosen genes, and of those the genes in the mask `fitted` if they will do."""
        rows = np.flatnonzero(states.obs["tissue"].to_numpy() == tissue)
        if len(rows) > MOST_STATES:
            raise InputError(
                f"The signature has {len(rows):,} states for tissue {tissue!r}, and a fit takes {MOST_STATES:,}. "
                "Build it with a broader state_key=."
            )
        profiles, n_types = shared.take(states.X[rows]), len(set(states.obs["profile"].to_numpy()[rows]))
        chosen = shared.take(states.layers[CHOSEN][rows[:1]])[0] if CHOSEN in states.layers else np.ones_like(fitted)
        expressed = (profiles > 0) & chosen
        seen = expressed.any(axis=1)
        will_do = (expressed & fitted).any(axis=1)[seen].all() and (chosen & fitted).sum() > n_types
        genes, obs = np.flatnonzero(chosen & fitted if will_do else chosen), states.obs.iloc[rows[seen]]
        type_of, labels = pd.factorize(obs["cell_type"].to_numpy(dtype=object))
        if len(genes) <= n_types or len(labels) < 2:
            raise InputError(
                f"The {len(genes)} genes that the bulk shares with the signature cannot tell the {n_types} cell types "
                f"of tissue {tissue!r} apart. Give the bulk with all its genes, or build the signature with more."
            )
        profiles = profiles.take(genes, axis=1)[seen]
        errors = shared.take(states.layers[STANDARD_ERROR][rows[seen]]).take(genes, axis=1)
        support = obs["n_references"].to_numpy(dtype=float) if "n_references" in obs else np.ones(len(obs))
        reference = Reference.of(profiles, errors, type_of, is_array=states.uns["platform"] == "array", support=support)
        is_whole = 2 * len(genes) >= min(WHOLE_SIGNATURE, len(shared.match.bulk))
        of_cells = states.uns.get("input", {}).get("kind") == "cells" or (obs["rna_content"].to_numpy() > 0).any()
        return cls(tissue, obs, reference, genes, labels, type_of, is_whole, bool(of_cells))

    @cached_property
    def lineages(self) -> np.ndarray:
        """Each state's lineage, or "other"."""
        unnamed = np.full(len(self.obs), NO_LINEAGE, dtype=object)
        return self.obs["lineage"].to_numpy(dtype=object) if "lineage" in self.obs else unnamed

    def column(self, name: str, default: float = np.nan) -> np.ndarray:
        """Return a column of numbers that a signature may lack."""
        return self.obs[name].to_numpy(dtype=float) if name in self.obs else np.full(len(self.obs), float(default))

    def tumour(self, malignant: list[str], *, added: bool) -> Tumour | None:
        """Find the malignant states and their normal kin. A tumour that is `added` is taken to be epithelial."""
        own = np.isin(self.labels, malignant)[self.type_of]
        if added and not self.is_whole:
            raise InputError(
                f"malignant=True finds a tumour by what the other types leave, which {len(self.genes):,} marker genes "
                "cannot show. Use a signature with all its genes, or one that has tumour cells."
            )
        if not own.any() and not added:
            return None
        lineage = commonest(self.lineages[own]) if own.any() else EPITHELIAL
        return Tumour(own, ~own & (self.lineages == lineage) & (lineage != NO_LINEAGE))
