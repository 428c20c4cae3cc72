"""Learned vectors for users and POIs."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """Rows of ``table``, and zeros for a user or POI that was not fitted."""
    if len(table) == 0:
        return table.new_zeros(*index.shape, table.size(1))
    return F.embedding(index.clamp(max=len(table) - 1), table) * (index < len(table)).unsqueeze(-1)


def look_up_computed(compute: Callable[[Tensor | None], Tensor], count: int, index: Tensor) -> Tensor:
    """``look_up`` in a table of ``count`` rows, of which ``compute`` gives some, or with ``None`` all."""
    if index.device.type != "cpu":  # the whole table costs less than waiting to learn which rows are wanted
        return look_up(compute(None), index)
    distinct, index = index.unique(return_inverse=True)
    return look_up(compute(distinct[distinct < count]), index)


class Vectors(nn.Module):
    """Like ``nn.Embedding``, with zeros for an index past the end.

    Args:
        count: The number of vectors.
        channels: Their width.
        std: The deviation of their first values.
    """

    def __init__(self, count: int, channels: int, std: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(count, channels))

    def forward(self, index: Tensor) -> Tensor:
        return look_up(self.weight, index)


class UserVectors(Vectors):
    """One vector a user. ``NextPOI.forget`` finds these, and zeroes the user's row."""
