"""The tensors that every model reads."""

from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self, TypeVar

import torch
from torch import Tensor

WEEK_HOURS = 168
Seconds = TypeVar("Seconds", Tensor, float)
_EPOCH_HOUR_OF_WEEK = 72  # 1970 began on a Thursday


def local_time(time: Seconds, utc_offset: Seconds) -> Seconds:
    """Unix seconds as a clock shows them that is ``utc_offset`` minutes ahead."""
    return time + 60 * utc_offset


@dataclass(frozen=True, eq=False)
class Checkins:
    """One row a check-in. A user's rows are adjacent and oldest first.

    A *step* is named by a row: from that row and the user's earlier ones, predict the POI of the next.

    Args:
        user: ``[M]`` int64.
        poi: ``[M]`` int64.
        time: ``[M]`` float64 Unix seconds.
        utc_offset: ``[M]`` int32 minutes, or 0 where unknown.
        position: ``[M, 2]`` float64 degrees of latitude and longitude, or NaN where unknown.
        category: ``[M]`` int32, from 1, or 0 where unknown.
    """

    user: Tensor
    poi: Tensor
    time: Tensor
    utc_offset: Tensor
    position: Tensor
    category: Tensor

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        if isinstance(rows, Tensor) and rows.dtype == torch.bool:
            rows = rows.nonzero()[:, 0]
        columns = self.columns().items()
        if isinstance(rows, slice):
            return type(self)(**{name: column[rows] for name, column in columns})
        return type(self)(**{name: column.index_select(0, rows) for name, column in columns})

    def columns(self) -> dict[str, Tensor]:
        """The six tensors, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device | str) -> Self:
        """These rows on a device. The copy is kept, so that moving each batch moves them only once."""
        device = torch.device(device)
        if self.user.device == device:
            return self
        if device not in self._copies:
            columns = {name: column.to(device) for name, column in self.columns().items()}
            self._copies[device] = type(self)(**columns)
        return self._copies[device]

    @cached_property
    def _copies(self) -> dict[torch.device, Self]:
        return {}

    def with_catalogue(self, num_pois: int) -> Self:
        """The same rows, as part of a history with this many POIs."""
        if num_pois == self.num_pois:
            return self
        wider = copy(self)
        vars(wider)["num_pois"] = num_pois
        return wider

    def repeats(self, held: Tensor | None = None) -> Tensor:
        """``[M]``: whether a row only says again what an earlier one with its user, time and POI said.

        Where times are dates with no clock, such a row is a return on the same day. It then repeats only
        a row that is already ``held`` (``[M]`` bool), and each of those accounts for one row.
        """
        tied = (self.user.diff() == 0) & (self.time.diff() == 0)
        after = torch.cat([tied.new_zeros(1), tied])[: len(self)]
        rows = (after | after.roll(-1)).nonzero()[:, 0]
        keys, order = ((~after[rows]).cumsum(0) * self.num_pois + self.poi[rows]).sort(stable=True)
        rows = rows[order]
        first = torch.searchsorted(keys, keys)
        nth = torch.arange(len(rows), device=rows.device) - first
        repeated = nth > 0
        if repeated.any():
            copies = torch.zeros_like(nth)
            if held is not None:
                copies.index_add_(0, first, held[rows].long())
            repeated &= ~self._clockless()[rows] | (nth < 2 * copies[first])
        return torch.zeros_like(after).index_fill_(0, rows[repeated], True)

    def _clockless(self) -> Tensor:
        """``[M]``: the rows at midnight, if most are, as their times are then dates."""
        midnight = (self.time % 86_400 == 0) | (self.local_time % 86_400 == 0)
        return midnight & (2 * midnight.sum() > len(self))

    def revisits(self) -> Tensor:
        """``[M]``: whether the user has been at this POI before."""
        keys, order = (self.user * self.num_pois + self.poi).sort(stable=True)
        return torch.zeros_like(keys, dtype=torch.bool).index_fill_(0, order[1:][keys.diff() == 0], True)

    def time_order(self) -> Tensor:
        """``[M]``: the rows of all users, oldest first."""
        # torch sorts integers several times faster than floats.
        return (self.time * 1e6).long().sort(stable=True).indices

    def merged(self, new: Self) -> tuple[Self, Tensor]:
        """These rows and the new ones that repeat none; and for each, its row here, or -1 if it is new."""
        columns = {name: torch.cat([old, getattr(new, name)]) for name, old in self.columns().items()}
        both = type(self)(**columns)
        order = both.time_order()
        order = order[both.user[order].sort(stable=True).indices]
        both = both[order]
        held = order < len(self)
        kept = held | ~both.repeats(held)
        return both if kept.all() else both[kept], order.where(held, -1)[kept]

    @cached_property
    def num_users(self) -> int:
        """One more than the highest user number."""
        return int(self.user.max()) + 1 if len(self) else 0

    @cached_property
    def num_pois(self) -> int:
        """One more than the highest POI number."""
        return int(self.poi.max()) + 1 if len(self) else 0

    @cached_property
    def num_categories(self) -> int:
        """One more than the highest category number, as 0 stands for none."""
        return int(self.category.max()) + 1 if len(self) else 1

    @cached_property
    def rows(self) -> Tensor:
        """``[M]``: 0 to M - 1."""
        return torch.arange(len(self), device=self.user.device)

    @cached_property
    def _bounds(self) -> tuple[Tensor, Tensor]:
        _, sequence, lengths = self.user.unique_consecutive(return_inverse=True, return_counts=True)
        ends = lengths.cumsum(0)
        return (ends - lengths)[sequence], (ends - 1)[sequence]

    @property
    def first_row(self) -> Tensor:
        """For each row, the first row of its user."""
        return self._bounds[0]

    @property
    def last_row(self) -> Tensor:
        """For each row, the last row of its user."""
        return self._bounds[1]

    @cached_property
    def steps(self) -> Tensor:
        """The rows that have a next check-in."""
        return (self.rows < self.last_row).nonzero()[:, 0]

    @property
    def local_time(self) -> Tensor:
        """``[M]``: seconds since 1970 by the local clock, where the offset is known."""
        return local_time(self.time, self.utc_offset)

    @cached_property
    def hour_of_week(self) -> Tensor:
        """0 to 167 from Monday midnight, in local time where the offset is known."""
        hours = self.local_time.div(3600, rounding_mode="floor").long()
        return (hours + _EPOCH_HOUR_OF_WEEK) % WEEK_HOURS

    def visits(self, num_pois: int) -> Tensor:
        """``[num_pois]`` check-ins at each POI."""
        return self.poi.bincount(minlength=num_pois)

    def poi_positions(self, num_pois: int) -> Tensor:
        """``[num_pois, 2]``: where each POI was first seen; NaN if nowhere."""
        time = self.time.where(self.position[:, 0].isfinite(), torch.inf)
        earliest = time.new_full((num_pois,), torch.inf).scatter_reduce_(0, self.poi, time, "amin")
        rows = self.rows.where(time == earliest[self.poi], len(self))
        first = rows.new_full((num_pois,), len(self)).scatter_reduce_(0, self.poi, rows, "amin")
        return self.position[first.clamp(max=len(self) - 1)].where(first[:, None] < len(self), torch.nan)
