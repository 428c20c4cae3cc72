"""LoTNext, from "Taming the Long Tail in Human Mobility Prediction" (Xu et al., NeurIPS 2024)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from lotnext_pyg.data import (
    VISITS,
    Checkins,
    Windows,
    transition_graph,
    user_poi_graph,
)
from lotnext_pyg.data.checkins import WEEK_HOURS
from lotnext_pyg.errors import InputError
from lotnext_pyg.models.scores import LinearScores
from lotnext_pyg.models.vectors import UserVectors, Vectors, look_up
from lotnext_pyg.models.windowed import WindowModel, WindowSettings
from lotnext_pyg.nn import CausalTransformer, LongTailDenoiseConv, LongTailLoss, LossWeights, SpatialAttention
from lotnext_pyg.nn.edge_mlp import NEGATIVE_SLOPE
from lotnext_pyg.nn.edges import Edges
from lotnext_pyg.nn.gather_sum import gather_sum


@dataclass(frozen=True, kw_only=True)
class LoTNextSettings(WindowSettings):
    channels: int = 10  # d_p and d_u
    time_channels: int = 6  # d_t
    blocks: int = 2
    heads: int = 2
    feedforward: int = 32
    dropout: float = 0.1  # inside the Transformer
    poi_dropout: float = 0.4  # the chance that a training step's POI is hidden
    output_dropout: float = 0.1  # before the prediction layer
    threshold: float = 0.5  # delta, Eq. 7
    edge_loss: float = 0.0  # the weight of LongTailDenoiseConv.edge_loss, which the paper does not have
    distance_decay: float = 10.0  # beta, Eq. 3, per kilometre
    pairwise_distance: bool = True  # False is Eq. 3-4 as printed
    adjustment: float = 1.2  # tau, Eq. 9
    tail_boost: float = 0.0  # how much of that adjustment is added when ranking
    # The paper's ablations, each made by turning one of these off.
    denoise: bool = True
    long_tail_loss: bool = True
    cross_entropy: bool = True
    time_task: bool = True
    choices: ClassVar = {
        "learning_rate": (0.003, 0.01, 0.03),
        "channels": (10, 22, 42),
        "poi_dropout": (0.0, 0.2, 0.4, 0.6),
        "output_dropout": (0.0, 0.1, 0.3),
        "distance_decay": (0.1, 1.0, 10.0, 100.0),
        "threshold": (0.3, 0.5, 0.7),
        "adjustment": (0.6, 1.2, 1.8),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "time_channels", "heads", "feedforward")
        if not (self.long_tail_loss or self.cross_entropy):
            raise InputError("Keep at least one of long_tail_loss and cross_entropy on")
        if (self.channels + self.time_channels) % self.heads:
            raise InputError("heads must divide channels + time_channels")
        if self.threshold > 1:
            raise InputError("The setting threshold must lie in [0, 1]")


class LoTNext(WindowModel):
    """Two GCNs embed the POIs, a causal Transformer reads a window of them, a linear layer scores."""

    settings_class = LoTNextSettings
    settings: LoTNextSettings
    replayable = True
    visit_index: Tensor
    visit_count: Tensor
    move_index: Tensor
    move_weight: Tensor
    frozen_pois: Tensor | None  # stands in for the graphs once they are dropped

    def __init__(self, num_users: int, num_pois: int, settings: LoTNextSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        settings = self.settings
        channels, token_channels = settings.channels, settings.channels + settings.time_channels
        self.user_embedding = UserVectors(num_users, channels, std=0.3)
        self.poi_embedding = Vectors(num_pois, channels, std=0.3)
        self.time_embedding = Vectors(WEEK_HOURS, settings.time_channels, std=0.3)

        self.visit_conv = LongTailDenoiseConv(
            channels, channels, threshold=settings.threshold * settings.denoise, bias=False, validate=False
        )
        if not settings.denoise:
            for scorer in (
                self.visit_conv.score_source,
                self.visit_conv.score_target,
                self.visit_conv.score_out,
            ):
                scorer.requires_grad_(False)
        self.move_conv = GCNConv(channels, channels, bias=False, normalize=False)

        self.encoder = CausalTransformer(
            token_channels,
            max_length=settings.window,
            blocks=settings.blocks,
            heads=settings.heads,
            feedforward=settings.feedforward,
            dropout=settings.dropout,
        )
        self.project = nn.Linear(token_channels, channels)
        self.spatial_attention = SpatialAttention(
            settings.distance_decay, pairwise=settings.pairwise_distance
        )
        self.poi_head = nn.Linear(2 * channels, num_pois)
        self.time_head = nn.Linear(2 * channels, 1) if settings.time_task else None
        self.long_tail = LongTailLoss(torch.ones(num_pois))
        self.register_buffer("frozen_pois", None)
        self.loss_weights = LossWeights(settings.cross_entropy + settings.long_tail_loss + settings.time_task)

    def observe(self, fitted: Checkins) -> None:
        self.set_graphs(user_poi_graph(fitted, self.num_pois), transition_graph(fitted, self.num_pois))

    def set_graphs(self, visits: HeteroData, moves: Data) -> None:
        """Use these graphs, and the POI frequencies that the first implies."""
        edges = visits[VISITS]
        self.register_buffer("visit_index", edges.edge_index)
        self.register_buffer("visit_count", edges.edge_weight)
        # A POI gathers from the POIs that people went on to.
        index, weight = gcn_norm(moves.edge_index.flip(0), moves.edge_weight, self.num_pois)
        gathers = Edges(index, weight, self.num_pois, self.num_pois)
        gathers.sort_by_target()
        self.register_buffer("move_index", gathers.index)
        self.register_buffer("move_weight", gathers.weight)
        frequencies = edges.edge_index[1].bincount(edges.edge_weight, minlength=self.num_pois)
        self.long_tail = LongTailLoss(frequencies, self.settings.adjustment)

    def prune(self, visits: HeteroData) -> HeteroData:
        """The user-POI graph as the denoiser leaves it."""
        return self.visit_conv.prune(visits, VISITS, (self.user_embedding.weight, self.poi_embedding.weight))

    def embed_pois(self, only: Tensor | None = None) -> Tensor:
        """``[P, d_p]``, or ``only`` some rows: the mean of both graphs' embeddings (Eq. 6-8)."""
        if self.frozen_pois is not None:
            return self.frozen_pois if only is None else self.frozen_pois[only]
        users, pois = self.user_embedding.weight, self.poi_embedding.weight
        visited = self.visit_conv((users, pois), self.visit_index, self.visit_count, targets=only)
        if only is None:
            moved = self.move_conv(pois, self.move_index, self.move_weight)
        else:
            edges, at = Edges(self.move_index, None, self.num_pois, self.num_pois).into(only)
            moved = self.move_conv.lin(
                gather_sum(pois, self.move_weight[at], edges.source, edges.target, len(only))
            )
        return (F.leaky_relu(visited, NEGATIVE_SLOPE) + F.leaky_relu(moved, NEGATIVE_SLOPE)) / 2

    def forward(self, windows: Windows) -> Tensor:
        """``[N, d_p + d_u]``: the input of the prediction layer at each scored step (Eq. 1-4)."""
        checkins, rows = windows.checkins, windows.rows
        pois = self._embed(checkins.poi[rows])
        pois = F.dropout1d(pois, self.settings.poi_dropout, self.training)
        tokens = torch.cat([pois, self.time_embedding(checkins.hour_of_week[rows])], dim=-1)
        states = self.spatial_attention(self.project(self.encoder(tokens)), checkins.position[rows])
        users = self.user_embedding(checkins.user[windows.steps])
        hidden = torch.cat([windows.pick(states), users], dim=-1)
        return F.dropout(hidden, self.settings.output_dropout, self.training)

    def _embed(self, poi: Tensor) -> Tensor:
        # On a GPU the whole graph costs less than waiting to learn which POIs the batch has.
        if not self.training or poi.device.type != "cpu":
            return look_up(self.constant("pois", self.embed_pois), poi)
        distinct, index = poi.unique(return_inverse=True)
        return look_up(self.embed_pois(distinct[distinct < self.num_pois]), index)

    def joint_loss(self, hidden: Tensor, next_poi: Tensor, next_hour: Tensor) -> Tensor:
        """Eq. 16: cross-entropy, the long-tail loss and the time task under learnable weights."""
        plain, adjusted = self.long_tail.with_cross_entropy(
            hidden, self.poi_head.weight, self.poi_head.bias, next_poi
        )
        losses = [plain] * self.settings.cross_entropy + [adjusted] * self.settings.long_tail_loss
        if self.time_head is not None:
            losses.append(F.mse_loss(self.time_head(hidden)[:, 0], next_hour.to(plain.dtype) / WEEK_HOURS))
        loss = self.loss_weights(torch.stack(losses))
        if self.settings.edge_loss:
            nodes = self.user_embedding.weight, self.poi_embedding.weight
            loss = loss + self.settings.edge_loss * self.visit_conv.edge_loss(nodes, self.visit_index)
        return loss

    def loss(self, batch: Windows) -> Tensor:
        following = batch.steps + 1
        return self.joint_loss(
            self(batch), batch.checkins.poi[following], batch.checkins.hour_of_week[following]
        )

    def score_windows(self, windows: Windows) -> LinearScores:
        head, boost = self.poi_head, self.settings.tail_boost
        return LinearScores(
            self(windows), head.weight, self.long_tail.adjust(head.bias, boost) if boost else head.bias
        )

    @torch.no_grad()
    def drop_visits(self) -> None:
        self.register_buffer("frozen_pois", self.embed_pois())
        self.empty_buffers("visit_index", "visit_count", "move_index", "move_weight")
