"""Code that is written once for tensors and for NumPy arrays, whose calls cost a CPU a fraction as much.

Such code takes its functions from ``namespace``, and from here those that the two spell differently.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.nn.edges import is_eager
from lotnext_pyg.ops.backends import is_transformed

Array: TypeAlias = Any  # a tensor, a NumPy array or a NumPy scalar


def to_arrays(*tensors: Tensor | None) -> list[Array]:
    """NumPy's views of these tensors of one device where it can do their work, or else the tensors."""
    if not is_eager() or is_transformed() or not all(one is None or one.is_cpu for one in tensors):
        return list(tensors)
    return [None if one is None else one.numpy() for one in tensors]


def to_tensor(values: Array) -> Tensor:
    """A NumPy array or a tensor as a tensor."""
    return values if isinstance(values, Tensor) else torch.from_numpy(np.asarray(values))


def namespace(values: Array) -> Any:
    """``torch`` or ``numpy``."""
    return torch if isinstance(values, Tensor) else np


def cast(values: Array, like: Array) -> Array:
    """``values`` in the dtype of ``like``."""
    return values.to(like.dtype) if isinstance(values, Tensor) else values.astype(like.dtype)


def arange(count: int, like: Array) -> Array:
    """``range(count)`` on the device of ``like``."""
    return torch.arange(count, device=like.device) if isinstance(like, Tensor) else np.arange(count)


def take(values: Array, positions: Array) -> Array:
    """``values[..., positions]``, but faster."""
    return values.index_select(-1, positions) if isinstance(values, Tensor) else values.take(positions, -1)


def at_least(values: Array, low: float) -> Array:
    """The values, with any under ``low`` raised to it."""
    return values.clamp(min=low) if isinstance(values, Tensor) else np.maximum(values, low)


def at_most(values: Array, high: float) -> Array:
    """The values, with any over ``high`` lowered to it."""
    return values.clamp(max=high) if isinstance(values, Tensor) else np.minimum(values, high)


def bin_sums(bins: Array, weights: Array, count: int) -> Array:
    """``[count]``: the sum of the ``weights`` in each bin. ``bins`` are rounded down."""
    if isinstance(bins, Tensor):
        return weights.new_zeros(count).scatter_add(0, bins.long(), weights)
    return np.bincount(bins.astype(np.int64), weights, count).astype(weights.dtype)
