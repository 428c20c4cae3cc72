"""The fields of other programs' exports, named by role. Each export is known by its field names."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.io.columns import candidates
from lotnext_pyg.io.delimited import LINE, SURPLUS
from lotnext_pyg.io.formats.fields import is_chosen, wants_points

OWNER = "me"  # the user of a person's own export


@dataclass(frozen=True)
class Export:
    """How one app's or service's export maps to check-ins."""

    marks: set[str]  # the fields that it is known by
    roles: dict[str, pl.Expr]  # a field that the file lacks is null here
    visits: pl.Expr = field(default_factory=lambda: pl.lit(True))  # which rows are visits


def _text(*names: str) -> pl.Expr:
    return pl.coalesce(pl.col(name).cast(pl.String) for name in names)


_VISIT = "visit.topCandidate."
_START = _text("startTime")
_LEVEL = _text("visit.hierarchyLevel").cast(pl.Int32, strict=False).fill_null(0)
_KIND = _text(f"{_VISIT}semanticType").str.to_lowercase()
_PLACE_ID = _text(f"{_VISIT}placeId", f"{_VISIT}placeID")
# Android writes "47.36°, 8.52°", and iOS "geo:47.36,8.52".
_POSITION = _text(f"{_VISIT}placeLocation.latLng", f"{_VISIT}placeLocation")
_DEGREES = _POSITION.str.extract_groups(r"^(?:geo:)?([^°,]*)°?(?:, *([^°,;]*))?").struct
_TIMELINE = {
    "user": pl.lit(OWNER),
    "poi": _PLACE_ID,
    "time": _START,
    "lat": _DEGREES[0],
    "lon": _DEGREES[1],
    "utc_offset": pl.coalesce(
        _text("startTimeTimezoneUtcOffsetMinutes"), _START.str.extract(r"([+-]\d\d:\d\d)$")
    ),
    "category": pl.when(_KIND != "unknown").then(_KIND),
}
# Other rows are journeys. A shop in a mall is listed twice, at two levels.
_IS_VISIT = pl.coalesce(_PLACE_ID, _POSITION).is_not_null()
_TIMELINE_VISITS = _IS_VISIT & _LEVEL.eq(_LEVEL.min().over(_START, _IS_VISIT))
_SWARM = {
    "user": _text("user.id", "user_id", "user").fill_null(OWNER),
    "poi": _text("venue.id"),
    # Newer exports spell the time, in UTC but with no zone.
    "time": _text("createdAt")
    .str.replace(r"(:\d\d(\.\d+)?)$", "${1}Z")
    .str.replace(r"([+-]\d\d:\d\d)Z$", "${1}"),
    "lat": _text("venue.location.lat", "lat"),
    "lon": _text("venue.location.lng", "lng"),
    "utc_offset": _text("timeZoneOffset"),
    "category": _text("venue.categories.name"),
    "name": _text("venue.name"),
}
_YELP_BUSINESSES = {
    "poi": pl.col("business_id"),
    "lat": pl.col("latitude"),
    "lon": pl.col("longitude"),
    "category": _text("categories").str.extract("^([^,]+)"),
    "name": pl.col("name"),
}
_EXPORTS = (
    Export({"startTime", f"{_VISIT}placeId"}, _TIMELINE, _TIMELINE_VISITS),
    Export({"startTime", f"{_VISIT}placeID"}, _TIMELINE, _TIMELINE_VISITS),
    Export({"createdAt", "timeZoneOffset", "venue.id"}, _SWARM),
    Export({"business_id", "name", "latitude", "longitude", "categories"}, _YELP_BUSINESSES),
)
_STAY_POINTS = {"user_id", "started_at", "finished_at"}  # trackintel


def _fields(export: Export) -> set[str]:
    return {name for values in (*export.roles.values(), export.visits) for name in values.meta.root_names()}


FIELDS = _STAY_POINTS.union(*map(_fields, _EXPORTS))


def by_role(frame: pl.DataFrame, chosen: Mapping[str, str], origin: str) -> pl.DataFrame:
    """A known export with plain column names and only its visits. Any other table keeps its rows."""
    names = set(frame.columns)
    if names >= _STAY_POINTS and "poi" not in chosen:
        return _stay_points(frame, origin)
    for export in _EXPORTS:
        # A table of visits may have the businesses' columns joined on.
        if names >= export.marks and (
            "user" in export.roles or not candidates("user", frame.columns, chosen)
        ):
            return _mapped(frame, export, chosen, origin)
    return _with_nested_degrees(frame, chosen)


def _mapped(frame: pl.DataFrame, export: Export, chosen: Mapping[str, str], origin: str) -> pl.DataFrame:
    kept = [
        name
        for name in frame.columns
        if name not in export.roles and (name in (LINE, SURPLUS) or is_chosen(name, chosen))
    ]
    absent = {name: pl.lit(None, pl.String) for name in _fields(export) - set(frame.columns)}
    frame = frame.with_columns(**absent).filter(export.visits).select(*kept, **export.roles)
    if "user" in export.roles and "poi" not in chosen:
        return _at_places(frame, "poi", origin)
    return frame


def _stay_points(frame: pl.DataFrame, origin: str) -> pl.DataFrame:
    if "location_id" in frame:
        return _at_places(frame, "location_id", origin)
    if not candidates("poi", frame.columns, {}):
        raise InputError(
            f"{origin} has stay points with no location_id. Group them into places with trackintel's "
            "generate_locations, or name the column with --columns poi=NAME"
        )
    return frame


def _at_places(frame: pl.DataFrame, poi: str, origin: str) -> pl.DataFrame:
    """These exports also list stops at no known place, which are no fault of the file."""
    placed = frame.filter(pl.col(poi).cast(pl.String).str.to_lowercase().is_in(["", "nan", "<na>"]).not_())
    if placed.is_empty() and not frame.is_empty():
        raise InputError(f"{origin} has {len(frame):,} stops, but none is at a known place")
    if count := len(frame) - len(placed):
        message = f"{origin}: left out {count:,} of {len(frame):,} stops, which are at no known place"
        warnings.warn(message, InputWarning, 1)
    return placed


def _with_nested_degrees(frame: pl.DataFrame, chosen: Mapping[str, str]) -> pl.DataFrame:
    """Take fields like ``place.position.lat`` as the coordinates, if they are the only pair."""
    found = {
        role: [
            name for name in frame.columns if "." in name and candidates(role, [name.rpartition(".")[2]], {})
        ]
        for role in ("lat", "lon")
    }
    if all(len(names) == 1 for names in found.values()) and wants_points(frame.columns, chosen):
        return frame.rename({names[0]: role for role, names in found.items()})
    return frame
