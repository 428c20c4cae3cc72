"""Rank and top-k: the tile loop with a comparison."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from lotnext_pyg.jit import in_parallel, kernel, share, thread_count
from lotnext_pyg.ops.cpu import simd
from lotnext_pyg.ops.cpu.simd import WIDE
from lotnext_pyg.ops.cpu.tiles import ROWS, pack, pad_rows, score_tile, slab_size


def rank(x: Tensor, weight: Tensor, bias: Tensor, target: Tensor) -> Tensor:
    """``linear_rank`` in this back end: ``[N]`` float64."""
    rows = pad_rows(x)
    own = np.empty(len(rows), np.float32)
    counts = np.zeros(len(rows), np.int64)
    in_parallel(_rank, thread_count(), rows, pack(weight, bias), pad_rows(target), own, counts)
    return torch.from_numpy((counts[: len(x)] + 1) / 2)


def topk(x: Tensor, weight: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``linear_topk`` in this back end: ``[N, k]`` scores, and their classes."""
    rows = pad_rows(x)
    values = np.full((len(rows), k), -np.inf, np.float32)
    classes = np.zeros((len(rows), k), np.int64)
    in_parallel(_topk, thread_count(), rows, pack(weight, bias), values, classes)
    best, order = torch.from_numpy(values[: len(x)]).sort(dim=1, descending=True, stable=True)
    return best, torch.from_numpy(classes[: len(x)]).gather(1, order)


@njit(inline="always")
def _ahead(scores: Any, own: float) -> int:
    return simd.count_above(scores, own) + simd.count_at_least(scores, own)


@kernel()
def _rank(
    x: np.ndarray,
    tiles: np.ndarray,
    target: np.ndarray,
    own: np.ndarray,
    counts: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    first, last = share(len(x) // ROWS, worker, workers)
    for row in range(first * ROWS, last * ROWS):
        # Any other arithmetic could round differently, and the target would outrank itself.
        scores = score_tile(x, row - row % ROWS, tiles, target[row] // WIDE)
        own[row] = simd.lane(scores[row % ROWS], target[row] % WIDE)
    for slab in range(0, len(tiles), slab_size(tiles)):
        for row in range(first * ROWS, last * ROWS, ROWS):
            c0 = c1 = c2 = c3 = 0
            for tile in range(slab, min(slab + slab_size(tiles), len(tiles))):
                s0, s1, s2, s3 = score_tile(x, row, tiles, tile)
                c0 = c0 + _ahead(s0, own[row])
                c1 = c1 + _ahead(s1, own[row + 1])
                c2 = c2 + _ahead(s2, own[row + 2])
                c3 = c3 + _ahead(s3, own[row + 3])
            for r, count in enumerate((c0, c1, c2, c3)):
                counts[row + r] += count


@kernel()
def _replace_worst(values: np.ndarray, classes: np.ndarray, value: float, label: int) -> None:
    """Put a score in place of the root of a min-heap."""
    at = 0
    while 2 * at + 1 < len(values):
        child = 2 * at + 1
        if child + 1 < len(values) and values[child + 1] < values[child]:
            child += 1
        if values[child] >= value:
            break
        values[at] = values[child]
        classes[at] = classes[child]
        at = child
    values[at] = value
    classes[at] = label


@kernel()
def _topk(
    x: np.ndarray, tiles: np.ndarray, values: np.ndarray, classes: np.ndarray, worker: int, workers: int
) -> None:
    first, last = share(len(x) // ROWS, worker, workers)
    spilled = np.empty(WIDE, np.float32)
    for slab in range(0, len(tiles), slab_size(tiles)):
        for group in range(first * ROWS, last * ROWS, ROWS):
            for tile in range(slab, min(slab + slab_size(tiles), len(tiles))):
                scores = score_tile(x, group, tiles, tile)
                for r in range(ROWS):
                    row = group + r
                    if simd.count_above(scores[r], values[row, 0]):
                        simd.store(spilled, 0, scores[r])
                        for at in range(WIDE):
                            if spilled[at] > values[row, 0]:
                                _replace_worst(values[row], classes[row], spilled[at], tile * WIDE + at)
