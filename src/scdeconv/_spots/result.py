"""From the fits of slides to the stored fractions, flags and warnings."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from scdeconv import _slots
from scdeconv._messages import listed
from scdeconv._model.spots import limit_types
from scdeconv._model.spots_parameters import SpotParameters
from scdeconv._model.spots_variation import SPOTS_IN_A_BLOCK
from scdeconv._result import Flag, status
from scdeconv._spots.components import Components
from scdeconv._spots.slide import MEASURES, SlideFit

#: The tables of `obsm`, by their keys' suffixes, each with its labels.
Shares = dict[str, tuple[np.ndarray, list[str]]]

# Every slide has some poor spots. A warning is for more than this share of one.
_USUAL_SHARE = 0.1
_ADVICE = {
    Flag.TOO_FEW_GENES: "have no counts of the fitted genes, so their fractions are NaN. Keep the spots under tissue",
    Flag.FEW_COUNTS: "have fewer than {:.0f} counts of the fitted genes. Use larger bins, or more genes",
    Flag.UNEXPLAINED: "hold RNA that no mixture of these types explains. The reference may lack their cell type",
    Flag.MAY_BE_NORMAL: "seem malignant, but their slide has not gained or lost chromosome arms. They may be normal "
    "cells, or a nearly diploid tumour. If there is no tumour, set malignant=False",
    Flag.NOT_CONVERGED: "did not converge",
}


def join_slides(
    slides: dict[str, np.ndarray], covered: np.ndarray, fits: Iterable, known: Components, parameters: SpotParameters
) -> tuple[Shares, pd.DataFrame, dict[str, pd.DataFrame]]:
    """Put together the `fits` of each slide's `covered` spots: the shares, the table of fits, and those by slide."""
    slide_of = np.empty(len(covered), dtype=int)
    for number, rows in enumerate(slides.values()):
        slide_of[rows] = number
    rna, measures, cell_sizes, by_slide = _gather(slides, covered, list(fits), known)
    cells = cell_sizes[slide_of]
    shares = _tabulate(rna, np.divide(rna, cells, out=cells), known, parameters)
    fractions, labels = shares[""]
    failed = np.isnan(fractions[:, 0])
    columns = dict(zip(MEASURES, measures.T, strict=True))
    columns |= {name: np.where(failed, np.nan, columns[name]) for name in ("correlation", "unexplained")}
    columns |= {"n_genes": columns["n_genes"].astype(int), "converged": failed | (columns["converged"] > 0)}
    faults = {
        Flag.NOT_CONVERGED: ~columns["converged"],
        Flag.UNEXPLAINED: columns["unexplained"] > parameters.most_unexplained,
        Flag.FEW_COUNTS: columns["n_counts"] < parameters.fewest_counts,
        Flag.WRONG_REFERENCE: ~by_slide["slides"]["fits_reference"].to_numpy()[slide_of],
    }
    if known.is_malignant.any():
        columns["purity"] = fractions[:, np.unique(known.type_of[known.is_malignant])].sum(axis=1)
    if "aneuploidy" in by_slide["slides"]:
        is_diploid = by_slide["slides"]["aneuploidy"].to_numpy()[slide_of] == 0
        faults[Flag.MAY_BE_NORMAL] = is_diploid & (columns["purity"] > parameters.most_unconfirmed_purity)
    flags = np.sum([int(flag) * has for flag, has in faults.items()], axis=0)
    flags = np.select([~covered, failed], [Flag.OFF_TISSUE, Flag.TOO_FEW_GENES], flags)

    codes, distinct = pd.factorize(flags, sort=True)
    words = pd.Categorical.from_codes(codes, [status(int(each)) for each in distinct])
    fit = {"status": words, "failed": failed, "poor_fit": (flags > 0) & ~failed, "flags": flags}
    fit["dominant_type"] = pd.Categorical.from_codes(np.where(failed, -1, fractions.argmax(axis=1)), pd.Index(labels))
    columns["slide"] = pd.Categorical.from_codes(slide_of, pd.Index(list(slides)))
    return shares, pd.DataFrame(fit | columns), by_slide


def describe_trouble(fit: pd.DataFrame, slides: pd.DataFrame, parameters: SpotParameters) -> list[str]:
    """Return a warning for each slide that is in doubt as a whole, and each kind of trouble that is common on one."""
    names, flags, slide_of = slides["slide"].to_numpy(), fit["flags"].to_numpy(), fit["slide"].cat.codes.to_numpy()
    usual, warnings = _USUAL_SHARE * slides["n_spots"].to_numpy(), []

    def name(mask: np.ndarray) -> str:
        return f" ({listed(names[mask], 4)})" if len(names) > 1 else ""

    if (wrong := ~slides["fits_reference"].to_numpy()).any():
        warnings.append(
            f"The slide does not fit the reference{name(wrong)}: its genes are far from these cell types', and do not "
            "vary between spots as theirs would. All its fractions are in doubt. Use a reference of its own tissue"
            f"{'' if 'purity' in fit else '; for a tumour, set malignant=True'}."
        )
    for flag, advice in _ADVICE.items():
        troubled = flags & flag > 0
        if (common := np.bincount(slide_of, troubled) > usual).any():
            trouble = advice.format(parameters.fewest_counts)
            warnings.append(f"{troubled.sum():,} of {len(fit):,} spots{name(common)} {trouble}. sd.get.fit names them.")
    return warnings


def _gather(
    slides: dict[str, np.ndarray], covered: np.ndarray, fits: list[SlideFit | None], known: Components
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, pd.DataFrame]]:
    """Return all spots' RNA and measures, each slide's RNA per cell, and the tables by slide."""
    width = len(known.type_of) + any(fit is not None and fit.rna[:, -1].any() for fit in fits)
    rna, measures = np.zeros((len(covered), width)), np.zeros((len(covered), len(MEASURES)))
    cell_sizes, summaries, genes, named_sizes = np.ones((len(slides), width)), [], [], []
    for number, ((name, rows), fit) in enumerate(zip(slides.items(), fits, strict=True)):
        rows = rows[covered[rows]]
        summaries.append({"slide": name, "n_spots": len(rows), "fits_reference": True})
        if fit is not None:
            rna[rows], measures[rows], cell_sizes[number] = fit.rna[:, :width], fit.measures, fit.cell_sizes[:width]
            summaries[-1] |= fit.summary
            genes.append((name, *fit.genes))
            named_sizes.append((name, np.array(known.labels)[known.type_of], known.states, fit.cell_sizes[:-1]))
    by_slide = {
        "slides": pd.DataFrame(summaries, index=list(map(str, range(len(slides))))),
        "gene_factors": _stack(genes, ["gene", "factor", "weight"]),
        "cell_sizes": _stack(named_sizes, ["cell_type", "state", "cell_size"]),
    }
    return rna, measures, cell_sizes, by_slide


def _tabulate(rna: np.ndarray, cells: np.ndarray, known: Components, parameters: SpotParameters) -> Shares:
    """Scale amounts to sum 1, in place, and sum states to types. A column past the components is unknown cells."""
    labels, type_of = known.labels, known.type_of
    types = np.array(labels, dtype=object)[type_of]
    states = list(np.where(pd.Index(known.states).duplicated(keep=False), types + ": " + known.states, known.states))
    if rna.shape[1] > len(type_of):
        labels, states, type_of = [*labels, _slots.UNKNOWN], [*states, _slots.UNKNOWN], np.append(type_of, len(labels))
    members, tables = np.eye(len(labels))[type_of], {}
    for suffix, amounts in (("", cells), (_slots.RNA, rna)):
        for block in np.array_split(amounts, 1 + len(amounts) // SPOTS_IN_A_BLOCK) if parameters.max_types else ():
            by_type = block @ members
            block *= (limit_types(by_type, parameters, are_cells=amounts is cells) / (by_type + 1e-300))[:, type_of]
        with np.errstate(invalid="ignore"):
            amounts /= amounts.sum(axis=1, keepdims=True)
        tables[suffix] = amounts @ members if len(labels) < len(states) else amounts, labels
        if not set(states) <= set(labels):
            tables[suffix + _slots.STATES] = amounts if len(labels) < len(states) else amounts.copy(), states
    return tables


def _stack(slides: list[tuple[Any, ...]], names: list[str]) -> pd.DataFrame:
    """Join each slide's name and columns into one long table, whose texts are categories."""
    if not slides:
        return pd.DataFrame(columns=[*names, "slide"], index=pd.Index([], dtype=object), dtype=float)
    slide_names, *parts = zip(*slides, strict=True)
    columns = [*map(np.concatenate, parts), np.repeat(slide_names, list(map(len, parts[0])))]
    columns = [each if each.dtype == float else pd.Categorical.from_codes(*pd.factorize(each)) for each in columns]
    return pd.DataFrame(dict(zip([*names, "slide"], columns, strict=True)), np.arange(len(columns[0])).astype(str))
