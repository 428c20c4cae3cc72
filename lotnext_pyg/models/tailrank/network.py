"""The one small network that all POIs share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.models.tailrank.evidence import Evidence
from lotnext_pyg.models.tailrank.features import EDGE_NAMES, STEP_NAMES
from lotnext_pyg.models.tailrank.features.names import ASKED_EDGE_FEATURES, ASKED_STEP_FEATURES


class Standardize(nn.Module):
    """log(1 + x), centred and scaled as in a sample of the training steps."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.zeros(channels))

    def calibrate(self, x: Tensor) -> None:
        logs = x.clamp(min=0).log1p()
        self.mean.copy_(logs.mean(0))
        self.scale.copy_(1 / logs.std(0, correction=0).clamp(min=0.2))  # a feature may be constant

    def forward(self, x: Tensor) -> Tensor:
        logs = (x + 1).clamp_(min=1).log_()  # a given split may put times out of order
        return torch.addcmul(-self.mean * self.scale, logs, self.scale, out=logs)


class CandidateNetwork(nn.Module):
    """Scores each candidate, then again in the light of the question's likeliest ones."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.is_format_1 = False  # such weights never learned the asked time
        self.step_scale = Standardize(len(STEP_NAMES))
        self.edge_scale = Standardize(len(EDGE_NAMES))
        self.asked_step_scale = Standardize(len(ASKED_STEP_FEATURES))
        self.asked_edge_scale = Standardize(len(ASKED_EDGE_FEATURES))
        self.step = nn.Sequential(
            nn.Linear(len(STEP_NAMES), channels), nn.ReLU(), nn.Linear(channels, channels)
        )
        self.asked_step = nn.Linear(len(ASKED_STEP_FEATURES), channels)
        self.edge = nn.Linear(len(EDGE_NAMES), channels, bias=False)
        self.asked_edge = nn.Linear(len(ASKED_EDGE_FEATURES), channels, bias=False)
        self.hidden = nn.Linear(channels, half)
        self.linear = nn.Linear(len(EDGE_NAMES), 1, bias=False)
        self.first_score = nn.Linear(half, 1, bias=False)
        self.summary = nn.Sequential(
            nn.Linear(channels + half, channels), nn.ReLU(), nn.Linear(channels, half + 1)
        )

    def calibrate(self, samples: list[Evidence]) -> None:
        """Set the features' scales from questions that are all told the time."""
        for name in ("step", "edge", "asked_step", "asked_edge"):
            features = torch.cat([getattr(sample, f"{name}_features") for sample in samples])
            getattr(self, f"{name}_scale").calibrate(features)

    def forward(self, evidence: Evidence) -> Tensor:
        """``[E]``: each candidate's log odds against going to any POI that is not one of the model's own."""
        question = evidence.question
        context = self.step[0](self.step_scale(evidence.step_features))
        edges = self.edge_scale(evidence.edge_features)
        if evidence.asked_step_features is not None:
            told = evidence.asked_step_features[:, :1]
            context = context + told * self.asked_step(self.asked_step_scale(evidence.asked_step_features))
        context = self.step[2](self.step[1](context))
        hidden = context.index_select(0, question).addmm_(edges, self.edge.weight.T)
        if evidence.asked_edge_features is not None:
            asked = self.asked_edge_scale(evidence.asked_edge_features).mul_(told.index_select(0, question))
            hidden = hidden.addmm_(asked, self.asked_edge.weight.T)
        hidden = F.silu(self.hidden(F.silu(hidden)))
        first = self.linear(edges)[:, 0] + self.first_score(hidden)[:, 0]

        own = first.masked_fill(evidence.added, -torch.inf)
        shares = (own - logsumexp_by(own, question, len(context)).index_select(0, question)).exp()
        each = torch.arange(len(question), device=question.device)
        pooled = F.embedding_bag(each, hidden, evidence.starts[:-1], mode="sum", per_sample_weights=shares)
        summary = self.summary(torch.cat([context, pooled], dim=1))
        second = (hidden * summary[:, 1:].index_select(0, question)).sum(1)
        return first + second - summary[:, 0].index_select(0, question)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        """Weights of format 1 lack the later features. With zeros for those, they score as they did."""
        if f"{prefix}edge.weight" in state and f"{prefix}asked_edge.weight" not in state:
            self.step_scale = Standardize(len(STEP_NAMES))  # `restore` has put the shorter buffers in place
            self.edge_scale = Standardize(len(EDGE_NAMES))
            for name, values in self.state_dict().items():
                old = state.get(prefix + name, values[..., :0])
                state[prefix + name] = F.pad(old, (0, values.size(-1) - old.size(-1)))
        if (scale := state.get(f"{prefix}asked_edge_scale.scale")) is not None:
            self.is_format_1 = not scale.any()
        super()._load_from_state_dict(state, prefix, *arguments)


def logsumexp_by(values: Tensor, group: Tensor, count: int) -> Tensor:
    """``[count]``: the log of each group's sum of exponentials."""
    peak = values.new_full((count,), -torch.inf).scatter_reduce_(0, group, values.detach(), "amax")
    return (
        values.new_zeros(count).index_add(0, group, (values - peak.index_select(0, group)).exp()).log() + peak
    )
