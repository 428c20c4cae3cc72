"""Any source of check-ins as one checked table."""

import math
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.forking import require_own_threads
from lotnext_pyg.io import formats, limits
from lotnext_pyg.io.columns import CHECKIN_KEYS, PLACE_KEYS, PLACE_ROLES, ROLES, NoRowsError, plain
from lotnext_pyg.io.ids import JOINER, ROUNDED, checked_ids, spelled_as
from lotnext_pyg.io.options import ReadingOptions
from lotnext_pyg.io.scatter import require_shared_ids
from lotnext_pyg.io.sources import Cells, Source, load
from lotnext_pyg.io.times import parse_offsets, parse_times

_NOTHING = ["", "nan", "null", "none", "na", "n/a", "\\n"]
_EXPECTED = {
    "time": "cannot be read, or lies far from the other times. If all are spelled so, give --time-format",
    "lat": "is not a number",
    "lon": "is not a number",
    "utc_offset": "is not an offset in minutes. To leave this column out, give --columns utc_offset=",
    "user": "is not an id",
    "poi": "is not an id",
    "closed": "is not true or false. To leave this column out, give --columns closed=",
}
_TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
_TRUTHS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)
_SAMPLE_ROWS = 200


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
    """Read check-ins as ``user, poi, time, lat, lon``, and ``utc_offset, category, trip, name`` if given.

    Rows come back oldest first. ``docs/data.md`` has the rules. A model that is fitted on the result
    remembers ``columns``, ``timezone``, ``time_format`` and ``encoding`` for later files.

    Args:
        source: A file, folder or glob (see ``docs/formats.md``), a data frame, or a dict or list of rows.
        columns: Names for columns that have no usual one, as ``{"user": "Member", "time": "Day+Clock"}``.
        pois: A second table with each POI's coordinates, category and name.
        timezone: Where the check-ins were made, as ``"Europe/Paris"``. Times with no zone are taken as in it.
        time_format: A ``strftime`` pattern, or ``"s"`` or ``"ms"`` for Unix times.
        encoding: The text encoding, if not UTF-8.
        skip_bad_rows: Drop rows that cannot be read, and count them in a warning.
    """
    options = ReadingOptions(
        columns=dict(columns or {}), timezone=timezone, time_format=time_format, encoding=encoding
    )
    return read_table(source, options, pois=pois, skip_bad_rows=skip_bad_rows)


def read_table(
    source: Source,
    options: ReadingOptions,
    remembered: ReadingOptions | None = None,
    *,
    pois: Source | None = None,
    skip_bad_rows: bool = False,
) -> pl.DataFrame:
    """As ``read_checkins``. For later check-ins, the ``remembered`` options fill in wherever they fit."""
    require_own_threads()
    chosen = _chosen(
        options.columns, tuple(dict.fromkeys([*ROLES, *PLACE_ROLES])) if pois is not None else ROLES
    )
    usual = remembered or ReadingOptions()
    if _is_already_read(source, usual):
        usual = ReadingOptions(timezone=usual.timezone)
        chosen = {"name": "name"} | chosen if "name" in source and pois is None else chosen  # type: ignore[operator]
    if pois is None and isinstance(source, str | os.PathLike):
        pois = formats.companion_places(Path(source))
    of_places = {role: chosen.pop(role) for role in PLACE_ROLES[1:] if role in chosen and pois is not None}

    with _as_input_errors(source):
        cells = load(source, chosen, CHECKIN_KEYS, options.encoding, usual)
        time_format = options.time_format or _if_it_fits(usual.time_format, cells)
        table = _parsed(cells, options.timezone or usual.timezone, time_format, skip_bad_rows)
        if remembered is None:
            require_shared_ids(table, cells.origin, cells.names["user"], cells.names["poi"])
        choices = cells.choices | of_places
        del cells  # so that their text is freed before the sort copies the table
        if pois is not None:
            # The table of POIs may or may not name its ids as the check-ins do.
            shared = {role: name for role, name in (usual.columns | choices).items() if role in PLACE_ROLES}
            if shared.get("poi", "").isdecimal():
                del shared["poi"]
            of_places |= {"poi": chosen["poi"]} if chosen.get("poi", "").isdecimal() else {}
            places = read_places(
                pois, of_places, options.encoding, skip_bad_rows, replace(usual, columns=shared)
            )
            table = _with_places(table, places, _origin(pois))
        table = _oldest_first(table.select(role for role in ROLES if role in table))
    replace(options, columns=choices).attach_to(table)
    return table


def read_places(
    source: Source,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    remembered: ReadingOptions | None = None,
) -> pl.DataFrame:
    """Read a table of POIs, one row each, as ``poi, lat, lon``, and ``category, name, closed`` if given.

    Args:
        source: Anything that ``read_checkins`` takes. It needs no coordinates: they are then null.
        columns: Names for columns that have no usual one, as ``{"poi": "Shop", "closed": "Gone"}``.
        encoding: The text encoding, if not UTF-8.
        skip_bad_rows: Drop rows that cannot be read, and count them in a warning.
        remembered: A run's options, whose columns and encoding apply where they fit.
    """
    require_own_threads()
    with _as_input_errors(source):
        try:
            cells = load(
                source,
                _chosen(columns or {}, PLACE_ROLES),
                PLACE_KEYS,
                encoding,
                remembered or ReadingOptions(),
            )
        except NoRowsError as error:  # an update takes no check-ins for no change, but must report this
            raise InputError(str(error)) from None
        given = cells.frame
        places = pl.DataFrame([checked_ids(given["poi"]), *_places(given)])
        faults = {"poi": places["poi"].is_null()}
        if "closed" in given:
            words = given["closed"].cast(pl.String).str.to_lowercase()
            truth = words.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
            faults["closed"] = truth.is_null() & _stated(words)
            closed = ~truth if plain(cells.names["closed"]) == "isopen" else truth
            places = places.with_columns(closed=closed)
        places = _checked(cells, places, faults, skip_bad_rows)
    # An empty cell does not disagree with one that is filled. Nor do two names of one POI.
    facts = pl.col(role for role in ("lat", "lon", "closed") if role in places)
    places = places.with_columns(facts.fill_null(facts.max().over("poi")))
    places = places.unique(
        [role for role in places.columns if role != "name"], keep="first", maintain_order=True
    )
    if len(repeated := places["poi"].filter(places["poi"].is_duplicated())):
        raise InputError(f"{cells.origin} has rows that disagree about the POI {repeated[0]!r}")
    return places


def _chosen(columns: Mapping[str, str], roles: tuple[str, ...]) -> dict[str, str]:
    if unknown := [role for role in columns if role not in roles]:
        raise InputError(f"Unknown column role {unknown[0]!r}: choose from {', '.join(roles)}")
    return {role: "" if name is None else str(name) for role, name in columns.items()}


def _origin(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The table"


@contextmanager
def _as_input_errors(source: Source) -> Iterator[None]:
    """Report a column that polars cannot convert, such as one of lists, as a fault in the input."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"{_origin(source)} has a column that cannot be read: {reason}") from error


def _is_already_read(source: Source, remembered: ReadingOptions) -> bool:
    """Whether this is a table from ``read_checkins``, or some rows of one. Its columns are then settled."""
    if ReadingOptions.of(source) is not None:
        return True
    if not isinstance(source, pl.DataFrame) or source.columns[:5] != list(ROLES[:5]):
        return False
    joined = [role for role in ("user", "poi") if "+" in remembered.columns.get(role, "")]
    return (
        source["time"].dtype == pl.Datetime
        and set(source.columns) <= set(ROLES)
        and all(source[role].cast(pl.String).str.contains(JOINER, literal=True).all() for role in joined)
    )


def _if_it_fits(time_format: str | None, cells: Cells) -> str | None:
    """A remembered time format, unless it reads none of the first times."""
    if time_format is None:
        return None
    sample = cells.frame["time"].drop_nulls().head(_SAMPLE_ROWS)
    try:
        times = parse_times(sample, "time", None, "UTC", time_format, cells.origin)
    except InputError:
        return None
    return time_format if times["time"].count() else None


def _parsed(cells: Cells, timezone: str | None, time_format: str | None, skip_bad_rows: bool) -> pl.DataFrame:
    """The cells of check-ins as a checked table, in the source's order."""
    given = cells.frame
    has_offsets = "utc_offset" in given and _stated(given["utc_offset"].unique()).any()
    offsets = parse_offsets(given["utc_offset"]) if has_offsets else None
    times = parse_times(given["time"], cells.time_name, offsets, timezone, time_format, cells.origin)
    table = pl.DataFrame(
        [
            checked_ids(given["user"]),
            checked_ids(given["poi"]),
            times["time"],
            *_places(given),
            *times.drop("time"),
            *_texts(given, "trip"),
        ]
    )
    faults = {role: table[role].is_null() for role in CHECKIN_KEYS}
    if offsets is not None:
        faults["utc_offset"] = offsets.is_null() & _stated(given["utc_offset"])
    return _checked(cells, table, faults, skip_bad_rows)


def _texts(given: pl.DataFrame, *roles: str) -> list[pl.Series]:
    """These optional columns as text, but not those that are wholly empty."""
    columns = [given[role].cast(pl.String) for role in roles if role in given]
    return [column for column in columns if _stated(column.head(1)).any() or _stated(column.unique()).any()]


def _stated(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric():
        return values.cast(pl.Float64).fill_nan(None).is_not_null()
    return values.is_not_null() & ~values.cast(pl.String).str.to_lowercase().is_in(_NOTHING)


def _places(given: pl.DataFrame) -> list[pl.Series]:
    """``lat`` and ``lon``, null where they cannot be read, and ``category`` and ``name`` if given."""
    columns = []
    for role in ("lat", "lon"):
        values = given[role] if role in given else pl.repeat(None, len(given), eager=True).alias(role)
        degrees = values.cast(pl.String) if not values.dtype.is_numeric() else values
        if (numbers := degrees.cast(pl.Float64, strict=False)).count() < degrees.count():
            numbers = degrees.str.replace_many({",": ".", "\u2212": "-"}).cast(pl.Float64, strict=False)
        columns.append(numbers.fill_nan(None))
    return columns + _texts(given, "category", "name")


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
        row = given.row(index, named=True)
        role = next(role for role in faults if faults[role][index])
        value = repr(row[role])[:100]
        if role == "surplus":
            fault = f"it has more cells than the table has columns; the first extra one is {value}"
        elif role in ("user", "poi") and re.match(ROUNDED, str(row[role])):
            fault = (
                f"the {role} {value} is an id that a spreadsheet rounded. Export that column again as text"
            )
        else:
            fault = f"the {role} is missing" if row[role] is None else f"the {role} {value} {_EXPECTED[role]}"
        first = f"{cells.row_name(index)}: {fault}"
        if count == len(table):
            raise InputError(f"{first}. No row can be read")
        if not skip_bad_rows:
            raise InputError(f"{first}. Bad rows: {count:,} of {len(table):,}; --skip-bad-rows drops them")
        warnings.warn(f"Dropped {count:,} bad rows of {len(table):,}. The first: {first}", InputWarning, 5)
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
        warnings.warn(f"{found}: they are kept, with the place unknown. The first: {first}", InputWarning, 6)
    return table.with_columns(pl.when(located & ~impossible).then(pl.col("lat", "lon")))


def _with_places(table: pl.DataFrame, places: pl.DataFrame, origin: str) -> pl.DataFrame:
    """Fill in, from a table of POIs, the coordinates, categories and names that the check-ins lack."""
    places = places.with_columns(pl.col("poi").cast(pl.String))
    ids = spelled_as(table["poi"].cast(pl.String), places["poi"]).to_frame("poi")
    if absent := ids.unique().join(places, "poi", "anti").height:
        warnings.warn(f"{origin} lacks {absent:,} of the POIs that were visited", InputWarning, 4)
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
