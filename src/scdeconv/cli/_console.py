"""Everything that a command says on standard error, as plain lines."""

import logging
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import typer

from scdeconv._messages import InputError, ScdeconvWarning, logger
from scdeconv.cli._wording import reword

_INTERRUPTED = 130


@dataclass
class Console:
    """Prints the log, warnings and errors in terms of `options`, and keeps the first two for the report."""

    options: Collection[str]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    subject: str = ""

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take over the library's messages, and end on bad input with one line in place of a traceback."""
        logger.addFilter(self._note)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", ScdeconvWarning)
                warnings.showwarning = self._warn
                yield
        except (InputError, OSError) as error:
            self._say(str(error), "Error: ")
            raise typer.Exit(1) from error
        except MemoryError as error:
            self._say("Out of memory. Give the reference as h5ad or zarr, or fewer samples at a time.", "Error: ")
            raise typer.Exit(1) from error
        except KeyboardInterrupt as error:
            self._say("Stopped.")
            raise typer.Exit(_INTERRUPTED) from error
        finally:
            logger.removeFilter(self._note)

    @contextmanager
    def about(self, subject: str) -> Iterator[None]:
        """Within the block, `scale=` means `--subject-scale`, and so on."""
        self.subject = subject
        yield
        self.subject = ""  # an error skips this, and is worded for its subject

    def _note(self, record: logging.LogRecord) -> bool:
        self.notes.append(self._say(record.getMessage()))
        return False

    def _warn(self, message: Warning | str, *_: object, **__: object) -> None:
        self.warnings.append(self._say(str(message), "Warning: "))

    def _say(self, message: str, start: str = "") -> str:
        message = reword(message, self.options, self.subject)
        typer.echo(start + message, err=True)
        return message
