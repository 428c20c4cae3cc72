"""Batches: single steps, or windows of consecutive check-ins. Both are index arithmetic on the device."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.data.checkins import Checkins

_GPU_WINDOW_MULTIPLE = 32


@dataclass(frozen=True)
class Steps:
    """A batch of N single steps.

    Args:
        checkins: All check-ins.
        steps: ``[N]`` rows of them, each just before a target.
    """

    checkins: Checkins
    steps: Tensor

    def to(self, device: torch.device | str) -> Self:
        """This batch on a device."""
        return replace(self, checkins=self.checkins.to(device), steps=self.steps.to(device))

    def shard(self, index: int, count: int) -> Self:
        """One of ``count`` processes' share."""
        return replace(self, steps=self.steps.tensor_split(count)[index])


@dataclass(frozen=True)
class Windows:
    """B windows of one user's rows each. A short window is padded by repeating its last row.

    Args:
        checkins: All check-ins.
        rows: ``[B, L]`` rows of them.
        scored: ``[N]`` flat indices into ``rows``: the steps to predict. In a batch, they rise.
    """

    checkins: Checkins
    rows: Tensor
    scored: Tensor

    @property
    def steps(self) -> Tensor:
        """``[N]``: the rows of the scored steps."""
        return self.rows.flatten()[self.scored]

    @property
    def next_poi(self) -> Tensor:
        """``[N]``: the target of each scored step."""
        return self.checkins.poi[self.steps + 1]

    @property
    def next_hour(self) -> Tensor:
        """``[N]``: each target's hour of the week."""
        return self.checkins.hour_of_week[self.steps + 1]

    def to(self, device: torch.device | str) -> "Windows":
        """This batch on a device."""
        return Windows(self.checkins.to(device), self.rows.to(device), self.scored.to(device))

    def pick(self, states: Tensor) -> Tensor:
        """``[B, L, F]`` as ``[N, F]``: the states of the scored steps."""
        return states.flatten(0, 1).index_select(0, self.scored)

    def shard(self, index: int, count: int) -> "Windows":
        """One of ``count`` processes' share."""
        return self.restricted_to(self.scored.tensor_split(count)[index])

    def restricted_to(self, scored: Tensor) -> "Windows":
        """Only the windows that hold these flat indices."""
        length = self.rows.size(1)
        first, last = (scored[[0, -1]] // length).tolist() if len(scored) else (0, -1)
        rows = self.rows[first : last + 1]
        if rows.is_cuda:  # spare windows make shapes repeat, so that CUDA graphs can be replayed
            rows = F.pad(rows, (0, 0, 0, -len(rows) % _GPU_WINDOW_MULTIPLE))
        return Windows(self.checkins, rows, scored - first * length)


def training_windows(checkins: Checkins, length: int, batch_size: int) -> list[Windows]:
    """One epoch: every step once, in shuffled batches of at most ``batch_size * length`` steps.

    Each user's cuts shift at random, so that a step meets a new context and position in every epoch.

    Args:
        checkins: The check-ins to train on.
        length: The most check-ins in a window.
        batch_size: The windows in a batch.
    """
    steps = checkins.steps
    device = checkins.user.device
    nth = steps - checkins.first_row[steps]
    shift = torch.randint(length, (checkins.num_users,)).to(device)[checkins.user[steps]]
    opens = ((nth == 0) | ((nth + shift) % length == 0)).nonzero()[:, 0]
    order = torch.randperm(len(opens)).to(device)
    sizes = opens.diff(append=opens.new_tensor([len(steps)]))[order, None]
    offsets = torch.arange(int(sizes.max()), device=device)  # under `length` only if every history is
    rows = steps[opens[order], None] + torch.minimum(offsets, sizes - 1)
    epoch = Windows(checkins, rows, (offsets < sizes).flatten().nonzero()[:, 0])
    batches = -(-len(steps) // (batch_size * length))
    return [epoch.restricted_to(scored) for scored in epoch.scored.tensor_split(batches)]


def context_windows(checkins: Checkins, steps: Tensor, length: int) -> Windows:
    """For each step, the window of the last ``length`` check-ins that ends at it.

    Args:
        checkins: All check-ins.
        steps: ``[N]`` rows of them.
        length: The most check-ins in a window.
    """
    first = torch.maximum(steps - length + 1, checkins.first_row[steps])
    rows = torch.minimum(first[:, None] + torch.arange(length, device=steps.device), steps[:, None])
    return Windows(checkins, rows, torch.arange(len(steps), device=steps.device) * length + steps - first)
