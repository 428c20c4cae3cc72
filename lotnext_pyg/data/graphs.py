"""The user-POI graph and the transition graph. Build both from the fitted check-ins alone."""

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from lotnext_pyg.data.checkins import Checkins

VISITS = ("user", "visits", "poi")


def user_poi_graph(fitted: Checkins, num_pois: int) -> HeteroData:
    """The bipartite graph with an edge from each user to each POI they visited, weighted by the count.

    Args:
        fitted: The check-ins that a model may learn from.
        num_pois: The size of the catalogue.
    """
    graph = HeteroData()
    graph["user"].num_nodes = fitted.num_users
    graph["poi"].num_nodes = num_pois
    graph[VISITS].edge_index, graph[VISITS].edge_weight = count_edges(fitted.user, fitted.poi, num_pois)
    return graph


def transition_graph(fitted: Checkins, num_pois: int) -> Data:
    """The directed graph with an edge p -> q, p != q, weighted by the count of moves from p to q.

    Args:
        fitted: The check-ins that a model may learn from.
        num_pois: The size of the catalogue.
    """
    source = fitted.poi[fitted.steps]
    target = fitted.poi[fitted.steps + 1]
    moved = source != target
    edge_index, edge_weight = count_edges(source[moved], target[moved], num_pois)
    return Data(edge_index=edge_index, edge_weight=edge_weight, num_nodes=num_pois)


def count_edges(source: Tensor, target: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Distinct edges, sorted by target, and how often each occurs."""
    span = max(num_nodes, int(source.max()) + 1 if len(source) else 0)
    keys = (target * span + source).cpu()
    keys.numpy().sort()  # several times as fast as torch's, which also finds the order
    keys, counts = keys.to(source.device).unique_consecutive(return_counts=True)
    return torch.stack([keys % span, keys // span]), counts.float()
