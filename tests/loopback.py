"""The one place where a test may download: a server on this machine."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from scdeconv import _download


@pytest.fixture
def served(tmp_path, monkeypatch):
    """An empty folder behind a loopback server that stands in for every real host, and an empty cache."""
    (folder := tmp_path / "served").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    host = f"http://127.0.0.1:{server.server_port}"
    for name, address in {"GITHUB": host, "GEO_FILES": f"{host}/platforms", "GEO_QUERY": f"{host}/acc.cgi"}.items():
        monkeypatch.setattr(_download, name, address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SCDECONV_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SCDECONV_OFFLINE", raising=False)
    yield folder
    server.shutdown()
    server.server_close()
