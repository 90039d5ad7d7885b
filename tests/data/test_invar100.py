"""The download, against a small archive on a server of our own."""

import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from recil.data import invar100
from recil.data.invar100 import fetch
from recil.errors import InputError
from tests.support.runs import series, small_run

PATH = "/datasets/vivek9chavan/InVar-100/resolve/37c999b/InVar-100_image_data.zip"


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if self.path == PATH:  # the real one redirects to its storage too
            self.send_response(302)
            self.send_header("Location", "/storage")
            self.end_headers()
            return
        start = 0
        if hub.takes_ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        hub.starts.append(start)
        self.send_response(206 if hub.takes_ranges else 200)
        self.send_header("Content-Length", len(hub.content) - start)
        self.end_headers()
        self.wfile.write(hub.content[start : hub.breaks_at])

    def log_message(self, *details):
        pass


@pytest.fixture
def hub(photos, monkeypatch):
    content = Path(shutil.make_archive("served", "zip", photos)).read_bytes()
    sha256 = hashlib.sha256(content).hexdigest()
    archive = replace(invar100.INVAR100, size_bytes=len(content), sha256=sha256)
    monkeypatch.setattr(invar100, "INVAR100", archive)
    monkeypatch.setattr(invar100, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=50e9))
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.content = content
        server.starts = []  # the first byte of each reply
        server.breaks_at = None  # the byte at which a reply stops early
        server.takes_ranges = True
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_run_downloads_once_and_reads_from_the_zip(hub, logged):
    run = small_run("invar100", [4, 2], method="simplecil")
    assert series(run, "data/classes") == [4, 6]
    assert "GB. Downloading" in logged()
    fetch()
    assert hub.starts == [0]


@pytest.mark.parametrize(("takes_ranges", "starts"), [(True, [0, 5000]), (False, [0, 0])])
def test_a_broken_download_resumes(hub, takes_ranges, starts):
    hub.breaks_at = 5000
    hub.takes_ranges = takes_ranges
    with pytest.raises(InputError, match="Start again to resume"):
        fetch()
    assert not invar100.INVAR100.path.exists()

    hub.breaks_at = None
    fetch()
    assert hub.starts == starts
    assert invar100.INVAR100.path.read_bytes() == hub.content


def test_a_wrong_checksum_leaves_nothing_to_use(hub):
    hub.content = hub.content[::-1]
    with pytest.raises(InputError, match="wrong checksum"):
        fetch()
    assert not invar100.INVAR100.path.exists()
    assert not invar100.INVAR100.partial_path.exists()


def test_a_small_disk_is_refused_before_the_download(hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1e9))
    with pytest.raises(InputError, match=r"needs 3\.1 GB, but .* has 1\.0 GB free"):
        fetch()
    assert hub.starts == []
