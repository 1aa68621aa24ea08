"""From the weights of states to shares of the RNA and of the cells."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from scdeconv._deconvolve.align import Table
from scdeconv._deconvolve.weights import Weights
from scdeconv._measurement.thresholds import COMPUTED_MIXTURES
from scdeconv._messages import InputError, check_choice, listed
from scdeconv._model.prior import cosines
from scdeconv._model.uncertainty import CellSizes, SizeEvidence, leakage, normalise, posterior_sizes
from scdeconv._priors import MALIGNANT
from scdeconv._signature import STATES

CellSize: TypeAlias = Literal["auto", "reference"] | Mapping[str, float] | pd.Series

#: The error of the unknown share.
UNKNOWN_SD = 0.08


class Shares(NamedTuple):
    """Shares of the cells or of the RNA, with one row a sample. A method may have no covariances."""

    states: np.ndarray
    types: np.ndarray
    covariance: np.ndarray | None = None
    #: Only where the types have states.
    state_covariance: np.ndarray | None = None


class Fractions(NamedTuple):
    """One tissue's answer. `sizes` has each state's RNA per cell, and `sources` says where each comes from."""

    cells: Shares
    rna: Shares
    sizes: CellSizes
    sources: np.ndarray


def to_cells(table: Table, fitted: Weights) -> Fractions:
    """Turn weights into shares of the RNA, and divide those by RNA per cell."""
    states, n_added = table.states, len(table.options.added)
    # The last columns are the added types, or else foreign RNA, which is no type.
    type_of = np.append(states.reference.type_of, len(states.labels) + np.arange(n_added) if n_added else -1)
    more = (0, len(type_of) - len(states.obs))
    rna = states.reference.factors * states.column("total", 1) * states.column("rna_calibration", 1)
    rna_of_weight, (sizes, sources) = np.pad(rna, more, "median"), _cell_sizes(table, more)
    cells_of_weight = (
        rna_of_weight * np.pad(states.column("cell_calibration", 1), more, constant_values=1) / np.exp(sizes.log_size)
    )

    members = (type_of[:, None] == np.arange(type_of.max() + 1)).astype(float)
    genes, reference = np.flatnonzero(states.gene_weights), states.reference
    profiles, variance = reference.profiles[:, genes], reference.errors[:, genes] ** 2
    likeness = np.pad(cosines(profiles, variance, states.gene_weights[genes], reference.floor(table.parameters)), more)
    has_states = STATES in table.shared.types.uns

    def convert(block: slice) -> tuple[np.ndarray, ...]:
        weights, covariance = fitted.weights[block], None
        if fitted.covariance is not None:
            covariance = fitted.covariance[block] + leakage(weights, likeness, fitted.mismatch[block], table.parameters)
            covariance += _outer(weights) * (
                (members * fitted.shared_variance[block, None, : members.shape[1]]) @ members.T
            )
        cells = _to_shares(weights, covariance, cells_of_weight, sizes.covariance, members, with_states=has_states)
        rna = _to_shares(weights, covariance, rna_of_weight, 0, members, with_states=has_states)
        if "unknown" in fitted.metrics:
            rna = _add_unknown(rna, fitted.metrics["unknown"][block])
        return tuple(array for array in (*cells, *rna) if array is not None)

    arrays = table.map(convert, "Counting cells", 8 * len(type_of) ** 2)
    cells, rna = Shares(*arrays[: len(arrays) // 2]), Shares(*arrays[len(arrays) // 2 :])
    return Fractions(cells, rna, sizes, sources)


def check_sizes(cell_size: CellSize, labels: list[str]) -> pd.Series | None:
    """Return the user's own sizes, if they gave any."""
    if isinstance(cell_size, str):
        check_choice("cell_size", cell_size, ("auto", "reference"))
        return None
    sizes = pd.to_numeric(pd.Series(cell_size).rename(index=str), errors="coerce").astype(float).reindex(labels)
    if len(wrong := sizes.index[~(np.isfinite(sizes) & (sizes > 0))]):
        raise InputError(f"cell_size= needs a positive number for every type, and has none for {listed(wrong)}.")
    return sizes


def _cell_sizes(table: Table, more: tuple[int, int]) -> tuple[CellSizes, np.ndarray]:
    """Return the RNA per cell of each state and of `more` columns that are sized as a tumour; and each one's source."""
    states, choice, measurement = table.states, table.options.cell_size, table.measurement

    def padded(values: np.ndarray, last: Any = np.nan) -> np.ndarray:
        return np.append(values, [last] * more[1])

    if isinstance(choice, pd.Series):
        sizes = padded(choice[states.labels].to_numpy()[states.reference.type_of], choice.get(MALIGNANT, 1))
        return CellSizes.known(sizes), np.full(len(sizes), "given")
    lineages = table.options.priors.lineages
    lineage = lineages.index.get_indexer(padded(np.where(states.is_malignant, MALIGNANT, states.lineages), MALIGNANT))
    if (lineage[: len(states.obs)] < 0).all():  # nothing gives a tumour's size a scale
        lineage[:] = -1
    prior = (np.append(lineages[name].to_numpy(dtype=float), 1)[lineage] for name in ("rna_content", "sd"))
    own = (padded(states.column(name)) for name in ("rna_content", "n_cells", "rna_content_sd"))
    evidence = SizeEvidence(lineage, *prior, *own)
    is_own = measurement.platform == "same" and (states.are_of_cells or measurement.scatter < COMPUTED_MIXTURES)
    if (is_own or choice == "reference") and states.are_of_cells:
        # Sums of the reference's kind of cells follow their totals, whatever those mean.
        totals = padded(states.column("total", 1) / states.column("depth", 1))
        evidence = evidence._replace(content=np.where(evidence.content > 0, evidence.content, totals))
    counted, has_prior = evidence.content > 0, lineage >= 0
    if choice == "auto" and not is_own:
        sources = np.array(["none", "reference", "prior", "prior and reference"])[counted + 2 * has_prior]
        return posterior_sizes(evidence, table.parameters.content_sd), sources
    if not counted.any():
        return CellSizes.known(np.ones(len(counted))), np.full(len(counted), "none")
    return posterior_sizes(evidence, 0), np.where(counted, "reference", np.where(has_prior, "prior", "none"))


def _to_shares(
    weights: np.ndarray,
    covariance: np.ndarray | None,
    factors: np.ndarray,
    factor_covariance: np.ndarray | float,
    members: np.ndarray,
    *,
    with_states: bool,
) -> Shares:
    """Multiply weights by factors with some doubt in their logs, scale them to sum 1, and sum them to types.

    `members` is columns x types. A column of no type, which is foreign RNA, does not count.
    """
    factors = factors * members.any(axis=1)
    amounts = weights * factors
    if covariance is None:
        shares = amounts / amounts.sum(axis=1, keepdims=True)
        return Shares(shares, shares @ members)
    shares, covariance = normalise(amounts, covariance * _outer(factors) + factor_covariance * _outer(amounts))
    of_types = (members.T @ covariance @ members).astype(np.float32)
    return Shares(shares, shares @ members, of_types, covariance.astype(np.float32) if with_states else None)


def _add_unknown(shares: Shares, unknown: np.ndarray) -> Shares:
    """Make room for a last column of unknown RNA. Where its share is NaN, the others stay shares of the known."""
    known = 1 - np.nan_to_num(unknown)[:, None]
    unknown = np.where(np.isnan(shares.types[:, 0]), np.nan, unknown)
    widened = Shares(shares.states * known, np.column_stack([shares.types * known, unknown]))
    if shares.covariance is None:
        return widened
    doubt = UNKNOWN_SD**2 * _outer(np.hstack([-shares.types, np.ones_like(known)]))
    covariance = np.pad(shares.covariance * known[:, :, None] ** 2, ((0, 0), (0, 1), (0, 1))) + doubt
    if shares.state_covariance is not None:
        of_states = shares.state_covariance * known[:, :, None] ** 2 + UNKNOWN_SD**2 * _outer(shares.states)
        widened = widened._replace(state_covariance=of_states.astype(np.float32))
    return widened._replace(covariance=covariance.astype(np.float32))


def _outer(rows: np.ndarray) -> np.ndarray:
    return rows[..., :, None] * rows[..., None, :]
