"""Learned vectors for users and POIs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """Rows of ``table``, and zeros for a user or POI that was not fitted."""
    return F.embedding(index.clamp(max=len(table) - 1), table) * (index < len(table)).unsqueeze(-1)


class Vectors(nn.Module):
    """Like ``nn.Embedding``, with zeros for an index past the end."""

    def __init__(self, count: int, channels: int, std: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(count, channels))

    def forward(self, index: Tensor) -> Tensor:
        return look_up(self.weight, index)


class UserVectors(Vectors):
    """One vector a user. ``NextPOI.forget`` finds these, and zeroes the user's row."""
