"""Users' own histories, with running totals, so that no step has to read a whole one."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from lotnext_pyg.data import Checkins
from lotnext_pyg.geo import places_km
from lotnext_pyg.jit import inner, kernel
from lotnext_pyg.models.tailrank.arithmetic import greater, km, log_minutes


class Histories(NamedTuple):
    """One entry a row. Each depends only on that row and the user's earlier ones."""

    user: np.ndarray
    poi: np.ndarray
    first_row: np.ndarray
    hours: np.ndarray  # since 1970
    clock: np.ndarray  # local hour of the day, with its fraction
    weekday: np.ndarray  # 0 is Monday
    place: np.ndarray  # [M, 3] km from the Earth's centre; NaN if unknown
    log_gap: np.ndarray  # `log_minutes` since the check-in before
    log_move: np.ndarray  # log(1 + the distance from it, in units of 10 m)
    nth_visit: np.ndarray  # the user's visits to this POI, this one included
    first_visit: np.ndarray  # the row of the first of them
    distinct: np.ndarray  # how many POIs the user has visited
    home: np.ndarray  # a row at the POI that the user has visited most


QUICK_HOURS = 0.5  # a gap under this is part of one outing
_ROWS_AT_ONCE = 1 << 16
_CACHE: WeakKeyDictionary[Checkins, Histories] = WeakKeyDictionary()


def histories_of(checkins: Checkins) -> Histories:
    """These check-ins with their running totals, which are kept for as long as they are."""
    if (histories := _CACHE.get(checkins)) is None:
        columns = (
            checkins.user,
            checkins.poi,
            checkins.first_row,
            checkins.time / 3600,
            checkins.local_time.div_(3600).remainder_(24).float(),
            (checkins.hour_of_week // 24).char(),
            _places(checkins),
        )
        arrays = [column.cpu().contiguous().numpy() for column in columns]
        _, pois, first_row, hours, _, _, place = arrays
        logs = np.zeros((2, len(pois)), np.float32)
        totals = np.empty((4, len(pois)), np.int32)
        _add_running(pois, first_row, hours, place, np.zeros(checkins.num_pois, np.int32), logs, totals)
        histories = _CACHE[checkins] = Histories(*arrays, *logs, *totals)
    return histories


def _places(checkins: Checkins) -> Tensor:
    """In parts, as the working takes ten times the memory of the result."""
    places = checkins.position.new_empty((len(checkins), 3), dtype=torch.float32)
    for part, position in zip(
        places.split(_ROWS_AT_ONCE), checkins.position.split(_ROWS_AT_ONCE), strict=True
    ):
        part.copy_(places_km(position))
    return places


@kernel(error_model="numpy", _nrt=False)
def _add_running(
    pois: np.ndarray,
    first_row: np.ndarray,
    hours: np.ndarray,
    place: np.ndarray,
    latest: np.ndarray,
    logs: np.ndarray,
    totals: np.ndarray,
) -> None:
    nth_visit = totals[0]
    first_visit = totals[1]
    distinct = totals[2]
    home = totals[3]
    for row in range(len(pois)):
        poi = pois[row]
        before = latest[poi] - 1
        opens = row == first_row[row]
        new = before < first_row[row]
        nth_visit[row] = 1 if new else nth_visit[before] + 1
        first_visit[row] = row if new else first_visit[before]
        distinct[row] = 1 if opens else distinct[row - 1] + new
        home[row] = row if opens or nth_visit[row] >= nth_visit[home[row - 1]] else home[row - 1]
        latest[poi] = row + 1
        if not opens:
            logs[0, row] = log_minutes(hours[row] - hours[row - 1])
            logs[1, row] = math.log1p(100 * km(place, row, place, row - 1))


@inner
def before(histories: Histories, row: int, back: int) -> int:
    """The row that is ``back`` before this one, or the user's first."""
    return greater(histories.first_row[row], row - back)


@inner
def hours_since_previous(histories: Histories, row: int) -> float:
    """Hours since the user's previous check-in; a month for their first."""
    return (
        greater(0.0, histories.hours[row] - histories.hours[row - 1])
        if row > histories.first_row[row]
        else 720.0
    )
