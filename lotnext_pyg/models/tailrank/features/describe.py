"""All the groups together, for a batch of steps."""

from typing import Any, NamedTuple

import numpy as np

from lotnext_pyg.jit import kernel, share
from lotnext_pyg.models.tailrank.arithmetic import greater
from lotnext_pyg.models.tailrank.candidates import LOOK_BACK, Candidates, index_pois, slot_of
from lotnext_pyg.models.tailrank.counts import Counts
from lotnext_pyg.models.tailrank.features.names import HABIT_STEPS
from lotnext_pyg.models.tailrank.features.others import (
    add_arrivals,
    add_crowd,
    add_departures,
    find_similar_users,
)
from lotnext_pyg.models.tailrank.features.own import add_own_visit
from lotnext_pyg.models.tailrank.features.place import (
    add_familiarity,
    add_map,
    count_nearer,
    describe_surroundings,
    list_recent_places,
)
from lotnext_pyg.models.tailrank.features.step import describe_habits, describe_step
from lotnext_pyg.models.tailrank.histories import Histories, before

_SIMILAR_USERS = 512


class _Scratch(NamedTuple):
    table: np.ndarray  # a hash table of a step's candidates
    latest: np.ndarray  # the row of the user's last visit to each
    earliest: np.ndarray  # that of the earliest which has been read
    recent_places: np.ndarray
    distances: np.ndarray
    users: np.ndarray  # those who are like a step's user
    similarity: np.ndarray  # how much, for every fitted user


def describe_steps(
    histories: Histories,
    counts: Counts,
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
        recent_places=np.empty((4, HABIT_STEPS), np.float32),
        distances=np.empty(found.nearest.shape[1], np.float32),
        users=np.empty(_SIMILAR_USERS, np.int64),
        similarity=np.zeros(counts.own_starts.shape[1], np.float32),
    )
    _describe(histories, counts, found, steps, edges, scratch, worker, workers)


@kernel(error_model="numpy", _nrt=False)
def _describe(
    histories: Histories,
    counts: Counts,
    found: Candidates,
    steps: Any,
    all_edges: Any,
    scratch: _Scratch,
    worker: int,
    workers: int,
) -> None:
    table = scratch.table
    latest = scratch.latest
    earliest = scratch.earliest
    users = scratch.users
    similarity = scratch.similarity
    first, last = share(len(steps), worker, workers)
    for question in range(first, last):
        step = steps[question]
        row = found.rows[question]
        start = found.starts[question]
        chosen = found.pois[start : found.starts[question + 1]]
        edges = all_edges[start : found.starts[question + 1]]
        index_pois(table, chosen)
        for n in range(len(chosen)):
            latest[n] = earliest[n] = -1

        describe_step(step, histories, counts, row)
        describe_habits(step, histories, counts, row)
        for past in range(row, before(histories, row, LOOK_BACK - 1) - 1, -1):
            n = table[slot_of(table, chosen, histories.poi[past])]
            if n >= 0:
                add_own_visit(edges[n], step, histories, row, past, earliest[n])
                latest[n] = greater(latest[n], past)
                earliest[n] = past

        recent_count = list_recent_places(histories, row, scratch.recent_places)
        known_nearest = describe_surroundings(
            step, histories, counts, row, found.nearest[question], scratch.distances
        )
        own_count = found.own_counts[question]
        add_crowd(edges, step, histories, counts, row, chosen)
        for n in range(len(chosen)):
            if n >= own_count:
                places = found.added_places
                at = found.added_starts[question] + n - own_count
            else:
                places, at = (histories.place, latest[n]) if latest[n] >= 0 else (counts.place, chosen[n])
            add_map(edges[n], step, histories, row, places, at)
            add_familiarity(edges[n], scratch.recent_places, recent_count, places, at)
            count_nearer(edges[n], scratch.distances, known_nearest)

        # What a caller asks about must not change the scores of the other candidates.
        similar_count = find_similar_users(
            edges, counts, histories.user[row], chosen[:own_count], similarity, users
        )
        for n in range(len(chosen)):
            add_arrivals(edges[n], histories, counts, row, chosen[n], similarity)
        add_departures(step, edges, histories, counts, row, chosen, table, similarity)
        for n in range(similar_count):
            similarity[users[n]] = 0
