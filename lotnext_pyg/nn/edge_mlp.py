"""The hidden layer of Eq. 6, on any number of edges in bounded memory."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.nn.edges import is_eager
from lotnext_pyg.ops.backends import edge_kernels, is_transformed

NEGATIVE_SLOPE = 0.2

# A CPU chunk should stay in cache; a GPU chunk should be worth its kernel launches.
_CPU_CHUNK_VALUES = 1 << 18
_GPU_CHUNK_VALUES = 1 << 25


def edge_mlp(hidden: tuple[Tensor, Tensor], weight: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """``LeakyReLU(hidden[0][source] + hidden[1][target]) . weight``, one number an edge."""
    if not is_eager() or is_transformed():
        return _logits(*hidden, weight, source, target)
    if len(source) <= _chunk_edges(weight) and not edge_kernels(weight, len(source)):
        return _logits(*hidden, weight, source, target)
    return _Recomputed.apply(*hidden, weight, source, target)


def _chunk_edges(weight: Tensor) -> int:
    return max(1, (_CPU_CHUNK_VALUES if weight.device.type == "cpu" else _GPU_CHUNK_VALUES) // len(weight))


def _activation(left: Tensor, right: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return F.leaky_relu_(left.index_select(0, source) + right.index_select(0, target), NEGATIVE_SLOPE)


def _logits(left: Tensor, right: Tensor, weight: Tensor, source: Tensor, target: Tensor) -> Tensor:
    # A matrix product would round differently from row to row, and the edge order would then break ties.
    return (_activation(left, right, source, target) * weight).sum(-1)


def _chunks(weight: Tensor, *per_edge: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(values.split(_chunk_edges(weight)) for values in per_edge), strict=True)


class _Recomputed(torch.autograd.Function):
    """Keeps no ``[E, H]`` tensor: the backward pass builds each chunk's activations again."""

    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, weight: Tensor, source: Tensor, target: Tensor
    ) -> Tensor:
        ctx.save_for_backward(left, right, weight, source, target)
        if kernels := edge_kernels(weight, len(source)):
            return kernels.mlp(left, right, weight, source, target, NEGATIVE_SLOPE)
        logits = left.new_empty(len(source))
        for part, *edges in _chunks(weight, logits, source, target):
            part.copy_(_logits(left, right, weight, *edges))
        return logits

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        left, right, weight, sources, targets = ctx.saved_tensors
        # Each node sums its edges' gradients times the activation's slope. As LeakyReLU(z) is that slope
        # times z, all three gradients follow from those sums.
        if not torch.is_grad_enabled() and (kernels := edge_kernels(grads[0], len(sources))):
            at_left, at_right = kernels.mlp_backward(left, right, sources, targets, NEGATIVE_SLOPE, grads[0])
        else:
            at_left = grads[0].new_zeros(left.shape)
            at_right = grads[0].new_zeros(right.shape)
            for source, target, grad in _chunks(weight, sources, targets, grads[0]):
                activation = _activation(left, right, source, target)
                slopes = torch.ops.aten.leaky_relu_backward(
                    grad[:, None].expand_as(activation), activation, NEGATIVE_SLOPE, True
                )
                at_left.index_add_(0, source, slopes)
                at_right.index_add_(0, target, slopes)
        grad_weight = (at_left * left).sum(0) + (at_right * right).sum(0)
        return at_left * weight, at_right * weight, grad_weight, None, None
