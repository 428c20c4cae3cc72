"""A step's forward and backward passes as a CUDA graph: at this size, launches are most of the cost."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

Step = Callable[[Any], Tensor]
_EAGER_CALLS = 2  # of each shape: they compile the kernels, which a capture must not


class Replayed:
    """``step(batch)``, captured once for each shape of the batch's tensors.

    The batch is a dataclass. Its other fields, and the gradients, must stay the same objects.
    """

    def __init__(self, step: Step, capture: Callable[[Callable[[], Tensor]], Callable[[], Tensor]]) -> None:
        self.step, self.capture = step, capture
        self.calls: dict[tuple[torch.Size, ...], int] = {}
        self.graphs: dict[tuple[torch.Size, ...], tuple[dict[str, Tensor], Callable[[], Tensor]]] = {}

    def __call__(self, batch: Any) -> Tensor:
        tensors = {name: value for name, value in vars(batch).items() if isinstance(value, Tensor)}
        shapes = tuple(value.shape for value in tensors.values())
        self.calls[shapes] = self.calls.get(shapes, 0) + 1
        if self.calls[shapes] <= _EAGER_CALLS:
            return self.step(batch)
        if shapes not in self.graphs:
            fixed = {name: value.clone() for name, value in tensors.items()}
            self.graphs[shapes] = fixed, self.capture(lambda: self.step(replace(batch, **fixed)))
        inputs, replay = self.graphs[shapes]
        for name, value in tensors.items():
            inputs[name].copy_(value)
        return replay()


class CudaCapture:
    """Graphs share one memory pool, so each result must be used before the next replay."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.pool = device, torch.cuda.graph_pool_handle()

    def __call__(self, call: Callable[[], Tensor]) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # libraries set up their workspaces for each stream
                call()
            with torch.cuda.graph(graph, self.pool, side):
                result = call()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay
