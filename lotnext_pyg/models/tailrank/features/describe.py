"""All the groups together, for a batch of steps."""

from typing import Any, NamedTuple

import numpy as np

from lotnext_pyg.jit import kernel, share
from lotnext_pyg.models.tailrank.candidates import LOOK_BACK, Candidates, index_pois, slot_of
from lotnext_pyg.models.tailrank.crowd import Counts
from lotnext_pyg.models.tailrank.features.names import HABIT_STEPS
from lotnext_pyg.models.tailrank.features.others import add_arrivals, add_crowd, add_departures, find_likes
from lotnext_pyg.models.tailrank.features.own import add_own_visit
from lotnext_pyg.models.tailrank.features.place import (
    add_familiarity,
    add_map,
    count_nearer,
    describe_surroundings,
    list_haunts,
)
from lotnext_pyg.models.tailrank.features.step import describe_habits, describe_step
from lotnext_pyg.models.tailrank.trails import Trails, before, greater

_SIMILAR_USERS = 512


class _Scratch(NamedTuple):
    table: np.ndarray  # a hash table of a step's candidates
    latest: np.ndarray  # the row of the user's last visit to each
    earliest: np.ndarray  # that of the earliest which has been read
    haunts: np.ndarray
    distances: np.ndarray
    users: np.ndarray  # those who are like a step's user
    likeness: np.ndarray  # how much, for every fitted user


def describe_steps(
    trails: Trails,
    crowd: Counts,
    found: Candidates,
    steps: np.ndarray,
    edges: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Fill one worker's share of ``steps`` and ``edges``, which are zeros of ``STEP`` and ``EDGE``."""
    scratch = _Scratch(
        table=found.hash_table(),
        latest=np.empty(found.most, np.int64),
        earliest=np.empty(found.most, np.int64),
        haunts=np.empty((4, HABIT_STEPS), np.float32),
        distances=np.empty(found.nearest.shape[1], np.float32),
        users=np.empty(_SIMILAR_USERS, np.int64),
        likeness=np.zeros(crowd.own_starts.shape[1], np.float32),
    )
    _describe(trails, crowd, found, steps, edges, scratch, worker, workers)


@kernel(error_model="numpy", _nrt=False)
def _describe(
    trails: Trails,
    crowd: Counts,
    found: Candidates,
    steps: Any,
    all_edges: Any,
    scratch: _Scratch,
    worker: int,
    workers: int,
) -> None:
    table, latest, earliest = scratch.table, scratch.latest, scratch.earliest
    users, likeness = scratch.users, scratch.likeness
    first, last = share(len(steps), worker, workers)
    for question in range(first, last):
        step, row, start = steps[question], found.rows[question], found.starts[question]
        chosen = found.pois[start : found.starts[question + 1]]
        edges = all_edges[start : found.starts[question + 1]]
        index_pois(table, chosen)
        for n in range(len(chosen)):
            latest[n] = earliest[n] = -1

        describe_step(step, trails, crowd, row)
        describe_habits(step, trails, crowd, row)
        for past in range(row, before(trails, row, LOOK_BACK - 1) - 1, -1):
            n = table[slot_of(table, chosen, trails.poi[past])]
            if n >= 0:
                add_own_visit(edges[n], step, trails, row, past, earliest[n])
                latest[n], earliest[n] = greater(latest[n], past), past

        known_haunts = list_haunts(trails, row, scratch.haunts)
        known_nearest = describe_surroundings(
            step, trails, crowd, row, found.nearest[question], scratch.distances
        )
        own_count = found.own_counts[question]
        add_crowd(edges, step, trails, crowd, row, chosen)
        for n in range(len(chosen)):
            if n >= own_count:
                places, at = found.added_places, found.added_starts[question] + n - own_count
            else:
                places, at = (trails.place, latest[n]) if latest[n] >= 0 else (crowd.place, chosen[n])
            add_map(edges[n], step, trails, row, places, at)
            add_familiarity(edges[n], scratch.haunts, known_haunts, places, at)
            count_nearer(edges[n], scratch.distances, known_nearest)

        # What a caller asks about must not change the scores of the other candidates.
        alike = find_likes(edges, crowd, trails.user[row], chosen[:own_count], likeness, users)
        for n in range(len(chosen)):
            add_arrivals(edges[n], trails, crowd, row, chosen[n], likeness)
        add_departures(step, edges, trails, crowd, row, chosen, table, likeness)
        for n in range(alike):
            likeness[users[n]] = 0
