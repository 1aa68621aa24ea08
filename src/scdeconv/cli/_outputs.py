"""The files of a deconvolution."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get, io, report
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, listed
from scdeconv._study.samples import Level
from scdeconv.cli._console import POOR_FITS, Console
from scdeconv.cli._folder import Writers, save

SIGNATURE_FILE, RESULT_FILE, _STATES_FILE = "signature.h5ad", "result.h5ad", "fractions_states.csv"


def result_writers(
    groups: Grouping | None = None, level: Level = "type"
) -> dict[str, Callable[[AnnData, Path], object]]:
    """Return what writes each file of a deconvolution. The tables and the report are of `level`, and sum `groups`."""
    fractions = partial(get.fractions, groups=groups, level=level)
    return {
        "fractions.csv": lambda bulk, path: io.write_fractions(fractions(bulk), path),
        "fractions_rna.csv": lambda bulk, path: io.write_fractions(fractions(bulk, quantity="rna"), path),
        _STATES_FILE: lambda bulk, path: io.write_fractions(get.fractions(bulk, level="state"), path),
        "intervals.csv": lambda bulk, path: io.write_fractions(_stacked(fractions(bulk, intervals=True)), path),
        "fit.csv": lambda bulk, path: io.write_fractions(get.fit(bulk), path),
        "report.html": lambda bulk, path: report.write(bulk, path, groups=groups, level=level),
        RESULT_FILE: io.write_h5ad,
    }


def save_results(bulk: AnnData, writers: Writers[AnnData], folder: Path, console: Console) -> None:
    """Save a deconvolution with all that the run has said, unless a pipeline would take mere gaps for success."""
    fit = get.fit(bulk)
    if fit["failed"].all():
        raise InputError(f"No sample could be fitted ({fit['status'].iloc[0]}), so nothing was written.")
    messages = {"notes": console.notes, "warnings": console.warnings}
    bulk.uns[_slots.FRACTIONS] |= {name: np.array(lines, dtype=str) for name, lines in messages.items()}
    has_states = _slots.FRACTIONS + _slots.STATES in bulk.obsm
    save(bulk, {name: write for name, write in writers.items() if has_states or name != _STATES_FILE}, folder, console)
    if console.options.get("strict") and len(poor := fit.index[fit["failed"] | fit["poor_fit"]]):
        message = f"{len(poor):,} of {len(fit):,} samples failed or fit poorly, which --strict refuses: {listed(poor)}."
        raise console.stop(message, POOR_FITS)


def _stacked(intervals: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each sample and cell type."""
    return intervals.stack(future_stack=True).rename_axis(["sample", "cell_type"]).reset_index("cell_type")
