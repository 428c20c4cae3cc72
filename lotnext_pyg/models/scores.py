"""Three ways to hold the scores of N steps against P POIs. Only the first is an N x P matrix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.utils import scatter

from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.ops import linear_logsumexp, linear_rank, linear_topk
from lotnext_pyg.ops.portable import dense_rank
from lotnext_pyg.ragged import index_within


class Scores(ABC):
    """The logits of N steps against P POIs, however they are held."""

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

    @abstractmethod
    def among(self, pois: Tensor) -> "Scores":
        """The scores of these distinct POIs alone, which are numbered anew from 0."""

    @abstractmethod
    def dense(self, steps: slice) -> Tensor:
        """Some steps' scores for every POI."""

    def cross_entropy(self, poi: Tensor) -> Tensor:
        """``[N]``: each step's cross-entropy, given its target ``poi``."""
        return self.logsumexp() - self.at(poi)

    def first(self, count: int) -> "Scores":
        """``among`` the POIs numbered below ``count``."""
        return self.among(torch.arange(count, device=self.dense(slice(0, 1)).device))

    def of_pairs(self, step: Tensor, poi: Tensor) -> Tensor:
        """``[E]``: the score of each ``poi`` at its ``step``."""
        pois, column = poi.unique(return_inverse=True)
        return self.among(pois).dense(slice(None))[step, column]


def _require_finite(*scores: Tensor) -> None:
    if not all(values.numel() == 0 or torch.stack(values.aminmax()).isfinite().all() for values in scores):
        raise NotFiniteError("Cannot rank: a score is NaN or infinite")


@dataclass(frozen=True)
class DenseScores(Scores):
    """A plain matrix of logits.

    Args:
        values: ``[N, P]``.
    """

    values: Tensor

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

    def among(self, pois: Tensor) -> "DenseScores":
        return DenseScores(self.values[:, pois])

    def dense(self, steps: slice) -> Tensor:
        return self.values[steps]

    def cross_entropy(self, poi: Tensor) -> Tensor:
        return F.cross_entropy(self.values, poi, reduction="none")


@dataclass(frozen=True)
class LinearScores(Scores):
    """The logits ``x @ weight.T + bias``, which are ranked and normalised with no N x P matrix.

    Args:
        x: ``[N, D]``: each step's state.
        weight: ``[P, D]``.
        bias: ``[P]``.
    """

    x: Tensor
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, head: nn.Linear, x: Tensor) -> "LinearScores":
        """The logits of a linear layer for ``[N, D]`` inputs."""
        return cls(x, head.weight, head.bias)

    @classmethod
    def unbiased(cls, x: Tensor, weight: Tensor) -> "LinearScores":
        """The dot products of ``[N, D]`` states with ``[P, D]`` vectors."""
        return cls(x, weight, weight.new_zeros(len(weight)))

    @cached_property
    def _few(self) -> DenseScores | None:
        """One step's scores take less time to write out than the kernels take to pack the weights."""
        return DenseScores(torch.addmv(self.bias, self.weight, self.x[0])[None]) if len(self.x) == 1 else None

    def at(self, poi: Tensor) -> Tensor:
        return (self.x * self.weight.index_select(0, poi)).sum(1) + self.bias.index_select(0, poi)

    def logsumexp(self) -> Tensor:
        return self._few.logsumexp() if self._few else linear_logsumexp(self.x, self.weight, self.bias)[:, 0]

    def rank(self, poi: Tensor) -> Tensor:
        return linear_rank(self.x, self.weight, self.bias, poi)

    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        return self._few.topk(k) if self._few else linear_topk(self.x, self.weight, self.bias, k)

    def among(self, pois: Tensor) -> "LinearScores":
        return LinearScores(self.x, self.weight.index_select(0, pois), self.bias.index_select(0, pois))

    def of_pairs(self, step: Tensor, poi: Tensor) -> Tensor:
        return LinearScores(self.x[step], self.weight, self.bias).at(poi)

    def dense(self, steps: slice) -> Tensor:
        return torch.addmm(self.bias, self.x[steps], self.weight.T)


class Background:
    """One constant score for each POI. Keep it between batches: it sorts and sums the scores only once.

    Args:
        values: ``[P]`` logits.
    """

    def __init__(self, values: Tensor) -> None:
        _require_finite(values)
        self.values = values.detach()
        self._first: Background | None = None

    def first(self, count: int) -> "Background":
        """That of the POIs numbered below ``count``."""
        if self._first is None or len(self._first.values) != count:
            self._first = Background(self.values[:count])
        return self._first

    @staticmethod
    @lru_cache(maxsize=4)
    def flat(num_pois: int, device: torch.device) -> "Background":
        """A score of 0 for every POI."""
        return Background(torch.zeros(num_pois, dtype=torch.float64, device=device))

    @cached_property
    def falling(self) -> Tensor:
        """The POIs, best first."""
        return self.values.sort(descending=True, stable=True).indices

    @cached_property
    def place(self) -> Tensor:
        """Where each POI stands in ``falling``."""
        return self.falling.argsort()

    @cached_property
    def rising_values(self) -> Tensor:
        """``[P]``: the scores, lowest first."""
        return self.values[self.falling.flip(0)]

    @cached_property
    def logsumexp(self) -> Tensor:
        return self.values.double().logsumexp(0)


@dataclass(frozen=True)
class SparseScores(Scores):
    """A score for each of a step's candidates, and for every other POI its ``background``.

    Args:
        num_steps: N.
        step: ``[E]``: each candidate's step, in rising order.
        poi: ``[E]``: its POI, distinct within a step.
        value: ``[E]``: its logit.
        background: The logit of each POI where it is no candidate.
        log_total: ``[N]``: the log normaliser, if that is not the sum of these scores.
    """

    num_steps: int
    step: Tensor
    poi: Tensor
    value: Tensor
    background: Background
    log_total: Tensor | None = None

    def _sum(self, values: Tensor) -> Tensor:
        return scatter(values, self.step, dim_size=self.num_steps)

    def at(self, poi: Tensor) -> Tensor:
        hits = (self.poi == poi[self.step]).nonzero()[:, 0]
        return self.background.values[poi].index_put((self.step[hits],), self.value[hits])

    def logsumexp(self) -> Tensor:
        if self.log_total is not None:
            return self.log_total
        # In float64, as what the candidates leave of the background is a difference of sums.
        whole = self.background.logsumexp
        value = self.value.double()
        left = (1 - self._sum((self.background.values[self.poi].double() - whole).exp())).clamp(min=0)
        peak = whole.repeat(self.num_steps).scatter_reduce_(0, self.step, value.detach(), "amax")
        total = self._sum((value - peak[self.step]).exp()) + left * (whole - peak).exp()
        return (total.log() + peak).to(self.value.dtype)

    def rank(self, poi: Tensor) -> Tensor:
        _require_finite(self.value)
        own = self.at(poi)
        ordered = self.background.rising_values
        # Each POI counts +1 if above the target, and -1 if below. Candidates then swap their background out.
        balance = (
            len(ordered) - torch.searchsorted(ordered, own, right=True) - torch.searchsorted(ordered, own)
        )
        swapped = (self.value - own[self.step]).sign() - (
            self.background.values[self.poi] - own[self.step]
        ).sign()
        return (len(ordered) + 1 + balance + self._sum(swapped.long())).double() / 2

    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        _require_finite(self.value)
        sizes = self.step.bincount(minlength=self.num_steps)
        most = int(sizes.max()) if self.num_steps else 0
        # However many of the best background POIs are candidates, k others remain among this many.
        spare = self.background.falling[: k + most]
        values = torch.cat([self.value.new_full((most,), -torch.inf), self.background.values[spare]])
        values, pois = (
            row.repeat(self.num_steps, 1) for row in (values, torch.cat([spare.new_zeros(most), spare]))
        )
        place = self.background.place[self.poi]
        values[self.step[place < len(spare)], most + place[place < len(spare)]] = -torch.inf
        column = index_within(self.step)
        values[self.step, column] = self.value
        pois[self.step, column] = self.poi
        best, order = values.topk(k)
        return best, pois.gather(1, order)

    def among(self, pois: Tensor) -> "SparseScores":
        number = torch.full_like(self.background.values, -1, dtype=torch.long)
        number[pois] = torch.arange(len(pois), device=pois.device)
        kept = (number[self.poi] >= 0).nonzero()[:, 0]
        background = Background(self.background.values[pois])
        return SparseScores(
            self.num_steps, self.step[kept], number[self.poi[kept]], self.value[kept], background
        )

    def first(self, count: int) -> "SparseScores":
        kept = (self.poi < count).nonzero()[:, 0]
        entries = self.step[kept], self.poi[kept], self.value[kept]
        return SparseScores(self.num_steps, *entries, self.background.first(count), self.logsumexp())

    def of_pairs(self, step: Tensor, poi: Tensor) -> Tensor:
        if len(self.poi) == 0:
            return self.background.values[poi]
        keys, order = (self.step << 32 | self.poi).sort()
        wanted = step << 32 | poi
        at = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        return self.value[order[at]].where(keys[at] == wanted, self.background.values[poi])

    def dense(self, steps: slice) -> Tensor:
        start, stop, _ = steps.indices(self.num_steps)
        edges = (self.step >= start) & (self.step < stop)
        values = self.background.values.repeat(stop - start, 1)
        return values.index_put_((self.step[edges] - start, self.poi[edges]), self.value[edges])
