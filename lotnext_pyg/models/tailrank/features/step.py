"""The step itself, and the user's habits."""

import math
from typing import Any

from lotnext_pyg.jit import inner
from lotnext_pyg.models.tailrank.candidates import LOOK_BACK
from lotnext_pyg.models.tailrank.crowd import Counts
from lotnext_pyg.models.tailrank.features.names import HABIT_STEPS, OUTING_HOURS, UNITS_PER_KM
from lotnext_pyg.models.tailrank.tally import HOUR, MOVE, all_by_others
from lotnext_pyg.models.tailrank.trails import (
    QUICK_HOURS,
    Trails,
    before,
    fade,
    greater,
    hours_since_previous,
    km,
    lesser,
    wrapped,
)

_TASTE_POIS = 20


@inner
def describe_step(step: Any, trails: Trails, crowd: Counts, row: int) -> None:
    user, here, previous = trails.user[row], trails.poi[row], before(trails, row, 1)
    step.gap, step.gap_before = (
        60 * hours_since_previous(trails, row),
        60 * hours_since_previous(trails, previous),
    )
    step.span_of_five = 60 * (trails.hours[row] - trails.hours[before(trails, row, 4)])
    step.last_move = UNITS_PER_KM * km(trails.place, row, trails.place, previous)
    step.move_before = UNITS_PER_KM * km(trails.place, previous, trails.place, before(trails, row, 2))
    step.from_home = UNITS_PER_KM * km(trails.place, row, trails.place, trails.home[row])
    step.checkins, step.pois = row - trails.first_row[row] + 1, trails.distinct[row]
    step.visits_here = trails.nth_visit[row]
    step.exploring = 100 * step.pois / step.checkins
    step.clock_sin = 1 + math.sin(trails.clock[row] * math.pi / 12)
    step.clock_cos = 1 + math.cos(trails.clock[row] * math.pi / 12)
    step.weekend = trails.weekday[row] >= 5
    step.others_here = all_by_others(crowd, user, HOUR, here)
    step.others_moves_here = all_by_others(crowd, user, MOVE, here)


@inner
def describe_habits(step: Any, trails: Trails, crowd: Counts, row: int) -> None:
    here, percent = trails.poi[row], 100 / lesser(HABIT_STEPS, step.checkins)
    in_outing = True
    log_move = move_weight = log_fame = explored = 0.0
    for past in range(row, before(trails, row, HABIT_STEPS - 1) - 1, -1):
        new, quick, lately = (
            trails.nth_visit[past] == 1,
            hours_since_previous(trails, past) < QUICK_HOURS,
            fade(row - past, 8),
        )
        step.exploring_lately += new * lately
        step.exploring_after_here += new and past > trails.first_row[row] and trails.poi[past - 1] == here
        step.quick_moves += percent * quick
        step.quick_moves_lately += quick * lately
        step.quick_exploring += percent * (quick & new)
        ahead = wrapped(trails.clock[past] - trails.clock[row], 24)
        step.active_soon += percent * ((ahead > 0) & (ahead <= 3))
        step.active_later += percent * ((ahead > 3) & (ahead <= 8))
        step.stays += percent * (past > trails.first_row[row] and trails.poi[past - 1] == trails.poi[past])
        if in_outing:
            step.outing += 1
            in_outing = hours_since_previous(trails, past) <= OUTING_HOURS
        step.today += trails.hours[row] - trails.hours[past] < 12
        if past > trails.first_row[row]:
            weight = fade(row - past, 40)
            log_move += weight * trails.log_move[past]
            move_weight += weight
        if new and explored < _TASTE_POIS:
            log_fame += math.log1p(all_by_others(crowd, trails.user[row], HOUR, trails.poi[past]))
            explored += 1
    step.typical_move = math.expm1(log_move / greater(move_weight, 1))
    step.taste = math.expm1(log_fame / greater(explored, 1))  # how popular the places are that the user tries

    log_gap = quick_gaps = departures = 0.0
    for past in range(before(trails, row, LOOK_BACK - 1), row):
        if trails.poi[past] == here:
            log_gap += math.log1p(60 * hours_since_previous(trails, past + 1))
            quick_gaps += hours_since_previous(trails, past + 1) < QUICK_HOURS
            departures += 1
    step.gap_after_here = math.expm1(log_gap / greater(departures, 1))
    step.quick_after_here = 100 * quick_gaps / greater(departures, 1)
