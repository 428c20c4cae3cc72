"""Trips: runs of one user's check-ins. A row's trip never depends on a later row."""

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from lotnext_pyg.data.checkins import Checkins
from lotnext_pyg.data.windows import Windows
from lotnext_pyg.errors import InputError
from lotnext_pyg.ragged import index_within, ranges

_STARTS: WeakKeyDictionary[Checkins, dict["TripRule", Tensor]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class TripRule:
    """What opens a new trip.

    Args:
        gap_hours: A gap that is longer than this.
        each_day: Local midnight.
        longest: A trip that already has this many check-ins.
    """

    gap_hours: float = float("inf")
    each_day: bool = False
    longest: int | None = None

    def starts(self, checkins: Checkins) -> Tensor:
        """``[M]``: the first row of each row's trip."""
        known = _STARTS.setdefault(checkins, {})
        if self not in known:
            rows = checkins.rows
            time = checkins.time
            opens = (rows == checkins.first_row) | (time - time.roll(1) > 3600 * self.gap_hours)
            if self.each_day:
                day = checkins.local_time // 86_400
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
        checkins = windows.checkins
        rows = windows.rows
        first = torch.maximum(rows[:, :1] - count, checkins.first_row[rows[:, :1]])
        past = torch.minimum(first + torch.arange(count + rows.size(1), device=rows.device), rows[:, -1:])
        return past, past[:, None, :] < self.starts(checkins)[rows][:, :, None]


def require_trips(protocol: str) -> None:
    """Refuse a limited history under a protocol that has no trips."""
    if protocol != "trajectory":
        raise InputError(
            f"A limited history ends at the present trip, and the protocol {protocol!r} has no trips. "
            "Choose the protocol 'trajectory'"
        )


def limited_histories(
    history: Checkins, is_fitted: Tensor, opens_trip: Tensor, steps: Tensor
) -> Iterator[tuple[Checkins, Tensor, Tensor]]:
    """Histories in which a step can read only its user's fitted rows and its own trip.

    A user has one sequence in a history, so each of their trips goes into another.

    Args:
        history: All ``M`` check-ins.
        is_fitted: ``[M]``.
        opens_trip: ``[M]``: whether a row is the first of its trip.
        steps: ``[N]`` rows of ``history``.

    Yields:
        A history, some steps as rows of it, and their positions in ``steps``.
    """
    trip = (opens_trip | (history.rows == history.first_row)).cumsum(0)
    trips, trip_of_step = trip[steps].unique(return_inverse=True)
    owner = torch.zeros_like(trips).scatter_(0, trip_of_step, history.user[steps])
    turn = index_within(owner)[trip_of_step]
    for number in turn.unique():
        positions = (turn == number).nonzero()[:, 0]
        own = steps[positions]
        ends = own + 2  # with the target, which scoring looks up
        rows = ranges(history.first_row[own], ends)[0].unique()
        rows = rows[is_fitted[rows] | torch.isin(trip[rows], trip[own])]
        yield history[rows].with_catalogue(history.num_pois), torch.searchsorted(rows, own), positions
