"""What a clock showed, and the offset that is written with it, in any spelling."""

import re

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.times.numbers import NUMBER, PER_SECOND, numbered_clocks
from lotnext_pyg.io.times.offsets import ZONE, spelled_offsets
from lotnext_pyg.io.times.patterns import patterned_clocks

DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
LOOKS_LIKE_TIME = rf"{DATE}|\w{{3}} \w{{3}} \d\d \d\d:|\d{{9,}}(\.\d+)?$"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
_UNIX_PATTERNS: dict[str | None, str] = {"%s": "s", "%s%3f": "ms", "%s%6f": "us", "%s%9f": "ns"}
_CLOCKS = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")


def read_clocks(
    values: pl.Series, time_format: str | None, zone: str | None, origin: str, *, local: bool = False
) -> tuple[pl.Series, pl.Series]:
    """What the clock showed, with no zone; and the offset in minutes where the value states one.

    Unix times are in UTC, unless they are known to count a ``local`` clock.
    """
    unstated, utc = (pl.repeat(offset, len(values), dtype=pl.Int32, eager=True) for offset in (None, 0))
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        return values.dt.convert_time_zone("UTC").dt.replace_time_zone(None).dt.cast_time_unit("us"), utc
    if values.dtype in (pl.Datetime, pl.Date):
        return values.cast(pl.Datetime("us")), unstated
    if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration, pl.Time):
        raise InputError(f"{origin} has times of type {values.dtype}. Give dates with times, or their text")
    text = values.cast(pl.String)
    sample = text.gather_every(1 + len(text) // 200).drop_nulls()

    def mostly(pattern: str) -> bool:
        return 2 * sample.str.contains(pattern).sum() > len(sample)

    unit = _UNIX_PATTERNS.get(time_format, time_format)
    if unit in PER_SECOND or (unit is None and mostly(NUMBER)):
        clock, unix = numbered_clocks(text, sample, unit, origin)
        return clock, utc if unix and not local else unstated
    if time_format is not None:
        return patterned_clocks(text, time_format, zone, origin)

    # The two spellings of the large public files need no regular expression.
    for pattern in ("%Y-%m-%dT%H:%M:%SZ", "%a %b %d %H:%M:%S +0000 %Y"):
        if sample.str.to_datetime(pattern, time_unit="us", strict=False).has_nulls():
            continue
        clock = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        if clock.count() == text.count():
            return clock, utc
    return _spelled(_year_first(text, origin) if mostly(_YEAR_LAST) else text)


def _spelled(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Dates with the year first, or in Foursquare's spelling, in any mix."""
    text = text.str.replace(r"^\w{3} (\w{3}) +(\d+) ([\d:]+) (\S+) (\d{4})$", "$5-$1-$2 $3$4")
    text = text.str.replace(r"^(\d{4})[-/.](\w+)[-/.](\d+)(?:T|,? +)?", "$1-$2-$3 ")
    stated = spelled_offsets(text.str.extract(rf":.*?({ZONE})$"))
    text = text.str.replace(rf"(:.*?)\s*{ZONE}$", "$1").str.replace(r"-(\d+) $", "-$1 00:00")
    text = text.set(~text.str.contains(r"^\d{4}-"), None)  # or 01-02-12 would pass for the year 1
    clock = pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True)
    for pattern in (*(f"%Y-%m-%d{clock}" for clock in _CLOCKS), "%Y-%b-%d %H:%M:%S"):
        if clock.count() < text.count():
            parsed = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
            clock = clock.zip_with(clock.is_not_null(), parsed)
    return clock, stated


def _year_first(text: pl.Series, origin: str) -> pl.Series:
    day_first, month_first = (
        (text.str.extract(_YEAR_LAST, group).cast(pl.Int32) > 12).sum() for group in (1, 2)
    )
    if day_first == month_first:
        example = text.filter(text.str.contains(_YEAR_LAST))[0]
        raise InputError(
            f"{origin} has dates like {example!r}, which could be day first or month first. "
            f"Say which, as in --time-format '{_day_first(example)}'"
        )
    return text.str.replace(_YEAR_LAST, "$3-$2-$1" if day_first > month_first else "$3-$1-$2")


def _day_first(example: str) -> str:
    """
    >>> _day_first("03.04.2010 8:12 PM")
    '%d.%m.%Y %I:%M %p'
    """
    pattern, halves = re.subn("(?i)[ap]m$", "%p", example)
    for field in ("%d", "%m", "%Y", "%I" if halves else "%H", "%M", "%S"):
        pattern = re.sub(r"\d+", field, pattern, count=1)
    return pattern
