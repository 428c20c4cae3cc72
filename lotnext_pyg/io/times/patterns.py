"""Times in a ``strftime`` pattern that the caller gives."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.times.offsets import ZONE, spelled_offsets

_FIELD = r"%[-_:#.\d]*[a-zA-Z%]"
_ZONE_FIELD = r"%[:#]*z|%Z"


def patterned_clocks(
    text: pl.Series, time_format: str, zone: str | None, origin: str
) -> tuple[pl.Series, pl.Series]:
    """What the clock showed, and the offset in minutes where the value or the pattern states one."""
    pattern = time_format.replace("%+", "%Y-%m-%dT%H:%M:%S%.f%:z")
    if not re.search(_ZONE_FIELD, pattern):
        literal = re.search(rf"(?<![A-Za-z]){ZONE}(?![A-Za-z])", re.sub(_FIELD, " ", pattern))
        label = "UTC" if "%s" in pattern else literal and literal[0]
        offset = spelled_offsets(pl.Series([label], dtype=pl.String))[0]
        return _clocks(text, pattern), pl.repeat(offset, len(text), dtype=pl.Int32, eager=True)

    # The zone is cut out and read apart, as polars keeps no offset and passes over a zone's name.
    before, *_, after = re.split(_ZONE_FIELD, pattern)
    label = rf"({ZONE}|[A-Z]{{2,5}})(?: ?\(?[A-Z]{{2,5}}\)?| ?({ZONE}))??"
    parts = text.str.extract_groups(f"^({_any_text_of(before)}){label}({_any_text_of(after)})$").struct
    clock = _clocks(parts[0] + "|" + parts[3], f"{before}|{after}")
    stated = spelled_offsets(parts[2].fill_null(parts[1]))
    names = parts[1].set(stated.is_not_null() | clock.is_null(), None)
    if zone is None or names.count() == 0:
        return clock, stated
    known = _abbreviations(zone, clock.dt.year().drop_nulls().unique().to_list())
    if unknown := sorted(set(names.drop_nulls().unique()) - known.keys()):
        raise InputError(
            f"{origin} has times in {unknown[0]!r}, which is not a time of {zone}. "
            "Give the --timezone that it stands for, or write offsets such as -05:00"
        )
    return clock, stated.fill_null(names.replace_strict(known, default=None, return_dtype=pl.Int32))


def _any_text_of(pattern: str) -> str:
    """A regular expression for what a pattern may write."""
    return ".*?".join(map(pl.escape_regex, re.split(_FIELD, pattern)))


def _clocks(text: pl.Series, pattern: str) -> pl.Series:
    if "%H" in pattern and "%M" not in pattern:  # polars reads no hour without its minute
        text = text + " 00"
        pattern = pattern + " %M"
    try:
        clock = text.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot use the time format {pattern!r}: {error}") from None
    return clock.dt.replace_time_zone(None)


def _abbreviations(zone: str, years: list[int]) -> dict[str | None, int]:
    days = [
        datetime(year, month, 1, tzinfo=ZoneInfo(zone))
        for year in years
        if 1 < year < 9999
        for month in (1, 7)
    ]
    return {day.tzname(): (day.utcoffset() or timedelta()) // timedelta(minutes=1) for day in days}
