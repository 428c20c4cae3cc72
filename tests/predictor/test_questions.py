import warnings
from copy import copy
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError, NextPOI, read_checkins
from lotnext_pyg.errors import InputWarning

AT = "2010-06-01T19:00Z"
ZURICH = ZoneInfo("Europe/Zurich")
PLACES = {"station": (47.37, 8.54), "bakery": (47.371, 8.541), "bar": (47.369, 8.539)}
MORNING = datetime(2024, 3, 1, 8, tzinfo=ZURICH)


def routine():
    """From the station at 07:00, people go to the bakery at 08:00 or to the bar at 21:00."""
    draw, rows = np.random.default_rng(0), []
    for user in "012":
        for day in range(41):
            start = datetime(2024, 3, 1, 7) - timedelta(days=40 - day)
            rows.append((user, "station", start, *PLACES["station"]))
            poi, hours = [("bakery", 1), ("bar", 14)][draw.integers(2)]
            if day < 40:
                rows.append((user, poi, start + timedelta(hours=hours), *PLACES[poi]))
    return pl.DataFrame(rows, ["user", "poi", "time", "lat", "lon"], orient="row")


@pytest.fixture(scope="module")
def zurich():
    return NextPOI().fit(read_checkins(routine(), timezone="Europe/Zurich"), "all", epochs=0)


@pytest.fixture(scope="module")
def counted(earlier):
    return NextPOI("markov").fit(earlier, "all")


@pytest.mark.parametrize("name", ["tailrank", "markov"])
def test_the_time_decides(name):
    model = NextPOI(name).fit(routine(), "all", epochs=0)
    for day in ("2024-03-01", "2025-09-02"):
        exclude = [] if day == "2024-03-01" else ["station"]
        for clock, poi in (("08:00", "bakery"), ("21:00", "bar")):
            assert model.predict(at=f"{day} {clock}", k=1, exclude=exclude)["poi"].to_list() == [poi] * 3
    with pytest.raises(InputError, match="name a zone"):
        model.predict(at=MORNING)


@pytest.mark.parametrize(
    "at",
    [
        "2024-03-01 08:00",
        "2024-03-01T07:00:00Z",
        "2024-03-01 02:00 -0500",
        "2024/03/01 8:00 AM",
        "Fri Mar 01 07:00:00 +0000 2024",
        " 2024-03-01 08:00 ",
        datetime(2024, 3, 1, 8),
        MORNING.astimezone(UTC),
        MORNING.timestamp(),
        int(MORNING.timestamp()) * 1000,
        str(int(MORNING.timestamp())),
        np.int64(MORNING.timestamp()),
        np.datetime64("2024-03-01T08:00:00.000000000"),
        pd.Timestamp(MORNING).tz_convert("Asia/Tokyo"),
    ],
    ids=repr,
)
def test_every_spelling_of_a_time(zurich, at):
    expected = zurich.predict(users=["0"], at=MORNING)
    assert expected["at"].unique().to_list() == [MORNING]
    assert_frame_equal(zurich.predict(users=["0"], at=at), expected)
    assert_frame_equal(zurich.predict(queries=pd.DataFrame({"user": [0], "at": [at]})), expected)


def test_a_run_in_utc_says_how_it_reads_a_clock(counted):
    with pytest.warns(InputWarning, match="taken as UTC"):
        assert counted.predict(at=AT[:-1]).equals(counted.predict(at=AT))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"at": "2024-03-01 06:59"}, "before the last check-in"),
        ({"at": "teatime"}, "teatime"),
        ({"at": ""}, "time"),
        ({"at": float("nan")}, "time"),
        ({"at": pd.NaT}, "one time"),
        ({"at": [MORNING]}, "give queries"),
        ({"position": (8.5,)}, "latitude"),
        ({"accuracy_m": 5}, "needs a position"),
        ({"queries": pl.DataFrame({"user": ["0"]}), "users": ["0"]}, "leave out users"),
        ({"queries": pl.DataFrame({"user": ["0"], "lat": [1.0]})}, "no lon"),
        ({"queries": pl.DataFrame({"user": ["0"], "asked_for": [MORNING]})}, "asked_for"),
        ({"exclude": pl.DataFrame({"guest": ["0"], "poi": ["bar"]})}, "guest"),
        ({"exclude": [("0", "bar")]}, "list of tuples"),
        ({"exclude": {"0": {"bar": 1}}}, "not dict"),
        ({"exclude": True}, "not bool"),
        ({"exclude": np.array([True, False])}, "list of bools"),
        ({"exclude": "missing.csv"}, "not a file"),
        ({"categories": ["pub"]}, "No POI has the category"),
        ({"categories": 1.5}, "list of names"),
    ],
)
def test_mistakes(zurich, options, cause):
    with pytest.raises(InputError, match=cause):
        zurich.predict(**options)


def test_a_model_that_cannot_use_the_time_says_so(predictor):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        timed = predictor.predict(at=AT)
    is_ignored = timed.drop("at").equals(predictor.predict())
    assert is_ignored == any("cannot use the asked time" in str(note.message) for note in notes)
    assert is_ignored == (predictor.metrics["model"] == "lotnext")


@pytest.mark.filterwarnings("ignore::lotnext_pyg.errors.InputWarning")
def test_queries_equal_single_calls(predictor, earlier, tmp_path):
    lat, lon = earlier.select("lat", "lon").row(0)
    rows = [
        ("3", AT, None, None, None),
        ("5", None, None, None, None),
        ("3", "2010-06-02T08:00+02:00", lat, lon, 300.0),
        ("nobody", AT, lat, lon, None),
        ("3", None, lat, lon, 10.0),
        ("5", AT, 0.0, 0.0, None),
    ]
    queries = pl.DataFrame(rows, ["user", "at", "lat", "lon", "accuracy_m"], orient="row")
    together = predictor.predict(queries=queries, exclude_current=True)
    queries.write_csv(tmp_path / "queries.csv", separator=";", decimal_comma=True)
    assert together.equals(predictor.predict(queries=tmp_path / "queries.csv", exclude_current=True))
    for n, (user, at, lat, lon, accuracy) in enumerate(rows):
        position = None if lat is None else (lat, lon)
        alone = predictor.predict(
            users=[user], at=at, position=position, accuracy_m=accuracy, exclude_current=True
        )
        assert_frame_equal(together.filter(query=n).select(alone.columns), alone, rel_tol=1e-4)


def test_a_position_weighs_habit_against_distance(zurich):
    for poi, place in PLACES.items():
        answer = zurich.predict(users=["0"], position=place, accuracy_m=5)
        assert answer["poi"][0] == poi
        assert answer["probability"].sum() == pytest.approx(1)
    vague = zurich.predict(users=["0"], at=MORNING, position=PLACES["bar"], accuracy_m=3000)
    assert vague["poi"][0] == "bakery"


def test_a_position_finds_what_passes_however_far(counted, earlier):
    """The user has been to all of the nearest places."""
    lat, lon = earlier.select("lat", "lon").row(0)
    places = earlier.unique("poi").sort((pl.col("lat") - lat) ** 2 + (pl.col("lon") - lon) ** 2)
    history = places.head(-5).with_columns(user=pl.lit("local"))
    answer = counted.predict(history, position=(lat, lon), accuracy_m=5, new_only=True)
    assert set(answer["poi"]) == set(places["poi"].tail(5))


def test_every_form_of_each_users_list(counted, tmp_path):
    pairs = pl.DataFrame({"user": [0, 0, 1, 1], "poi": [1, 2, 3, 4]})
    pairs.write_csv(tmp_path / "pairs.csv")
    expected = set(pairs.cast(pl.String).rows())
    everything = set(counted.predict(k=1000).select("user", "poi").rows())
    for form in (
        {0: [1, 2], "1": np.array([3, 4])},
        {"0": {"1", "2"}, "1": pl.Series(["3", "4"])},
        pairs,
        pairs.lazy(),
        pairs.to_pandas().rename(columns={"user": "user_id", "poi": "venue_id"}),
        pairs.to_arrow(),
        pairs.to_dicts(),
        pairs.to_dict(as_series=False),
        pairs.group_by("user").agg("poi"),
        pairs.to_pandas().groupby("user")["poi"].agg(list),
        pairs.to_pandas().set_index("user")["poi"],
        pairs.to_pandas().set_index("user"),
        tmp_path / "pairs.csv",
        str(tmp_path / "pairs.csv"),
    ):
        assert set(counted.predict(candidates=form).select("user", "poi").rows()) == expected, form
        assert (
            set(counted.predict(exclude=form, k=1000).select("user", "poi").rows()) == everything - expected
        )
    with pytest.warns(InputWarning, match="rules out nothing"):
        counted.predict(exclude="1,2")


def test_explanations_say_when(zurich):
    def evidence(**options):
        return dict(zurich.predict(users=["0"], explain=True, **options).select("poi", "evidence").rows())

    assert "on 2024-03-01" in evidence()["station"]
    assert "ago" not in "".join(evidence().values())
    assert "529 days ago" in evidence(at=MORNING + timedelta(days=529))["station"]
    assert "around 08:00" in evidence(at=MORNING)["bakery"]
    assert "around" not in evidence(at=MORNING)["bar"]
    assert "other" not in "".join(evidence(at=MORNING).values())  # there are only two


def test_a_target_gets_the_probability_that_predict_gives(predictor, later):
    first = later.unique("user", keep="first")
    scored = predictor.score(first).table.join(predictor.predict(k=1000), ["user", "poi"])
    assert len(scored) > 5
    assert scored["probability"].to_list() == pytest.approx(scored["probability_right"].to_list(), rel=1e-3)


def at_poi(predictor, poi, history=None):
    return predictor.predict(history, users=["3"], k=1000).filter(poi=poi)


@pytest.mark.filterwarnings("ignore:.*cannot suggest")
def test_venues_are_added_moved_closed_and_reopened(predictor, earlier, later, tmp_path):
    lat, lon = earlier.select("lat", "lon").row(0)
    table = pl.DataFrame({"poi": ["new", "1"], "lat": [lat + 1, lat - 1], "lon": lon, "name": ["New", "One"]})
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        predictor.update(venues=table)
    is_open = predictor.kind.open_catalogue
    assert any("cannot suggest 1 of" in str(note.message) for note in notes) != is_open
    assert at_poi(predictor, "new")["name"].to_list() == (["New"] if is_open else [])
    assert predictor.predict(users=["3"], near=(lat - 1, lon), radius_km=1)["poi"].to_list() == ["1"]

    predictor.update(later, venues=pl.DataFrame({"poi": ["1"], "closed": [True]})).save(tmp_path / "run")
    loaded = NextPOI.load(tmp_path / "run")
    assert_frame_equal(loaded.predict(k=1000), predictor.predict(k=1000))
    assert at_poi(loaded, "1").is_empty()
    loaded.update(venues=pl.DataFrame({"poi": ["1"], "closed": [False]}))
    forgetful = copy(loaded).forget(set(earlier.filter(poi="1")["user"].head(2)) - {"3"})
    loaded.save(tmp_path / "bare", history=False)
    for one in (loaded, forgetful, NextPOI.load(tmp_path / "bare")):
        assert at_poi(one, "1", later).select("lat", "name").rows() == [(lat - 1, "One")]
        assert len(at_poi(one, "new", later)) == is_open


def test_the_test_figures_ignore_venues(village):
    venues = village.unique("poi").select("poi", "lon", lat=pl.col("lat") + 0.01, closed=True)
    venues = pl.concat([venues, venues.with_columns(poi="new" + pl.col("poi"))])
    plain, listed = (NextPOI().fit(village, epochs=0, venues=one).metrics for one in (None, venues))
    assert (listed["test"], listed["counts"]) == (plain["test"], plain["counts"])


SUMMER = "2024-07-01T21:00+02:00"


@pytest.mark.parametrize(
    "text",
    [
        "user,utc_time\n0,2024-07-01 19:00",
        "user,date,time\n0,2024-07-01,21:00",
        "user,local_time,utc_offset\n0,2024-07-01 21:00,+02:00",
        "user,local_time,timezone\n0,2024-07-01 15:00,America/Caracas",
    ],
)
def test_the_times_of_queries_follow_the_rules_for_check_ins(zurich, tmp_path, text):
    (tmp_path / "queries.csv").write_text(text)
    assert_frame_equal(
        zurich.predict(queries=tmp_path / "queries.csv"), zurich.predict(users=["0"], at=SUMMER)
    )


def test_a_zone_gives_summer_time_to_a_run_that_knows_only_offsets(lotnext, tmp_path):
    winter = routine().with_columns(pl.col("time").dt.to_string("%FT%T+01:00"))
    model = NextPOI().fit(winter, "all", epochs=0)
    expected = model.predict(users=["0"], at=SUMMER)
    for at in ("2024-07-01 21:00", "2024-07-01T19:00Z"):
        assert_frame_equal(model.predict(users=["0"], at=at, timezone="Europe/Zurich"), expected)
    model.save(tmp_path / "run")
    options = "--timezone", "Europe/Zurich", "--time-format", "%d/%m/%Y %H:%M"
    printed = lotnext("predict", "run", "--users", 0, "--at", SUMMER)
    assert lotnext("predict", "run", "--users", 0, "--at", "01/07/2024 21:00", *options) == printed
    (tmp_path / "queries.csv").write_text("Member,When\n0,01/07/2024 21:00\n")
    columns = "--columns", "user=Member,time=When"
    assert lotnext("predict", "run", "--queries", "queries.csv", *columns, *options) == printed


def test_the_runs_time_format_applies_where_it_fits():
    spelled = routine().with_columns(pl.col("time").dt.to_string("%m/%d/%Y %H:%M"))
    model = NextPOI("markov").fit(read_checkins(spelled, time_format="%m/%d/%Y %H:%M"), "all")
    for at in ("07/01/2024 21:00", "2024-07-01 21:00"):
        assert model.predict(at=at)["at"][0] == datetime(2024, 7, 1, 21)


def test_no_column_of_queries_is_passed_over_in_silence(zurich):
    here = {"user": ["0"], "lat": [47.37], "lon": [8.54]}
    with pytest.raises(InputError, match="cannot be used: 'when'"):
        zurich.predict(queries=here | {"when": ["2024-07-01 21:00"]})
    with pytest.warns(InputWarning, match="cannot be used: 'radius'"):
        zurich.predict(queries=here | {"at": [SUMMER], "radius": [3]})
    rough = zurich.predict(queries=here | {"accuracy": [2000]})
    assert rough.equals(zurich.predict(queries=here | {"accuracy_m": [2000]}))
    assert not rough.equals(zurich.predict(queries=here))


def test_files_of_one_or_two_columns_are_read(zurich, lotnext, tmp_path):
    zurich.save(tmp_path / "run")
    for name, text in {"users": "user\n0\n", "one": "poi\nbar\n", "named": "poi,name\nbar,The Bar\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    expected = lotnext("predict", "run", "--users", 0, "--candidates", "bar")
    for pois in ("@one.csv", "named.csv"):
        assert lotnext("predict", "run", "--queries", "users.csv", "--candidates", pois) == expected
    assert "does not exist" in lotnext("predict", "run", "--users", "@missing.txt", status=2)
    assert "--venues" in lotnext("predict", "run", "--pois", "named.csv", status=2)


def test_an_empty_cell_leaves_a_venue_closed(zurich):
    model = copy(zurich).update(venues={"poi": ["bar"], "closed": [True]})
    model.update(venues={"poi": ["bar", "bakery"], "closed": [None, True]})
    assert model.predict(users=["0"])["poi"].to_list() == ["station"]
    with pytest.warns(InputWarning, match="to close were not known, such as 'barr'"):
        model.update(venues={"poi": ["barr"], "closed": [True]})


def test_dates_are_explained_with_no_clock():
    days = pl.DataFrame({"user": "a", "poi": [*"xyxxzx"], "time": [f"2024-01-0{day}" for day in range(1, 7)]})
    with pytest.warns(InputWarning, match="coordinates"):
        model = NextPOI().fit(days, "all", epochs=0)
    for at in ("2024-01-07", "2024-01-06 19:00"):
        (line,) = model.predict(at=at, candidates=["x"], explain=True)["evidence"]
        assert "on 2024-01-06" in line
        assert "around" not in line


def test_a_huge_k_and_an_array_for_near(counted, zurich):
    assert counted.predict(users=["7"], k=10**20).equals(counted.predict(users=["7"], k=10**6))
    place = PLACES["bar"]
    found = zurich.predict(position=place, near=np.array(place), radius_km=1)
    assert found.equals(zurich.predict(position=place, near=place, radius_km=1))
