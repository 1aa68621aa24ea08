"""The commands about references alone: `references`, `signature` and `validate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from scdeconv import datasets, io, tl
from scdeconv._download import cache_folder, fetch_geo_platform, is_geo_platform
from scdeconv._messages import InputError
from scdeconv._signature import is_signature
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._folder import Writers, check_folder, save
from scdeconv.cli._options import Common, Groups, MethodOption, Quantity, Reference, UnknownOption
from scdeconv.pp import HeldOut

_VALIDATION: Writers[tl.CrossValidation] = {
    "by_type.csv": lambda scores, path: io.write_fractions(scores.by_type.rename_axis("cell_type"), path),
    "samples.csv": lambda scores, path: io.write_fractions(scores.samples, path),
    "predicted.csv": lambda scores, path: io.write_fractions(scores.predicted, path),
    "truth.csv": lambda scores, path: io.write_fractions(scores.truth, path),
}


@with_option_groups
def references(
    console: Console,
    words: Annotated[
        list[str] | None, Argument(help="List only those with these words. A whole name gets its files and credit.")
    ] = None,
    download: Annotated[
        bool, Option("--download", help="Put the named references, or GEO platforms such as GPL570, in the cache.")
    ] = False,
) -> None:
    """List the public references that --reference takes by name, or download some for use without a network."""
    if download:
        _fill_cache(words or [])
    else:
        _list_references(words or [])


def _fill_cache(names: list[str]) -> None:
    if not names:
        raise InputError("Name what to download, as in `scdeconv references --download human/blood human/tumour`.")
    for name in names:
        (fetch_geo_platform if is_geo_platform(name) else datasets.download)(name)
        typer.echo(f"{name} is in {cache_folder()}.")


def _list_references(words: list[str]) -> None:
    table, words = datasets.catalogue(), [word.lower() for word in words]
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


@with_option_groups
def signature(
    console: Console,
    out: Annotated[Path, Option(metavar="FILE", help="An .h5ad or .zarr keeps everything; .tsv is CIBERSORT's table.")],
    reference: Reference,
    common: Common,
    tissue: Annotated[str | None, Option(help="Save only this tissue's profiles.")] = None,
    groups: Groups = None,
) -> None:
    """Build a signature from one reference or several, and save it."""
    io.check_outputs([out], inputs=console.inputs, overwrite=common.force)
    with console.about("reference"):
        sources = reference.open(common)
        built = sources.signature(sources.read_groups(groups), tissue)
    io.write_signature(built, out, tissue=None if groups or sources.several else tissue, overwrite=common.force)
    console.tell(f"Wrote {out}.")


@with_option_groups
def validate(
    console: Console,
    reference: Reference,
    common: Common,
    out: Annotated[Path | None, Option(help="A folder for the tables. By default they are only printed.")] = None,
    design: Annotated[HeldOut, Option(help="What is made of the held-out cells.")] = "mixtures",
    n_folds: Annotated[int, Option(min=2, help="The most folds.")] = 10,
    n_samples: Annotated[int, Option(min=1, help="About how many mixtures to make.")] = 100,
    quantity: Annotated[Quantity, Option(help="Score shares of cells or of RNA.")] = "cells",
    seed: Annotated[int, Option(min=0, help="The seed for the folds and the mixtures.")] = 0,
    method: MethodOption = None,
    unknown: UnknownOption = False,
) -> None:
    """Score a reference on held-out donors, replicates or cells."""
    if out:
        check_folder(out, _VALIDATION, console)
    with console.about("reference"):
        source, *others = reference.open(common).each
        if others or is_signature(source.data):
            raise InputError("Validation holds out cells, so reference= must be one file of cells or sorted samples.")
        scores = tl.cross_validate(
            source.data,
            design=design,
            n_folds=n_folds,
            n_samples=n_samples,
            quantity=quantity,
            rng=seed,
            method=method,
            unknown=unknown,
            cell_types=reference.cell_types,
            **source.keywords,
        )
    typer.echo(scores)
    if design == "tissues":
        typer.echo(f"RMSE of each tissue's signature on each tissue:\n{scores.across_tissues.round(3).to_string()}")
    if out:
        save(scores, _VALIDATION, out, console)
