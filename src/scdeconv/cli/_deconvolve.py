"""The commands that fit bulk samples: `run`, `deconvolve`, `calibrate` and `demo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from anndata import AnnData
from typer import Option

from scdeconv import _slots, datasets, get, io, pp, tl
from scdeconv._messages import InputError
from scdeconv._study.samples import Level
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._folder import Writers, check_folder
from scdeconv.cli._options import Bulk, Common, Fit, Folder, Force, Groups, Quantity, Quiet, Reference, SavedSignature
from scdeconv.cli._outputs import SIGNATURE_FILE, result_writers, save_results
from scdeconv.cli._small_files import read_groups


@dataclass(frozen=True)
class Results:
    """Where the results go, and what their tables show."""

    out: Folder
    groups: Groups = None
    level: Annotated[Level, Option(help="Write the tables and the report for the types, or for their states.")] = "type"
    strict: Annotated[
        bool, Option("--strict", help="Write the results, but exit with status 3 if a sample failed or fits poorly.")
    ] = False


@with_option_groups
def run(console: Console, results: Results, reference: Reference, bulk: Bulk, fit: Fit, common: Common) -> None:
    """Estimate the fractions of cell types in bulk samples.

    The reference is a public one, your own cells, or several of them.
    """
    _fit_and_save(console, results, reference, bulk, fit, common)


@with_option_groups
def deconvolve(console: Console, results: Results, saved: SavedSignature, bulk: Bulk, fit: Fit, common: Common) -> None:
    """Estimate fractions with a saved signature or signature table."""
    _fit_and_save(console, results, saved, bulk, fit, common)


def _fit_and_save(
    console: Console, results: Results, reference: Reference | SavedSignature, bulk: Bulk, fit: Fit, common: Common
) -> None:
    is_saved = isinstance(reference, SavedSignature)
    own: Writers[AnnData] = {} if is_saved else {SIGNATURE_FILE: lambda _, path: io.write_signature(signature, path)}
    check_folder(results.out, [*result_writers(), *own], console)
    samples = bulk.read(common)
    with console.about("signature" if is_saved else "reference"):
        sources = reference.open(common)
        groups = sources.read_groups(results.groups, results.level)
        options = fit.arguments([*sources.labels(), *(groups or ())], samples.obs, bulk, common)
        signature = sources.signature(groups if sources.several else None, fit.tissue)
    tl.deconvolve(samples, signature, **options)
    writers = result_writers(None if sources.several else groups, results.level)
    save_results(samples, {**writers, **own}, results.out, console)


@with_option_groups
def calibrate(
    console: Console,
    out: Annotated[Path, Option(metavar="FILE", help="The calibrated signature: an .h5ad or .zarr.")],
    measured: Annotated[Path, Option(metavar="FILE", help="Measured fractions or percentages: samples x cell types.")],
    saved: SavedSignature,
    bulk: Bulk,
    fit: Fit,
    common: Common,
    groups: Annotated[
        list[str] | None,
        Option(metavar="FILE|GROUP=LABEL,LABEL", help="The signature's labels that make up each measured type."),
    ] = None,
    quantity: Annotated[Quantity, Option(help="Whether cells were counted or RNA was mixed.")] = "cells",
) -> None:
    """Correct a signature by samples with measured fractions."""
    io.check_outputs([out], inputs=console.inputs, overwrite=common.force)
    if out.suffix.lower() not in (".h5ad", ".zarr"):
        raise InputError(f"A table cannot hold the factors of a calibration. End out={str(out)!r} in .h5ad.")
    truth, samples = io.read_fractions(measured, decimal=bulk.decimal), bulk.read(common)
    with console.about("signature"):
        sources = saved.open(common)
        signature = sources.signature(tissue=fit.tissue)
    grouping, options = (
        read_groups(groups, sources.labels()),
        fit.arguments(sources.labels(), samples.obs, bulk, common),
    )
    calibrated = tl.calibrate(samples, truth, signature, groups=grouping, quantity=quantity, **options)
    io.write_signature(calibrated, out, overwrite=common.force)
    console.tell(f"Wrote {out}. Give it to `scdeconv deconvolve` as --signature, with the same options for the fit.")


@with_option_groups
def demo(
    console: Console,
    out: Annotated[Path | None, Option(help="A folder for the example's inputs, results and report.")] = None,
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
    return cells[~held_out].copy(), pp.pseudobulk(cells[held_out].copy(), n_samples=12)
