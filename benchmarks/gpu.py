"""Checks CUDA against the CPU for the ops, the layer and every model, then times it. Takes a few minutes.

It needs no polars, and makes its own random check-ins. `--device cpu` only tries the script itself.
"""

import argparse
import runpy
from copy import deepcopy
from pathlib import Path

import torch
from measure import Targets, machine, median_seconds, once
from plain import PlainLoTNext

from lotnext_pyg import LongTailDenoiseConv, LoTNext
from lotnext_pyg.data import Checkins, Split, split_checkins
from lotnext_pyg.evaluation import evaluate, rank_steps
from lotnext_pyg.models import MODELS, LoTNextSettings, model_class
from lotnext_pyg.ops import linear_logsumexp, linear_rank, linear_topk
from lotnext_pyg.training import choose_device, fit
from lotnext_pyg.training.trainer import Trainer

EXAMPLE = Path(__file__).parents[1] / "examples/train_gowalla.py"


def random_split(users: int, pois: int, each: int) -> Split:
    """Each user returns often to a few POIs of their own."""
    user = torch.arange(users).repeat_interleave(each)
    nth = torch.arange(each).repeat(users)
    poi = (user * pois // users + (400 * torch.rand(len(user)) ** 4).long()) % pois
    position = (40 + torch.rand(pois, 2).double())[poi]
    zeros = torch.zeros(len(user), dtype=torch.int32)
    return split_checkins(Checkins(user, poi, 1.3e9 + 3e4 * nth.double(), zeros, position, zeros), "paper")


def error(ours: list[torch.Tensor], reference: list[torch.Tensor]) -> float:
    return max(
        float((a.cpu() - b).abs().max() / (1e-6 + b.abs().max()))
        for a, b in zip(ours, reference, strict=True)
    )


def op_results(operands: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    x, weight, bias, offsets = (operand.detach().to(device) for operand in operands)
    lse = linear_logsumexp(x.requires_grad_(), weight.requires_grad_(), bias.requires_grad_(), offsets)
    values, best = linear_topk(x, weight, bias, 5)
    return [
        lse.detach(),
        *torch.autograd.grad(lse.square().sum(), (x, weight, bias)),
        values,
        linear_rank(x, weight, bias, best[:, 0]),
    ]


def layer_results(
    conv: LongTailDenoiseConv, x: torch.Tensor, edges: torch.Tensor, device: torch.device
) -> list[torch.Tensor]:
    out = (conv := deepcopy(conv).to(device))(x.to(device), edges.to(device))
    return [out.detach(), *torch.autograd.grad(out.square().sum(), list(conv.parameters()))]


def check(targets: Targets, device: torch.device) -> None:
    cpu = torch.device("cpu")
    for rows, classes, width in [(1, 700, 1), (333, 10_007, 20), (70, 5000, 100), (65, 3000, 256)]:
        operands = [
            torch.randn(shape) for shape in [(rows, width), (classes, width), (classes,), (3, classes)]
        ]
        targets.under(
            f"ops at D = {width}: error", error(op_results(operands, device), op_results(operands, cpu)), 1e-3
        )
    for edges in (1000, 100_000):
        inputs = (
            LongTailDenoiseConv(16, 16, threshold=0.7),
            torch.randn(edges // 10, 16),
            torch.randint(edges // 10, (2, edges)),
        )
        targets.under(
            f"layer on {edges:,} edges: error",
            error(layer_results(*inputs, device), layer_results(*inputs, cpu)),
            1e-3,
        )
    split = random_split(20, 500, 150)
    for name in MODELS:
        kind = model_class(name)
        there = split.test.to(device)
        model = fit(kind, kind.settings_class(), split, device=device, epochs=2).model
        ranks = rank_steps(model, there.history, there.steps).cpu()
        same = (ranks - rank_steps(model.cpu(), split.checkins, split.test.steps)).abs() <= 1
        targets.at_least(f"{name}: share of ranks as on the CPU", float(same.double().mean()), 0.99)
    settings = LoTNextSettings(dropout=0.0, poi_dropout=0.0, output_dropout=0.0, batch_size=5)
    replayed, eager = (
        fit(LoTNext, settings, split, device=on, epochs=1).curve[0]["loss"] for on in (device, cpu)
    )
    targets.under("lotnext: an epoch's loss, replayed, against the CPU's", abs(replayed / eager - 1), 1e-3)


def time_training(targets: Targets, device: torch.device, size: tuple[int, int, int]) -> None:
    stage = random_split(*size).test
    seconds = []
    for kind in (PlainLoTNext, LoTNext):
        trainer = Trainer(kind, LoTNextSettings(batch_size=200), stage, device, seed=0)
        trainer.epoch(1, False)  # compiles and captures
        seconds.append(
            targets.figure(
                f"{kind.__name__}: an epoch, s", median_seconds(lambda t=trainer: t.epoch(2, False), 1)
            )
        )
    targets.at_least("times as fast a step as the plain way", seconds[0] / seconds[1], 10)
    targets.under(f"an epoch on {len(stage.history):,} check-ins, s", seconds[1], 1)
    there = trainer.stage
    targets.figure(
        "ranking the test part, s", once(lambda: rank_steps(trainer.model, there.history, there.steps).cpu())
    )
    kind = model_class("tailrank")
    trainer = Trainer(kind, kind.settings_class(), stage, device, seed=0)
    targets.figure("TailRank: an epoch, s", once(lambda: trainer.epoch(1, False)))


def run_example(targets: Targets, device: torch.device) -> None:
    """The training loop of examples/train_gowalla.py."""
    example = runpy.run_path(str(EXAMPLE))
    stage = random_split(40, 2000, 150).test

    def mrr_after(epochs: int) -> float:
        model = example["new_model"](stage, 0, device)
        example["train"](model, [stage.fitted] * epochs)
        return evaluate(model, stage.to(device))["mrr"]

    targets.at_least(
        "the example's loop: MRR after 8 epochs, over that after 1", mrr_after(8) / mrr_after(1), 1.1
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = choose_device(parser.parse_args().device)
    targets = Targets()
    print(machine(), torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU", sep="; ")
    torch.manual_seed(0)
    check(targets, device)
    time_training(targets, device, (7768, 106_994, 235) if device.type == "cuda" else (40, 2000, 150))
    run_example(targets, device)
    targets.finish()


if __name__ == "__main__":
    main()
