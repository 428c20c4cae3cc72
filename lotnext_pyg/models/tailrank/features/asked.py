"""How well each candidate fits the asked time."""

import math
from typing import Any

import numpy as np

from lotnext_pyg.jit import inner, kernel, share
from lotnext_pyg.models.tailrank.arithmetic import (
    fade,
    fade_squared,
    greater,
    hours_apart,
    lesser,
    log_minutes,
    squared_km,
)
from lotnext_pyg.models.tailrank.candidates import LOOK_BACK, Candidates, index_pois, slot_of
from lotnext_pyg.models.tailrank.counts import HOUR, NOBODY, Counts, by_all, by_others, others_in_hours
from lotnext_pyg.models.tailrank.features.names import UNITS_PER_KM
from lotnext_pyg.models.tailrank.histories import Histories, before

_SIMILAR_WAIT = 0.6  # gaps whose logs differ by this much count half as alike
_HABIT_STEPS = 300


def describe_asked(
    histories: Histories,
    counts: Counts,
    found: Candidates,
    moments: np.ndarray,
    plain_edges: np.ndarray,
    steps: np.ndarray,
    edges: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    """Fill one worker's share of ``steps`` and ``edges``, which are zeros of ``ASKED_STEP`` and
    ``ASKED_EDGE``.

    ``moments`` is ``[N, 3]``: hours since 1970, the local hour of the day, and the weekday; NaN if not told.
    """
    earliest = np.empty(found.most, np.int64)
    _describe(
        histories,
        counts,
        found,
        moments,
        plain_edges,
        steps,
        edges,
        found.hash_table(),
        earliest,
        worker,
        workers,
    )


@kernel(error_model="numpy", _nrt=False)
def _describe(
    histories: Histories,
    counts: Counts,
    found: Candidates,
    moments: np.ndarray,
    plain_edges: Any,
    steps: Any,
    all_edges: Any,
    table: np.ndarray,
    earliest: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    first, last = share(len(steps), worker, workers)
    for question in range(first, last):
        then = moments[question]
        row = found.rows[question]
        start = found.starts[question]
        if math.isnan(then[0]):
            continue
        chosen = found.pois[start : found.starts[question + 1]]
        edges = all_edges[start : found.starts[question + 1]]
        index_pois(table, chosen)
        wait = greater(0.0, then[0] - histories.hours[row])
        _describe_step(steps[question], histories, row, then, wait)
        for n in range(len(chosen)):
            earliest[n] = -1
            plain = plain_edges[start + n]
            edges[n].speed = plain.distance / UNITS_PER_KM / (wait + 1 / 60)
            if plain.others_visits > 0:
                _add_crowd(
                    edges[n],
                    counts,
                    histories.user[row],
                    chosen[n],
                    np.int64(then[1]) % 24,
                    plain.others_visits,
                )
        log_wait = log_minutes(wait)
        for past in range(row, before(histories, row, LOOK_BACK - 1) - 1, -1):
            n = table[slot_of(table, chosen, histories.poi[past])]
            if n >= 0:
                _add_visit(edges[n], histories, row, past, earliest[n], then, log_wait)
                earliest[n] = past


@inner
def _describe_step(step: Any, histories: Histories, row: int, then: np.ndarray, wait: float) -> None:
    step.told = 1
    step.wait = 60 * wait
    step.wait_seconds = 3600 * wait
    step.under_2_minutes = fade(step.wait, 2)
    step.under_15_minutes = fade(step.wait, 15)
    step.under_90_minutes = fade(step.wait, 90)
    step.under_8_hours = fade(step.wait, 480)
    step.clock_sin = 1 + math.sin(then[1] * math.pi / 12)
    step.clock_cos = 1 + math.cos(then[1] * math.pi / 12)
    step.weekend = then[2] >= 5

    log_wait = log_minutes(wait)
    at_clock = new_at_clock = similar_waits = new_after = log_move = 0.0
    for past in range(row, before(histories, row, _HABIT_STEPS), -1):
        new = histories.nth_visit[past] == 1
        same_clock = fade(hours_apart(histories.clock[past], then[1]), 1.5)
        similar_wait = fade(histories.log_gap[past] - log_wait, _SIMILAR_WAIT)
        at_clock += same_clock
        new_at_clock += same_clock * new
        similar_waits += similar_wait
        new_after += similar_wait * new
        log_move += similar_wait * histories.log_move[past]
    step.at_clock = at_clock
    step.exploring_at_clock = 100 * new_at_clock / (at_clock + 0.1)
    step.similar_waits = similar_waits
    step.exploring_after_similar_wait = 100 * new_after / (similar_waits + 0.1)
    step.move_after_similar_wait = math.expm1(log_move / (similar_waits + 0.1))


@inner
def _add_crowd(edge: Any, counts: Counts, user: int, poi: int, hour: int, visits: float) -> None:
    if visits == by_all(counts, HOUR, poi):
        user = NOBODY
    edge.others_at_hours = others_in_hours(counts, user, poi, (hour + 23) % 24, 3)
    if edge.others_at_hours > 0:
        edge.others_at_hour = by_others(counts, user, HOUR, poi, hour, hour + 1)
    edge.others_share_at_hours = 100 * (edge.others_at_hours + 0.5) / (visits + 4)


@inner
def _add_visit(
    edge: Any, histories: Histories, row: int, past: int, later: int, then: np.ndarray, log_wait: float
) -> None:
    """Take in one of the user's visits to the candidate.

    They come newest first: ``later`` is the one before.
    """
    age = greater(0.0, then[0] - histories.hours[past])
    apart = hours_apart(histories.clock[past], then[1])
    if later < 0:
        edge.since_last = 60 * age
        edge.clock_from_last = edge.clock_from_closest = 60 * apart
    else:
        ratio = (60 * (histories.hours[later] - histories.hours[past]) + 30) / (edge.since_last + 30)
        edge.similar_intervals += 4 * fade(ratio - 1 / ratio, 0.5)
        edge.clock_from_closest = lesser(edge.clock_from_closest, 60 * apart)
    close = 4 * fade(apart, 0.75)
    wide = 4 * fade(apart, 1.5)
    same_weekday = histories.weekday[past] == then[2]
    similar_day = (histories.weekday[past] >= 5) == (then[2] >= 5)
    edge.at_minute += 4 * fade(apart, 0.12)
    edge.at_clock += 4 * fade(apart, 0.4)
    edge.at_hours += wide
    edge.at_clock_similar_day += close * similar_day
    edge.at_clock_on_weekday += wide * same_weekday
    edge.at_clock_lately += 4 * close * fade(row - past, 30)
    edge.at_clock_this_week += 4 * close * fade(age, 168)
    edge.on_weekday += same_weekday
    edge.on_similar_day += similar_day
    if past > histories.first_row[row]:
        similar_wait = 4 * fade(histories.log_gap[past] - log_wait, _SIMILAR_WAIT)
        from_here = histories.poi[past - 1] == histories.poi[row]
        edge.after_similar_wait += similar_wait
        edge.after_similar_wait_from_here += similar_wait * from_here
        edge.after_similar_wait_from_near += similar_wait * fade_squared(
            squared_km(histories.place, past - 1, histories.place, row), 0.3
        )
        edge.after_similar_wait_at_clock += similar_wait * wide
        edge.from_here_at_clock += wide * from_here
