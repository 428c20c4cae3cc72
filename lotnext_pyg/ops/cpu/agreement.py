"""The work behind ``nn.agreement``, with no tensor of a row for each edge."""

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.jit import in_parallel, kernel, share, thread_count
from lotnext_pyg.ops.cpu import simd

_THREADED_VALUES = 1 << 20
_AHEAD = 6  # pairs whose rows are fetched early
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # a multiplier that spreads keys evenly
_LINE = 16  # floats in a cache line


def pair_cosines(tables: tuple[Tensor, ...], first: Tensor, second: Tensor, floor: float) -> Tensor:
    """As ``nn.agreement.pair_cosines``. The indices must have been checked."""
    out = tables[0].new_empty(4, first.size(1))
    arrays = (values.contiguous().numpy() for values in (*tables, first, second, out))
    workers = thread_count() if first.size(1) * tables[0].size(1) >= _THREADED_VALUES else 1
    in_parallel(_cosines, workers, *arrays, np.float32(floor))
    return out


def repeated(keys: Tensor) -> Tensor:
    """Which of these integers have occurred before."""
    bits = (2 * len(keys)).bit_length()
    table = np.zeros(1 << bits, np.uint32)
    return torch.from_numpy(_repeated(keys.numpy(), table, 64 - bits))


@kernel()
def _repeated(keys: np.ndarray, table: np.ndarray, shift: int) -> np.ndarray:
    """``table`` is a hash table of positions, counted from 1."""
    is_repeated = np.zeros(len(keys), np.bool_)
    for position in range(len(keys)):
        slot = np.int64(np.uint64(keys[position]) * _GOLDEN_RATIO >> np.uint64(shift))
        while table[slot] and keys[np.int64(table[slot]) - 1] != keys[position]:
            slot = (slot + 1) & (len(table) - 1)
        is_repeated[position] = table[slot] > 0
        table[slot] = position + 1
    return is_repeated


@kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _cosines(
    source_x: np.ndarray,
    target_x: np.ndarray,
    of_targets: np.ndarray,
    of_sources: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
    floor: float,
    worker: int,
    workers: int,
) -> None:
    source_width = source_x.shape[1]
    target_width = target_x.shape[1]
    start, stop = share(out.shape[1], worker, workers)
    for pair in range(np.uintp(start), np.uintp(stop)):
        coming = min(np.int64(pair) + _AHEAD, stop - 1)
        for at in range(0, min(source_width, 128), _LINE):
            simd.prefetch(source_x, first[0, coming] * source_width + at)
            simd.prefetch(of_sources, second[1, coming] * source_width + at)
        for at in range(0, min(target_width, 128), _LINE):
            simd.prefetch(of_targets, first[0, coming] * target_width + at)
            simd.prefetch(target_x, second[1, coming] * target_width + at)

        i = np.uintp(first[0, pair])
        old_j = np.uintp(first[1, pair])
        old_i = np.uintp(second[0, pair])
        j = np.uintp(second[1, pair])
        at_source = source_norm = at_target = target_norm = ends = around = np.float32(0)
        if source_width == target_width:
            for channel in range(source_width):
                u = of_sources[j, channel] - source_x[old_i, channel]
                v = of_targets[i, channel] - target_x[old_j, channel]
                at_source += u * source_x[i, channel]
                at_target += v * target_x[j, channel]
                source_norm += u * u
                target_norm += v * v
                ends += source_x[i, channel] * target_x[j, channel]
                around += u * v
        else:
            for channel in range(source_width):
                u = of_sources[j, channel] - source_x[old_i, channel]
                at_source += u * source_x[i, channel]
                source_norm += u * u
            for channel in range(target_width):
                v = of_targets[i, channel] - target_x[old_j, channel]
                at_target += v * target_x[j, channel]
                target_norm += v * v
        source_scale = np.float32(1) / np.sqrt(source_norm + floor)
        target_scale = np.float32(1) / np.sqrt(target_norm + floor)
        out[0, pair] = at_source * source_scale
        out[1, pair] = at_target * target_scale
        out[2, pair] = ends
        out[3, pair] = around * source_scale * target_scale
