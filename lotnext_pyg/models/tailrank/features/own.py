"""The user's own visits to a candidate."""

from typing import Any

from lotnext_pyg.jit import inner
from lotnext_pyg.models.tailrank.arithmetic import (
    fade,
    fade_squared,
    greater,
    hours_apart,
    squared_km,
    wrapped,
)
from lotnext_pyg.models.tailrank.features.names import LATELY_SCALE
from lotnext_pyg.models.tailrank.histories import QUICK_HOURS, Histories, hours_since_previous


@inner
def add_own_visit(edge: Any, step: Any, histories: Histories, row: int, past: int, later: int) -> None:
    """Take in one of the user's visits to the candidate.

    They come newest first: ``later`` is the one before, or -1.
    """
    here = histories.poi[row]
    first = histories.first_row[row]
    age = histories.hours[row] - histories.hours[past]
    lately = LATELY_SCALE * fade(row - past, 30)
    if edge.visits == 0:
        edge.visits = histories.nth_visit[past]
        edge.share = 100 * histories.nth_visit[past] / (row - first + 1)
        edge.since_last = 60 * age
        edge.steps_since_last = row - past
        edge.since_first = 60 * (histories.hours[row] - histories.hours[histories.first_visit[past]])
        edge.is_here = past == row
        edge.is_previous = row > first and histories.poi[row - 1] == histories.poi[past]
    elif histories.nth_visit[past] == edge.visits - 1:
        edge.since_second_last = 60 * age
    edge.visits_day += fade(age, 24)
    edge.visits_week += fade(age, 168)
    edge.visits_month += fade(age, 720)
    edge.visits_lately += lately
    edge.visits_very_lately += 4 * fade(row - past, 6)
    edge.visits_outing += row - past < step.outing
    edge.visit_days += later < 0 or histories.hours[later] - histories.hours[past] >= 12
    ahead = histories.clock[past] - histories.clock[row]
    soon = fade(ahead + 24 if ahead < -0.25 else ahead, 3)
    edge.visits_soon += soon
    edge.visits_soon_lately += soon * lately
    edge.visits_this_time_lately += 4 * fade(wrapped(ahead + 0.2, 24), 1) * fade(age, 300)
    edge.visits_next_day_of_week += 4 * (wrapped(-age, 168) < 30) * fade(age, 1000)
    if past < row and histories.poi[past + 1] == here:
        edge.moves_back += 1
    if past == first:
        return

    # How like the present was the step that led to this visit?
    origin = past - 1
    gap = hours_since_previous(histories, past)
    same_hour = fade(hours_apart(histories.clock[origin], histories.clock[row]), 1.5)
    edge.after_this_hour += same_hour
    edge.after_this_hour_on_similar_day += same_hour * (
        (histories.weekday[origin] >= 5) == (histories.weekday[row] >= 5)
    )
    edge.after_this_hour_of_week += 4 * same_hour * (histories.weekday[origin] == histories.weekday[row])
    edge.after_similar_gap += (hours_since_previous(histories, origin) < QUICK_HOURS) == (
        hours_since_previous(histories, row) < QUICK_HOURS
    )
    edge.slow_arrivals += gap > 6
    edge.slow_arrivals_lately += lately * (gap > 6)
    if edge.last_gap_before == 0:
        edge.last_gap_before = 1 + 60 * gap
    away = squared_km(histories.place, origin, histories.place, row)
    edge.moves_from_near += fade_squared(away, 0.15)
    edge.moves_from_area += fade_squared(away, 1.5) * same_hour
    previous = histories.poi[row - 1]
    if histories.poi[origin] == here:
        edge.moves += 1
        edge.latest_move = greater(
            edge.latest_move, 10 / (histories.nth_visit[row] - histories.nth_visit[origin])
        )
        edge.moves_recent += 4 * fade(histories.nth_visit[row] - histories.nth_visit[origin], 3)
        edge.moves_lately += lately
        edge.moves_at_this_hour += 4 * same_hour
        edge.moves_share += 100 / (histories.nth_visit[row] - 1)
        edge.moves_from_pair += origin > first and histories.poi[origin - 1] == previous
        edge.quick_moves += gap < QUICK_HOURS
    edge.moves_from_previous += past < row and histories.poi[origin] == previous
    edge.skips += origin > first and histories.poi[origin - 1] == here
