import hashlib

import pytest

from scdeconv.datasets import _catalogue


@pytest.fixture
def publish(served, monkeypatch):
    """Serve what `write(path)` writes as one of the catalogue's files."""

    def serve(file, write):
        source = _catalogue.sources()[file]
        (path := served / source.address).parent.mkdir(parents=True, exist_ok=True)
        write(path)
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        monkeypatch.setitem(_catalogue.sources(), file, source._replace(sha256=sha256))
        return path

    return serve


@pytest.fixture
def cached(served, shared, tmp_path):
    """A cache that holds the real files."""
    (folder := tmp_path / "cache").mkdir()
    for path in [*(shared / "published").glob("*.csv"), *(shared / "published/catalogue").iterdir()]:
        (folder / path.name).symlink_to(path)
    return folder
