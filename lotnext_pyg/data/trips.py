"""Trips: runs of one user's check-ins. A row's trip never depends on a later row."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from lotnext_pyg.data.checkins import Checkins
from lotnext_pyg.data.windows import Windows

_STARTS: WeakKeyDictionary[Checkins, dict["TripRule", Tensor]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class TripRule:
    """What opens a new trip."""

    gap_hours: float = float("inf")  # a longer gap
    each_day: bool = False  # local midnight
    longest: int | None = None  # a trip that already has this many check-ins

    def starts(self, checkins: Checkins) -> Tensor:
        """``[M]``: the first row of each row's trip."""
        known = _STARTS.setdefault(checkins, {})
        if self not in known:
            rows, time = checkins.rows, checkins.time
            opens = (rows == checkins.first_row) | (time - time.roll(1) > 3600 * self.gap_hours)
            if self.each_day:
                day = (time + 60 * checkins.utc_offset) // 86_400
                opens |= day != day.roll(1)
            start = (rows * opens).cummax(0).values
            known[self] = start if self.longest is None else rows - (rows - start) % self.longest
        return known[self]

    def windows(self, checkins: Checkins, steps: Tensor) -> Windows:
        """One window for each trip that has any of these steps. ``pick`` gives them in this order."""
        starts, trip = self.starts(checkins)[steps].unique(return_inverse=True)
        nth = steps - starts[trip]
        length = int(nth.max()) + 1
        last = starts.scatter_reduce(0, trip, steps, "amax")
        rows = torch.minimum(starts[:, None] + torch.arange(length, device=steps.device), last[:, None])
        return Windows(checkins, rows, trip * length + nth)

    def past(self, windows: Windows, count: int) -> tuple[Tensor, Tensor]:
        """Each window with up to ``count`` rows before it, ``[B, W]``; and ``[B, L, W]``, which of those
        lie in an earlier trip than each of the window's own.
        """
        checkins, rows = windows.checkins, windows.rows
        first = torch.maximum(rows[:, :1] - count, checkins.first_row[rows[:, :1]])
        past = torch.minimum(first + torch.arange(count + rows.size(1), device=rows.device), rows[:, -1:])
        return past, past[:, None, :] < self.starts(checkins)[rows][:, :, None]
