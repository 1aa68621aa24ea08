"""From the weights of states to shares of RNA and of cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from scdeconv._deconvolve.states import States
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._model.cell_size import CellSizes, SizeEvidence, posterior_sizes
from scdeconv._model.parameters import Parameters
from scdeconv._model.robust import Weights
from scdeconv._model.tumour import Tumour
from scdeconv._model.uncertainty import normalise
from scdeconv._priors import MALIGNANT, Priors

CellSize: TypeAlias = Literal["auto", "reference"] | Mapping[str, float] | pd.Series

_UNKNOWN_SD = 0.08


def check_sizes(cell_size: CellSize, labels: list[str]) -> pd.Series | None:
    """Return the user's own sizes, if they gave any."""
    if isinstance(cell_size, str):
        check_choice("cell_size", cell_size, ("auto", "reference"))
        return None
    sizes = pd.to_numeric(pd.Series(cell_size).rename(index=str), errors="coerce").astype(float).reindex(labels)
    if len(wrong := sizes.index[~(np.isfinite(sizes) & (sizes > 0))]):
        raise InputError(f"cell_size= needs a positive number for every type, and has none for {listed(wrong)}.")
    return sizes


@dataclass(frozen=True)
class Sizes:
    """RNA per cell of each state and, last, of a tumour that the reference lacks."""

    #: In sums of the reference's own kind of cells, and in a sample from another platform.
    own: CellSizes
    other: CellSizes
    #: For each of the two, where each state's size comes from.
    sources: np.ndarray

    @classmethod
    def choose(
        cls,
        states: States,
        tumour: Tumour | None,
        cell_size: str | pd.Series,
        method: str,
        priors: Priors,
        parameters: Parameters,
    ) -> "Sizes":
        """Take the user's sizes, or weigh the prior against the reference's counts, or let it only fill their gaps."""
        if isinstance(cell_size, pd.Series):
            sizes = np.append(cell_size[states.labels].to_numpy()[states.type_of], cell_size.get(MALIGNANT, 1))
            return cls(CellSizes.known(sizes), CellSizes.known(sizes), np.full((2, len(sizes)), "given"))
        lineages = np.append(states.lineages.astype(object), MALIGNANT)
        if tumour is not None:
            lineages[:-1][tumour.malignant] = MALIGNANT
        lineage = priors.lineages.index.get_indexer(lineages)
        if (lineage[:-1] < 0).all():  # nothing gives a tumour's size a scale
            lineage[-1] = -1
        prior = (np.append(priors.lineages[name].to_numpy(dtype=float), 1)[lineage] for name in ("rna_content", "sd"))
        own = (np.append(states.column(name), np.nan) for name in ("rna_content", "n_cells", "rna_content_sd"))
        evidence = SizeEvidence(lineage, *prior, *own)
        counted, has_prior = evidence.content > 0, lineage >= 0
        # Sums of the reference's kind of cells follow their totals, whatever those mean.
        totals = (
            np.append(states.column("total", 1) / states.column("depth", 1), np.nan) if states.are_of_cells else np.nan
        )
        summed = evidence._replace(content=np.where(counted, evidence.content, totals))
        own_platform, own_sources = _as_counted(summed, parameters)
        if cell_size == "reference":
            return cls(own_platform, own_platform, np.array([own_sources] * 2))
        if method != "robust":
            as_counted, sources = _as_counted(evidence, parameters)
            return cls(own_platform, as_counted, np.array([own_sources, sources]))
        sources = np.array(["none", "reference", "prior", "prior and reference"])[counted + 2 * has_prior]
        return cls(
            own_platform, posterior_sizes(evidence, parameters.content_sd, parameters), np.array([own_sources, sources])
        )

    def at(self, gap: np.ndarray) -> CellSizes:
        """Return samples' sizes, given how far each is from the reference's platform."""
        return CellSizes(
            *(own + np.multiply.outer(gap, other - own) for own, other in zip(self.own, self.other, strict=True))
        )


def _as_counted(evidence: SizeEvidence, parameters: Parameters) -> tuple[CellSizes, np.ndarray]:
    """Take counts per cell as they are, and fill their gaps from the prior. Return each size's source too."""
    counted = evidence.content > 0
    if not counted.any():
        return CellSizes.known(np.ones(len(counted))), np.full(len(counted), "none")
    sources = np.where(counted, "reference", np.where(evidence.lineage >= 0, "prior", "none"))
    return posterior_sizes(evidence, 0, parameters), sources


class Shares(NamedTuple):
    """One quantity, with one row a sample."""

    states: np.ndarray
    types: np.ndarray
    covariance: np.ndarray


def to_quantity(
    fitted: Weights, factors: np.ndarray, factor_covariance: np.ndarray | float, type_of: np.ndarray
) -> Shares:
    """Multiply weights by factors with some doubt in their logs, sum them to types, and scale those to sum 1.

    The weights of the last column, foreign RNA, count only if `type_of` gives it a type.
    """
    members = (type_of[:, None] == np.arange(type_of.max() + 1)).astype(float)
    amounts = fitted.weights * factors
    summed = amounts @ members
    total = summed.sum(axis=1, keepdims=True)
    if np.isnan(fitted.covariance).all():
        return Shares(amounts / total, summed / total, np.broadcast_to(np.nan, (*summed.shape, summed.shape[1])))
    covariance = members.T @ (fitted.covariance * _outer(factors) + factor_covariance * _outer(amounts)) @ members
    own = (
        fitted.shared_variance[:, : summed.shape[1]] * summed**2
        + fitted.spillover_variance * total**2 / summed.shape[1]
    )
    np.einsum("sii->si", covariance)[:] += own
    return Shares(amounts / total, *normalise(summed, covariance))


def add_unknown(shares: Shares, unknown: np.ndarray) -> Shares:
    """Make room for a last column of unknown RNA. Where its share is NaN, the others stay shares of the known."""
    known = 1 - np.nan_to_num(unknown)[:, None]
    doubt = _UNKNOWN_SD**2 * _outer(np.hstack([-shares.types, np.ones_like(known)]))
    covariance = np.pad(shares.covariance * known[:, :, None] ** 2, ((0, 0), (0, 1), (0, 1)))
    return Shares(shares.states * known, np.column_stack([shares.types * known, unknown]), covariance + doubt)


def _outer(rows: np.ndarray) -> np.ndarray:
    return rows[..., :, None] * rows[..., None, :]
