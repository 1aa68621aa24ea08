"""References that were assembled once, kept beside their files."""

import hashlib
import stat
from contextlib import suppress
from pathlib import Path

from anndata import AnnData

from scdeconv._messages import InputError
from scdeconv._version import __version__
from scdeconv.datasets._assemble import assemble_reference
from scdeconv.datasets._tables import sources_of
from scdeconv.io import read_signature, write_h5ad


def cached_reference(name: str, paths: list[Path]) -> AnnData:
    """Return the copy that this code made of these files, or else make one. A cache that fails costs only time."""
    cache, stem = paths[0].parent, name.replace("/", "_")
    saved = cache / "combined" / f"{stem}.{_fingerprint(name)}.h5ad"
    with suppress(InputError, OSError):
        if saved.is_file():
            signature = read_signature(saved)
            signature.uns["malignant"] = list(signature.uns["malignant"])
            return signature
    signature = assemble_reference(name, paths)
    with suppress(InputError, OSError):
        if cache.stat().st_mode & stat.S_IWUSR:  # root could write anyway, and should not
            write_h5ad(signature, saved, overwrite=True)
            for outdated in set(saved.parent.glob(f"{stem}.*.h5ad")) - {saved}:
                outdated.unlink()
    return signature


def _fingerprint(name: str) -> str:
    """Identify the files and the package, which between two versions is known by the time of its last change."""
    package = (path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".csv", ".toml"))
    changed = max(path.stat().st_mtime_ns for path in package)
    facts = [__version__, changed, *(source.sha256 for source in sources_of(name))]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
