"""The tensors that every model reads."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

WEEK_HOURS = 168
_EPOCH_HOUR_OF_WEEK = 72  # 1970 began on a Thursday


@dataclass(frozen=True, eq=False)
class Checkins:
    """One row a check-in. A user's rows are adjacent and oldest first.

    A *step* is named by a row: from that row and the user's earlier ones, predict the POI of the next.
    """

    user: Tensor  # [M] int64
    poi: Tensor  # [M] int64
    time: Tensor  # [M] float64, Unix seconds
    utc_offset: Tensor  # [M] int32, minutes; 0 where unknown
    position: Tensor  # [M, 2] float64, degrees of latitude and longitude; NaN where unknown

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        if isinstance(rows, Tensor) and rows.dtype == torch.bool:
            rows = rows.nonzero()[:, 0]
        return type(self)(**{name: column[rows] for name, column in self.columns().items()})

    def columns(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device | str) -> Self:
        return type(self)(**{name: column.to(device) for name, column in self.columns().items()})

    @cached_property
    def num_users(self) -> int:
        return int(self.user.max()) + 1 if len(self) else 0

    @cached_property
    def num_pois(self) -> int:
        return int(self.poi.max()) + 1 if len(self) else 0

    @cached_property
    def rows(self) -> Tensor:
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

    @cached_property
    def hour_of_week(self) -> Tensor:
        """0 to 167 from Monday midnight, in local time where the offset is known."""
        hours = (self.time + 60 * self.utc_offset).div(3600, rounding_mode="floor").long()
        return (hours + _EPOCH_HOUR_OF_WEEK) % WEEK_HOURS

    def visits(self, num_pois: int) -> Tensor:
        """``[num_pois]`` check-ins at each POI."""
        return self.poi.bincount(minlength=num_pois)
