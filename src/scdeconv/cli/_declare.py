"""Let commands share groups of options, each declared once as a dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from scdeconv.cli._console import Console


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
        filled = {name: group(**{f.name: values.pop(f.name) for f in _fields(group)}) for name, group in groups.items()}
        console = Console(options)
        with console.listening():
            command(console, **filled, **values)

    call.__name__, call.__doc__ = command.__name__, command.__doc__
    call.__signature__ = inspect.Signature(list(options.values()))  # type: ignore[attr-defined]
    call.__annotations__ = {name: option.annotation for name, option in options.items()}
    return call


def _fields(group: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())
