"""What other users did, and above all those who go where this user goes."""

from typing import Any

import numpy as np

from lotnext_pyg.jit import inner
from lotnext_pyg.models.tailrank.candidates import index_pois, slot_of
from lotnext_pyg.models.tailrank.crowd import Counts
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
from lotnext_pyg.models.tailrank.tally import ANY, HOUR, MOVE, by_others
from lotnext_pyg.models.tailrank.trails import Trails, before, fade, km

_READ = 32  # other users' latest visits to a POI
Likes = tuple[np.ndarray, np.ndarray, np.ndarray]  # a hash table, its users, and how like this user each is


@inner
def add_crowd(edge: Any, step: Any, trails: Trails, crowd: Counts, row: int, poi: int) -> None:
    user, here, hour = trails.user[row], trails.poi[row], int(trails.clock[row]) % 24
    edge.others_visits = by_others(crowd, user, HOUR, poi, 0, ANY)
    if edge.others_visits == 0:
        return
    own = crowd.starts[HOUR, poi + 1] - crowd.starts[HOUR, poi] - int(edge.others_visits)
    edge.others_visitors = crowd.visitors[poi] - (own > 0)
    edge.others_soon = by_others(crowd, user, HOUR, poi, hour, hour + 3)
    if hour > 21:
        edge.others_soon += by_others(crowd, user, HOUR, poi, 0, hour - 21)
    edge.others_moves = by_others(crowd, user, MOVE, here, poi, poi + 1)
    edge.others_moves_share = 100 * edge.others_moves / max(1, step.others_moves_here)
    edge.others_moves_back = by_others(crowd, user, MOVE, poi, here, here + 1)
    edge.others_moves_from_previous = by_others(
        crowd, user, MOVE, trails.poi[before(trails, row, 1)], poi, poi + 1
    )


@inner
def _samples(crowd: Counts, poi: int) -> tuple[int, int]:
    known = poi + 1 < len(crowd.sample_starts)
    return (crowd.sample_starts[poi], crowd.sample_starts[poi + 1]) if known else (0, 0)


@inner
def find_likes(edges: np.ndarray, crowd: Counts, user: int, chosen: np.ndarray, likes: Likes) -> None:
    """Weigh other users by the places that they share with this one: recent and seldom visited ones most."""
    table, users, weights = likes
    size = 0
    index_pois(table, users[:0])
    for n in range(len(chosen)):
        if edges[n].visits == 0 or edges[n].others_visitors == 0:
            continue
        (start, stop), left = _samples(crowd, chosen[n]), _READ
        for at in range(start, stop):
            other = crowd.samples[at, USER]
            if other == user:
                continue
            left -= 1
            if left < 0:
                break
            if crowd.samples[at, FLAGS] & LATEST:
                slot = slot_of(table, users, other)
                if table[slot] < 0 and size < len(users):
                    table[slot], users[size], weights[size] = size, other, 0
                    size += 1
                if table[slot] >= 0:
                    weights[table[slot]] += edges[n].visits_lately / (4 * edges[n].others_visitors)


@inner
def _likeness(likes: Likes, other: int) -> float:
    table, users, weights = likes
    at = table[slot_of(table, users, other)]
    return weights[at] if at >= 0 else 0.0


@inner
def add_arrivals(edge: Any, trails: Trails, crowd: Counts, row: int, poi: int, likes: Likes) -> None:
    """Who came to the candidate, and how."""
    (start, stop), left = _samples(crowd, poi), _READ
    for at in range(start, stop):
        other, origin, flags = crowd.samples[at, USER], crowd.samples[at, FROM], crowd.samples[at, FLAGS]
        if other == trails.user[row]:
            continue
        left -= 1
        if left < 0:
            break
        if flags & LATEST:
            edge.likes += _likeness(likes, other)
        if origin >= 0:
            edge.others_quick_arrivals += (flags & CAME_QUICKLY) > 0
            edge.others_moves_from_near += fade(km(crowd.place, origin, trails.place, row) / 0.15)


@inner
def add_departures(
    step: Any,
    edges: np.ndarray,
    trails: Trails,
    crowd: Counts,
    row: int,
    chosen: np.ndarray,
    table: np.ndarray,
    likes: Likes,
) -> None:
    """Where others went from here, and how."""
    (start, stop), departures, quick, exploring = _samples(crowd, trails.poi[row]), 0, 0.3, 0.5
    for at in range(start, stop):
        other, poi, flags = crowd.samples[at, USER], crowd.samples[at, TO], crowd.samples[at, FLAGS]
        if other == trails.user[row] or poi < 0:
            continue
        if departures == 4 * _READ:
            break
        departures += 1
        quick, exploring = quick + ((flags & LEFT_QUICKLY) > 0), exploring + ((flags & LEFT_TO_EXPLORE) > 0)
        n = table[slot_of(table, chosen, poi)]
        if n >= 0:
            edges[n].likes_moves += _likeness(likes, other)
            edges[n].others_quick_moves += (flags & LEFT_QUICKLY) > 0
    step.others_quick_here, step.others_exploring_here = (
        100 * quick / (departures + 1),
        100 * exploring / (departures + 1),
    )
