"""Which check-ins are kept, fitted and scored."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import torch
from torch import Tensor

from lotnext_pyg.data.checkins import Checkins
from lotnext_pyg.data.trips import TripRule
from lotnext_pyg.errors import InputError

PAPER_MIN_CHECKINS = 101
PAPER_WINDOW = 20
TRAJECTORY_MIN_CHECKINS = 10
_TRIPS = TripRule(gap_hours=24)
_SPLIT_BY_USER = ("paper", "leave-last-out")


class Part(IntEnum):
    """The part of a split that a check-in is in."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    UNSCORED = 3  # held out, and read as history, but no target


@dataclass(frozen=True)
class Stage:
    """What a model may learn from, and the steps that it is then scored on.

    Args:
        fitted: The check-ins to learn from.
        num_pois: The catalogue. POIs 0 to ``num_pois - 1`` are ranked, and any other target is a miss.
        history: All check-ins. A step may read its user's rows up to itself.
        steps: ``[N]`` rows of ``history``, each of which comes just before a target.
        forecasts: Whether the steps are later than other users' fitted check-ins too.
    """

    fitted: Checkins
    num_pois: int
    history: Checkins
    steps: Tensor
    forecasts: bool = True

    def narrowing(self, epochs: int) -> list[Checkins]:
        """What each epoch of a final fit reads: all the fitted check-ins, then the latest half, then quarter.

        Each gets a third of the epochs. The latest are the ones that the selected weights have not seen.
        """
        parts = [self.fitted, self._latest_fitted(0.5), self._latest_fitted(0.25)]
        return [parts[len(parts) * epoch // epochs] for epoch in range(epochs)]

    def _latest_fitted(self, share: float) -> Checkins:
        """The last by the calendar, or else each user's last; but all, if those would make no step."""
        fitted = self.fitted
        if self.forecasts:
            latest = fitted[fitted.time >= fitted.time.kthvalue(1 + int((1 - share) * len(fitted))).values]
        else:
            latest = fitted[fitted.last_row - fitted.rows <= share * (fitted.last_row - fitted.first_row)]
        return latest if len(latest.steps) else fitted

    def to(self, device: torch.device | str) -> "Stage":
        """This stage on a device."""
        return replace(
            self, fitted=self.fitted.to(device), history=self.history.to(device), steps=self.steps.to(device)
        )


@dataclass(frozen=True)
class Split:
    """The check-ins that a protocol keeps, each in one part.

    Users and POIs are numbered by first appearance, part by part. So those of a fitted part are always the
    lowest numbers, and no later row can change them.

    Args:
        protocol: Its name.
        checkins: The ``M`` rows that it keeps.
        part: ``[M]``: each row's :class:`Part`.
        source_rows: ``[M]``: each row's place in the check-ins that were split.
        opens_trip: ``[M]``: under ``trajectory``, whether a row is the first of its trip.
    """

    protocol: str
    checkins: Checkins
    part: Tensor
    source_rows: Tensor
    opens_trip: Tensor | None = None

    # A stage copies its fitted rows, so it is made on request, and not kept.
    @property
    def validation(self) -> Stage:
        """Fit on the training part, and score the validation part."""
        return self._stage(self.is_fitted(refit=False), self._steps_to(self.part == Part.VALIDATION))

    @property
    def test(self) -> Stage:
        """Fit on both, and score the test part."""
        return self.test_stage(refit=True)

    def test_stage(self, refit: bool) -> Stage:
        """``test``; or without ``refit``, the same for a model that is fitted on the training part alone."""
        return self._stage(self.is_fitted(refit), self._steps_to(self.is_tested(refit)))

    def is_fitted(self, refit: bool) -> Tensor:
        """``[M]``: the training part, and with ``refit`` the validation part too."""
        return self.part <= (Part.VALIDATION if refit else Part.TRAIN)

    def is_tested(self, refit: bool) -> Tensor:
        """``[M]``: the test targets. Under ``trajectory``, their users and POIs must be fitted ones."""
        is_target = self.part == Part.TEST
        if self.opens_trip is None or refit:
            return is_target
        return is_target & _is_known(self.checkins, self.is_fitted(refit) & ~self.opens_trip)

    @cached_property
    def digest(self) -> str:
        """A hash of all that training and testing read."""
        digest = hashlib.sha256()
        for column in (*self.checkins.columns().values(), self.part):
            digest.update(column.contiguous().numpy().data)
        return digest.hexdigest()

    def _steps_to(self, is_target: Tensor) -> Tensor:
        return self.checkins.steps[is_target[self.checkins.steps + 1]]

    def _stage(self, is_fitted: Tensor, steps: Tensor) -> Stage:
        fitted = self.checkins if is_fitted.all() else self.checkins[is_fitted]
        catalogue = self.checkins if self.protocol == "paper" else fitted
        return Stage(fitted, catalogue.num_pois, self.checkins, steps, self.protocol not in _SPLIT_BY_USER)


def split_checkins(
    checkins: Checkins, protocol: str = "time", *, min_poi_visits: int = 0, min_user_visits: int = 0
) -> Split:
    """Apply a protocol of ``docs/protocols.md``.

    Args:
        checkins: All check-ins.
        protocol: One of ``PROTOCOLS``.
        min_poi_visits: First drop the POIs with fewer check-ins.
        min_user_visits: Then drop the users with fewer check-ins.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown protocol {protocol!r}: choose from {', '.join(PROTOCOLS)}")
    rows = (
        checkins.rows[~checkins.repeats()] if protocol in ("time", "all", "leave-last-out") else checkins.rows
    )
    rows = _at_least(min_poi_visits, checkins.poi, rows, "POI", "the POI filter")
    rows = _at_least(min_user_visits, checkins.user, rows, "user", "the user filter")
    if protocol == "paper":
        needs = "the 'paper' protocol ('time' keeps everyone)"
        rows = _at_least(PAPER_MIN_CHECKINS, checkins.user, rows, "user", needs)
    if protocol == "trajectory":
        for noun, owner in (("POI", checkins.poi), ("user", checkins.user)):
            rows = _at_least(TRAJECTORY_MIN_CHECKINS, owner, rows, noun, "the 'trajectory' protocol")
        trip = _TRIPS.starts(checkins[rows])
        rows = rows[_at_least(2, trip, torch.arange(len(rows)), "trip", "the 'trajectory' protocol")]
    return _numbered(protocol, checkins, rows)


def given_split(checkins: Checkins, protocol: str, part: Tensor, trip: Tensor | None) -> Split:
    """Keep every row, in the part that it came in. ``trip`` numbers each row's trip, if that is known."""
    if protocol not in ("time", "trajectory"):
        raise InputError(
            f"Given test check-ins cannot go with the protocol {protocol!r}. Choose time, to score every "
            "step, or trajectory, to score the last of each trip"
        )
    return _numbered(protocol, checkins, checkins.rows, part, trip)


def _numbered(
    protocol: str, checkins: Checkins, rows: Tensor, part: Tensor | None = None, trip: Tensor | None = None
) -> Split:
    """The split of these rows. Its parts and its trips are the protocol's, unless they are given."""
    # This is a long file's peak of memory, so the positions are copied only once, at the end.
    kept = replace(checkins, position=checkins.position[:, :0])
    kept = kept if len(rows) == len(kept) else kept[rows]
    part = PROTOCOLS[protocol](kept) if part is None else part
    opens_trip = None
    if protocol == "trajectory":
        opens_trip, closes_trip = _ends_of_trips(_TRIPS.starts(kept) if trip is None else trip)
        # As in STHGCN's code, a trip's first row makes no user or POI known: it is never a training target.
        is_target = closes_trip & ~opens_trip & _is_known(kept, (part < Part.TEST) & ~opens_trip)
        part = part.masked_fill((part == Part.TEST) & ~is_target, Part.UNSCORED)
    order = kept.time_order()
    order = order[part[order].sort(stable=True).indices]
    user, by_user = _renumber(kept.user, order).sort(stable=True)
    poi = _renumber(kept.poi, order)[by_user]
    del kept, order
    rows = rows[by_user]
    others = {
        name: column.index_select(0, rows)
        for name, column in checkins.columns().items()
        if name not in ("user", "poi")
    }
    opens_trip = None if opens_trip is None else opens_trip[by_user]
    return Split(protocol, Checkins(user=user, poi=poi, **others), part[by_user], rows, opens_trip)


def _paper_parts(checkins: Checkins) -> Tensor:
    nth = checkins.rows - checkins.first_row
    steps = checkins.last_row - checkins.first_row
    fitted = steps * 4 // 5
    cuts = fitted - fitted // 10, fitted, steps - (steps - fitted) % PAPER_WINDOW
    return torch.stack([nth > cut for cut in cuts]).sum(0, dtype=torch.uint8)


def _calendar_parts(*tenths: int) -> Callable[[Checkins], Tensor]:
    def parts(checkins: Checkins) -> Tensor:
        # A cut falls after a moment, never inside it, so that equal times share a part.
        cuts = [checkins.time.kthvalue(max(1, len(checkins) * tenth // 10)).values for tenth in tenths]
        return torch.bucketize(checkins.time, torch.stack(cuts)).to(torch.uint8)

    return parts


def _leave_last_out_parts(checkins: Checkins) -> Tensor:
    from_end = checkins.last_row - checkins.rows
    has_three = checkins.last_row - checkins.first_row >= 2
    return ((Part.TEST - from_end).clamp(min=Part.TRAIN) * has_three).to(torch.uint8)


def _ends_of_trips(trip: Tensor) -> tuple[Tensor, Tensor]:
    """``[M]`` twice: whether a row is the first of its trip, and whether it is the last."""
    rows = torch.arange(len(trip))
    first = torch.zeros_like(trip).scatter_reduce_(0, trip, rows, "amin", include_self=False)
    last = torch.zeros_like(trip).scatter_reduce_(0, trip, rows, "amax")
    return rows == first[trip], rows == last[trip]


def _is_known(checkins: Checkins, among: Tensor) -> Tensor:
    """``[M]``: whether a row's user, and its POI, are each ``among`` those of some rows."""
    return torch.isin(checkins.user, checkins.user[among]) & torch.isin(checkins.poi, checkins.poi[among])


PROTOCOLS = {
    "time": _calendar_parts(8, 9),
    "paper": _paper_parts,
    "trajectory": _calendar_parts(8, 9),
    "leave-last-out": _leave_last_out_parts,
    "all": _calendar_parts(9),
}


def _at_least(minimum: int, owner: Tensor, rows: Tensor, noun: str, needed_by: str) -> Tensor:
    if minimum <= 1:
        return rows
    counts = owner[rows].bincount()
    if (most := int(counts.max())) < minimum:
        raise InputError(
            f"No check-ins are left: {needed_by} needs a {noun} with at least {minimum} check-ins, "
            f"and the most that any has is {most}"
        )
    return rows[counts[owner[rows]] >= minimum]


def _renumber(labels: Tensor, order: Tensor) -> Tensor:
    """Number the labels from 0, as they first appear in ``labels[order]``."""
    first = torch.full((int(labels.max()) + 1,), len(labels))
    first.scatter_reduce_(0, labels.index_select(0, order), torch.arange(len(labels)), "amin")
    return first.argsort().argsort().index_select(0, labels)
