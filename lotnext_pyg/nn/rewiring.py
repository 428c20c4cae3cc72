"""Random pairs of nodes, made by giving each edge another edge's target. Degrees stay as they were."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from lotnext_pyg.nn.arrays import Array, arange, at_least, at_most, bin_sums, namespace, take
from lotnext_pyg.nn.edges import is_eager

_HASHES = 1 << 31
_LOW_BITS = (1 << 14) - 1


def rewired_targets(index: Tensor, graph: OptTensor) -> Tensor:
    """``[E]``: the targets of ``index``, shuffled among the edges of each ``graph``."""
    order = torch.randperm(index.size(1), device=index.device)
    if graph is None:
        return index[1][order]
    order = order[graph[order].argsort(stable=True)]
    return torch.empty_like(order).index_put_((graph.argsort(stable=True),), index[1][order])


class Sample(NamedTuple):
    """S edges, and S random pairs: the source of each of those edges with the target of its partner."""

    edges: Array  # [S] positions
    partners: Array  # [S] positions
    valid: Array  # [2, S]: which of the edges, and which of the pairs, count


def sample_pairs(index: Array, ignored: Array, graph: Array | None, count: int) -> Sample:
    """A sample that draws no random number, and does not depend on the order of the edges.

    Args:
        index: ``[2, E]``
        ignored: ``[E]``: edges to leave out.
        graph: ``[E]``: each edge's graph in a batch. Partners are of one graph.
        count: The most edges to take.
    """
    xp = namespace(index)
    source = index[0]
    target = index[1]
    keys = _hashes(source, target)
    keys = xp.where(ignored, keys + _HASHES, keys)
    edges = _smallest(keys, count)
    nth = arange(edges.shape[0], like=index)
    sampled = xp.where(nth < index.shape[1], take(keys, edges), _HASHES)
    present = sampled < _HASHES
    single = present & _is_single(sampled)  # or the edges' order would decide between equal hashes

    if graph is None:
        start = nth[:1]
        size = at_least(present.sum(), 1)
    else:
        group = xp.where(present, graph[edges], _HASHES)
        order = (group * count + nth).argsort()
        edges = edges[order]
        single = single[order]
        group = group[order]
        group = xp.concatenate([nth[:1], (group[1:] != group[:-1]).cumsum(0)])
        sizes = bin_sums(group, xp.ones_like(nth), nth.shape[0])
        start = (sizes.cumsum(0) - sizes)[group]
        size = sizes[group]
    partners = take(edges, start + (nth - start + size // 2) % size)

    # In a dense graph, many rewired pairs are edges too.
    pairs = _hashes(take(source, edges), take(target, partners))
    is_new = _occurs_once(xp.where(single, pairs, _HASHES), keys)
    return Sample(edges, partners, xp.stack([single, single & is_new]))


def _hashes(source: Array, target: Array) -> Array:
    mixed = (source * 1_540_483_477 + target * 668_265_263) & (_HASHES - 1)
    return (mixed * (2 * mixed + 1)) & (_HASHES - 1)


def _is_single(rising: Array) -> Array:
    ring = namespace(rising).concatenate([rising[-1:], rising, rising[:1]])
    return (rising != ring[:-2]) & (rising != ring[2:])


def _smallest(keys: Array, count: int) -> Array:
    """The positions of the ``count`` smallest of these 32-bit keys, from the smallest on."""
    if not is_eager():  # no shape may depend on the number of edges
        return keys.argsort()[at_most(arange(count, like=keys), keys.shape[0] - 1)]
    if isinstance(keys, Tensor):
        return keys.argsort()[:count]
    # With the position in the low bits, NumPy's plain sort does it, many times as fast as its argsort.
    packed = keys.view(np.uint64) << 32 | np.arange(len(keys), dtype=np.uint64)
    if len(packed) > count:
        packed.partition(count)
    return np.sort(packed[:count]).astype(np.uint32).astype(np.int64)


def _occurs_once(keys: Array, others: Array) -> Array:
    """Which of these 32-bit keys has no copy, among them or among the ``others``."""
    together = namespace(keys).concatenate([keys, others])
    if isinstance(keys, Tensor):
        rising, order = together.sort()
        once = torch.zeros_like(order).scatter(0, order, _is_single(rising).long())
        return take(once, arange(keys.shape[0], like=keys)) > 0
    rising = np.sort(together.astype(np.uint32))
    repeated = rising[1:][rising[1:] == rising[:-1]]
    # Few keys repeat, so their low bits clear most of the rest without a search.
    is_suspect = np.zeros(_LOW_BITS + 1, bool)
    is_suspect[repeated & _LOW_BITS] = True
    suspects = np.flatnonzero(is_suspect.take(keys & _LOW_BITS))
    is_once = np.ones(len(keys), bool)
    is_once[suspects] = repeated.take(repeated.searchsorted(keys[suspects]), mode="clip") != keys[suspects]
    return is_once
