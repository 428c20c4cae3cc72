"""What other users did, and above all those who go where this user goes."""

from typing import Any

import numpy as np

from lotnext_pyg.jit import inner
from lotnext_pyg.models.tailrank.arithmetic import fade_squared, greater, squared_km
from lotnext_pyg.models.tailrank.candidates import slot_of
from lotnext_pyg.models.tailrank.counts import (
    HOUR,
    MOVE,
    NOBODY,
    Counts,
    all_by_others,
    by_all,
    by_others,
    others_in_hours,
)
from lotnext_pyg.models.tailrank.features.names import LATELY_SCALE
from lotnext_pyg.models.tailrank.histories import Histories, before
from lotnext_pyg.models.tailrank.samples import (
    CAME_QUICKLY,
    FLAGS,
    FROM,
    LATEST,
    LEFT_QUICKLY,
    LEFT_TO_EXPLORE,
    TO,
    USER,
)

SAMPLES_READ = 32  # other users' latest visits to a POI


@inner
def add_crowd(
    edges: np.ndarray, step: Any, histories: Histories, counts: Counts, row: int, chosen: np.ndarray
) -> None:
    """Others' visits and moves. In two loops, as the processor overlaps searches of one length."""
    user = histories.user[row]
    here = histories.poi[row]
    previous = histories.poi[before(histories, row, 1)]
    for n in range(len(chosen)):
        edge = edges[n]
        poi = chosen[n]
        edge.others_visits = all_by_others(counts, user, HOUR, poi)
        edge.others_moves = by_others(counts, user, MOVE, here, poi, poi + 1)
        edge.others_moves_share = 100 * edge.others_moves / greater(1, step.others_moves_here)
        edge.others_moves_from_previous = by_others(counts, user, MOVE, previous, poi, poi + 1)
    hour = np.int64(histories.clock[row]) % 24
    for n in range(len(chosen)):
        edge = edges[n]
        poi = chosen[n]
        if edge.others_visits > 0:
            visitor = NOBODY if edge.others_visits == by_all(counts, HOUR, poi) else user
            edge.others_visitors = counts.visitors[poi] - (visitor != NOBODY)
            edge.others_soon = others_in_hours(counts, visitor, poi, hour, 3)
            edge.others_moves_back = by_others(counts, visitor, MOVE, poi, here, here + 1)


@inner
def _samples(counts: Counts, poi: int) -> tuple[int, int]:
    known = poi + 1 < len(counts.sample_starts)
    return (counts.sample_starts[poi], counts.sample_starts[poi + 1]) if known else (0, 0)


@inner
def find_similar_users(
    edges: np.ndarray,
    counts: Counts,
    user: int,
    chosen: np.ndarray,
    similarity: np.ndarray,
    users: np.ndarray,
) -> int:
    """Weigh other users by the places that they share with this one: recent and seldom visited ones most.

    ``similarity`` has a zero for each fitted user. Lists those that it weighs in ``users``, and returns how
    many.
    """
    size = 0
    for n in range(len(chosen)):
        if edges[n].visits == 0 or edges[n].others_visitors == 0:
            continue
        weight = edges[n].visits_lately / (LATELY_SCALE * edges[n].others_visitors)
        start, stop = _samples(counts, chosen[n])
        left = SAMPLES_READ
        for at in range(start, stop):
            other = counts.samples[np.uintp(at), USER]
            if other == user:
                continue
            left -= 1
            if left < 0:
                break
            is_latest = counts.samples[np.uintp(at), FLAGS] & LATEST
            is_listed = similarity[np.uintp(other)] > 0
            if size < len(users):  # with no branch on either, which would be hard to guess
                users[size] = other
                size += is_latest & (not is_listed)
                is_listed = True
            similarity[np.uintp(other)] += weight * (is_latest & is_listed)
    return size


@inner
def add_arrivals(
    edge: Any, histories: Histories, counts: Counts, row: int, poi: int, similarity: np.ndarray
) -> None:
    """Who came to the candidate, and how."""
    start, stop = _samples(counts, poi)
    left = SAMPLES_READ
    user = histories.user[row]
    similar_users_visits = from_near = np.float32(0)
    quick = 0
    for n in range(start, stop):
        at = np.uintp(n)
        other = counts.samples[at, USER]
        origin = counts.samples[at, FROM]
        flags = counts.samples[at, FLAGS]
        if other == user:
            continue
        similar_users_visits += similarity[np.uintp(other)] * np.float32(flags & LATEST)
        if origin >= 0:
            quick += (flags & CAME_QUICKLY) > 0
            from_near += fade_squared(squared_km(counts.place, np.int64(origin), histories.place, row), 0.15)
        left -= 1
        if left == 0:
            break
    edge.similar_users_visits = similar_users_visits
    edge.others_quick_arrivals = quick
    edge.others_moves_from_near = from_near


@inner
def add_departures(
    step: Any,
    edges: np.ndarray,
    histories: Histories,
    counts: Counts,
    row: int,
    chosen: np.ndarray,
    table: np.ndarray,
    similarity: np.ndarray,
) -> None:
    """Where others went from here, and how."""
    start, stop = _samples(counts, histories.poi[row])
    departures = 0
    quick = 0.3
    exploring = 0.5
    for at in range(start, stop):
        other = counts.samples[at, USER]
        poi = counts.samples[at, TO]
        flags = counts.samples[at, FLAGS]
        if other == histories.user[row] or poi < 0:
            continue
        if departures == 4 * SAMPLES_READ:
            break
        departures += 1
        quick = quick + ((flags & LEFT_QUICKLY) > 0)
        exploring = exploring + ((flags & LEFT_TO_EXPLORE) > 0)
        n = table[slot_of(table, chosen, np.int64(poi))]
        if n >= 0:
            edges[n].similar_users_moves += similarity[other]
            edges[n].others_quick_moves += (flags & LEFT_QUICKLY) > 0
    step.others_quick_here = 100 * quick / (departures + 1)
    step.others_exploring_here = 100 * exploring / (departures + 1)
