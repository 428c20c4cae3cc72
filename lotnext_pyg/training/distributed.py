"""Several processes, as ``torchrun`` starts them. With one, every function here does the plain thing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lotnext_pyg.data import Checkins
from lotnext_pyg.errors import InputError
from lotnext_pyg.evaluation import rank_steps
from lotnext_pyg.models import Model
from lotnext_pyg.nn import LongTailLoss

T = TypeVar("T")
_SYNC_BUFFERS = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
_joined = False  # a group that the caller made for other work is left alone


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Work together with the other processes that ``torchrun`` started, if there are any."""
    global _joined
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    _joined = True
    try:
        yield
    finally:
        _joined = False
        dist.destroy_process_group()


def process() -> tuple[int, int]:
    """This process's number, and how many there are."""
    return (dist.get_rank(), dist.get_world_size()) if _joined else (0, 1)


def is_writer() -> bool:
    """Whether this is the first process, which alone writes files and reports progress."""
    return process()[0] == 0


def on_writer(call: Callable[[], T]) -> T:
    """Call in the first process alone, and give all its result or error. Only it needs the run's folder."""
    if not _joined:
        return call()
    outcome: list[Any] = [None, None]
    if is_writer():
        try:
            outcome[0] = call()
        except (InputError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def from_all(value: T) -> list[T]:
    """Each process's value, in their order."""
    values = [value] * process()[1]
    if _joined:
        dist.all_gather_object(values, value)
    return values


def shared_ranks(model: Model, history: Checkins, steps: Tensor, with_time: bool = False) -> Tensor:
    """``rank_steps``, with a share of the steps for each process."""
    index, count = process()
    return torch.cat(from_all(rank_steps(model, history, steps.tensor_split(count)[index], with_time).cpu()))


class SharedLoss:
    """A model's loss on a batch, of which each process takes a share. Gradients are the whole batch's."""

    def __init__(self, model: Model) -> None:
        for buffer in model.buffers():  # pretraining on a GPU may differ from process to process
            dist.broadcast(buffer, 0)
        self.tail_losses = [module for module in model.modules() if isinstance(module, LongTailLoss)]
        options: dict[str, Any] = {_SYNC_BUFFERS: False, "find_unused_parameters": True}
        self.parallel = DistributedDataParallel(_Loss(model), **options)

    @contextmanager
    def epoch(self) -> Iterator[None]:
        """Processes draw their own dropout, then take up the first one's random numbers, to batch alike."""
        if not is_writer():
            torch.manual_seed(int(torch.randint(2**62, ())) + process()[0])
        for loss in self.tail_losses:
            loss.across_processes = True
        yield
        for loss in self.tail_losses:
            loss.across_processes = False
        torch.set_rng_state(on_writer(torch.get_rng_state))

    def __call__(self, batch: Any) -> Tensor:
        """Add the gradients, and return the loss."""
        index, count = process()
        if not hasattr(batch, "shard"):
            raise InputError("To train on several processes, batches need `steps` and `shard`, as Steps has")
        size = len(batch.steps)
        share = batch
        weight = 1.0
        if size >= count:
            share = batch.shard(index, count)
            weight = len(share.steps) * count / size
        loss: Tensor = weight * self.parallel(share)
        loss.backward()
        mean = loss.detach() / count
        dist.all_reduce(mean)
        return mean


class _Loss(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Any) -> Tensor:
        return self.model.loss(batch)
