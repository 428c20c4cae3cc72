"""LSTPM: "Where to Go Next: Modeling Long- and Short-Term User Preferences" (Sun et al., AAAI 2020)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.data import Checkins, TripRule, Windows
from lotnext_pyg.geo import pairwise_km
from lotnext_pyg.models.baselines.parts import DAY_SLOTS, day_slot, initialized, masked_softmax
from lotnext_pyg.models.baselines.trip_model import TripModel, TripSettings
from lotnext_pyg.models.scores import LinearScores
from lotnext_pyg.models.state import declare_observed
from lotnext_pyg.models.vectors import Vectors


@dataclass(frozen=True, kw_only=True)
class LSTPMSettings(TripSettings):
    """The settings of :class:`LSTPM`."""

    weight_decay: float = 1e-6


class LSTPM(TripModel):
    """Two LSTMs over the day's trip, one skipping to near places, and attention to the earlier days.

    Departures: the trip's mean state covers only the steps so far, and the overlap of time slots only the
    fitted part, as both leak in the release; it is narrower, with a higher learning rate; trips and the
    history are capped; no trip is dropped, and a first trip is trained on.

    See `its paper <https://ojs.aaai.org/index.php/AAAI/article/view/5353>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``LSTPMSettings()``.
    """

    settings_class = LSTPMSettings
    overlap: Tensor

    def __init__(self, num_users: int, num_pois: int, settings: LSTPMSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        declare_observed(self, "overlap")
        channels = self.settings.channels
        self.trips = TripRule(each_day=True, longest=self.settings.longest_trip)
        self.pois = Vectors(num_pois, channels)
        self.current, self.memory = (
            initialized(nn.LSTM(channels, channels, batch_first=True)) for _ in range(2)
        )
        self.skipping = initialized(nn.LSTMCell(channels, channels))
        self.read = nn.Linear(channels, channels)
        self.head = nn.Linear(2 * channels, num_pois)

    def observe(self, fitted: Checkins) -> None:
        visited = torch.zeros(DAY_SLOTS, self.num_pois, device=fitted.poi.device)
        visited[day_slot(fitted, fitted.rows), fitted.poi] = 1
        both = visited @ visited.T
        sizes = visited.sum(1)
        self.overlap = both / (sizes + sizes[:, None] - both).clamp(min=1)

    def score_windows(self, windows: Windows) -> LinearScores:
        trips = self.trips.windows(windows.checkins, windows.rows.flatten())
        inputs = self.pois(trips.checkins.poi[trips.rows])
        states = self.current(inputs)[0]
        means = states.cumsum(1) / torch.arange(1, states.size(1) + 1, device=states.device)[:, None]
        state, mean, skipped = (
            trips.pick(values).unflatten(0, windows.rows.shape)
            for values in (states, means, self._skip(trips, inputs))
        )
        hidden = torch.cat(
            [F.selu(self._long_term(windows, state, mean)), (F.selu(state) + F.selu(skipped)) / 2], -1
        )
        return LinearScores.of(self.head, windows.pick(hidden))

    def _skip(self, trips: Windows, inputs: Tensor) -> Tensor:
        """Each step continues from the nearest earlier one of its trip; of equals, from the latest."""
        km = _km(trips.checkins, trips.rows, trips.rows)
        each = torch.arange(len(inputs), device=inputs.device)
        states = [torch.stack(self.skipping(inputs[:, 0]), dim=1)]
        for step in range(1, inputs.size(1)):
            source = step - 1 - km[:, step, :step].flip(1).argmin(1)
            states.append(
                torch.stack(self.skipping(inputs[:, step], torch.stack(states)[source, each].unbind(1)), 1)
            )
        return torch.stack(states, dim=1)[:, :, 0]

    def _long_term(self, windows: Windows, state: Tensor, mean: Tensor) -> Tensor:
        """Both read-outs. Each past check-in stands for its trip, so that no summary of a trip is held."""
        checkins = windows.checkins
        past, earlier = self.trips.past(windows, self.settings.history)
        memory = self.memory(self.pois(checkins.poi[past]))[0]
        trip = self.trips.starts(checkins)[past]
        same_trip = (trip[:, :, None] == trip[:, None, :]).float()
        size = same_trip.sum(1, keepdim=True)
        share = self.overlap[
            day_slot(checkins, windows.rows)[:, :, None], day_slot(checkins, past)[:, None]
        ].exp()
        share = share / (share @ same_trip)

        def read_out(query: Tensor, divisor: Tensor | float) -> Tensor:
            logits = (share * (query @ memory.mT)) @ same_trip / divisor
            return (masked_softmax(logits - size.log(), earlier) * size * share) @ memory

        query = (F.selu(self.read(read_out(mean, 1.0))) + state) / 2
        return read_out(query, _km(checkins, windows.rows, past) @ same_trip / size)


def _km(checkins: Checkins, rows: Tensor, others: Tensor) -> Tensor:
    return (
        pairwise_km(checkins.position[rows], checkins.position[others]).float().nan_to_num(1.0).clamp(min=1)
    )
