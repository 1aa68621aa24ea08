"""The commands that fit samples or spots: `run`, `deconvolve`, `spots`, `calibrate` and `demo`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer
from anndata import AnnData

from scdeconv import _slots, datasets, get, io, pl, pp, report, tl
from scdeconv._genes import gene_lengths
from scdeconv._grouping import Grouping
from scdeconv._measurement import BulkReader, Unit
from scdeconv._measurement.table import PlatformChoice
from scdeconv._messages import InputError, listed
from scdeconv._study.samples import Level, Quantity
from scdeconv._study.slides import is_of_spots
from scdeconv.cli._console import POOR_FITS, Console, Options
from scdeconv.cli._folder import RESULT_FILE, Files, check_folder, save, write_plot
from scdeconv.cli._options import COMMON, FOLDER, FORCE, GROUPS, QUIET, SOLVER, command, none_or, option, reading
from scdeconv.cli._small_files import read_cell_sizes, read_groups, read_malignant, read_normal
from scdeconv.cli._sources import REFERENCE, SIGNATURE, open_sources

_FILES = ["fractions.csv", "fractions_rna.csv", "fractions_states.csv", "fit.csv", "report.html", RESULT_FILE]
_MOST_DRAWN_SLIDES = 36

_RESULTS = [
    FOLDER,
    GROUPS,
    option("--level", Level, "Write the tables and the report for the types, or for their states.", "type"),
    option("--strict", bool, "Write the results, but exit with status 3 if a sample failed or fits poorly."),
]
_BULK = [
    option(
        "--bulk PATH",
        list[Path],
        "A table, xlsx, h5ad, zarr or R file. For one file a sample, give their folder or repeat this.",
        ...,
    ),
    option("--samples FILE", Path, "A sample sheet, joined by the samples' names. The report compares its groups."),
    option("--exclude NAME", list[str], "A column that is no sample, or one to leave out. Repeat for each."),
    *reading("scale"),
    option("--unit", Unit, "'counts' are reads of whole transcripts, corrected for gene length.", "auto"),
    option("--gene-length FILE|COLUMN", str, "Gene lengths. By default the bulk's own, or built-in ones."),
    option("--layer", str, "The layer of an h5ad or zarr to use in place of X."),
    *reading("orientation"),
    option("--measure", str, "The column to take from a one-sample file: its header, counts, tpm or fpkm."),
    *reading("decimal", "sheet"),
]
_MALIGNANT = option(
    "--malignant LABEL|true|false",
    list[str],
    "For tumours: a label of malignant cells, repeated for several; 'true' if the reference has none. "
    "A public reference marks its own, which 'false' turns off.",
)
_FIT = [
    *SOLVER,
    _MALIGNANT,
    option("--normal COLUMN=VALUE", list[str], "For tumours: the samples that --samples marks as holding no tumour."),
    option(
        "--platform",
        PlatformChoice,
        "Whether the bulk was measured in the same way as the reference, or in another.",
        "auto",
    ),
    option("--tissue", str, "One of the signature's tissues, or the column of --samples that names each sample's."),
    option(
        "--cell-size auto|reference|FILE",
        str,
        "RNA per cell: the reference's own, or a table of types and sizes.",
        "auto",
    ),
    option(
        "--quantile-map/--no-quantile-map",
        bool | None,
        "Map samples onto the reference's distribution. By default only for the refges preset.",
    ),
    option("--permutations", int, "With --method nu_svr, the shuffles behind each p-value.", 0, min=0),
]


@command(*_RESULTS, *REFERENCE, *_BULK, *_FIT, *COMMON)
def run(options: Options, console: Console) -> None:
    """Estimate the fractions of cell types in bulk samples.

    The reference is a public one, your own cells, or several of them.
    """
    check_folder([*_FILES, "intervals.csv", "signature.h5ad"], console)
    bulk, keywords = _read_bulk(options)
    signature, groups = _fit(tl.deconvolve, bulk, keywords, options, console)
    _save_results(bulk, groups, console, {"signature.h5ad": partial(io.write_signature, signature)})


@command(*_RESULTS, *SIGNATURE, *_BULK, *_FIT, *COMMON)
def deconvolve(options: Options, console: Console) -> None:
    """Estimate fractions with a saved signature or signature table."""
    check_folder([*_FILES, "intervals.csv"], console)
    bulk, keywords = _read_bulk(options)
    _, groups = _fit(tl.deconvolve, bulk, keywords, options, console)
    _save_results(bulk, groups, console, {})


@command(
    option(
        "--slide PATH",
        list[Path],
        "Space Ranger's folder, or an h5ad, zarr or rds of spots. Repeat it for several.",
        ...,
    ),
    *REFERENCE,
    FOLDER,
    *COMMON,
    GROUPS,
    _MALIGNANT,
    option("--max-types", int, "The most types in a spot: 2 for bins or beads of a cell or two.", min=1),
    option("--sheet", str, "The assay to read, where an R object has several."),
    option("--library-key", str, "The column of slides, which are fitted apart; or 'none'.", "auto", callback=none_or),
    option("--tissue", str, "One of the signature's tissues, if it has several."),
    option(
        "--cell-size auto|reference|FILE",
        str,
        "RNA per cell: from the slide, the reference, or a table of types.",
        "auto",
    ),
    *reading("layer", "scale"),
)
def spots(options: Options, console: Console) -> None:
    """Estimate the cell types in each spot of a spatial slide."""
    check_folder([*_FILES, "spots.png"], console)
    slides = io.read_visium(options.slide, sheet=options.sheet)
    keywords = options.pick("max_types", "library_key", "tissue", "gene_map", "layer", "scale", "n_jobs")
    _, groups = _fit(tl.deconvolve_spots, slides, keywords, options, console)
    _save_results(slides, groups, console, {})


@command(
    option("--out FILE", Path, "The calibrated signature: an .h5ad or .zarr.", ...),
    option("--measured FILE", Path, "Measured fractions or percentages: samples x cell types.", ...),
    *SIGNATURE,
    *_BULK,
    *_FIT,
    *COMMON,
    option("--groups FILE|GROUP=LABEL,LABEL", list[str], "The signature's labels that make up each measured type."),
    option("--quantity", Quantity, "Whether cells were counted or RNA was mixed.", "cells"),
)
def calibrate(options: Options, console: Console) -> None:
    """Correct a signature by samples with measured fractions."""
    io.check_outputs([out := options.out], inputs=console.inputs, overwrite=options.force)
    if out.suffix.lower() not in (".h5ad", ".zarr"):
        raise InputError(f"A table cannot hold the factors of a calibration. End out={str(out)!r} in .h5ad.")
    truth = io.read_fractions(options.measured, decimal=options.decimal)
    bulk, keywords = _read_bulk(options)
    with open_sources(options, console) as sources:
        signature, labels = sources.signature(), sources.labels()
    keywords |= {"groups": read_groups(options.groups, labels), "cell_size": read_cell_sizes(options.cell_size, labels)}
    keywords |= {"malignant": read_malignant(options.malignant), "quantity": options.quantity}
    calibrated = tl.calibrate(bulk, truth, signature, **keywords)
    io.write_signature(calibrated, out, overwrite=options.force)
    console.tell(f"Wrote {out}. Give it to `scdeconv deconvolve` as --signature, with the same options for the fit.")


@command(option("--out", Path, "A folder for the example's inputs, results and report."), FORCE, QUIET)
def demo(options: Options, console: Console) -> None:
    """Try it on mixtures of real blood cells. No network is needed."""
    if options.out:
        check_folder([*_FILES, "intervals.csv", "cells.h5ad", "counts.tsv", "truth.csv"], console)
    console.tell("Of 700 real blood cells, half make the signature and the other half are mixed into bulk samples.")
    cells = datasets.pbmc()
    # Some T-cell subsets have under 20 cells here, so they are pooled.
    labels = cells.obs["cell_type"].astype(str).str.replace(r"^CD[48]\+.*", "T", regex=True)
    cells.obs["cell_type"] = labels.astype("category")
    held_out = np.asarray(labels.groupby(labels).cumcount() % 2 == 1)
    cells, mixtures = cells[~held_out].copy(), pp.pseudobulk(cells[held_out].copy(), n_samples=12)

    tl.deconvolve(mixtures, tl.build_signature(cells))
    typer.echo(f"\nEstimated fractions:\n{get.fractions(mixtures).round(2).to_string()}\n\n{tl.evaluate(mixtures)}\n")
    console.tell("All cells are from one donor and one platform, so real bulk will have larger errors.")
    if options.out:
        counts, truth = mixtures.to_df().T.astype(int).rename_axis("gene"), get.fractions(mixtures, key=_slots.TRUTH)
        inputs = {"cells.h5ad": partial(io.write_h5ad, cells), "counts.tsv": counts, "truth.csv": truth}
        _save_results(mixtures, None, console, inputs)
    else:
        console.tell("To keep the inputs, the results and a report: scdeconv demo --out scdeconv-demo")


def _read_bulk(options: Options) -> tuple[AnnData, dict[str, Any]]:
    """Return the samples and the keywords of their fit. A wrong layer, scale or table of lengths is refused at once."""
    layout = options.pick("samples", "orientation", "measure", "decimal", "sheet")
    bulk = io.read_bulk(options.bulk, exclude=options.exclude or (), **layout)
    BulkReader.open(bulk, options.layer, options.scale)
    if options.gene_length is not None:
        gene_lengths(bulk.var, options.gene_length, gene_map=options.gene_map)
    keywords = options.pick("scale", "unit", "gene_length", "layer", "gene_map", "n_jobs")
    keywords |= options.pick("method", "unknown", "platform", "tissue", "quantile_map", "permutations")
    return bulk, keywords | {"normal": read_normal(options.normal, bulk.obs)}


def _fit(fit: Callable, samples: AnnData, keywords: dict, options: Options, console: Console) -> tuple[AnnData, Any]:
    """Fit the samples. Return the signature, and the groups that are still to be summed."""
    with open_sources(options, console) as sources:
        groups = sources.read_groups()
        cell_size = read_cell_sizes(options.cell_size, [*sources.labels(), *(groups or ())])
        signature = sources.signature(groups if sources.several else None)
    fit(samples, signature, cell_size=cell_size, malignant=read_malignant(options.malignant), **keywords)
    return signature, None if sources.several else groups


def _save_results(result: AnnData, groups: Grouping | None, console: Console, more: Files) -> None:
    """Save a deconvolution with all that the run has said, unless a pipeline would take mere gaps for success."""
    fit, level = get.fit(result), console.options.get("level", "type")
    if fit["failed"].all():
        raise InputError(f"No sample could be fitted ({fit['status'].iloc[0]}), so nothing was written.")
    messages = {"notes": console.notes, "warnings": console.warnings}
    result.uns[_slots.FRACTIONS] |= {name: np.array(lines, dtype=str) for name, lines in messages.items()}

    fractions = partial(get.fractions, result, groups=groups, level=level)
    files: Files = {"fractions.csv": fractions(), "fractions_rna.csv": fractions(quantity="rna")}
    if _slots.FRACTIONS + _slots.STATES in result.obsm:
        files["fractions_states.csv"] = get.fractions(result, level="state")
    if is_of_spots(result, _slots.FRACTIONS):
        x, y = np.asarray(result.obsm["spatial"]).T[:2]
        draw = partial(pl.spots, result, groups=groups, library_id=fit["slide"].unique()[:_MOST_DRAWN_SLIDES])
        files |= {"fit.csv": fit.assign(x=x, y=y), "spots.png": partial(write_plot, draw)}
    else:
        intervals = fractions(intervals=True).stack(future_stack=True).rename_axis(["sample", "cell_type"])
        files |= {"intervals.csv": intervals.reset_index("cell_type"), "fit.csv": fit}
    files["report.html"] = partial(report.write, result, groups=groups, level=level)
    save({**files, RESULT_FILE: partial(io.write_h5ad, result), **more}, console)

    if console.options.get("strict") and len(poor := fit.index[fit["failed"] | fit["poor_fit"]]):
        message = f"{len(poor):,} of {len(fit):,} samples failed or fit poorly, which --strict refuses: {listed(poor)}."
        raise console.stop(message, POOR_FITS)
