"""SNPM: "Next POI Recommendation with Dynamic Graph and Explicit Dependency" (Yin et al., AAAI 2023)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.data import Checkins, Windows
from lotnext_pyg.models.baselines.flashback import Flashback, FlashbackSettings
from lotnext_pyg.models.baselines.knowledge import nearest
from lotnext_pyg.models.baselines.parts import masked_softmax
from lotnext_pyg.models.baselines.spectral import (
    COORDINATES,
    clusters_of,
    eigenmap,
    follow_graph,
    similarity_graph,
)
from lotnext_pyg.models.state import derived
from lotnext_pyg.models.vectors import look_up

_LAGS = 5
_KEY_CHANNELS = 10
_NEIGHBORS = 10
_NEGATIVES = 10
_MEMORY = 6
_SMALLEST_MEAN_CLUSTER = 20


@dataclass(frozen=True, kw_only=True)
class SNPMSettings(FlashbackSettings):
    """The settings of :class:`SNPM`."""

    channels: int = 20
    graph_channels: int = 64  # complex; the authors have 200
    graph_epochs: int = 20
    query_epochs: int = 5
    clusters: int = 200
    weight_decay: float = 3e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("graph_channels", "clusters")
        self.require_multiple("channels", 2)


class SNPM(Flashback):
    """Flashback whose input mixes in similar POIs, chosen by the last five, and whose state recalls six.

    Departures, beside Flashback's: RotatE is PyG's, which is Euclidean and draws one false triple; it is
    narrower, and both it and the query are pretrained for fewer passes; each POI's coordinates are scaled to
    unit length; a small catalogue has fewer clusters.

    See `its paper <https://ojs.aaai.org/index.php/AAAI/article/view/25608>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``SNPMSettings()``.
    """

    settings_class = SNPMSettings
    settings: SNPMSettings
    coordinates: Tensor
    cluster: Tensor

    def __init__(self, num_users: int, num_pois: int, settings: SNPMSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        self.query, self.key = (
            _mlp(width, 20, _KEY_CHANNELS) for width in (_LAGS * COORDINATES, COORDINATES)
        )

    def new_recurrence(self, channels: int) -> nn.Module:
        return _MultiStep(channels)

    def pretrain(self, fitted: Checkins) -> None:
        settings = self.settings
        device = fitted.poi.device
        follows = follow_graph(fitted, self.num_pois, settings.graph_channels, settings.graph_epochs)
        coordinates = eigenmap(similarity_graph(follows))
        count = min(settings.clusters, -(-self.num_pois // _SMALLEST_MEAN_CLUSTER))
        self.register_buffer("coordinates", coordinates.to(device))
        self.register_buffer("cluster", clusters_of(coordinates, count).to(device))

        optimizer = torch.optim.Adam([*self.query.parameters(), *self.key.parameters()], 0.002, fused=True)
        for _ in range(settings.query_epochs):
            for steps in fitted.steps[torch.randperm(len(fitted.steps)).to(device)].split(512):
                false = torch.randint(self.num_pois, (len(steps), _NEGATIVES), device=device)
                distance = self._distances(
                    self._queries(fitted, steps), torch.cat([fitted.poi[steps + 1, None], false], 1)
                )
                outside = self.cluster[false] != self.cluster[fitted.poi[steps], None]
                optimizer.zero_grad()
                (F.softplus(distance[:, :1] - distance[:, 1:]) * outside).mean().backward()
                optimizer.step()

    def _queries(self, checkins: Checkins, rows: Tensor) -> Tensor:
        lags = rows[:, None] - torch.arange(_LAGS, device=rows.device)
        lags = lags.where(lags >= checkins.first_row[rows, None], rows[:, None])
        return self.query(look_up(self.coordinates, checkins.poi[lags]).flatten(1))

    def _distances(self, queries: Tensor, pois: Tensor) -> Tensor:
        return (queries[:, None] - self.key(self.coordinates[pois])).norm(dim=-1)

    @torch.no_grad()
    def _neighbors(self, queries: Tensor, cluster: Tensor) -> Tensor:
        """The nearest keys, those of the query's cluster first: its bits are further axes, set far apart."""
        keys = derived(self, lambda: self.key(self.coordinates))
        reach = 2 * (keys.norm(dim=1).max() + queries.norm(dim=1, keepdim=True))
        bits = torch.arange(self.settings.clusters.bit_length(), device=keys.device)
        own, others = ((labels[:, None] >> bits & 1) - 0.5 for labels in (cluster, self.cluster))
        return nearest(
            torch.cat([queries, (1 + reach.square()) * own], 1), torch.cat([keys, others], 1), _NEIGHBORS
        )[1]

    def inputs(self, windows: Windows) -> Tensor:
        rows, back = windows.rows.unique(return_inverse=True)
        poi = windows.checkins.poi[rows, None]
        queries = self._queries(windows.checkins, rows)
        cluster = self.cluster[poi.clamp(max=self.num_pois - 1)]
        neighbors = self._neighbors(queries, cluster[:, 0])
        values = F.pad((-0.02 * self._distances(queries, neighbors)).exp(), (0, 1), value=1.0)
        shares = masked_softmax(
            values, F.pad(self.cluster[neighbors] == cluster, (0, 1), value=True) & (poi < self.num_pois)
        )
        return F.embedding(back, (shares[:, :, None] * self.pois(torch.cat([neighbors, poi], dim=1))).sum(1))

    def optimizer(self) -> torch.optim.Optimizer:
        free = {self.head.bias, *self.query.parameters(), *self.key.parameters()}
        groups = [
            {"params": [one for one in self.parameters() if (one in free) == spared], "weight_decay": decay}
            for spared, decay in ((False, self.settings.weight_decay), (True, 0.0))
        ]
        return torch.optim.Adam(groups, self.settings.learning_rate, fused=True)


class _MultiStep(nn.Module):
    """Called as ``nn.RNN`` is. Each coordinate of a state is gated from the last six states."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.angles = nn.Parameter(torch.randn(_MEMORY, channels // 2))
        self.gates = nn.Linear(_MEMORY * channels, _MEMORY * channels)
        self.read = _mlp(channels, channels, channels)
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, inputs: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        turn = torch.cat([self.angles.cos(), self.angles.sin()], dim=1)
        memory = start.transpose(0, 1).tanh().expand(-1, _MEMORY, -1)
        states = []
        for value in (self.read(inputs) / 8).unbind(1):
            memory = memory * turn
            gates = (self.gates(memory.flatten(1)).view_as(memory).abs() / 2).softmax(1)
            states.append((value + (gates * memory).sum(1)).tanh())
            memory = torch.cat([memory[:, 1:], states[-1][:, None]], dim=1)
        return torch.stack(states, dim=1), memory


def _mlp(first: int, hidden: int, last: int) -> nn.Module:
    return nn.Sequential(nn.Linear(first, hidden), nn.ReLU(), nn.Linear(hidden, last))
