"""The record of a training run, which a checkpoint keeps and callbacks are told of."""

import time
from typing import Any

from torch import Tensor

from lotnext_pyg.errors import InputError
from lotnext_pyg.training.callbacks import Callback, Epoch
from lotnext_pyg.training.checkpoints import Checkpoints
from lotnext_pyg.training.distributed import is_writer, on_writer
from lotnext_pyg.training.trainer import Trainer

Curve = list[dict[str, Any]]  # one entry an epoch: phase ("select" or "fit"), epoch, loss, validation


class TrainingLog:
    """The epochs so far, those before an interruption included."""

    def __init__(self, checkpoints: Checkpoints | None, callbacks: list[Callback]) -> None:
        if not all(map(callable, callbacks)):
            raise InputError("Each of callbacks must be a function that takes an Epoch")
        self.checkpoints = checkpoints
        self.callbacks = callbacks
        self._state: dict[str, Tensor] | None
        saved, self._state = (checkpoints and on_writer(checkpoints.load)) or ({}, None)
        self.curve: Curve = saved.get("curve", [])
        self.chosen_settings: dict[str, Any] = saved.get("chosen_settings", {})
        self._started = time.perf_counter() - saved.get("seconds", 0.0)

    @property
    def seconds(self) -> float:
        """The time spent on training."""
        return time.perf_counter() - self._started

    def epochs_done(self, phase: str) -> int:
        """How many entries the curve has for this phase."""
        return sum(entry["phase"] == phase for entry in self.curve)

    def saved_state(self, phase: str) -> dict[str, Tensor] | None:
        """The trainer's state in the checkpoint, if training stopped in this phase."""
        return self._state if self.epochs_done(phase) else None

    def record(self, trainer: Trainer, entry: dict[str, Any]) -> None:
        """Add an epoch to the curve, save a checkpoint, and call the callbacks."""
        self.curve.append(entry)
        if checkpoints := self.checkpoints:
            log = {"curve": self.curve, "seconds": self.seconds, "chosen_settings": self.chosen_settings}
            on_writer(lambda: checkpoints.save(log, trainer.state_dict()))
        if is_writer():
            for callback in self.callbacks:
                callback(Epoch(**entry, learning_rate=trainer.learning_rate, model=trainer.model))
