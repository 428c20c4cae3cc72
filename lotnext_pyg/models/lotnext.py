"""LoTNext, from "Taming the Long Tail in Human Mobility Prediction" (Xu et al., NeurIPS 2024)."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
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
from lotnext_pyg.models.state import declare_observed, derived
from lotnext_pyg.models.vectors import UserVectors, Vectors, look_up, look_up_computed
from lotnext_pyg.models.windowed import WindowModel, WindowSettings
from lotnext_pyg.nn import CausalTransformer, LongTailDenoiseConv, LongTailLoss, LossWeights, SpatialAttention
from lotnext_pyg.nn.convolve import convolve, convolve_bipartite, is_plain_denoiser, is_plain_gcn
from lotnext_pyg.nn.denoise_conv import SCORERS
from lotnext_pyg.nn.edge_mlp import NEGATIVE_SLOPE
from lotnext_pyg.nn.edges import Edges
from lotnext_pyg.nn.long_tail_loss import both_losses

_TAIL_BOOSTS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0)
# A user's or a POI's vector is in few batches, so it starts at a multiple of the learning rate, which falls
# to 1. These were chosen on validation.
_VECTORS = ("user_embedding.weight", "poi_embedding.weight", "poi_head.weight")
_FIRST_VECTOR_RATE = 5.0
_VECTOR_RATE_DECAY = 0.85  # each epoch
_REFIT_VECTOR_RATE = 2.0
_REFIT_NETWORK_RATE = 0.5


@dataclass(frozen=True, kw_only=True)
class LoTNextSettings(WindowSettings):
    """The settings of :class:`LoTNext`, beside those of every window model.

    Each of the paper's ablations is made by turning one of the last four off.

    Args:
        channels: d_p and d_u, the width of a POI's and of a user's vector.
        time_channels: d_t, the width of an hour's vector.
        blocks: The Transformer's blocks.
        heads: The attention heads of each.
        feedforward: The width of each block's hidden layer.
        dropout: The chance of dropout inside the Transformer.
        poi_dropout: The chance that a training step's POI is hidden.
        output_dropout: The chance of dropout before the prediction layer.
        threshold: delta of Eq. 7.
        scorer: ``"mlp"`` is Eq. 6 as printed, and ``"agreement"`` the layer's own default.
        edge_loss: The weight of ``LongTailDenoiseConv.edge_loss``, which the paper does not have.
        distance_decay: beta of Eq. 3, per kilometre.
        pairwise_distance: False is Eq. 3-4 as printed.
        adjustment: tau of Eq. 9.
        tail_boost: How much of that adjustment is added in ranking. With ``"validation"``, validation
            chooses. ``None`` means that too, or 0 without ``long_tail_loss``.
        denoise: Prune the user-POI graph.
        long_tail_loss: Train on Eq. 14.
        cross_entropy: Train on Eq. 5.
        time_task: Train on Eq. 15.
    """

    channels: int = 10
    time_channels: int = 6
    blocks: int = 2
    heads: int = 2
    feedforward: int = 32
    dropout: float = 0.1
    poi_dropout: float = 0.4
    output_dropout: float = 0.1
    threshold: float = 0.5
    scorer: str = "mlp"
    edge_loss: float = 0.0
    distance_decay: float = 10.0
    pairwise_distance: bool = True
    adjustment: float = 1.2
    tail_boost: float | Literal["validation"] | None = None
    min_gain: float = 0.01
    refit_epochs: int = 9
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
        if self.scorer not in SCORERS:
            raise InputError(f"The setting scorer must be one of {SCORERS}, not {self.scorer!r}")
        if self.threshold > 1:
            raise InputError("The setting threshold must lie in [0, 1]")

    def ranking_choices(self) -> dict[str, tuple[Any, ...]]:
        is_open = self.tail_boost == "validation" or (self.tail_boost is None and self.long_tail_loss)
        return {"tail_boost": _TAIL_BOOSTS} if is_open else {}


class LoTNext(WindowModel):
    """Two GCNs embed the POIs, a causal Transformer reads a window of them, a linear layer scores.

    This is the model of `"Taming the Long Tail in Human Mobility Prediction"
    <https://openreview.net/forum?id=wT2TIfHKp8>`_. A subclass may replace ``visit_conv`` or ``move_conv``
    by any PyG convolution of the same width, and ``long_tail`` by another loss.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``LoTNextSettings()``.

    Shapes:
        - **input:** a batch of :class:`~lotnext_pyg.data.Windows` with ``N`` scored steps.
        - **output:** ``[N, 2 * channels]``, which ``poi_head`` turns into logits.
    """

    settings_class = LoTNextSettings
    settings: LoTNextSettings
    visit_index: Tensor
    visit_count: Tensor
    move_index: Tensor
    move_weight: Tensor
    frozen_pois: Tensor | None  # stands in for the graphs once they are dropped

    def __init__(self, num_users: int, num_pois: int, settings: LoTNextSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        declare_observed(self, "visit_index", "visit_count", "move_index", "move_weight", "frozen_pois")
        settings = self.settings
        channels = settings.channels
        token_channels = settings.channels + settings.time_channels
        self.user_embedding = UserVectors(num_users, channels, std=0.3)
        self.poi_embedding = Vectors(num_pois, channels, std=0.3)
        self.time_embedding = Vectors(WEEK_HOURS, settings.time_channels, std=0.3)

        self.visit_conv = LongTailDenoiseConv(
            channels,
            channels,
            threshold=settings.threshold if settings.denoise else 0,
            scorer=settings.scorer,
            bias=False,
            validate=False,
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
        self.long_tail = LongTailLoss(torch.ones(num_pois), settings.adjustment)
        self.long_tail.register_buffer("alpha", self.long_tail.alpha, persistent=False)  # it is counted
        self.loss_weights = LossWeights(settings.cross_entropy + settings.long_tail_loss + settings.time_task)

    def observe(self, fitted: Checkins) -> None:
        self.set_graphs(user_poi_graph(fitted, self.num_pois), transition_graph(fitted, self.num_pois))

    @torch.no_grad()
    def pretrain(self, fitted: Checkins) -> None:
        """Start from each POI's popularity."""
        if isinstance(self.poi_head, nn.Linear) and self.poi_head.bias is not None:  # a subclass's may not be
            log_visits = fitted.visits(self.num_pois).log1p()
            self.poi_head.bias.copy_(log_visits - log_visits.mean())

    def optimizer(self) -> torch.optim.Optimizer:
        """AdamW with two groups: the vectors of users and POIs, and then all else."""
        parameters = dict(self.named_parameters())
        vectors = [parameters.pop(name) for name in _VECTORS if name in parameters]
        others = list(parameters.values())
        groups = [{"params": vectors}, {"params": others}]
        settings = self.settings
        return torch.optim.AdamW(
            groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )

    def scheduler(self, optimizer: torch.optim.Optimizer) -> LRScheduler | None:
        """A higher rate for the vectors at first. A subclass with its own optimizer gets no schedule."""
        if type(self).optimizer is not LoTNext.optimizer:
            return None
        if self.is_refitting:
            return LambdaLR(optimizer, [lambda _: _REFIT_VECTOR_RATE, lambda _: _REFIT_NETWORK_RATE])
        return LambdaLR(
            optimizer, [lambda done: max(1, _FIRST_VECTOR_RATE * _VECTOR_RATE_DECAY**done), lambda _: 1]
        )

    def set_graphs(self, visits: HeteroData, moves: Data) -> None:
        """Use these graphs, and the POI frequencies that the first implies."""
        edges = visits[VISITS]
        self.visit_index = edges.edge_index
        self.visit_count = edges.edge_weight
        # A POI gathers from the POIs that people went on to.
        index, weight = gcn_norm(moves.edge_index.flip(0), moves.edge_weight, self.num_pois)
        gathers = Edges(index, weight, self.num_pois, self.num_pois)
        gathers.sort_by_target()
        self.move_index = gathers.index
        self.move_weight = cast(Tensor, gathers.weight)
        if hasattr(self.long_tail, "observe"):
            self.long_tail.observe(edges.edge_index[1].bincount(edges.edge_weight, minlength=self.num_pois))
        if any(map(nn.parameter.is_lazy, self.parameters())):  # the optimizer needs their sizes
            with torch.no_grad():
                self.to(edges.edge_index.device).embed_pois()

    @property
    def replayable(self) -> bool:  # type: ignore[override]
        """Whether a step can be captured as a CUDA graph, which needs the stock convolutions."""
        return is_plain_denoiser(self.visit_conv) and is_plain_gcn(self.move_conv)

    def prune(self, visits: HeteroData) -> HeteroData:
        """The user-POI graph as the denoiser leaves it."""
        return self._denoiser().prune(visits, VISITS, (self.user_embedding.weight, self.poi_embedding.weight))

    def _denoiser(self) -> LongTailDenoiseConv:
        if not isinstance(self.visit_conv, LongTailDenoiseConv):
            raise InputError(f"Pruning and edge_loss need a LongTailDenoiseConv, not {self.visit_conv}")
        return self.visit_conv

    def _linear_head(self) -> nn.Linear:
        if type(self.poi_head).forward is not nn.Linear.forward:  # the losses read its weights directly
            raise InputError("poi_head must be a plain nn.Linear. For another, write loss and score_windows")
        return self.poi_head

    def embed_users(self) -> Tensor:
        """``[U, d_u]``: each fitted user's vector."""
        return self.user_embedding.weight

    def embed_pois(self, only: Tensor | None = None) -> Tensor:
        """``[P, d_p]``, or ``only`` some rows: the mean of both graphs' embeddings (Eq. 6-8)."""
        if self.frozen_pois is not None:
            return self.frozen_pois if only is None else self.frozen_pois[only]
        users = self.user_embedding.weight
        pois = self.poi_embedding.weight
        visited = convolve_bipartite(self.visit_conv, (users, pois), self.visit_index, self.visit_count, only)
        moved = convolve(self.move_conv, pois, self.move_index, self.move_weight, only)
        return (F.leaky_relu(visited, NEGATIVE_SLOPE) + F.leaky_relu(moved, NEGATIVE_SLOPE)) / 2

    def forward(self, windows: Windows) -> Tensor:
        """``[N, d_p + d_u]``: the input of the prediction layer at each scored step (Eq. 1-4)."""
        checkins = windows.checkins
        rows = windows.rows
        pois = self._embed(checkins.poi[rows])
        pois = F.dropout1d(pois, self.settings.poi_dropout, self.training)
        tokens = torch.cat([pois, self.time_embedding(checkins.hour_of_week[rows])], dim=-1)
        states = self.spatial_attention(self.project(self.encoder(tokens)), checkins.position[rows])
        users = self.user_embedding(checkins.user[windows.steps])
        hidden = torch.cat([windows.pick(states), users], dim=-1)
        return F.dropout(hidden, self.settings.output_dropout, self.training)

    def _embed(self, poi: Tensor) -> Tensor:
        if not self.training:
            return look_up(derived(self, self.embed_pois), poi)
        return look_up_computed(self.embed_pois, self.num_pois, poi)

    def joint_loss(self, hidden: Tensor, next_poi: Tensor, next_hour: Tensor) -> Tensor:
        """Eq. 16: cross-entropy, the long-tail loss and the time task under learnable weights."""
        head = self._linear_head()
        if self.settings.long_tail_loss:
            plain, adjusted = both_losses(self.long_tail, head, hidden, next_poi)
            losses = [plain, adjusted] if self.settings.cross_entropy else [adjusted]
        else:
            plain = LinearScores.of(head, hidden).cross_entropy(next_poi).mean()
            losses = [plain]
        if self.time_head is not None:
            losses.append(F.mse_loss(self.time_head(hidden)[:, 0], next_hour.to(plain.dtype) / WEEK_HOURS))
        loss = self.loss_weights(torch.stack(losses))
        if self.settings.edge_loss:
            nodes = self.user_embedding.weight, self.poi_embedding.weight
            loss = loss + self.settings.edge_loss * self._denoiser().edge_loss(nodes, self.visit_index)
        return loss

    def loss(self, batch: Windows) -> Tensor:
        return self.joint_loss(self(batch), batch.next_poi, batch.next_hour)

    def score_windows(self, windows: Windows) -> LinearScores:
        head = self._linear_head()
        bias: Tensor = head.bias
        boost = self.settings.tail_boost
        if isinstance(boost, float) and boost:  # it is no number until validation has chosen
            bias = self.long_tail.adjust(bias, boost)
        return LinearScores(self(windows), head.weight, bias)

    @torch.no_grad()
    def drop_visits(self) -> None:
        self.frozen_pois = self.embed_pois()
        self.visit_index = self.move_index = self.visit_index.new_empty(2, 0)
        self.visit_count = self.move_weight = self.visit_count.new_empty(0)
