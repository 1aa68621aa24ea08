"""From the fits of slides to the stored fractions and flags."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdeconv import _slots
from scdeconv._model.spots import limit_types
from scdeconv._model.spots_parameters import SpotParameters
from scdeconv._result import Flag
from scdeconv._spots.components import Components
from scdeconv._spots.quality import fits_reference, flag_spots, verdicts
from scdeconv._spots.slide import MEASURES, SlideFit

_SPOTS_IN_A_BLOCK = 20_000


class Result(NamedTuple):
    """The answers for all slides, with spots in the order given."""

    #: The tables of `obsm`, by their keys' suffixes, each with its labels.
    shares: dict[str, tuple[np.ndarray, list[str]]]
    fit: pd.DataFrame
    #: The tables of `uns`: a row for each slide, for each slide and fitted gene, and for each slide and component.
    by_slide: dict[str, pd.DataFrame]


def join_slides(
    slides: dict[str, np.ndarray],
    covered: np.ndarray,
    fits: Iterable[SlideFit | None],
    known: Components,
    sizes: np.ndarray | None,
    parameters: SpotParameters,
) -> Result:
    """Put together the fits of each slide's `covered` spots. Without `sizes`, each has its own RNA per cell."""
    slide_of = np.empty(len(covered), dtype=int)
    for number, rows in enumerate(slides.values()):
        slide_of[rows] = number
    rna, measures, cell_sizes, by_slide = _gather(slides, covered, list(fits), known, sizes, parameters)
    cells = cell_sizes[slide_of]
    shares = _tabulate(rna, np.divide(rna, cells, out=cells), known, parameters)
    fractions, labels = shares[""]
    failed = np.isnan(fractions[:, 0])
    columns = dict(zip(MEASURES, measures.T, strict=True))
    columns |= {name: np.where(failed, np.nan, columns[name]) for name in ("correlation", "unexplained")}
    columns |= {"n_genes": columns["n_genes"].astype(int), "converged": failed | (columns["converged"] > 0)}
    if known.is_malignant.any():
        columns["purity"] = fractions[:, np.unique(known.type_of[known.is_malignant])].sum(axis=1)
    flags = flag_spots(columns, by_slide["slides"], slide_of, parameters)
    table = {
        **verdicts(np.select([~covered, failed], [Flag.OFF_TISSUE, Flag.TOO_FEW_GENES], flags)),
        "dominant_type": pd.Categorical.from_codes(np.where(failed, -1, fractions.argmax(axis=1)), pd.Index(labels)),
        **columns,
        "slide": pd.Categorical.from_codes(slide_of, pd.Index(list(slides))),
    }
    return Result(shares, pd.DataFrame(table), by_slide)


def _gather(
    slides: dict[str, np.ndarray],
    covered: np.ndarray,
    fits: list[SlideFit | None],
    known: Components,
    sizes: np.ndarray | None,
    parameters: SpotParameters,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, pd.DataFrame]]:
    """Return all spots' RNA and measures, each slide's RNA per cell, and the tables by slide."""
    width = len(known.type_of) + any(fit is not None and fit.rna[:, -1].any() for fit in fits)
    rna, measures = np.zeros((len(covered), width)), np.zeros((len(covered), len(MEASURES)))
    cell_sizes, summaries, genes, named_sizes = np.ones((len(slides), width)), [], [], []
    for number, ((name, rows), fit) in enumerate(zip(slides.items(), fits, strict=True)):
        rows = rows[covered[rows]]
        summaries.append({"slide": name, "n_spots": len(rows), "fits_reference": True})
        if fit is not None:
            size = fit.cell_sizes if sizes is None else np.append(sizes, sizes[known.is_malignant.argmax()])
            rna[rows], measures[rows], cell_sizes[number] = fit.rna[:, :width], fit.measures, size[:width]
            summaries[-1] |= fit.summary | {"fits_reference": fits_reference(fit.summary, parameters)}
            genes.append((name, known.genes[fit.genes], fit.factors, fit.weights))
            named_sizes.append((name, np.array(known.labels)[known.type_of], known.states, size[:-1]))
    by_slide = {
        "slides": pd.DataFrame(summaries, index=list(map(str, range(len(slides))))),
        "gene_factors": _stack(genes, ["gene", "factor", "weight"]),
        "cell_sizes": _stack(named_sizes, ["cell_type", "state", "cell_size"]),
    }
    return rna, measures, cell_sizes, by_slide


def _tabulate(
    rna: np.ndarray, cells: np.ndarray, known: Components, parameters: SpotParameters
) -> dict[str, tuple[np.ndarray, list[str]]]:
    """Scale amounts to sum 1, in place, and sum states to types. A column past the components is unknown cells."""
    labels, type_of = known.labels, known.type_of
    types = np.array(labels, dtype=object)[type_of]
    states = list(np.where(pd.Index(known.states).duplicated(keep=False), types + ": " + known.states, known.states))
    if rna.shape[1] > len(type_of):
        labels, states, type_of = [*labels, _slots.UNKNOWN], [*states, _slots.UNKNOWN], np.append(type_of, len(labels))
    members, tables = np.eye(len(labels))[type_of], {}
    for suffix, amounts in (("", cells), (_slots.RNA, rna)):
        for block in np.array_split(amounts, 1 + len(amounts) // _SPOTS_IN_A_BLOCK) if parameters.max_types else ():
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
