"""TailRank under the model contract."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.utils import scatter, softmax

from lotnext_pyg.data import Checkins, Steps
from lotnext_pyg.models.base import Model, Settings, catalogue_size
from lotnext_pyg.models.scores import Background, SparseScores
from lotnext_pyg.models.state import declare_observed
from lotnext_pyg.models.tailrank.crowd import Counts, Crowd, count_crowd
from lotnext_pyg.models.tailrank.evidence import CONSIDERS, candidate_graph
from lotnext_pyg.models.tailrank.explain import explain_candidates
from lotnext_pyg.models.tailrank.features import EDGE_NAMES
from lotnext_pyg.models.tailrank.network import CandidateNetwork

_CALIBRATION_STEPS = 1024
# A step whose target is no candidate counts this much, so that the network is spent on ranking. That
# raises all odds by a known factor, which `score` takes out again.
_MISS_WEIGHT = 0.2
_OWN, _OTHERS = EDGE_NAMES.index("visits"), EDGE_NAMES.index("others_visits")


@dataclass(frozen=True, kw_only=True)
class TailRankSettings(Settings):
    channels: int = 64
    epoch_steps: int = 50_000  # an epoch is a fresh sample of at most this many steps
    tail_boost: float = 0.05  # when ranking, odds are divided by this power of a POI's known visits
    batch_size: int = 128
    learning_rate: float = 0.005
    weight_decay: float = 0.05
    max_epochs: int = 8
    patience: int = 4
    choices: ClassVar = {
        "channels": (32, 64, 128),
        "batch_size": (64, 128, 256),
        "learning_rate": (0.002, 0.005, 0.01),
        "weight_decay": (0.0, 0.05, 0.2),
        "tail_boost": (0.0, 0.05, 0.1),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "epoch_steps", "batch_size")


class TailRank(Model):
    """Scores a few hundred candidates from the evidence about each, and shares the rest among all POIs."""

    settings_class = TailRankSettings
    settings: TailRankSettings
    open_catalogue = True
    selection_margin = 0.005

    def __init__(self, num_users: int, num_pois: int, settings: TailRankSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        self.network = CandidateNetwork(self.settings.channels)
        self.counts = nn.Module()
        declare_observed(self.counts, *Counts._fields)

    def observe(self, fitted: Checkins) -> None:
        for name, values in count_crowd(fitted, self.num_pois).items():
            setattr(self.counts, name, values)
        vars(self).pop("crowd", None)

    @cached_property
    def crowd(self) -> Crowd:
        return Crowd(dict(self.counts.named_buffers()))

    def pretrain(self, fitted: Checkins) -> None:
        sample = candidate_graph(fitted, _sample(fitted.steps, _CALIBRATION_STEPS), self.crowd)
        self.network.step_scale.calibrate(sample["step"].x)
        self.network.edge_scale.calibrate(sample[CONSIDERS].edge_attr)

    def batches(self, fitted: Checkins) -> list[Steps]:
        steps = _sample(fitted.steps, self.settings.epoch_steps)
        return [Steps(fitted, batch) for batch in steps.split(self.settings.batch_size)]

    def forward(self, history: Checkins, steps: Tensor) -> tuple[HeteroData, Tensor]:
        """The candidates, and each one's log odds against going to any other POI."""
        graph = candidate_graph(history, steps, self.crowd).to(steps.device)
        logit, elsewhere = self.network(graph)
        return graph, logit - elsewhere.index_select(0, graph[CONSIDERS].edge_index[0])

    def loss(self, batch: Steps) -> Tensor:
        # Which other POI it was does not count, so the size of the catalogue cannot affect training.
        fitted, steps = batch.checkins, batch.steps
        graph, odds = self(fitted, steps)
        step, poi = graph[CONSIDERS].edge_index
        peak = odds.new_zeros(len(steps)).scatter_reduce_(0, step, odds.detach(), "amax")
        total = scatter((odds - peak[step]).exp(), step, dim_size=len(steps)) + (-peak).exp()
        hit = poi == fitted.poi[steps + 1][step]
        weight = _MISS_WEIGHT + (1 - _MISS_WEIGHT) * scatter(hit.to(odds.dtype), step, dim_size=len(steps))
        return ((weight * (total.log() + peak)).sum() - (odds * hit).sum()) / len(steps)

    def score(self, history: Checkins, steps: Tensor) -> SparseScores:
        graph, odds = self(history, steps)
        (step, poi), features = graph[CONSIDERS].edge_index, graph[CONSIDERS].edge_attr
        # Tilt the candidates towards the tail, and keep their total share.
        cut = (features[:, _OWN] + features[:, _OTHERS]).clamp(min=1) ** -self.settings.tail_boost
        kept = scatter(softmax(odds, step, num_nodes=len(steps)) * cut, step, dim_size=len(steps))
        odds = odds + (cut / kept[step]).log()
        # Every POI gets an equal part of the "other" share, and a candidate its own on top.
        value = F.softplus(odds.double() + math.log(_MISS_WEIGHT * self.num_pois), threshold=40)
        return SparseScores(
            len(steps), step, poi, value, Background.flat(catalogue_size(self, history), steps.device)
        )

    def explain(self, history: Checkins, steps: Tensor, step: Tensor, poi: Tensor) -> list[str]:
        return explain_candidates(candidate_graph(history, steps, self.crowd), step.cpu(), poi.cpu())

    def drop_visits(self) -> None:
        counts = dict(self.counts.named_buffers())
        self.counts.own_starts = torch.zeros_like(counts["own_starts"][:, :1])
        for name in ("own_keys", "sample_starts", "samples"):
            setattr(self.counts, name, counts[name][:0].clone())
        vars(self).pop("crowd", None)


def _sample(steps: Tensor, most: int) -> Tensor:
    return steps[torch.randperm(len(steps))[:most].to(steps.device)]
