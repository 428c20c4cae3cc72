"""Pretrain TailRank on a folder of check-in files, one a city, and write its weights."""

import argparse
import random
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from lotnext_pyg import prepare, read_checkins
from lotnext_pyg.data import Checkins, Query, Steps
from lotnext_pyg.errors import InputError, InputWarning, reported
from lotnext_pyg.evaluation import evaluate
from lotnext_pyg.io.formats import SUFFIXES
from lotnext_pyg.models.tailrank import TailRank, TailRankSettings
from lotnext_pyg.models.tailrank.evidence import gather_evidence
from lotnext_pyg.models.tailrank.model import PRETRAINED
from lotnext_pyg.models.tailrank.network import CandidateNetwork
from lotnext_pyg.training import track

VIEW_STEPS = 64  # a batch takes this many steps from each of three views
VIEWS_A_BATCH = 3
POOL = 24  # the views that are in use at once
DRAWS_A_VIEW = 48  # and how often each is drawn from, on average, before another takes its place


@dataclass
class View:
    """A city as some user of the package might have it, with a model that has observed its past."""

    model: TailRank
    history: Checkins
    steps: Tensor

    def batch(self) -> Steps:
        return Steps(self.history, self.steps[torch.randint(len(self.steps), (VIEW_STEPS,))].unique())


def disguised(city: Checkins) -> Checkins:
    """With some things hidden at random: users, their earlier check-ins, places, the local hour, or the
    minute.
    """
    kept = torch.ones(len(city), dtype=torch.bool)
    chance = random.random()
    if chance < 0.04:
        kept = city.user == city.user[random.randrange(len(city))]
    elif chance < 0.2:
        kept = (torch.rand(city.num_users) < 10 ** random.uniform(-1.5, 0))[city.user]
    if random.random() < 0.2:  # most users are newcomers
        kept &= city.last_row - city.rows < (300 ** torch.rand(city.num_users))[city.user]
    city = city[kept]

    unplaced = random.choices([0.0, random.random(), 1.0], [0.91, 0.04, 0.05])[0]
    hidden = (torch.rand(city.num_pois) < unplaced)[city.poi, None]
    city = replace(city, position=city.position.masked_fill(hidden, torch.nan))
    if random.random() < 0.35:
        city = replace(city, utc_offset=city.utc_offset + 60 * random.randint(-11, 12))
    seconds = random.choices([1, 60, 3600, 86_400], [0.62, 0.28, 0.05, 0.05])[0]
    return replace(city, time=city.time - (city.time + 60 * city.utc_offset) % seconds)


def view_of(city: Checkins, network: torch.nn.Module) -> View | None:
    history = disguised(city)
    if len(history.steps) < VIEW_STEPS:
        return None
    fitted = history
    steps = history.steps
    if random.random() < 0.6:  # as in use: other people's check-ins are known only up to some day
        share = random.uniform(0.4, 0.85)
        cut, end = (
            history.time.kthvalue(int(len(history) * min(1, at))).values for at in (share, share + 0.25)
        )
        fitted = history[history.time <= cut]
        steps = steps[(history.time[steps + 1] > cut) & (history.time[steps + 1] <= end)]
    if len(steps) < VIEW_STEPS:
        return None
    model = TailRank(fitted.num_users, history.num_pois)
    model.network = network
    model.observe(fitted)
    if fitted is not history and random.random() < 0.06:  # as a run that was saved without its history
        model.drop_visits()
    return View(model, history, steps)


def views(cities: list[Checkins], network: torch.nn.Module) -> Iterator[View]:
    """Cities count by the root of their size, and by half if they have no coordinates."""
    weights = [len(city) ** 0.5 * (1 if city.position.isfinite().any() else 0.5) for city in cities]
    while True:
        if view := view_of(random.choices(cities, weights)[0], network):
            yield view


def pretrain(cities: list[Checkins], channels: int, steps: int, start: Path | None) -> TailRank:
    if max(len(city.steps) for city in cities) < 4 * VIEW_STEPS:
        raise InputError(f"No file has the {4 * VIEW_STEPS} steps that pretraining needs")
    model = TailRank(1, 1, TailRankSettings(channels=channels))
    stream = views(cities, model.network)
    pool = [next(stream) for _ in range(POOL)]
    queries = [Query.of_steps(view.history, view.batch().steps, with_time=True) for view in pool]
    model.network.calibrate(
        [gather_evidence(query, view.model.crowd) for query, view in zip(queries, pool, strict=True)]
    )

    # Otherwise the second stage begins as noise.
    torch.nn.init.zeros_(model.network.summary[2].weight)
    if start:
        model.network.load_state_dict(load_file(start))

    batches = -(-steps // (VIEW_STEPS * VIEWS_A_BATCH))
    optimizers = make_optimizers(model.network, 0.3 if start else 1)
    shape = lambda done: min(1, (done + 1) / 50, 1.5 * (1 - done / batches))  # noqa: E731
    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, shape) for optimizer in optimizers]
    for _ in track(range(batches), "Pretraining"):
        model.zero_grad()
        for at in random.sample(range(POOL), VIEWS_A_BATCH):
            (pool[at].model.loss(pool[at].batch()) / VIEWS_A_BATCH).backward()
            # A view with few steps is used up sooner.
            if random.random() < max(1 / DRAWS_A_VIEW, VIEW_STEPS / len(pool[at].steps)):
                pool[at] = next(stream)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
    return model


def make_optimizers(network: CandidateNetwork, rate: float) -> list[torch.optim.Optimizer]:
    first_stage = [values for name, values in network.named_parameters() if not name.startswith("summary")]
    matrices = [values for values in first_stage if values.dim() == 2 and len(values) > 1]
    others = [values for values in first_stage if values.dim() == 1 or len(values) == 1]
    # The second stage's inputs are large, so it takes a lower rate.
    groups = [{"params": others}, {"params": network.summary.parameters(), "lr": 0.0005}]
    return [Muon(matrices, 0.01 * rate, 0.03), torch.optim.AdamW(groups, 0.005 * rate, weight_decay=0.0)]


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values levelled. torch's own works in bfloat16, slow on a
    CPU.
    """

    def __init__(self, matrices: list[Tensor], rate: float, decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "decay": decay})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            momentum = (
                self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.05)
            )
            direction = F.normalize(weight.grad.lerp(momentum, 0.95), dim=(0, 1))
            for _ in range(5):  # Newton-Schulz
                gram = direction @ direction.T
                direction = 3.4445 * direction + (2.0315 * gram @ gram - 4.775 * gram) @ direction
            weight.mul_(1 - group["lr"] * group["decay"])
            weight.sub_(direction, alpha=0.2 * group["lr"] * max(weight.shape) ** 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True, help=f"the package reads {PRETRAINED}")
    parser.add_argument(
        "--leave-out", nargs="*", default=[], help="the names of files to score, and not train on"
    )
    parser.add_argument("--channels", type=int, default=TailRankSettings().channels)
    parser.add_argument("--steps", type=int, default=4_000_000)
    parser.add_argument("--start", type=Path, help="go on from these weights, at a lower rate")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random.seed(args.seed)
    torch.manual_seed(args.seed)

    files = {
        file.name.partition(".")[0]: file for file in sorted(args.folder.iterdir()) if file.suffix in SUFFIXES
    }
    if unknown := set(args.leave_out) - files.keys():
        raise InputError(f"{args.folder} has no file named {unknown.pop()}")
    if not files.keys() - args.leave_out:
        raise InputError(f"{args.folder} has no file to train on")
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        splits = {
            name: prepare(read_checkins(file, skip_bad_rows=True)).split for name, file in files.items()
        }
    cities = [split.checkins for name, split in splits.items() if name not in args.leave_out]
    print(f"Training on {len(cities)} files, with {sum(map(len, cities)):,} check-ins", file=sys.stderr)
    pretrained = pretrain(cities, args.channels, args.steps, args.start)
    save_file(pretrained.network.state_dict(), args.out)

    for name in args.leave_out:
        stage = splits[name].validation
        model = TailRank(stage.fitted.num_users, stage.num_pois, pretrained.settings)
        model.network = pretrained.network
        model.observe(stage.fitted)
        plain, timed = (evaluate(model, stage, with_time=told)["mrr"] for told in (False, True))
        print(f"{name}: validation MRR {plain:.4f}, and {timed:.4f} when told the time")


if __name__ == "__main__":
    with reported():
        main()
