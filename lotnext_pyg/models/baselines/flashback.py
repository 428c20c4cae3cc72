"""Flashback: "Location Prediction over Sparse User Mobility Traces Using RNNs" (Yang et al., IJCAI 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lotnext_pyg.data import Windows
from lotnext_pyg.models.baselines.parts import hours_apart
from lotnext_pyg.models.scores import LinearScores
from lotnext_pyg.models.vectors import UserVectors, Vectors
from lotnext_pyg.models.windowed import WindowModel, WindowSettings
from lotnext_pyg.nn.spatial_attention import mean_so_far, nearness


@dataclass(frozen=True, kw_only=True)
class FlashbackSettings(WindowSettings):
    """The settings of :class:`Flashback`."""

    channels: int = 10
    time_decay: float = 0.1  # alpha, per day
    distance_decay: float = 10.0  # beta, per kilometre
    max_epochs: int = 100
    patience: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels")


class Flashback(WindowModel):
    """An RNN whose past states are averaged by their nearness in place, in time and in time of day.

    Departures: distances are in kilometres, where the release has degrees (10 a kilometre is about its 1000 a
    degree); every window begins from the start state; a mean of the weights stands in for the falling rate.

    See `its paper <https://www.ijcai.org/proceedings/2020/302>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``FlashbackSettings()``.
    """

    settings_class = FlashbackSettings
    settings: FlashbackSettings
    start: Tensor

    def __init__(self, num_users: int, num_pois: int, settings: FlashbackSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        channels = self.settings.channels
        self.users = UserVectors(num_users, channels)
        self.pois = Vectors(num_pois, channels)
        self.recurrence = self.new_recurrence(channels)
        self.head = nn.Linear(2 * channels, num_pois)
        self.register_buffer("start", torch.randn(channels) / channels)

    def new_recurrence(self, channels: int) -> nn.Module:
        return nn.RNN(channels, channels, batch_first=True)

    def inputs(self, windows: Windows) -> Tensor:
        """Return the RNN's ``[B, L, d]`` inputs."""
        return self.pois(windows.checkins.poi[windows.rows])

    def weights(self, windows: Windows, inputs: Tensor) -> Tensor:
        """``[B, L, L]``: how much each state (columns) counts at each step (rows)."""
        days = hours_apart(windows.checkins, windows.rows).clamp(min=0) / 24
        timely = (1 + (2 * torch.pi * days).cos()) / 2 * (-self.settings.time_decay * days).exp()
        return (
            timely * nearness(windows.checkins.position[windows.rows], self.settings.distance_decay).float()
        )

    def score_windows(self, windows: Windows) -> LinearScores:
        inputs = self.inputs(windows)
        states = self.recurrence(inputs, self.start.repeat(1, len(inputs), 1))[0]
        recalled = windows.pick(mean_so_far(states, self.weights(windows, inputs)))
        return LinearScores.of(
            self.head, torch.cat([recalled, self.users(windows.checkins.user[windows.steps])], 1)
        )
