"""The memory layout that all CPU kernels share, and the scores of one tile.

A tile holds ``WIDE`` classes, one a lane: D vectors of weights, then one of biases. The kernels score
``ROWS`` rows of ``x`` against it at once, in registers.
"""

from typing import Any

import numpy as np
from numba import njit
from torch import Tensor

from lotnext_pyg.jit import in_parallel, kernel, share, thread_count
from lotnext_pyg.ops.cpu.simd import WIDE, fma, load, splat

ROWS = 4
_SLAB_FLOATS = 1 << 15
_PACKED_FLOATS = 1 << 19  # fewer are not worth waking a thread


def pad_rows(values: Tensor) -> np.ndarray:
    """Append rows of zeros up to a multiple of ``ROWS``."""
    padded = values.new_zeros(len(values) + -len(values) % ROWS, *values.shape[1:])
    padded[: len(values)] = values
    return padded.numpy()


def pack(weight: Tensor, bias: Tensor) -> np.ndarray:
    """``[tiles, D + 1, WIDE]``. Spare lanes score ``-inf``."""
    # torch aligns to cache lines and numpy does not; a vector that straddles two lines loads at half speed.
    tiles = weight.new_empty(-(-len(weight) // WIDE), weight.size(1) + 1, WIDE).numpy()
    workers = min(thread_count(), 1 + tiles.size // _PACKED_FLOATS)
    in_parallel(
        _pack, workers, weight.detach().contiguous().numpy(), bias.detach().contiguous().numpy(), tiles
    )
    return tiles


@kernel()
def _pack(weight: np.ndarray, bias: np.ndarray, tiles: np.ndarray, worker: int, workers: int) -> None:
    classes, width = weight.shape
    first, last = share(len(tiles), worker, workers)
    for tile in range(first, last):
        for position in range(WIDE):
            j = tile * WIDE + position
            for d in range(width):
                tiles[tile, d, position] = weight[j, d] if j < classes else 0.0
            tiles[tile, width, position] = bias[j] if j < classes else -np.inf


@njit(inline="always")
def slab_size(tiles: np.ndarray) -> int:
    """How many tiles to run all rows against before moving on, so that they stay in the L2 cache."""
    return max(4, _SLAB_FLOATS // (tiles.shape[1] * WIDE))


@njit(inline="always")
def score_tile(x: np.ndarray, row: int, tiles: np.ndarray, tile: int) -> tuple[Any, Any, Any, Any]:
    """The scores of rows ``row`` to ``row + 3``, a vector each."""
    width = x.shape[1]
    start = tile * (width + 1) * WIDE
    s0 = s1 = s2 = s3 = load(tiles, start + width * WIDE)
    first = np.uintp(row)  # unsigned, or Numba checks each index for wrap-around
    second = np.uintp(row + 1)
    third = np.uintp(row + 2)
    fourth = np.uintp(row + 3)
    for d in range(width):
        weights = load(tiles, start + d * WIDE)
        s0 = fma(splat(x[first, d]), weights, s0)
        s1 = fma(splat(x[second, d]), weights, s1)
        s2 = fma(splat(x[third, d]), weights, s2)
        s3 = fma(splat(x[fourth, d]), weights, s3)
    return s0, s1, s2, s3
