"""Per-edge work on large graphs, with no tensor of a row for each edge.

Each kernel checks the indices that it follows. No result depends on the number of threads.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.jit import in_parallel, inner, kernel, share, thread_count
from lotnext_pyg.ops.cpu import simd
from lotnext_pyg.ops.cpu.simd import NARROW

_VALUES_A_THREAD = 1 << 22  # fewer are not worth waking a thread
_BLOCK = 4096  # edges that a worker sifts at a time
_AHEAD = 8  # edges between asking for a row and using it
_LINE = 16  # floats in a cache line
_OUT_OF_RANGE = "'edge_index' has an index out of range"
_FAST = {"reassoc", "contract"}


def _workers(edges: int, width: int) -> int:
    return min(thread_count(), 1 + edges * width // _VALUES_A_THREAD)


def _check_lengths(*per_edge: Tensor) -> None:
    if any(values.shape != (per_edge[0].numel(),) for values in per_edge):
        raise ValueError(f"Expected one value an edge, got shapes {[list(one.shape) for one in per_edge]}")


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]


def _whole_vectors(*tensors: Tensor) -> list[Tensor]:
    return [F.pad(one, (0, -one.size(-1) % NARROW)) if one.size(-1) % NARROW else one for one in tensors]


def mlp(left: Tensor, right: Tensor, weight: Tensor, source: Tensor, target: Tensor, slope: float) -> Tensor:
    """``LeakyReLU(left[source] + right[target]) . weight``."""
    _check_lengths(source, target)
    logits = left.new_empty(source.size(0))
    arrays = _arrays(*_whole_vectors(left, right, weight), source, target, logits)
    in_parallel(_mlp, _workers(source.size(0), weight.size(0)), *arrays, slope)
    return logits


def mlp_backward(
    left: Tensor, right: Tensor, source: Tensor, target: Tensor, slope: float, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Each node's sum of ``grad`` times the activation's derivative, as a source and as a target."""
    padded = _whole_vectors(left, right)
    sums = [side.new_zeros(side.shape) for side in padded]
    _mlp_backward(*_arrays(*padded, source, target, grad, *sums), slope)
    return sums[0][:, : left.size(1)], sums[1][:, : left.size(1)]


def gather_sum(x: Tensor, weight: Tensor, source: Tensor, target: Tensor, num_targets: int) -> Tensor:
    """``out[target] += weight * x[source]``, for edges in any order."""
    _check_lengths(weight, source, target)
    out = x.new_empty(num_targets, x.size(1))
    in_parallel(_sum, _workers(source.size(0), x.size(1)), *_arrays(x, weight, source, target, out))
    return out


def sum_backward(
    x: Tensor, weight: Tensor, source: Tensor, target: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of ``gather_sum`` in ``x`` and ``weight``."""
    grad_x = x.new_empty(x.shape)
    grad_weight = weight.new_empty(weight.shape)
    arrays = _arrays(x, weight, source, target, grad, grad_x, grad_weight)
    in_parallel(_sum_backward, _workers(source.size(0), x.size(1)), *arrays)
    return grad_x, grad_weight


def keep_mask(
    passed: Tensor, logit: Tensor, index: Tensor, size: tuple[int, int], sides: tuple[bool, bool]
) -> Tensor:
    """``passed``, and the best edges of the sources and of the targets, where ``sides`` says so."""
    source, target = index.contiguous().numpy()
    _check_lengths(passed, logit, index[0])
    keep = torch.empty_like(passed, memory_format=torch.contiguous_format)
    _keep_mask(*_arrays(passed, logit, keep), source, target, size, sides)
    return keep


@inner
def _outside(node: int, count: int) -> bool:
    return np.uint64(node) >= np.uint64(count)  # type: ignore[return-value]


@inner
def _prefetch_row(rows: np.ndarray, row: int) -> None:
    for at in range(0, rows.shape[1], _LINE):
        simd.prefetch(rows, row * rows.shape[1] + at)


@kernel()
def _mlp(
    left: np.ndarray,
    right: np.ndarray,
    weight: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    logits: np.ndarray,
    slope: float,
    worker: int,
    workers: int,
) -> None:
    width = len(weight)
    first, last = share(len(source), worker, workers)
    for edge in range(first, last):
        if _outside(source[edge], len(left)) or _outside(target[edge], len(right)):
            raise IndexError(_OUT_OF_RANGE)
        coming = min(edge + _AHEAD, last - 1)
        _prefetch_row(left, source[coming])
        _prefetch_row(right, target[coming])
        total = simd.splat_narrow(0.0)
        for at in range(0, width, NARROW):
            z = simd.add(
                simd.load_narrow(left, source[edge] * width + at),
                simd.load_narrow(right, target[edge] * width + at),
            )
            z = simd.where_positive(z, z, simd.multiply(z, simd.splat_narrow(slope)))
            total = simd.fma(z, simd.load_narrow(weight, at), total)
        logits[edge] = simd.lane_sum(total)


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
        if _outside(source[edge], len(left)) or _outside(target[edge], len(right)):
            raise IndexError(_OUT_OF_RANGE)
        coming = min(edge + _AHEAD, len(source) - 1)
        _prefetch_row(left, source[coming])
        _prefetch_row(left_sums, source[coming])
        _prefetch_row(right, target[coming])
        _prefetch_row(right_sums, target[coming])
        rising = simd.splat_narrow(grad[edge])
        falling = simd.splat_narrow(grad[edge] * slope)
        for at in range(0, width, NARROW):
            i = source[edge] * width + at
            j = target[edge] * width + at
            term = simd.where_positive(
                simd.add(simd.load_narrow(left, i), simd.load_narrow(right, j)), rising, falling
            )
            simd.store(left_sums, i, simd.add(simd.load_narrow(left_sums, i), term))
            simd.store(right_sums, j, simd.add(simd.load_narrow(right_sums, j), term))


@kernel()
def _edges_in_range(
    node: np.ndarray, start: int, num_nodes: int, first: int, last: int, own: np.ndarray
) -> int:
    """List in ``own`` a block's edges whose node lies in ``range(first, last)``, and count them."""
    count = 0
    for edge in range(np.uintp(start), np.uintp(min(start + _BLOCK, len(node)))):
        if _outside(node[edge], num_nodes):
            raise IndexError(_OUT_OF_RANGE)
        own[np.uintp(count)] = edge
        count += 0 if _outside(node[edge] - first, last - first) else 1
    return count


@kernel(fastmath=_FAST)
def _sum(
    x: np.ndarray,
    weight: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    out: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Each worker owns some targets, and adds their edges in the order given."""
    first, last = share(len(out), worker, workers)
    out[first:last] = 0
    own = np.empty(_BLOCK, np.uintp)
    whole = x.shape[1] - x.shape[1] % NARROW
    for start in range(0, len(source), _BLOCK):
        count = _edges_in_range(target, start, len(out), first, last, own)
        for n in range(count):
            edge = own[n]
            coming = own[min(n + _AHEAD, count - 1)]
            i = source[edge]
            j = target[edge]
            if _outside(i, len(x)):
                raise IndexError(_OUT_OF_RANGE)
            _prefetch_row(x, source[coming])
            _prefetch_row(out, target[coming])
            scale = simd.splat_narrow(weight[edge])
            for at in range(0, whole, NARROW):
                read = i * x.shape[1] + at
                write = j * x.shape[1] + at
                simd.store(
                    out, write, simd.fma(scale, simd.load_narrow(x, read), simd.load_narrow(out, write))
                )
            for channel in range(whole, x.shape[1]):
                out[j, channel] += weight[edge] * x[i, channel]


@kernel(fastmath=_FAST)
def _sum_backward(
    x: np.ndarray,
    weight: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    grad: np.ndarray,
    grad_x: np.ndarray,
    grad_weight: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Each worker owns some sources."""
    first, last = share(len(x), worker, workers)
    grad_x[first:last] = 0
    own = np.empty(_BLOCK, np.uintp)
    whole = x.shape[1] - x.shape[1] % NARROW
    for start in range(0, len(source), _BLOCK):
        count = _edges_in_range(source, start, len(x), first, last, own)
        for n in range(count):
            edge = own[n]
            coming = own[min(n + _AHEAD, count - 1)]
            i = source[edge]
            j = target[edge]
            if _outside(j, len(grad)):
                raise IndexError(_OUT_OF_RANGE)
            _prefetch_row(x, source[coming])
            _prefetch_row(grad_x, source[coming])
            _prefetch_row(grad, target[coming])
            scale = simd.splat_narrow(weight[edge])
            products = simd.splat_narrow(0.0)
            for at in range(0, whole, NARROW):
                here = i * x.shape[1] + at
                upstream = simd.load_narrow(grad, j * x.shape[1] + at)
                products = simd.fma(simd.load_narrow(x, here), upstream, products)
                simd.store(grad_x, here, simd.fma(scale, upstream, simd.load_narrow(grad_x, here)))
            dot = simd.lane_sum(products)
            for channel in range(whole, x.shape[1]):
                dot += x[i, channel] * grad[j, channel]
                grad_x[i, channel] += weight[edge] * grad[j, channel]
            grad_weight[edge] = dot


@kernel()
def _keep_mask(
    passed: np.ndarray,
    logit: np.ndarray,
    keep: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    size: tuple[int, int],
    sides: tuple[bool, bool],
) -> None:
    """A key has the logit in its high half and the neighbor, inverted, in its low half: the largest wins."""
    none = -(1 << 63)
    low = (1 << 32) - 1
    of_source = np.full(size[0], none)
    of_target = np.full(size[1], none)
    bits = logit.view(np.int32)
    for edge in range(len(source)):
        i = source[edge]
        j = target[edge]
        if _outside(i, size[0]) or _outside(j, size[1]):
            raise IndexError(_OUT_OF_RANGE)
        if not np.isnan(logit[edge]):
            magnitude = np.int64(bits[edge]) & 0x7FFFFFFF
            high = (-magnitude if bits[edge] < 0 else magnitude) << 32
            of_source[np.uintp(i)] = max(of_source[np.uintp(i)], high | (low - j))
            of_target[np.uintp(j)] = max(of_target[np.uintp(j)], high | (low - i))
    for edge in range(len(source)):
        i = source[edge]
        j = target[edge]
        best_of_source = sides[0] & (of_source[np.uintp(i)] & low == low - j)
        best_of_target = sides[1] & (of_target[np.uintp(j)] & low == low - i)
        keep[edge] = passed[edge] | best_of_source | best_of_target
