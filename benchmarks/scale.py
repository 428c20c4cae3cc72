"""Past the paper's size: 20 million check-ins and a million POIs, beside a tenth of both."""

from dataclasses import replace

import torch
from inputs import scratch, simulated_file
from measure import Targets, command
from step import step_seconds

from lotnext_pyg.io.encoding import split_table
from lotnext_pyg.io.simulator import PRESETS, simulate
from lotnext_pyg.models.tailrank import TailRank, TailRankSettings
from lotnext_pyg.training.trainer import Trainer

SMALL = replace(PRESETS["gowalla"], users=8000, pois=100_000, checkins=2_000_000)
LARGE = replace(SMALL, users=80_000, pois=1_000_000, checkins=20_000_000)


def run(targets: Targets) -> None:
    seconds = []
    for preset in (SMALL, LARGE):  # check-ins grow with the POIs, or each step would have less to count
        stage = split_table(simulate(preset), "paper")[0].test
        seconds.append(step_seconds(Trainer(TailRank, TailRankSettings(), stage, torch.device("cpu"), 0))[0])
        targets.figure(f"a TailRank step with {preset.pois:,} POIs, ms", 1e3 * seconds[-1])
    del stage
    targets.under("a step with 10 times the POIs and check-ins, times as long", seconds[1] / seconds[0], 1.2)

    costs = []
    for preset in (SMALL, LARGE):
        name = f"{preset.checkins:,} check-ins"
        folder = scratch(f"scale-{preset.pois}")
        options = "--model", "tailrank", "--protocol", "all", "--epochs", 1
        trained = targets.cost(
            f"{name}: train, 1 epoch", command("train", simulated_file(preset), "--out", folder, *options)
        )
        costs.append((trained, targets.cost(f"{name}: predict, all users", command("predict", folder))))
    direct = targets.cost(
        f"{LARGE.checkins:,} check-ins: predict, from the file", command("predict", simulated_file(LARGE))
    )
    targets.under("predict from that file, MB", direct.megabytes, 6000)
    for name, small, large in zip(("train", "predict"), *costs, strict=True):
        targets.under(f"{name} on 10 times the data, times as long", large.seconds / small.seconds, 10)
        targets.under(f"{name} on 10 times the data, times the memory", large.megabytes / small.megabytes, 10)
