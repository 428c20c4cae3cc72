"""The one training loop."""

from lotnext_pyg.training.averaging import WeightAverage
from lotnext_pyg.training.callbacks import Callback, Epoch, TensorBoard
from lotnext_pyg.training.devices import choose_device
from lotnext_pyg.training.loop import Fit, fit
from lotnext_pyg.training.progress import track
from lotnext_pyg.training.selection import choose_ranking_settings

__all__ = [
    "Callback",
    "Epoch",
    "Fit",
    "TensorBoard",
    "WeightAverage",
    "choose_device",
    "choose_ranking_settings",
    "fit",
    "track",
]
