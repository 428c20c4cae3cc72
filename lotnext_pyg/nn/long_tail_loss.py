"""The long-tail adjusted loss (Eq. 9-14)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.ops import linear_logsumexp

_EPS = 1e-10


class LongTailLoss(nn.Module):
    r"""Cross-entropy for a linear classifier with many rare classes, with no N x P logit matrix.

    It is the loss of `"Taming the Long Tail in Human Mobility Prediction"
    <https://openreview.net/forum?id=wT2TIfHKp8>`_.
    Each logit is raised by :math:`\alpha_j = \tau (1 - \log f_j / \log f_{max})` (Eq. 9), and samples
    that point away from their own class's weights count for more (Eq. 10-13).

    Args:
        frequencies: ``[P]`` training count of each class. Counts under 1 are taken as 1.
        strength: :math:`\tau`, the adjustment of the rarest classes.

    >>> head = nn.Linear(4, 3)
    >>> criterion = LongTailLoss(torch.tensor([100, 10, 1]))
    >>> criterion(torch.randn(2, 4), head.weight, head.bias, torch.tensor([0, 2])).backward()
    >>> criterion.adjust(torch.zeros(3))
    tensor([0.0000, 0.6000, 1.2000])
    """

    alpha: Tensor
    across_processes = False  # take the batch of Eq. 12 to be that of all `torch.distributed` processes

    def __init__(self, frequencies: Tensor, strength: float = 1.2) -> None:
        super().__init__()
        self.strength = strength
        self.register_buffer("alpha", self.adjustment(frequencies))
        self._has_own_counts = len(torch.as_tensor(frequencies).unique()) > 1

    def adjustment(self, frequencies: Tensor) -> Tensor:
        """``[P]``: Eq. 9 for these counts. Override it for another adjustment."""
        counts = torch.as_tensor(frequencies).double()
        if counts.dim() != 1 or len(counts) == 0 or not (counts.isfinite() & (counts >= 0)).all():
            raise ValueError("frequencies must be a vector of finite counts, one a class, none negative")
        logs = counts.clamp(min=1).log()
        # With no count above 1, no class is rarer than another.
        return (self.strength * (logs.max() - logs) / logs.max().clamp(min=_EPS)).float()

    def observe(self, frequencies: Tensor) -> None:
        """Take these ``[P]`` counts, if it was built with equal ones for want of any."""
        if not self._has_own_counts:
            self.alpha = self.adjustment(frequencies).to(self.alpha)

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor) -> Tensor:
        """Return the mean loss of Eq. 14, for the logits ``x @ weight.T + bias``.

        Args:
            x: ``[N, D]``: the classifier's inputs.
            weight: ``[P, D]``: its weights.
            bias: ``[P]``: its bias, if it has one.
            target: ``[N]``: each sample's class.
        """
        return self.with_cross_entropy(x, weight, bias, target)[1]

    def from_logits(self, logits: Tensor, target: Tensor) -> Tensor:
        """The adjusted cross-entropy of any ``[N, P]`` logits. Sample weights need the linear form."""
        return F.cross_entropy(self.adjust(logits), target)

    def with_cross_entropy(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Plain cross-entropy (Eq. 5) and Eq. 14, for the price of one."""
        if len(weight) != len(self.alpha) or target.shape != x.shape[:1]:
            raise ValueError(
                f"Expected weight [{len(self.alpha)}, D] and one target a row of x, "
                f"got weight {list(weight.shape)}, x {list(x.shape)} and target {list(target.shape)}"
            )
        centers = weight.index_select(0, target)
        lse = linear_logsumexp(x, weight, bias, torch.stack([torch.zeros_like(self.alpha), self.alpha]))
        logit = (x.to(lse.dtype) * centers).sum(1)
        if bias is not None:
            logit = logit + bias.index_select(0, target)
        adjusted = lse[:, 1] - logit - self.alpha[target]
        return (lse[:, 0] - logit).mean(), (
            sample_weights(x, centers, self.across_processes) * adjusted
        ).mean()

    def adjust(self, logits: Tensor, boost: float = 1.0) -> Tensor:
        """Add ``boost`` times the adjustment to ``[..., P]`` logits, or to the classifier's bias."""
        return logits + boost * self.alpha


def sample_weights(x: Tensor, centers: Tensor, across_processes: bool = False) -> Tensor:
    """phi of Eq. 10-13, without gradient."""
    magnitude = 1 + F.relu(-F.cosine_similarity(x.detach(), centers.detach()))
    sums = torch.stack([magnitude.log(), torch.ones_like(magnitude)]).sum(1)
    if across_processes:
        torch.distributed.all_reduce(sums)
    return 1 + F.relu(magnitude - (sums[0] / sums[1]).exp())


def both_losses(criterion: nn.Module, head: nn.Linear, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Plain cross-entropy, and ``criterion(x, weight, bias, target)``; in one pass where that is the same."""
    if isinstance(criterion, LongTailLoss) and type(criterion).forward is LongTailLoss.forward:
        return criterion.with_cross_entropy(x, head.weight, head.bias, target)
    logit = (x * head.weight[target]).sum(1) + head.bias[target]
    plain = linear_logsumexp(x, head.weight, head.bias)[:, 0] - logit
    return plain.mean(), criterion(x, head.weight, head.bias, target)
