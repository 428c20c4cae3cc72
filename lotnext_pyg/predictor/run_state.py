"""A trained model with all that prediction needs."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.encoding import Ids, as_tensor, encode, numbers_of
from lotnext_pyg.io.ids import conform_ids
from lotnext_pyg.io.options import ReadingOptions
from lotnext_pyg.io.reader import read_table
from lotnext_pyg.io.sources import Source
from lotnext_pyg.models import Model
from lotnext_pyg.models.baselines.counting import Popular
from lotnext_pyg.predictor.catalogue import Catalogue
from lotnext_pyg.predictor.personal_pois import find_personal, is_elsewhere, own_positions
from lotnext_pyg.predictor.venues import described_by_checkins
from lotnext_pyg.ragged import ranges


class RunPart(IntEnum):
    """What a row of a run's history is to the model."""

    FITTED = 0  # counted, or learned from
    TEST = 1  # a test target
    CONTEXT = 2  # only read
    TRIP_START = 3  # the same, and the first of a held-out trip


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """Never changed in place, so threads may share it. Tensors are on the CPU, the model's apart."""

    model: Model
    device: torch.device
    ids: Ids  # all that are known; the model's own come first
    positions: Tensor  # [POIs, 2]; NaN where unknown or personal
    personal: Tensor  # [POIs] whether the place is each user's own, as for "home"
    visits: Tensor  # [POIs] fitted check-ins
    venues: pl.DataFrame  # a row for each POI; see `venues.SCHEMA`
    history: Checkins
    part: Tensor  # [M] of RunPart
    whole: bool  # whether the history has every fitted row
    fitted_until: float  # the time of the last fitted row
    times: TimeConvention
    reading: ReadingOptions
    metrics: dict[str, Any]
    keeps_history: bool = True  # False once it was saved without: later saves store none either
    erased: bool = False  # whether anyone was forgotten, so that saving must clear away older copies

    @cached_property
    def on_device(self) -> Checkins:
        return self.located_history.to(self.device).with_catalogue(len(self.ids.pois))

    @cached_property
    def located_history(self) -> Checkins:
        return self.located(self.history)

    def located(self, checkins: Checkins) -> Checkins:
        """As the model reads them: at the venue table's places, where it has any.

        The stored rows keep theirs.
        """
        if not self.venues["listed"].any():
            return checkins
        listed = as_tensor(self.venues["listed"])[checkins.poi, None]
        positions = self.positions[checkins.poi]
        return replace(checkins, position=positions.where(listed & positions.isfinite(), checkins.position))

    @cached_property
    def catalogue(self) -> Catalogue:
        """The POIs that the model can rank."""
        size = len(self.ids.pois) if self.model.open_catalogue else self.model.num_pois
        visits = self.visits[:size].numpy()
        return Catalogue(
            self.ids.pois[:size],
            self.positions[:size],
            self.personal[:size].numpy(),
            visits,
            self.venues[:size],
        )

    @cached_property
    def popular(self) -> Popular:
        """What answers for a user with no check-in."""
        return self.counting(Popular).to(self.device)

    @cached_property
    def starts(self) -> Tensor:
        """Where each user's rows start, and where the last user's end."""
        return torch.searchsorted(self.history.user, torch.arange(len(self.ids.users) + 1))

    @cached_property
    def user_numbers(self) -> dict[Any, int]:
        """Each user's number, by their id as it is stored."""
        return {user: number for number, user in enumerate(self.ids.users.to_list())}

    def counting(self, kind: type[Popular]) -> Popular:
        """A counting baseline, as if fitted on the same check-ins."""
        baseline = kind(self.model.num_users, self.model.num_pois)
        baseline.visits = self.visits[: baseline.num_pois]
        return baseline

    def rows_of(self, users: Tensor) -> Tensor:
        """The rows of these distinct users, some of whom may be new."""
        users = users[users < len(self.ids.users)].sort().values
        return ranges(self.starts[users], self.starts[users + 1])[0]

    @cached_property
    def categories(self) -> Tensor:
        """``[POIs]``: a category that the history gives each POI, or 0."""
        none = self.history.category.new_zeros(len(self.ids.pois))
        return none.scatter_reduce_(0, self.history.poi, self.history.category, "amax")

    @property
    def remembered(self) -> ReadingOptions:
        """What to read later check-ins with."""
        return replace(self.reading, timezone=self.reading.timezone or self.times.timezone)

    def taking_in(self, source: Source) -> tuple[Checkins, "Run"]:
        """Later check-ins, and this run with their users and POIs added. Its history stays as it is."""
        table = self.conformed(source)
        new, ids = self._numbered(table)
        positions, personal = self.positions_with(new, ids)
        venues = described_by_checkins(self.venues, table, ids.pois)
        visits = F.pad(self.visits, (0, len(ids.pois) - len(self.visits)))
        run = replace(self, ids=ids, positions=positions, personal=personal, visits=visits, venues=venues)
        # Indexes that are still true are not built again for each request.
        vars(run)["starts"] = F.pad(
            self.starts, (0, len(ids.users) - len(self.ids.users)), value=len(self.history)
        )
        if ids.pois is self.ids.pois and positions is self.positions and venues is self.venues:
            vars(run)["catalogue"] = self.catalogue
        return new, run

    def read(self, source: Source) -> tuple[Checkins, Ids]:
        """Later check-ins in this run's numbers, and the ids with any new ones added.

        What they leave unsaid about a known POI is filled in.
        """
        return self._numbered(self.conformed(source))

    def conformed(self, source: Source) -> pl.DataFrame:
        """Later check-ins as a checked table, with this run's kinds of time and id."""
        table = self.times.conform(read_table(source, ReadingOptions(), self.remembered))
        return table.with_columns(
            conform_ids(table["user"], self.ids.users), conform_ids(table["poi"], self.ids.pois)
        )

    def _numbered(self, table: pl.DataFrame) -> tuple[Checkins, Ids]:
        ids = self.ids.extended(table)
        checkins, _ = encode(table, ids)
        is_known = checkins.poi < len(self.positions)
        if "category" not in table and len(self.ids.categories) > 1:
            checkins.category[is_known] = self.categories[checkins.poi[is_known]]
        unplaced = checkins.position[:, 0].isnan() & is_known
        if unplaced.any():
            positions, personal = self.positions_with(checkins, ids)
            own = unplaced & personal[checkins.poi]
            checkins.position[unplaced] = positions[checkins.poi[unplaced]]
            if own.any():
                theirs, _ = self.history[self.rows_of(checkins.user[own].unique())].merged(checkins)
                checkins.position[own] = own_positions(
                    theirs, personal, checkins.user[own], checkins.poi[own]
                )
        return checkins, ids

    def positions_with(self, new: Checkins, ids: Ids) -> tuple[Tensor, Tensor]:
        """``positions`` and ``personal``, with what ``new`` adds to them."""
        positions = self.positions
        personal = self.personal
        if added := len(ids.pois) - len(positions):
            positions = F.pad(positions, (0, 0, 0, added), value=torch.nan)
            personal = F.pad(personal, (0, added))
        moved = new.poi[is_elsewhere(new, positions) & ~personal[new.poi]]
        if len(moved) and self.venues["listed"].any():  # the venue table's place stands
            settled = as_tensor(self.venues["listed"]) & self.positions[:, 0].isfinite()
            moved = moved[~F.pad(settled, (0, added))[moved]]
        if len(moved) == 0:
            return positions, personal
        positions = positions.where(positions.isfinite(), new.poi_positions(len(positions)))
        is_moved = torch.zeros_like(personal).index_fill_(0, moved, True)
        visits = new[is_moved[new.poi]]
        if (moved < len(self.positions)).any():  # a new POI has no earlier visit to look for
            visits, _ = self.history[is_moved[self.history.poi]].merged(visits)
        personal = personal | find_personal(visits, ids.pois, positions)
        return positions.masked_fill(personal[:, None], torch.nan), personal


def known_numbers(values: Any, known: pl.Series) -> tuple[Tensor, pl.Series]:
    """The numbers of the distinct ids that are ``known``, and the other ids."""
    given = conform_ids(values, known).unique(maintain_order=True)
    numbers = numbers_of(given, known)
    return as_tensor(numbers.drop_nulls()), given.filter(numbers.is_null())
