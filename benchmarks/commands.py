"""Start-up, and reading and preparing files."""

from dataclasses import replace
from pathlib import Path
from statistics import median

from inputs import scratch, simulated_file
from measure import Targets, apart, command, once

from lotnext_pyg import read_checkins
from lotnext_pyg.data import transition_graph, user_poi_graph
from lotnext_pyg.io.encoding import split_table
from lotnext_pyg.io.simulator import PRESETS

TEN_MILLION = replace(PRESETS["foursquare"], checkins=10_000_000)


def prepare(path: Path) -> None:
    """From the file to the split and both graphs."""
    stage = split_table(read_checkins(path), "time")[0].test
    user_poi_graph(stage.fitted, stage.num_pois)
    transition_graph(stage.fitted, stage.num_pois)


def preparing_seconds(path: Path) -> float:
    return once(lambda: prepare(path))


def run(targets: Targets) -> None:
    targets.under("lotnext --help, s", median(command("--help").seconds for _ in range(9)), 0.3)
    for name, preset in {"city": "city", "gowalla": "gowalla", "10 million": TEN_MILLION}.items():
        targets.cost(f"{name}: lotnext stats", command("stats", simulated_file(preset)))
        seconds = apart(preparing_seconds, simulated_file(preset))
        label = f"{name}: reading and preparing, s"
        targets.under(label, seconds, 15) if preset is TEN_MILLION else targets.figure(label, seconds)
    for model in ("markov", "lotnext", "tailrank"):
        trained = command(
            "train", simulated_file("city"), "--out", scratch(model), "--model", model, "--epochs", 1
        )
        targets.cost(f"city: lotnext train --model {model} --epochs 1", trained)
        targets.cost("city: lotnext evaluate", command("evaluate", scratch(model)))
