"""All the groups together, for a batch of steps."""

from typing import Any

import numpy as np

from lotnext_pyg.jit import inner, kernel, share
from lotnext_pyg.models.tailrank.candidates import LOOK_BACK, MOST, SLOTS, slot_of
from lotnext_pyg.models.tailrank.crowd import Counts
from lotnext_pyg.models.tailrank.features.names import HABIT_STEPS
from lotnext_pyg.models.tailrank.features.others import (
    Likes,
    add_arrivals,
    add_crowd,
    add_departures,
    find_likes,
)
from lotnext_pyg.models.tailrank.features.own import add_own_visit
from lotnext_pyg.models.tailrank.features.place import add_familiarity, add_map, list_haunts
from lotnext_pyg.models.tailrank.features.step import describe_habits, describe_step
from lotnext_pyg.models.tailrank.trails import Trails, before


@kernel()
def _describe(
    step: Any, edges: np.ndarray, trails: Trails, crowd: Counts, row: int, chosen: np.ndarray
) -> None:
    table, latest = np.full(SLOTS, -1, np.int16), np.full(MOST, -1)
    for n, poi in enumerate(chosen):
        table[slot_of(table, chosen, poi)] = n
    likes = np.full(SLOTS, -1, np.int16), np.empty(SLOTS // 2, np.int64), np.empty(SLOTS // 2)
    _fill(
        step, edges, trails, crowd, row, chosen, table, latest, np.empty((4, HABIT_STEPS), np.float32), likes
    )


@inner
def _fill(
    step: Any,
    edges: np.ndarray,
    trails: Trails,
    crowd: Counts,
    row: int,
    chosen: np.ndarray,
    table: np.ndarray,
    latest: np.ndarray,
    haunts: np.ndarray,
    likes: Likes,
) -> None:
    describe_step(step, trails, crowd, row)
    describe_habits(step, trails, crowd, row)
    for past in range(row, before(trails, row, LOOK_BACK - 1) - 1, -1):
        n = table[slot_of(table, chosen, trails.poi[past])]
        if n >= 0:
            latest[n] = max(latest[n], past)
            add_own_visit(edges[n], trails, row, past)
    known_haunts = list_haunts(trails, row, haunts)
    for n in range(len(chosen)):
        add_crowd(edges[n], step, trails, crowd, row, np.int64(chosen[n]))
        places, at = (trails.place, latest[n]) if latest[n] >= 0 else (crowd.place, np.int64(chosen[n]))
        add_map(edges[n], step, trails, row, places, at)
        add_familiarity(edges[n], haunts, known_haunts, places, at)
    find_likes(edges, crowd, trails.user[row], chosen, likes)
    for n in range(len(chosen)):
        add_arrivals(edges[n], trails, crowd, row, chosen[n], likes)
    add_departures(step, edges, trails, crowd, row, chosen, table, likes)


@kernel()
def describe_steps(
    trails: Trails,
    crowd: Counts,
    rows: np.ndarray,
    starts: np.ndarray,
    pois: np.ndarray,
    steps: np.ndarray,
    edges: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Fill ``steps`` and ``edges``, which are zeros of ``STEP`` and ``EDGE``."""
    first, last = share(len(rows), worker, workers)
    for n in range(first, last):
        _describe(
            steps[n],
            edges[starts[n] : starts[n + 1]],
            trails,
            crowd,
            rows[n],
            pois[starts[n] : starts[n + 1]],
        )
