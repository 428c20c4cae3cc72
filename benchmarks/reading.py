"""Rows a second that `read_checkins` reads in each format, at a million rows. These have no target."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
import shapely
import xlsxwriter
from inputs import scratch
from measure import Targets, once

from lotnext_pyg import read_checkins
from lotnext_pyg.io.simulator import PRESETS, simulate

ROWS = 1_000_000
_DAYS_TO_1970 = 25_569  # as a spreadsheet counts them


def write_workbook(table: pl.DataFrame, path: Path) -> None:
    """A library writes the header and the date style. The rows are spliced in, which is far quicker."""
    with xlsxwriter.Workbook(frame := path.with_name("header.xlsx")) as book:
        style = book.add_format({"num_format": "yyyy-mm-dd hh:mm"})
        book.add_worksheet().write_row(0, 0, table.columns, style)
    numbers = table.with_columns(time=pl.col("time").dt.epoch("s") / 86_400 + _DAYS_TO_1970)
    row = pl.int_range(2, pl.len() + 2)
    cells = [
        pl.format('<c r="{}{}" s="{}"><v>{}</v></c>', pl.lit(letter), row, pl.lit(int(name == "time")), name)
        for letter, name in zip("ABCDE", table.columns, strict=True)
    ]
    rows = numbers.select(pl.format('<row r="{}">{}</row>', row, pl.concat_str(cells)).str.join()).item()
    with (
        zipfile.ZipFile(frame) as parts,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out,
    ):
        for name in parts.namelist():
            out.writestr(name, parts.read(name).replace(b"</sheetData>", f"{rows}</sheetData>".encode()))


def cases(table: pl.DataFrame, folder: Path) -> Iterator[tuple[str, Path, Path | None]]:
    """Each format's name, its file, and any table of POIs."""
    text = table.with_columns(pl.col("time").dt.to_string("%Y-%m-%dT%H:%M:%SZ"))
    places = text.unique("poi")
    keys = ("user", "poi", "time")
    text.write_csv(csv := folder / "plain.csv")
    yield "CSV, for comparison", csv, None
    with zipfile.ZipFile(path := folder / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(csv, csv.name)
    yield "zip of that CSV", path, None
    text.write_json(document := folder / "a.json")
    yield "JSON", document, None
    text.write_ndjson(lines := folder / "a.jsonl")
    yield "JSON Lines", lines, None
    write_workbook(table, path := folder / "a.xlsx")
    yield "xlsx", path, None

    geom = pl.format("POINT ({} {})", "lon", "lat")
    text.select(
        user_id="user", started_at="time", finished_at="time", geom=geom, location_id="poi"
    ).write_csv(csv)
    yield "trackintel (WKT)", csv, None
    wkb = pl.Series(shapely.to_wkb(shapely.points(table["lon"], table["lat"])).tolist())
    table.select(*keys, geometry=wkb).write_parquet(path := folder / "a.parquet")
    yield "Parquet with WKB", path, None
    point = pl.struct(type=pl.lit("Point"), coordinates=pl.concat_list("lon", "lat"))
    text.select(type=pl.lit("Feature"), properties=pl.struct(keys), geometry=point).write_json(document)
    yield "GeoJSON", nested(document, "features"), None

    pair = pl.format("[{},{}]", "lon", "lat")
    places.select(geo_id="poi", type=pl.lit("Point"), coordinates=pair).write_csv(folder / "a.geo")
    visits = text.select("time", entity_id="user", location="poi").with_row_index("dyna_id")
    visits.write_csv(path := folder / "a.dyna")
    yield "LibCity", path, None
    labels = {"name": pl.lit("Joe's"), "categories": pl.lit("Cafe, Food")}
    places.select(business_id="poi", latitude="lat", longitude="lon", **labels).write_ndjson(document)
    text.select(user_id="user", business_id="poi", date="time", text=pl.lit("Good. " * 20)).write_ndjson(
        lines
    )
    yield "Yelp", lines, document
    venue = pl.struct(id="poi", location=pl.struct("lat", lng="lon"))
    table.select(createdAt=pl.col("time").dt.epoch("s"), timeZoneOffset=120, venue=venue).write_json(document)
    yield "Swarm", nested(document, "items"), None
    place = pl.struct(placeId="poi", placeLocation=pl.struct(latLng=pl.format("{}°, {}°", "lat", "lon")))
    text.select(startTime="time", visit=pl.struct(topCandidate=place)).write_json(document)
    yield "Google Timeline", nested(document, "semanticSegments"), None


def nested(path: Path, key: str) -> Path:
    path.write_bytes(b"{%b:%b}" % (json.dumps(key).encode(), path.read_bytes()))
    return path


def run(targets: Targets) -> None:
    table = simulate(replace(PRESETS["city"], users=5_000, pois=50_000, checkins=ROWS))
    table = table.select(pl.col("user", "poi").rank("dense"), "time", "lat", "lon")
    folder = scratch("reading")
    folder.mkdir()
    for name, path, pois in cases(table, folder):
        seconds = once(partial(read_checkins, path, pois=pois))
        targets.figure(f"{name}, thousands of rows a second", len(table) / seconds / 1000)
