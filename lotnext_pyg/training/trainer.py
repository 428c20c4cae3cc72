"""One model on one stage: its epochs, and all the state that they change."""

import warnings
from collections import defaultdict
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lotnext_pyg.data import Stage
from lotnext_pyg.errors import InputError, NotFiniteError
from lotnext_pyg.models import Model, Settings, build_model
from lotnext_pyg.models.state import restore
from lotnext_pyg.training.averaging import WeightAverage
from lotnext_pyg.training.distributed import SharedLoss, process
from lotnext_pyg.training.progress import track
from lotnext_pyg.training.replay import CudaCapture, Replayed

_NOTHING_TO_LEARN = "Nothing to learn from: no user has two check-ins in the part to be fitted"


class Trainer:
    """Trains one model on one stage, an epoch at a time.

    Args:
        kind: The model's class.
        settings: Its settings.
        stage: What it learns from.
        device: Where to train.
        seed: For its first weights, and all that is drawn later.
        state: A ``state_dict`` to go on from.
        selected_epochs: In the final fit, how many validation chose. If the model has fewer
            ``refit_epochs``, it trains for those, on ever later check-ins.
    """

    def __init__(
        self,
        kind: type[Model],
        settings: Settings,
        stage: Stage,
        device: torch.device,
        seed: int,
        state: dict[str, Tensor] | None = None,
        selected_epochs: int = 0,
    ) -> None:
        torch.manual_seed(seed)
        self.stage = stage.to(device)
        self.device = device
        self.model = build_model(
            kind, stage.fitted.num_users, stage.num_pois, settings, stage.fitted.num_categories
        )
        self.model.forecasts = stage.forecasts
        # A model that peaked within a few epochs would overfit if it went on, and is quick to train anew.
        self.model.is_refitting = 0 < self.model.refit_epochs < selected_epochs
        self.refit_checkins = self.stage.narrowing(self.model.refit_epochs) if self.model.is_refitting else []
        self.learns = any(parameter.requires_grad for parameter in self.model.parameters())
        if self.learns and len(stage.fitted.steps) == 0 and not self.model.starts_trained:
            raise InputError(_NOTHING_TO_LEARN)
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in (state or {}).items():
            group, _, name = key.partition("/")
            groups[group][name] = value
        self.model.observe(stage.fitted)
        if state is None:
            self.model.to(device).pretrain(self.stage.fitted)
        else:
            restore(self.model, groups["model"], {})
        self.model.to(device)
        self.best = groups["best"]  # the state of the best epoch so far
        self.best_ranks = groups["validation"].get("ranks", torch.empty(0))
        self.losses: list[float] = []  # of each epoch so far
        self.learning_rate: float | None = None  # at the start of the latest epoch
        if self.learns:
            self.average = WeightAverage(self.model)
            self.shared = SharedLoss(self.model) if process()[1] > 1 else None
            replays = device.type == "cuda" and self.model.replayable and self.shared is None
            backward = partial(_backward, self.model, self.shared, replays)
            self._backward = Replayed(backward, CudaCapture(device)) if replays else backward
        if state is not None:
            self._resume(groups)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.model.optimizer()

    @cached_property
    def scheduler(self) -> LRScheduler | None:
        scheduler = self.model.scheduler(self.optimizer)
        is_on_plateau = isinstance(scheduler, ReduceLROnPlateau)
        if is_on_plateau and (scheduler.mode == "max" or self.model.schedules_each_batch):  # type: ignore[union-attr]
            raise InputError(
                "ReduceLROnPlateau is given each epoch's training loss, so it needs mode='min', and "
                "cannot go "
                "with schedules_each_batch"
            )
        return scheduler

    def keep_as_best(self, ranks: Tensor) -> None:
        """Remember the present weights, and their validation ranks."""
        self.best = {name: value.clone() for name, value in self.model.state_dict().items()}
        self.best_ranks = ranks

    def epoch(self, number: int, progress: bool) -> float:
        """Train on every batch once, and return the mean loss."""
        if len(self.stage.fitted.steps) == 0:
            raise InputError(_NOTHING_TO_LEARN)
        self.model.train()
        checkins = self.refit_checkins[number - 1] if self.refit_checkins else self.stage.fitted
        batches = self.model.batches(checkins)
        total = torch.zeros((), device=self.device)
        scheduler = self.scheduler  # made first, as it may set the rate
        self.learning_rate = float(self.optimizer.param_groups[0]["lr"])
        with self.shared.epoch() if self.shared else nullcontext():
            for batch in track(batches, f"Epoch {number}", show=progress):
                total += self.step(batch)
                self.average.update(self.model.settings.average_epochs * len(batches))
                if scheduler and self.model.schedules_each_batch:
                    scheduler.step()
        # Checked once an epoch, as reading a loss makes a GPU wait.
        if not all(values.isfinite().all() for values in (total, *self.average.means)):
            raise NotFiniteError(f"The loss is not finite in epoch {number}. Try a lower learning_rate")
        self.losses.append(total.item() / len(batches))
        if scheduler and not self.model.schedules_each_batch:
            _advance(scheduler, self.losses[-1])
        return self.losses[-1]

    def step(self, batch: Any) -> Tensor:
        """Update the weights from one batch, and return its loss."""
        loss = self._backward(batch)
        self.optimizer.step()
        return loss

    def state_dict(self) -> dict[str, Tensor]:
        """All that going on from here needs."""
        moments = self.optimizer.state_dict()["state"]
        groups = {
            "model": self.model.state_dict(),
            "best": self.best,
            "validation": {"ranks": self.best_ranks},
            "optimizer": {
                f"{index}/{name}": torch.as_tensor(value)
                for index, values in moments.items()
                for name, value in values.items()
                if value is not None
            },
            "average": self.average.state_dict(),
            "epochs": {"losses": torch.tensor(self.losses, dtype=torch.float64)},
            "random": {"cpu": torch.get_rng_state()}
            | ({"cuda": torch.cuda.get_rng_state(self.device)} if self.device.type == "cuda" else {}),
        }
        return {
            f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()
        }

    def _resume(self, groups: dict[str, dict[str, Tensor]]) -> None:
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in groups["optimizer"].items():
            index, _, name = key.partition("/")
            moments[int(index)][name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.average.load_state_dict(groups["average"])
        self.losses = groups["epochs"].get("losses", torch.empty(0)).tolist()
        if self.scheduler:  # taken through its steps again, as its state may hold functions
            past = [0.0] * self.average.updates if self.model.schedules_each_batch else self.losses
            with warnings.catch_warnings(action="ignore"):  # torch expects an update before each
                for loss in past:
                    _advance(self.scheduler, loss)
        torch.set_rng_state(groups["random"]["cpu"])
        if self.device.type == "cuda" and "cuda" in groups["random"]:
            torch.cuda.set_rng_state(groups["random"]["cuda"], self.device)


def _backward(model: Model, shared: SharedLoss | None, is_replayed: bool, batch: Any) -> Tensor:
    """Set the gradients for a batch, and return its loss."""
    model.zero_grad(set_to_none=not is_replayed)  # a CUDA graph writes to the tensors that it captured
    if shared is not None:
        return shared(batch)
    loss = model.loss(batch)
    loss.backward()
    return loss.detach()


def _advance(scheduler: LRScheduler, loss: float) -> None:
    if isinstance(scheduler, ReduceLROnPlateau):
        scheduler.step(loss)
    else:
        scheduler.step()
