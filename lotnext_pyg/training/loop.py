"""Training: choose the number of epochs on validation, then fit on both parts."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lotnext_pyg.data import Split, Stage
from lotnext_pyg.errors import InputError
from lotnext_pyg.evaluation import rank_metrics
from lotnext_pyg.models import Model, Settings
from lotnext_pyg.models.state import restore
from lotnext_pyg.training.checkpoints import Checkpoints
from lotnext_pyg.training.distributed import is_writer, on_writer, shared_ranks
from lotnext_pyg.training.trainer import Trainer

_FEWEST_VALIDATION_STEPS = 100  # fewer cannot show a gain
_MOST_VALIDATION_STEPS = 16_000
_WORST_RANK = 100  # a move among worse ranks is no use to anyone
_STANDARD_ERRORS = 1.5
Curve = list[dict[str, Any]]  # one entry an epoch: phase ("select" or "fit"), epoch, loss, validation
_Record = Callable[[Trainer, dict[str, Any]], None]


@dataclass(frozen=True)
class Fit:
    model: Model
    stage: Stage  # the one whose `fitted` check-ins the model learned from
    epochs: int
    curve: Curve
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
    with_time: bool = False,
    progress: bool = False,
    checkpoints: Checkpoints | None = None,
) -> Fit:
    """Train a new model, or go on from ``checkpoints``.

    Args:
        kind: The model's class.
        settings: Its settings.
        split: The check-ins. The test part is never read.
        device: Where to train.
        seed: On a CPU, one seed gives one result.
        epochs: Fit this many; by default, validation chooses.
        refit: Take in the validation part too. A model that starts trained goes on from the chosen weights.
        with_time: In validation, tell the model each target's time.
        progress: Report each epoch on standard error.
        checkpoints: Where to keep each epoch's state.
    """
    if epochs is not None and epochs < 0:
        raise InputError(f"epochs must be 0 or more, not {epochs}")
    log, state = (checkpoints and on_writer(checkpoints.load)) or ({"curve": [], "seconds": 0.0}, None)
    curve, started = log["curve"], time.perf_counter() - log["seconds"]
    progress = progress and is_writer()

    def start(phase: str, stage: Stage) -> Trainer:
        return Trainer(kind, settings, stage, device, seed, state if _done(curve, phase) else None)

    def record(trainer: Trainer, entry: dict[str, Any]) -> None:
        curve.append(entry)
        if checkpoints:
            log = {"curve": curve, "seconds": time.perf_counter() - started}
            on_writer(lambda: checkpoints.save(log, trainer.state_dict()))
        if progress:
            print(_in_words(entry), file=sys.stderr)

    # The caller's random numbers are left as they were.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        trainer = None
        if epochs is None and not _done(curve, "fit"):
            trainer = start("select", split.validation)
            if trainer.learns:
                select = _fine_tune if trainer.model.starts_trained else _select
                select(trainer, curve, record, with_time, progress)
        epochs = _chosen_epoch(curve, kind.selection_margin) if epochs is None else epochs
        if trainer is None or refit:
            tuned = trainer.model.state_dict() if trainer and trainer.model.starts_trained else None
            trainer = None  # freed before the next is made
            trainer = start("fit", split.test if refit else split.validation)
            if tuned is not None:
                restore(trainer.model, tuned, {})
            _fit_epochs(trainer, range(_done(curve, "fit") + 1, epochs + 1), record, progress)
    trainer.model.zero_grad()
    stage, seconds = trainer.stage.to("cpu"), time.perf_counter() - started
    return Fit(trainer.model.eval(), stage, epochs if trainer.learns else 0, curve, seconds)


def _fit_epochs(trainer: Trainer, epochs: range, record: _Record, progress: bool) -> None:
    if not trainer.learns:
        return
    if epochs.stop == 1:
        if not trainer.model.starts_trained:
            raise InputError("epochs must be at least 1 for a model that has no pretrained weights")
        return
    for epoch in epochs:
        loss = trainer.epoch(epoch, progress)
        record(trainer, {"phase": "fit", "epoch": epoch, "loss": loss, "validation": None})
    trainer.average.apply()


def _select(trainer: Trainer, curve: Curve, record: _Record, with_time: bool, progress: bool) -> None:
    """Train until the validation MRR stops rising, and keep the best epoch."""
    model, stage, margin = trainer.model, trainer.stage, trainer.model.selection_margin
    if len(stage.steps) == 0:
        raise InputError("The validation part has no step to score. Give the number of epochs instead")
    while len(curve) < min(model.settings.max_epochs, _best_epoch(curve, margin) + model.settings.patience):
        epoch = len(curve) + 1
        entry: dict[str, Any] = {"phase": "select", "epoch": epoch, "loss": trainer.epoch(epoch, progress)}
        with trainer.average.applied():
            entry["validation"] = rank_metrics(shared_ranks(model, stage.history, stage.steps, with_time))
            if _best_epoch([*curve, entry], margin) == epoch:
                trainer.keep_as_best()
        record(trainer, entry)
    model.load_state_dict(trainer.best)


def _fine_tune(trainer: Trainer, curve: Curve, record: _Record, with_time: bool, progress: bool) -> None:
    """Score the weights as they came, then train. Keep an epoch that clearly beats the last one kept."""
    model, stage = trainer.model, trainer.stage
    if len(stage.steps) < _FEWEST_VALIDATION_STEPS or len(stage.fitted.steps) == 0:
        return
    steps = stage.steps[:: -(-len(stage.steps) // _MOST_VALIDATION_STEPS)]
    patience = 1 if stage.forecasts else 2  # epochs over all the steps gain more slowly
    while len(curve) <= min(model.settings.max_epochs, _chosen_epoch(curve, 0) + patience):
        epoch = len(curve)
        loss = trainer.epoch(epoch, progress) if epoch else None
        with trainer.average.applied():
            ranks = shared_ranks(model, stage.history, steps, with_time)
            is_kept = epoch == 0 or _is_clear_gain(trainer.best_ranks, ranks)
            if is_kept:
                trainer.keep_as_best(ranks)
        record(
            trainer,
            {
                "phase": "select",
                "epoch": epoch,
                "loss": loss,
                "validation": rank_metrics(ranks),
                "kept": is_kept,
            },
        )
    model.load_state_dict(trainer.best)


def _chosen_epoch(curve: Curve, margin: float) -> int:
    kept = [entry["epoch"] for entry in curve if entry.get("kept")]
    return max(kept) if kept else _best_epoch(curve, margin)


def _is_clear_gain(before: Tensor, after: Tensor) -> bool:
    """Whether the ranks improved by more than their noise. Their logs show that sooner than the MRR does."""
    gains = before.clamp(max=_WORST_RANK).log() - after.clamp(max=_WORST_RANK).log()
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def _in_words(entry: dict[str, Any]) -> str:
    figures = [] if entry["loss"] is None else [f"loss {entry['loss']:.3f}"]
    if entry["validation"]:
        figures.append(f"validation MRR {entry['validation']['mrr']:.4f}")
    if not entry.get("kept", True):
        figures.append("no clear gain, so not kept")
    return f"{entry['phase']} epoch {entry['epoch']}: {', '.join(figures)}"


def _done(curve: Curve, phase: str) -> int:
    return sum(entry["phase"] == phase for entry in curve)


def _best_epoch(curve: Curve, margin: float) -> int:
    """
    >>> curve = [{"validation": {"mrr": mrr}} for mrr in (1, 1, 0.95, 0.8)]
    >>> _best_epoch(curve, 0), _best_epoch(curve, 0.1)
    (1, 3)
    """
    scores = [entry["validation"]["mrr"] for entry in curve if entry["validation"]]
    close = [epoch for epoch, score in enumerate(scores, 1) if score > (1 - margin) * max(scores)]
    return max(close, default=scores.index(max(scores)) + 1) if scores else 0
