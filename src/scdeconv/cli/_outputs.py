"""The files that a command leaves in its folder: all of them, or none."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get, io, report
from scdeconv._messages import InputError
from scdeconv.cli._console import Console
from scdeconv.tl import CrossValidation

Result = TypeVar("Result")
Writers: TypeAlias = Mapping[str, Callable[[Result, Path], object]]

SIGNATURE_FILE = "signature.h5ad"

RESULTS: Writers[AnnData] = {
    "fractions.csv": lambda bulk, path: io.write_fractions(get.fractions(bulk), path),
    "fractions_rna.csv": lambda bulk, path: io.write_fractions(get.fractions(bulk, quantity="rna"), path),
    "intervals.csv": lambda bulk, path: io.write_fractions(_intervals(bulk), path),
    "fit.csv": lambda bulk, path: io.write_fractions(get.fit(bulk), path),
    "result.h5ad": io.write_h5ad,
    "report.html": report.write,
}
VALIDATION: Writers[CrossValidation] = {
    "by_type.csv": lambda scores, path: io.write_fractions(scores.by_type.rename_axis("cell_type"), path),
    "samples.csv": lambda scores, path: io.write_fractions(scores.samples, path),
    "predicted.csv": lambda scores, path: io.write_fractions(scores.predicted, path),
    "truth.csv": lambda scores, path: io.write_fractions(scores.truth, path),
}


def write_together(result: Result, writers: Writers[Result], folder: Path, *, force: bool) -> None:
    """Draft every file before any takes its place, so that a failure never mixes two runs."""
    with ExitStack() as drafts:
        for name, write in writers.items():
            write(result, drafts.enter_context(io.atomic_write(folder / name, overwrite=force)))


def keep_messages(bulk: AnnData, console: Console) -> None:
    """Put all that the run has said into its record, for the report."""
    messages = {"notes": console.notes, "warnings": console.warnings}
    bulk.uns[_slots.FRACTIONS] |= {name: np.array(lines, dtype=str) for name, lines in messages.items()}


def check_fitted(bulk: AnnData) -> None:
    """Refuse a result of nothing but gaps, which a pipeline would take for success."""
    if get.fractions(bulk).isna().all(axis=None):
        raise InputError(f"No sample could be fitted ({get.fit(bulk)['status'].iloc[0]}), so nothing was written.")


def _intervals(bulk: AnnData) -> pd.DataFrame:
    """Return one row for each sample and cell type."""
    table = get.fractions(bulk, intervals=True).stack(future_stack=True)
    return table.rename_axis(["sample", "cell_type"]).reset_index("cell_type")
