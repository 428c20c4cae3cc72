"""Whole runs at the size of the paper's Gowalla, through the command line."""

import json
import os
from pathlib import Path

from inputs import scratch, simulated_file
from measure import Cost, Targets, command


def train(name: str, *options: object) -> tuple[Cost, dict]:
    folder = scratch(f"whole-{name}")
    cost = command("train", simulated_file("gowalla"), "--out", folder, "--protocol", "paper", *options)
    return cost, json.loads((folder / "metrics.json").read_text())


def run(targets: Targets) -> None:
    command("train", simulated_file("city"), "--out", scratch("whole-warm"))  # compiles
    cost, metrics = train("default")
    targets.figure("tailrank: epochs that validation kept", metrics["epochs"])
    targets.under("tailrank: s", cost.seconds, 80)
    targets.under("tailrank: peak MB", cost.megabytes, 3000)
    if real := os.environ.get("LOTNEXT_DATA"):
        file = Path(real, "gowalla-nyc.txt.gz")
        ours, counting = (
            targets.cost(
                f"real {file.name}, {model}",
                command("train", file, "--out", scratch(f"real-{model}"), "--model", model),
            )
            for model in ("tailrank", "markov")
        )
        targets.under(
            "the default command on it, times as long as markov's", ours.seconds / counting.seconds, 4
        )
    cost, _ = train("lotnext", "--model", "lotnext", "--set", "max_epochs=1")
    targets.figure("lotnext: one epoch to select, one to refit, and the test, s", cost.seconds)
    targets.under("lotnext: peak MB", cost.megabytes, 1500)
