"""Whole runs at the size of the paper's Gowalla, through the command line."""

import json

from inputs import scratch, simulated_file
from measure import Targets, command


def run(targets: Targets) -> None:
    for model, options, megabytes in [("lotnext", ["--set", "max_epochs=1"], 1500), ("tailrank", [], 3000)]:
        folder = scratch(f"whole-{model}")
        cost = command(
            "train",
            simulated_file("gowalla"),
            "--out",
            folder,
            "--protocol",
            "paper",
            "--model",
            model,
            *options,
        )
        metrics = json.loads((folder / "metrics.json").read_text())
        targets.figure(f"{model}: epochs, with selection and refit", len(metrics["curve"]))
        targets.figure(
            f"{model}: an epoch, with its share of validation, s",
            metrics["seconds"]["train"] / len(metrics["curve"]),
        )
        targets.under(f"{model}: peak MB", cost.megabytes, megabytes)
        (
            targets.under(f"{model}: s", cost.seconds, 600)
            if model == "tailrank"
            else targets.figure(f"{model}: s", cost.seconds)
        )
