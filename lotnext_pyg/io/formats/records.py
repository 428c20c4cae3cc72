"""Python's dicts and lists, from JSON or from the caller, as flat columns."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from itertools import chain, repeat
from numbers import Number
from operator import is_not
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io import limits
from lotnext_pyg.io.formats.exports import FIELDS
from lotnext_pyg.io.formats.fields import may_be_read
from lotnext_pyg.io.formats.points import POINT_TEXT

_DEPTH = 4  # visit.topCandidate.placeLocation.latLng
_NOTHING: dict[str, Any] = {}


def from_records(records: Sequence[Any], chosen: Mapping[str, str], origin: str) -> pl.DataFrame:
    """A column for each field, with nested ones named like ``venue.id``."""
    if set(map(type, records)) - {dict}:
        for number, record in enumerate(records, 1):
            if not isinstance(record, Mapping):
                raise InputError(
                    f"{origin}, row {number}: expected named fields, not {type(record).__name__}"
                )
        records = [dict(record) for record in records]
    if records and records[0].get("type") == "Feature":  # GeoJSON
        records = [
            {"id": one.get("id"), **(one.get("properties") or {}), "geometry": one.get("geometry")}
            for one in records
        ]
    columns = {}
    filled = sum(map(len, records))
    for name, values in _fields(records, "", _DEPTH, origin):
        columns[name] = column(name, values, chosen)
        check_width(len(columns), origin)
        if "." in name:
            filled += sum(map(is_not, values, repeat(None)))
        if limits.is_too_sparse(len(columns) * len(records), filled):
            raise InputError(f"{origin} is no table: its rows have almost no fields in common")
    return pl.DataFrame(columns)


def check_width(fields: int, origin: str) -> None:
    """Refuse a table with more fields than the limit."""
    if fields > limits.MAX_FIELDS:
        raise InputError(f"{origin} has more different fields than the limit of {limits.MAX_FIELDS:,}")


def _fields(records: Sequence[dict], prefix: str, depth: int, origin: str) -> Iterator[tuple[str, list[Any]]]:
    keys = dict.fromkeys(chain.from_iterable(records))
    check_width(len(keys), origin)
    for key in keys:
        name = f"{prefix}{key}"
        values = [record.get(key) for record in records]
        first = next(filter(None, values), None) if {dict, list} & set(map(type, values)) else None
        if isinstance(first, list) and isinstance(first[0], dict) and f"{name}.name" in FIELDS:
            values = [value[0] if value and isinstance(value, list) else None for value in values]
            first = first[0]  # a venue's main category comes first
        if isinstance(first, dict) and depth > 1 and not _is_geometry(first):
            nested = [value if isinstance(value, dict) else _NOTHING for value in values]
            yield from _fields(nested, f"{name}.", depth - 1, origin)
        else:
            yield name, values


def _is_geometry(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value and "coordinates" in value


def column(name: str, values: list[Any], chosen: Mapping[str, str]) -> pl.Series:
    """Values of one plain type as they are, and any others as text. Null if nothing will read them."""
    first = next((value for value in values if _is_present(value)), None)
    if _is_geometry(first) or hasattr(first, "__geo_interface__"):
        return pl.Series(name, [_geometry_text(value) for value in values], pl.String)
    is_point = isinstance(first, bytes) or (isinstance(first, str) and POINT_TEXT.match(first))
    leaf = name.rpartition(".")[2]
    if not (is_point or name in FIELDS or may_be_read(name, chosen) or may_be_read(leaf, {})):
        return pl.repeat(None, len(values), eager=True).alias(name)
    kinds = set(map(type, values)) - {type(None)}
    if kinds - {str}:
        values = [value if _is_present(value) else None for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pl.Series(name, values, pl.String)
    if all(issubclass(kind, datetime) for kind in kinds):
        zones = {value.tzinfo for value in values if value is not None}
        is_plain = len(zones) == 1 and (zones <= {None, UTC} or isinstance(zones.pop(), ZoneInfo))
    elif kinds == {int}:
        is_plain = all(value is None or abs(value) < 2**63 for value in values)
    else:
        is_plain = len(kinds) == 1 and kinds <= {str, float, bytes, date}
    if is_plain:
        return pl.Series(name, values)
    return pl.Series(name, [_text(value, name) for value in values], pl.String)


def _is_present(value: Any) -> bool:
    if isinstance(value, float):
        return value == value
    return value is not None and type(value).__name__ not in ("NAType", "NaTType")


def _text(value: Any, name: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    if isinstance(value, Number | UUID) or getattr(value, "ndim", None) == 0:
        return str(value)
    if isinstance(value, list | tuple) and may_be_read(name, {}) and "cat" in name.lower():
        return _text(value[0], name) if value else None
    return None  # a list or an object is no id, time or number, so its row is reported


def _geometry_text(value: Any) -> str | None:
    if not _is_present(value):
        return None
    value = getattr(value, "__geo_interface__", value)
    if _is_geometry(value) and value["type"] == "Point":
        # Numbers from JSON are held as text, which GeoJSON's own spelling would quote.
        return f"POINT ({' '.join(map(str, value['coordinates'][:2]))})".replace("()", "EMPTY")
    return json.dumps(value, default=str)[:100]
