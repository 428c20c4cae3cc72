"""``linear_logsumexp`` as a torch custom op."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from lotnext_pyg.ops.backends import backend_for, is_transformed
from lotnext_pyg.ops.operands import linear_operands


def linear_logsumexp(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, offsets: Tensor | None = None
) -> Tensor:
    """The log normalisers of K softmaxes over one linear layer.

    ``lse[n, k] = logsumexp_j(x[n] . weight[j] + bias[j] + offsets[k, j])``, differentiable once in
    ``x``, ``weight`` and ``bias``. Half-precision inputs are computed, and returned, in float32.
    A second backward pass raises an error. ``torch.func`` and forward-mode AD work to any order, but hold
    all ``[N, K, P]`` scores.

    Args:
        x: ``[N, D]``
        weight: ``[P, D]``
        bias: ``[P]``, zero if left out.
        offsets: ``[K, P]`` constants; ``-inf`` leaves a class out. One row of zeros if left out.

    Returns:
        ``[N, K]``

    >>> linear_logsumexp(torch.zeros(1, 3), torch.ones(8, 3)).exp().round()
    tensor([[8.]])
    """
    x, weight, bias = linear_operands(x, weight, bias)
    if offsets is None:
        offsets = bias.new_zeros(1, bias.size(0))
    if offsets.dim() != 2 or offsets.size(0) == 0 or offsets.size(1) != bias.size(0):
        raise ValueError(f"Expected offsets [K, {bias.size(0)}] with K >= 1, got {list(offsets.shape)}")
    if offsets.requires_grad and torch.is_grad_enabled():
        raise ValueError("offsets get no gradient: detach them, or add them to bias")
    if is_transformed():
        with torch.autocast(x.device.type, enabled=False):
            return (F.linear(x, weight, bias)[:, None] + offsets.to(x.dtype)).logsumexp(-1)
    return _forward(x, weight, bias, offsets.to(x.dtype))


@torch.library.custom_op("lotnext_pyg::linear_logsumexp", mutates_args=())
def _forward(x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
    if x.size(0) == 0:
        return _forward_shape(x, weight, bias, offsets)
    with torch.autocast(x.device.type, enabled=False):
        return backend_for(x).logsumexp(x, weight, bias, offsets)


@torch.library.custom_op("lotnext_pyg::linear_logsumexp_backward", mutates_args=())
def _backward(
    x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor, lse: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    if x.size(0) == 0:
        return _backward_shape(x, weight, bias)
    with torch.autocast(x.device.type, enabled=False):
        return backend_for(x).logsumexp_backward(x, weight, bias, offsets, lse, grad)


def _forward_shape(x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
    return x.new_zeros(x.size(0), offsets.size(0))


def _backward_shape(x: Tensor, weight: Tensor, bias: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_zeros(x.shape), x.new_zeros(weight.shape), x.new_zeros(bias.shape)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs, output)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if forward_ad.unpack_dual(grad).tangent is not None:
        raise RuntimeError("Call linear_logsumexp inside the dual_level in which it is differentiated")
    return *_backward(*ctx.saved_tensors, grad), None


_forward.register_fake(_forward_shape)
_backward.register_fake(_backward_shape)
_forward.register_autograd(_gradients, setup_context=_save)
