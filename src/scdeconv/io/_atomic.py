"""Write a file whole or not at all, and never over something that should stay."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from scdeconv._messages import InputError

AnyPath: TypeAlias = str | os.PathLike[str]


def check_outputs(paths: Iterable[AnyPath], *, inputs: Iterable[AnyPath | None] = (), overwrite: bool = False) -> None:
    """Refuse outputs that cannot or must not be written. Call it before the slow step.

    Parameters
    ----------
    paths
        The files that will be written.
    inputs
        Files and folders that are read. No output replaces one or a part of one, even with `overwrite`.
    overwrite
        Whether earlier results may be replaced.

    Examples
    --------
    >>> import scdeconv as sd
    >>> sd.io.check_outputs(["results/fractions.csv"], inputs=["counts.tsv"])
    """
    sources = [Path(source).expanduser().resolve() for source in inputs if source is not None]
    for given in paths:
        path = Path(given).expanduser().resolve()
        for source in filter(Path.exists, sources):
            inside = path.is_relative_to(source) and (path.exists() or _is_zarr(source))
            if inside or source.is_relative_to(path) or (path.exists() and path.samefile(source)):
                raise InputError(f"Writing {given} would change the input {source}. Choose another output path.")
        if path.exists() and not path.is_file() and not (path.suffix == ".zarr" and _is_zarr(path)):
            raise InputError(f"{given} is a folder or a device. Give the name of a file.")
        if path.exists() and not overwrite:
            raise InputError(f"{given} exists. Replace it with overwrite=True, or choose another path.")
        folder = next(parent for parent in path.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"{given} cannot be written: {folder} is not a writable folder. Choose another path.")


@contextmanager
def atomic_write(path: AnyPath, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path with the same name, which takes the place of `path` once the block succeeds.

    Parameters
    ----------
    path
        The file or zarr store to write. Missing folders above it are made.
    overwrite
        Whether an existing one may be replaced.

    Examples
    --------
    >>> import scdeconv as sd
    >>> with sd.io.atomic_write("notes.txt", overwrite=True) as draft:
    ...     _ = draft.write_text("whole or not at all")
    """
    check_outputs([path], overwrite=overwrite)
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".scdeconv-draft-{zlib.crc32(os.fsencode(target.name)):08x}-"
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
        draft, earlier = Path(scratch, target.name), Path(tempfile.mkdtemp(dir=scratch), target.name)
        try:
            yield draft
            check_outputs([path], overwrite=overwrite)
            if target.is_dir():  # no system call replaces a folder, so an earlier store steps aside
                target.rename(earlier)
            draft.replace(target)
        except OSError as error:
            if error.errno and prefix in str(error.filename or prefix):  # name the target, and not its draft
                raise OSError(error.errno, os.strerror(error.errno), str(target)) from None
            raise
        finally:
            if earlier.exists() and not target.exists():
                earlier.rename(target)
    for abandoned in target.parent.glob(f"{prefix}*"):  # drafts of this file by runs that were killed
        shutil.rmtree(abandoned, ignore_errors=True)


def _is_zarr(path: Path) -> bool:
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()
