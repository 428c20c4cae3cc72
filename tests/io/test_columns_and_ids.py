import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lotnext_pyg import InputError, read_checkins
from lotnext_pyg.errors import InputWarning
from lotnext_pyg.io.ids import joined_ids
from lotnext_pyg.io.reader import read_places

AT = "2024-05-01T09:30:00Z"


@pytest.fixture
def read(tmp_path):
    def read(*lines, **options):
        (tmp_path / "a.csv").write_text("\n".join(lines))
        return read_checkins(tmp_path / "a.csv", **options)

    return read


@pytest.mark.parametrize("mark", ["NULL", "\\N", "nan", "NA", "None", "#N/A", "1.23457E+15", "1E+15"])
def test_a_mark_for_no_id_is_a_bad_row(read, mark):
    lines = ["user,poi,time", f"1,a,{AT}", f"{mark},a,{AT}"]
    with pytest.raises(InputError, match="line 3.*" + ("rounded" if "E+" in mark else "not an id")):
        read(*lines)
    with pytest.warns(InputWarning, match="Dropped 1"):
        assert read(*lines, skip_bad_rows=True)["user"].to_list() == ["1"]


@pytest.mark.parametrize("users", [["Ann", "Nan", "NA", "Null"], ["12e345", "1E5", "ab12"], ["1.0", "1.10"]])
def test_ids_that_only_look_odd_are_kept(read, users):
    assert read("user,poi,time", *(f"{user},a,{AT}" for user in users))["user"].to_list() == users


def test_two_spellings_of_a_number_are_one_id(read):
    pois = pl.DataFrame({"poi": [7], "lat": 1.0, "lon": 2.0})
    assert (
        read("user,poi,time", f"7,7.0,{AT}", f"7.0,7.0,{AT}", pois=pois).select("user", "lat").rows()
        == [("7", 1)] * 2
    )


@given(st.sets(st.tuples(*[st.text("a|\\", min_size=1, max_size=3)] * 2), min_size=1))
@settings(max_examples=30)
def test_different_parts_never_join_to_one_id(pairs):
    assert joined_ids(pl.DataFrame(list(pairs), orient="row")).n_unique() == len(pairs)


def test_clusters_that_restart_for_each_user(read):
    rows = [
        f"{user},{cluster},{AT},{47 + user / 10},{8 + cluster / 10}"
        for user in range(3)
        for cluster in range(3)
    ]
    with pytest.raises(InputError, match=r"far apart.*--columns poi=user\+cluster"):
        read("user,cluster,time,lat,lon", *rows, columns={"poi": "cluster"})
    table = read("user,cluster,time,lat,lon", *rows, columns={"poi": "user+cluster"})
    assert table["poi"].to_list() == [f"{user}|{cluster}" for user in range(3) for cluster in range(3)]


@pytest.mark.parametrize("header", [[], ["Who,Where,When"]])
def test_numbered_columns_lose_no_row(read, header):
    rows = [*header, "ann,bar,May 01 2024 09:30", "bob,gym,May 02 2024 09:30"]
    table = read(*rows, columns={"user": "1", "poi": "2", "time": "3"}, time_format="%b %d %Y %H:%M")
    assert table["user"].to_list() == ["ann", "bob"]


@pytest.mark.parametrize("closing", ['Pizza 12"', "Pizza"])
@pytest.mark.parametrize("between", [0, 11])
def test_an_open_quotation_mark_is_named(read, between, closing):
    pois = ["a", '"Joe', *["b"] * between, closing, "c"]
    with pytest.raises(InputError, match="line 3: a quotation mark"):
        read("user,poi,time", *(f"u,{poi},{AT}" for poi in pois))


def test_a_cell_may_have_several_lines(read):
    assert len(read("user,poi,time,note", f'u,a,{AT},"one,', 'two, three, four, five"', f"u,b,{AT},")) == 2


def test_empty_optional_columns_are_absent(read):
    table = read("user,poi,time,utc_offset,category,lat,trip", "u,a,2024-05-01 09:30,NULL,,,")
    assert table.equals(read("user,poi,time", "u,a,2024-05-01 09:30"))


def test_rival_id_columns(read):
    lines = ["user,venue_id,poi_idx,time", f"u,a,0,{AT}", f"u,b,1,{AT}"]
    assert read(*lines)["poi"].to_list() == ["a", "b"]
    with pytest.raises(InputError, match="several possible poi"):
        read(*lines, f"u,b,0,{AT}")


@pytest.mark.parametrize(
    "header",
    [
        "user_id,location_id,started_at",
        "entity_id,location,time",
        "UserId,PoiId,UTCTimeOffset",
        "caid,safegraph_place_id,utc_timestamp",
        "user_id,business_id,date",
    ],
)
def test_published_headers(read, header):
    table = read(header, "u,a,2024-05-01 09:30:00")
    assert table.select("user", "poi", pl.col("time").dt.hour()).rows() == [("u", "a", 9)]
    assert (table["time"].dtype.time_zone == "UTC") == ("utc_timestamp" in header)


def test_names(read):
    assert "name" not in read("user,poi,time,name", f"u,a,{AT},Ann")
    table = read("user,poi,time,venue_name", f"u,a,{AT},Cafe")
    assert read_checkins(table)["name"].to_list() == ["Cafe"]


@pytest.mark.parametrize(
    "content", ["id,name,is_open\na,Cafe,1\nb,Bar,0", "poi,name,closed\na,Cafe,no\nb,Bar,yes"]
)
def test_a_table_of_places_needs_no_coordinates(tmp_path, content):
    (path := tmp_path / "places.csv").write_text(content)
    assert read_places(path).rows() == [("a", None, None, "Cafe", False), ("b", None, None, "Bar", True)]


def test_a_table_of_places_in_json(tmp_path):
    (path := tmp_path / "places.jsonl").write_text('{"id": "a", "name": "Cafe", "is_open": 0}\n')
    assert read_places(path).rows() == [("a", None, None, "Cafe", True)]


@pytest.mark.parametrize("role", ["user", "time", "lat", "category"])
def test_a_column_of_the_wrong_type_is_an_input_error(role):
    table = pl.DataFrame({"user": "u", "poi": "a", "time": AT, "lat": 1.0, "lon": 1.0} | {role: [[[1, 2]]]})
    with pytest.raises(InputError):
        read_checkins(table)
