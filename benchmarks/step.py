"""LoTNext's training step and ranking, at the paper's sizes and batches, beside the plain way."""

from itertools import cycle

import torch
from measure import Targets, median_seconds, once
from plain import PlainLoTNext, dense_ranks

from lotnext_pyg import LoTNext
from lotnext_pyg.data import Stage
from lotnext_pyg.evaluation import rank_steps
from lotnext_pyg.io.encoding import split_table
from lotnext_pyg.io.simulator import simulate
from lotnext_pyg.models import LoTNextSettings
from lotnext_pyg.ops import linear_rank
from lotnext_pyg.training.trainer import Trainer

BATCH_SIZES = {"gowalla": 200, "foursquare": 256}


def step_seconds(trainer: Trainer, warm_up: int = 1) -> tuple[float, float]:
    """The median step, the optimizer and the weight average included; and the first one's loss."""
    batches = cycle(trainer.model.batches(trainer.stage.fitted))

    def step() -> float:
        loss = trainer.step(next(batches))
        trainer.average.update(100)
        return loss.item()

    losses = [step() for _ in range(warm_up)]
    return median_seconds(step, 5), losses[0]


def compare_steps(targets: Targets, name: str, stage: Stage, device: torch.device, wanted: float) -> Trainer:
    settings = LoTNextSettings(batch_size=BATCH_SIZES[name])
    results = []
    for kind in (PlainLoTNext, LoTNext):
        trainer = Trainer(kind, settings, stage, device, seed=0)
        results.append(step_seconds(trainer, 1 if device.type == "cpu" else 30))
        targets.figure(f"{name}: a step of {kind.__name__}, s", results[-1][0])
    (plain, plain_loss), (ours, loss) = results
    targets.at_least(f"{name}: times as fast a step", plain / ours, wanted)
    targets.under(f"{name}: relative difference of the seeded loss", abs(loss / plain_loss - 1), 1e-5)
    return trainer


def run(targets: Targets) -> None:
    for name in BATCH_SIZES:
        stage = split_table(simulate(name), "paper")[0].test
        model = compare_steps(targets, name, stage, torch.device("cpu"), 28).model.eval()
        measure_parts(targets, name, model, stage)


@torch.no_grad()
def measure_parts(targets: Targets, name: str, model: LoTNext, stage: Stage) -> None:
    targets.figure(f"{name}: building the graphs, s", once(lambda: model.observe(stage.fitted)))
    targets.figure(f"{name}: batching an epoch, s", once(lambda: model.batches(stage.fitted)))
    steps = stage.steps[:: len(stage.steps) // 4000][:4000]
    scores = model.score(stage.history, steps)
    operands = scores.x, scores.weight, scores.bias, stage.history.poi[steps + 1]
    dense, ours = (
        median_seconds(lambda rank=rank: rank(*operands), 2) for rank in (dense_ranks, linear_rank)
    )
    targets.at_least(f"{name}: times as fast as dense ranking, on 4,000 test steps", dense / ours, 20)
    steps = stage.steps[:300_000]
    targets.figure(
        f"{name}: test steps scored and ranked a second",
        len(steps) / once(lambda: rank_steps(model, stage.history, steps)),
    )
