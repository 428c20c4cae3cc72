"""Baselines that count, and learn nothing. Scores are logs of counts, so their softmax gives shares."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.data import Checkins, Query
from lotnext_pyg.jit import kernel
from lotnext_pyg.models.base import Model, Settings, catalogue_size
from lotnext_pyg.models.scores import Background, SparseScores
from lotnext_pyg.models.state import declare_observed

_LOOK_BACK = 5000  # the most check-ins that a step counts
_DAY = 86_400.0
# How a visit's time counts when the asked one is known, as chosen on validation.
_CLOCK_HOURS = 2.0
_ANY_CLOCK = 0.03
_SHORT_GAP = 30.0  # seconds
_ANY_GAP = 0.1


class Popular(Model):
    """The POIs with the most fitted visits.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``Settings()``, of which it uses none.
    """

    open_catalogue = True
    visits: Tensor
    _background: Background | None = None

    def __init__(self, num_users: int, num_pois: int, settings: Settings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        declare_observed(self, "visits")

    def observe(self, fitted: Checkins) -> None:
        self.visits = fitted.visits(self.num_pois)
        self._background = None

    def background(self, history: Checkins) -> Background:
        """The log of each POI's share of the visits, with half a visit more for each."""
        size = catalogue_size(self, history)
        known = self._background
        if known is None or len(known.values) != size or known.values.device != self.visits.device:
            visits = F.pad(self.visits.double(), (0, size - self.num_pois)) + 0.5
            known = self._background = Background((visits / visits[: self.num_pois].sum()).log())
        return known

    def score(self, history: Checkins, steps: Tensor) -> SparseScores:
        nothing = steps[:0]
        return SparseScores(len(steps), nothing, nothing, nothing.double(), self.background(history))


class Personal(Popular):
    """The user's most visited POIs so far. Popularity, worth one visit in all, orders the rest.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``Settings()``, of which it uses none.
    """

    def score(self, history: Checkins, steps: Tensor) -> SparseScores:
        return self._own_counts(Query(history, steps), decay=1.0, move_weight=0.0)

    def _own_counts(self, query: Query, decay: float, move_weight: float) -> SparseScores:
        history = query.history
        steps = query.steps
        first = torch.maximum(history.first_row[steps], steps - _LOOK_BACK + 1)
        asked = torch.full((2, len(steps)), torch.nan, dtype=torch.float64)
        if query.time is not None:
            asked[0] = query.time.cpu()
            asked[1] = 0 if query.utc_offset is None else query.utc_offset.cpu()
        columns = history.poi, history.time, history.utc_offset, first, steps, asked
        room = int((steps - first + 1).clamp(max=history.num_pois).sum())
        found = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        arrays = (values.cpu().contiguous().numpy() for values in columns)
        size = _count(*arrays, np.zeros(history.num_pois, np.int64), decay, move_weight, *found)
        step, poi, count = (torch.from_numpy(values[:size]).to(steps.device) for values in found)
        background = self.background(history)
        return SparseScores(len(steps), step, poi, (count + background.values[poi].exp()).log(), background)


@dataclass(frozen=True, kw_only=True)
class MarkovSettings(Settings):
    """The settings of :class:`Markov`.

    Args:
        half_life: The check-ins after which a visit counts half.
        move_weight: What a move from the current POI adds, in fresh visits.
    """

    half_life: float = 50.0
    move_weight: float = 2.0
    choices: ClassVar = {"half_life": (10.0, 25.0, 50.0, 100.0, 300.0), "move_weight": (0.5, 1.0, 2.0, 4.0)}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("half_life")


class Markov(Personal):
    """The user's own moves from the current POI, plus their visits, the older the less.

    Told the time, it counts a visit for more the nearer its time of day is, and the more like the wait the
    gap before it was.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``MarkovSettings()``.
    """

    settings_class = MarkovSettings
    settings: MarkovSettings
    uses_time = True

    def score(self, history: Checkins, steps: Tensor) -> SparseScores:
        return self.answer(Query(history, steps))

    def answer(self, query: Query) -> SparseScores:
        return self._own_counts(query, 0.5 ** (1 / self.settings.half_life), float(self.settings.move_weight))


@kernel(error_model="numpy", _nrt=False)
def _count(
    pois: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    firsts: np.ndarray,
    steps: np.ndarray,
    asked: np.ndarray,
    edge_after: np.ndarray,
    decay: float,
    move_weight: float,
    step: np.ndarray,
    poi: np.ndarray,
    count: np.ndarray,
) -> int:
    """Write each step's visited POIs with their weights, as edges, and return how many there are."""
    edges = 0
    for n in range(len(steps)):
        current = steps[n]
        opened = edges
        freshness = 1.0
        for row in range(current, firsts[n] - 1, -1):
            visited = pois[row]
            if edge_after[visited] <= opened:
                step[edges] = n
                poi[edges] = visited
                count[edges] = 0.0
                edges += 1
                edge_after[visited] = edges
            from_here = row > firsts[n] and pois[row - 1] == pois[current]
            weight = freshness + move_weight * from_here
            if not np.isnan(asked[0, n]):
                apart = (times[row] - asked[0, n] + 60 * (offsets[row] - asked[1, n])) / 3600
                apart -= 24 * np.rint(apart / 24)
                gap = times[row] - times[row - 1] if row > firsts[n] else _DAY
                ratio = (min(abs(gap), _DAY) + _SHORT_GAP) / (
                    min(asked[0, n] - times[current], _DAY) + _SHORT_GAP
                )
                weight *= (_ANY_CLOCK + 1 / (1 + (apart / _CLOCK_HOURS) ** 2)) * (
                    _ANY_GAP + 2 / (ratio + 1 / ratio)
                )
            count[edge_after[visited] - 1] += weight
            freshness = freshness * decay if freshness > 1e-30 else 0.0  # denormals are slow
    return edges
