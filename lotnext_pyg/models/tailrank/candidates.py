"""Which POIs a step scores one by one.

A candidate must be known: visited by this user up to the step, or by another user in the fitted part. Any
other POI is in the catalogue only because someone goes there later, and choosing it would leak that.
"""

from typing import NamedTuple

import numpy as np

from lotnext_pyg.jit import inner, kernel, share
from lotnext_pyg.models.tailrank.arithmetic import km, lesser
from lotnext_pyg.models.tailrank.counts import (
    ANY,
    HOUR,
    MOVE,
    Counts,
    all_by_others,
    by_all,
    by_others,
    by_user,
)
from lotnext_pyg.models.tailrank.histories import Histories, before

LOOK_BACK = 1000  # the most check-ins that a step reads one by one
RECENT = 128  # the user's latest distinct POIs
RELATED = 32  # older ones that are near here, or that followed this POI
NEAREST = 64
SUCCESSORS = 32
POPULAR = 12
MOST = RECENT + RELATED + NEAREST + SUCCESSORS + POPULAR
_RELATED_KM = 0.3


class Candidates(NamedTuple):
    """Each question's own candidates, followed by those that the caller added."""

    rows: np.ndarray  # [N] the steps
    nearest: np.ndarray  # [N, NEAREST] nearest first, padded with -1
    starts: np.ndarray  # [N + 1] into `pois`
    pois: np.ndarray
    own_counts: np.ndarray  # [N]
    added_starts: np.ndarray  # [N + 1] into `added_places`
    added_places: np.ndarray  # [A, 3]
    most: int  # the most that any question has

    def hash_table(self) -> np.ndarray:
        return _hash_table(self.most)


def _hash_table(entries: int) -> np.ndarray:
    return np.empty(2 << entries.bit_length(), np.int32)


@inner
def slot_of(table: np.ndarray, chosen: np.ndarray, poi: int) -> int:
    """The slot of ``table`` that holds the POI's place in ``chosen``, or the free one (-1) that would."""
    slot = (poi * 2654435761 >> 12) & (len(table) - 1)
    while table[slot] >= 0 and chosen[table[slot]] != poi:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@inner
def index_pois(table: np.ndarray, chosen: np.ndarray) -> None:
    """Make ``table`` hold just these."""
    for slot in range(len(table)):
        table[slot] = -1
    for n in range(len(chosen)):
        table[slot_of(table, chosen, chosen[n])] = n


@inner
def _add(table: np.ndarray, chosen: np.ndarray, size: int, poi: int) -> int:
    slot = slot_of(table, chosen, poi)
    if table[slot] >= 0:
        return size
    table[slot] = size
    chosen[size] = poi
    return size + 1


@inner
def _offer(best: np.ndarray, events: int, distance: float, poi: int) -> None:
    """Keep ``best``, rows of events, distance and POI, by falling events and then rising distance."""
    at = len(best)
    while at and (events > best[at - 1, 0] or (events == best[at - 1, 0] and distance < best[at - 1, 1])):
        at -= 1
    if at < len(best):
        for row in range(len(best) - 1, at, -1):
            best[row, 0], best[row, 1], best[row, 2] = best[row - 1, 0], best[row - 1, 1], best[row - 1, 2]
        best[at, 0] = events
        best[at, 1] = distance
        best[at, 2] = poi


@inner
def _add_best(table: np.ndarray, chosen: np.ndarray, size: int, best: np.ndarray) -> int:
    """Add all but the last row, and empty them.

    A tie across the cut is dropped whole, or ids would decide it.
    """
    for row in range(len(best) - 1):
        if best[row, 0] > 0 and (best[row, 0] != best[-1, 0] or best[row, 1] != best[-1, 1]):
            size = _add(table, chosen, size, np.int64(best[row, 2]))
        best[row, 0] = 0
    best[-1, 0] = 0
    return size


@inner
def _find_successors(counts: Counts, user: int, here: int, best: np.ndarray) -> None:
    """Where others went next. The stored order counts this user's moves too, so read that many more."""
    if here < len(counts.visitors):
        enough = SUCCESSORS + 1 + by_user(counts, user, MOVE, here, 0, ANY)
        start = counts.successor_starts[here]
        for at in range(start, lesser(counts.successor_starts[here + 1], start + enough)):
            poi = np.int64(counts.successors[at])
            moves = by_others(counts, user, MOVE, here, poi, poi + 1)
            if moves:
                _offer(best, moves, np.float64(km(counts.place, here, counts.place, poi)), poi)


@inner
def _find_popular(counts: Counts, user: int, best: np.ndarray) -> None:
    untouched = 0
    for at in range(len(counts.popular)):
        poi = np.int64(counts.popular[at])
        visits = all_by_others(counts, user, HOUR, poi)
        if visits:
            _offer(best, visits, 0.0, poi)
        # Past this many POIs that the user's own visits did not lift, none can reach the cut.
        untouched += visits == by_all(counts, HOUR, poi)
        if untouched > POPULAR:
            break


@inner
def _own(histories: Histories, row: int, table: np.ndarray, chosen: np.ndarray) -> int:
    size = 0
    oldest = before(histories, row, LOOK_BACK - 1)
    for past in range(row, oldest - 1, -1):
        followed = past > oldest and histories.poi[past - 1] == histories.poi[row]
        if size < RECENT or followed or km(histories.place, row, histories.place, past) < _RELATED_KM:
            size = _add(table, chosen, size, histories.poi[past])
            if size == RECENT + RELATED:
                break
    return size


def choose_candidates(
    histories: Histories,
    counts: Counts,
    rows: np.ndarray,
    nearest: np.ndarray,
    chosen: np.ndarray,
    sizes: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Fill the first ``sizes[n]`` entries of each row of ``chosen``, for one worker's share of the rows."""
    best = np.zeros((SUCCESSORS + 1, 3))
    _choose(histories, counts, rows, nearest, chosen, sizes, _hash_table(MOST), best, worker, workers)


@kernel(error_model="numpy", _nrt=False)
def _choose(
    histories: Histories,
    counts: Counts,
    rows: np.ndarray,
    nearest: np.ndarray,
    all_chosen: np.ndarray,
    sizes: np.ndarray,
    table: np.ndarray,
    best: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    first, last = share(len(rows), worker, workers)
    for n in range(first, last):
        row = rows[n]
        chosen = all_chosen[n]
        index_pois(table, chosen[:0])
        size = _own(histories, row, table, chosen)
        for column in range(nearest.shape[1]):
            if nearest[n, column] >= 0:
                size = _add(table, chosen, size, nearest[n, column])
        _find_successors(counts, histories.user[row], histories.poi[row], best)
        size = _add_best(table, chosen, size, best)
        _find_popular(counts, histories.user[row], best[: POPULAR + 1])
        sizes[n] = _add_best(table, chosen, size, best[: POPULAR + 1])
