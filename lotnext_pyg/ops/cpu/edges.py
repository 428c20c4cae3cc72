"""Per-edge work on large graphs, with no tensor of a row for each edge.

``mlp`` checks its indices. The others run after it, on the same edges, and do not.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from lotnext_pyg.jit import kernel, torch_threads
from lotnext_pyg.ops.cpu import simd
from lotnext_pyg.ops.cpu.simd import NARROW
from lotnext_pyg.ops.cpu.tiles import share


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _whole_vectors(*tensors: Tensor) -> list[Tensor]:
    return [F.pad(one, (0, -one.size(-1) % NARROW)) if one.size(-1) % NARROW else one for one in tensors]


def mlp(left: Tensor, right: Tensor, weight: Tensor, source: Tensor, target: Tensor, slope: float) -> Tensor:
    """``LeakyReLU(left[source] + right[target]) . weight``."""
    logits = left.new_empty(len(source))
    with torch_threads() as workers:
        if _mlp(*_arrays(*_whole_vectors(left, right, weight), source, target, logits), slope, workers):
            raise IndexError("'edge_index' has an index out of range")
    return logits


def mlp_backward(
    left: Tensor, right: Tensor, source: Tensor, target: Tensor, slope: float, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Each node's sum of ``grad`` times the activation's derivative, as a source and as a target."""
    padded = _whole_vectors(left, right)
    sums = [side.new_zeros(side.shape) for side in padded]
    _mlp_backward(*_arrays(*padded, source, target, grad, *sums), slope)
    return sums[0][:, : left.size(1)], sums[1][:, : left.size(1)]


def sum_backward(
    x: Tensor, weight: Tensor, source: Tensor, target: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of ``out[target] += weight * x[source]`` in ``x`` and ``weight``."""
    grad_x, grad_weight = x.new_zeros(x.shape), weight.new_empty(len(weight))
    _sum_backward(*_arrays(x, weight, source, target, grad, grad_x, grad_weight))
    return grad_x, grad_weight


def best_edges(logit: Tensor, node: Tensor, neighbor: Tensor, num_nodes: int) -> Tensor:
    marks = torch.empty(len(node), dtype=torch.bool)
    with torch_threads() as workers:
        _best_edges(*_arrays(logit, node, neighbor, marks), num_nodes, min(workers, 4))
    return marks


@kernel(parallel=True)
def _mlp(
    left: np.ndarray,
    right: np.ndarray,
    weight: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    logits: np.ndarray,
    slope: float,
    workers: int,
) -> int:
    width, strays = len(weight), 0
    for worker in prange(workers):
        first, last = share(len(source), worker, workers)
        for edge in range(np.uintp(first), np.uintp(last)):
            if not (0 <= source[edge] < len(left) and 0 <= target[edge] < len(right)):
                strays += 1
                continue
            total = simd.splat_narrow(0.0)
            for at in range(0, width, NARROW):
                z = simd.add(
                    simd.load_narrow(left, source[edge] * width + at),
                    simd.load_narrow(right, target[edge] * width + at),
                )
                z = simd.where_positive(z, z, simd.multiply(z, simd.splat_narrow(slope)))
                total = simd.fma(z, simd.load_narrow(weight, at), total)
            logits[edge] = simd.lane_sum(total)
    return strays


@kernel()
def _mlp_backward(
    left: np.ndarray,
    right: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    grad: np.ndarray,
    left_sums: np.ndarray,
    right_sums: np.ndarray,
    slope: float,
) -> None:
    width = left.shape[1]
    for edge in range(len(source)):
        rising, falling = simd.splat_narrow(grad[edge]), simd.splat_narrow(grad[edge] * slope)
        for at in range(0, width, NARROW):
            i, j = source[edge] * width + at, target[edge] * width + at
            term = simd.where_positive(
                simd.add(simd.load_narrow(left, i), simd.load_narrow(right, j)), rising, falling
            )
            simd.store(left_sums, i, simd.add(simd.load_narrow(left_sums, i), term))
            simd.store(right_sums, j, simd.add(simd.load_narrow(right_sums, j), term))


@kernel(fastmath={"reassoc", "contract"})
def _sum_backward(
    x: np.ndarray,
    weight: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    grad: np.ndarray,
    grad_x: np.ndarray,
    grad_weight: np.ndarray,
) -> None:
    for edge in range(len(source)):
        i, j, scale, dot = np.uintp(source[edge]), np.uintp(target[edge]), weight[edge], np.float32(0)
        for channel in range(x.shape[1]):
            dot += x[i, channel] * grad[j, channel]
            grad_x[i, channel] += scale * grad[j, channel]
        grad_weight[edge] = dot


@kernel(parallel=True)
def _best_edges(
    logit: np.ndarray, node: np.ndarray, neighbor: np.ndarray, marks: np.ndarray, num_nodes: int, workers: int
) -> None:
    best, winner = np.full((workers, num_nodes), -np.inf, np.float32), np.full((workers, num_nodes), -1)
    for worker in prange(workers):
        first, last = share(len(node), worker, workers)
        for edge in range(np.uintp(first), np.uintp(last)):
            i, value = np.uintp(node[edge]), logit[edge]
            if value > best[worker, i] or (value == best[worker, i] and neighbor[edge] < winner[worker, i]):
                best[worker, i], winner[worker, i] = value, neighbor[edge]
    for worker in range(1, workers):
        for n in range(num_nodes):
            if (-best[worker, n], winner[worker, n]) < (-best[0, n], winner[0, n]):
                best[0, n], winner[0, n] = best[worker, n], winner[worker, n]
    for edge in prange(len(node)):
        marks[edge] = neighbor[edge] == winner[0, np.uintp(node[edge])]
