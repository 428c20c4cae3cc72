"""Prediction from a loaded run, through the Python API and the command line."""

import warnings
from copy import copy
from datetime import timedelta
from itertools import cycle

import polars as pl
from inputs import brief, scratch
from measure import Targets, command, median_seconds, once

from lotnext_pyg import LoTNext, NextPOI
from lotnext_pyg.io.simulator import simulate
from lotnext_pyg.models.tailrank import TailRank


def run(targets: Targets) -> None:
    warnings.filterwarnings("ignore", ".*cannot use the asked time")
    for preset in ("city", "gowalla"):
        table = simulate(preset)
        for kind in (LoTNext, TailRank):
            measure(targets, f"{preset}, {kind.__name__}", kind, table, large=preset == "gowalla")


def measure(targets: Targets, name: str, kind: type, table: pl.DataFrame, large: bool) -> None:
    def report(label: str, value: float, target: float) -> None:
        targets.under(f"{name}: {label}", value, target) if large else targets.figure(
            f"{name}: {label}", value
        )

    folder = scratch(name)
    night = table.tail(len(table) // 100)
    NextPOI(brief(kind), device="cpu").fit(table.head(-len(night)), "all", epochs=1).save(folder)
    targets.figure(f"{name}: load, s", once(lambda: NextPOI.load(folder, device="cpu")))
    model = NextPOI.load(folder, device="cpu")
    users = cycle(night["user"])
    rows = cycle(night.iter_slices(1))
    targets.figure(f"{name}: the first prediction, s", once(lambda: model.predict(users=[next(users)])))
    report("one user's top 10, ms", 1e3 * median_seconds(lambda: model.predict(users=[next(users)]), 1), 5)
    at = table["time"].max() + timedelta(hours=3)
    asked = median_seconds(lambda: model.predict(users=[next(users)], at=at, new_only=True, radius_km=5), 1)
    targets.figure(f"{name}: the same at a time, new places within 5 km, ms", 1e3 * asked)
    place = night.select("lat", "lon").row(0)
    placed = median_seconds(lambda: model.predict(users=[next(users)], at=at, position=place), 1)
    targets.figure(f"{name}: the same at a time and a position, ms", 1e3 * placed)
    targets.figure(
        f"{name}: the same after a new check-in, ms",
        1e3 * median_seconds(lambda: model.predict(next(rows)), 1),
    )
    report("all users' top 10, s", median_seconds(model.predict, 1), 2)
    targets.figure(
        f"{name}: the same, new places within 5 km, s",
        once(lambda: model.predict(new_only=True, radius_km=5)),
    )
    report("update with 1% new rows, s", median_seconds(lambda: copy(model).update(night), 1), 2)
    targets.cost(f"{name}: lotnext predict, all users", command("predict", folder))
