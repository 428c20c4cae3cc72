"""A running mean of the weights, which does the work of a falling learning rate."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class WeightAverage:
    """An exponential mean of a module's parameters.

    Unlike a schedule, it needs no end date: the model after E epochs is the same however long training was
    meant to run, so the epoch count that validation picks can be repeated on all the data.

    Args:
        module: The module whose parameters are averaged.
    """

    def __init__(self, module: nn.Module) -> None:
        self.parameters = [parameter.detach() for parameter in module.parameters()]
        self.means = [parameter.clone() for parameter in self.parameters]
        self.updates = 0

    def update(self, span: float) -> None:
        """Take in the current weights, forgetting over about ``span`` updates."""
        self.updates += 1
        # The span grows from nothing, or the first weights would linger in a short run.
        share = 1 / max(1.0, min(span, self.updates / 4))
        torch._foreach_lerp_(self.means, self.parameters, share)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The means, and the count of updates."""
        return {"updates": torch.tensor(self.updates)} | {str(n): mean for n, mean in enumerate(self.means)}

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        """Go on from what ``state_dict`` gave."""
        self.updates = int(state["updates"])
        for n, mean in enumerate(self.means):
            mean.copy_(state[str(n)])

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the means in place of the weights for a while."""
        current = [parameter.clone() for parameter in self.parameters]
        self.apply()
        try:
            yield
        finally:
            torch._foreach_copy_(self.parameters, current)

    def apply(self) -> None:
        """Put the means in place of the weights for good."""
        torch._foreach_copy_(self.parameters, self.means)
