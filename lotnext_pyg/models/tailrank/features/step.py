"""The step itself, and the user's habits."""

import math
from typing import Any

from lotnext_pyg.jit import inner
from lotnext_pyg.models.tailrank.arithmetic import fade, greater, km, lesser, wrapped
from lotnext_pyg.models.tailrank.candidates import LOOK_BACK
from lotnext_pyg.models.tailrank.counts import HOUR, MOVE, Counts, all_by_others
from lotnext_pyg.models.tailrank.features.names import HABIT_STEPS, OUTING_HOURS, UNITS_PER_KM
from lotnext_pyg.models.tailrank.histories import QUICK_HOURS, Histories, before, hours_since_previous

_TASTE_POIS = 20


@inner
def describe_step(step: Any, histories: Histories, counts: Counts, row: int) -> None:
    """Set the features of the user's latest moves, and of the time and place of the last."""
    user = histories.user[row]
    here = histories.poi[row]
    previous = before(histories, row, 1)
    step.gap = 60 * hours_since_previous(histories, row)
    step.gap_before = 60 * hours_since_previous(histories, previous)
    step.span_of_five = 60 * (histories.hours[row] - histories.hours[before(histories, row, 4)])
    step.last_move = UNITS_PER_KM * km(histories.place, row, histories.place, previous)
    step.move_before = UNITS_PER_KM * km(
        histories.place, previous, histories.place, before(histories, row, 2)
    )
    step.from_home = UNITS_PER_KM * km(histories.place, row, histories.place, histories.home[row])
    step.checkins = row - histories.first_row[row] + 1
    step.pois = histories.distinct[row]
    step.visits_here = histories.nth_visit[row]
    step.exploring = 100 * step.pois / step.checkins
    step.clock_sin = 1 + math.sin(histories.clock[row] * math.pi / 12)
    step.clock_cos = 1 + math.cos(histories.clock[row] * math.pi / 12)
    step.weekend = histories.weekday[row] >= 5
    step.others_here = all_by_others(counts, user, HOUR, here)
    step.others_moves_here = all_by_others(counts, user, MOVE, here)


@inner
def describe_habits(step: Any, histories: Histories, counts: Counts, row: int) -> None:
    """Set the features of how the user tends to move and to explore."""
    here = histories.poi[row]
    percent = 100 / lesser(HABIT_STEPS, step.checkins)
    in_outing = True
    log_move = move_weight = log_fame = explored = 0.0
    for past in range(row, before(histories, row, HABIT_STEPS - 1) - 1, -1):
        new = histories.nth_visit[past] == 1
        quick = hours_since_previous(histories, past) < QUICK_HOURS
        lately = fade(row - past, 8)
        step.exploring_lately += new * lately
        step.exploring_after_here += (
            new and past > histories.first_row[row] and histories.poi[past - 1] == here
        )
        step.quick_moves += percent * quick
        step.quick_moves_lately += quick * lately
        step.quick_exploring += percent * (quick & new)
        ahead = wrapped(histories.clock[past] - histories.clock[row], 24)
        step.active_soon += percent * ((ahead > 0) & (ahead <= 3))
        step.active_later += percent * ((ahead > 3) & (ahead <= 8))
        step.stays += percent * (
            past > histories.first_row[row] and histories.poi[past - 1] == histories.poi[past]
        )
        if in_outing:
            step.outing += 1
            in_outing = hours_since_previous(histories, past) <= OUTING_HOURS
        step.today += histories.hours[row] - histories.hours[past] < 12
        if past > histories.first_row[row]:
            weight = fade(row - past, 40)
            log_move += weight * histories.log_move[past]
            move_weight += weight
        if new and explored < _TASTE_POIS:
            log_fame += math.log1p(all_by_others(counts, histories.user[row], HOUR, histories.poi[past]))
            explored += 1
    step.typical_move = math.expm1(log_move / greater(move_weight, 1))
    step.taste = math.expm1(log_fame / greater(explored, 1))  # how popular the places are that the user tries

    log_gap = quick_gaps = departures = 0.0
    for past in range(before(histories, row, LOOK_BACK - 1), row):
        if histories.poi[past] == here:
            log_gap += math.log1p(60 * hours_since_previous(histories, past + 1))
            quick_gaps += hours_since_previous(histories, past + 1) < QUICK_HOURS
            departures += 1
    step.gap_after_here = math.expm1(log_gap / greater(departures, 1))
    step.quick_after_here = 100 * quick_gaps / greater(departures, 1)
