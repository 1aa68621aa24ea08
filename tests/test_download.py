import hashlib
import socket

import pytest

from scdeconv import InputError, _download

TABLE = b"gene,B\nCD19,1\n"
FILE = {"table.csv": hashlib.sha256(TABLE).hexdigest()}


@pytest.fixture
def looked_up(served, monkeypatch):
    """The hosts whose addresses were asked for, while one file is served."""
    (served / "table.csv").write_bytes(TABLE)
    hosts, look_up = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args: hosts.append(host) or look_up(host, *args))
    return hosts


@pytest.mark.parametrize("value", ["1", "true"])
@pytest.mark.parametrize(("fetch", "what"), [(_download.fetch, FILE), (_download.fetch_geo_platform, "GPL570")])
def test_offline_a_missing_file_is_an_error_and_nothing_is_tried(looked_up, monkeypatch, tmp_path, value, fetch, what):
    monkeypatch.setenv("SCDECONV_OFFLINE", value)
    with pytest.raises(InputError, match=rf"http://127.*SCDECONV_OFFLINE is set.*{tmp_path.name}.cache"):
        fetch(what)
    assert not looked_up
    assert not (tmp_path / "cache").exists()


def test_offline_the_cache_is_used(looked_up, monkeypatch):
    monkeypatch.setenv("SCDECONV_OFFLINE", "0")
    paths = _download.fetch(FILE)
    monkeypatch.setenv("SCDECONV_OFFLINE", "1")
    assert _download.fetch(FILE) == paths
    assert paths[0].read_bytes() == TABLE
    assert looked_up == ["127.0.0.1"]


@pytest.mark.usefixtures("looked_up")
def test_a_shared_cache_is_as_readable_as_any_new_file(served):
    assert _download.fetch(FILE)[0].stat().st_mode == (served / "table.csv").stat().st_mode
