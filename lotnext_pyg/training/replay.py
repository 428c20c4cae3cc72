"""A step's forward and backward passes as a CUDA graph: at this size, launches are most of the cost."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

Step = Callable[[Any], Tensor]
_EAGER_CALLS = 2  # of each shape: they compile the kernels, which a capture must not


class Replayed:
    """``step(batch)``, captured once for each shape of the batch's tensors.

    The batch is a dataclass. Its other fields, and the gradients, must stay the same objects.
    If a capture fails, that is said once, and every step from then on runs eagerly.
    """

    def __init__(self, step: Step, capture: Callable[[Callable[[], Tensor]], Callable[[], Tensor]]) -> None:
        self.step = step
        self.capture = capture
        self.failed = False
        self.calls: dict[tuple[torch.Size, ...], int] = {}
        self.graphs: dict[tuple[torch.Size, ...], tuple[dict[str, Tensor], Callable[[], Tensor]]] = {}

    def __call__(self, batch: Any) -> Tensor:
        tensors = {name: value for name, value in vars(batch).items() if isinstance(value, Tensor)}
        shapes = tuple(value.shape for value in tensors.values())
        self.calls[shapes] = self.calls.get(shapes, 0) + 1
        if self.failed or self.calls[shapes] <= _EAGER_CALLS:
            return self.step(batch)
        if shapes not in self.graphs:
            fixed = {name: value.clone() for name, value in tensors.items()}
            try:
                self.graphs[shapes] = fixed, self.capture(lambda: self.step(replace(batch, **fixed)))
            except RuntimeError as error:  # also for lack of memory, as graphs keep a pool of their own
                self._give_up(error)
        if self.failed:  # outside the handler, whose traceback holds the capture's tensors
            return self.step(batch)
        inputs, replay = self.graphs[shapes]
        for name, value in tensors.items():
            inputs[name].copy_(value)
        return replay()

    def _give_up(self, error: RuntimeError) -> None:
        self.failed = True
        self.graphs.clear()
        cause = str(error).partition("\n")[0]
        warnings.warn(
            f"A step could not be captured as a CUDA graph, so training goes on more slowly. Cause: {cause}",
            RuntimeWarning,
            stacklevel=3,
        )


class CudaCapture:
    """Graphs share one memory pool, so each result must be used before the next replay."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.pool = torch.cuda.graph_pool_handle()

    def __call__(self, call: Callable[[], Tensor]) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            random_state = generator.clone_state()
            try:
                # This also restores the stream, which a capture that fails does not.
                with torch.cuda.stream(side):
                    call()  # libraries set up their workspaces for each stream
                    # Other threads, such as a loader's, may go on using CUDA.
                    capture = torch.cuda.graph(graph, self.pool, side, capture_error_mode="thread_local")
                    with _collector_paused(), capture:
                        result = call()
            except RuntimeError:
                # A capture that fails can leave the generator refusing to draw outside a graph.
                generator.graphsafe_set_state(random_state)
                torch.cuda.current_stream().wait_stream(side)
                raise

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Collecting an earlier model's graph would free CUDA memory, which ends a capture with an error."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
