"""The weights of the kept edges, and of each node's own term."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from lotnext_pyg.nn.edges import Edges


def self_weights(edges: Edges, loops: OptTensor, dtype: torch.dtype) -> Tensor:
    """``[N_target]``: 1, or as in ``GCNConv`` the weight of the node's own loop if it has one."""
    count = edges.num_targets
    if loops is None or edges.weight is None:
        return torch.ones(count, dtype=dtype, device=edges.index.device)
    weights = torch.ones(count + 1, dtype=dtype, device=edges.index.device)
    return weights.scatter(0, edges.target.where(loops, count), edges.weight.to(dtype))[:count]


def degrees(weight: Tensor, node: Tensor, start: Tensor) -> Tensor:
    """``start`` plus the weight of each node's edges, with no gradient."""
    return start.detach().scatter_add(0, node, weight.detach())


def inverse_root(degree: Tensor) -> Tensor:
    """One over the root, and 0 for a node with no edge."""
    return degree.rsqrt().masked_fill(degree == 0, 0)
