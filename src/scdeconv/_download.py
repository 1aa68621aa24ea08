"""Fetch public files into the cache, once. With `SCDECONV_OFFLINE=1`, the cache is all there is."""

import gzip
import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from scdeconv._messages import InputError, logger

GITHUB = "https://raw.githubusercontent.com"
GEO_FILES = "https://ftp.ncbi.nlm.nih.gov/geo/platforms"
GEO_QUERY = "https://www.ncbi.nlm.nih.gov/geo/query/acc.cgi"
TIMEOUT = 30  # seconds without a byte


class _Refused(Exception):
    """A download that is not tried, or not kept."""


def cache_folder() -> Path:
    """Return the folder that `SCDECONV_CACHE` names, or else the user's cache."""
    if folder := os.environ.get("SCDECONV_CACHE"):
        return Path(folder).expanduser()
    import pooch

    return Path(pooch.os_cache("scdeconv"))


def fetch(hashes: Mapping[str, str]) -> list[Path]:
    """Return the cached copies of files on GitHub, given as `{address: SHA-256}`. Each is checked on every use."""
    folder = cache_folder()
    paths = {address: folder / address.rpartition("/")[2] for address in hashes}
    missing = [address for address, path in paths.items() if sha256(path) != hashes[address]]
    urls = [f"{GITHUB}/{address}" for address in missing]
    for done, address in enumerate(missing):
        with _download(urls[done:], paths[address]) as draft:
            if sha256(draft) != hashes[address]:
                raise _Refused("it is not the published file")
    return list(paths.values())


def is_geo_platform(name: object) -> bool:
    """Tell an accession such as `"GPL570"` from a path. A file of that name goes first."""
    return isinstance(name, str) and bool(re.fullmatch(r"(?i)GPL[0-9]+", name)) and not Path(name).is_file()


def fetch_geo_platform(accession: str) -> Path:
    """Return GEO's annotation of a platform's probes or, where GEO has made none, the submitter's own table."""
    accession, folder = accession.upper(), cache_folder()
    annotation, submitted = folder / f"{accession}.annot.gz", folder / f"{accession}.soft"
    if cached := next((path for path in (annotation, submitted) if path.is_file()), None):
        return cached
    url = f"{GEO_FILES}/{re.sub('[0-9]{1,3}$', 'nnn', accession)}/{accession}/annot/{annotation.name}"
    try:
        return _fetch_platform_table(url, annotation)
    except InputError as error:
        if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
            raise
    return _fetch_platform_table(f"{GEO_QUERY}?targ=self&acc={accession}&form=text&view=full", submitted)


def _fetch_platform_table(url: str, path: Path) -> Path:
    """GEO's files change and have no hash, so the table's last line is the proof of a whole one."""
    advice, read = " Or give a platform table's path as gene_map=.", gzip.open if path.suffix == ".gz" else open
    with _download([url], path, advice) as draft, read(draft, "rb") as file:
        if not any(line.startswith(b"!platform_table_end") for line in file):
            raise InputError(
                f"{url} holds no whole table of probes. Check the accession in gene_map=; "
                "a sequencing platform has no probes, and needs none."
            )
    return path


@contextmanager
def _download(urls: list[str], path: Path, advice: str = "") -> Iterator[Path]:
    """Yield a draft of the first of `urls`, which goes to `path` if the block succeeds. An error names them all."""
    try:
        if os.environ.get("SCDECONV_OFFLINE", "").strip().lower() not in ("", "0", "false", "no"):
            raise _Refused("SCDECONV_OFFLINE is set")
        import pooch

        logger.info(f"Downloading {urls[0]} to {path}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, ExitStack() as responses:
            hooks = {"response": lambda response, **_: responses.push(response)}  # pooch leaves one that failed open
            pooch.HTTPDownloader(timeout=TIMEOUT, hooks=hooks)(urls[0], str(draft := Path(scratch, path.name)), None)
            yield draft
            draft.replace(path)
    except (_Refused, OSError, EOFError, zlib.error) as error:
        cause, them = error if isinstance(error, _Refused) else type(error).__name__, "them" if urls[1:] else "it"
        raise InputError(
            f"{' and '.join(urls)} could not be downloaded ({cause}). Fetch {them} another way and put {them} in "
            f"{cache_folder()}, or set SCDECONV_CACHE to a folder that holds {them}.{advice}"
        ) from error


def sha256(path: Path) -> str | None:
    """Return a file's hash, or None if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None
