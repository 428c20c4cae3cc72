"""Training: choose the number of epochs on validation, then fit on both parts."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from lotnext_pyg.data import Split, Stage
from lotnext_pyg.errors import InputError
from lotnext_pyg.evaluation import rank_metrics
from lotnext_pyg.models import Model, Settings
from lotnext_pyg.training.checkpoints import Checkpoints
from lotnext_pyg.training.distributed import is_writer, on_writer, shared_ranks
from lotnext_pyg.training.trainer import Trainer

Curve = list[dict[str, Any]]  # one entry an epoch: phase ("select" or "fit"), epoch, loss, validation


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
    progress: bool = False,
    checkpoints: Checkpoints | None = None,
) -> Fit:
    """Train a new model, or go on from ``checkpoints``. With ``epochs``, fit that many, with no selection."""
    if epochs is not None and epochs < 1:
        raise InputError(f"epochs must be at least 1, not {epochs}")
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
            scored = f", validation MRR {entry['validation']['mrr']:.4f}" if entry["validation"] else ""
            print(
                f"{entry['phase']} epoch {entry['epoch']}: loss {entry['loss']:.3f}{scored}", file=sys.stderr
            )

    selecting = epochs is None
    # The caller's random numbers are left as they were.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        if selecting and not _done(curve, "fit"):
            trainer = start("select", split.validation)
            _select(trainer, curve, record, progress)
            if refit:
                del trainer  # before the next is made
        epochs = _best_epoch(curve, kind.selection_margin) if epochs is None else epochs
        if refit or not selecting:
            trainer = start("fit", split.test if refit else split.validation)
            if trainer.learns:
                for epoch in range(_done(curve, "fit") + 1, epochs + 1):
                    loss = trainer.epoch(epoch, progress)
                    record(trainer, {"phase": "fit", "epoch": epoch, "loss": loss, "validation": None})
                trainer.average.apply()
    stage = trainer.stage.to("cpu")
    trainer.model.zero_grad()
    return Fit(trainer.model.eval(), stage, epochs * trainer.learns, curve, time.perf_counter() - started)


def _select(
    trainer: Trainer, curve: Curve, record: Callable[[Trainer, dict[str, Any]], None], progress: bool
) -> None:
    """Train until the validation MRR stops rising, and keep the best epoch."""
    model, stage, margin = trainer.model, trainer.stage, trainer.model.selection_margin
    if not trainer.learns:
        return
    if len(stage.steps) == 0:
        raise InputError("The validation part has no step to score. Give the number of epochs instead")
    while len(curve) < min(model.settings.max_epochs, _best_epoch(curve, margin) + model.settings.patience):
        entry: dict[str, Any] = {
            "phase": "select",
            "epoch": len(curve) + 1,
            "loss": trainer.epoch(len(curve) + 1, progress),
        }
        with trainer.average.applied():
            entry["validation"] = rank_metrics(shared_ranks(model, stage.history, stage.steps))
            if _best_epoch([*curve, entry], margin) == entry["epoch"]:
                trainer.best = {name: value.clone() for name, value in model.state_dict().items()}
        record(trainer, entry)
    model.load_state_dict(trainer.best)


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
