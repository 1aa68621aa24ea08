"""The commands about references alone: `references`, `signature`, `validate` and `label`."""

from inspect import Parameter
from pathlib import Path
from typing import Annotated, Literal

import typer

from scdeconv import _slots, datasets, io, tl
from scdeconv._download import cache_folder, fetch_geo_platform, is_geo_platform
from scdeconv._messages import InputError
from scdeconv._signature import is_signature
from scdeconv._study.samples import Quantity
from scdeconv.cli._console import Console, Options
from scdeconv.cli._folder import check_folder, save
from scdeconv.cli._options import COMMON, GROUPS, SOLVER, command, option, reading
from scdeconv.cli._small_files import read_genes, read_groups
from scdeconv.cli._sources import REFERENCE, open_sources
from scdeconv.pp import HeldOut

_KEY = "scdeconv_label"  # apart from any labels that the cells have
_WORDS = typer.Argument(help="List only those with these words. A whole name gets its files and credit.")


@command(
    Parameter("words", Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[list[str], _WORDS]),
    option("--download", bool, "Put the named references, or GEO platforms such as GPL570, in the cache."),
)
def references(options: Options, console: Console) -> None:
    """List the public references that --reference takes by name, or download some for use without a network."""
    if not options.download:
        return _list_references([word.lower() for word in options.words or ()])
    if not options.words:
        raise InputError("Name what to download, as in `scdeconv references --download human/blood human/tumour`.")
    for name in options.words:
        (fetch_geo_platform if is_geo_platform(name) else datasets.download)(name)
        typer.echo(f"{name} is in {cache_folder()}.")


def _list_references(words: list[str]) -> None:
    table = datasets.catalogue()
    if len(words) == 1 and words[0] in table.index:
        for fact, values in table.loc[words[0]].items():
            typer.echo(f"{fact:<10}" + f"\n{'':<10}".join(values.split(" | ")))
        return
    found = [name for name, row in table.iterrows() if all(word in f"{name} {row['tissue']}".lower() for word in words)]
    if not found:
        raise InputError(f"No public reference has {' '.join(words)!r} in its name or tissue. Try fewer words.")
    rows = [("NAME", "TISSUE", "LICENCE"), *table.loc[found, ["tissue", "licence"]].itertuples(name=None)]
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    for name, tissue, licence in rows:
        typer.echo(f"{name:<{widths[0]}}  {tissue:<{widths[1]}}  {licence}")


@command(
    option("--out FILE", Path, "An .h5ad or .zarr keeps everything; .tsv is CIBERSORT's table.", ...),
    *REFERENCE,
    *COMMON,
    option("--tissue", str, "Save only this tissue's profiles."),
    GROUPS,
)
def signature(options: Options, console: Console) -> None:
    """Build a signature from one reference or several, and save it."""
    io.check_outputs([options.out], inputs=console.inputs, overwrite=options.force)
    with open_sources(options, console) as sources:
        built = sources.signature(sources.read_groups())
    tissue = None if options.groups or sources.several else options.tissue  # combining has chosen it already
    io.write_signature(built, options.out, tissue=tissue, overwrite=options.force)
    console.tell(f"Wrote {options.out}.")


@command(
    *REFERENCE,
    *COMMON,
    option("--out", Path, "A folder for the tables. By default they are only printed."),
    option("--design", HeldOut, "What is made of the held-out cells.", "mixtures"),
    option("--n-folds", int, "The most folds.", 10, min=2),
    option("--n-samples", int, "About how many mixtures to make.", 100, min=1),
    option("--quantity", Quantity, "Score shares of cells or of RNA.", "cells"),
    option("--seed", int, "The seed for the folds and the mixtures.", 0, min=0),
    *SOLVER,
)
def validate(options: Options, console: Console) -> None:
    """Score a reference on held-out donors, replicates or cells."""
    names = ["by_type.csv", "samples.csv", "predicted.csv", "truth.csv"]
    if options.out:
        check_folder(names, console)
    with open_sources(options, console) as sources:
        if sources.several or is_signature((source := sources.each[0]).data):
            raise InputError("Validation holds out cells, so reference= must be one file of cells or sorted samples.")
        keywords = options.pick("design", "n_folds", "n_samples", "quantity", "method", "unknown", "cell_types")
        scores = tl.cross_validate(source.data, rng=options.seed, **keywords, **source.keywords)
    typer.echo(scores)
    if options.design == "tissues":
        typer.echo(f"RMSE of each tissue's signature on each tissue:\n{scores.across_tissues.round(3).to_string()}")
    if options.out:
        tables = [scores.by_type.rename_axis("cell_type"), scores.samples, scores.predicted, scores.truth]
        save(dict(zip(names, tables, strict=True)), console)


@command(
    option("--cells PATH", Path, "The cells, in any form that `run --reference` takes.", ...),
    option(
        "--reference NAME|PATH",
        str,
        "A name from `scdeconv references`, a signature, a genes x cell types table, or labelled cells.",
        ...,
    ),
    option("--out FILE", Path, "The table of labels (.csv or .tsv), which --labels takes.", ...),
    *COMMON,
    option("--merge FILE|GROUP=LABEL,LABEL", list[str], "Merge the reference's labels into broader ones."),
    option("--method", Literal["pearson", "spearman"], "The kind of correlation.", "pearson"),
    option("--min-score", float, "A cell with a lower correlation gets no label.", 0.2, min=-1, max=1),
    option("--genes FILE", str, "The genes to correlate on, one a line."),
    *reading("layer", "scale", "orientation", "decimal", "sheet"),
    option("--reference-groupby", str, "The column of cell types, for labelled cells.", "cell_type"),
    *reading("scale", prefix="reference-"),
)
def label(options: Options, console: Console) -> None:
    """Label single cells by their correlation with a reference."""
    io.check_outputs([out := options.out], inputs=console.inputs, overwrite=options.force)
    if out.name.lower().removesuffix(".gz").rpartition(".")[2] not in ("csv", "tsv", "txt"):
        raise InputError(f"The labels are written as a table. End out={str(out)!r} in .csv or .tsv.")
    with console.about("reference"):
        profiles = None if datasets.is_name(options.reference) else io.read_reference(options.reference)
        if profiles is None or profiles.obs.columns.empty:  # a table without labels is one of genes x cell types
            profiles = datasets.find_signature(options.reference, scale=options.reference_scale)
        types = _slots.column(profiles, "cell_type" if is_signature(profiles) else options.reference_groupby, "groupby")
    cells = io.read_reference(options.cells, **options.pick("orientation", "decimal", "sheet"))
    tl.label_cells(
        cells,
        profiles,
        merge=read_groups(options.merge, [str(name) for name in types.dropna().unique()], "merge"),
        key_added=_KEY,
        genes=read_genes(options.genes) if options.genes else None,
        reference_scale="auto" if is_signature(profiles) else options.reference_scale,
        **options.pick("method", "min_score", "reference_groupby", "gene_map", "layer", "scale", "n_jobs"),
    )
    table = cells.obs[[_KEY, f"{_KEY}_score", f"{_KEY}_margin"]].set_axis(["cell_type", "score", "margin"], axis=1)
    io.write_fractions(table.rename_axis("cell"), out, overwrite=options.force)
    counts = table["cell_type"].astype(object).fillna("(no label)").value_counts()
    console.tell(f"{counts.rename_axis(None).to_string()}\nWrote {out}.")
