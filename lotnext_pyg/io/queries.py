"""A table of questions: who asks, when, and from where."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.io.columns import ROLES, ambiguous, candidates, plain
from lotnext_pyg.io.options import ReadingOptions
from lotnext_pyg.io.tables import read_small_table
from lotnext_pyg.io.times import parse_offsets, parse_times, time_column
from lotnext_pyg.io.times.columns import named_offset
from lotnext_pyg.io.times.patterns import patterned_clocks

_ORIGIN = "queries"
_ISO_OR_UNIX = re.compile(r"\d{4}-\d\d-\d\d|\d{9,10}(\.\d+)?$")
_OWN_NAMES = {
    "user": ("user",),
    "time": ("at",),
    "lat": ("lat",),
    "lon": ("lon",),
    "utc_offset": (),
    "accuracy_m": ("accuracym", "accuracy", "horizontalaccuracy"),
}


def read_queries(source: Any, options: ReadingOptions) -> pl.DataFrame:
    """``user``, and any of ``at, lat, lon, accuracy_m``. Times are read by the rules for check-ins.

    Args:
        source: A file or a table in memory.
        options: How the check-ins were read. The columns and the time format apply where they fit.
    """
    chosen = {role: name for role, name in options.columns.items() if role in _OWN_NAMES}
    # The readers convert only the columns that have a usual name or a chosen one.
    own = {name: name for names in _OWN_NAMES.values() for name in names if name not in ROLES}
    frame = read_small_table(source, _ORIGIN, own | {"time": "at"} | chosen, options.encoding)
    found = {role: _columns_of(role, frame.columns, chosen) for role in _OWN_NAMES}
    if not found["user"]:
        names = ", ".join(map(repr, frame.columns))
        raise InputError(f"queries has no user column. Its columns are {names}")
    read = {name for names in found.values() for name in names}
    _report_unread([name for name in frame.columns if name not in read], bool(found["time"]))

    table = {}
    for role in ("user", "lat", "lon", "accuracy_m"):
        if len(found[role]) > 1:
            raise ambiguous(role, found[role], _ORIGIN)
        if found[role]:
            table[role] = frame[found[role][0]]
    if found["time"]:
        column, name = time_column(frame, found["time"], _ORIGIN)
        offsets = parse_offsets(frame[found["utc_offset"][0]]) if found["utc_offset"] else None
        table["at"] = standard_times(frame.select(column).to_series(), options, name, offsets)
    return pl.DataFrame(table)


def standard_times(
    values: pl.Series, options: ReadingOptions, name: str = "at", offsets: pl.Series | None = None
) -> pl.Series:
    """Asked times that can be read with no more to go on: as they are, or else as ISO 8601 text.

    Args:
        values: The times. An empty one becomes null.
        options: Their zone, and a time format that applies if it fits.
        name: Their column's name, which may say that they are in UTC or local.
        offsets: What ``parse_offsets`` made of a column of offsets beside them.
    """
    if values.dtype == pl.String:
        values = values.str.strip_chars().replace("", None)
    time_format = options.time_format if _follows(values, options.time_format) else None
    if time_format is None and offsets is None and named_offset(name) is None:
        return values
    times = parse_times(values, name, offsets, options.timezone, time_format, _ORIGIN)
    if len(unread := values.filter(times["time"].is_null()).drop_nulls()):
        raise InputError(f"{unread[0]!r} is not a time that can be read. Give one like 2024-05-01 09:30")
    time = pl.col("time")
    if times["time"].dtype.time_zone is None:  # type: ignore[attr-defined]
        return times.select(time.dt.to_string("%FT%T%.f")).to_series()
    minutes = pl.col("utc_offset").fill_null(0) if "utc_offset" in times else pl.lit(0)
    clock = time.dt.convert_time_zone("UTC") + pl.duration(minutes=minutes)
    sign = pl.when(minutes < 0).then(pl.lit("-")).otherwise(pl.lit("+"))
    offset = pl.time(minutes.abs() // 60, minutes.abs() % 60).dt.to_string("%H:%M")
    return times.select(pl.concat_str(clock.dt.to_string("%FT%T%.f"), sign, offset)).to_series()


def _follows(values: pl.Series, time_format: str | None) -> bool:
    """Whether this pattern reads the times. ISO 8601 and Unix seconds mean the same whatever it is."""
    if time_format is None or "%" not in time_format or values.dtype != pl.String:
        return False
    if all(map(_ISO_OR_UNIX.match, values.drop_nulls().to_list())):
        return False
    return patterned_clocks(values, time_format, None, _ORIGIN)[0].count() > 0


def _columns_of(role: str, names: list[str], chosen: Mapping[str, str]) -> list[str]:
    own = [name for name in names if plain(name) in _OWN_NAMES[role]]
    if own or role == "accuracy_m":
        return own
    return candidates(role, names, chosen) or candidates(role, names, {})


def _report_unread(names: list[str], has_time: bool) -> None:
    """A column under an unusual name must not be passed over in silence, least of all one of times."""
    if not names:
        return
    message = (
        f"These columns of queries cannot be used: {', '.join(map(repr, names))}. "
        "A question has a user, and any of at, lat, lon and accuracy_m"
    )
    if not has_time:
        raise InputError(f"{message}. Rename them, or leave them out")
    warnings.warn(message, InputWarning, 6)
