"""GETNext: "Trajectory Flow Map Enhanced Transformer" (Yang, Liu and Zhao, SIGIR 2022)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GCNConv, PositionalEncoding

from lotnext_pyg.data import Checkins, TripRule, Windows
from lotnext_pyg.data.checkins import local_time
from lotnext_pyg.data.graphs import count_edges
from lotnext_pyg.models.baselines.parts import CATEGORIES, adam, category_of
from lotnext_pyg.models.scores import DenseScores
from lotnext_pyg.models.state import declare_observed, derived
from lotnext_pyg.models.vectors import UserVectors, Vectors, look_up
from lotnext_pyg.models.windowed import WindowModel, WindowSettings
from lotnext_pyg.nn.edges import Edges

_TRIPS = TripRule(gap_hours=24)
_SLOPE = 0.2
_HEADS = 2
_FIRST_WIDTH = 32


@dataclass(frozen=True, kw_only=True)
class GETNextSettings(WindowSettings):
    """The settings of :class:`GETNext`."""

    channels: int = 32  # of users and POIs, and four times that of times and categories; the authors have 128
    dropout: float = 0.3
    batch_size: int = 32  # its logits are dense
    learning_rate: float = 0.005
    weight_decay: float = 1e-5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "batch_size")
        self.require_multiple("channels", 4)


class GETNext(WindowModel):
    """A GCN over the flow between POIs feeds a Transformer over the trip, and adds a prior on the next move.

    Departures: attention runs along time, not across trips as in the release; node features are standardised;
    it is narrower, with a higher learning rate and less decay; a trip is cut to the window, and its last
    check-in also learns to predict the next trip's first. Without categories, their parts do nothing.

    See `its paper <https://doi.org/10.1145/3477495.3531983>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``GETNextSettings()``.
    """

    settings_class = GETNextSettings
    settings: GETNextSettings
    flow_index: Tensor  # q -> p for each move p -> q, sorted by p
    flow_weight: Tensor
    features: Tensor
    poi_category: Tensor

    def __init__(self, num_users: int, num_pois: int, settings: GETNextSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        declare_observed(self, "flow_index", "flow_weight", "features", "poi_category")
        wide = self.settings.channels
        narrow = self.settings.channels // 4
        dropout = self.settings.dropout
        width = 2 * (wide + narrow)
        # One map of the node features gives the first graph layer's input, and both terms of the prior.
        self.from_numbers = nn.Linear(3, _FIRST_WIDTH + 2)
        self.from_category = Vectors(CATEGORIES, _FIRST_WIDTH + 2, 0.1)
        self.convs = nn.ModuleList(
            GCNConv(*widths, normalize=False) for widths in ((_FIRST_WIDTH, 32), (32, 64), (64, wide))
        )
        self.users = UserVectors(num_users, wide)
        self.categories = Vectors(CATEGORIES, narrow)
        self.time = nn.Linear(1, narrow)
        self.fuse_who = nn.Linear(2 * wide, 2 * wide)
        self.fuse_when = nn.Linear(2 * narrow, 2 * narrow)
        self.position = PositionalEncoding(width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, _HEADS, 8 * wide, dropout, batch_first=True) for _ in range(2)
        )
        self.head, self.time_head, self.category_head = (
            nn.Linear(width, count) for count in (num_pois, 1, CATEGORIES)
        )

    def observe(self, fitted: Checkins) -> None:
        steps = fitted.steps[_TRIPS.starts(fitted)[fitted.steps + 1] <= fitted.steps]
        each = torch.arange(self.num_pois, device=steps.device)
        index, count = count_edges(
            torch.cat([fitted.poi[steps + 1], each]), torch.cat([fitted.poi[steps], each]), self.num_pois
        )
        features = torch.cat(
            [fitted.visits(self.num_pois)[:, None], fitted.poi_positions(self.num_pois)], dim=1
        )
        features = (features - features.nanmean(0)).nan_to_num()
        category = torch.zeros_like(each).scatter_reduce_(
            0, fitted.poi, category_of(fitted, fitted.rows), "amax"
        )
        self.flow_index = index
        self.flow_weight = count / index[1].bincount(count)[index[1]]
        self.features = (features / features.std(0, correction=0).clamp(min=1e-6)).float()
        self.poi_category = category

    def _nodes(self) -> tuple[Tensor, Tensor]:
        """Each POI's vector, and its terms in the prior as the origin and as the goal of a move."""
        x, prior = (self.from_numbers(self.features) + self.from_category(self.poi_category)).split(
            [_FIRST_WIDTH, 2], 1
        )
        *first, last = self.convs
        for conv in first:
            x = F.leaky_relu(conv(x, self.flow_index, self.flow_weight), _SLOPE)
        return last(self.dropout(x), self.flow_index, self.flow_weight), prior

    def forward(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """The states at the scored steps, and their logits."""
        checkins = windows.checkins
        rows = windows.rows
        pois, prior = derived(self, self._nodes)
        time = self.time(_time_of_day(checkins, rows)[..., None])
        who = torch.cat([self.users(checkins.user[rows]), look_up(pois, checkins.poi[rows])], dim=-1)
        when = torch.cat(
            [time[..., :1], time[..., 1:].sin(), self.categories(category_of(checkins, rows))], dim=-1
        )
        x = F.leaky_relu(torch.cat([self.fuse_who(who), self.fuse_when(when)], dim=-1), _SLOPE)
        start = torch.maximum(_TRIPS.starts(checkins)[rows], rows[:, :1])
        x = self.dropout(x * x.size(-1) ** 0.5 + self.position(rows - start).view_as(x))
        hidden = ~(start[:, :, None] == start[:, None, :]).tril().repeat_interleave(_HEADS, dim=0)
        for block in self.blocks:
            x = block(x, hidden)

        states = windows.pick(x)
        here = checkins.poi[windows.steps]
        origin = look_up(prior, here)[:, 0]
        goal = prior[:, 1].contiguous()
        moves, _ = Edges(self.flow_index, self.flow_weight, self.num_pois, self.num_pois).into(here)
        along = F.leaky_relu(
            origin.index_select(0, moves.target) + goal.index_select(0, moves.source), _SLOPE
        )
        logits = torch.addmm(F.leaky_relu_(origin[:, None] + goal, _SLOPE), states, self.head.weight.T).add_(
            self.head.bias
        )
        return states, logits.index_put_((moves.target, moves.source), along * moves.weight, accumulate=True)

    def score_windows(self, windows: Windows) -> DenseScores:
        return DenseScores(self(windows)[1])

    def loss(self, batch: Windows) -> Tensor:
        states, logits = self(batch)
        checkins = batch.checkins
        following = batch.steps + 1
        category = F.cross_entropy(
            self.category_head(states), category_of(checkins, following), ignore_index=0, reduction="none"
        )
        time = F.mse_loss(self.time_head(states)[:, 0], _time_of_day(checkins, following))
        return F.cross_entropy(logits, checkins.poi[following]) + 10 * time + category.mean()

    def optimizer(self) -> torch.optim.Optimizer:
        return adam(self, self.settings.learning_rate, self.settings.weight_decay)


def _time_of_day(checkins: Checkins, rows: Tensor) -> Tensor:
    return (local_time(checkins.time[rows], checkins.utc_offset[rows]) % 86_400 / 86_400).float()
