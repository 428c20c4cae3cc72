"""The contract between a model and the trainer, the evaluator and the predictor."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from lotnext_pyg.data import Checkins, Query, Steps
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.models.scores import DenseScores, Scores
from lotnext_pyg.models.settings import Settings
from lotnext_pyg.models.vectors import UserVectors

M = TypeVar("M", bound="Model")


class Model(nn.Module):
    """Scores every POI of the catalogue as the next check-in. Only ``score`` must be written.

    Histories may hold users and POIs that were not fitted: their numbers are ``num_users`` or
    ``num_pois`` and above. All state must be in parameters and buffers, which is what a run saves.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, those of ``settings_class()``.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    # True if no parameter belongs to a user or a POI. Such a model also scores the new POIs of a history,
    # and may observe more check-ins after training.
    open_catalogue: ClassVar[bool] = False
    uses_time: bool = False  # whether `answer` reads the asked time
    reads_shortlist: ClassVar[bool] = False  # whether it has any use for one
    scoring_batch_size: ClassVar[int] = 512  # the most questions that `answer` is given at once
    # True if `loss` never waits for the device, so that on CUDA a step can be captured and replayed.
    replayable: bool = False
    # Validation picks the last epoch within this share of the best MRR. It is for a model that gains slowly,
    # and does not overfit, where the best epoch is mostly noise.
    selection_margin: ClassVar[float] = 0.0
    # True if `pretrain` loads weights that already predict. Training then keeps only epochs that clearly
    # help.
    starts_trained: bool = False
    schedules_each_batch: ClassVar[bool] = False  # whether `scheduler` steps after a batch, not an epoch
    refit_epochs: int = 0  # see `WindowSettings`
    is_refitting = False  # set while the final fit goes on from selected weights
    forecasts = True  # set from the `Stage` that it is trained for
    version: ClassVar[int] = 1  # raise it when saved weights would change their meaning
    # The fitted categories are numbered from 1 to one under this, and 0 is none. `build_model` sets it.
    num_categories: int = 1
    _derived: tuple[object, Any] | None = None

    def __init__(self, num_users: int, num_pois: int, settings: Settings | None = None) -> None:
        super().__init__()
        self.num_users = num_users
        self.num_pois = num_pois
        self.settings = settings or self.settings_class()

    def observe(self, fitted: Checkins) -> None:
        """Register, as buffers, whatever is counted from the fitted check-ins and not learned.

        Give them ``persistent=False``, which keeps them out of the weights. It is called again, on a model
        with trained weights, when check-ins are added or forgotten.
        """

    def pretrain(self, fitted: Checkins) -> None:
        """Learn, once, whatever must be there before the first epoch."""

    def score(self, history: Checkins, steps: Tensor) -> Tensor | Scores:
        """``[len(steps), num_pois]`` logits. Step ``i`` may read its user's rows up to ``i``, none later."""
        raise NotImplementedError

    def answer(self, query: Query) -> Tensor | Scores:
        """As ``score``. Override it, and set ``uses_time``, to read the asked time or the shortlist too."""
        return self.score(query.history, query.steps)

    def batches(self, fitted: Checkins) -> Sequence[Any]:
        """One epoch of whatever ``loss`` takes; by default, shuffled steps."""
        steps = fitted.steps[torch.randperm(len(fitted.steps)).to(fitted.steps.device)]
        return [Steps(fitted, batch) for batch in steps.split(max(1, self.settings.batch_size))]

    def loss(self, batch: Any) -> Tensor:
        """The mean over the batch's steps."""
        return (
            self.scores(batch.checkins, batch.steps).cross_entropy(batch.checkins.poi[batch.steps + 1]).mean()
        )

    def optimizer(self) -> torch.optim.Optimizer:
        """By default, AdamW over all the parameters, with the settings' rate and decay."""
        settings = self.settings
        return torch.optim.AdamW(
            self.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )

    def scheduler(self, optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler | None:
        """A schedule for the learning rate; by default, none.

        It takes a step after each epoch, or with ``schedules_each_batch`` after each batch.
        ``ReduceLROnPlateau`` is given the epoch's training loss, as the final fit has no validation.
        """
        return None

    def explain(self, query: Query) -> list[str]:
        """In plain words, the evidence for each entry of the query's shortlist."""
        raise InputError(f"{type(self).__name__} cannot explain its suggestions. The tailrank model can")

    def drop_visits(self) -> None:
        """Empty any buffer that lists where each user went. The model must still score."""

    def forget(self, users: Tensor) -> None:
        """Clear what was learned for these fitted users alone."""
        for table in self.modules():
            if isinstance(table, UserVectors):
                table.weight.detach()[users] = 0

    def train(self, mode: bool = True) -> Self:
        self._derived = None  # a fused optimizer changes the weights, and not their versions
        return super().train(mode)

    def scores(self, history: Checkins, steps: Tensor) -> Scores:
        """``score``, with a plain tensor checked and wrapped."""
        return _checked(self.score(history, steps), len(steps), catalogue_size(self, history))


def answers(model: Model, query: Query) -> Scores:
    """``model.answer``, with a plain tensor checked and wrapped."""
    if _overrides_score_alone(type(model)):
        return model.scores(query.history, query.steps)
    if not model.uses_time:
        query = replace(query, time=None, utc_offset=None)
    return _checked(model.answer(query), len(query.steps), catalogue_size(model, query.history))


def _overrides_score_alone(kind: type[Model]) -> bool:
    """Whether a subclass has written ``score``, which an inherited ``answer`` would pass over."""
    return "answer" not in next(vars(one) for one in kind.__mro__ if vars(one).keys() & {"score", "answer"})


def note_ignored_time(model: Model) -> None:
    """Say so, if a time was given to a model that cannot use it."""
    if not model.uses_time or _overrides_score_alone(type(model)):
        message = (
            f"This {type(model).__name__} model cannot use the asked time, and answers as it would without. "
            "The markov model can, as can any tailrank model that was fitted by release 0.2 or later"
        )
        warnings.warn(message, InputWarning, 4)


def _checked(scores: Tensor | Scores, questions: int, pois: int) -> Scores:
    if not isinstance(scores, Tensor):
        return scores
    if list(scores.shape) != [questions, pois]:
        raise ValueError(f"Expected scores {[questions, pois]}, got {list(scores.shape)}")
    return DenseScores(scores)


def catalogue_size(model: Model, history: Checkins) -> int:
    """How many POIs the model scores for this history."""
    return max(model.num_pois, history.num_pois) if model.open_catalogue else model.num_pois


def build_model(
    kind: type[M], num_users: int, num_pois: int, settings: Settings | None = None, num_categories: int = 1
) -> M:
    """A new model, whose constructor can read ``self.num_categories`` whatever arguments it takes.

    Args:
        kind: The model's class.
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, those of ``kind.settings_class()``.
        num_categories: The fitted check-ins' ``num_categories``.
    """
    model = kind.__new__(kind)
    model.num_categories = num_categories
    kind.__init__(model, num_users, num_pois, settings or kind.settings_class())
    return model
