"""`scdeconv demo`: a reference and mixtures of known composition, from the cells that scanpy ships."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from anndata import AnnData

from scdeconv import _slots, datasets, get, io, pp, tl
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._folder import Writers, check_folder
from scdeconv.cli._options import Force, Quiet
from scdeconv.cli._outputs import result_writers, save_results

_N_SAMPLES = 12


@with_option_groups
def demo(
    console: Console,
    out: Annotated[Path | None, typer.Option(help="A folder for the example's inputs, results and report.")] = None,
    force: Force = False,
    quiet: Quiet = False,
) -> None:
    """Try it on mixtures of real blood cells. No network is needed."""
    writers: Writers[AnnData] = {
        **result_writers(),
        "cells.h5ad": lambda _, path: io.write_h5ad(cells, path),
        "counts.tsv": lambda bulk, path: io.write_fractions(bulk.to_df().T.astype(int).rename_axis("gene"), path),
        "truth.csv": lambda bulk, path: io.write_fractions(get.fractions(bulk, key=_slots.TRUTH), path),
    }
    if out:
        check_folder(out, writers, console)
    console.tell("Of 700 real blood cells, half make the signature and the other half are mixed into bulk samples.")
    cells, mixtures = _demo_data()
    tl.deconvolve(mixtures, tl.build_signature(cells))
    typer.echo(f"\nEstimated fractions:\n{get.fractions(mixtures).round(2).to_string()}\n\n{tl.evaluate(mixtures)}\n")
    console.tell("All cells are from one donor and one platform, so real bulk will have larger errors.")
    if out:
        save_results(mixtures, writers, out, console)
    else:
        console.tell("To keep the inputs, the results and a report: scdeconv demo --out scdeconv-demo")


def _demo_data() -> tuple[AnnData, AnnData]:
    """Return half of each type's cells, and mixtures of the other half."""
    cells = datasets.pbmc()
    # Some T-cell subsets have under 20 cells here, so they are pooled.
    labels = cells.obs["cell_type"].astype(str).str.replace(r"^CD[48]\+.*", "T", regex=True)
    cells.obs["cell_type"] = labels.astype("category")
    held_out = np.asarray(labels.groupby(labels).cumcount() % 2 == 1)
    return cells[~held_out].copy(), pp.pseudobulk(cells[held_out].copy(), n_samples=_N_SAMPLES)
