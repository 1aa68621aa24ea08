"""The program, and its commands in the order of its help. Each checks its outputs, calls the library, and writes."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from scdeconv._version import __version__
from scdeconv.cli._compare import compare, survival
from scdeconv.cli._deconvolve import calibrate, deconvolve, demo, run, spots
from scdeconv.cli._references import label, references, signature, validate


class Commands(TyperGroup):
    """The commands, which say what a missing option takes, and never drop the first of two values for an option."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Find the command, and look through its options."""
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            own = command.context_class(command, parent=ctx, info_name=name)
            given: list[Any] = command.make_parser(own).parse_args(list(rest))[2]
            for option in given:
                if given.count(option) > 1 and not (option.multiple or getattr(option, "is_flag", True)):
                    own.fail(f"{option.opts[0]} takes one value, and was given {given.count(option)} times.")
            options: list[Any] = command.params
            missing = [option for option in options if option.required and option not in given]
            if missing and not any(option.is_eager for option in given):  # such as --help
                own.fail("\n".join(f"Missing option {option.opts[0]}. {option.help}" for option in missing))
        return name, command, rest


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
        typer.echo(f"scdeconv {__version__}")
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
