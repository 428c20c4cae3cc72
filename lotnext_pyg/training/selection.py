"""What validation chooses: the epoch to keep, and settings that only affect the ranking."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from lotnext_pyg.data import Stage
from lotnext_pyg.errors import InputError
from lotnext_pyg.evaluation import rank_metrics
from lotnext_pyg.models import Model
from lotnext_pyg.training.distributed import shared_ranks
from lotnext_pyg.training.log import Curve
from lotnext_pyg.training.trainer import Trainer

_FEWEST_STEPS = 100  # fewer validation steps cannot show a gain
_MOST_FINE_TUNING_STEPS = 16_000
_WORST_RANK = 100  # a move among worse ranks is no use to anyone
_STANDARD_ERRORS = 1.5
# The share of the MRR that a setting's next value must gain. A smaller gain does not outlast the final fit.
_LEAST_RANKING_GAIN = 0.005


class EpochSelection:
    """Judges each epoch on validation, and says when to stop.

    A model that starts from nothing keeps its best epoch. One that starts trained is first scored as it is,
    in epoch 0, and keeps only an epoch that clearly beats the last one kept.
    """

    def __init__(self, trainer: Trainer, curve: Curve, with_time: bool) -> None:
        self.trainer = trainer
        self.model = trainer.model
        self.curve = curve
        self.with_time = with_time
        self.steps = trainer.stage.steps
        self.patience = self.model.settings.patience
        if self.model.starts_trained:
            self.steps = self.steps[:: max(1, math.ceil(len(self.steps) / _MOST_FINE_TUNING_STEPS))]
            self.patience = 1 if trainer.stage.forecasts else 2  # epochs over all the steps gain more slowly

    def epochs(self) -> Iterator[int]:
        """The epochs that are still worth running. The caller adds each to the curve."""
        if not self.trainer.learns:
            return
        if self.model.starts_trained:
            if len(self.steps) < _FEWEST_STEPS or len(self.trainer.stage.fitted.steps) == 0:
                return
        elif len(self.steps) == 0:
            raise InputError("The validation part has no step to score. Give the number of epochs instead")
        epoch = len(self.curve) if self.model.starts_trained else len(self.curve) + 1
        while epoch <= min(self.model.settings.max_epochs, self._last_gain() + self.patience):
            yield epoch
            epoch += 1

    def _last_gain(self) -> int:
        """The epoch from which patience is counted."""
        min_gain = self.model.settings.min_gain
        if self.model.starts_trained or not min_gain:
            return chosen_epoch(self.curve, self.model.selection_margin)
        last_gain = 0
        to_beat = -1.0
        for entry in self.curve:
            if entry["validation"]["mrr"] > to_beat:
                last_gain = entry["epoch"]
                to_beat = (1 + min_gain) * entry["validation"]["mrr"]
        return last_gain

    def judge(self, epoch: int, loss: float | None) -> dict[str, Any]:
        """Validate the mean weights, remember them if they are kept, and return the curve's entry."""
        trainer = self.trainer
        with trainer.average.applied():
            ranks = shared_ranks(self.model, trainer.stage.history, self.steps, self.with_time)
            entry = {"phase": "select", "epoch": epoch, "loss": loss, "validation": rank_metrics(ranks)}
            if self.model.starts_trained:
                is_kept = epoch == 0 or is_clear_gain(trainer.best_ranks, ranks)
            else:
                is_kept = _best_epoch([*self.curve, entry], self.model.selection_margin) == epoch
            if is_kept:
                trainer.keep_as_best(ranks)
        return entry | {"kept": is_kept}

    def restore_best(self) -> None:
        """Give the model the weights of the last epoch that was kept."""
        if self.trainer.best:
            self.model.load_state_dict(self.trainer.best)


def chosen_epoch(curve: Curve, margin: float) -> int:
    """The last epoch that was kept, or 0."""
    kept = [entry["epoch"] for entry in curve if entry.get("kept")]
    return max(kept) if kept else _best_epoch(curve, margin)


def _best_epoch(curve: Curve, margin: float) -> int:
    """The last epoch within this share of the best MRR.

    >>> curve = [{"validation": {"mrr": mrr}} for mrr in (1, 1, 0.95, 0.8)]
    >>> _best_epoch(curve, 0), _best_epoch(curve, 0.1)
    (1, 3)
    """
    mrrs = [entry["validation"]["mrr"] for entry in curve if entry["validation"]]
    close = [epoch for epoch, mrr in enumerate(mrrs, 1) if mrr > (1 - margin) * max(mrrs)]
    return max(close, default=mrrs.index(max(mrrs)) + 1) if mrrs else 0


def is_clear_gain(before: Tensor, after: Tensor) -> bool:
    """Whether the ranks improved by more than their noise. Their logs show that sooner than the MRR does."""
    gains = before.clamp(max=_WORST_RANK).log() - after.clamp(max=_WORST_RANK).log()
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def choose_ranking_settings(model: Model, stage: Stage, with_time: bool = False) -> dict[str, Any]:
    """Give each of the model's ``ranking_choices`` a value, and return those.

    It goes through the values in their order, and stops before the first that does not raise the MRR.

    Args:
        model: A trained model. Its settings are changed.
        stage: The validation stage, on the model's device.
        with_time: Tell the model each target's time.
    """
    chosen = {}
    for name, values in model.settings.ranking_choices().items():
        chosen[name] = values[0]
        best_mrr = -1.0
        for value in values if len(stage.steps) >= _FEWEST_STEPS else ():
            model.settings = replace(model.settings, **{name: value})
            mrr = rank_metrics(shared_ranks(model, stage.history, stage.steps, with_time))["mrr"]
            if mrr <= (1 + _LEAST_RANKING_GAIN) * best_mrr:
                break
            best_mrr = mrr
            chosen[name] = value
        model.settings = replace(model.settings, **chosen)
    return chosen
