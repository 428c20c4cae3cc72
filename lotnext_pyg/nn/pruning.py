"""The per-node fallback of Eq. 7."""

from torch import Tensor


def best_edges(logit: Tensor, node: Tensor, neighbor: Tensor, num_nodes: int, num_neighbors: int) -> Tensor:
    """Mark each node's highest-scoring edge, and any copies of it.

    Ties go to the lowest neighbor index, so the order of the edges does not matter.
    """
    best = logit.new_full((num_nodes,), -float("inf")).scatter_reduce_(0, node, logit, "amax")
    contender = neighbor.where(logit == best.index_select(0, node), num_neighbors)
    winner = node.new_full((num_nodes,), num_neighbors).scatter_reduce_(0, node, contender, "amin")
    return neighbor == winner.index_select(0, node)
