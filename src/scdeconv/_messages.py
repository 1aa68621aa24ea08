"""How scdeconv speaks to its user: errors, warnings and the log."""

import logging
import sys
import warnings
from collections.abc import Iterable


class InputError(ValueError):
    """The input cannot be used as given. The message names the cause and the remedy."""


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
