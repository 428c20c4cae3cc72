"""The checked input of one call of the convolution."""

from dataclasses import dataclass

from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from lotnext_pyg.nn.edges import Edges, is_eager, read_edges


@dataclass
class Graph:
    """One call's checked input. The last three have an entry for each edge."""

    x: OptPairTensor
    edges: Edges
    attr: OptTensor
    loops: OptTensor  # which edges join a node to itself; None if none does
    log_odds: OptTensor = None  # from the agreement

    def taking(self, edges: Edges, positions: Tensor) -> "Graph":
        """With ``edges``, which are the present ones at these positions."""
        per_edge = (
            None if values is None else values[positions] for values in (self.attr, self.loops, self.log_odds)
        )
        return Graph(self.x, edges, *per_edge)


def read_graph(
    x: Tensor | OptPairTensor,
    edge_index: Adj,
    weight: OptTensor,
    size: Size,
    attr: OptTensor,
    *,
    in_channels: int | tuple[int, int],
    edge_dim: int | None,
    flow: str,
    symmetric: bool,
    validate: bool,
) -> Graph:
    """Check the arguments of ``LongTailDenoiseConv.forward`` against the layer's options."""
    x = (x, x) if isinstance(x, Tensor) else x
    if any(side is not None and side.dim() != 2 for side in x):
        raise ValueError("Expected 'x' of shape [nodes, channels]")
    if x[1] is not None and isinstance(in_channels, int) and x[0].size(1) != x[1].size(1):
        raise ValueError("The two sides of 'x' differ in width: give 'in_channels' as a pair, like (-1, -1)")
    if isinstance(size, Tensor):
        raise ValueError("'size' is a pair of node counts, not a tensor. Scores do not depend on weights")
    edges = read_edges(edge_index, weight, size, x, flow == "target_to_source")
    if symmetric and (x[1] is None or x[0].size(1) != x[1].size(1)):
        raise ValueError("symmetric=True needs the same kind of features at both ends of an edge")
    if validate and is_eager():
        edges.check_values()
    loops = None
    if x[1] is x[0]:
        loops = edges.source == edges.target
        if may_wait(x[0], validate) and not loops.any():
            loops = None
    return Graph(x, edges, _checked_attr(attr, edges, edge_dim, validate), loops)


def may_wait(x: Tensor, validate: bool) -> bool:
    """Whether a branch may read the values of a tensor on the device of ``x``."""
    return is_eager() and (validate or x.is_cpu)


def _checked_attr(attr: OptTensor, edges: Edges, edge_dim: int | None, validate: bool) -> OptTensor:
    if (attr is None) != (edge_dim is None):
        raise ValueError("'edge_attr' goes with 'edge_dim': give the layer both, or neither")
    if attr is None:
        return None
    attr = attr[:, None] if attr.dim() == 1 else attr
    if attr.dim() != 2 or attr.size(0) != edges.index.size(1) or edge_dim not in (-1, attr.size(1)):
        expected = [edges.index.size(1), edge_dim]
        raise ValueError(f"Expected 'edge_attr' of shape {expected}, got {list(attr.shape)}")
    if validate and is_eager() and not attr.isfinite().all():
        raise ValueError("'edge_attr' has a value that is not finite")
    return attr
