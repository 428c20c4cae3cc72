"""Training: choose the number of epochs on validation, then fit on both parts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from lotnext_pyg.data import Split, Stage
from lotnext_pyg.errors import InputError
from lotnext_pyg.models import Model, Settings
from lotnext_pyg.models.state import copy_parameters
from lotnext_pyg.training.callbacks import Callback, print_epoch
from lotnext_pyg.training.checkpoints import Checkpoints
from lotnext_pyg.training.distributed import is_writer
from lotnext_pyg.training.log import Curve, TrainingLog
from lotnext_pyg.training.selection import EpochSelection, choose_ranking_settings, chosen_epoch
from lotnext_pyg.training.trainer import Trainer


@dataclass(frozen=True)
class Fit:
    """What :func:`fit` returns.

    Args:
        model: The trained model, in evaluation mode.
        stage: The stage whose ``fitted`` check-ins it learned from.
        epochs: The number that was given, or that validation chose.
        curve: One entry an epoch, with its ``phase``, ``epoch``, ``loss`` and ``validation`` metrics.
        seconds: How long it all took.
        chosen_settings: The values that validation gave to settings that were left to it.
    """

    model: Model
    stage: Stage
    epochs: int
    curve: Curve
    seconds: float
    chosen_settings: dict[str, Any] = field(default_factory=dict)


def fit(
    kind: type[Model],
    settings: Settings,
    split: Split,
    *,
    device: torch.device,
    seed: int = 0,
    epochs: int | None = None,
    refit: bool = True,
    with_time: bool = False,
    progress: bool = False,
    callbacks: Iterable[Callback] = (),
    checkpoints: Checkpoints | None = None,
) -> Fit:
    """Train a new model, or go on from ``checkpoints``.

    Args:
        kind: The model's class.
        settings: Its settings.
        split: The check-ins. The test part is never read.
        device: Where to train.
        seed: On a CPU, one seed gives one result.
        epochs: Fit this many, and choose nothing on validation.
        refit: Take in the validation part too, once it has served.
        with_time: In validation, tell the model each target's time.
        progress: Report each epoch on standard error.
        callbacks: Functions that are each given an :class:`Epoch` when it ends.
        checkpoints: Where to keep each epoch's state.
    """
    if epochs is not None and epochs < 0:
        raise InputError(f"epochs must be 0 or more, not {epochs}")
    progress = progress and is_writer()
    log = TrainingLog(checkpoints, [print_epoch, *callbacks] if progress else [*callbacks])
    selects = epochs is None
    trainer = None

    # The caller's random numbers are left as they were.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        if selects and not log.epochs_done("fit"):
            trainer = Trainer(kind, settings, split.validation, device, seed, log.saved_state("select"))
            selection = EpochSelection(trainer, log.curve, with_time)
            for epoch in selection.epochs():
                loss = trainer.epoch(epoch, progress) if epoch else None
                log.record(trainer, selection.judge(epoch, loss))
            selection.restore_best()
            log.chosen_settings = choose_ranking_settings(trainer.model, trainer.stage, with_time)
        if epochs is None:
            epochs = chosen_epoch(log.curve, kind.selection_margin)

        if trainer is None or refit:
            selected = {} if trainer is None else dict(trainer.model.named_parameters())
            trainer = None  # freed before the next is made
            stage = split.test if refit else split.validation
            settings = replace(settings, **log.chosen_settings)
            state = log.saved_state("fit")
            trainer = Trainer(kind, settings, stage, device, seed, state, epochs if selects else 0)
            if trainer.model.starts_trained or trainer.model.is_refitting:
                copy_parameters(selected, trainer.model)
            del selected
            last_epoch = trainer.model.refit_epochs if trainer.model.is_refitting else epochs
            if trainer.learns and last_epoch:
                for epoch in range(log.epochs_done("fit") + 1, last_epoch + 1):
                    loss = trainer.epoch(epoch, progress)
                    log.record(trainer, {"phase": "fit", "epoch": epoch, "loss": loss, "validation": None})
                trainer.average.apply()
            elif trainer.learns and not trainer.model.starts_trained:
                raise InputError("epochs must be at least 1 for a model that has no pretrained weights")

    trainer.model.zero_grad()
    return Fit(
        model=trainer.model.eval(),
        stage=trainer.stage.to("cpu"),
        epochs=epochs if trainer.learns else 0,
        curve=log.curve,
        seconds=log.seconds,
        chosen_settings=log.chosen_settings,
    )
