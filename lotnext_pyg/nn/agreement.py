"""How well an edge's two ends, and their neighbourhoods, agree."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils import scatter

from lotnext_pyg.nn.edges import Edges, is_eager
from lotnext_pyg.ops.backends import edge_kernels

NUM_COSINES = 4
_FLOOR = 8.0  # added to a sum's squared length, so that a few neighbours say less than many
_CHUNK_VALUES = 1 << 24
# Each source's and each target's unit vector; each source's sum over its targets, and the reverse.
Tables = tuple[Tensor, Tensor, Tensor, Tensor]


def unit_rows(x: Tensor, batch: OptTensor) -> Tensor:
    """``[N, F]``: centred within each graph, with rare features weighted up, and scaled to length 1."""

    def mean(values: Tensor) -> Tensor:
        if batch is None:
            return values.mean(0, keepdim=True)
        return scatter(values, batch, dim_size=x.size(0), reduce="mean").index_select(0, batch)

    x = x.nan_to_num(0.0, 0.0, 0.0)  # or one such value would reach every row, and the running statistics
    # A row of a constant column would be left with rounding errors alone, which scaling would blow up.
    x = x.sub_(x[:1].clone() if batch is None else scatter(x, batch, dim_size=x.size(0), reduce="max")[batch])
    x = x.sub_(mean(x))
    x = x.mul_((mean(x.square()) + 1e-30).pow(-0.25))
    return x.div_(torch.linalg.vector_norm(x, dim=1, keepdim=True) + 1e-30)


def repeated_edges(edges: Edges, x: Tensor) -> Tensor:
    """``[E]``: true for all but one copy of each edge. ``x`` has the features' dtype and device."""
    keys = edges.source * edges.num_targets + edges.target
    if edge_kernels(x, keys.size(0)):
        from lotnext_pyg.ops.cpu import agreement  # it loads Numba

        return agreement.repeated(keys)
    rising, order = keys.sort()
    is_copy = rising == torch.cat([rising[:1] - 1, rising[:-1]])
    return torch.zeros_like(order).scatter(0, order, is_copy.long()) > 0


def neighbor_tables(source_x: Tensor, target_x: Tensor, edges: Edges, ignored: Tensor) -> Tables:
    """The unit rows, and their sums over the edges that are not ``ignored``."""
    counts = (~ignored).to(source_x.dtype)
    of_targets = _sums(target_x, counts, edges.target, edges.source, edges.num_sources)
    of_sources = _sums(source_x, counts, edges.source, edges.target, edges.num_targets)
    return source_x, target_x, of_targets, of_sources


def pair_cosines(tables: Tables, first: Tensor, second: Tensor) -> Tensor:
    """``[4, E]``: the agreement between the source of each ``first`` edge and the target of each ``second``.

    Both edges are left out of the neighbourhoods. The rows compare the source with the target's
    neighbours, the target with the source's, the two ends, and the two neighbourhoods. The last two are 0
    if the sides differ in width.
    """
    if edge_kernels(tables[0], first.size(1)):
        from lotnext_pyg.ops.cpu import agreement  # it loads Numba

        return agreement.pair_cosines(tables, first, second, _FLOOR)
    chunks = _chunks(max(table.size(1) for table in tables), first, second)
    return torch.cat([_cosines(tables, *chunk) for chunk in chunks], dim=1)


def _cosines(tables: Tables, first: Tensor, second: Tensor) -> Tensor:
    source_x, target_x, of_targets, of_sources = tables

    def others(sums: Tensor, node: Tensor, x: Tensor, left_out: Tensor) -> Tensor:
        rest = sums.index_select(0, node) - x.index_select(0, left_out)
        return rest * (rest.square().sum(1, keepdim=True) + _FLOOR).rsqrt()

    source = source_x.index_select(0, first[0])
    target = target_x.index_select(0, second[1])
    near_target = others(of_sources, second[1], source_x, second[0])
    near_source = others(of_targets, first[0], target_x, first[1])
    products = [source * near_target, target * near_source]
    if source.size(1) == target.size(1):
        products += [source * target, near_source * near_target]
    cosines = torch.stack([product.sum(1) for product in products])
    return F.pad(cosines, (0, 0, 0, NUM_COSINES - len(products)))


def _sums(x: Tensor, counts: Tensor, read: Tensor, write: Tensor, size: int) -> Tensor:
    if kernels := edge_kernels(x, read.size(0)):
        return kernels.gather_sum(x, counts, read, write, size)
    sums = x.new_zeros(size, x.size(1))
    for count, source, target in _chunks(x.size(1), counts, read, write):
        sums = sums + scatter(count[:, None] * x.index_select(0, source), target, dim_size=size)
    return sums


def _chunks(width: int, *per_edge: Tensor) -> list[tuple[Tensor, ...]]:
    if not is_eager():
        return [per_edge]
    parts = (values.split(max(1, _CHUNK_VALUES // width), dim=-1) for values in per_edge)
    return list(zip(*parts, strict=True))
