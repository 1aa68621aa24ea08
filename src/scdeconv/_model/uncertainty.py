"""How far the weights and RNA per cell may be off, and how that carries over to shares and their intervals."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from scdeconv._messages import InputError
from scdeconv._model.design import Design
from scdeconv._model.parameters import Parameters

#: The SD of the log of RNA per cell: among one type's cells, between donors, and among types of unknown lineage.
CELL_SD, DONOR_SD, ANY_TYPE_SD = 0.5, 0.07, 1.2
#: Doubt about a size that nothing speaks of would otherwise swamp what the genes say.
MOST_DOUBT = 0.4
#: A weight near 0 of which the genes say nothing is known to within this share of all.
BLIND_SHARE = 0.05


class CellSizes(NamedTuple):
    """The log of each state's RNA per cell, with its covariance."""

    log_size: np.ndarray
    covariance: np.ndarray

    @classmethod
    def known(cls, sizes: np.ndarray) -> "CellSizes":
        """Take sizes as they are. They still differ between donors."""
        return cls(np.log(sizes), DONOR_SD**2 * np.eye(len(sizes)))


class SizeEvidence(NamedTuple):
    """One value for each state, and NaN where there is none."""

    #: Equal numbers mark one lineage, and -1 none. Its RNA per cell, and the SD of the log of that.
    lineage: np.ndarray
    prior: np.ndarray
    prior_sd: np.ndarray
    #: Counts per cell in the reference, the cells behind that, and the SD of its log between combined references.
    content: np.ndarray
    n_cells: np.ndarray
    content_sd: np.ndarray


def posterior_sizes(evidence: SizeEvidence, content_sd: float) -> CellSizes:
    """Condition the prior on the counts per cell. Those tell only ratios, since the reference's depth is unknown.

    The result is in the reference's counts if it has any, and else in T cells.
    """
    has_prior, seen = evidence.lineage >= 0, evidence.content > 0
    mean = np.log(evidence.prior)
    mean = np.where(has_prior, mean, mean[has_prior].mean() if has_prior.any() else 0)
    sd = np.where(has_prior, evidence.prior_sd, ANY_TYPE_SD if seen.any() else MOST_DOUBT)
    related = ((evidence.lineage[:, None] == evidence.lineage) & has_prior) | np.eye(len(sd), dtype=bool)
    # Half of a lineage's doubt is common to its types, and half is each one's own.
    covariance = (related + np.eye(len(sd))) / 2 * np.outer(sd, sd) + DONOR_SD**2 * np.eye(len(sd))
    if seen.any():
        sampling = np.where(evidence.n_cells > 1, CELL_SD**2 / np.maximum(evidence.n_cells, 1), 0)
        noise = content_sd**2 + sampling * (content_sd > 0) + np.nan_to_num(evidence.content_sd) ** 2
        precision = np.linalg.inv(covariance[np.ix_(seen, seen)] + np.diag(noise[seen] + 1e-9))
        difference, towards = np.log(evidence.content[seen]) - mean[seen], precision.sum(axis=0)
        depth = towards @ difference / towards.sum()
        gain = covariance[:, seen] @ (precision - np.outer(towards, towards) / towards.sum())
        mean, covariance = mean + depth + gain @ difference, covariance - gain @ covariance[seen]
    tame = np.minimum(1, MOST_DOUBT / np.sqrt(np.maximum(covariance.diagonal(), 1e-12)))
    return CellSizes(mean, covariance * np.outer(tame, tame) + DONOR_SD**2 * np.eye(len(sd)))


def fit_covariance(design: Design, weights: np.ndarray, information: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Return the covariance of the weights from the scatter of the genes, as samples x rows x rows."""
    precision = parameters.information * (np.tril(information) + np.tril(information, -1).mT)
    # Where genes say nothing, a weight is known to within itself.
    blind = weights + BLIND_SHARE * weights.sum(axis=1, keepdims=True)
    np.einsum("sii->si", precision)[:] += np.maximum(design.prior.within / 2, 1) / blind**2
    return np.linalg.inv(precision)


def profile_error(design: Design, n_states: int) -> np.ndarray:
    """Return each state's squared relative standard error, in the genes that speak for it."""
    profiles = design.profiles[:n_states]
    evidence = design.gene_weight * (profiles / (profiles.sum(axis=0) + 1e-9)) ** 2 + 1e-300
    return np.average(np.minimum(design.variance[:n_states] / (profiles**2 + 1e-9), 1), weights=evidence, axis=1)


def leakage(weights: np.ndarray, likeness: np.ndarray, mismatch: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Return the covariance of what states are mistaken for each other on another platform.

    Most passes between states that are alike, and leaves their sum as it is. So a rare type that is like no abundant
    one has a narrow interval.
    """
    covariance = -((parameters.exchange * likeness**2 * (weights[:, :, None] + weights[:, None])) ** 2)
    spillover = parameters.spillover**2 * weights * weights.sum(axis=1, keepdims=True)
    np.einsum("sii->si", covariance)[:] += spillover - covariance.sum(axis=2)
    smear = parameters.smear * (weights.mean(axis=1, keepdims=True) - weights)
    return mismatch[:, None, None] * covariance + smear[:, :, None] * smear[:, None]


def normalise(amounts: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale amounts to sum 1, and carry their covariance along to first order."""
    total = amounts.sum(axis=1, keepdims=True)
    shares, with_total = amounts / total, covariance.sum(axis=2)
    cross = shares[:, :, None] * (with_total - shares * with_total.sum(axis=1, keepdims=True) / 2)[:, None, :]
    return shares, (covariance - cross - cross.mT) / total[:, :, None] ** 2


def bounds(shares: np.ndarray, variance: np.ndarray, level: float, offset: float) -> tuple[np.ndarray, np.ndarray]:
    """Return intervals that are normal in log((share + offset) / (1 - share + offset)), within 0 and 1."""
    if not 0 < level < 1:
        raise InputError(f"level={level} is not a probability. Use, for example, 0.9.")
    own, rest = shares + offset, 1 - shares + offset
    margin = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(np.maximum(variance, 0)) * (1 / own + 1 / rest)
    margin = np.minimum(margin, 50)
    lower, upper = (own * rest * np.expm1(step) / (own * np.exp(step) + rest) for step in (-margin, margin))
    return np.maximum(shares + lower, 0), np.minimum(shares + upper, 1)
