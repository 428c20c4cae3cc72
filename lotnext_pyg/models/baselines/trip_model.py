"""What DeepMove and LSTPM share: the current trip is read apart from the earlier ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lotnext_pyg.data import Checkins, context_windows
from lotnext_pyg.models.baselines.parts import adam
from lotnext_pyg.models.scores import Scores
from lotnext_pyg.models.windowed import WindowModel, WindowSettings


@dataclass(frozen=True, kw_only=True)
class TripSettings(WindowSettings):
    """The settings that DeepMove and LSTPM share."""

    channels: int = 64  # of POI vectors and of states; the authors have 500
    history: int = 40  # check-ins read before a step; in training, before its window
    longest_trip: int = 10
    learning_rate: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "history", "longest_trip")


class TripModel(WindowModel):
    """A model that reads the present trip apart from the earlier ones.

    Its ``score_windows`` finds each step's trip and history itself, outside the window if need be.
    """

    settings: TripSettings

    def score(self, history: Checkins, steps: Tensor) -> Scores:
        return self.score_windows(context_windows(history, steps, 1))

    def optimizer(self) -> torch.optim.Optimizer:
        return adam(self, self.settings.learning_rate, self.settings.weight_decay, clip=5)
