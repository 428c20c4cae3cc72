"""Where a candidate lies."""

import math
from functools import partial
from typing import Any

import numpy as np

from lotnext_pyg.jit import inner
from lotnext_pyg.models.tailrank.crowd import Counts
from lotnext_pyg.models.tailrank.features.names import HABIT_STEPS, UNITS_PER_KM
from lotnext_pyg.models.tailrank.tally import HOUR, all_by_others
from lotnext_pyg.models.tailrank.trails import (
    FAR_KM,
    Trails,
    before,
    fade_squared,
    greater,
    km,
    lesser,
    squared_km,
)


@inner
def add_map(edge: Any, step: Any, trails: Trails, row: int, places: np.ndarray, at: int) -> None:
    edge.distance = UNITS_PER_KM * km(trails.place, row, places, at)
    edge.distance_previous = UNITS_PER_KM * km(trails.place, before(trails, row, 1), places, at)
    edge.distance_home = UNITS_PER_KM * km(trails.place, trails.home[row], places, at)
    closest = np.float32(np.inf)
    for back in range(2, 5):
        closest = lesser(closest, squared_km(trails.place, before(trails, row, back), places, at))
    edge.distance_trail = UNITS_PER_KM * math.sqrt(closest)
    # 1 plus the cosine of the turn from the last move, by the law of cosines.
    a, b, c = step.last_move, edge.distance, edge.distance_previous
    edge.onward = 1 + lesser(1, greater(-1, (c * c - a * a - b * b) / (2 * a * b + 1)))


@inner
def describe_surroundings(
    step: Any, trails: Trails, crowd: Counts, row: int, nearest: np.ndarray, distances: np.ndarray
) -> int:
    """Also list the distances of the ``nearest`` POIs, and return how many there are."""
    count = 0
    while count < len(nearest) and nearest[count] >= 0:
        distances[count] = UNITS_PER_KM * km(trails.place, row, crowd.place, nearest[count])
        step.others_nearby += all_by_others(crowd, trails.user[row], HOUR, nearest[count])
        count += 1
    step.reach = distances[lesser(count, 16) - 1] if count else UNITS_PER_KM * FAR_KM
    return count


@inner
def count_nearer(edge: Any, distances: np.ndarray, count: int) -> None:
    nearer, distance = 0, edge.distance
    for n in range(count):
        nearer += distances[np.uintp(n)] < distance
    edge.nearer = nearer


@inner
def list_haunts(trails: Trails, row: int, haunts: np.ndarray) -> int:
    """The user's latest known places, each with how near here the move to it began."""
    count = 0
    for past in range(row, before(trails, row, HABIT_STEPS), -1):
        if math.isfinite(trails.place[past, 0]):
            for axis in range(3):
                haunts[axis, count] = trails.place[past, axis]
            haunts[3, count] = fade_squared(squared_km(trails.place, past - 1, trails.place, row), 0.3)
            count += 1
    return count


@partial(inner, fastmath={"reassoc", "contract"})
def add_familiarity(edge: Any, haunts: np.ndarray, count: int, places: np.ndarray, at: int) -> None:
    """How often the user has been within about 200 m of the candidate."""
    x, y, z = places[at, 0], places[at, 1], places[at, 2]
    around = from_here = np.float32(0)
    for n in range(count if math.isfinite(x) else 0):
        a, b, c = haunts[0, n] - x, haunts[1, n] - y, haunts[2, n] - z
        nearness = np.float32(0.04) / (np.float32(0.04) + a * a + b * b + c * c)
        around, from_here = around + nearness, from_here + nearness * haunts[3, n]
    edge.familiar, edge.familiar_from_here = around, from_here
