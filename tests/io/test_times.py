import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from lotnext_pyg import InputError, NextPOI, read_checkins
from lotnext_pyg.errors import InputWarning
from lotnext_pyg.io.times import parse_offsets

MORNING = datetime(2024, 5, 1, 9, 30)


def visits(**columns):
    count = len(next(iter(columns.values())))
    places = {"poi": [f"p{n % 3}" for n in range(count)], "lat": 1.0, "lon": 1.0}
    return pl.DataFrame({"user": "u"} | places | columns)


def first(options=None, **cells):
    """The clock in UTC, or as written if it has no zone; and the offset."""
    row = read_checkins(visits(**{name: [cell] for name, cell in cells.items()}), **options or {})
    return row.select(pl.col("time").dt.epoch("us").cast(pl.Datetime("us"))).item(), row.row(
        0, named=True
    ).get("utc_offset")


@pytest.mark.parametrize("date", ["2024-05-01", "20240501", "2024-05-01T00:00:00", datetime(2024, 5, 1)])
@pytest.mark.parametrize("clock", ["1899-12-30 09:30:00", "30/12/1899 09:30", datetime(1899, 12, 31, 9, 30)])
def test_a_spreadsheets_bare_clock(date, clock):
    assert first(date=date, time=clock) == (MORNING, None)


@pytest.mark.parametrize(
    ("cells", "minutes"),
    [
        (["+0300", "-0330", "0000", "+1245", "+0290"], [180, -210, 0, 765, None]),
        (["+03:00", "UTC+3", "GMT-03:30", "Z", "-03", "soon"], [180, 180, -210, 0, -180, None]),
        (["180", "+180", "-240.0", "7", None], [180, 180, -240, None, None]),
        ([3, 5.5, -4, 0], [180, 330, -240, 0]),
        ([10800, -14400], [180, -240]),
        ([timedelta(hours=3)], [180]),
    ],
)
def test_offsets(cells, minutes):
    assert parse_offsets(pl.Series(cells, strict=False)).to_list() == minutes


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("2024-05-01T09:30:00Z", "%Y-%m-%dT%H:%M:%SZ"),
        ("01.05.2024 09:30 UTC", "%d.%m.%Y %H:%M UTC"),
        ("2024-05-01 09:30 GMT", "%Y-%m-%d %H:%M %Z"),
        ("Wed May 01 11:30:00 CEST 2024", "%a %b %d %H:%M:%S %Z %Y"),
        ("20240501T053000-0400", "%Y%m%dT%H%M%S%z"),
        ("2024-05-01 05:30 -0400 EDT", "%Y-%m-%d %H:%M %z %Z"),
        ("2024-05-01 10:30+01:00", "%Y-%m-%d %H:%M+01:00"),
        ("2024-05-01T10:30:00+01:00", "%+"),
        ("1714555800", "%s"),
        ("1714555800000", "%s%3f"),
    ],
)
def test_a_pattern_keeps_the_stated_zone(text, pattern):
    assert first({"time_format": pattern, "timezone": "Europe/Paris"}, time=text) == (MORNING, 120)


@pytest.mark.parametrize(
    ("name", "hour"),
    [("checkout_clock", 7), ("UTCTimeOffset", 7), ("seenUTC", 9), ("UTCtime", 9), ("Time (UTC+1)", 8)],
)
def test_only_a_whole_word_of_a_name_states_a_zone(name, hour):
    options = {"columns": {"time": name}, "timezone": "Europe/Paris"}
    assert first(options, **{name: "2024-05-01 09:30"}) == (MORNING.replace(hour=hour), 120)


@pytest.mark.parametrize(
    ("number", "hour", "minute"),
    [
        (2024050109, 9, 0),
        ("202405010930", 9, 30),
        (20240501, 0, 0),
        (45413.4, 9, 36),
        ("45413,395833", 9, 30),
    ],
)
def test_numbers_that_are_not_unix_times(number, hour, minute):
    assert first(time=number) == (datetime(2024, 5, 1, hour, minute), None)


def test_day_numbers_are_never_seconds():
    with pytest.warns(InputWarning, match="read as days"):
        assert first({"time_format": "s"}, time=45413.4)[0] == datetime(2024, 5, 1, 9, 36)


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        ({"d": 0, "t": 12}, {"columns": {"time": "d+t"}}, "Day and slot numbers"),
        ({"time": 12}, {}, "Day and slot numbers"),
        ({"time": "1899-12-30 09:30"}, {}, "clocks with no date"),
        ({"time": "2024-05-01 09:30 EDT"}, {"time_format": "%F %R %Z", "timezone": "Asia/Tokyo"}, "'EDT'"),
    ],
)
def test_what_names_no_instant_is_refused(cells, options, cause):
    with pytest.raises(InputError, match=cause):
        first(options, **cells)


@pytest.mark.parametrize("year", ["2103", "9999", "0001", "1970", "2000"])
@pytest.mark.parametrize("zone", ["", "Z"])
def test_a_far_date_is_a_bad_row(year, zone):
    table = visits(time=[f"{at}-05-01T09:{n:02}:00{zone}" for n, at in enumerate(["2024"] * 30 + [year])])
    with pytest.raises(InputError, match=f"{year}-05-01"):
        read_checkins(table)
    with pytest.warns(InputWarning, match="1 bad row"):
        assert read_checkins(table, skip_bad_rows=True)["time"].dt.year().to_list() == [2024] * 30


@pytest.mark.parametrize("years", [range(1930, 2024, 7), [2001] * 9 + [2024] * 30, [1850] * 3, [2150] * 3])
def test_decades_of_check_ins_are_kept(years):
    assert len(read_checkins(visits(time=[f"{year}-05-01" for year in years]))) == len(years)


def test_an_empty_offset_column_is_absent():
    for empty in (None, ""):
        assert first(time="2024-05-01 09:30", utc_offset=empty) == (MORNING, None)


def test_the_hours_around_summer_time():
    paris = {"timezone": "Europe/Paris"}
    assert first(paris, time="2024-03-31 02:30") == (datetime(2024, 3, 31, 1, 30), 120)
    assert first(paris, time="2024-10-27 02:30") == (datetime(2024, 10, 27, 0, 30), 120)


def test_sthgcns_time_is_local():
    cells = {"UTCTimeOffset": "2024-05-01 09:30:00", "UTCTimeOffsetEpoch": 1714548600}
    assert first(**cells) == (MORNING, None)


def clock(moment):
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def utc(moment):
    return moment.astimezone(UTC)


def minutes(moment):
    return moment.utcoffset() // timedelta(minutes=1)


def local_seconds(moment):
    return int(moment.replace(tzinfo=UTC).timestamp())


# Each gives a moment's cells, and the options to read them with. "zone" stands for the moment's own.
SPELLINGS = {
    "clock": (lambda t: {"time": clock(t)}, {"timezone": "zone"}),
    "date and clock": (lambda t: {"date": t.date(), "time": f"{t:%I:%M:%S %p}"}, {"timezone": "zone"}),
    "digits": (lambda t: {"time": f"{t:%Y%m%d%H%M%S}"}, {"timezone": "zone"}),
    "day numbers": (lambda t: {"time": local_seconds(t) / 86_400 + 25_569}, {"timezone": "zone"}),
    "datetimes": (lambda t: {"time": utc(t)}, {"timezone": "zone"}),
    "iso": (lambda t: {"time": t.isoformat()}, {"timezone": "zone"}),
    "twitter": (lambda t: {"time": f"{utc(t):%a %b %d %H:%M:%S +0000 %Y}", "utc_offset": minutes(t)}, {}),
    "unix": (lambda t: {"time": int(t.timestamp()), "utc_offset": f"{t:%z}"}, {}),
    "milliseconds": (lambda t: {"time": int(t.timestamp()) * 1000, "utc_offset": minutes(t) * 60}, {}),
    "zone names": (lambda t: {"utc_time": clock(utc(t)), "timezone": t.tzinfo.key}, {}),
    "local in zones": (lambda t: {"local_time": clock(t), "timezone": t.tzinfo.key}, {}),
    "local": (lambda t: {"time": clock(t), "utc_offset": minutes(t) / 60}, {"timezone": "local"}),
    "utc": (lambda t: {"time": clock(utc(t)), "utc_offset": minutes(t)}, {"timezone": "UTC"}),
    "veraset": (lambda t: {"utc_timestamp": int(t.timestamp()), "local_timestamp": local_seconds(t)}, {}),
    "pattern": (
        lambda t: {"time": f"{utc(t):%d/%m/%Y %H.%M.%SZ}"},
        {"time_format": "%d/%m/%Y %H.%M.%SZ", "timezone": "zone"},
    ),
}
ZONES = ["Europe/London", "America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Los_Angeles"]


@pytest.mark.parametrize("zone", ZONES)
def test_instants_and_local_hours_survive_fit_and_update(zone):
    rng = random.Random(zone)

    def moments(month):
        start = int(datetime(2024, month, 2, tzinfo=UTC).timestamp())
        seconds = sorted(rng.sample(range(start, start + 50 * 86_400), 12))
        return [datetime.fromtimestamp(second, ZoneInfo(zone)) for second in seconds]

    def written(moments, spelling):
        cells, options = SPELLINGS[spelling]
        table = visits(**pl.DataFrame(map(cells, moments)).to_dict())
        return read_checkins(
            table, **{key: zone if value == "zone" else value for key, value in options.items()}
        )

    for fitted, added in zip(SPELLINGS, rng.sample(list(SPELLINGS), len(SPELLINGS)), strict=True):
        january, july = moments(1), moments(7)
        model = NextPOI("markov").fit(written(january, fitted), "all")
        model.update(written(july, added))
        history = model.run.history
        assert history.time.tolist() == [t.timestamp() for t in january + july], (fitted, added)
        assert history.hour_of_week.tolist() == [24 * t.weekday() + t.hour for t in january + july], (
            fitted,
            added,
        )
