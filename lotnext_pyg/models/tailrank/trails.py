"""Users' own histories, with running totals, so that no step has to read a whole one."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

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


_ROWS_AT_ONCE = 1 << 16
_CACHE: WeakKeyDictionary[Checkins, Trails] = WeakKeyDictionary()


def trails_of(checkins: Checkins) -> Trails:
    if (trails := _CACHE.get(checkins)) is None:
        columns = (
            checkins.user,
            checkins.poi,
            checkins.first_row,
            checkins.time / 3600,
            (checkins.time + 60 * checkins.utc_offset).div_(3600).remainder_(24).float(),
            (checkins.hour_of_week // 24).char(),
            _places(checkins),
        )
        arrays = [column.cpu().contiguous().numpy() for column in columns]
        _, pois, first_row, hours, _, _, place = arrays
        logs, totals = np.zeros((2, len(pois)), np.float32), np.empty((4, len(pois)), np.int32)
        _add_running(pois, first_row, hours, place, np.zeros(checkins.num_pois, np.int32), logs, totals)
        trails = _CACHE[checkins] = Trails(*arrays, *logs, *totals)
    return trails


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
    nth_visit, first_visit, distinct, home = totals[0], totals[1], totals[2], totals[3]
    for row in range(len(pois)):
        poi = pois[row]
        before, opens = latest[poi] - 1, row == first_row[row]
        new = before < first_row[row]
        nth_visit[row] = 1 if new else nth_visit[before] + 1
        first_visit[row] = row if new else first_visit[before]
        distinct[row] = 1 if opens else distinct[row - 1] + new
        home[row] = row if opens or nth_visit[row] >= nth_visit[home[row - 1]] else home[row - 1]
        latest[poi] = row + 1
        if not opens:
            logs[0, row] = log_minutes(hours[row] - hours[row - 1])
            logs[1, row] = math.log1p(100 * km(place, row, place, row - 1))


QUICK_HOURS = 0.5  # a gap under this is part of one outing
FAR_KM = np.float32(100.0)  # stands in for the distance to an unknown place


@inner
def squared_km(places: np.ndarray, a: int, others: np.ndarray, b: int) -> np.float32:
    i, j = np.uintp(a), np.uintp(b)
    x, y, z = places[i, 0] - others[j, 0], places[i, 1] - others[j, 1], places[i, 2] - others[j, 2]
    squared = x * x + y * y + z * z
    return squared if squared == squared else FAR_KM * FAR_KM


@inner
def km(places: np.ndarray, a: int, others: np.ndarray, b: int) -> np.float32:
    return math.sqrt(squared_km(places, a, others, b))  # type: ignore[return-value]


@inner
def fade(x: float, half: float) -> np.float32:
    """1 at 0 and a half at ``half``, with a long tail."""
    return fade_squared(np.float32(x) * np.float32(x), half)


@inner
def fade_squared(squared: np.float32, half: float) -> np.float32:
    """``fade`` of the root of this."""
    return np.float32(half * half) / (np.float32(half * half) + squared)


@inner
def wrapped(x: float, period: float) -> float:
    """``x % period``, several times as fast."""
    return x - period * np.floor(x / period)


@inner
def hours_apart(clock: float, other: float) -> float:
    """The shorter way round between two times of day."""
    apart = abs(clock - other)
    return lesser(apart, 24 - apart)


# Numba compiles its own `min` and `max` for each mix of types, at a tenth of a second each.
@inner
def lesser(a: Any, b: Any) -> Any:
    return b if b < a else a


@inner
def greater(a: Any, b: Any) -> Any:
    return b if b > a else a


@inner
def log_minutes(hours: float) -> float:
    return math.log(60 * greater(0.0, hours) + 2)


@inner
def before(trails: Trails, row: int, back: int) -> int:
    return greater(trails.first_row[row], row - back)


@inner
def hours_since_previous(trails: Trails, row: int) -> float:
    """Hours since the user's previous check-in; a month for their first."""
    return greater(0.0, trails.hours[row] - trails.hours[row - 1]) if row > trails.first_row[row] else 720.0
