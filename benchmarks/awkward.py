"""Data of shapes that nothing was tuned for, each beside ordinary data of the same size."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl
from inputs import brief, scratch
from measure import Targets, once

from lotnext_pyg import NextPOI
from lotnext_pyg.io.simulator import PRESETS, simulate
from lotnext_pyg.models import model_class

SMALL = replace(PRESETS["city"], users=500, pois=10_000, checkins=100_000)
LARGE = replace(SMALL, users=15_000, checkins=3_000_000)
_FLOOR = 0.25  # seconds; a ratio of shorter times is noise


def cases() -> Iterator[tuple[pl.DataFrame, dict[str, pl.DataFrame]]]:
    small = simulate(SMALL)
    yield (
        small,
        {
            "one user with 100,000 check-ins": small.with_columns(user=pl.lit("0")),
            "every POI at one spot": small.with_columns(lat=48.85, lon=2.35),
            "POIs across the date line": small.with_columns(
                lon=(pl.col("lon") - pl.col("lon").first()) % 360 - 180
            ),
        },
    )
    large = simulate(LARGE)
    threes = large.sort("user", maintain_order=True).with_columns(
        user=(pl.int_range(pl.len()) // 3).cast(pl.String)
    )
    yield large, {"a million users with three each": threes}


def seconds(name: str, table: pl.DataFrame) -> dict[str, float]:
    model = NextPOI(brief(model_class(name), 20), device="cpu")
    folder = scratch("awkward")
    users = table["user"].unique(maintain_order=True).head(5000)
    calls: dict[str, Callable[[], object]] = {
        "fit": lambda: model.fit(table.head(-5000), "all", epochs=1),
        "evaluate": lambda: model.evaluate(table.tail(5000)),
        "predict": lambda: model.predict(users=users),
        "update": lambda: model.update(table.tail(5000)),
        "save and load": lambda: (model.save(folder, overwrite=True), NextPOI.load(folder, device="cpu")),
    }
    return {label: once(call) for label, call in calls.items()}


def run(targets: Targets) -> None:
    models = ("lotnext", "tailrank", "markov")
    for name in models:
        seconds(name, simulate("city"))  # compiles
    for ordinary, awkward in cases():
        for name in models:
            usual = seconds(name, ordinary)
            for case, table in awkward.items():
                taken = seconds(name, table.sort("time", maintain_order=True))
                worst = max(taken, key=lambda label: taken[label] / max(usual[label], _FLOOR))
                targets.figure(f"{name}, {case}: all five calls, s", sum(taken.values()))
                targets.under(
                    f"{name}, {case}: the worst, {worst}, times as long",
                    taken[worst] / max(usual[worst], _FLOOR),
                    5,
                )
