"""Rank and top-k: the tile loop with a comparison, or a maximum."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lotnext_pyg.ops import portable
from lotnext_pyg.ops.cuda.tiles import Tiling, block, load_rows, score_tile

_VALUES_AT_ONCE = 1 << 26


def rank(x: Tensor, weight: Tensor, bias: Tensor, target: Tensor) -> Tensor:
    """``linear_rank`` in this back end: ``[N]`` float64."""
    tiling = Tiling.of(x, weight)
    counts = target.new_empty(tiling.parts, len(x), dtype=torch.int32)
    operands = (operand.contiguous() for operand in (x, weight, bias, target))
    with torch.cuda.device_of(x):
        rank_kernel[tiling.blocks, tiling.parts](
            *operands, counts, *tiling.sizes, tiling.span, **tiling.constants
        )
    return counts.sum(0).double() / 2 + 1


def topk(x: Tensor, weight: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best classes lie in the k tiles with the highest peaks, so only those are scored again."""
    whole = Tiling.of(x, weight)
    if 2 * k > whole.tiles:
        return portable.topk(x, weight, bias, k)
    side = whole.constants["SIDE"]
    weight = weight.contiguous()
    bias = bias.contiguous()
    best = []
    for rows in x.contiguous().split(max(1, _VALUES_AT_ONCE // max(whole.tiles, k * side * x.size(1)))):
        tiling = Tiling.of(rows, weight)
        peaks = x.new_empty(len(rows), whole.tiles)
        with torch.cuda.device_of(x):
            peak_kernel[tiling.blocks, tiling.parts](
                rows, weight, bias, peaks, *tiling.sizes, tiling.span, **tiling.constants
            )
        classes = (side * peaks.topk(k).indices[..., None] + torch.arange(side, device=x.device)).flatten(1)
        real = classes.clamp(max=len(weight) - 1)
        scores = (weight[real] * rows[:, None]).sum(2) + bias[real]
        values, order = scores.masked_fill_(classes != real, -torch.inf).topk(k)
        best.append((values, classes.gather(1, order)))
    values, classes = map(torch.cat, zip(*best, strict=True))
    return values, classes


@triton.jit
def rank_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    target: tl.tensor,
    out: tl.tensor,
    N: tl.tensor,
    P: tl.tensor,
    D: tl.tensor,
    span: tl.tensor,
    SIDE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Each other class counts 2 if it is above the target, and 1 if level with it."""
    rows = block(tl.program_id(0), SIDE)
    part = tl.program_id(1)
    x_block = load_rows(x, rows, N, D, PADDED)
    targets = tl.load(target + rows, rows < N, 0)
    # The target's score is the diagonal of a tile, so that it rounds as its equals do.
    among_targets, _ = score_tile(x_block, weight, bias, targets, P, D, PADDED)
    own = tl.sum(tl.where(rows[:, None] == rows[None, :], among_targets, 0.0), 1)[:, None]
    count = tl.zeros([SIDE], tl.int32)
    for tile in range(part * span, tl.minimum(part * span + span, tl.cdiv(P, SIDE))):
        classes = block(tile, SIDE)
        scores, _ = score_tile(x_block, weight, bias, classes, P, D, PADDED)
        ahead = (scores > own).to(tl.int32) + (scores >= own).to(tl.int32)
        count += tl.sum(tl.where(classes[None, :] == targets[:, None], 0, ahead), 1)
    tl.store(out + part * N + rows, count, rows < N)


@triton.jit
def peak_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    N: tl.tensor,
    P: tl.tensor,
    D: tl.tensor,
    span: tl.tensor,
    SIDE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Write each row's highest logit in each tile of the classes."""
    rows = block(tl.program_id(0), SIDE)
    part = tl.program_id(1)
    tiles = tl.cdiv(P, SIDE)
    x_block = load_rows(x, rows, N, D, PADDED)
    for tile in range(part * span, tl.minimum(part * span + span, tiles)):
        scores, _ = score_tile(x_block, weight, bias, block(tile, SIDE), P, D, PADDED)
        tl.store(out + rows * tiles + tile, tl.max(scores, 1), rows < N)
