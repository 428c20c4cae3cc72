"""Random pairs of nodes, made by giving each edge another edge's target. Degrees stay as they were."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from lotnext_pyg.nn.edges import is_eager
from lotnext_pyg.ops.backends import is_transformed

_HASHES = 1 << 31


def rewired_targets(index: Tensor, graph: OptTensor) -> Tensor:
    """``[E]``: the targets of ``index``, shuffled among the edges of each ``graph``."""
    order = torch.randperm(index.size(1), device=index.device)
    if graph is None:
        return index[1][order]
    order = order[graph[order].argsort(stable=True)]
    return torch.empty_like(order).index_put_((graph.argsort(stable=True),), index[1][order])


class Sample(NamedTuple):
    """S edges, and S random pairs: the source of each of those edges with the target of its partner."""

    edges: Tensor  # [S] positions
    partners: Tensor  # [S] positions
    valid: Tensor  # [2, S]: which of the edges, and which of the pairs, count


def sample_pairs(index: Tensor, loops: OptTensor, graph: OptTensor, count: int) -> Sample:
    """A sample that draws no random number, and does not depend on the order of the edges.

    Args:
        index: ``[2, E]``
        loops: ``[E]``: edges to leave out.
        graph: ``[E]``: each edge's graph in a batch. Partners are of one graph.
        count: The most edges to take.
    """
    keys = _hashes(index[0], index[1])
    if loops is not None:
        keys = keys + loops * _HASHES
    if is_eager():
        edges = _argsort(keys)[:count]
    else:  # no shape may depend on the number of edges
        edges = keys.argsort()[torch.arange(count, device=keys.device).clamp(max=keys.size(0) - 1)]
    nth = torch.arange(edges.size(0), device=index.device)
    sampled = keys.index_select(0, edges).where(nth < index.size(1), _HASHES)
    present = sampled < _HASHES
    single = present & _is_single(sampled)  # a repeated edge would agree with its own copy

    if graph is None:
        start, size = nth[:1], present.sum().clamp(min=1)
    else:
        group, order = (graph[edges].where(present, _HASHES) * count + nth).sort()
        group = torch.cat([nth[:1], (group[1:] // count != group[:-1] // count).cumsum(0)])
        sizes = torch.zeros_like(nth).scatter_add(0, group, torch.ones_like(nth))
        start, size = (sizes.cumsum(0) - sizes)[group], sizes[group]
        edges, single = edges[order], single[order]
    partners = edges.index_select(0, start + (nth - start + size // 2) % size)

    # In a dense graph, many rewired pairs are edges too.
    pairs = _hashes(index[0].index_select(0, edges), index[1].index_select(0, partners))
    together = torch.cat([pairs.where(single, _HASHES), keys])
    order = _argsort(together)
    is_new = torch.zeros_like(order).scatter(0, order, _is_single(together.index_select(0, order)).long())
    return Sample(edges, partners, torch.stack([single, single & (is_new.index_select(0, nth) > 0)]))


def _hashes(source: Tensor, target: Tensor) -> Tensor:
    mixed = (source * 1_540_483_477 + target * 668_265_263) & (_HASHES - 1)
    return (mixed * (2 * mixed + 1)) & (_HASHES - 1)


def _is_single(rising: Tensor) -> Tensor:
    differs = rising != rising.roll(1)
    return differs & differs.roll(-1)


def _argsort(keys: Tensor) -> Tensor:
    if not is_eager() or keys.device.type != "cpu" or is_transformed():
        return keys.argsort()
    # With the position in the low bits, NumPy's plain sort does it, many times as fast as torch.
    packed = keys.numpy().view(np.uint64) << 32 | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    return torch.from_numpy(packed.astype(np.uint32).astype(np.int64))
