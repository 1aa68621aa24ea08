"""Fetch a published file once, and check it on every use."""

import os
from pathlib import Path

from scdeconv._messages import InputError

HOST = "https://raw.githubusercontent.com"


def fetch(address: str, sha256: str) -> Path:
    """Return the cached copy of the file at `HOST/address`, downloading it unless it is there with this hash."""
    import pooch

    folder = Path(os.environ.get("SCDECONV_CACHE") or pooch.os_cache("scdeconv")).expanduser()
    url = f"{HOST}/{address}"
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=address.rpartition("/")[2], path=folder))
    except (OSError, ValueError) as error:
        cause = "it is not the published file" if isinstance(error, ValueError) else type(error).__name__
        raise InputError(
            f"{url} could not be downloaded ({cause}). Fetch it another way and put it in {folder}, "
            "or set SCDECONV_CACHE to a folder that holds it."
        ) from error
