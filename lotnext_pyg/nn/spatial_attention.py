"""Spatial contextual attention (Eq. 3-4)."""

import torch
from torch import Tensor, nn

from lotnext_pyg.geo import pairwise_km

_EPS = 1e-10


class SpatialAttention(nn.Module):
    r"""Replaces each step of a sequence by a mean of the steps so far, weighted by nearness.

    Step :math:`k` gives step :math:`j \le k` the weight :math:`e^{-\beta\,km(p_j, p_k)} + \epsilon`.

    Args:
        distance_decay: :math:`\beta`, per kilometre.
        pairwise: If ``False``, Eq. 3-4 as printed: step j has one weight for every k, the sum of its
            nearness to the steps up to itself.

    Shapes:
        ``x`` is ``[..., L, F]``, as is the result. ``position`` is ``[..., L, 2]``: latitude and longitude
        in degrees, best in float64. A step with a NaN position is near only to itself.
    """

    def __init__(self, distance_decay: float = 10.0, *, pairwise: bool = True) -> None:
        super().__init__()
        if not 0 <= distance_decay < float("inf"):
            raise ValueError(f"distance_decay must be finite and not negative, got {distance_decay}")
        self.distance_decay = distance_decay
        self.pairwise = pairwise

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        if position.shape != (*x.shape[:-1], 2):
            raise ValueError(f"Expected position {[*x.shape[:-1], 2]}, got {list(position.shape)}")
        weight = nearness(position, self.distance_decay)
        if not self.pairwise:
            weight = (weight + _EPS).tril().sum(-1).unsqueeze(-2).expand_as(weight)
        return mean_so_far(x, weight)

    def extra_repr(self) -> str:
        return f"distance_decay={self.distance_decay}, pairwise={self.pairwise}"


def nearness(position: Tensor, decay: float) -> Tensor:
    """``[..., L, L]``: exp(-decay x km) between each two steps."""
    itself = torch.eye(position.size(-2), dtype=torch.bool, device=position.device)
    return (-decay * pairwise_km(position)).exp().nan_to_num(0.0).masked_fill(itself, 1.0)


def mean_so_far(x: Tensor, weight: Tensor) -> Tensor:
    """For each step, the mean of those up to it, under its row of ``[..., L, L]`` weights."""
    weight = (weight + _EPS).tril()
    return (weight / weight.sum(-1, keepdim=True)).to(x.dtype) @ x
