"""A weighted sum over edges that holds no messages."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch_geometric.index import index2ptr

from lotnext_pyg.ops.backends import edge_kernels


def gather_sum(x: Tensor, weight: Tensor, source: Tensor, target: Tensor, num_targets: int) -> Tensor:
    """``out[target] += weight * x[source]``, for edges sorted by target."""
    return (_Fused.apply if edge_kernels(x, len(source)) else _bag)(x, weight, source, target, num_targets)


def _bag(x: Tensor, weight: Tensor, source: Tensor, target: Tensor, num_targets: int) -> Tensor:
    starts = index2ptr(target, num_targets)
    return F.embedding_bag(source, x, starts, mode="sum", per_sample_weights=weight, include_last_offset=True)


class _Fused(torch.autograd.Function):
    """torch's own backward pass sorts the edges."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, source: Tensor, target: Tensor, num_targets: int
    ) -> Tensor:
        ctx.kernels = edge_kernels(x, len(source))
        ctx.save_for_backward(x, weight, source, target)
        return _bag(x.detach(), weight.detach(), source, target, num_targets)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.kernels.sum_backward(*ctx.saved_tensors, grads[0]), None, None, None
