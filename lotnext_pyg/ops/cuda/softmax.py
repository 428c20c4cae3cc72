"""Log normalisers and their gradients, two softmaxes for each tile of scores. No atomics, so runs repeat."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lotnext_pyg.ops.cuda.tiles import Tiling, block, load_rows, product, score_tile, store_rows


def _pairs(values: Tensor, spare: float) -> Tensor:
    """``[K, M]`` as ``[pairs, 2, M]``."""
    return (
        torch.cat([values, values.new_full((len(values) % 2, values.size(1)), spare)])
        .contiguous()
        .unflatten(0, (-1, 2))
    )


def logsumexp(x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
    """``linear_logsumexp`` in this back end: ``[N, K]``."""
    tiling = Tiling.of(x, weight)
    pairs = _pairs(offsets, 0.0)
    x = x.contiguous()
    weight = weight.contiguous()
    bias = bias.contiguous()
    partial = x.new_empty(len(pairs), tiling.parts, 2, len(x))
    with torch.cuda.device_of(x):
        for pair, out in zip(pairs, partial, strict=True):
            forward_kernel[tiling.blocks, tiling.parts](
                x, weight, bias, pair, out, *tiling.sizes, tiling.span, **tiling.constants
            )
    return partial.logsumexp(1).flatten(0, 1)[: len(offsets)].T.clone(memory_format=torch.contiguous_format)


def logsumexp_backward(
    x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor, lse: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of ``x``, ``weight`` and ``bias``, given ``[N, K]`` results and their gradients."""
    tiling = Tiling.of(x, weight)
    results = []
    operands = x.contiguous(), weight.contiguous(), bias.contiguous()
    with torch.cuda.device_of(x):
        for pair in zip(_pairs(offsets, 0.0), _pairs(lse.T, torch.inf), _pairs(grad.T, 0.0), strict=True):
            grad_x = x.new_empty(tiling.parts, *x.shape)
            grad_weight = x.new_empty(weight.shape)
            grad_bias = x.new_empty(len(bias))
            row_grad_kernel[tiling.blocks, tiling.parts](
                *operands, *pair, grad_x, *tiling.sizes, tiling.span, **tiling.constants
            )
            class_grad_kernel[tiling.tiles,](
                *operands, *pair, grad_weight, grad_bias, *tiling.sizes, **tiling.constants
            )
            results.append((grad_x.sum(0), grad_weight, grad_bias))
    grad_x, grad_weight, grad_bias = (sum(terms[1:], terms[0]) for terms in zip(*results, strict=True))
    return grad_x, grad_weight, grad_bias


@triton.jit
def _shifted(scores: tl.tensor, offset: tl.tensor, classes: tl.tensor, P: tl.tensor) -> tl.tensor:
    return scores + tl.load(offset + classes, classes < P, 0.0)[None, :]


@triton.jit
def _accumulate(scores: tl.tensor, peak: tl.tensor, total: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    highest = tl.maximum(peak, tl.max(scores, 1))
    return highest, total * tl.exp(peak - highest) + tl.sum(tl.exp(scores - highest[:, None]), 1)


@triton.jit
def forward_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    N: tl.tensor,
    P: tl.tensor,
    D: tl.tensor,
    span: tl.tensor,
    SIDE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Write each row's log normalisers within each span of the classes."""
    rows = block(tl.program_id(0), SIDE)
    part = tl.program_id(1)
    x_block = load_rows(x, rows, N, D, PADDED)
    peak_a = tl.full([SIDE], -3.0e38, tl.float32)
    total_a = tl.zeros([SIDE], tl.float32)
    peak_b = peak_a
    total_b = total_a
    for tile in range(part * span, tl.minimum(part * span + span, tl.cdiv(P, SIDE))):
        classes = block(tile, SIDE)
        scores, _ = score_tile(x_block, weight, bias, classes, P, D, PADDED)
        peak_a, total_a = _accumulate(_shifted(scores, offsets, classes, P), peak_a, total_a)
        peak_b, total_b = _accumulate(_shifted(scores, offsets + P, classes, P), peak_b, total_b)
    tl.store(out + 2 * part * N + rows, peak_a + tl.log(total_a), rows < N)
    tl.store(out + (2 * part + 1) * N + rows, peak_b + tl.log(total_b), rows < N)


@triton.jit
def _softmax_grad(
    scores: tl.tensor, lse: tl.tensor, grad: tl.tensor, rows: tl.tensor, N: tl.tensor
) -> tl.tensor:
    normaliser = tl.load(lse + rows, rows < N, float("inf"))
    return tl.exp(scores - normaliser[:, None]) * tl.load(grad + rows, rows < N, 0.0)[:, None]


@triton.jit
def _grad_scores(
    scores: tl.tensor,
    offsets: tl.tensor,
    lse: tl.tensor,
    grad: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    N: tl.tensor,
    P: tl.tensor,
) -> tl.tensor:
    first = _softmax_grad(_shifted(scores, offsets, classes, P), lse, grad, rows, N)
    return first + _softmax_grad(_shifted(scores, offsets + P, classes, P), lse + N, grad + N, rows, N)


@triton.jit
def row_grad_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    offsets: tl.tensor,
    lse: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    N: tl.tensor,
    P: tl.tensor,
    D: tl.tensor,
    span: tl.tensor,
    SIDE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Write what each span of the classes adds to the gradient of ``x``."""
    rows = block(tl.program_id(0), SIDE)
    part = tl.program_id(1)
    x_block = load_rows(x, rows, N, D, PADDED)
    total = tl.zeros([SIDE, PADDED], tl.float32)
    for tile in range(part * span, tl.minimum(part * span + span, tl.cdiv(P, SIDE))):
        classes = block(tile, SIDE)
        scores, weights = score_tile(x_block, weight, bias, classes, P, D, PADDED)
        total += product(_grad_scores(scores, offsets, lse, grad, rows, classes, N, P), weights)
    store_rows(out + part.to(tl.int64) * N * D, total, rows, N, D, PADDED)


@triton.jit
def class_grad_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    offsets: tl.tensor,
    lse: tl.tensor,
    grad: tl.tensor,
    grad_weight: tl.tensor,
    grad_bias: tl.tensor,
    N: tl.tensor,
    P: tl.tensor,
    D: tl.tensor,
    SIDE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Write the gradients of one block of classes' weights and biases."""
    classes = block(tl.program_id(0), SIDE)
    total = tl.zeros([SIDE, PADDED], tl.float32)
    bias_total = tl.zeros([SIDE], tl.float32)
    for number in range(tl.cdiv(N, SIDE)):
        rows = block(number, SIDE)
        x_block = load_rows(x, rows, N, D, PADDED)
        scores, _ = score_tile(x_block, weight, bias, classes, P, D, PADDED)
        grads = _grad_scores(scores, offsets, lse, grad, rows, classes, N, P)
        total += product(tl.trans(grads), x_block)
        bias_total += tl.sum(grads, 0)
    store_rows(grad_weight, total, classes, P, D, PADDED)
    tl.store(grad_bias + classes, bias_total, classes < P)
