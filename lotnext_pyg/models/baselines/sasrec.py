"""SASRec: "Self-Attentive Sequential Recommendation" (Kang and McAuley, ICDM 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import torch.nn.functional as F
from torch import nn

from lotnext_pyg.data import Windows
from lotnext_pyg.models.scores import LinearScores
from lotnext_pyg.models.vectors import Vectors
from lotnext_pyg.models.windowed import WindowModel, WindowSettings
from lotnext_pyg.nn import CausalTransformer


@dataclass(frozen=True, kw_only=True)
class SASRecSettings(WindowSettings):
    """The settings of :class:`SASRec`, beside those of every window model.

    Args:
        channels: The width of the POI vectors and of the Transformer.
        blocks: The Transformer's blocks.
        heads: The attention heads of each.
        dropout: On the input, and inside the Transformer.
    """

    channels: int = 64
    blocks: int = 2
    heads: int = 1
    dropout: float = 0.2
    window: int = 50
    learning_rate: float = 0.003
    refit_epochs: int = 6
    min_gain: float = 0.005
    choices: ClassVar = {
        "learning_rate": (0.001, 0.003, 0.01),
        "dropout": (0.1, 0.2, 0.5),
        "window": (20, 50, 100),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "heads")
        self.require_multiple("channels", self.heads)


class SASRec(WindowModel):
    """A causal Transformer on the user's latest POIs, whose output is matched against the same POI vectors.

    It is from `"Self-Attentive Sequential Recommendation" <https://arxiv.org/abs/1808.09781>`_, and reads no
    time, place or user id.

    Departures: cross-entropy over every POI, where the paper draws one negative; layer norm comes after each
    sub-layer, not before; every step of a long history is trained on, not just the last window.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``SASRecSettings()``.
    """

    settings_class = SASRecSettings
    settings: SASRecSettings

    def __init__(self, num_users: int, num_pois: int, settings: SASRecSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        settings = self.settings
        self.pois = Vectors(num_pois, settings.channels, std=0.05)
        self.input_norm = nn.LayerNorm(settings.channels)
        self.encoder = CausalTransformer(
            settings.channels,
            max_length=settings.window,
            blocks=settings.blocks,
            heads=settings.heads,
            feedforward=settings.channels,
            dropout=settings.dropout,
        )

    def score_windows(self, windows: Windows) -> LinearScores:
        inputs = self.input_norm(self.pois(windows.checkins.poi[windows.rows]))
        states = self.encoder(F.dropout(inputs, self.settings.dropout, self.training))
        return LinearScores.unbiased(windows.pick(states), self.pois.weight)
