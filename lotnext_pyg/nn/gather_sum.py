"""A weighted sum over edges that holds no messages."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.index import index2ptr

from lotnext_pyg.nn.edges import is_eager
from lotnext_pyg.ops.backends import edge_kernels, is_transformed


def gather_sum(x: Tensor, weight: Tensor, source: Tensor, target: Tensor, num_targets: int) -> Tensor:
    """``out[target] += weight * x[source]``. Edges must be sorted by target, unless ``sums_any_order``."""
    if is_transformed():
        return _scatter(x, weight, source, target, num_targets)
    return (_Fused.apply if is_eager() else _bag)(x, weight, source, target, num_targets)


def sums_any_order(x: Tensor, edges: int) -> bool:
    """Whether ``gather_sum`` takes this many edges unsorted, for values of ``x``'s dtype and device."""
    return is_transformed() or edge_kernels(x, edges) is not None


def _scatter(x: Tensor, weight: Tensor, source: Tensor, target: Tensor, num_targets: int) -> Tensor:
    """Holds every message, but has every derivative."""
    messages = weight[:, None] * x.index_select(0, source)
    return messages.new_zeros(num_targets, x.size(1)).index_add(0, target, messages)


def _bag(x: Tensor, weight: Tensor, source: Tensor, target: Tensor, num_targets: int) -> Tensor:
    starts = index2ptr(target, num_targets)
    return F.embedding_bag(source, x, starts, mode="sum", per_sample_weights=weight, include_last_offset=True)


class _Fused(torch.autograd.Function):
    """``embedding_bag`` needs sorted edges, and its backward pass has no derivative."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, source: Tensor, target: Tensor, num_targets: int
    ) -> Tensor:
        ctx.kernels = edge_kernels(x, source.size(0))
        ctx.save_for_backward(x, weight, source, target)
        if ctx.kernels:
            return ctx.kernels.gather_sum(x, weight, source, target, num_targets)
        return _bag(x.detach(), weight.detach(), source, target, num_targets)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, source, target = ctx.saved_tensors
        (grad,) = grads
        if torch.is_grad_enabled() or is_transformed(grad):
            grad_x = _scatter(grad, weight, target, source, x.size(0))
            grad_weight = (x.index_select(0, source) * grad.index_select(0, target)).sum(1)
        elif ctx.kernels and not ctx.needs_input_grad[1]:
            grad_x = ctx.kernels.gather_sum(grad, weight, target, source, x.size(0))
            grad_weight = None
        elif ctx.kernels:
            grad_x, grad_weight = ctx.kernels.sum_backward(x, weight, source, target, grad)
        else:
            with torch.enable_grad():
                leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
                out = _bag(*leaves, source, target, grad.size(0))
            grad_x, grad_weight = torch.autograd.grad(out, leaves, grad)
        return grad_x, grad_weight, None, None, None
