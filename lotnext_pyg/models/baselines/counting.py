"""Baselines that count, and learn nothing. Scores are logs of counts, so their softmax gives shares."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.jit import kernel
from lotnext_pyg.models.base import Model, Settings, catalogue_size
from lotnext_pyg.models.scores import Background, SparseScores
from lotnext_pyg.models.state import declare_observed

_LOOK_BACK = 5000  # the most check-ins that a step counts


class Popular(Model):
    """The POIs with the most fitted visits."""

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
        size, known = catalogue_size(self, history), self._background
        if known is None or len(known.values) != size or known.values.device != self.visits.device:
            visits = F.pad(self.visits.double(), (0, size - self.num_pois)) + 0.5
            known = self._background = Background((visits / visits[: self.num_pois].sum()).log())
        return known

    def score(self, history: Checkins, steps: Tensor) -> SparseScores:
        nothing = steps[:0]
        return SparseScores(len(steps), nothing, nothing, nothing.double(), self.background(history))


class Personal(Popular):
    """The user's most visited POIs so far. Popularity, worth one visit in all, orders the rest."""

    def score(self, history: Checkins, steps: Tensor) -> SparseScores:
        return self._own_counts(history, steps, decay=1.0, move_weight=0.0)

    def _own_counts(self, history: Checkins, steps: Tensor, decay: float, move_weight: float) -> SparseScores:
        first = torch.maximum(history.first_row[steps], steps - _LOOK_BACK + 1)
        arrays = (values.cpu().numpy() for values in (history.poi, first, steps))
        found = _count(*arrays, history.num_pois, decay, move_weight)
        step, poi, count = (torch.from_numpy(values).to(steps.device) for values in found)
        background = self.background(history)
        return SparseScores(len(steps), step, poi, (count + background.values[poi].exp()).log(), background)


@dataclass(frozen=True, kw_only=True)
class MarkovSettings(Settings):
    half_life: float = 50.0  # check-ins after which a visit counts half
    move_weight: float = 2.0  # what a move from the current POI adds, in fresh visits
    choices: ClassVar = {"half_life": (10.0, 25.0, 50.0, 100.0, 300.0), "move_weight": (0.5, 1.0, 2.0, 4.0)}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("half_life")


class Markov(Personal):
    """The user's own moves from the current POI, plus their visits, the older the less."""

    settings_class = MarkovSettings
    settings: MarkovSettings

    def score(self, history: Checkins, steps: Tensor) -> SparseScores:
        decay = 0.5 ** (1 / self.settings.half_life)
        return self._own_counts(history, steps, decay, float(self.settings.move_weight))


@kernel()
def _count(
    pois: np.ndarray, firsts: np.ndarray, steps: np.ndarray, num_pois: int, decay: float, move_weight: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each step's visited POIs with their weights, as edges."""
    room = np.minimum(steps - firsts + 1, num_pois).sum()
    step, poi, count = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    edge_of, edges = np.full(num_pois, -1), 0
    for n, current in enumerate(steps):
        opened, freshness = edges, 1.0
        for row in range(current, firsts[n] - 1, -1):
            visited = pois[row]
            if edge_of[visited] < opened:
                edge_of[visited], step[edges], poi[edges], count[edges] = edges, n, visited, 0.0
                edges += 1
            from_here = row > firsts[n] and pois[row - 1] == pois[current]
            count[edge_of[visited]] += freshness + move_weight * from_here
            freshness = freshness * decay if freshness > 1e-30 else 0.0  # denormals are slow
    return step[:edges], poi[:edges], count[:edges]
