"""The back end for any device and dtype: plain torch, a tile of rows at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

# A CPU tile should stay in cache; a GPU tile should be worth its kernel launches.
_CPU_TILE_SCORES = 1 << 21
_GPU_TILE_SCORES = 1 << 26


def _tiles(x: Tensor, weight: Tensor, bias: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield each tile's rows and scores. The scores' memory is reused for the next tile."""
    budget = _CPU_TILE_SCORES if x.device.type == "cpu" else _GPU_TILE_SCORES
    height = max(1, min(x.size(0), budget // weight.size(0)))
    buffer = x.new_empty(height, weight.size(0))
    columns = weight.T.contiguous() if height < x.size(0) else weight.T
    for start in range(0, x.size(0), height):
        rows = slice(start, start + height)
        yield rows, torch.addmm(bias, x[rows], columns, out=buffer[: x[rows].size(0)])


def logsumexp(x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
    """``linear_logsumexp`` in this back end: ``[N, K]``."""
    lse = x.new_empty(x.size(0), offsets.size(0))
    for rows, scores in _tiles(x, weight, bias):
        for k, offset in enumerate(offsets):
            shifted = scores + offset
            peak = shifted.amax(1, keepdim=True).nan_to_num_(neginf=0.0)
            lse[rows, k] = shifted.sub_(peak).exp_().sum(1).log_() + peak[:, 0]
    return lse


def logsumexp_backward(
    x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor, lse: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of ``x``, ``weight`` and ``bias``, given ``[N, K]`` results and their gradients."""
    grad_x = x.new_empty(x.shape)
    grad_columns = x.new_zeros(weight.T.shape)
    grad_bias = x.new_zeros(len(bias))
    for rows, scores in _tiles(x, weight, bias):
        grad_scores = torch.zeros_like(scores)
        for k, offset in enumerate(offsets):
            grad_scores.addcmul_((scores + offset).sub_(lse[rows, k, None]).exp_(), grad[rows, k, None])
        grad_x[rows] = grad_scores @ weight
        grad_columns.addmm_(x[rows].T, grad_scores)
        grad_bias += grad_scores.sum(0)
    return grad_x, grad_columns.T.contiguous(), grad_bias


def dense_rank(scores: Tensor, target: Tensor) -> Tensor:
    """The mean rank of ``target`` in each row of finite ``scores``."""
    own = scores.gather(1, target[:, None])
    return ((scores > own).sum(1) + (scores >= own).sum(1) + 1).double() / 2


def rank(x: Tensor, weight: Tensor, bias: Tensor, target: Tensor) -> Tensor:
    """``linear_rank`` in this back end: ``[N]`` float64."""
    return torch.cat([dense_rank(scores, target[rows]) for rows, scores in _tiles(x, weight, bias)])


def topk(x: Tensor, weight: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``linear_topk`` in this back end: ``[N, k]`` scores, and their classes."""
    values, classes = zip(*(scores.topk(k) for _, scores in _tiles(x, weight, bias)), strict=True)
    return torch.cat(values), torch.cat(classes)
