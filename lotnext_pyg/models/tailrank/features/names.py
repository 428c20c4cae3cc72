"""What each feature means, and the records that hold them.

"Here" is the user's last check-in, and "now" its time. Words such as "near" and "lately" stand for weights
that fall smoothly, and such sums may be scaled by 4 or 16, as log(1 + x) hides small values. A step reads the
user's last 1,000 check-ins, and their habits from the last 100 (300 for the asked time); totals cover all.
The gap before a user's first check-in counts as 30 days, and an unknown distance as 100 km. "Sampled" visits
are each other user's last 8 to a POI. ``tests/plain_features.py`` spells each feature out.

Saved weights follow these orders, so a new feature goes at the end of its table.
"""

import numpy as np

STEP_FEATURES = {
    "gap": "minutes between the last two check-ins",
    "gap_before": "minutes between the two before",
    "span_of_five": "minutes that the last five took",
    "last_move": "the length of the last move",
    "move_before": "the length of the move before",
    "from_home": "the distance from the user's most visited POI",
    "checkins": "the user's check-ins so far",
    "pois": "the user's distinct POIs so far",
    "visits_here": "the user's visits here",
    "exploring": "the share of their check-ins at a POI new to them",
    "exploring_lately": "such check-ins lately",
    "exploring_after_here": "those of the last 100 that came straight after one here",
    "quick_moves": "the share of their last 100 gaps that are under half an hour",
    "quick_moves_lately": "such gaps lately",
    "quick_exploring": "the share of their last 100 check-ins that are both quick and new",
    "today": "their check-ins in the last 12 hours",
    "typical_move": "the geometric mean of their recent moves",
    "gap_after_here": "the geometric mean of their gaps after here",
    "quick_after_here": "the share of those gaps that are quick",
    "taste": "the geometric mean of others' visits to the last 20 POIs that they tried",
    "clock_sin": "1 plus the sine of the time of day",
    "clock_cos": "1 plus its cosine",
    "weekend": "whether it is Saturday or Sunday",
    "others_here": "others' visits here",
    "others_moves_here": "others' moves from here",
    "others_quick_here": "the share of others' last 128 sampled departures from here that were quick",
    "others_exploring_here": "the share of them that led to a POI new to that person",
    "reach": "the distance to the 16th nearest POI that others have visited",
    "others_nearby": "others' visits to the 64 nearest",
    "outing": "the user's check-ins since their last gap of over 6 hours",
    "active_soon": "the share of their last 100 check-ins made in the 3 hours of the day after now",
    "active_later": "the same for the 5 hours after those",
    "stays": "the share of their last 100 check-ins that repeat the POI before",
}
EDGE_FEATURES = {
    "visits": "the user's visits to the candidate, if any is among their last 1,000 check-ins",
    "share": "their share of the user's check-ins",
    "visits_day": "those within about a day",
    "visits_week": "those within about a week",
    "visits_month": "those within about a month",
    "visits_lately": "those within about 30 check-ins",
    "since_last": "minutes since the last of them",
    "steps_since_last": "check-ins since the last of them",
    "since_second_last": "minutes since the one before",
    "since_first": "minutes since the first",
    "is_here": "whether the candidate is here",
    "is_previous": "whether it is the POI before",
    "visits_soon": "visits in the hours of the day just after now",
    "visits_soon_lately": "such visits lately",
    "after_this_hour": "visits that followed a check-in at about this time of day",
    "after_this_hour_on_similar_day": "those on the same kind of day, working or weekend",
    "after_this_hour_of_week": "those on the same weekday",
    "after_similar_gap": "visits that followed a check-in that was as quick, or as slow, as the last",
    "moves": "the user's moves from here to the candidate",
    "moves_lately": "such moves lately",
    "moves_at_this_hour": "such moves at about this time of day",
    "moves_share": "their share of the user's moves from here",
    "moves_from_pair": "those that also followed the POI before",
    "moves_from_previous": "moves to it from the POI before, other than the last move",
    "skips": "visits two check-ins after one here",
    "moves_from_near": "moves to it from within about 150 m of here",
    "moves_from_area": "moves to it from within about 1.5 km, at about this time of day",
    "moves_back": "moves from it to here",
    "quick_moves": "moves from here to it in under half an hour",
    "slow_arrivals": "visits after a gap of over 6 hours",
    "slow_arrivals_lately": "such visits lately",
    "latest_move": "10 over how many visits here ago the last move to it was",
    "last_gap_before": "1 plus the minutes of the gap before the last visit",
    "visits_next_day_of_week": "visits in the coming 30 hours of the week, within about 6 weeks",
    "visits_this_time_lately": "visits in the coming hour of the day, within about 12 days",
    "others_visits": "others' visits to the candidate",
    "others_visitors": "how many others visited it",
    "others_soon": "their visits in this hour of the day and the next two",
    "others_moves": "their moves from here to it",
    "others_moves_share": "the share of these among their moves from here",
    "others_moves_back": "their moves from it to here",
    "others_moves_from_previous": "their moves to it from the POI before",
    "others_quick_arrivals": "how many of their last 32 sampled visits came quickly",
    "others_moves_from_near": "how many came from within about 150 m of here",
    "similar_users_visits": "those visitors, each weighted by the places that they share with the user",
    "similar_users_moves": "others' sampled moves from here to it, weighted in that way",
    "distance": "its distance from here",
    "distance_previous": "its distance from the POI before",
    "distance_home": "from the user's most visited POI",
    "distance_recent": "from the nearest of the three check-ins before that",
    "onward": "1 plus the cosine of the turn from the last move",
    "familiar": "how many of the user's last 100 check-ins were within about 200 m of it",
    "familiar_from_here": "how many of those followed one within about 300 m of here",
    "nearer": "how many of the 64 nearest POIs are nearer than it",
    "visits_outing": "the user's visits to it since their last gap of over 6 hours",
    "visit_days": "their last visit, and those with no other in the next 12 hours",
    "visits_very_lately": "their visits within about 6 check-ins",
    "moves_recent": "their moves from here to it, within about 3 visits here",
    "others_quick_moves": "others' sampled quick moves from here to it",
}
# These are 0 for a question that is not told the time. "Then" is the asked time, and "the wait" runs up to
# it. Whole weeks are taken off a wait until it is under four.
ASKED_STEP_FEATURES = {
    "told": "1",
    "wait": "the wait in minutes",
    "wait_seconds": "the wait in seconds",
    "under_2_minutes": "whether the wait is under about 2 minutes",
    "under_15_minutes": "under about 15 minutes",
    "under_90_minutes": "under about 90 minutes",
    "under_8_hours": "under about 8 hours",
    "clock_sin": "1 plus the sine of the time of day then",
    "clock_cos": "1 plus its cosine",
    "weekend": "whether it is then Saturday or Sunday",
    "at_clock": "the user's check-ins within about 1.5 hours of that time of day",
    "exploring_at_clock": "the share of them at a POI new to the user",
    "similar_waits": "their gaps that were about as long as the wait",
    "exploring_after_similar_wait": "the share of them that led to a new POI",
    "move_after_similar_wait": "the geometric mean of the moves over those gaps",
}
ASKED_EDGE_FEATURES = {
    "at_minute": "the user's visits within about 7 minutes of that time of day",
    "at_clock": "within about 25 minutes",
    "at_hours": "within about 1.5 hours",
    "at_clock_similar_day": "within about 45 minutes, on the same kind of day",
    "at_clock_on_weekday": "within about 1.5 hours, on the same weekday",
    "at_clock_lately": "within about 45 minutes, and about 30 check-ins",
    "at_clock_this_week": "within about 45 minutes, and about a week",
    "on_weekday": "their visits on that weekday",
    "on_similar_day": "their visits on that kind of day",
    "since_last": "minutes from the last visit until then",
    "clock_from_last": "minutes between the times of day of that visit and then",
    "clock_from_closest": "the same for the visit whose time of day is closest",
    "similar_intervals": "intervals between visits that were about as long as this one would be",
    "after_similar_wait": "visits after a gap about as long as the wait",
    "after_similar_wait_from_here": "those from here",
    "after_similar_wait_from_near": "those from within about 300 m of here",
    "after_similar_wait_at_clock": "those within about 1.5 hours of that time of day",
    "from_here_at_clock": "moves from here within about 1.5 hours of that time of day",
    "speed": "the km an hour that it would take to get there, in the wait and a minute",
    "others_at_hour": "others' visits in that hour of the day",
    "others_at_hours": "in that hour and the one on either side",
    "others_share_at_hours": "the share of these among their visits, drawn towards an even spread",
}
# The features that grow with the number of users.
CROWD_COUNTS = {
    *("taste", "others_here", "others_moves_here", "others_nearby", "others_visits", "others_visitors"),
    *("others_soon", "others_moves", "others_moves_back", "others_moves_from_previous"),
    *("others_at_hour", "others_at_hours"),
}
STEP_NAMES = list(STEP_FEATURES)
EDGE_NAMES = list(EDGE_FEATURES)
STEP, EDGE, ASKED_STEP, ASKED_EDGE = (
    np.dtype([(name, np.float32) for name in names])
    for names in (STEP_FEATURES, EDGE_FEATURES, ASKED_STEP_FEATURES, ASKED_EDGE_FEATURES)
)
UNITS_PER_KM = 100.0
HABIT_STEPS = 100  # the check-ins from which habits are read
OUTING_HOURS = 6.0  # a longer gap ends an outing
LATELY_SCALE = 4  # what `visits_lately` gives for one fresh visit
