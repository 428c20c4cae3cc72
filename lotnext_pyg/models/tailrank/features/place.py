"""Where a candidate lies."""

import math
from functools import partial
from typing import Any

import numpy as np

from lotnext_pyg.jit import inner
from lotnext_pyg.models.tailrank.arithmetic import FAR_KM, fade_squared, greater, km, lesser, squared_km
from lotnext_pyg.models.tailrank.counts import HOUR, Counts, all_by_others
from lotnext_pyg.models.tailrank.features.names import HABIT_STEPS, UNITS_PER_KM
from lotnext_pyg.models.tailrank.histories import Histories, before


@inner
def add_map(edge: Any, step: Any, histories: Histories, row: int, places: np.ndarray, at: int) -> None:
    """Set the candidate's distances from the user's latest places and from their most visited one."""
    edge.distance = UNITS_PER_KM * km(histories.place, row, places, at)
    edge.distance_previous = UNITS_PER_KM * km(histories.place, before(histories, row, 1), places, at)
    edge.distance_home = UNITS_PER_KM * km(histories.place, histories.home[row], places, at)
    closest = np.float32(np.inf)
    for back in range(2, 5):
        closest = lesser(closest, squared_km(histories.place, before(histories, row, back), places, at))
    edge.distance_recent = UNITS_PER_KM * math.sqrt(closest)
    # 1 plus the cosine of the turn from the last move, by the law of cosines.
    a = step.last_move
    b = edge.distance
    c = edge.distance_previous
    edge.onward = 1 + lesser(1, greater(-1, (c * c - a * a - b * b) / (2 * a * b + 1)))


@inner
def describe_surroundings(
    step: Any, histories: Histories, counts: Counts, row: int, nearest: np.ndarray, distances: np.ndarray
) -> int:
    """Also list the distances of the ``nearest`` POIs, and return how many there are."""
    count = 0
    while count < len(nearest) and nearest[count] >= 0:
        distances[count] = UNITS_PER_KM * km(histories.place, row, counts.place, nearest[count])
        step.others_nearby += all_by_others(counts, histories.user[row], HOUR, nearest[count])
        count += 1
    step.reach = distances[lesser(count, 16) - 1] if count else UNITS_PER_KM * FAR_KM
    return count


@inner
def count_nearer(edge: Any, distances: np.ndarray, count: int) -> None:
    """Set how many of the nearest POIs are nearer than the candidate."""
    nearer = 0
    distance = edge.distance
    for n in range(count):
        nearer += distances[np.uintp(n)] < distance
    edge.nearer = nearer


@inner
def list_recent_places(histories: Histories, row: int, recent_places: np.ndarray) -> int:
    """The user's latest known places, each with how near here the move to it began."""
    count = 0
    for past in range(row, before(histories, row, HABIT_STEPS), -1):
        if math.isfinite(histories.place[past, 0]):
            for axis in range(3):
                recent_places[axis, count] = histories.place[past, axis]
            recent_places[3, count] = fade_squared(
                squared_km(histories.place, past - 1, histories.place, row), 0.3
            )
            count += 1
    return count


@partial(inner, fastmath={"reassoc", "contract"})
def add_familiarity(edge: Any, recent_places: np.ndarray, count: int, places: np.ndarray, at: int) -> None:
    """How often the user has been within about 200 m of the candidate."""
    x = places[at, 0]
    y = places[at, 1]
    z = places[at, 2]
    around = from_here = np.float32(0)
    for n in range(count if math.isfinite(x) else 0):
        a = recent_places[0, n] - x
        b = recent_places[1, n] - y
        c = recent_places[2, n] - z
        nearness = np.float32(0.04) / (np.float32(0.04) + a * a + b * b + c * c)
        around = around + nearness
        from_here = from_here + nearness * recent_places[3, n]
    edge.familiar = around
    edge.familiar_from_here = from_here
