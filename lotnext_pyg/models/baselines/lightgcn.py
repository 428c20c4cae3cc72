"""LightGCN: "Simplifying and Powering Graph Convolution Network for Recommendation" (He et al., 2020)."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.nn import LGConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from lotnext_pyg.data import VISITS, Checkins, Steps, user_poi_graph
from lotnext_pyg.models.base import Model, Settings
from lotnext_pyg.models.baselines.parts import bpr_loss, evenly_by_owner
from lotnext_pyg.models.scores import LinearScores
from lotnext_pyg.models.state import declare_observed, derived
from lotnext_pyg.models.vectors import UserVectors, Vectors, look_up


@dataclass(frozen=True, kw_only=True)
class LightGCNSettings(Settings):
    """The settings of :class:`LightGCN`."""

    channels: int = 64
    layers: int = 3
    l2: float = 1e-4
    batch_size: int = 2048
    max_epochs: int = 100
    patience: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "batch_size")


class LightGCN(Model):
    """Vectors smoothed over the user-POI graph. It ignores order and time: a user has one ranking.

    Departures: visited POIs stay in the ranking; the learning rate is higher; a negative that the user has
    visited is dropped, not drawn again. Its loss is pairwise, so its probabilities give only an order.

    See `its paper <https://arxiv.org/abs/2002.02126>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``LightGCNSettings()``.
    """

    settings_class = LightGCNSettings
    settings: LightGCNSettings
    edge_index: Tensor  # users come first, then POIs; sorted
    edge_weight: Tensor

    def __init__(self, num_users: int, num_pois: int, settings: LightGCNSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        declare_observed(self, "edge_index", "edge_weight")
        self.users = UserVectors(num_users, self.settings.channels, std=0.1)
        self.pois = Vectors(num_pois, self.settings.channels, std=0.1)
        self.conv = LGConv(normalize=False)
        self.num_nodes = num_users + num_pois

    def observe(self, fitted: Checkins) -> None:
        user, poi = user_poi_graph(fitted, self.num_pois)[VISITS].edge_index
        edges = to_undirected(torch.stack([user, poi + self.num_users]), num_nodes=self.num_nodes)
        self.edge_index = edges
        self.edge_weight = gcn_norm(edges, None, self.num_nodes, add_self_loops=False)[1]

    def forward(self) -> tuple[Tensor, Tensor]:
        """The users' and the POIs' final vectors."""
        layers = [torch.cat([self.users.weight, self.pois.weight])]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "sparse CSR is in beta"
            matrix = to_torch_csr_tensor(self.edge_index, self.edge_weight, self.num_nodes, is_coalesced=True)
            for _ in range(self.settings.layers if len(self.edge_weight) else 0):
                layers.append(self.conv(layers[-1], matrix))
        return torch.stack(layers).mean(0).split([self.num_users, self.num_pois])

    def embed_users(self) -> Tensor:
        return self()[0]

    def embed_pois(self) -> Tensor:
        return self()[1]

    def batches(self, fitted: Checkins) -> list[Steps]:
        pairs = (~fitted.revisits()).nonzero()[:, 0]
        rows = pairs[evenly_by_owner(fitted.user[pairs])]
        return [Steps(fitted, batch) for batch in rows.split(self.settings.batch_size)]

    def loss(self, batch: Steps) -> Tensor:
        users, pois = self()
        user = batch.checkins.user[batch.steps]
        poi = batch.checkins.poi[batch.steps]
        negative = torch.randint_like(poi, self.num_pois)
        edges = self.edge_index[0] * self.num_nodes + self.edge_index[1]
        pair = user * self.num_nodes + negative + self.num_users
        unvisited = edges[torch.searchsorted(edges, pair)] != pair
        ranking = bpr_loss(look_up(users, user), look_up(pois, poi), look_up(pois, negative)) * unvisited
        size = torch.cat([self.users(user), self.pois(poi), self.pois(negative)], dim=1).square().sum(1)
        return (ranking + self.settings.l2 / 2 * size).mean()

    def score(self, history: Checkins, steps: Tensor) -> LinearScores:
        users, pois = derived(self, self)
        return LinearScores.unbiased(look_up(users, history.user[steps]), pois)

    @torch.no_grad()
    def drop_visits(self) -> None:
        for table, final in zip((self.users, self.pois), self(), strict=True):
            table.weight.copy_(final)
        self.edge_index = self.edge_index.new_empty(2, 0)
        self.edge_weight = self.edge_weight.new_empty(0)
