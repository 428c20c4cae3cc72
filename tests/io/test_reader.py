import gzip
import json
from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from lotnext_pyg import InputError, read_checkins
from lotnext_pyg.errors import InputWarning

ROWS = [
    "007\t2010-01-01T08:00:00Z\t40.5\t-73.5\tb",
    "007\t2010-01-01T09:00:00Z\t40.6\t-73.6\tc",
    "007\t2010-01-01T09:00:00Z\t0\t0\ta",
    "007\t2010-01-02T10:00:00Z\t\t\td",
]
CLEAN = "\n".join(ROWS) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="visits [1].txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_checkins(tmp_path / name)

    return read


def test_ids_stay_text_and_unknown_places_are_null(read):
    table = read(CLEAN)
    assert table.columns == ["user", "poi", "time", "lat", "lon"]
    assert table.drop("time").rows() == [
        ("007", "b", 40.5, -73.5),
        ("007", "c", 40.6, -73.6),
        ("007", "a", None, None),
        ("007", "d", None, None),
    ]
    assert table["time"].dt.epoch("s")[0] == 1_262_332_800


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\n".join(reversed(ROWS)), id="newest first"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0), id="gzip"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="windows"),
        pytest.param("\n" + CLEAN.replace("\n", "\n\n"), id="blank rows"),
        pytest.param(CLEAN.replace("\t", " \t "), id="padded"),
    ],
)
def test_same_table(read, content):
    assert_frame_equal(read(content), read(CLEAN))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        (CLEAN.replace("01-02T", "13-02T"), "line 4: the time '2010-13-02T10:00:00Z'"),
        (CLEAN.replace("40.", "91."), "line 1: lat 91.5, lon -73.5. Are latitude and longitude swapped"),
        (CLEAN.replace("-73.5", "west"), "line 1: the lon 'west'"),
        (CLEAN.replace("\tc", "\t"), "line 2: the poi is missing"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cut short"),
        (b"\xff\xfe\x00\x01", "Cannot read"),
    ],
)
def test_bad_files_name_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def strolls(rows, impossible=0):
    """Check-ins in Tokyo, of which the first few have latitude and longitude swapped."""
    row = pl.int_range(rows)
    return pl.select(
        user=row % 7,
        poi=row,
        time=1_333_476_009 + row,
        lat=pl.when(row < impossible).then(139.7).otherwise(35.7),
        lon=pl.when(row < impossible).then(35.7).otherwise(139.7),
    )


@pytest.mark.parametrize(("lat", "lon"), [("90.01", "-73.6"), ("40.6", "-181"), ("inf", "1e9")])
def test_an_impossible_coordinate_is_an_unknown_place(read, lat, lon):
    with pytest.warns(InputWarning, match="in 1 of the 3 rows.*line 2"):
        table = read(CLEAN.replace("\t0\t0", "\t90\t180").replace("40.6\t-73.6", f"{lat}\t{lon}"))
    assert table.select("lat", "lon").rows() == [(40.5, -73.5), (None, None), (90, 180), (None, None)]


@pytest.mark.parametrize("skip_bad_rows", [False, True])
@pytest.mark.parametrize(("rows", "most"), [(3, 1), (10, 3), (900, 30), (50_000, 500)])
def test_few_impossible_places_lose_no_row_and_many_are_refused(rows, most, skip_bad_rows):
    with pytest.warns(InputWarning, match=f"in {most} of the {rows:,} rows"):
        table = read_checkins(strolls(rows, most), skip_bad_rows=skip_bad_rows)
    assert table["lon"].to_list() == [None] * most + [139.7] * (rows - most)
    assert table["lat"].null_count() == most
    with pytest.raises(InputError, match="swapped"):
        read_checkins(strolls(rows, most + 1), skip_bad_rows=skip_bad_rows)


def test_the_advice_for_swapped_columns_works(lotnext, tmp_path):
    strolls(10, 10).write_csv(path := tmp_path / "swapped.csv")
    assert "--columns lat=,lon=" in lotnext("stats", path, status=2)
    assert json.loads(lotnext("stats", path, "--json", "--columns", "lat=,lon="))["checkins"] == 10
    assert_frame_equal(
        read_checkins(strolls(10, 10), columns={"lat": "lon", "lon": "lat"}), read_checkins(strolls(10))
    )


def test_columns_of_a_file_with_no_header_can_be_left_out(tmp_path):
    (path := tmp_path / "snap.txt").write_text(CLEAN)
    table = read_checkins(path, columns={"lat": "", "lon": ""})
    assert table.select("poi", "lat").rows() == [(poi, None) for poi in "bcad"]


def test_impossible_places_in_a_table_of_pois():
    visits = strolls(10).drop("lat", "lon")
    # POI 1 is listed again, with its true place.
    pois = pl.concat([strolls(10, 2), strolls(10)[1]]).select("poi", "lat", "lon")
    with pytest.warns(InputWarning, match="in 2 of the 11 rows"):
        assert read_checkins(visits, pois=pois)["lat"].to_list() == [None] + [35.7] * 9
    with pytest.raises(InputError, match="swapped"):
        read_checkins(visits, pois=strolls(10, 10).select("poi", "lat", "lon"))


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_checkins(tmp_path / "absent.txt")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("gowalla-nyc.txt.gz", (138_957, 7115, 21_509)),
        ("foursquare-nyc.txt.gz", (147_938, 1083, 5135)),
        ("foursquare-nyc-categories.csv.gz", (113_344, 1082, 4988)),
        ("getnext-nyc-test.csv.gz", (10_374, 461, 2403)),
        ("gowalla-first-10000-rows.txt", (10_000, 48, 6541)),
        ("gowalla-cambridge.csv", (1871, 191, 461)),
    ],
)
def test_real_files_need_no_option(lotnext, real_data, name, counts):
    figures = json.loads(lotnext("stats", real_data / name, "--json"))
    assert (figures["checkins"], figures["users"], figures["pois"]) == counts


AT = "2012-04-03T18:00:09Z"
TWITTER = "Tue Apr 03 18:00:09 +0000 2012"


@pytest.mark.parametrize(
    ("content", "offset"),
    [
        (f"07\tv\tc1\tCaf\xe9\t40.5\t-73.5\t-240\t{TWITTER}\n".encode("latin-1"), -240),
        (
            f"userId,venueId,venueCategory,latitude,longitude,timezoneOffset,utcTimestamp\n"
            f"07,v,c,40.5,-73.5,-240,{TWITTER}",
            -240,
        ),
        (
            "user_id,POI_id,latitude,longitude,timezone,UTC_time,local_time\n"
            "07,v,40.5,-73.5,-240,2012-04-03 18:00:09+00:00,2012-04-03 14:00:09+00:00",
            -240,
        ),
        (
            "UserId,PoiId,PoiCategoryId,Latitude,Longitude,UTCTime\n07,v,3,40.5,-73.5,2012-04-03 18:00:09",
            None,
        ),
        (
            "user_id,venue_id,venue_city_latitude,latitude,longitude,timestamp\n"
            "07,v,1,40.5,-73.5,2012-04-03 18:00:09",
            None,
        ),
        (
            "In April\n\nLON;Lat;Place ID;User;Date;Time\n-73,5;40,5;v;07;2012-04-03;18:00:09\n;;;;;\n",
            None,
        ),
        ("user,poi,lat,lon,time\n07,v,40.5,-73.5,2012-04-03T23:30:09+05:30", 330),
    ],
)
def test_the_fields_formats(read, content, offset):
    table = read(content)
    assert table.select("user", "poi", pl.col("time").dt.epoch("s"), "lat", "lon").rows() == [
        ("07", "v", 1_333_476_009, 40.5, -73.5)
    ]
    assert table.row(0, named=True).get("utc_offset") == offset


def test_coordinates_from_a_second_file(tmp_path):
    files = {
        "tist.txt": f"07\tv\t{TWITTER}\t-240\n",
        "venues.txt": "v\t40.5\t-73.5\tBar\tUS\n",
        "city.inter": "user_id:token\tvenue_id:token\ttimestamp:float\n07\tv\t1333476009\n",
        "city.item": "venue_id:token\tlatitude:float\tlongitude:float\nv\t40.5\t-73.5\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    for table in (
        read_checkins(tmp_path / "tist.txt", pois=tmp_path / "venues.txt"),
        read_checkins(tmp_path / "city.inter"),
    ):
        assert table.select("user", pl.col("time").dt.epoch("s"), "lat", "lon").rows() == [
            ("07", 1_333_476_009, 40.5, -73.5)
        ]


def test_every_kind_of_source(village, tmp_path):
    for number, part in enumerate(village.iter_slices(700)):
        part.write_parquet(tmp_path / f"part-{number}.parquet")
    for source in (tmp_path, tmp_path / "*.parquet", village.lazy(), village.to_pandas(), village.reverse()):
        assert_frame_equal(read_checkins(source), village)


SPELLINGS = ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S%:z", "%s", "%s%3f", "%a %b %d %H:%M:%S +0000 %Y"]
ids = st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1, max_size=6).map(
    "x{}".format
) | st.sampled_from(["007", "1e5", "9" * 30, "Nan", "12e345", "a b"])


@given(
    rows=st.lists(
        st.tuples(ids, ids, st.integers(10**9, 2 * 10**9), st.floats(1, 89), st.floats(-179, -1)),
        min_size=1,
        max_size=12,
        unique_by=lambda row: row[2],
    ),
    separator=st.sampled_from(",;\t"),
    spelling=st.sampled_from(SPELLINGS),
    columns=st.permutations(["user", "poi", "time", "lat", "lon"]),
)
@settings(max_examples=100)
def test_order_ids_separator_and_spelling_change_nothing(
    tmp_path_factory, rows, separator, spelling, columns
):
    table = pl.DataFrame(rows, ["user", "poi", "time", "lat", "lon"], orient="row")
    table = table.with_columns((pl.col("time") * 10**6).cast(pl.Datetime("us", "UTC")))
    path = tmp_path_factory.getbasetemp() / "spelled.csv"
    table.select(columns).rename(str.upper).write_csv(
        path, separator=separator, datetime_format=spelling, decimal_comma=separator == ";"
    )
    assert_frame_equal(read_checkins(path), table.sort("time"), check_exact=True)


@pytest.mark.parametrize(
    ("content", "cause", "options"),
    [
        ("user,poi,time\nu,p,03/04/2012 10:00", "--time-format", {"time_format": "%d/%m/%Y %H:%M"}),
        (f"user,poi,time,created_at\nu,p,{AT},{AT}", "--columns time=", {"columns": {"time": "time"}}),
        (f"user,poi,time\nu,p,{AT}\nu,p,2012-04-03 10:00", "--timezone", {"timezone": "UTC"}),
        (f"who,poi,time\nu,p,{AT}", "--columns user=", {"columns": {"user": "Who"}}),
        (f"user,poi,time\nu,Caf\xe9,{AT}".encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, tmp_path, content, cause, options):
    with pytest.raises(InputError, match=cause):
        read(content, "a.csv")
    assert read_checkins(tmp_path / "a.csv", **options)["time"].dt.date().unique().to_list() == [
        date(2012, 4, 3)
    ]


def test_bad_rows_are_skipped_and_counted(read, tmp_path):
    with pytest.raises(InputError, match="line 4: the time 'soon'"):
        read(f'user,poi,time\n"two\nlines",p,{AT}\nu,p,soon\nu,p,{AT},extra\nu,q,{AT}\n', "a.csv")
    with pytest.warns(InputWarning, match="Dropped 2 bad rows of 4"):
        assert len(read_checkins(tmp_path / "a.csv", skip_bad_rows=True)) == 2


@pytest.mark.parametrize("name", ['12" Pizza', 'Joe "the" Bar'])
@pytest.mark.parametrize("separator", ",\t")
def test_a_stray_quotation_mark_loses_no_row(read, name, separator):
    rows = [["user", "poi", "time"], ["u", name, AT], ["u", "p", AT], ["u", name, AT], ["u", "p", AT]]
    assert read("\n".join(map(separator.join, rows)))["poi"].to_list() == [name, "p"] * 2


def test_limits(read, monkeypatch):
    with pytest.raises(InputError, match="line longer"):
        read(CLEAN + "x" * (2 << 20))
    with pytest.raises(InputError, match="too large"):
        read(gzip.compress(b"\n" * (65 << 20), 1))
    monkeypatch.setattr("lotnext_pyg.io.limits.MAX_HISTORY", 3)
    with pytest.raises(InputError, match="'007' has 4 check-ins"):
        read(CLEAN)
