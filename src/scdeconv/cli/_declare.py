"""How commands are declared: they share groups of options, each written once as a dataclass."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_args

from typer.core import TyperGroup

from scdeconv.cli._console import Console
from scdeconv.cli._outputs import RESULT_FILE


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


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of a dataclass parameter as an option, and run `command(console, ...)` in a console."""
    _, *declared = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in declared if is_dataclass(each.annotation)}
    options = {
        option.name: option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for each in declared
        for option in (_fields(each.annotation) if each.name in groups else [each])
    }

    def call(**values: Any) -> None:
        inputs = [path for name, option in options.items() for path in _inputs(option, values[name])]
        console = Console(dict(values), inputs, force=values.get("force", False), quiet=values.get("quiet", False))
        filled = {name: group(**{f.name: values.pop(f.name) for f in _fields(group)}) for name, group in groups.items()}
        with console.listening():
            command(console, **filled, **values)

    call.__name__, call.__doc__ = command.__name__, command.__doc__
    required_first = sorted(options.values(), key=lambda option: option.default is not option.empty)
    call.__signature__ = inspect.Signature(required_first)  # type: ignore[attr-defined]
    call.__annotations__ = {name: option.annotation for name, option in options.items()}
    return call


def _inputs(option: inspect.Parameter, value: object) -> list[Path]:
    """List the files and folders that an option names for reading. A mere word may well be the output folder's name."""
    takes_folder = "PATH" in (get_args(option.annotation)[1].metavar or "")
    found = []
    for item in value if isinstance(value, list) else [value]:
        with suppress(OSError, RuntimeError):  # such as a formula, which starts with "~"
            path = Path(str(item)).expanduser()
            if option.name == "result" and (path / RESULT_FILE).exists():
                found.append(path / RESULT_FILE)
            elif option.name != "out" and (path.is_file() or (takes_folder and path.is_dir())):
                found.append(path)
    return found


def _fields(group: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())
