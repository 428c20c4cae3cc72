"""Users' own histories, with running totals, so that no step has to read a whole one."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lotnext_pyg.data import Checkins
from lotnext_pyg.geo import places_km
from lotnext_pyg.jit import inner, kernel


class Trails(NamedTuple):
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


_CACHE: WeakKeyDictionary[Checkins, Trails] = WeakKeyDictionary()


def trails_of(checkins: Checkins) -> Trails:
    if (trails := _CACHE.get(checkins)) is None:
        local_hours = (checkins.time + 60 * checkins.utc_offset) / 3600
        columns = (
            checkins.user,
            checkins.poi,
            checkins.first_row,
            checkins.time / 3600,
            (local_hours % 24).float(),
            (checkins.hour_of_week // 24).char(),
            places_km(checkins.position),
        )
        arrays = [column.cpu().contiguous().numpy() for column in columns]
        _, pois, first_row, hours, _, _, place = arrays
        logs, totals = np.zeros((2, len(pois)), np.float32), np.empty((4, len(pois)), np.int32)
        _add_running(pois, first_row, hours, place, np.zeros(checkins.num_pois, np.int32), logs, totals)
        trails = _CACHE[checkins] = Trails(*arrays, *logs, *totals)
    return trails


@kernel(_nrt=False)
def _add_running(
    pois: np.ndarray,
    first_row: np.ndarray,
    hours: np.ndarray,
    place: np.ndarray,
    latest: np.ndarray,
    logs: np.ndarray,
    totals: np.ndarray,
) -> None:
    nth_visit, first_visit, distinct, home = totals[0], totals[1], totals[2], totals[3]
    for row, poi in enumerate(pois):
        before, opens = latest[poi] - 1, row == first_row[row]
        new = before < first_row[row]
        nth_visit[row] = 1 if new else nth_visit[before] + 1
        first_visit[row] = row if new else first_visit[before]
        distinct[row] = 1 if opens else distinct[row - 1] + new
        home[row] = row if opens or nth_visit[row] >= nth_visit[home[row - 1]] else home[row - 1]
        latest[poi] = row + 1
        if not opens:
            logs[0, row] = log_minutes(hours[row] - hours[row - 1])
            logs[1, row] = np.log1p(100 * km(place, row, place, row - 1))


QUICK_HOURS = 0.5  # a gap under this is part of one outing
FAR_KM = np.float32(100.0)  # stands in for the distance to an unknown place


@inner
def km(places: np.ndarray, a: int, others: np.ndarray, b: int) -> np.float32:
    i, j = np.uintp(a), np.uintp(b)
    x, y, z = places[i, 0] - others[j, 0], places[i, 1] - others[j, 1], places[i, 2] - others[j, 2]
    distance = np.sqrt(x * x + y * y + z * z)
    return distance if distance == distance else FAR_KM


@inner
def fade(x: float) -> float:
    """1 at 0 and a half at 1, with a long tail."""
    return 1 / (1 + x * x)


@inner
def log_minutes(hours: float) -> float:
    return np.log(60 * max(0.0, hours) + 2)


@inner
def before(trails: Trails, row: int, back: int) -> int:
    return max(trails.first_row[row], row - back)


@inner
def hours_since_previous(trails: Trails, row: int) -> float:
    """Hours since the user's previous check-in; a month for their first."""
    return max(0.0, trails.hours[row] - trails.hours[row - 1]) if row > trails.first_row[row] else 720.0
