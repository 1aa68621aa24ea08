"""How a command is declared, and the options that several commands take."""

from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from scdeconv._measurement import Scale
from scdeconv._model import Method
from scdeconv.cli._console import Console, Options
from scdeconv.io import Orientation


def option(usage: str, kind: Any, text: str, default: Any = None, **settings: Any) -> Parameter:
    """Declare an option by its usage, such as `"--samples FILE"`, its type and its help.

    A `default` of `...` makes it required, a `bool` is a flag, and `settings` go to typer.
    """
    default = Parameter.empty if default is ... else False if kind is bool else default
    flags = [word for word in usage.split() if word.startswith("-")]
    metavar = next((word for word in usage.split() if word not in flags), None)
    name = flags[0].partition("/")[0].removeprefix("--").replace("-", "_")
    annotation = Annotated[kind, typer.Option(*flags, metavar=metavar, help=text, **settings)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def command(*declared: Parameter) -> Callable[[Callable[[Options, Console], None]], Callable[..., None]]:
    """Give a function these options, the required ones first, and run it in a console."""

    def decorate(function: Callable[[Options, Console], None]) -> Callable[..., None]:
        def call(**values: Any) -> None:
            console = Console(values, [path for each in declared for path in _inputs(each, values[each.name])])
            with console.listening():
                function(Options(values), console)

        call.__name__, call.__doc__ = function.__name__, function.__doc__
        call.__signature__ = Signature(sorted(declared, key=lambda each: each.default is not each.empty))  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in declared}
        return call

    return decorate


def _inputs(declared: Parameter, value: object) -> list[Path]:
    """List the files and folders that an option names for reading. A mere word may well be the output folder's name."""
    takes_folder = "PATH" in (get_args(declared.annotation)[1].metavar or "")
    found = []
    for item in value if isinstance(value, list) else [value]:
        with suppress(OSError, RuntimeError):  # such as a formula, which starts with "~"
            path = Path(str(item)).expanduser()
            if declared.name != "out" and (path.is_file() or (takes_folder and path.is_dir())):
                found.append(path)
    return found


def none_or(text: str) -> str | None:
    """Read `none` as Python's `None`."""
    return None if text.lower() == "none" else text


def reading(*names: str, prefix: str = "") -> list[Parameter]:
    """Declare options that say how to read a file. They are the same for every file, but for their `prefix`."""
    declared: dict[str, tuple[Any, str, Any]] = {
        "scale": (Scale, "The scale of the values. Logs must be declared unless the values prove their base.", "auto"),
        "layer": (str, "A layer's name, X or raw. By default the slot nearest to counts.", None),
        "orientation": (Orientation, "Where a table's genes are. By default their names show it.", "auto"),
        "decimal": (Literal[".", ","], "The decimal mark, where 1,234 could be read both ways.", None),
        "sheet": (str, "The worksheet, R object or assay, for a file with several.", None),
    }
    return [option(f"--{prefix}{name}", *declared[name]) for name in names]


FOLDER = option("--out FOLDER", Path, "The folder for the results.", ...)
FORCE = option("--force", bool, "Replace earlier results. Inputs are never replaced.")
QUIET = option("--quiet -q", bool, "Print only warnings and errors.")
COMMON = [
    FORCE,
    QUIET,
    option("--gene-map FILE|GPL", str, "IDs to genes: a table, GTF, GEO platform (GPL570), or 'orthologs'."),
    option("--n-jobs", int, "Threads. By default, every core.", min=1),
]
GROUPS = option(
    "--groups FILE|GROUP=LABEL,LABEL",
    list[str],
    "Sum cell types into broader ones: a table of labels and their groups, or repeat this for each group.",
)
SOLVER = [
    option("--method", Method, "By default robust, unless the signature names another."),
    option("--unknown", bool, "Estimate the share of RNA that no type explains."),
]
