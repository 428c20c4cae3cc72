"""STAN: "Spatio-Temporal Attention Network for Next Location Recommendation" (Luo, Liu and Liu, WWW 2021)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.data import Checkins, Steps, context_windows
from lotnext_pyg.data.checkins import WEEK_HOURS
from lotnext_pyg.geo import places_km
from lotnext_pyg.models.base import Model, Settings
from lotnext_pyg.models.baselines.parts import hours_apart, masked_softmax
from lotnext_pyg.models.state import declare_observed
from lotnext_pyg.models.vectors import UserVectors, Vectors, look_up

_CHUNK_SCORES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class STANSettings(Settings):
    """The settings of :class:`STAN`."""

    channels: int = 50
    window: int = 20  # M; the authors have 100. Ranking costs M x P for each step.
    negatives: int = 10
    learning_rate: float = 0.003
    batch_size: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "window", "negatives", "batch_size")


class STAN(Model):
    """Attention within a step's own prefix, then between each POI and that prefix; both biased by the gaps.

    Departures: time gaps run to the current check-in, never to the target; the prefix is shorter; padding is
    masked before the softmax; distances are straight lines, over the width of the map; weights start smaller;
    one model is trained on all users, in batches. Its loss is sampled, so its probabilities give only an
    order.

    See `its paper <https://arxiv.org/abs/2102.04095>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``STANSettings()``.
    """

    settings_class = STANSettings
    settings: STANSettings
    places: Tensor  # [P, 3], centred and over the width of the map
    longest_hours: Tensor

    def __init__(self, num_users: int, num_pois: int, settings: STANSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        declare_observed(self, "places", "longest_hours")
        channels = self.settings.channels
        window = self.settings.window
        self.users = UserVectors(num_users, channels, std=0.1)
        self.pois, self.hours = (Vectors(count, channels, std=0.1) for count in (num_pois, WEEK_HOURS))
        self.attention = nn.Linear(channels, 3 * channels, bias=False)
        self.ends = nn.Parameter(torch.full((2, 2), 0.5))  # the gap function at both ends of both axes
        self.positions = nn.Parameter(torch.full((window,), window**-0.5))

    def observe(self, fitted: Checkins) -> None:
        places = places_km(fitted.poi_positions(self.num_pois))
        places = (places - places.nanmean(0)).nan_to_num()
        first = torch.maximum(fitted.first_row, fitted.rows - self.settings.window + 1)
        self.places = places / (places.amax(0) - places.amin(0)).norm().clamp(min=1)
        self.longest_hours = ((fitted.time - fitted.time[first]).max() / 3600).float().clamp(min=1)

    def _gap(self, distance: Tensor, hours: Tensor) -> Tensor:
        (near, far), (soon, late) = self.ends
        return torch.addcmul(near + soon + (late - soon) * hours / self.longest_hours, distance, far - near)

    def forward(self, history: Checkins, steps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each step's prefix: its weighted states, its places, and its ages in hours."""
        rows = context_windows(history, steps, self.settings.window).rows
        real = F.pad(rows.diff() > 0, (1, 0), value=True)
        poi = history.poi[rows]
        x = self.users(history.user[steps, None]) + self.pois(poi) + self.hours(history.hour_of_week[rows])
        (query, key, value) = self.attention(x).chunk(3, dim=-1)
        places = look_up(self.places, poi)
        hours = hours_apart(history, rows).abs()
        shares = masked_softmax(query @ key.mT + self._gap(torch.cdist(places, places), hours), real[:, None])
        return (shares @ value) * (self.positions * real)[..., None], places, hours[:, -1]

    def _match(self, states: Tensor, places: Tensor, ages: Tensor, vectors: Tensor, at: Tensor) -> Tensor:
        return ((states @ vectors.mT) * self._gap(torch.cdist(places, at), ages[..., None])).sum(1)

    def loss(self, batch: Steps) -> Tensor:
        target = batch.checkins.poi[batch.steps + 1]
        false = torch.randint(self.num_pois, (len(target), self.settings.negatives), device=target.device)
        pois = torch.cat([target[:, None], false], dim=1)
        states, places, ages = self(batch.checkins, batch.steps)
        logits = self._match(states, places, ages, self.pois(pois), self.places[pois])
        return F.cross_entropy(logits, torch.zeros_like(target))

    def score(self, history: Checkins, steps: Tensor) -> Tensor:
        height = max(1, _CHUNK_SCORES // (self.settings.window * self.num_pois))
        chunks = zip(*(part.split(height) for part in self(history, steps)), strict=True)
        return torch.cat(
            [
                self._match(states, places, ages, self.pois.weight, self.places)
                for states, places, ages in chunks
            ]
        )
