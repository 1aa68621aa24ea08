"""The commands that fit bulk samples: `run`, `deconvolve` and `calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from scdeconv import io, tl
from scdeconv._messages import InputError
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._folder import check_folder
from scdeconv.cli._options import (
    Bulk,
    Common,
    Fit,
    Folder,
    Groups,
    Quantity,
    Reference,
    SavedSignature,
    Strict,
)
from scdeconv.cli._outputs import SIGNATURE_FILE, result_writers, save_results
from scdeconv.cli._small_files import read_groups


@with_option_groups
def run(
    console: Console,
    out: Folder,
    reference: Reference,
    bulk: Bulk,
    fit: Fit,
    common: Common,
    groups: Groups = None,
    strict: Strict = False,
) -> None:
    """Estimate the fractions of cell types in bulk samples.

    The reference is a public one, your own cells, or several of them.
    """
    check_folder(out, [*result_writers(), SIGNATURE_FILE], console)
    samples = bulk.read(common)
    with console.about("reference"):
        sources = reference.open(common)
        grouping = sources.read_groups(groups)
        options = fit.arguments([*sources.labels(), *(grouping or ())], bulk, common)
        signature = sources.signature(grouping if sources.several else None, fit.tissue)
    tl.deconvolve(samples, signature, **options)
    writers = result_writers(None if sources.several else grouping)
    writers[SIGNATURE_FILE] = lambda _, path: io.write_signature(signature, path)
    save_results(samples, writers, out, console)


@with_option_groups
def deconvolve(
    console: Console,
    out: Folder,
    saved: SavedSignature,
    bulk: Bulk,
    fit: Fit,
    common: Common,
    groups: Groups = None,
    strict: Strict = False,
) -> None:
    """Estimate fractions with a saved signature or signature table."""
    check_folder(out, result_writers(), console)
    with console.about("signature"):
        sources = saved.open(common)
        grouping = sources.read_groups(groups)
        signature = sources.signature(grouping if sources.several else None, fit.tissue)
    options, samples = fit.arguments([*sources.labels(), *(grouping or ())], bulk, common), bulk.read(common)
    tl.deconvolve(samples, signature, **options)
    save_results(samples, result_writers(None if sources.several else grouping), out, console)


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
    grouping, options = read_groups(groups, sources.labels()), fit.arguments(sources.labels(), bulk, common)
    calibrated = tl.calibrate(samples, truth, signature, groups=grouping, quantity=quantity, **options)
    io.write_signature(calibrated, out, overwrite=common.force)
    console.tell(f"Wrote {out}. Give it to `scdeconv deconvolve` as --signature, with the same options for the fit.")
