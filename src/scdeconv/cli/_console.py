"""What a command was given, and all that it says, as plain lines in the command line's own terms."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import typer

from scdeconv._messages import InputError, ScdeconvWarning, logger, words

BAD_INPUT, POOR_FITS, INTERRUPTED = 1, 3, 130

# What stands for a function on the command line, and the options that are not named after their argument.
_COUNTERPARTS = {
    "sd.datasets.catalogue": "`scdeconv references`",
    "sd.get.fit": "fit.csv",
    "sd.get.fractions": "`scdeconv run`",
    "sd.io.read_reference": "--reference",
    "sd.io.read_signature": "`scdeconv deconvolve`",
    "sd.tl.build_signature": "`scdeconv signature`",
    "sd.tl.calibrate": "`scdeconv calibrate`",
    "sd.tl.combine": "`scdeconv run`",
    "sd.tl.compare": "`scdeconv compare`",
    "sd.tl.compare_expression": "`scdeconv compare --expression`",
    "sd.tl.cross_validate": "`scdeconv validate`",
    "sd.tl.deconvolve": "`scdeconv deconvolve`",
    "sd.tl.deconvolve_spots": "`scdeconv spots`",
    "sd.tl.label_cells": "`scdeconv label`",
    "sd.tl.survival": "`scdeconv survival`",
}
_RENAMED = {"overwrite": "force", "rng": "seed", "signature": "reference", "truth": "measured"}
_CONSTANTS = {"None": "none", "True": "true", "False": "false"}


class Options(dict[str, Any]):
    """The values of a command's options, by the names of the library's arguments: `--gene-map` is `.gene_map`."""

    def __getattr__(self, name: str) -> Any:
        return self[name]

    def pick(self, *names: str, prefix: str = "") -> dict[str, Any]:
        """Return some of them as keywords. With `prefix="reference_"`, `scale` is that of `--reference-scale`."""
        return {name: self[prefix + name] for name in names}


@dataclass
class Console:
    """Prints the log, warnings and errors, and keeps the first two for the report."""

    options: Mapping[str, Any]
    """The command's options, with their values."""
    inputs: list[Path] = field(default_factory=list)
    """The files and folders that they name for reading."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    subject: str = ""
    stream: TextIO = field(default_factory=lambda: sys.stderr)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take over the library's messages, and end on bad input with one line in place of a traceback."""
        logger.addFilter(self._note)
        try:
            # Progress bars are drawn only on a terminal.
            with (
                warnings.catch_warnings(),
                redirect_stderr(io.StringIO() if self.options.get("quiet") else self.stream),
            ):
                warnings.simplefilter("always", ScdeconvWarning)
                warnings.showwarning = self._warn
                yield
        except BrokenPipeError:
            raise  # typer ends quietly, as `| head` expects
        except OSError as error:
            raise self.stop(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from error
        except InputError as error:
            raise self.stop(str(error)) from error
        except MemoryError as error:
            raise self.stop("Out of memory. Give the reference as h5ad or zarr, or fewer samples at a time.") from error
        except KeyboardInterrupt as error:
            typer.echo("Stopped.", self.stream)
            raise typer.Exit(INTERRUPTED) from error
        finally:
            logger.removeFilter(self._note)

    @contextmanager
    def about(self, subject: str) -> Iterator[None]:
        """Within the block, `scale=` means `--subject-scale`, and so on."""
        self.subject = subject
        yield
        self.subject = ""  # an error skips this, and is worded for its subject

    def tell(self, text: object, stream: TextIO | None = None) -> None:
        """Print what `--quiet` may leave out, by default to standard output."""
        if not self.options.get("quiet"):
            typer.echo(text, stream)

    def stop(self, message: str, status: int = BAD_INPUT) -> typer.Exit:
        """Print an error, and return the exit to raise."""
        typer.echo(f"Error: {self.spell(message)}", self.stream)
        return typer.Exit(status)

    def spell(self, message: str) -> str:
        """Write the arguments and functions that a message mentions as options and commands."""
        return " ".join(map(self._spell_word, words(message)))

    def _spell_word(self, word: str) -> str:
        mention = word.lstrip("(").rstrip(".,;:)")
        function, call, _ = mention.partition("(")
        if function in _COUNTERPARTS:
            return word.replace(f"{mention})" if call else mention, _COUNTERPARTS[function])
        argument, equals, value = mention.partition("=")
        for name in (f"{self.subject}_{argument}", argument, _RENAMED.get(argument, "")) if equals else ():
            if name in self.options:
                is_flag = isinstance(self.options[name], bool) or name == "quantile_map"
                value = "" if is_flag and value == "True" else _CONSTANTS.get(value, value)
                return word.replace(mention, f"--{name.replace('_', '-')} {value}".rstrip())
        return word

    def _note(self, record: logging.LogRecord) -> bool:
        if (note := self.spell(record.getMessage())) not in self.notes:
            self.notes.append(note)
            self.tell(note, self.stream)
        return False

    def _warn(self, message: Warning | str, *_: object, **__: object) -> None:
        self.warnings.append(self.spell(str(message)))
        typer.echo(f"Warning: {self.warnings[-1]}", self.stream)
