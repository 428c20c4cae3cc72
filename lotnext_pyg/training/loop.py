"""Training: choose the number of epochs on validation, then fit on both parts."""

import sys
import time
from dataclasses import dataclass
from typing import Any

import torch

from lotnext_pyg.data import Split, Stage
from lotnext_pyg.errors import InputError, NotFiniteError
from lotnext_pyg.evaluation import rank_metrics, rank_steps
from lotnext_pyg.models import Model, Settings
from lotnext_pyg.training.averaging import WeightAverage
from lotnext_pyg.training.progress import track


@dataclass(frozen=True)
class Fit:
    model: Model
    stage: Stage  # the one whose `fitted` check-ins the model learned from
    epochs: int
    curve: list[dict[str, Any]]  # one entry an epoch
    seconds: float


def fit(
    kind: type[Model],
    settings: Settings,
    split: Split,
    *,
    device: torch.device,
    seed: int = 0,
    epochs: int | None = None,
    refit: bool = True,
    progress: bool = False,
) -> Fit:
    """Train a new model. With ``epochs``, fit that many on both parts, with no selection."""
    if epochs is not None and epochs < 1:
        raise InputError(f"epochs must be at least 1, not {epochs}")
    started, curve = time.perf_counter(), []
    # The caller's random numbers are left as they were.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        if epochs is None or not refit:
            trainer = _Trainer(kind, settings, split.validation, device, seed, progress)
            epochs = trainer.select() if epochs is None else trainer.run(epochs)
            curve += trainer.curve
        if refit:
            trainer = _Trainer(kind, settings, split.test, device, seed, progress)
            epochs = trainer.run(epochs)
            curve += trainer.curve
    stage = split.test if refit else split.validation
    return Fit(trainer.model.eval(), stage, epochs, curve, time.perf_counter() - started)


class _Trainer:
    """One model on one stage."""

    def __init__(
        self,
        kind: type[Model],
        settings: Settings,
        stage: Stage,
        device: torch.device,
        seed: int,
        progress: bool,
    ) -> None:
        torch.manual_seed(seed)
        self.stage, self.progress = stage.to(device), progress
        self.model = kind(stage.fitted.num_users, stage.num_pois, settings)
        self.model.observe(stage.fitted)
        self.model.to(device)
        self.curve: list[dict[str, Any]] = []
        self.learns = any(parameter.requires_grad for parameter in self.model.parameters())
        if self.learns:
            if len(stage.fitted.steps) == 0:
                raise InputError("Nothing to learn from: no user has two check-ins in the part to be fitted")
            self.optimizer, self.average = self.model.optimizer(), WeightAverage(self.model)

    def run(self, epochs: int) -> int:
        if not self.learns:
            return 0
        for _ in range(epochs):
            self._record("fit", self._epoch())
        self.average.apply()
        return epochs

    def select(self) -> int:
        """Train until the validation MRR stops rising. Keep the best epoch, and return its number."""
        if not self.learns:
            return 0
        if len(self.stage.steps) == 0:
            raise InputError("The validation part has no step to score. Give the number of epochs instead")
        best_mrr, best_epoch, best_state = -1.0, 0, {}
        for epoch in range(1, self.model.settings.max_epochs + 1):
            loss = self._epoch()
            with self.average.applied():
                metrics = rank_metrics(rank_steps(self.model, self.stage.history, self.stage.steps))
                if metrics["mrr"] > best_mrr:
                    best_mrr, best_epoch = metrics["mrr"], epoch
                    best_state = {name: value.clone() for name, value in self.model.state_dict().items()}
            self._record("select", loss, metrics)
            if epoch - best_epoch >= self.model.settings.patience:
                break
        self.model.load_state_dict(best_state)
        return best_epoch

    def _epoch(self) -> float:
        self.model.train()
        batches = self.model.batches(self.stage.fitted)
        total = torch.zeros((), device=self.stage.steps.device)
        for batch in track(batches, f"Epoch {len(self.curve) + 1}", show=self.progress):
            self.optimizer.zero_grad()
            loss = self.model.loss(batch)
            loss.backward()
            self.optimizer.step()
            self.average.update(self.model.settings.average_epochs * len(batches))
            total += loss.detach()
        # Checked once an epoch, as reading a loss makes a GPU wait.
        if not total.isfinite():
            raise NotFiniteError(
                f"The loss is not finite in epoch {len(self.curve) + 1}. Try a lower learning_rate"
            )
        return total.item() / len(batches)

    def _record(self, phase: str, loss: float, validation: dict[str, Any] | None = None) -> None:
        self.curve.append(
            {"phase": phase, "epoch": len(self.curve) + 1, "loss": loss, "validation": validation}
        )
        if self.progress:
            scored = f", validation MRR {validation['mrr']:.4f}" if validation else ""
            print(f"{phase} epoch {len(self.curve)}: loss {loss:.3f}{scored}", file=sys.stderr)
