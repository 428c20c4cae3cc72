"""The learnable loss weights of Eq. 16."""

import torch
from torch import Tensor, nn


class LossWeights(nn.Module):
    """A weighted sum of losses whose weights can neither run off nor collapse on to one loss.

    The weights are a softmax scaled to a mean of 1. A penalty, ``-sum(log weight)``, is zero when they are
    equal and grows without bound as one vanishes.

    Args:
        count: The number of losses, which it is given as a ``[count]`` tensor.
        stiffness: The weight of the penalty.
    """

    def __init__(self, count: int, stiffness: float = 10.0) -> None:
        super().__init__()
        self.stiffness = stiffness
        self.logits = nn.Parameter(torch.zeros(count), requires_grad=count > 1)

    @property
    def weights(self) -> Tensor:
        """``[count]``: the present weights, whose mean is 1."""
        return self.logits.softmax(0) * len(self.logits)

    def forward(self, losses: Tensor) -> Tensor:
        weights = self.weights
        return (weights * losses - self.stiffness * weights.log()).sum()
