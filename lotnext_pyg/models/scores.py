"""Three ways to hold the scores of N steps against P POIs. Only the first is an N x P matrix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.ops import linear_logsumexp, linear_rank, linear_topk
from lotnext_pyg.ops.portable import dense_rank


class Scores(ABC):
    @abstractmethod
    def at(self, poi: Tensor) -> Tensor:
        """``[N]``: each step's score for one POI."""

    @abstractmethod
    def logsumexp(self) -> Tensor:
        """``[N]``: the log normaliser of each step's softmax."""

    @abstractmethod
    def rank(self, poi: Tensor) -> Tensor:
        """``[N]`` float64: 1 for the best POI, and the mean of their ranks for equal scores."""

    @abstractmethod
    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        """``[N, k]`` scores and POIs, best first."""

    def cross_entropy(self, poi: Tensor) -> Tensor:
        return self.logsumexp() - self.at(poi)


def _require_finite(*scores: Tensor) -> None:
    if not all(values.isfinite().all() for values in scores):
        raise NotFiniteError("Cannot rank: a score is NaN or infinite")


@dataclass(frozen=True)
class DenseScores(Scores):
    values: Tensor  # [N, P]

    def at(self, poi: Tensor) -> Tensor:
        return self.values.gather(1, poi[:, None])[:, 0]

    def logsumexp(self) -> Tensor:
        return self.values.logsumexp(1)

    def rank(self, poi: Tensor) -> Tensor:
        _require_finite(self.values)
        return dense_rank(self.values, poi)

    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        _require_finite(self.values)
        return self.values.topk(k)


@dataclass(frozen=True)
class LinearScores(Scores):
    """``x @ weight.T + bias``."""

    x: Tensor  # [N, D]
    weight: Tensor  # [P, D]
    bias: Tensor  # [P]

    def at(self, poi: Tensor) -> Tensor:
        return (self.x * self.weight.index_select(0, poi)).sum(1) + self.bias.index_select(0, poi)

    def logsumexp(self) -> Tensor:
        return linear_logsumexp(self.x, self.weight, self.bias)[:, 0]

    def rank(self, poi: Tensor) -> Tensor:
        return linear_rank(self.x, self.weight, self.bias, poi)

    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        return linear_topk(self.x, self.weight, self.bias, k)


@dataclass(frozen=True)
class SparseScores(Scores):
    """A score for each of a step's candidates, and for every other POI its ``background``."""

    num_steps: int
    step: Tensor  # [E] in rising order
    poi: Tensor  # [E] distinct within a step
    value: Tensor  # [E]
    background: Tensor  # [P]

    def _sum(self, values: Tensor) -> Tensor:
        return scatter(values, self.step, dim_size=self.num_steps)

    def at(self, poi: Tensor) -> Tensor:
        hits = (self.poi == poi[self.step]).nonzero()[:, 0]
        return self.background[poi].index_put((self.step[hits],), self.value[hits])

    def logsumexp(self) -> Tensor:
        # float64, as the background's share is a difference of sums.
        floor = self.background.detach().max()
        mass = (self.background - floor).double().exp()
        rest = (mass.sum() - self._sum(mass[self.poi])).clamp(min=0)
        peak = floor.repeat(self.num_steps).scatter_reduce_(0, self.step, self.value.detach(), "amax")
        total = (
            self._sum((self.value - peak[self.step]).double().exp()) + rest * (floor - peak).double().exp()
        )
        return total.log().to(peak.dtype) + peak

    def rank(self, poi: Tensor) -> Tensor:
        _require_finite(self.value, self.background)
        own, ordered = self.at(poi), self.background.sort().values
        # Each POI counts +1 if above the target, and -1 if below. Candidates then swap their background out.
        balance = (
            len(ordered) - torch.searchsorted(ordered, own, right=True) - torch.searchsorted(ordered, own)
        )
        swapped = (self.value - own[self.step]).sign() - (self.background[self.poi] - own[self.step]).sign()
        return (len(ordered) + 1 + balance + self._sum(swapped.long())).double() / 2

    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        _require_finite(self.value, self.background)
        sizes = self.step.bincount(minlength=self.num_steps)
        most = int(sizes.max()) if self.num_steps else 0
        # However many of the best background POIs are candidates, k others remain among this many.
        spare, spare_pois = (best[: k + most] for best in self.background.sort(descending=True, stable=True))
        values = torch.cat([spare.new_full((most,), -torch.inf), spare]).repeat(self.num_steps, 1)
        pois = torch.cat([spare_pois.new_zeros(most), spare_pois]).repeat(self.num_steps, 1)
        column_of = torch.full_like(self.background, -1, dtype=torch.long)
        column_of[spare_pois] = most + torch.arange(len(spare), device=spare.device)
        own_column = torch.arange(len(self.step), device=spare.device) - (sizes.cumsum(0) - sizes)[self.step]
        column = column_of[self.poi].where(column_of[self.poi] >= 0, own_column)
        values[self.step, column], pois[self.step, column] = self.value, self.poi
        best, order = values.sort(dim=1, descending=True, stable=True)
        return best[:, :k], pois.gather(1, order[:, :k])
