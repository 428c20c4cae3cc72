"""The step itself, and the user's habits."""

from typing import Any

import numpy as np

from lotnext_pyg.jit import inner
from lotnext_pyg.models.tailrank.candidates import LOOK_BACK
from lotnext_pyg.models.tailrank.crowd import Counts
from lotnext_pyg.models.tailrank.features.names import HABIT_STEPS, OUTING_HOURS, UNITS_PER_KM
from lotnext_pyg.models.tailrank.tally import ANY, HOUR, MOVE, by_others
from lotnext_pyg.models.tailrank.trails import QUICK_HOURS, Trails, before, fade, hours_since_previous, km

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
    step.clock_sin = 1 + np.sin(trails.clock[row] * np.pi / 12)
    step.clock_cos = 1 + np.cos(trails.clock[row] * np.pi / 12)
    step.weekend = trails.weekday[row] >= 5
    step.others_here = by_others(crowd, user, HOUR, here, 0, ANY)
    step.others_moves_here = by_others(crowd, user, MOVE, here, 0, ANY)


@inner
def describe_habits(step: Any, trails: Trails, crowd: Counts, row: int) -> None:
    here, counted = trails.poi[row], min(HABIT_STEPS, step.checkins)
    in_outing = True
    log_move = move_weight = log_fame = explored = 0.0
    for past in range(row, before(trails, row, HABIT_STEPS - 1) - 1, -1):
        new, quick, lately = (
            trails.nth_visit[past] == 1,
            hours_since_previous(trails, past) < QUICK_HOURS,
            fade((row - past) / 8),
        )
        step.exploring_lately += new * lately
        step.exploring_after_here += new and past > trails.first_row[row] and trails.poi[past - 1] == here
        step.quick_moves += 100 * quick / counted
        step.quick_moves_lately += quick * lately
        step.quick_exploring += 100 * (quick and new) / counted
        ahead = (trails.clock[past] - trails.clock[row]) % 24
        step.active_soon += 100 * (0 < ahead <= 3) / counted
        step.active_later += 100 * (3 < ahead <= 8) / counted
        step.stays += (
            100 * (past > trails.first_row[row] and trails.poi[past - 1] == trails.poi[past]) / counted
        )
        if in_outing:
            step.outing += 1
            in_outing = hours_since_previous(trails, past) <= OUTING_HOURS
        step.today += trails.hours[row] - trails.hours[past] < 12
        if past > trails.first_row[row]:
            weight = fade((row - past) / 40)
            log_move += weight * trails.log_move[past]
            move_weight += weight
        if new and explored < _TASTE_POIS:
            log_fame += np.log1p(by_others(crowd, trails.user[row], HOUR, trails.poi[past], 0, ANY))
            explored += 1
    step.typical_move = np.expm1(log_move / max(move_weight, 1))
    step.taste = np.expm1(log_fame / max(explored, 1))  # how popular the places are that the user tries

    log_gap = quick_gaps = departures = 0.0
    for past in range(before(trails, row, LOOK_BACK - 1), row):
        if trails.poi[past] == here:
            log_gap += np.log1p(60 * hours_since_previous(trails, past + 1))
            quick_gaps += hours_since_previous(trails, past + 1) < QUICK_HOURS
            departures += 1
    step.gap_after_here = np.expm1(log_gap / max(departures, 1))
    step.quick_after_here = 100 * quick_gaps / max(departures, 1)
