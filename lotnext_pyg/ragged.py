"""Lists of different lengths, held end to end in one array."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Indices = TypeVar("Indices", np.ndarray, Tensor)


def ranges(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """Every number from each start up to its stop, and which range each is in.

    >>> ranges(np.array([5, 0]), np.array([7, 1]))
    (array([5, 6, 0]), array([0, 0, 1]))
    """
    sizes = stops - starts
    owner: Any = torch.repeat_interleave(sizes) if isinstance(sizes, Tensor) else _count(sizes).repeat(sizes)
    return _count(owner) + (stops - sizes.cumsum(0)).take(owner), owner


def index_within(owner: Indices) -> Indices:
    """Each entry's index in its own list, for owners in rising order.

    >>> index_within(np.array([0, 0, 3]))
    array([0, 1, 0])
    """
    sizes = owner.bincount() if isinstance(owner, Tensor) else np.bincount(owner)
    return _count(owner) - (sizes.cumsum(0) - sizes).take(owner)


def _count(values: np.ndarray | Tensor) -> Any:
    """0, 1, 2 and so on, one for each value."""
    if isinstance(values, Tensor):
        return torch.arange(len(values), device=values.device)
    return np.arange(len(values))


def contains(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whether each of ``values`` is in ``rising``."""
    if len(rising) == 0:
        return np.zeros(len(values), bool)
    return rising[np.minimum(rising.searchsorted(values), len(rising) - 1)] == values
