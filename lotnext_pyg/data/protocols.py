"""Which check-ins are kept, fitted and scored."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from lotnext_pyg.data.checkins import Checkins
from lotnext_pyg.data.trips import TripRule
from lotnext_pyg.errors import InputError

TRAIN, VALIDATION, TEST, UNSCORED = range(4)
PAPER_MIN_CHECKINS = 101
PAPER_WINDOW = 20
TRAJECTORY_MIN_CHECKINS = 10
_TRIPS = TripRule(gap_hours=24)


@dataclass(frozen=True)
class Stage:
    """What a model may learn from, and the steps that it is then scored on."""

    fitted: Checkins
    num_pois: int  # the catalogue: POIs 0 to num_pois - 1 are ranked, and any other target is a miss
    history: Checkins  # all rows; a step may read its user's rows up to itself
    steps: Tensor  # rows of `history`
    forecasts: bool = True  # whether the steps are later than other users' fitted check-ins too

    def to(self, device: torch.device | str) -> "Stage":
        return replace(
            self, fitted=self.fitted.to(device), history=self.history.to(device), steps=self.steps.to(device)
        )


@dataclass(frozen=True)
class Split:
    """The check-ins that a protocol keeps, each in one part.

    Users and POIs are numbered by first appearance, part by part. So those of a fitted part are always the
    lowest numbers, and no later row can change them.
    """

    protocol: str
    checkins: Checkins
    part: Tensor  # [M] TRAIN, VALIDATION, TEST or UNSCORED
    source_rows: Tensor  # [M] each row's place in the check-ins that were split

    # A stage copies its fitted rows, so it is made on request, and not kept.
    @property
    def validation(self) -> Stage:
        """Fit on the training part, and score the validation part."""
        return self._stage(VALIDATION)

    @property
    def test(self) -> Stage:
        """Fit on both, and score the test part."""
        return self._stage(TEST)

    @cached_property
    def digest(self) -> str:
        """A hash of all that training and testing read."""
        digest = hashlib.sha256()
        for column in (*self.checkins.columns().values(), self.part):
            digest.update(column.contiguous().numpy().data)
        return digest.hexdigest()

    def _stage(self, scored: int) -> Stage:
        fitted, steps = self.checkins[self.part < scored], self.checkins.steps
        catalogue = self.checkins if self.protocol == "paper" else fitted
        steps = steps[self.part[steps + 1] == scored]
        return Stage(fitted, catalogue.num_pois, self.checkins, steps, forecasts=self.protocol != "paper")


def split_checkins(
    checkins: Checkins, protocol: str = "time", *, min_poi_visits: int = 0, min_user_visits: int = 0
) -> Split:
    """Keep POIs, then users, with enough check-ins, and apply a protocol of ``docs/protocols.md``."""
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown protocol {protocol!r}: choose from {', '.join(PROTOCOLS)}")
    rows = checkins.rows[~checkins.repeats()] if protocol in ("time", "all") else checkins.rows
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
    kept = checkins if len(rows) == len(checkins) else checkins[rows]
    return _numbered(protocol, kept, PROTOCOLS[protocol](kept), rows)


def given_split(checkins: Checkins, protocol: str, part: Tensor, trip: Tensor | None) -> Split:
    """Keep every row, in the part that it came in. ``trip`` numbers each row's trip, if that is known."""
    if protocol not in ("time", "trajectory"):
        raise InputError(
            f"Given test check-ins cannot go with the protocol {protocol!r}. Choose time, to score every "
            "step, or trajectory, to score the last of each trip"
        )
    if protocol == "trajectory":
        part = _last_of_trips(checkins, part, _TRIPS.starts(checkins) if trip is None else trip)
    return _numbered(protocol, checkins, part, checkins.rows)


def _numbered(protocol: str, kept: Checkins, part: Tensor, rows: Tensor) -> Split:
    order = kept.time_order()
    order = order[part[order].sort(stable=True).indices]
    numbered = replace(kept, user=_renumber(kept.user, order), poi=_renumber(kept.poi, order))
    by_user = numbered.user.sort(stable=True).indices
    return Split(protocol, numbered[by_user], part[by_user], rows[by_user])


def _paper_parts(checkins: Checkins) -> Tensor:
    nth, steps = checkins.rows - checkins.first_row, checkins.last_row - checkins.first_row
    fitted = steps * 4 // 5
    cuts = fitted - fitted // 10, fitted, steps - (steps - fitted) % PAPER_WINDOW
    return torch.stack([nth > cut for cut in cuts]).sum(0, dtype=torch.uint8)


def _calendar_parts(*tenths: int) -> Callable[[Checkins], Tensor]:
    def parts(checkins: Checkins) -> Tensor:
        # A cut falls after a moment, never inside it, so that equal times share a part.
        cuts = [checkins.time.kthvalue(max(1, len(checkins) * tenth // 10)).values for tenth in tenths]
        return torch.bucketize(checkins.time, torch.stack(cuts)).to(torch.uint8)

    return parts


def _trajectory_parts(checkins: Checkins) -> Tensor:
    return _last_of_trips(checkins, _calendar_parts(8, 9)(checkins), _TRIPS.starts(checkins))


def _last_of_trips(checkins: Checkins, part: Tensor, trip: Tensor) -> Tensor:
    """Of the test rows, leave scored only each trip's last with a known user and POI, if not its first."""
    fitted = checkins[part < TEST]
    known = torch.isin(checkins.user, fitted.user) & torch.isin(checkins.poi, fitted.poi)
    last = torch.zeros_like(trip).scatter_reduce_(0, trip, checkins.rows * known, "amax")
    scored = (checkins.rows == last[trip]) & (trip.bincount(known.double())[trip] > 1)
    return part.masked_fill((part == TEST) & ~scored, UNSCORED)


PROTOCOLS = {
    "time": _calendar_parts(8, 9),
    "paper": _paper_parts,
    "trajectory": _trajectory_parts,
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
