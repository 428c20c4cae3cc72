"""SNPM's preparation: POIs that lead to similar places get similar coordinates, and share a cluster."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor
from torch_geometric.nn import RotatE
from torch_geometric.utils import to_undirected

from lotnext_pyg.data import Checkins, transition_graph
from lotnext_pyg.models.baselines.knowledge import fit_triples, nearest, triples

COORDINATES = 20
_NEIGHBORS = 100
_MARGIN = 6.0
_CHUNK_SCORES = 1 << 24


def follow_graph(fitted: Checkins, num_pois: int, channels: int, epochs: int) -> sparse.csr_array:
    """G: each POI's likeliest neighbours under RotatE, in rows of unit length."""
    each = torch.arange(num_pois, device=fitted.poi.device)
    moves = to_undirected(transition_graph(fitted, num_pois).edge_index, num_nodes=num_pois)
    head, tail = torch.cat([moves, each.expand(2, -1)], dim=1)
    rotate = RotatE(num_pois, 1, channels, _MARGIN).to(each.device)
    fit_triples(rotate, triples(head, 0, tail), epochs)
    points = torch.complex(rotate.node_emb.weight, rotate.node_emb_im.weight)
    turned = points * (1j * rotate.rel_emb.weight).exp()
    queries, keys = (torch.view_as_real(z).flatten(1) for z in (turned, points))
    distance, index = nearest(queries, keys, _NEIGHBORS)
    graph = _rows((_MARGIN - distance).sigmoid(), index) + 0.01 * sparse.eye_array(num_pois, dtype=np.float32)
    return sparse.csr_array(sparse.diags_array(graph.power(2).sum(1) ** -0.5) @ graph)


def similarity_graph(graph: sparse.csr_array) -> sparse.csr_array:
    """S: each row's largest entries of G G^T, made symmetric."""
    count = graph.shape[0]
    transposed = graph.T.tocsr()
    height = max(1, _CHUNK_SCORES // count)
    best = [
        torch.from_numpy((graph[start : start + height] @ transposed).toarray()).topk(min(_NEIGHBORS, count))
        for start in range(0, count, height)
    ]
    similar = _rows(*(torch.cat(parts) for parts in zip(*best, strict=True)))
    return similar.maximum(similar.T)


def eigenmap(similar: sparse.csr_array) -> Tensor:
    """``[P, COORDINATES]`` unit rows, from the smoothest eigenvectors that are not constant."""
    count = similar.shape[0]
    root = np.sqrt(similar.sum(1).astype(np.float64))
    normalized = sparse.diags_array(1 / root) @ similar @ sparse.diags_array(1 / root)
    component = connected_components(similar)[1]
    trivial = root / np.sqrt(np.bincount(component, root**2))[component]

    def times(x: np.ndarray) -> np.ndarray:
        # Each component's constant mode goes to the bottom of the spectrum, which is then made positive.
        return normalized @ x - 2 * trivial * np.bincount(component, trivial * x)[component] + 2 * x

    vectors = np.zeros((count, 0))
    if wanted := min(COORDINATES, count - 1):
        operator = LinearOperator((count, count), times, dtype=np.float64)
        vectors = eigsh(operator, wanted, which="LA", v0=torch.randn(count).double().numpy(), tol=1e-4)[1]
    return F.pad(F.normalize(torch.from_numpy(vectors).float()), (0, COORDINATES - wanted))


def clusters_of(coordinates: Tensor, count: int) -> Tensor:
    """``[P]``: each point's cluster, by k-means into at most ``count``."""
    seeds = coordinates[torch.randperm(len(coordinates))[:count]]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a cluster may end up empty
        return torch.from_numpy(kmeans2(coordinates.numpy(), seeds.numpy(), minit="matrix")[1]).long()


def _rows(values: Tensor, index: Tensor) -> sparse.csr_array:
    starts = np.arange(len(index) + 1) * index.size(1)
    entries = values.cpu().flatten().numpy(), index.cpu().flatten().numpy(), starts
    matrix = sparse.csr_array(entries, (len(index), len(index)))
    matrix.eliminate_zeros()
    return matrix
