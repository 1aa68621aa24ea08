"""How scdeconv speaks to its user: errors, warnings and the log.

A message mentions an argument as `name=` or `name=value`, and a function as `sd.tl.name`, with or without a call's
brackets. That is all the markup there is, and it lets the command line spell each mention in its own way.
"""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


def words(message: str) -> list[str]:
    """Split a message at its spaces, but not inside a function's call or a quotation, which is the user's own text."""
    found = [""]
    for word in message.split(" "):
        last = found[-1]
        in_quotation = last.count("'") == 1 and not last.partition("'")[0][-1:].isalnum()  # as an apostrophe is not
        in_call = last.startswith("sd.") and last.count("(") > last.count(")")
        found[-1:] = [f"{last} {word}"] if in_quotation or in_call else [last, word]
    return found[1:]


class InputError(ValueError):
    """The input cannot be used as given. The message names the cause and the remedy."""

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names of the arguments that the message speaks of, such as `("scale",)`."""
        names = [word.lstrip("(").partition("=")[0] for word in words(str(self)) if "=" in word]
        return tuple(dict.fromkeys(filter(str.isidentifier, names)))


class ScdeconvWarning(UserWarning):
    """A result was produced, and part of it needs a look."""


class _DefaultHandler(logging.Handler):
    """Prints the log, unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            print(self.format(record), file=sys.stderr)


logger = logging.getLogger("scdeconv")
logger.setLevel(logging.INFO)
logger.addHandler(_DefaultHandler())


def warn(message: str) -> None:
    """Warn from the user's own line."""
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "scdeconv":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ScdeconvWarning, stacklevel=level)


@contextmanager
def silenced() -> Iterator[None]:
    """Hold back the log and the warnings of a step that the user did not ask for."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=ScdeconvWarning):
            yield
    finally:
        logger.setLevel(level)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest if quoted else "none"


def check_choice(argument: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not one of an argument's choices."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{argument}={value!r} is not known. Use one of {', '.join(map(repr, choices))}.")
