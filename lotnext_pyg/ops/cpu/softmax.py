"""Log normalisers and their gradients, two softmaxes for each exponential.

exp(l + b) = exp(l + a) * exp(b - a), so the second softmax costs one multiplication by a *ratio*.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from lotnext_pyg.jit import in_parallel, kernel, share, thread_count
from lotnext_pyg.ops.cpu import simd
from lotnext_pyg.ops.cpu.simd import NARROW, WIDE
from lotnext_pyg.ops.cpu.tiles import ROWS, pack, pad_rows, score_tile, slab_size

# Terms under exp(EXP_FLOOR) are dropped. Past this gap between offsets, the second softmax could miss them.
_SHARED_GAP = 15.0
_LOWEST = float(np.finfo(np.float32).min)


def _pairs(offsets: Tensor) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield a slice of one or two offset rows that can share exponentials, and their ratio."""
    start = 0
    while start < len(offsets):
        gap = offsets[min(start + 1, len(offsets) - 1)] - offsets[start]
        shared = start + 1 < len(offsets) and bool(gap.abs().max() <= _SHARED_GAP)
        ratio = offsets.new_ones(len(gap) + -len(gap) % WIDE)
        if shared:
            ratio[: len(gap)] = gap.exp()
        yield start, start + 1 + shared, ratio.numpy()
        start += 1 + shared


def logsumexp(x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor) -> Tensor:
    """``linear_logsumexp`` in this back end: ``[N, K]``."""
    rows = pad_rows(x.detach())
    lse = x.new_empty(len(x), len(offsets))
    workers = thread_count()
    for start, stop, ratio in _pairs(offsets):
        peak = np.full(len(rows), _LOWEST, np.float32)
        sums = np.zeros((len(rows), 2))
        in_parallel(_forward, workers, rows, pack(weight, bias + offsets[start]), ratio, peak, sums)
        pair = torch.from_numpy(sums).log() + torch.from_numpy(peak)[:, None]
        lse[:, start:stop] = pair[: len(x), : stop - start]
    return lse


def logsumexp_backward(
    x: Tensor, weight: Tensor, bias: Tensor, offsets: Tensor, lse: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of ``x``, ``weight`` and ``bias``, given ``[N, K]`` results and their gradients."""
    rows = pad_rows(x.detach())
    classes, width = weight.shape
    grad_tiles = x.new_zeros(-(-classes // WIDE), width + 1, WIDE)
    workers = thread_count()
    grad_rows = x.new_zeros(workers, *rows.shape)
    for start, stop, ratio in _pairs(offsets):
        # Both softmaxes are written as multiples of the first. Padded rows get an exponential of 0.
        shift = np.full(len(rows), np.inf, np.float32)
        shift[: len(x)] = lse[:, start].detach().numpy()
        scale = x.new_zeros(len(x), 2)
        scale[:, : stop - start] = grad[:, start:stop] * (lse[:, start, None] - lse[:, start:stop]).exp()
        tiles = pack(weight, bias + offsets[start])
        in_parallel(
            _backward,
            workers,
            rows,
            tiles,
            ratio,
            shift,
            pad_rows(scale),
            grad_rows.numpy(),
            grad_tiles.numpy(),
        )
    by_class = grad_tiles.transpose(1, 2)
    grad_weight = by_class[..., :width].reshape(-1, width)
    grad_bias = by_class[..., width].flatten()
    return grad_rows.sum(0)[: len(x)], grad_weight[:classes].contiguous(), grad_bias[:classes].clone()


@njit(inline="always")
def _accumulate(scores: Any, ratio: Any, peak: float, sums: np.ndarray, at: int) -> None:
    terms = simd.exp_minus(scores, peak)
    simd.store(sums, at, simd.fold(terms, simd.splat(1.0), simd.load_narrow(sums, at)))
    simd.store(sums, at + NARROW, simd.fold(terms, ratio, simd.load_narrow(sums, at + NARROW)))


@kernel()
def _forward_slab(
    x: np.ndarray,
    row: int,
    tiles: np.ndarray,
    span: tuple[int, int],
    ratios: np.ndarray,
    peak: np.ndarray,
    sums: np.ndarray,
    partial: np.ndarray,
) -> None:
    partial[:] = 0
    for tile in range(*span):
        scores = score_tile(x, row, tiles, tile)
        ratio = simd.load(ratios, tile * WIDE)
        for r in range(ROWS):
            if simd.count_above(scores[r], peak[row + r]):
                highest = simd.lane_max(scores[r])
                fade = np.exp(np.float64(peak[row + r]) - highest)
                peak[row + r] = highest
                for k in range(2):
                    sums[row + r, k] *= fade
                    for position in range(NARROW):
                        partial[r, k, position] *= fade
        _accumulate(scores[0], ratio, peak[row], partial, 0)
        _accumulate(scores[1], ratio, peak[row + 1], partial, 2 * NARROW)
        _accumulate(scores[2], ratio, peak[row + 2], partial, 4 * NARROW)
        _accumulate(scores[3], ratio, peak[row + 3], partial, 6 * NARROW)
    for r in range(ROWS):
        for k in range(2):
            sums[row + r, k] += simd.lane_sum(simd.load_narrow(partial, (2 * r + k) * NARROW))


@kernel()
def _forward(
    x: np.ndarray,
    tiles: np.ndarray,
    ratios: np.ndarray,
    peak: np.ndarray,
    sums: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Each worker owns some rows: their running maximum, and both sums of exp(score - maximum)."""
    first, last = share(len(x) // ROWS, worker, workers)
    partial = np.empty((ROWS, 2, NARROW), np.float32)
    for slab in range(0, len(tiles), slab_size(tiles)):
        span = slab, min(slab + slab_size(tiles), len(tiles))
        for group in range(first, last):
            _forward_slab(x, group * ROWS, tiles, span, ratios, peak, sums, partial)


@njit(inline="always")
def _grad_scores(scores: Any, ratio: Any, shift: np.ndarray, scale: np.ndarray, row: int) -> Any:
    factor = simd.fma(simd.splat(scale[row, 1]), ratio, simd.splat(scale[row, 0]))
    return simd.multiply(simd.exp_minus(scores, shift[row]), factor)


@njit(inline="always")
def _fold_into(partial: np.ndarray, at: int, a: Any, b: Any) -> None:
    simd.store(partial, at, simd.fold(a, b, simd.load_narrow(partial, at)))


@kernel()
def _backward_slab(
    x: np.ndarray,
    row: int,
    tiles: np.ndarray,
    span: tuple[int, int],
    ratios: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
    grad_x: np.ndarray,
    grad_tiles: np.ndarray,
    partial: np.ndarray,
) -> None:
    """The scores' gradient never leaves the registers: it feeds both products as soon as it is known."""
    width = x.shape[1]
    partial[:] = 0
    r0 = np.uintp(row)
    r1 = np.uintp(row + 1)
    r2 = np.uintp(row + 2)
    r3 = np.uintp(row + 3)
    for tile in range(*span):
        s0, s1, s2, s3 = score_tile(x, row, tiles, tile)
        ratio = simd.load(ratios, tile * WIDE)
        g0 = _grad_scores(s0, ratio, shift, scale, r0)
        g1 = _grad_scores(s1, ratio, shift, scale, r1)
        g2 = _grad_scores(s2, ratio, shift, scale, r2)
        g3 = _grad_scores(s3, ratio, shift, scale, r3)
        start = tile * (width + 1) * WIDE
        for d in range(width):
            at = start + d * WIDE
            total = simd.fma(simd.splat(x[r0, d]), g0, simd.load(grad_tiles, at))
            total = simd.fma(simd.splat(x[r1, d]), g1, total)
            total = simd.fma(simd.splat(x[r2, d]), g2, total)
            simd.store(grad_tiles, at, simd.fma(simd.splat(x[r3, d]), g3, total))
            weights = simd.load(tiles, at)
            _fold_into(partial, (d * ROWS) * NARROW, g0, weights)
            _fold_into(partial, (d * ROWS + 1) * NARROW, g1, weights)
            _fold_into(partial, (d * ROWS + 2) * NARROW, g2, weights)
            _fold_into(partial, (d * ROWS + 3) * NARROW, g3, weights)
        at = start + width * WIDE
        total = simd.add(simd.add(g0, g1), simd.add(g2, g3))
        simd.store(grad_tiles, at, simd.add(simd.load(grad_tiles, at), total))
    for d in range(width):
        for r in range(ROWS):
            grad_x[row + r, d] += simd.lane_sum(simd.load_narrow(partial, (d * ROWS + r) * NARROW))


@kernel()
def _backward(
    x: np.ndarray,
    tiles: np.ndarray,
    ratios: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
    grad_x: np.ndarray,
    grad_tiles: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Each worker owns some tiles and its own copy of ``grad_x``, so none needs a lock."""
    first, last = share(len(tiles), worker, workers)
    floats = x.shape[1] * ROWS * NARROW
    spare = np.empty(floats + NARROW, np.float32)
    aligned = -np.int64(spare.ctypes.data // 4) % NARROW
    partial = spare[aligned : aligned + floats]
    for slab in range(first, last, slab_size(tiles)):
        span = slab, min(slab + slab_size(tiles), last)
        for row in range(0, len(x), ROWS):
            _backward_slab(x, row, tiles, span, ratios, shift, scale, grad_x[worker], grad_tiles, partial)
