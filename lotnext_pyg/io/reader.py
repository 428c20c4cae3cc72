"""Any source of check-ins as one checked table."""

import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.forking import require_own_threads
from lotnext_pyg.io import limits
from lotnext_pyg.io.columns import CHECKIN_KEYS, PLACE_KEYS, ROLES
from lotnext_pyg.io.ids import checked_ids
from lotnext_pyg.io.sources import Cells, Source, load
from lotnext_pyg.io.times import parse_offsets, parse_times

_NOTHING = ["", "nan", "null", "none", "na", "n/a", "\\n"]
_EXPECTED = {
    "time": "is not a time that can be read. If all are spelled so, give --time-format",
    "lat": "is not a number",
    "lon": "is not a number",
    "utc_offset": "is not an offset in minutes. To leave this column out, give --columns utc_offset=",
    "user": "is not an id",
    "poi": "is not an id",
}


def read_checkins(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    pois: Source | None = None,
    timezone: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> pl.DataFrame:
    """Read check-ins as ``user, poi, time, lat, lon``, and ``utc_offset, category, trip`` if given.

    Rows come back oldest first. ``docs/data.md`` lists the formats.

    Args:
        source: A CSV, TSV or Parquet file, a folder or glob of them, or a polars or pandas frame.
        columns: Names for columns that have no usual one, as ``{"user": "Member", "time": "Day+Clock"}``.
        pois: A second table with each POI's coordinates and category.
        timezone: Where the check-ins were made, as ``"Europe/Paris"``. Times with no zone are taken as in it.
        time_format: A ``strftime`` pattern, or ``"s"`` or ``"ms"`` for Unix times.
        encoding: The text encoding, if not UTF-8.
        skip_bad_rows: Drop rows that cannot be read, and count them in a warning.
    """
    require_own_threads()
    chosen = dict(columns or {})
    if unknown := sorted(chosen.keys() - set(ROLES)):
        raise InputError(f"Unknown column role {unknown[0]!r}: choose from {', '.join(ROLES)}")
    if pois is None and isinstance(source, str | os.PathLike) and Path(source).suffix == ".inter":
        pois = item if (item := Path(source).with_suffix(".item")).is_file() else None  # RecBole
    of_places: dict[str, str] = {
        role: chosen.pop(role) for role in ("lat", "lon", "category") if role in chosen and pois is not None
    }

    # The cells get no name here, so that their text is freed before the sort copies the table.
    table = _parsed(load(source, chosen, CHECKIN_KEYS, encoding), timezone, time_format, skip_bad_rows)
    if pois is not None:
        of_places |= {"poi": chosen["poi"]} if "poi" in chosen else {}
        table = _with_places(table, load(pois, of_places, PLACE_KEYS, encoding), skip_bad_rows)
    order = [role for role in ROLES if role in table]
    return _oldest_first(table.select(order))


def _parsed(cells: Cells, timezone: str | None, time_format: str | None, skip_bad_rows: bool) -> pl.DataFrame:
    """The cells of check-ins as a checked table, in the source's order."""
    given = cells.frame
    offsets = parse_offsets(given["utc_offset"]) if "utc_offset" in given else None
    times = parse_times(given["time"], cells.time_name, offsets, timezone, time_format, cells.origin)
    table = pl.DataFrame(
        [
            checked_ids(given["user"]),
            checked_ids(given["poi"]),
            times["time"],
            *_places(given),
            *times.drop("time"),
            *([given["trip"].cast(pl.String)] if "trip" in given else []),
        ]
    )
    faults = {role: table[role].is_null() for role in CHECKIN_KEYS}
    if offsets is not None:
        faults["utc_offset"] = offsets.is_null() & _stated(given["utc_offset"])
    return _checked(cells, table, faults, skip_bad_rows)


def _stated(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric():
        return values.cast(pl.Float64).fill_nan(None).is_not_null()
    return values.is_not_null() & ~values.cast(pl.String).str.to_lowercase().is_in(_NOTHING)


def _places(given: pl.DataFrame) -> list[pl.Series]:
    """``lat`` and ``lon``, null where they cannot be read, and ``category`` if given."""
    columns = []
    for role in ("lat", "lon"):
        values = given[role] if role in given else pl.repeat(None, len(given), eager=True).alias(role)
        degrees = values.cast(pl.String) if not values.dtype.is_numeric() else values
        if (numbers := degrees.cast(pl.Float64, strict=False)).count() < degrees.count():
            numbers = degrees.str.replace_many({",": ".", "\u2212": "-"}).cast(pl.Float64, strict=False)
        columns.append(numbers.fill_nan(None))
    return columns + ([given["category"].cast(pl.String)] if "category" in given else [])


def _checked(
    cells: Cells, table: pl.DataFrame, faults: dict[str, pl.Series], skip_bad_rows: bool
) -> pl.DataFrame:
    given = cells.frame
    if "surplus" in given:
        faults = {"surplus": given["surplus"].is_not_null()} | faults
    for role, other in (("lat", "lon"), ("lon", "lat")):
        if table[role].has_nulls() and role in given:
            faults[role] = table[role].is_null() & (_stated(given[role]) | table[other].is_not_null())
    bad = pl.DataFrame(faults).select(pl.any_horizontal(pl.all())).to_series()
    table = _without_false_places(cells, table)
    if count := int(bad.sum()):
        index = bad.arg_true()[0]
        row, role = given.row(index, named=True), next(role for role in faults if faults[role][index])
        value = repr(row[role])[:100]
        if role == "surplus":
            fault = f"it has more cells than the table has columns; the first extra one is {value}"
        else:
            fault = f"the {role} is missing" if row[role] is None else f"the {role} {value} {_EXPECTED[role]}"
        first = f"{cells.row_name(index)}: {fault}"
        if count == len(table):
            raise InputError(f"{first}. No row can be read")
        if not skip_bad_rows:
            raise InputError(f"{first}. Bad rows: {count:,} of {len(table):,}; --skip-bad-rows drops them")
        warnings.warn(f"Dropped {count:,} bad rows of {len(table):,}. The first: {first}", InputWarning, 4)
        table = table.filter(~bad)
    return table


def _without_false_places(cells: Cells, table: pl.DataFrame) -> pl.DataFrame:
    """Make the place unknown where it is 0,0, or in the few rows where it is not on Earth."""
    located = (table["lat"] != 0) | (table["lon"] != 0)
    impossible = (table["lat"].abs() > 90) | (table["lon"].abs() > 180)
    if count := int(impossible.sum()):
        total = int(located.sum())
        index = impossible.arg_true()[0]
        found = f"Impossible coordinates in {count:,} of the {total:,} rows that have any"
        first = f"{cells.row_name(index)}: lat {table['lat'][index]}, lon {table['lon'][index]}"
        # The square root allows for a few slips in a small file, where 1% is less than a row.
        if count > max(total / 100, math.sqrt(total)) or 2 * count >= total:
            raise InputError(
                f"{found}. The first: {first}. Are latitude and longitude swapped? They must be degrees, "
                "within 90 and 180 of zero. Name their columns with --columns lat=NAME,lon=NAME, "
                "or leave them out with --columns lat=,lon="
            )
        warnings.warn(f"{found}: they are kept, with the place unknown. The first: {first}", InputWarning, 5)
    return table.with_columns(pl.when(located & ~impossible).then(pl.col("lat", "lon")))


def _with_places(table: pl.DataFrame, cells: Cells, skip_bad_rows: bool) -> pl.DataFrame:
    """Fill in, from a table of POIs, the coordinates and categories that the check-ins lack."""
    places = pl.DataFrame([checked_ids(cells.frame["poi"]).cast(pl.String), *_places(cells.frame)])
    places = _checked(cells, places, {"poi": places["poi"].is_null()}, skip_bad_rows)
    # A row whose place is unknown does not disagree with one that knows it.
    position = pl.col("lat", "lon")
    places = places.with_columns(position.fill_null(position.max().over("poi"))).unique(maintain_order=True)
    if len(repeated := places["poi"].filter(places["poi"].is_duplicated())):
        raise InputError(f"{cells.origin} has rows that disagree about the POI {repeated[0]!r}")
    ids = table.select(pl.col("poi").cast(pl.String))
    if absent := ids.unique().join(places, "poi", "anti").height:
        warnings.warn(f"{cells.origin} lacks {absent:,} of the POIs that were visited", InputWarning, 3)
    found = ids.join(places, "poi", "left", maintain_order="left").drop("poi")
    return table.with_columns(
        pl.coalesce(table[column.name], column) if column.name in table else column for column in found
    )


def _oldest_first(table: pl.DataFrame) -> pl.DataFrame:
    """Sort by time. Equal times keep the file's order, reversed where it runs newest first."""
    gaps = pl.col("time").to_physical().diff()
    users = (
        table.lazy().group_by("user").agg(pl.len(), falls=(gaps < 0).sum(), rises=(gaps > 0).sum()).collect()
    )
    if len(longest := users.filter(pl.col("len") > limits.MAX_HISTORY)):
        user, count = longest.select("user", "len").row(0)
        raise InputError(f"The user {user!r} has {count:,} check-ins; the limit is {limits.MAX_HISTORY:,}")
    newest_first = users["falls"].sum() > 9 * users["rises"].sum()
    rows = table.select("time").with_row_index("row")
    order = (rows.reverse() if newest_first else rows).sort("time", maintain_order=True)["row"]
    return table[order]
