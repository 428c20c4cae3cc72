"""The features' names, and the records that hold them."""

import numpy as np

STEP_NAMES = """
    gap gap_before span_of_five last_move move_before from_home checkins pois visits_here
    exploring exploring_lately exploring_after_here quick_moves quick_moves_lately quick_exploring today
    typical_move gap_after_here quick_after_here taste
    clock_sin clock_cos weekend others_here others_moves_here others_quick_here others_exploring_here
""".split()  # noqa: SIM905
EDGE_NAMES = """
    visits share visits_day visits_week visits_month visits_lately
    since_last steps_since_last since_second_last since_first is_here is_previous
    visits_soon visits_soon_lately
    after_this_hour after_this_hour_like_today after_this_hour_of_week after_like_gap
    moves moves_lately moves_at_this_hour moves_share moves_from_pair moves_from_previous
    skips moves_from_near moves_from_area moves_back quick_moves slow_arrivals
    slow_arrivals_lately latest_move last_gap_before visits_next_day_of_week visits_this_time_lately
    others_visits others_visitors others_soon
    others_moves others_moves_share others_moves_back others_moves_from_previous
    others_quick_arrivals others_moves_from_near likes likes_moves
    distance distance_previous distance_home distance_trail onward familiar familiar_from_here
""".split()  # noqa: SIM905
STEP, EDGE = (np.dtype([(name, np.float32) for name in names]) for names in (STEP_NAMES, EDGE_NAMES))
UNITS_PER_KM = 100.0
HABIT_STEPS = 100  # the check-ins from which habits are read
