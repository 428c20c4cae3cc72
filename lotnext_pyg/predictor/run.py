"""A trained model with all that prediction needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.io import read_checkins
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.encoding import Ids, as_tensor, encode, numbers_of
from lotnext_pyg.io.ids import conform_ids
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model
from lotnext_pyg.models.baselines.counting import Popular

# What a row of the history is to the model: counted or learned from, a test target, or only read.
PARTS = ("fitted", "test", "context")
FITTED, TEST, CONTEXT = range(len(PARTS))


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """Never changed in place, so threads may share it. Tensors are on the CPU, the model's apart."""

    model: Model
    device: torch.device
    ids: Ids  # all that are known; the model's own come first
    places: Tensor  # [POIs, 2]
    visits: Tensor  # [POIs] fitted check-ins
    history: Checkins
    part: Tensor  # [M] of PARTS
    whole: bool  # whether the history has every fitted row
    fitted_until: float  # the time of the last fitted row
    times: TimeConvention
    metrics: dict[str, Any]
    keeps_history: bool = True  # False once it was saved without: later saves store none either
    erased: bool = False  # whether anyone was forgotten, so that saving must clear away older copies

    @cached_property
    def on_device(self) -> Checkins:
        return self.history.to(self.device).with_catalogue(len(self.ids.pois))

    @cached_property
    def starts(self) -> Tensor:
        """Where each user's rows start, and where the last user's end."""
        return torch.searchsorted(self.history.user, torch.arange(len(self.ids.users) + 1))

    def counting(self, kind: type[Popular]) -> Popular:
        """A counting baseline, as if fitted on the same check-ins."""
        baseline = kind(self.model.num_users, self.model.num_pois)
        baseline.visits = self.visits[: baseline.num_pois]
        return baseline

    def rows_of(self, users: Tensor) -> Tensor:
        """The rows of these distinct users, some of whom may be new."""
        users = users[users < len(self.ids.users)].sort().values
        starts, sizes = self.starts[users], self.starts[users + 1] - self.starts[users]
        return torch.arange(int(sizes.sum())) + (starts - sizes.cumsum(0) + sizes).repeat_interleave(sizes)

    def read(self, source: Source) -> tuple[Checkins, Ids]:
        """Later check-ins in this run's numbers, and the ids with any new ones added."""
        table = self.times.conform(read_checkins(source, timezone=self.times.timezone))
        table = table.with_columns(
            conform_ids(table["user"], self.ids.users), conform_ids(table["poi"], self.ids.pois)
        )
        ids = self.ids.extended(table)
        checkins, _ = encode(table, ids)
        unplaced = checkins.position[:, 0].isnan() & (checkins.poi < len(self.places))
        checkins.position[unplaced] = self.places[checkins.poi[unplaced]]
        return checkins, ids

    def places_with(self, new: Checkins, ids: Ids) -> Tensor:
        """``places``, with those that only ``new`` has."""
        if not self.places[new.poi.clamp(max=len(self.places) - 1), 0].isnan().any() and len(ids.pois) == len(
            self.places
        ):
            return self.places
        places = new.poi_positions(len(ids.pois))
        places[: len(self.places)] = self.places.where(self.places.isfinite(), places[: len(self.places)])
        return places


def known_numbers(values: Any, known: pl.Series) -> tuple[Tensor, pl.Series]:
    """The numbers of the distinct ids that are ``known``, and the other ids."""
    given = conform_ids(values, known).unique(maintain_order=True)
    numbers = numbers_of(given, known)
    return as_tensor(numbers.drop_nulls()), given.filter(numbers.is_null())
