"""The program, and its commands in the order of its help. Each checks its outputs, calls the library, and writes."""

from typing import Annotated

import typer

import scdeconv
from scdeconv.cli._compare import compare, survival
from scdeconv.cli._declare import Commands
from scdeconv.cli._deconvolve import calibrate, deconvolve, demo, run
from scdeconv.cli._label import label
from scdeconv.cli._references import references, signature, validate
from scdeconv.cli._spots import spots

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"scdeconv {scdeconv.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Estimate the cell-type fractions of bulk samples. Try `scdeconv demo` first, and then:

    scdeconv run --reference human/blood --bulk counts.tsv --out results
    """  # noqa: D400


for command in (demo, run, spots, compare, survival, references, signature, deconvolve, calibrate, validate, label):
    app.command()(command)
