"""What a caller can have done at the end of each epoch."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lotnext_pyg.errors import InputError, needs_extra
from lotnext_pyg.models import Model


@dataclass(frozen=True, kw_only=True)
class Epoch:
    """What a callback is given. With several processes, only the first calls it.

    Args:
        phase: ``"select"`` while validation chooses the epochs, and ``"fit"`` in the final fit.
        epoch: Counted from 1 in each phase. Epoch 0 scores pretrained weights as they came.
        loss: The mean training loss, or ``None`` in epoch 0.
        validation: ``n``, ``acc@k`` and ``mrr``, or ``None`` in the final fit.
        kept: Whether validation prefers this epoch to all before it.
        learning_rate: The rate at the start of the epoch, or ``None`` in epoch 0.
        model: The model in training, with its latest weights. Validation used their running mean.
    """

    phase: str
    epoch: int
    loss: float | None
    validation: dict[str, Any] | None
    kept: bool = True
    learning_rate: float | None
    model: Model


Callback = Callable[[Epoch], object]


def print_epoch(epoch: Epoch) -> None:
    """Write one line about the epoch on standard error."""
    figures = [] if epoch.loss is None else [f"loss {epoch.loss:.3f}"]
    if epoch.validation:
        figures.append(f"validation MRR {epoch.validation['mrr']:.4f}")
    if not epoch.kept:
        figures.append("not kept")
    print(f"{epoch.phase} epoch {epoch.epoch}: {', '.join(figures)}", file=sys.stderr)


class TensorBoard:
    """A callback that logs the loss, the learning rate and the validation metrics, as in ``select/mrr``.

    It needs the ``tensorboard`` extra.

    Args:
        folder: Where to write the events, for ``tensorboard --logdir``.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        with needs_extra("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter
        self._open_writer = SummaryWriter
        self._writer: SummaryWriter | None = None  # so that only a process that logs makes a file
        self.folder = Path(folder)
        if self.folder.is_file():
            raise InputError(f"{folder} is a file, and TensorBoard needs a folder")

    def __call__(self, epoch: Epoch) -> None:
        self._writer = self._writer or self._open_writer(self.folder)
        figures = {"loss": epoch.loss, "learning_rate": epoch.learning_rate} | (epoch.validation or {})
        for name, value in figures.items():
            if value is not None and name != "n":
                self._writer.add_scalar(f"{epoch.phase}/{name}", value, epoch.epoch)
        self._writer.flush()
