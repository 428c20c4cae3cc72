"""The default example, from the download to the test, on a simulated file as large and as dirty as SNAP's."""

import io
import os
import runpy
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import numpy as np
import polars as pl
from inputs import scratch
from measure import Targets, apart, resident_megabytes

from lotnext_pyg.datasets import Gowalla
from lotnext_pyg.io.simulator import PRESETS, simulate, write_snap

EXAMPLE = Path(__file__).parents[1] / "examples" / "train_gowalla.py"
ROWS = 6_442_892
USERS = 107_092
POIS = 1_280_969
MIN_POI_VISITS = 10  # the example's filter

# The known dirt of SNAP's file.
IMPOSSIBLE_ROWS = 29
ZERO_ROWS = 135
REPEATED_ROWS = 601
MOVED_POIS = 297


def unfiltered(random: np.random.Generator) -> pl.DataFrame:
    """The ``gowalla`` preset, among the light users and the rare POIs that the example filters out."""
    preset = PRESETS["gowalla"]
    core = simulate(preset).cast({"user": pl.Int64, "poi": pl.Int64})

    # Light users bring each of the preset's POIs up to the filter's count.
    lacking = (MIN_POI_VISITS - np.bincount(core["poi"])).clip(min=0)
    common = np.repeat(np.arange(preset.pois), lacking)
    light = random.integers(preset.users, USERS, len(common))

    # Everyone visits the rare POIs, each of which stays under that count.
    rare = np.arange(preset.pois, POIS)
    spare = ROWS - REPEATED_ROWS - len(core) - len(common) - len(rare)
    rare = np.append(rare, random.choice(np.repeat(rare, MIN_POI_VISITS - 2), spare, replace=False))
    anyone = random.permutation(len(rare)) % USERS

    poi = np.append(common, rare)
    times = core["time"].gather(random.integers(len(core), size=len(poi)))
    rest = pl.DataFrame({"user": np.append(light, anyone), "poi": poi, "time": times})
    table = pl.concat([core.select(rest.columns), rest])

    # SNAP gives ten decimals, which make up much of the file's size.
    centres = core.unique("poi").sort("poi").select("lat", "lon").to_numpy()
    places = (np.resize(centres, (POIS, 2)) + random.normal(0, 1e-4, (POIS, 2))).round(10)
    lat, lon = places[table["poi"].to_numpy()].T
    return table.with_columns(lat=lat, lon=lon)


def with_dirt(table: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    """The table with SNAP's faults, which fall on rows that the filter keeps."""
    counts = [IMPOSSIBLE_ROWS, ZERO_ROWS, REPEATED_ROWS, MOVED_POIS]
    first_visits = table["poi"].head(PRESETS["gowalla"].checkins).arg_unique().to_numpy()
    rows = random.choice(first_visits, sum(counts), replace=False)
    impossible, zero, repeated, moved = np.split(rows, np.cumsum(counts)[:-1])
    position = table.select("lat", "lon").to_numpy(writable=True)
    position[impossible, 0] *= 10
    position[zero] = 0
    position[moved] += 0.01
    table = table.with_columns(lat=position[:, 0], lon=position[:, 1])
    return pl.concat([table, table[repeated]])


def write_rehearsal(path: Path) -> None:
    random = np.random.default_rng(0)
    table = with_dirt(unfiltered(random), random)
    write_snap(table.sort("user", "time", descending=[False, True], maintain_order=True), path)


@contextmanager
def served(path: Path) -> Iterator[str]:
    """Yield the file's address on a local server."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=path.parent)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{path.name}"
        finally:
            server.shutdown()


def run_example(url: str, root: Path) -> tuple[str, float, float]:
    """Return the example's output, and this process's CPU seconds and peak megabytes."""
    os.environ["no_proxy"] = "127.0.0.1"
    Gowalla.url = url
    sys.argv = [EXAMPLE.name, "--root", str(root), "--epochs", "1"]
    with redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    return output.getvalue(), time.process_time(), resident_megabytes()


def run(targets: Targets) -> None:
    path = scratch("snap.txt.gz")
    apart(write_rehearsal, path)
    with served(path) as url:
        start = time.perf_counter()
        output, cpu_seconds, megabytes = apart(run_example, url, scratch("rehearsal"))
        seconds = time.perf_counter() - start
    print(output)
    label = f"the example on {ROWS:,} rows, with one epoch and the test"
    targets.figure(f"{label}, s", seconds)
    targets.figure(f"{label}, CPU s", cpu_seconds)
    targets.under(f"{label}, peak MB", megabytes, 3000)
