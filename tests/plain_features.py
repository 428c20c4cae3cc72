"""TailRank's features in plain, slow Python, from their meanings. It shares no code with the kernels."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

UNKNOWN = (math.nan,) * 3


@dataclass(eq=False)
class Visit:
    user: int
    poi: int
    hours: float
    clock: float
    weekday: int
    place: tuple
    number: int = 0
    nth: int = 1  # of this user at this POI
    origin: "Visit | None" = None
    following: "Visit | None" = None

    @cached_property
    def gap(self):
        return self.hours - self.origin.hours if self.origin else 720

    @property
    def quick(self):
        return self.gap < 0.5

    @property
    def new(self):
        return self.nth == 1

    @property
    def move(self):
        return km(self.place, self.origin.place)

    def came_from(self, poi):
        return self.origin is not None and self.origin.poi == poi


def point(degrees):
    lat, lon = map(math.radians, degrees)
    unit = math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)
    return tuple(float(np.float32(6371.0088 * x)) for x in unit)


def km(a, b):
    distance = math.dist(a, b)
    return 100 if math.isnan(distance) else distance


def about(x, size):
    return 1 / (1 + (x / size) ** 2)


def apart(clock, other):
    return abs((clock - other + 12) % 24 - 12)


def mean(values):
    return sum(values) / max(1, len(values))


def geometric(values, weights=None, least=1, extra=0):
    weights = weights or [1] * len(values)
    logs = sum(weight * math.log1p(value) for value, weight in zip(values, weights, strict=True))
    return math.expm1(logs / max(least, sum(weights) + extra))


def visits_of(checkins):
    visits, seen = [], Counter()
    columns = checkins.user, checkins.poi, checkins.time, checkins.utc_offset, checkins.position
    for user, poi, time, offset, position in zip(*(column.tolist() for column in columns), strict=True):
        local = (time + 60 * offset) / 3600
        seen[user, poi] += 1
        clock, weekday = float(np.float32(local % 24)), (local // 24 + 3) % 7
        visit = Visit(user, poi, time / 3600, clock, weekday, point(position), nth=seen[user, poi])
        if visits and visits[-1].user == user:
            visit.origin = visits[-1]
            visit.number = visits[-1].number + 1
            visits[-1].following = visit
        visits.append(visit)
    return visits


class Question:
    """One step of ``history``, given the ``fitted`` visits, the model's own candidates and the asked time."""

    def __init__(self, history, row, fitted, own_candidates, seconds, offset):
        self.now = now = history[row]
        self.trajectory = history[row - now.number : row + 1]
        self.read = self.trajectory[-1000:]
        self.previous = self.back(1)
        self.home = max(self.trajectory, key=lambda v: (v.nth, v.number))
        self.outing = min(100, now.number + 1 - max(v.number for v in self.trajectory if v.gap > 6))

        self.positions, self.others = {}, defaultdict(list)
        for visit in sorted(fitted, key=lambda v: v.hours):
            if not math.isnan(visit.place[0]):
                self.positions.setdefault(visit.poi, visit.place)
            if visit.user != now.user:
                self.others[visit.poi].insert(0, visit)
        self.totals = Counter((v.user, v.poi) for v in fitted)
        self.departures = [v for v in self.sampled(now.poi) if v.following][:128]
        known = [(km(now.place, place), poi) for poi, place in self.positions.items() if self.others[poi]]
        self.nearest = [] if math.isnan(now.place[0]) else sorted(known)[:64]

        self.similarity = Counter()
        for poi in own_candidates:
            lately = sum(self.lately(v, 30) for v in self.read if v.poi == poi)
            for user in self.latest_visitors(poi):
                self.similarity[user] += lately / self.visitors(poi)

        local = seconds / 3600 + offset / 60
        self.clock, self.weekday = local % 24, (local // 24 + 3) % 7
        self.wait = seconds / 3600 - now.hours
        while self.wait >= 4 * 168:
            self.wait -= 168
        self.then = now.hours + self.wait

    def back(self, steps):
        return self.trajectory[max(0, self.now.number - steps)]

    def lately(self, visit, steps):
        return about(self.now.number - visit.number, steps)

    def age(self, visit):
        return self.now.hours - visit.hours

    def sampled(self, poi):
        """Each other user's last 8 visits, newest first."""
        return [v for v in self.others[poi] if self.totals[v.user, poi] - v.nth < 8]

    def latest_visitors(self, poi):
        return {v.user for v in self.sampled(poi)[:32]}

    def visitors(self, poi):
        return len({v.user for v in self.others[poi]})

    def others_moves(self, source, target):
        return sum(v.came_from(source) for v in self.others[target])

    def others_in(self, poi, hours):
        return sum(int(v.clock) in {int(hour % 24) for hour in hours} for v in self.others[poi])

    def similar_wait(self, visit):
        return about(math.log((60 * visit.gap + 2) / (60 * self.wait + 2)), 0.6)

    def at_clock(self, visit, hours):
        return about(apart(visit.clock, self.clock), hours)

    def step(self):
        now, trajectory, habits = self.now, self.trajectory, self.trajectory[-100:]
        moves = [v for v in habits if v.origin]
        after_here = [b for a, b in pairwise(self.read) if a.poi == now.poi]
        left = [v.following for v in self.departures]
        return {
            "gap": 60 * now.gap,
            "gap_before": 60 * self.previous.gap,
            "span_of_five": 60 * self.age(self.back(4)),
            "last_move": 100 * km(now.place, self.previous.place),
            "move_before": 100 * km(self.previous.place, self.back(2).place),
            "from_home": 100 * km(now.place, self.home.place),
            "checkins": len(trajectory),
            "pois": len({v.poi for v in trajectory}),
            "visits_here": sum(v.poi == now.poi for v in trajectory),
            "exploring": 100 * mean([v.new for v in trajectory]),
            "exploring_lately": sum(self.lately(v, 8) for v in habits if v.new),
            "exploring_after_here": sum(v.new and v.came_from(now.poi) for v in habits),
            "quick_moves": 100 * mean([v.quick for v in habits]),
            "quick_moves_lately": sum(self.lately(v, 8) for v in habits if v.quick),
            "quick_exploring": 100 * mean([v.quick and v.new for v in habits]),
            "today": sum(self.age(v) < 12 for v in habits),
            "typical_move": geometric([100 * v.move for v in moves], [self.lately(v, 40) for v in moves]),
            "gap_after_here": geometric([60 * v.gap for v in after_here]),
            "quick_after_here": 100 * mean([v.quick for v in after_here]),
            "taste": geometric([len(self.others[v.poi]) for v in habits if v.new][-20:]),
            "clock_sin": 1 + math.sin(math.tau * now.clock / 24),
            "clock_cos": 1 + math.cos(math.tau * now.clock / 24),
            "weekend": now.weekday >= 5,
            "others_here": len(self.others[now.poi]),
            "others_moves_here": sum(v.following is not None for v in self.others[now.poi]),
            "others_quick_here": 100 * (sum(v.quick for v in left) + 0.3) / (len(left) + 1),
            "others_exploring_here": 100 * (sum(v.new for v in left) + 0.5) / (len(left) + 1),
            "reach": 100 * (self.nearest[:16][-1][0] if self.nearest else 100),
            "others_nearby": sum(len(self.others[poi]) for _, poi in self.nearest),
            "outing": self.outing,
            "active_soon": 100 * mean([0 < (v.clock - now.clock) % 24 <= 3 for v in habits]),
            "active_later": 100 * mean([3 < (v.clock - now.clock) % 24 <= 8 for v in habits]),
            "stays": 100 * mean([v.came_from(v.poi) for v in habits]),
        }

    def edge(self, poi, place):
        return self._own(poi) | self._arrivals(poi) | self._crowd(poi) | self._map(place)

    def place_of(self, poi):
        """Where the user last saw it, or else where it was first seen."""
        own = [v.place for v in self.read if v.poi == poi]
        return own[-1] if own else self.positions.get(poi, UNKNOWN)

    def _own(self, poi):
        now, visits = self.now, [v for v in self.read if v.poi == poi]
        ever = [v for v in self.trajectory if v.poi == poi] if visits else []

        def soon(visit):
            ahead = visit.clock - now.clock
            return about(ahead if ahead >= -0.25 else ahead + 24, 3)

        return {
            "visits": len(ever),
            "share": 100 * len(ever) / len(self.trajectory),
            "visits_day": sum(about(self.age(v), 24) for v in visits),
            "visits_week": sum(about(self.age(v), 168) for v in visits),
            "visits_month": sum(about(self.age(v), 720) for v in visits),
            "visits_lately": 4 * sum(self.lately(v, 30) for v in visits),
            "visits_very_lately": 4 * sum(self.lately(v, 6) for v in visits),
            "since_last": 60 * self.age(visits[-1]) if visits else 0,
            "steps_since_last": now.number - visits[-1].number if visits else 0,
            "since_second_last": 60 * self.age(visits[-2]) if len(visits) > 1 else 0,
            "since_first": 60 * self.age(ever[0]) if visits else 0,
            "is_here": poi == now.poi,
            "is_previous": now.came_from(poi),
            "visits_soon": sum(map(soon, visits)),
            "visits_soon_lately": 4 * sum(soon(v) * self.lately(v, 30) for v in visits),
            "visits_next_day_of_week": 4
            * sum(about(self.age(v), 1000) for v in visits if (v.hours - now.hours) % 168 < 30),
            "visits_this_time_lately": 4
            * sum(about((v.clock - now.clock + 0.2) % 24, 1) * about(self.age(v), 300) for v in visits),
            "moves_back": sum(a.poi == poi and b.poi == now.poi for a, b in pairwise(self.read)),
            "visits_outing": sum(v.poi == poi for v in self.trajectory[-self.outing :]),
            "visit_days": bool(visits) + sum(b.hours - a.hours >= 12 for a, b in pairwise(visits)),
        }

    def _arrivals(self, poi):
        now, arrivals = self.now, [v for v in self.read if v.poi == poi and v.origin]
        moves = [v for v in arrivals if v.came_from(now.poi)]

        def same_hour(visit):
            return about(apart(visit.origin.clock, now.clock), 1.5)

        def began_near(visit, size):
            return about(km(visit.origin.place, now.place), size)

        return {
            "after_this_hour": sum(map(same_hour, arrivals)),
            "after_this_hour_on_similar_day": sum(
                same_hour(v) for v in arrivals if (v.origin.weekday >= 5) == (now.weekday >= 5)
            ),
            "after_this_hour_of_week": 4
            * sum(same_hour(v) for v in arrivals if v.origin.weekday == now.weekday),
            "after_similar_gap": sum(v.origin.quick == now.quick for v in arrivals),
            "moves": len(moves),
            "moves_lately": 4 * sum(self.lately(v, 30) for v in moves),
            "moves_at_this_hour": 4 * sum(map(same_hour, moves)),
            "moves_share": 100 * len(moves) / max(1, now.nth - 1),
            "moves_from_pair": sum(v.origin.came_from(self.previous.poi) for v in moves),
            "moves_from_previous": sum(v.came_from(self.previous.poi) for v in arrivals if v is not now),
            "skips": sum(v.origin.came_from(now.poi) for v in arrivals),
            "moves_from_near": sum(began_near(v, 0.15) for v in arrivals),
            "moves_from_area": sum(began_near(v, 1.5) * same_hour(v) for v in arrivals),
            "quick_moves": sum(v.quick for v in moves),
            "slow_arrivals": sum(v.gap > 6 for v in arrivals),
            "slow_arrivals_lately": 4 * sum(self.lately(v, 30) for v in arrivals if v.gap > 6),
            "latest_move": 10 / (now.nth - moves[-1].origin.nth) if moves else 0,
            "moves_recent": 4 * sum(about(now.nth - v.origin.nth, 3) for v in moves),
            "last_gap_before": 1 + 60 * arrivals[-1].gap if arrivals else 0,
        }

    def _crowd(self, poi):
        now, latest = self.now, self.sampled(poi)[:32]
        moves = self.others_moves(now.poi, poi)
        all_moves = sum(v.following is not None for v in self.others[now.poi])
        sampled_moves = [v.following for v in self.departures if v.following.poi == poi]
        origins = [self.positions.get(v.origin.poi, UNKNOWN) for v in latest if v.origin]
        return {
            "others_visits": len(self.others[poi]),
            "others_visitors": self.visitors(poi),
            "others_soon": self.others_in(poi, [now.clock, now.clock + 1, now.clock + 2]),
            "others_moves": moves,
            "others_moves_share": 100 * moves / max(1, all_moves),
            "others_moves_back": self.others_moves(poi, now.poi),
            "others_moves_from_previous": self.others_moves(self.previous.poi, poi),
            "others_quick_arrivals": sum(v.quick for v in latest),
            "others_moves_from_near": sum(about(km(origin, now.place), 0.15) for origin in origins),
            "similar_users_visits": sum(self.similarity[user] for user in self.latest_visitors(poi)),
            "similar_users_moves": sum(self.similarity[v.user] for v in sampled_moves),
            "others_quick_moves": sum(v.quick for v in sampled_moves),
        }

    def _map(self, place):
        now = self.now
        last_move = 100 * km(now.place, self.previous.place)
        distance, from_previous = 100 * km(now.place, place), 100 * km(self.previous.place, place)
        cosine = (from_previous**2 - last_move**2 - distance**2) / (2 * last_move * distance + 1)
        recent_places = [
            v for v in self.trajectory[-100:] if v.origin and not math.isnan(v.place[0] + place[0])
        ]
        closeness = [about(km(v.place, place), 0.2) for v in recent_places]
        return {
            "distance": distance,
            "distance_previous": from_previous,
            "distance_home": 100 * km(self.home.place, place),
            "distance_recent": 100 * min(km(self.back(steps).place, place) for steps in (2, 3, 4)),
            "onward": 1 + min(1, max(-1, cosine)),
            "familiar": sum(closeness),
            "familiar_from_here": sum(
                close * about(km(v.origin.place, now.place), 0.3)
                for close, v in zip(closeness, recent_places, strict=True)
            ),
            "nearer": sum(100 * other < distance for other, _ in self.nearest),
        }

    def asked_step(self):
        habits, minutes = [v for v in self.trajectory[-300:] if v.origin], 60 * self.wait
        at_clock, similar_waits = [self.at_clock(v, 1.5) for v in habits], [*map(self.similar_wait, habits)]

        def exploring(weights):
            return 100 * sum(w for w, v in zip(weights, habits, strict=True) if v.new) / (sum(weights) + 0.1)

        return {
            "told": 1,
            "wait": minutes,
            "wait_seconds": 60 * minutes,
            "under_2_minutes": about(minutes, 2),
            "under_15_minutes": about(minutes, 15),
            "under_90_minutes": about(minutes, 90),
            "under_8_hours": about(minutes, 480),
            "clock_sin": 1 + math.sin(math.tau * self.clock / 24),
            "clock_cos": 1 + math.cos(math.tau * self.clock / 24),
            "weekend": self.weekday >= 5,
            "at_clock": sum(at_clock),
            "exploring_at_clock": exploring(at_clock),
            "similar_waits": sum(similar_waits),
            "exploring_after_similar_wait": exploring(similar_waits),
            "move_after_similar_wait": geometric(
                [100 * v.move for v in habits], similar_waits, least=0, extra=0.1
            ),
        }

    def asked_edge(self, poi, place):
        now, visits = self.now, [v for v in self.read if v.poi == poi]
        arrivals = [v for v in visits if v.origin]
        moves = [v for v in arrivals if v.came_from(now.poi)]
        on_weekday = [v for v in visits if v.weekday == self.weekday]
        on_similar_day = [v for v in visits if (v.weekday >= 5) == (self.weekday >= 5)]
        since_last = 60 * (self.then - visits[-1].hours) if visits else 0
        ratios = [(60 * (b.hours - a.hours) + 30) / (since_last + 30) for a, b in pairwise(visits)]
        around = self.others_in(poi, [self.clock - 1, self.clock, self.clock + 1])
        others = len(self.others[poi])
        return {
            "at_minute": 4 * sum(self.at_clock(v, 0.12) for v in visits),
            "at_clock": 4 * sum(self.at_clock(v, 0.4) for v in visits),
            "at_hours": 4 * sum(self.at_clock(v, 1.5) for v in visits),
            "at_clock_similar_day": 4 * sum(self.at_clock(v, 0.75) for v in on_similar_day),
            "at_clock_on_weekday": 4 * sum(self.at_clock(v, 1.5) for v in on_weekday),
            "at_clock_lately": 16 * sum(self.at_clock(v, 0.75) * self.lately(v, 30) for v in visits),
            "at_clock_this_week": 16
            * sum(self.at_clock(v, 0.75) * about(self.then - v.hours, 168) for v in visits),
            "on_weekday": len(on_weekday),
            "on_similar_day": len(on_similar_day),
            "since_last": since_last,
            "clock_from_last": 60 * apart(visits[-1].clock, self.clock) if visits else 0,
            "clock_from_closest": 60 * min((apart(v.clock, self.clock) for v in visits), default=0),
            "similar_intervals": 4 * sum(about(ratio - 1 / ratio, 0.5) for ratio in ratios),
            "after_similar_wait": 4 * sum(map(self.similar_wait, arrivals)),
            "after_similar_wait_from_here": 4 * sum(map(self.similar_wait, moves)),
            "after_similar_wait_from_near": 4
            * sum(self.similar_wait(v) * about(km(v.origin.place, now.place), 0.3) for v in arrivals),
            "after_similar_wait_at_clock": 16
            * sum(self.similar_wait(v) * self.at_clock(v, 1.5) for v in arrivals),
            "from_here_at_clock": 4 * sum(self.at_clock(v, 1.5) for v in moves),
            "speed": km(now.place, place) / (self.wait + 1 / 60),
            "others_at_hour": self.others_in(poi, [self.clock]),
            "others_at_hours": around,
            "others_share_at_hours": 100 * (around + 0.5) / (others + 4) if others else 0,
        }
