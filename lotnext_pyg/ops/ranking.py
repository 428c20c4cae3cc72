"""Exact ranks and top-k of a linear layer's scores."""

import torch
from torch import Tensor

from lotnext_pyg.errors import NotFiniteError
from lotnext_pyg.ops.backends import backend_for
from lotnext_pyg.ops.operands import linear_operands


def linear_rank(x: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor) -> Tensor:
    """The rank of class ``target[n]`` among ``x[n] @ weight.T + bias``, as float64 ``[N]``.

    The best class has rank 1, and equal scores get the mean of their ranks.

    Args:
        x: ``[N, D]``.
        weight: ``[P, D]``.
        bias: ``[P]``, or ``None``.
        target: ``[N]`` classes.

    >>> linear_rank(torch.ones(2, 1), torch.tensor([[3.0], [1.0], [1.0]]), None, torch.tensor([0, 2]))
    tensor([1.0000, 2.5000], dtype=torch.float64)
    """
    x, weight, bias = _finite_operands(x, weight, bias)
    if target.shape != x.shape[:1] or target.is_floating_point():
        raise ValueError(f"Expected {x.size(0)} integer targets, got {target.dtype} {list(target.shape)}")
    if x.size(0) == 0:
        return x.new_zeros(0, dtype=torch.float64)
    if target.min() < 0 or target.max() >= weight.size(0):
        raise IndexError(f"Targets must lie in [0, {weight.size(0)})")
    with torch.autocast(x.device.type, enabled=False):
        return backend_for(x).rank(x, weight, bias, target.long())


def linear_topk(x: Tensor, weight: Tensor, bias: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    """The ``k`` best scores of each row and their classes, best first: two ``[N, k]`` tensors.

    Args:
        x: ``[N, D]``.
        weight: ``[P, D]``.
        bias: ``[P]``, or ``None``.
        k: How many for each row.
    """
    x, weight, bias = _finite_operands(x, weight, bias)
    if not 1 <= k <= weight.size(0):
        raise ValueError(f"k must lie in [1, {weight.size(0)}], got {k}")
    if x.size(0) == 0:
        return x.new_zeros(0, k), x.new_zeros(0, k, dtype=torch.long)
    with torch.autocast(x.device.type, enabled=False):
        return backend_for(x).topk(x, weight, bias, k)


def _finite_operands(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    # NaN compares false and would rank first. One bound on all scores spares the kernels a check of each.
    x, weight, bias = (operand.detach() for operand in linear_operands(x, weight, bias))
    if x.size(0) and not (_largest(x) * _largest(weight) * x.size(1) + _largest(bias)).isfinite():
        raise NotFiniteError("Cannot rank: a score is NaN, infinite or about to overflow")
    return x, weight, bias


def _largest(values: Tensor) -> Tensor:
    low, high = values.aminmax()
    return torch.maximum(-low, high)
