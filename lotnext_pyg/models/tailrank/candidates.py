"""Which POIs a step scores one by one.

A candidate must be known: visited by this user up to the step, or by another user in the fitted part. Any
other POI is in the catalogue only because someone goes there later, and choosing it would leak that.
"""

from typing import Any

import numpy as np

from lotnext_pyg.jit import inner, kernel, share
from lotnext_pyg.models.tailrank.crowd import Counts
from lotnext_pyg.models.tailrank.tally import ANY, HOUR, MOVE, by_others, by_user
from lotnext_pyg.models.tailrank.trails import Trails, km

LOOK_BACK = 1000  # the most check-ins that a step reads one by one
RECENT = 128  # the user's latest distinct POIs
RELATED = 32  # older ones that are near here, or that followed this POI
NEAREST = 64
SUCCESSORS = 32
POPULAR = 12
MOST = RECENT + RELATED + NEAREST + SUCCESSORS + POPULAR
SLOTS = 1024  # of a step's hash table: a power of two, well above MOST
_RELATED_KM = 0.3
_Found = list[tuple[Any, float, Any]]  # minus the events, the distance, the POI


@inner
def slot_of(table: np.ndarray, chosen: np.ndarray, poi: int) -> int:
    """The slot of ``table`` that holds the POI's place in ``chosen``, or the free one (-1) that would."""
    slot = (poi * 2654435761 >> 12) & (SLOTS - 1)
    while table[slot] >= 0 and chosen[table[slot]] != poi:
        slot = (slot + 1) & (SLOTS - 1)
    return slot


@inner
def _add(table: np.ndarray, chosen: np.ndarray, size: int, poi: int) -> int:
    slot = slot_of(table, chosen, poi)
    if table[slot] >= 0:
        return size
    table[slot], chosen[size] = size, poi
    return size + 1


@kernel()
def _nothing() -> _Found:
    return [(0, 0.0, 0) for _ in range(0)]  # Numba needs to see the type


@kernel()
def _best(found: _Found, count: int) -> _Found:
    """The first ``count`` by (-events, distance). A tie across the cut is dropped whole."""
    found.sort()
    if len(found) > count:
        cut = found[count][:2]
        while count and found[count - 1][:2] == cut:
            count -= 1
    return found[:count]


@kernel()
def _successors(crowd: Counts, user: int, here: int) -> _Found:
    """Where others went next. The stored order counts this user's moves too, so read that many more."""
    found = _nothing()
    if here < len(crowd.visitors):
        enough = SUCCESSORS + 1 + by_user(crowd, user, MOVE, here, 0, ANY)
        start = crowd.successor_starts[here]
        for at in range(start, min(crowd.successor_starts[here + 1], start + enough)):
            poi = np.int64(crowd.successors[at])
            moves = by_others(crowd, user, MOVE, here, poi, poi + 1)
            if moves:
                found.append((-moves, float(km(crowd.place, here, crowd.place, poi)), poi))
    return _best(found, SUCCESSORS)


@kernel()
def _popular(crowd: Counts, user: int) -> _Found:
    found, untouched = _nothing(), 0
    for poi in crowd.popular:
        visits = by_others(crowd, user, HOUR, np.int64(poi), 0, ANY)
        if visits:
            found.append((-visits, 0.0, np.int64(poi)))
        # Past this many POIs that the user's own visits did not lift, none can reach the cut.
        untouched += visits == crowd.starts[HOUR, poi + 1] - crowd.starts[HOUR, poi]
        if untouched > POPULAR:
            break
    return _best(found, POPULAR)


@inner
def _own(trails: Trails, row: int, table: np.ndarray, chosen: np.ndarray) -> int:
    size, oldest = 0, max(trails.first_row[row], row - LOOK_BACK + 1)
    for past in range(row, oldest - 1, -1):
        followed = past > oldest and trails.poi[past - 1] == trails.poi[row]
        if size < RECENT or followed or km(trails.place, row, trails.place, past) < _RELATED_KM:
            size = _add(table, chosen, size, trails.poi[past])
            if size == RECENT + RELATED:
                break
    return size


@kernel()
def _choose(trails: Trails, crowd: Counts, row: int, nearest: np.ndarray, chosen: np.ndarray) -> int:
    table, user = np.full(SLOTS, -1, np.int16), trails.user[row]
    size = _own(trails, row, table, chosen)
    for poi in nearest:
        if poi >= 0:
            size = _add(table, chosen, size, poi)
    for found in (_successors(crowd, user, trails.poi[row]), _popular(crowd, user)):
        for _, _, poi in found:
            size = _add(table, chosen, size, poi)
    return size


@kernel()
def choose_candidates(
    trails: Trails,
    crowd: Counts,
    rows: np.ndarray,
    nearest: np.ndarray,
    chosen: np.ndarray,
    sizes: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Fill the first ``sizes[n]`` entries of each row of ``chosen``."""
    first, last = share(len(rows), worker, workers)
    for n in range(first, last):
        sizes[n] = _choose(trails, crowd, rows[n], nearest[n], chosen[n])
