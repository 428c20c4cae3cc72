"""DeepMove: "Predicting Human Mobility with Attentional Recurrent Networks" (Feng et al., WWW 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lotnext_pyg.data import Checkins, TripRule, Windows
from lotnext_pyg.models.baselines.parts import DAY_SLOTS, day_slot, initialized, masked_softmax
from lotnext_pyg.models.baselines.trip_model import TripModel, TripSettings
from lotnext_pyg.models.scores import LinearScores
from lotnext_pyg.models.vectors import Vectors

_TIME_CHANNELS = 10


@dataclass(frozen=True, kw_only=True)
class DeepMoveSettings(TripSettings):
    """The settings of :class:`DeepMove`."""

    dropout: float = 0.3
    weight_decay: float = 1e-5


class DeepMove(TripModel):
    """An LSTM over the current trip attends to a second one over the earlier trips.

    This is the authors' best variant, with a recurrent memory. Departures: it is narrower, with a higher
    learning rate; the history is capped; no check-in or trip is dropped, and a first trip is trained on.

    See `its paper <https://doi.org/10.1145/3178876.3186058>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``DeepMoveSettings()``.
    """

    settings_class = DeepMoveSettings
    settings: DeepMoveSettings

    def __init__(self, num_users: int, num_pois: int, settings: DeepMoveSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        channels = self.settings.channels
        self.trips = TripRule(gap_hours=72, longest=self.settings.longest_trip)
        self.pois = Vectors(num_pois, channels)
        self.slots = Vectors(DAY_SLOTS, _TIME_CHANNELS)
        self.current, self.memory = (
            initialized(nn.LSTM(channels + _TIME_CHANNELS, channels, batch_first=True)) for _ in range(2)
        )
        self.dropout = nn.Dropout(self.settings.dropout)
        self.head = nn.Linear(2 * channels, num_pois)

    def _inputs(self, checkins: Checkins, rows: Tensor) -> Tensor:
        return self.dropout(
            torch.cat([self.pois(checkins.poi[rows]), self.slots(day_slot(checkins, rows))], -1)
        )

    def score_windows(self, windows: Windows) -> LinearScores:
        checkins = windows.checkins
        trips = self.trips.windows(checkins, windows.rows.flatten())
        states = trips.pick(self.current(self._inputs(checkins, trips.rows))[0]).unflatten(
            0, windows.rows.shape
        )
        past, earlier = self.trips.past(windows, self.settings.history)
        memory = self.memory(self._inputs(checkins, past))[0]
        context = masked_softmax(states @ memory.mT, earlier) @ memory
        return LinearScores.of(self.head, self.dropout(windows.pick(torch.cat([states, context], dim=-1))))
