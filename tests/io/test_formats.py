import gzip
import json
import random
import zipfile
from datetime import UTC, datetime, timedelta, timezone

import geopandas
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely
import xlsxwriter
from polars.testing import assert_frame_equal

from lotnext_pyg import read_checkins
from lotnext_pyg.errors import InputError, InputWarning

START = datetime(2024, 5, 13, 6, tzinfo=UTC)
ROWS = [
    {
        "user": str(row % 2),
        "poi": str(row % 3 + 1),
        "time": (START + timedelta(minutes=61 * row)).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "lat": 47.25 + row % 3 / 8,
        "lon": 8.5 + row % 3 / 4,
    }
    for row in range(6)
]
PLAIN = pd.DataFrame(ROWS)
KEYS = PLAIN[["user", "poi", "time"]]
POINTS = shapely.points(PLAIN["lon"], PLAIN["lat"])
GEO = geopandas.GeoDataFrame(KEYS, geometry=POINTS, crs=4326)
LINES = "\n".join(map(json.dumps, ROWS))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def zipped(members, name="a.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


def workbook(**sheets):
    with xlsxwriter.Workbook("a.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(number, 0, row)
    return "a.xlsx"


def with_rows(xml):
    with zipfile.ZipFile(workbook(a=[list(PLAIN)])) as book:
        parts = {
            name: book.read(name).decode().replace("</sheetData>", xml + "</sheetData>")
            for name in book.namelist()
        }
    return zipped(parts, "a.xlsx")


def assert_reads_as_rows(source, **options):
    table = read_checkins(source, **options).select(*ROWS[0]).cast({"user": pl.String, "poi": pl.String})
    assert_frame_equal(table, read_checkins(pl.DataFrame(ROWS)))


@pytest.mark.parametrize(
    ("name", "content"),
    {
        "one-line.json": json.dumps(ROWS),
        "windows.json": json.dumps(ROWS, indent=1).encode("utf-16"),
        "nested.json": json.dumps({"notes": [{"by": "x"}], "result": {"visits": ROWS}}),
        "columns.json": PLAIN.to_json(),
        "lists.json": json.dumps(PLAIN.to_dict("list")),
        "split.json": PLAIN.to_json(orient="split"),
        "a.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        "a.json.gz": gzip.compress(LINES.encode()),
        "objects.json": json.dumps(
            [
                {"user": {"id": row["user"]}, "time": row["time"], "venue": {"id": row["poi"], "at": place}}
                for row, place in zip(ROWS, PLAIN[["lat", "lon"]].to_dict("records"), strict=True)
            ]
        ),
        "a.geojson": GEO.to_json(),
        "wkt.csv": KEYS.assign(location=shapely.to_wkt(POINTS)).to_csv(index=False),
        "ewkt.csv": KEYS.assign(geom="SRID=4326;" + shapely.to_wkt(POINTS)).to_csv(index=False),
        "wkb.csv": KEYS.assign(geom=shapely.to_wkb(POINTS, hex=True)).to_csv(index=False),
        "geojson.csv": KEYS.assign(where=shapely.to_geojson(POINTS)).to_csv(index=False),
    }.items(),
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_files_give_the_same_rows(name, content):
    assert_reads_as_rows(save(name, content))
    if not name.endswith(".gz"):
        assert_reads_as_rows(zipped({f"data/{name}": content, "README.txt": "Hi", "__MACOSX/._a": "x"}))


@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
def test_geoparquet(encoding):
    GEO.to_parquet("a.parquet", geometry_encoding=encoding)
    assert_reads_as_rows("a.parquet")


def test_projected_points_are_converted_or_refused():
    metres = GEO.to_crs(3857)
    assert_reads_as_rows(metres)
    metres.to_parquet("a.parquet")
    for name in ("a.parquet", save("a.geojson", metres.to_json()), save("a.csv", metres.to_csv(index=False))):
        with pytest.raises(InputError, match="to_crs"):
            read_checkins(name)
        assert len(read_checkins(name, columns={"lat": "", "lon": ""})) == len(ROWS)


def test_an_empty_point_is_unknown_and_a_broken_one_is_a_bad_row():
    points = ["POINT (8 47)", "POINT EMPTY", None, "POINT Z (9 48 400)", "POINT (8 47)", "POINT (8 47)"]
    assert read_checkins(KEYS.assign(geom=points))["lat"].to_list() == [47, None, None, 48, 47, 47]
    with pytest.raises(InputError, match=r"row 6.*POINT \(8"):
        read_checkins(KEYS.assign(geom=[*points[:5], "POINT (8"]))


def test_json_ids_keep_every_digit():
    generator = random.Random(0)
    ids = [generator.getrandbits(generator.randint(1, 100)) for _ in range(200)] + ["007", "é"]
    rows = [{"user": one, "poi": one, "time": 1715580000 + row} for row, one in enumerate(ids)]
    for source in (rows, save("a.json", json.dumps(rows)), save("a.jsonl", "\n".join(map(json.dumps, rows)))):
        assert read_checkins(source)["poi"].to_list() == list(map(str, ids))


class Trajectories(pd.DataFrame):
    pass


FRAMES = {
    "subclass": Trajectories(PLAIN),
    "odd columns": PLAIN.assign(note=[1, "a"] * 3, thing=object(), span=pd.Period("2024"), z=1j),
    "index": PLAIN.assign(time=pd.to_datetime(PLAIN["time"])).set_index(["user", "time"]),
    "unnamed index": PLAIN.drop(columns="time").set_index(pd.to_datetime(PLAIN["time"].to_numpy())),
    "categories": PLAIN.astype({"poi": "category", "user": object}),
    "geopandas": GEO,
    "shapely": KEYS.assign(at=POINTS),
    "columns": PLAIN.to_dict("list"),
    "arrays": {name: values.to_numpy() for name, values in PLAIN.items()},
    "records": ROWS,
    "arrow": pa.Table.from_pylist(ROWS),
}


@pytest.mark.parametrize("name", FRAMES)
def test_tables_in_memory(name):
    assert_reads_as_rows(FRAMES[name])


@pytest.mark.parametrize("offsets", [[330] * 6, [-210] * 6, [540, -240] * 3])
def test_datetimes_keep_their_own_offsets(offsets):
    times = [
        datetime.fromisoformat(row["time"]).astimezone(timezone(timedelta(minutes=offset)))
        for row, offset in zip(ROWS, offsets, strict=True)
    ]
    frame = PLAIN.assign(time=times)
    sources = [frame, frame.to_dict("records"), PLAIN.to_dict("list") | {"time": times}]
    if len(set(offsets)) == 1:
        frame.to_parquet("a.parquet")
        sources += [pa.Table.from_pandas(frame), "a.parquet"]
    for source in sources:
        assert_reads_as_rows(source)
        assert read_checkins(source)["utc_offset"].to_list() == offsets


def test_workbook_with_a_title_notes_dates_and_numbers():
    rows = [
        [int(user), int(poi), datetime.fromisoformat(time[:-1]), lat, lon]
        for user, poi, time, lat, lon in PLAIN.values
    ]
    name = workbook(
        notes=[["About"]], visits=[[], ["Visits in May"], [], list(PLAIN), *rows[:2], [], *rows[2:]]
    )
    assert_reads_as_rows(name, timezone="UTC")
    numbered = {role: str(number) for number, role in enumerate(PLAIN, 1)}
    assert_reads_as_rows(workbook(visits=rows), timezone="UTC", columns=numbered)
    split = [["user", "poi", "date", "time"], [1, 2, rows[1][2].date(), rows[1][2].time()]]
    assert read_checkins(workbook(visits=split))["time"].to_list() == [datetime(2024, 5, 13, 7, 1)]


def test_workbook_faults_are_named():
    header, row = ["user", "poi", "time"], [1, 2, "2024-05-13 06:00"]
    with pytest.raises(InputError, match="line 5"):
        read_checkins(workbook(a=[[], ["Title"], header, row, [1, 2, "soon"], row]))
    with pytest.raises(InputError, match="several sheets: 'may', 'june'"):
        read_checkins(workbook(may=[header, row], june=[header, row]))
    with pytest.raises(InputError, match="rounded"):
        read_checkins(workbook(a=[header, [12345678901234567, *row[1:]]]))
    assert (
        read_checkins(workbook(a=[header, ["12345678901234567", *row[1:]]]))["user"][0] == "12345678901234567"
    )


def test_trackintel_stay_points():
    stays = GEO.rename(columns={"user": "user_id", "time": "started_at", "poi": "location_id"})
    stays = stays.assign(finished_at=stays["started_at"]).rename_geometry("geom")
    noisy = pd.concat([stays, stays[:1].assign(location_id=None)])
    for source in (noisy, save("a.csv", noisy.to_csv(index_label="id"))):
        with pytest.warns(InputWarning, match="left out 1 of 7 stops"):
            assert_reads_as_rows(source)
    with pytest.raises(InputError, match="generate_locations"):
        read_checkins(stays.drop(columns="location_id"))


def test_places_beside_libcity_recbole_and_yelp():
    places = PLAIN.drop_duplicates("poi").to_dict("records")

    def lines(header, pattern, rows):
        return "\n".join([header, *(pattern.format(**row) for row in rows)])

    save("t.geo", lines("geo_id,type,coordinates", '{poi},Point,"[{lon}, {lat}]"', places))
    header = "dyna_id,type,time,entity_id,location"
    assert_reads_as_rows(save("t.dyna", lines(header, "0,trajectory,{time},{user},{poi}", ROWS)))
    assert_reads_as_rows(".")
    save("t.item", lines("item_id:token\tlatitude:float\tlongitude:float", "{poi}\t{lat}\t{lon}", places))
    header = "user_id:token\titem_id:token\ttimestamp:float"
    assert_reads_as_rows(save("t.train.inter", lines(header, "{user}\t{poi}\t{time}", ROWS)))
    business = (
        '{{"business_id":"{poi}","name":"N","latitude":{lat},"longitude":{lon},"categories":"Bar, Pub"}}'
    )
    review = '{{"user_id":"{user}","business_id":"{poi}","text":"Good","date":"{time}"}}'
    assert_reads_as_rows(
        save("r.json", lines("", review, ROWS)), pois=save("b.json", lines("", business, places))
    )
    assert set(read_checkins("r.json", pois="b.json")["category"]) == {"Bar"}


def assert_is_one_visit(document):
    table = read_checkins(save("a.json", json.dumps(document)))
    assert table.select(*ROWS[0], "utc_offset").rows() == [("me", "p", START, -47.25, 8.5, 120)]
    return table


@pytest.mark.parametrize("time", [1715580000, "2024-05-13 06:00:00.000000"])
def test_swarm(time):
    venue = {"id": "p", "name": "N", "location": {"lat": -47.25, "lng": 8.5}, "categories": [{"name": "Bar"}]}
    shout = {"createdAt": time, "timeZoneOffset": 120}
    with pytest.warns(InputWarning, match="left out 1 of 2"):
        table = assert_is_one_visit({"count": 2, "items": [shout, shout | {"venue": venue}]})
    assert table["category"][0] == "Bar"


def test_google_timeline():
    def segments(place, key):
        start = {"startTime": "2024-05-13T08:00:00.000+02:00"}
        visits = [
            {"hierarchyLevel": level, "topCandidate": {key: poi, "placeLocation": place}}
            for level, poi in ((1, "mall"), (0, "p"))
        ]
        return [start | {"activity": {"distanceMeters": 5}}, *(start | {"visit": visit} for visit in visits)]

    android = segments({"latLng": "-47.25°, 8.5°"}, "placeId")
    assert_is_one_visit({"rawSignals": [{"position": {}}], "semanticSegments": android})
    assert_is_one_visit(segments("geo:-47.25,8.5", "placeID"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda: save("a.json", LINES + '\n{"user": 1,'), "line 7"),
        (lambda: save("a.json", "[" * 200_000), "nested too deeply"),
        (lambda: save("a.json", "[" + "[]," * 2_100_000 + "[]]"), "tiny values"),
        (lambda: save("a.json", json.dumps([{f"k{row}": 1} for row in range(2000)])), "different fields"),
        (lambda: [{}] * 6000 + [{"a": dict.fromkeys(range(990))}], "no fields in common"),
        (
            lambda: with_rows('<row r="1048576">' + "<c/>" * 900 + "<c><v>1</v></c></row>"),
            "far from the table",
        ),
        (lambda: with_rows("<row/>" * 1_100_000), "more rows than the limit"),
        (lambda: save("a.json", "[1, 2]"), "named fields"),
        (lambda: save("a.json", "[]"), "empty"),
        (lambda: save("a.json", b'[{"user": "\xe9"}]'), "--encoding"),
        (lambda: save("a.xlsx", "user,poi,time"), "not an xlsx"),
        (lambda: zipped({"a": "b"}, "a.xlsx"), "Cannot read a.xlsx"),
        (lambda: workbook(a={0: list(PLAIN), 1_000_000: [None] * 500 + ["x"]}), "far from the table"),
        (lambda: workbook(a=[["x" * 30_000] * 50] * 50), "too large"),
        (lambda: save("a.zip", "PK"), "Cannot read a.zip"),
        (lambda: zipped({"a.csv": "", "b.csv": ""}), "one table.*a.csv.*b.csv"),
        (lambda: zipped({"a.json": bytes(65 << 20)}), "too large"),
        (lambda: {"user": [1, 2], "poi": [1], "time": [1, 2]}, "different lengths"),
        (lambda: pl.LazyFrame(ROWS).select("absent"), "absent"),
    ],
)
def test_what_cannot_be_read_gets_its_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        read_checkins(source())


def test_a_panic_is_reported(monkeypatch):
    def panic(*_):
        raise pl.exceptions.PanicException("out of bounds")

    PLAIN.to_parquet("a.parquet")
    monkeypatch.setattr(pl, "read_parquet", panic)
    with pytest.raises(InputError, match=r"a\.parquet.*out of bounds"):
        read_checkins("a.parquet")
