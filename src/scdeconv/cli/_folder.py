"""A folder of results, which never mixes two runs and never loses a file of the user's.

Each run leaves a hidden receipt of the files that it read and wrote, which tells the next run what it may replace.
"""

import json
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from scdeconv import io
from scdeconv._download import sha256
from scdeconv._messages import listed, logger, warn
from scdeconv.cli._console import Console

RESULT_FILE = "result.h5ad"
Files: TypeAlias = dict[str, pd.DataFrame | Callable[[Path], object]]
"""Each file's table, or what writes it. The first is the main one, and runs with the same replace one another."""


class Receipt(NamedTuple):
    """What one run read, and the SHA-256 of each file that it wrote."""

    read: list[str]
    wrote: dict[str, str | None]


def check_folder(names: Collection[str], console: Console) -> None:
    """Refuse, before the slow step, files that would replace an input, or anything else that `--force` must allow."""
    folder, main = console.options["out"].expanduser(), next(iter(names))
    earlier = _read_receipts(folder).get(main, Receipt([], {}))
    # A workflow manager removes the outputs that it declared before it runs a rule again, and leaves the others.
    gone = {name for name in earlier.wrote if not (folder / name).exists()}
    is_rerun = main in gone or (bool(gone) and earlier.read == _inputs(folder, console))
    for name in names:
        may_replace = console.options["force"] or (is_rerun and _is_as_written(folder / name, earlier))
        io.check_outputs([folder / name], inputs=console.inputs, overwrite=may_replace)


def save(files: Files, console: Console) -> None:
    """Write all the files or none, and remove the results that they put out of date."""
    check_folder(files, console)
    folder, main = console.options["out"].expanduser(), next(iter(files))
    receipts = _read_receipts(folder)
    earlier, receipt = receipts.pop(main, Receipt([], {})), Receipt(_inputs(folder, console), {})
    for name in files:
        if (folder / name).exists() and not _is_as_written(folder / name, earlier):
            _set_aside(folder / name)
    with ExitStack() as drafts:  # every file is drafted before any takes its place
        receipt_draft = drafts.enter_context(io.atomic_write(folder / f".scdeconv-{main}.json", overwrite=True))
        for name, content in files.items():
            write = partial(io.write_fractions, content) if isinstance(content, pd.DataFrame) else content
            write(draft := drafts.enter_context(io.atomic_write(folder / name, overwrite=True)))
            receipt.wrote[name] = sha256(draft)
        receipt.wrote.update({name: digest for name, digest in earlier.wrote.items() if name in receipt.read})
        receipt_draft.write_text(json.dumps(receipt._asdict(), indent=1))
    console.tell(f"Wrote {', '.join(files)} to {folder}.")

    in_use = {*receipt.read, *receipt.wrote}
    _remove_files(folder, earlier, in_use)
    for other, derived in receipts.items():
        if files.keys() & set(derived.read):
            _remove_files(folder, derived, in_use)
            (folder / f".scdeconv-{other}.json").unlink(missing_ok=True)


def write_plot(draw: Callable[[], object], path: Path) -> None:
    """Save what `draw` plots as a PNG."""
    from matplotlib import pyplot as plt

    draw()
    plt.savefig(path, dpi=200, format="png")
    plt.close()


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.kept{number}{path.suffix}") for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    warn(f"{path} was edited or came from elsewhere, so it was not replaced. It is now {kept.name}.")


def _remove_files(folder: Path, outdated: Receipt, in_use: set[str]) -> None:
    left = sorted({path.name for path in folder.iterdir()} & outdated.wrote.keys() - in_use)
    removed = [name for name in left if _is_as_written(folder / name, outdated)]
    for name in removed:
        (folder / name).unlink()
    if removed:
        logger.info(f"Removed {listed(removed)}, which came from the results that were replaced.")
    if edited := [name for name in left if name not in removed]:
        warn(f"Out of date, but edited and so not removed from {folder}: {listed(edited)}.")


def _inputs(folder: Path, console: Console) -> list[str]:
    """List what the command reads. Files of the folder go by their names, so that it can be moved."""
    paths = (path.resolve() for path in console.inputs)
    return sorted(path.name if path.parent == folder.resolve() else str(path) for path in paths)


def _is_as_written(path: Path, receipt: Receipt) -> bool:
    return path.name in receipt.wrote and path.is_file() and sha256(path) == receipt.wrote[path.name]


def _read_receipts(folder: Path) -> dict[str, Receipt]:
    """Return the folder's receipts by their main tables. A damaged one vouches for nothing."""
    receipts = {}
    for path in folder.glob(".scdeconv-*.json"):
        with suppress(OSError, TypeError, ValueError):
            receipts[path.stem.removeprefix(".scdeconv-")] = Receipt(**json.loads(path.read_bytes()))
    return receipts
