"""Windows of consecutive check-ins, as index arithmetic on the device that holds them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lotnext_pyg.data.checkins import Checkins


@dataclass(frozen=True)
class Windows:
    """B windows of one user's rows each. A short window is padded by repeating its last row."""

    checkins: Checkins
    rows: Tensor  # [B, L]
    scored: Tensor  # [N] flat indices into `rows`: the steps to predict

    @property
    def steps(self) -> Tensor:
        return self.rows.flatten()[self.scored]


def training_windows(checkins: Checkins, length: int, batch_size: int) -> list[Windows]:
    """One epoch: every step once, in shuffled batches of about ``batch_size * length`` steps.

    Each user's cuts shift at random, so that a step meets a new context and position in every epoch.
    """
    steps, device = checkins.steps, checkins.user.device
    nth = steps - checkins.first_row[steps]
    shift = torch.randint(length, (checkins.num_users,)).to(device)[checkins.user[steps]]
    opens = ((nth == 0) | ((nth + shift) % length == 0)).nonzero()[:, 0]
    sizes = opens.diff(append=opens.new_tensor([len(steps)]))
    order = torch.randperm(len(opens)).to(device)
    batches = order.tensor_split(min(len(order), -(-len(steps) // (batch_size * length))))
    return [_windows(checkins, steps[opens[batch]], sizes[batch], length) for batch in batches]


def context_windows(checkins: Checkins, steps: Tensor, length: int) -> Windows:
    """For each step, the window of the last ``length`` check-ins that ends at it."""
    first = torch.maximum(steps - length + 1, checkins.first_row[steps])
    rows = torch.minimum(first[:, None] + torch.arange(length, device=steps.device), steps[:, None])
    return Windows(checkins, rows, torch.arange(len(steps), device=steps.device) * length + steps - first)


def _windows(checkins: Checkins, first: Tensor, sizes: Tensor, length: int) -> Windows:
    offsets = torch.arange(length, device=first.device)
    rows = first[:, None] + torch.minimum(offsets, sizes[:, None] - 1)
    return Windows(checkins, rows, (offsets < sizes[:, None]).flatten().nonzero()[:, 0])
