import polars as pl
import pytest

from lotnext_pyg import InputError, NextPOI, read_checkins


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
