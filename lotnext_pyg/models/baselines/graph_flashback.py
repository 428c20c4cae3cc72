"""Graph-Flashback: "Graph-Flashback Network for Next Location Recommendation" (Rao et al., KDD 2022)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.nn import TransE
from torch_geometric.utils import to_undirected

from lotnext_pyg.data import VISITS, Checkins, Windows, transition_graph, user_poi_graph
from lotnext_pyg.geo import places_km
from lotnext_pyg.models.baselines.flashback import Flashback, FlashbackSettings
from lotnext_pyg.models.baselines.knowledge import fit_triples, nearest, triples
from lotnext_pyg.models.vectors import look_up

_VISIT, _FOLLOWS, _NEAR = range(3)
_NEAR_POIS = 50
_NEAR_KM = 3.0
_CHUNK = 1024


@dataclass(frozen=True, kw_only=True)
class GraphFlashbackSettings(FlashbackSettings):
    """The settings of :class:`GraphFlashback`."""

    graph_channels: int = 100
    graph_epochs: int = 20
    poi_neighbors: int = 20  # k_t
    user_neighbors: int = 100  # k_p

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("graph_channels", "poi_neighbors", "user_neighbors")


class GraphFlashback(Flashback):
    """Flashback on POI vectors smoothed over a graph from TransE, with states weighted by the user's taste.

    Departures, beside Flashback's: there are no friendships; TransE is PyG's, with unit vectors and Euclidean
    distances, by which neighbours are also found, though their weights use the paper's L1 distance; it is
    fitted for a set number of passes, each with a sample of the near pairs.

    See `its paper <https://doi.org/10.1145/3534678.3539383>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``GraphFlashbackSettings()``.
    """

    settings_class = GraphFlashbackSettings
    settings: GraphFlashbackSettings
    poi_index: Tensor  # [P, k] and their weights: the POI graph
    poi_weight: Tensor
    user_index: Tensor  # [U, k] and their weights: the preference graph
    user_weight: Tensor

    def pretrain(self, fitted: Checkins) -> None:
        settings = self.settings
        count = self.num_pois
        user, visited = user_poi_graph(fitted, count)[VISITS].edge_index
        source, target = transition_graph(fitted, count).edge_index
        facts = torch.cat([triples(user + count, _VISIT, visited), triples(source, _FOLLOWS, target)], dim=1)
        transe = TransE(count + self.num_users, 3, settings.graph_channels, p_norm=2.0).to(facts.device)
        fit_triples(transe, facts, settings.graph_epochs, _near_triples(fitted, count).to(facts.device))

        pois, users = F.normalize(transe.node_emb.weight).split([count, self.num_users])
        relations = transe.rel_emb.weight
        itself = torch.arange(count, device=facts.device)[:, None]
        index, distance = _neighbors(pois + relations[_FOLLOWS], pois, settings.poi_neighbors + 1)
        distance = distance.masked_fill(index == itself, torch.finfo().max)
        weight = F.pad((distance.amin(1, keepdim=True) - distance).exp(), (0, 1), value=1.0)
        self.register_buffer("poi_index", torch.cat([index, itself], dim=1))
        self.register_buffer("poi_weight", F.normalize(weight, p=1))
        index, distance = _neighbors(users + relations[_VISIT], pois, settings.user_neighbors)
        self.register_buffer("user_index", index)
        self.register_buffer("user_weight", (-distance).softmax(1))

    def _mixed(self, index: Tensor, weight: Tensor, nodes: Tensor) -> Tensor:
        """One propagation, for these rows of a graph alone; zeros for a node that was not fitted."""
        distinct, back = nodes.unique(return_inverse=True)
        rows = index[distinct.clamp(max=len(index) - 1)]
        weights = look_up(weight, distinct)
        return F.embedding(
            back, F.embedding_bag(rows, self.pois.weight, mode="sum", per_sample_weights=weights)
        )

    def inputs(self, windows: Windows) -> Tensor:
        return self._mixed(self.poi_index, self.poi_weight, windows.checkins.poi[windows.rows])

    def weights(self, windows: Windows, inputs: Tensor) -> Tensor:
        taste = self._mixed(self.user_index, self.user_weight, windows.checkins.user[windows.rows[:, :1]])
        return super().weights(windows, inputs) * (-(taste - inputs).norm(dim=-1)).exp()[:, None, :]

    def forget(self, users: Tensor) -> None:
        super().forget(users)
        self.user_index[users] = 0
        self.user_weight[users] = 0

    def drop_visits(self) -> None:
        self.user_index.zero_()
        self.user_weight.zero_()


def _near_triples(fitted: Checkins, num_pois: int) -> Tensor:
    places = places_km(fitted.poi_positions(num_pois)).cpu()
    known = places[:, 0].isfinite().nonzero()[:, 0]
    found = torch.from_numpy(
        KDTree(places[known]).query(places[known], _NEAR_POIS + 1, distance_upper_bound=_NEAR_KM)[1]
    )
    head, column = ((found < len(known)) & (found != torch.arange(len(known))[:, None])).nonzero().T
    head, tail = to_undirected(known[torch.stack([head, found[head, column]])], num_nodes=num_pois)
    return triples(head, _NEAR, tail)


def _neighbors(queries: Tensor, pois: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each query's nearest POIs, and their L1 distances."""
    index = nearest(queries, pois, count)[1]
    chunks = zip(queries.split(_CHUNK), index.split(_CHUNK), strict=True)
    return index, torch.cat([(query[:, None] - pois[found]).abs().sum(-1) for query, found in chunks])
