import gc
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():  # before PyG imports Triton
    os.environ["TRITON_INTERPRET"] = "1"

from lotnext_pyg.cli import main
from lotnext_pyg.io.encoding import split_table
from lotnext_pyg.io.simulator import Preset, simulate, write_snap

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all of torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("sparse") and not os.environ.get("LOTNEXT_REQUIRE_SPARSE"):
        pytest.importorskip("torch_sparse")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def village():
    """A small simulated table whose users all pass the paper's filter."""
    return simulate(Preset(users=12, pois=120, checkins=1800, days=60, spread=1.0, explore=0.25))


@pytest.fixture(scope="session")
def village_file(village, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "village.txt.gz"
    write_snap(village, path)
    return path


@pytest.fixture(scope="session")
def split(village):
    return split_table(village, "paper")[0]


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LOTNEXT_DATA"):
        pytest.skip("LOTNEXT_DATA does not name a folder of real check-ins")
    return Path(os.environ["LOTNEXT_DATA"])


@pytest.fixture
def server(monkeypatch):
    """Serves `server.body` on loopback, less its last `server.cut` bytes, and counts the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            self.send_response(httpd.status)
            self.send_header("Content-Length", str(len(httpd.body)))
            self.end_headers()
            self.wfile.write(httpd.body[: len(httpd.body) - httpd.cut])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.body, httpd.status, httpd.cut, httpd.requests = b"", 200, 0, 0
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def lotnext(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["lotnext", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = capsys.readouterr()
        assert ended.value.code == status, output.err
        return output.err if status else output.out

    return run
