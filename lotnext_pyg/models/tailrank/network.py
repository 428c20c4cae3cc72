"""The one small network that all POIs share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.utils import softmax

from lotnext_pyg.models.tailrank.evidence import CONSIDERS
from lotnext_pyg.models.tailrank.features import EDGE_NAMES, STEP_NAMES


class Standardize(nn.Module):
    """log(1 + x), centred and scaled as in a sample of the training steps."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.zeros(channels))

    def calibrate(self, x: Tensor) -> None:
        logs = x.log1p()
        self.mean.copy_(logs.mean(0))
        self.scale.copy_(1 / logs.std(0, correction=0).clamp(min=0.2))  # a feature may be constant

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(-self.mean * self.scale, (x + 1).log_(), self.scale)


class CandidateNetwork(nn.Module):
    """Scores each candidate, then again in the light of the step's likeliest ones."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.step_scale, self.edge_scale = Standardize(len(STEP_NAMES)), Standardize(len(EDGE_NAMES))
        self.step = nn.Sequential(
            nn.Linear(len(STEP_NAMES), channels), nn.ReLU(), nn.Linear(channels, channels)
        )
        self.edge, self.hidden = nn.Linear(len(EDGE_NAMES), channels, bias=False), nn.Linear(channels, half)
        self.linear, self.first_score = (
            nn.Linear(len(EDGE_NAMES), 1, bias=False),
            nn.Linear(half, 1, bias=False),
        )
        self.summary = nn.Sequential(
            nn.Linear(channels + half, channels), nn.ReLU(), nn.Linear(channels, half + 1)
        )

    def forward(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        """``[E]`` logits of the candidates, and ``[N]`` logits of going to any other POI."""
        step, ptr = graph[CONSIDERS].edge_index[0], graph["step"].ptr
        query, edges = (
            self.step(self.step_scale(graph["step"].x)),
            self.edge_scale(graph[CONSIDERS].edge_attr),
        )
        hidden = F.silu(query.index_select(0, step).addmm_(edges, self.edge.weight.T))
        hidden = F.silu(self.hidden(hidden))
        first = self.linear(edges)[:, 0] + self.first_score(hidden)[:, 0]
        share = softmax(first, step, num_nodes=len(query))
        each = torch.arange(len(step), device=step.device)
        pooled = F.embedding_bag(each, hidden, ptr[:-1], mode="sum", per_sample_weights=share)
        summary = self.summary(torch.cat([query, pooled], dim=1))
        return first + (hidden * summary[:, 1:].index_select(0, step)).sum(1), summary[:, 0]
