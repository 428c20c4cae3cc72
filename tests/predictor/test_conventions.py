from datetime import UTC, datetime

import polars as pl
import pytest

from lotnext_pyg import InputError, NextPOI, read_checkins
from lotnext_pyg.errors import InputWarning
from lotnext_pyg.io.conventions import TimeConvention


def markov(table):
    return NextPOI("markov").fit(table, "all")


def as_numbers(table):
    return table.with_columns(pl.col("user", "poi").cast(pl.Int64))


def padded(table):
    return table.with_columns(pl.col("user", "poi").str.zfill(4))


def as_floats(table):
    return table.with_columns(pl.col("user", "poi") + ".0")


def naive(table, zone="UTC"):
    return table.with_columns(pl.col("time").dt.convert_time_zone(zone).dt.replace_time_zone(None))


@pytest.mark.parametrize(
    ("trained", "given"),
    [(as_numbers, padded), (padded, as_numbers), (as_numbers, as_floats), (pl.DataFrame, as_floats)],
)
def test_id_types_are_reconciled(earlier, later, trained, given):
    model, later = markov(trained(earlier)), later.join(earlier, "poi", "semi")
    answer = model.predict(given(later))
    assert answer["known_user"].all()
    assert answer.equals(model.predict(trained(later)))


def test_id_types_are_refused(earlier, later):
    with pytest.raises(InputError, match="'ann' is not one"):
        markov(as_numbers(earlier)).predict(users=["ann"])
    with pytest.raises(InputError, match=r"\['0003', '3'\] are one number"):
        markov(pl.concat([earlier, padded(later)])).predict(users=[3])


def test_a_trained_zone_applies_to_later_times(earlier, later):
    model = markov(read_checkins(earlier, timezone="Asia/Tokyo"))
    in_utc, on_the_clock = (model.run.read(table)[0] for table in (later, naive(later, "Asia/Tokyo")))
    assert in_utc.time.equal(on_the_clock.time)
    assert in_utc.utc_offset.unique().tolist() == on_the_clock.utc_offset.unique().tolist() == [540]


def test_a_model_trained_on_utc_hours_ignores_offsets(earlier, later):
    assert not markov(earlier).run.read(later.with_columns(utc_offset=60))[0].utc_offset.any()


def test_time_conventions_are_refused(earlier, later):
    for trained, given, cause in [
        (earlier, naive(later), "name no zone"),
        (naive(earlier), later, "named none"),
        (earlier.with_columns(utc_offset=60), later, "local hours"),
    ]:
        with pytest.raises(InputError, match=cause):
            markov(trained).predict(given)


def diary(times, pois="abc"):
    places = [pois[n % len(pois)] for n in range(len(times))]
    return pl.DataFrame({"user": "u", "poi": places, "time": times, "lat": 1.0, "lon": 1.0})


JANUARY = [f"2024-01-{day:02} 09:00" for day in range(1, 21)]


def test_londons_winter_is_local_time():
    model = markov(read_checkins(diary(JANUARY), timezone="Europe/London"))
    model.update(diary(["2024-07-01 09:00"]))
    assert (model.run.history.hour_of_week % 24).tolist() == [9] * 21
    assert TimeConvention(zone="Europe/London", local=False).local  # as format 1 saved it


@pytest.mark.parametrize("year", ["2103", "9999", "0001", "1970"])
def test_a_lone_far_date_is_refused(year):
    model = markov(diary(JANUARY))
    with pytest.raises(InputError, match=year):
        model.update(diary([f"{year}-01-01 09:00"]))
    assert len(model.run.history) == 20


def test_a_far_date_can_be_skipped():
    times = TimeConvention(None, False).spanning(1.7e9, 1.7e9)
    with pytest.warns(InputWarning, match="Dropped 1 bad"):
        assert times.conform(read_checkins(diary(["1970-01-02"])), skip_bad_rows=True).is_empty()


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
def test_a_return_on_the_same_date_is_kept_once(timezone):
    def days(*numbers, pois="aba"):
        dates = [f"2024-01-{day:02}" for day in numbers for _ in pois]
        return read_checkins(diary(dates, pois), timezone=timezone)

    model = markov(days(*range(1, 11)))
    for table in (days(11), days(11), days(10, 11), days(11, pois="abab")):
        model.update(table)
    assert "".join(model.run.ids.pois.gather(model.run.history.poi.numpy())) == "aba" * 11 + "b"


NINE = 1_719_824_400  # 2024-07-01 09:00 UTC


@pytest.mark.parametrize(
    ("zone", "local", "value", "expected"),
    [
        (None, False, "2024-07-01 09:00", (NINE, 0, False)),
        ("UTC", False, "2024-07-01T11:00+02:00", (NINE, 0, False)),
        ("UTC", True, "2024-07-01T11:00+02:00", (NINE, 120, False)),
        ("UTC", True, NINE, (NINE, None, False)),
        ("UTC", True, datetime(2024, 7, 1, 9), (NINE, None, True)),
        ("Europe/London", True, "2024-07-01 10:00", (NINE, 60, False)),
        ("Europe/London", True, datetime(2024, 7, 1, 9, tzinfo=UTC), (NINE, 60, False)),
        ("Europe/London", True, "2024-03-31 01:30", (1_711_848_600, 60, False)),
        ("Europe/London", True, NINE * 1000, (NINE, 60, False)),
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_asked_moments(zone, local, value, expected, count):
    assert TimeConvention(zone, local).asked(pl.Series([value] * count), None).rows() == [expected] * count


@pytest.mark.parametrize(
    ("zone", "value", "cause"),
    [
        (None, NINE, "named none"),
        ("UTC", "2024-07-01 09:00", "name no zone"),
        (None, "2024-02-30 09:00", "not a time"),
        (None, None, "not a time"),
        (None, "2103-07-01", "too far"),
    ],
)
def test_asked_moments_are_refused(zone, value, cause):
    with pytest.raises(InputError, match=cause):
        TimeConvention(zone, False).asked(pl.Series([value]), None)
