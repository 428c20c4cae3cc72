"""ST-RNN: "Predicting the Next Location" (Liu, Wu, Wang and Tan, AAAI 2016)."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.data import Windows
from lotnext_pyg.geo import pairwise_km
from lotnext_pyg.models.baselines.parts import bpr_loss, hours_apart
from lotnext_pyg.models.scores import LinearScores
from lotnext_pyg.models.vectors import UserVectors, Vectors
from lotnext_pyg.models.windowed import WindowModel, WindowSettings

_KNOTS = 8
_FARTHEST_KM = 100.0


@dataclass(frozen=True, kw_only=True)
class STRNNSettings(WindowSettings):
    """The settings of :class:`STRNN`."""

    channels: int = 13
    window_hours: float = 6.0  # w
    pairwise_loss: bool = False  # the paper's loss, against one random POI

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "window_hours")


class STRNN(WindowModel):
    """A recurrence whose input matrices are blended from knots on the axes of time and distance.

    Departures: gaps and distances are measured from the current check-in, never from the target; each axis
    has 8 log-spaced knots; the past is one window; training is by Adam, and by default on cross-entropy.

    See `its paper <https://ojs.aaai.org/index.php/AAAI/article/view/9971>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``STRNNSettings()``.
    """

    settings_class = STRNNSettings
    settings: STRNNSettings
    start: Tensor

    def __init__(self, num_users: int, num_pois: int, settings: STRNNSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        channels = self.settings.channels
        self.users = UserVectors(num_users, channels, std=(3 * channels) ** -0.5)
        self.pois = Vectors(num_pois, channels, std=(3 * channels) ** -0.5)
        self.by_time = nn.Linear(channels, _KNOTS * channels, bias=False)
        self.by_distance = nn.Linear(_KNOTS * channels, channels, bias=False)
        self.carry = nn.Linear(channels, channels, bias=False)
        self.register_buffer("start", torch.rand(channels))

    def forward(self, windows: Windows) -> Tensor:
        checkins = windows.checkins
        rows = windows.rows
        width = self.settings.window_hours
        hours = hours_apart(checkins, rows)
        km = pairwise_km(checkins.position[rows]).float()
        timed = torch.einsum(
            "bijk,bjkd->bijd",
            _blend(60 * hours.clamp(min=0), 60 * width) * (hours <= width).tril()[..., None],
            self.by_time(self.pois(checkins.poi[rows])).unflatten(-1, (_KNOTS, -1)),
        )
        near = _blend(100 * km.nan_to_num(_FARTHEST_KM), 100 * _FARTHEST_KM)
        inputs = self.by_distance((near.mT @ timed).flatten(2))

        # Each state continues from the one nearest to w hours before it; 0 is the start, before the first.
        earlier = torch.ones_like(hours, dtype=torch.bool).tril(-1)
        source = ((hours - width).abs().masked_fill(~earlier, torch.inf).argmin(2) + 1) * (
            hours[..., 0] >= width
        )
        states = [self.start.expand(len(rows), -1)]
        each = torch.arange(len(rows), device=rows.device)
        for step, value in enumerate(inputs.unbind(1)):
            states.append((value + self.carry(torch.stack(states)[source[:, step], each])).sigmoid())
        return windows.pick(torch.stack(states[1:], dim=1)) + self.users(checkins.user[windows.steps])

    def score_windows(self, windows: Windows) -> LinearScores:
        return LinearScores.unbiased(self(windows), self.pois.weight)

    def loss(self, batch: Windows) -> Tensor:
        if not self.settings.pairwise_loss:
            return super().loss(batch)
        target = batch.checkins.poi[batch.steps + 1]
        return bpr_loss(
            self(batch), self.pois(target), self.pois(torch.randint_like(target, self.num_pois))
        ).mean()


def _blend(value: Tensor, last: float) -> Tensor:
    """``[..., knots]``: the weights of the two knots on either side of each value."""
    knots = torch.linspace(0, math.log1p(last), _KNOTS, device=value.device).expm1()
    below = (torch.bucketize(value, knots) - 1).clamp(0, _KNOTS - 2)
    share = ((value - knots[below]) / knots.diff()[below]).clamp(0, 1)
    return F.relu(1 - ((below + share)[..., None] - torch.arange(_KNOTS, device=value.device)).abs())
