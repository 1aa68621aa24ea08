"""Pick one measure from a table that has several of each sample, such as its counts, TPM and FPKM."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scdeconv._genes import plain_header
from scdeconv._messages import InputError, listed
from scdeconv.io._table import Options, Table

# Measures and their units, best first. TPM leads, because its maker knew the lengths of this sample's transcripts.
MEASURES = {
    **dict.fromkeys(["tpm", "tpmunstranded", "tpmunstrand", "abundance", "scaledestimate"], "tpm"),
    **dict.fromkeys(["unstranded", "expectedcount", "numreads", "estcounts"], "counts"),
    **dict.fromkeys(["rawcount", "rawcounts", "readcount", "readcounts", "reads"], "counts"),
    **dict.fromkeys(["fpkm", "rpkm", "fpkmunstranded", "fpkmuqunstranded"], "fpkm"),
    **dict.fromkeys(["count", "counts", "cpm", "normalizedcount", "normalizedcounts"]),
    **dict.fromkeys(["strandedfirst", "strandedsecond"], "counts"),
}
STRANDS = ["unstranded", "forward", "reverse"]
_MEASURE = r"(?P<measure>[tc]pm|[fr]pkm|reads|((raw|read|expected|normalized)[\W_]?)?counts?)"
_SAMPLE_WITH_MEASURE = [
    re.compile(rf"(?P<sample>.+?)[\W_]{{1,2}}{_MEASURE}\)?", re.IGNORECASE),
    re.compile(rf"{_MEASURE}[\W_]{{1,2}}(?P<sample>.+?)\)?", re.IGNORECASE),
]


def unit_of(measure: str) -> str | None:
    """Return the unit that a measure's name proves."""
    return "counts" if measure in STRANDS else MEASURES.get(plain_header(measure))


def pick_measure(offered: Sequence[str], measure: str | None, path: Path) -> str:
    """Return the measure that was asked for, by its name or its unit, or else the best one."""
    wanted = list(MEASURES) if measure is None else [plain_header(measure)]
    wanted += [name for name, unit in MEASURES.items() if measure and (unit or f"{name}s") == measure]
    found = next((name for header in wanted for name in offered if plain_header(name) == header), None)
    if found is None:
        raise InputError(f"Set measure= to one of those in {path}: {listed(dict.fromkeys(offered))}.")
    return found


def split_measures(table: Table, options: Options, *, one_sample: bool) -> list[tuple[str, str]] | None:
    """Return each column's sample and measure, or None if the columns are just samples.

    The measure may be the whole header, a part of it, or in a header row of its own.
    """
    names, notes = table.columns.index.tolist(), [note.tolist() for _, note in table.columns.items()]
    ways = [list(zip(names, note, strict=True)) for note in notes if any(map(unit_of, set(note)))]
    if not one_sample and not options.listed(names).any():
        is_measure = [plain_header(name) in MEASURES for name in names]
        one_sample = all(is_measure) or (options.measure is not None and any(is_measure))
        ways.append(list(map(_split_header, names)))
    if one_sample:
        return [("", name) for name in names]
    for pairs in ways:
        n_measures = Counter(sample for sample, _ in set(pairs))
        is_asked = options.measure is not None or options.listed(list(n_measures)).any()
        has_several = sum(count > 1 for count in n_measures.values()) >= min(2, len(n_measures))
        if has_several or (is_asked and any(measure for _, measure in pairs)):
            return pairs
    return None


def are_measures(headers: list[str], options: Options) -> np.ndarray:
    """Tell the headers among samples that name a measure: `TPM`, or `S1_TPM` where the sample sheet lists `S1`."""
    of_listed = options.listed([sample if measure else "" for sample, measure in map(_split_header, headers)])
    return of_listed | [plain_header(name) in MEASURES for name in headers]


def _split_header(name: str) -> tuple[str, str]:
    found = next(filter(None, (form.fullmatch(name[:200]) for form in _SAMPLE_WITH_MEASURE)), None)
    return (found["sample"], found["measure"]) if found else (name, "")
