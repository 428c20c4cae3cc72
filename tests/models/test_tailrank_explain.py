from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from lotnext_pyg import NextPOI

START = datetime(2021, 3, 1, tzinfo=UTC)
NORTH_KM = {"cafe": 0, "desk": 0.3, "bar": 2}


def visits(user, poi, days, hour, north_km=None):
    lat = 10 + NORTH_KM.get(poi, north_km) / 111.195
    return [(user, poi, START + timedelta(days=day, hours=hour), lat, 10.0) for day in days]


ANN = visits("ann", "desk", range(20), 9) + visits("ann", "cafe", range(20), 13)


def fitted(rows):
    table = pl.DataFrame(ANN + rows, ["user", "poi", "time", "lat", "lon"], orient="row").sort("time")
    return NextPOI("tailrank", device="cpu").fit(table, epochs=0)


def reasons(predictor, **asked):
    at = START + timedelta(**asked) if asked else None
    return dict(predictor.predict(users=["ann"], at=at, explain=True).select("poi", "evidence").rows())


def test_times_count_from_the_asked_one_or_are_dates():
    predictor = fitted([])
    moves = "went there from the last place 19 times; 300 m from the last place"
    assert reasons(predictor)["desk"] == f"visited 20 times, last on 2021-03-20; {moves}"
    assert reasons(predictor, days=19, hours=15)["desk"] == f"visited 20 times, last 6 hours ago; {moves}"
    assert reasons(predictor, days=19, hours=13.5)["cafe"].startswith(
        "visited 20 times, and the last check-in was there, 30 minutes ago"
    )
    assert reasons(predictor, days=548, hours=9.5)["desk"] == (
        f"visited 20 times, last 529 days ago; 20 of those visits were around 09:30; {moves}"
    )


@pytest.mark.parametrize(
    ("people", "expected"), [(1, ""), (2, ""), (3, "at least 3 other users went there from the last place; ")]
)
def test_moves_are_told_only_of_several_people_and_never_counted(people, expected):
    rows = []
    for n in range(people):
        days = range(1 if n else 15)
        rows += visits(f"user {n}", "cafe", days, 19) + visits(f"user {n}", "bar", days, 20)
    assert reasons(fitted(rows))["bar"] == f"{expected}2.0 km from the last place"


@pytest.mark.parametrize(("regulars", "is_busy"), [(1, False), (2, False), (3, True)])
def test_one_persons_routine_does_not_make_a_place_busy(regulars, is_busy):
    rows = [row for n in range(10) for row in visits(f"guest {n}", "bar", [n], 12)]
    rows += [row for n in range(regulars) for row in visits(f"regular {n}", "bar", range(18), 23.5)]
    predictor = fitted(rows)
    assert ("busy around 00:10" in reasons(predictor, days=21, minutes=10)["bar"]) == is_busy
    assert "busy" not in reasons(predictor, days=21, hours=6)["bar"]


@pytest.mark.parametrize("has_a_home", [False, True])
def test_home_is_never_measured_to_another_persons(has_a_home):
    rows = [row for n in range(4) for row in visits(f"user {n}", "home", range(10), 1, north_km=5 + 3 * n)]
    rows += visits("ann", "home", [3], 22, north_km=-1.5) if has_a_home else []
    reason = reasons(fitted(rows))["home"]
    if has_a_home:
        assert reason.endswith("; 1.5 km from the last place")
    else:
        assert reason == "visited by 4 other users"
