"""LBSN2Vec: "Revisiting User Mobility and Social Relationships in LBSNs" (Yang et al., WWW 2019)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lotnext_pyg.data import Checkins, Steps
from lotnext_pyg.data.checkins import WEEK_HOURS
from lotnext_pyg.models.base import Model, Settings
from lotnext_pyg.models.baselines.parts import CATEGORIES, category_of, drawn, evenly_by_owner
from lotnext_pyg.models.scores import LinearScores
from lotnext_pyg.models.state import declare_observed, derived
from lotnext_pyg.models.vectors import UserVectors, Vectors

_KINDS = ("user", "hour", "poi", "category")


@dataclass(frozen=True, kw_only=True)
class LBSN2VecSettings(Settings):
    """The settings of :class:`LBSN2Vec`."""

    channels: int = 128
    negatives: int = 10
    batch_size: int = 1024

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels", "batch_size")


class LBSN2Vec(Model):
    """Each check-in pulls its user, hour of the week, POI and category towards one axis.

    Departures: there are no friendships, so no walks; the query's hour is that of the current check-in;
    training is by Adam, in batches. Scores are sums of cosines, so its probabilities give only an order.

    See `its paper <https://doi.org/10.1145/3308558.3313635>`_.

    Args:
        num_users: The fitted users.
        num_pois: The POIs that it ranks.
        settings: By default, ``LBSN2VecSettings()``.
    """

    settings_class = LBSN2VecSettings
    settings: LBSN2VecSettings

    def __init__(self, num_users: int, num_pois: int, settings: LBSN2VecSettings | None = None) -> None:
        super().__init__(num_users, num_pois, settings)
        declare_observed(self, *(f"{kind}_odds" for kind in _KINDS))
        channels = self.settings.channels
        others = (Vectors(count, channels, channels**-0.5) for count in (WEEK_HOURS, num_pois, CATEGORIES))
        self.tables = nn.ModuleList([UserVectors(num_users, channels, channels**-0.5), *others])

    def observe(self, fitted: Checkins) -> None:
        for kind, nodes in zip(_KINDS, _members(fitted, fitted.rows), strict=True):
            setattr(self, f"{kind}_odds", (nodes.bincount().double() ** 0.75).cumsum(0))

    def batches(self, fitted: Checkins) -> list[Steps]:
        return [Steps(fitted, rows) for rows in evenly_by_owner(fitted.user).split(self.settings.batch_size)]

    def loss(self, batch: Steps) -> Tensor:
        members = _members(batch.checkins, batch.steps)
        present: list[Tensor | int] = [1, 1, 1, members[3][:, None] > 0]
        own = []
        false = []
        for kind, table, nodes, there in zip(_KINDS, self.tables, members, present, strict=True):
            negatives = drawn(self.get_buffer(f"{kind}_odds"), len(nodes), self.settings.negatives)
            distinct, index = torch.cat([nodes[:, None], negatives], dim=1).unique(return_inverse=True)
            units = F.normalize(table(distinct), dim=-1)
            own.append(F.embedding(index[:, 0], units) * there)
            false.append(F.embedding(index[:, 1:], units).sum(1) * there)
        together = torch.stack(own).sum(0)
        return ((torch.stack(false).sum(0) - together) * F.normalize(together.detach(), dim=-1)).sum(1).mean()

    def score(self, history: Checkins, steps: Tensor) -> LinearScores:
        users, hours, pois, _ = self.tables
        query = F.normalize(users(history.user[steps])) + F.normalize(hours(history.hour_of_week[steps]))
        return LinearScores.unbiased(query, derived(self, lambda: F.normalize(pois.get_parameter("weight"))))


def _members(checkins: Checkins, rows: Tensor) -> list[Tensor]:
    return [checkins.user[rows], checkins.hour_of_week[rows], checkins.poi[rows], category_of(checkins, rows)]
