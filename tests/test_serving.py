import io
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from fastapi.testclient import TestClient
from polars.testing import assert_frame_equal

from lotnext_pyg import NextPOI

AT = "2010-06-01T19:00:00Z"


@pytest.fixture
def run(village, tmp_path):
    NextPOI(device="cpu").fit(village, "all", epochs=0, out=tmp_path / "run")
    return tmp_path / "run"


def client_of(run):
    create_app = runpy.run_path(str(Path(__file__).parents[1] / "examples/serve.py"))["create_app"]
    return TestClient(create_app(str(run)), base_url="http://127.0.0.1")


def test_the_app_answers_and_keeps_checkins(run, village):
    client, (lat, lon) = client_of(run), village.select("lat", "lon").row(0)
    answer = client.get("/next", params={"user": "7", "at": AT, "lat": lat, "lon": lon, "k": 3}).json()
    expected = NextPOI.load(run).predict(users=["7"], at=AT, position=(lat, lon), k=3)
    assert [row["poi"] for row in answer] == expected["poi"].to_list()

    def check_in(user):
        return client.post("/checkins", json=[{"user": user, "poi": "kiosk", "time": AT}]).status_code

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(check_in, "abc")) == [204] * 3
    for asked in (client, client_of(run)):
        assert all(asked.get("/next", params={"user": user}).json()[0]["known_user"] for user in "abc")


def test_the_app_names_mistakes(run):
    client = client_of(run)
    replies = {
        "before the last check-in": client.get("/next", params={"user": "7", "at": "2010-01-01T00:00Z"}),
        "latitude": client.get("/next", params={"user": "7", "lat": 1}),
        "soon": client.post("/checkins", json=[{"user": "7", "poi": "1", "time": "soon"}]),
    }
    for cause, reply in replies.items():
        assert reply.status_code == 422
        assert cause in reply.json()["detail"]
    assert client.get("/next", params={"user": "7"}, headers={"host": "other.example"}).status_code == 400


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_processes_give_the_rows_of_one(lotnext, run):
    predict = ["predict", str(run), "--device", "cpu", "--at", AT, "--exclude-current", "--explain"]
    launch = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    together = subprocess.check_output(
        [sys.executable, "-m", "torch.distributed.run", *launch, "-m", "lotnext_pyg", *predict],
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    one, two = (pl.read_csv(io.StringIO(text)) for text in (lotnext(*predict), together))
    assert len(one) == 120
    assert_frame_equal(two, one, rel_tol=1e-4)
