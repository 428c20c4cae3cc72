from datetime import datetime, timedelta

import polars as pl
import pytest

from lotnext_pyg import InputError, NextPOI, read_checkins
from lotnext_pyg.errors import InputWarning


def visits(*rows, day=1):
    """Check-ins a minute apart, from rows of user, POI and latitude."""
    table = pl.DataFrame(rows, {"user": pl.String, "poi": pl.String, "lat": pl.Float64}, orient="row")
    times = [datetime(2024, 5, day) + timedelta(minutes=number) for number in range(len(rows))]
    return table.with_columns(time=pl.Series(times), lon=pl.col("lat") / 10)


def markov(table):
    return NextPOI("markov").fit(table, "all")


def latitudes(model, poi, *history, **options):
    return dict(model.predict(*history, **options).filter(poi=poi).select("user", "lat").rows())


CAFE = [(user, "cafe", 47.0) for user in "abcd"]


@pytest.mark.parametrize("label", ["home", "base"])
def test_nobody_gets_the_place_of_another(label, tmp_path):
    markov(visits(*CAFE, ("a", label, 47.0), ("b", label, 48.0), ("c", label, 49.0))).save(tmp_path)
    model = NextPOI.load(tmp_path)
    own = {"a": 47, "b": 48, "c": 49, "d": None}
    assert latitudes(model, label) == own
    assert latitudes(model, label, radius_km=1) == {"a": 47, "b": 48, "c": 49}
    assert latitudes(model, label, near=(48, 4.8), radius_km=1) == {"b": 48}
    unplaced = visits(("c", label, None), ("d", label, None), day=2)
    assert latitudes(model, label, unplaced) == {"c": 49, "d": None}
    assert latitudes(model.update(unplaced), label) == own
    assert model.forget(["a", "b"]).run.positions[model.run.ids.pois.index_of(label)].isnan().all()


def test_a_label_can_turn_out_to_be_personal():
    model = markov(visits(*CAFE, ("a", "base", 47.5), ("a", "home", 47.6)))
    assert latitudes(model, "home") == {"a": 47.6, "b": None, "c": None, "d": None}
    model.update(visits(("d", "base", None), day=2))
    model.update(visits(("b", "base", 48.0), ("c", "base", 49.0), day=3))
    assert latitudes(model, "base") == {"a": 47.5, "b": 48, "c": 49, "d": None}


def test_mislocated_rows_split_no_poi():
    model = markov(
        visits(*CAFE * 3, ("a", "cafe", 10.0), ("e", "cafe", 20.0), ("a", "bar", 47.1), ("b", "bar", 9.0))
    )
    assert set(latitudes(model, "cafe").values()) == {47}
    assert set(latitudes(model, "bar").values()) == {47.1}


@pytest.mark.parametrize(
    ("trained", "given"), [("7.0", "7"), ("7.0", 7), ("7", "7.0"), ("7", 7.0), (7.0, "7.0")]
)
def test_a_float_id_is_its_integer(trained, given):
    rows = visits(*CAFE)
    model = markov(rows.with_columns(poi=pl.lit(trained), user=pl.Series([trained] * 3 + [type(trained)(8)])))
    model.update(visits(*CAFE, day=2).with_columns(user=pl.lit(given), poi=pl.lit(given)))
    assert (len(model.run.ids.users), len(model.run.ids.pois)) == (2, 1)
    assert len(model.forget([given]).run.history) == 1


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("Wer,x,y,Tag\n", {"user": "Wer", "poi": "x+y", "time": "Tag"}),
        ("Wer,x,y,Tag\n", {"user": "1", "poi": "2+3", "time": "4"}),
        ("", {"user": "1", "poi": "2+3", "time": "4"}),
    ],
)
def test_a_run_remembers_how_to_read(tmp_path, lotnext, header, columns):
    for day in (1, 2):
        (tmp_path / f"{day}.csv").write_text(f"{header}Zoë,1,2,0{day}/05/2024 09:30\n", "cp1252")
    (tmp_path / "3.csv").write_text("time,note,poi,user\n2024-05-03 09:30,n,1|2,Zoë\n", "utf-8")
    options = {"timezone": "UTC", "time_format": "%d/%m/%Y %H:%M", "encoding": "cp1252"}
    markov(read_checkins(tmp_path / "1.csv", columns=columns, **options)).save(tmp_path / "run")
    lotnext("update", tmp_path / "run", tmp_path / "2.csv")
    model = NextPOI.load(tmp_path / "run").update(tmp_path / "3.csv")
    assert (model.run.ids.users.to_list(), model.run.ids.pois.to_list()) == (["Zoë"], ["1|2"])
    assert model.run.history.time.tolist() == [1_714_555_800 + 86_400 * day for day in range(3)]
    lotnext("update", tmp_path / "run", tmp_path / "2.csv", "--time-format", "%m/%d/%Y %H:%M")
    assert NextPOI.load(tmp_path / "run").run.history.time[0] == 1_707_125_400


def test_a_table_that_was_read_is_not_mapped_twice():
    table = read_checkins(visits(*CAFE), columns={"poi": "user+poi", "lat": "lon", "lon": "lat"})
    run = markov(table).update(table.tail(2).with_columns(pl.col("time") + timedelta(days=1))).run
    assert len(run.ids.pois) == 4
    assert run.history.position[:, 1].tolist() == [47] * 6


def test_an_update_with_no_rows(tmp_path, lotnext):
    model = markov(visits(*CAFE))
    (path := tmp_path / "none.csv").write_text("user,poi,time\n")
    run = model.run
    for nothing in (path, [], pl.DataFrame(), visits(*CAFE).clear()):
        assert model.update(nothing).run is run
    model.save(tmp_path / "run")
    assert "Added 0" in lotnext("update", tmp_path / "run", path)


def test_an_absurd_date_in_an_update(tmp_path, lotnext):
    markov(visits(*CAFE)).save(tmp_path / "run")
    (path := tmp_path / "new.csv").write_text("user,poi,time\na,cafe,2103-05-01 09:30\n")
    assert "2103" in lotnext("update", tmp_path / "run", path, status=2)


def test_evaluate_leaves_out_and_counts_early_rows():
    model = markov(visits(*CAFE, day=2))
    later = visits(*CAFE, day=3)
    early = pl.concat([visits(("a", "cafe", 47.0), *[("new", "cafe", 47.0)] * 2), visits(CAFE[0], day=2)])
    with pytest.warns(InputWarning, match="4 of these 8"):
        assert model.evaluate(pl.concat([early, later])) == model.evaluate(later) | {"left_out": 4}
    with pytest.raises(InputError, match="were fitted"):
        model.evaluate(early.filter(user="new"))


def test_a_radius_says_why_it_finds_nothing():
    with pytest.warns(InputWarning, match="No check-in has coordinates"):
        model = markov(visits(*CAFE).drop("lat", "lon"))
    with pytest.raises(InputError, match="needs coordinates"):
        model.predict(radius_km=1)
    with pytest.warns(InputWarning, match="1 users have no check-in with coordinates"):
        assert "e" not in markov(visits(*CAFE, ("e", "bar", None))).predict(radius_km=1)["user"]


def test_a_test_part_with_nothing_to_score():
    with pytest.raises(InputError, match=r"sample\.csv"):
        NextPOI("markov").fit(visits(*CAFE * 3), "trajectory", test=visits(*CAFE, day=9))
