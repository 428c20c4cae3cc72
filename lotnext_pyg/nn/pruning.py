"""Eq. 7: which edges are kept."""

from torch import Tensor

from lotnext_pyg.nn.edges import Edges
from lotnext_pyg.ops.backends import edge_kernels

FALLBACKS = ("both", "source", "destination")


def keep_mask(passed: Tensor, logit: Tensor, edges: Edges, fallback: str) -> Tensor:
    """The edges that passed the threshold, and the best edge of each node on the ``fallback`` side."""
    if kernels := edge_kernels(logit, logit.size(0)):
        sides = fallback != "destination", fallback != "source"
        return kernels.keep_mask(passed, logit, edges.index, (edges.num_sources, edges.num_targets), sides)
    keep = passed
    if fallback != "destination":
        keep = keep | best_edges(logit, edges.source, edges.target, edges.num_sources, edges.num_targets)
    if fallback != "source":
        keep = keep | best_edges(logit, edges.target, edges.source, edges.num_targets, edges.num_sources)
    return keep


def best_edges(logit: Tensor, node: Tensor, neighbor: Tensor, num_nodes: int, num_neighbors: int) -> Tensor:
    """Mark each node's highest-scoring edge, and any copies of it.

    Ties go to the lowest neighbor index, so the order of the edges does not matter.
    """
    best = logit.new_full((num_nodes,), -float("inf")).scatter_reduce_(0, node, logit, "amax")
    contender = neighbor.where(logit == best.index_select(0, node), num_neighbors)
    winner = node.new_full((num_nodes,), num_neighbors).scatter_reduce_(0, node, contender, "amin")
    return neighbor == winner.index_select(0, node)
