"""What several baselines share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.data import Checkins

DAY_SLOTS = 48
CATEGORIES = 512  # with more than this, some share a vector


def day_slot(checkins: Checkins, rows: Tensor) -> Tensor:
    """The hour of the day, plus 24 at weekends."""
    hour = checkins.hour_of_week[rows]
    return hour % 24 + 24 * (hour >= 5 * 24)


def category_of(checkins: Checkins, rows: Tensor) -> Tensor:
    """Below ``CATEGORIES``; 0 where unknown."""
    category = checkins.category[rows].long()
    return (category - 1) % (CATEGORIES - 1) * (category > 0) + (category > 0)


def hours_apart(checkins: Checkins, rows: Tensor) -> Tensor:
    """``[B, L, L]``: how long after each check-in (columns) each other one (rows) was made."""
    time = checkins.time[rows]
    return ((time[:, :, None] - time[:, None, :]) / 3600).float()


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis; zeros where the mask leaves nothing."""
    return logits.masked_fill(~mask, torch.finfo(logits.dtype).min).softmax(-1) * mask


def bpr_loss(query: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """``[N]``: the pairwise ranking loss of dot products."""
    return F.softplus((query * (negative - positive)).sum(1))


def drawn(cumulative: Tensor, *shape: int) -> Tensor:
    """Random indices, by the weights whose running sum is given."""
    shares = torch.rand(shape, dtype=cumulative.dtype, device=cumulative.device)
    return torch.searchsorted(cumulative, shares * cumulative[-1], right=True).clamp(max=len(cumulative) - 1)


def evenly_by_owner(owner: Tensor) -> Tensor:
    """As many random entries as there are, drawn by first choosing their owner uniformly."""
    return drawn((1 / owner.bincount()[owner].double()).cumsum(0), len(owner))


def initialized(recurrent: nn.Module) -> nn.Module:
    """As DeepMove and LSTPM start an LSTM."""
    for name, parameter in recurrent.named_parameters():
        if name.startswith("bias"):
            nn.init.zeros_(parameter)
        else:
            (nn.init.xavier_uniform_ if "_ih" in name else nn.init.orthogonal_)(parameter)
    return recurrent


def adam(model: nn.Module, rate: float, l2: float, clip: float | None = None) -> torch.optim.Adam:
    """Adam with the decay inside the gradient, as the baselines' authors have it, and not AdamW."""
    optimizer = torch.optim.Adam(model.parameters(), rate, weight_decay=l2, fused=True)

    def clip_gradients(*_: object) -> None:
        nn.utils.clip_grad_norm_(model.parameters(), clip or torch.inf)

    if clip:
        optimizer.register_step_pre_hook(clip_gradients)
    return optimizer
