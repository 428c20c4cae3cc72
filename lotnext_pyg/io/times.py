"""Times, however they are spelled, as instants with their local offsets."""

import re
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.columns import ambiguous, plain

_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
LOOKS_LIKE_TIME = rf"{_DATE}|\w{{3}} \w{{3}} \d\d \d\d:|\d{{9,}}(\.\d+)?$"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
_ZONE = r"\s*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_CLOCKS = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_PLAUSIBLE_SECONDS = (631_152_000, 4_102_444_800)  # 1990 to 2100: in this range, the unit is plain to see


def time_column(frame: pl.DataFrame, columns: list[str], origin: str) -> tuple[pl.Expr, str]:
    """The one column, or the date and clock columns, that hold the time; and the name that they go by."""
    if len(columns) == 1:
        return pl.col(columns[0]), columns[0]

    def holding(pattern: str) -> list[str]:
        samples = {name: frame[name].drop_nulls().head(50).cast(pl.String) for name in columns}
        return [
            name for name, sample in samples.items() if 2 * sample.str.contains(pattern).sum() > len(sample)
        ]

    dates, clocks = holding(rf"^{_DATE}( 00:00:00(\.0+)?)?$"), holding(r"^\d{1,2}:\d\d")
    whole = [name for name in columns if name not in dates + clocks]
    if any("utc" in plain(name) for name in whole):  # GETNext's local time carries a false +00:00
        whole = [name for name in whole if "local" not in plain(name)]
    if len(whole) == 1:
        return pl.col(whole[0]), whole[0]
    if not whole and len(dates) == len(clocks) == 1:
        date = pl.col(dates[0]).cast(pl.String).str.replace(" .*", "")
        return pl.concat_str(date, pl.col(clocks[0]).cast(pl.String), separator=" "), clocks[0]
    raise ambiguous("time", whole or columns, origin)


def parse_offsets(values: pl.Series) -> pl.Series:
    """Minutes, or ``+hh:mm``, as minutes. Null where that gives no zone's offset."""
    text = pl.first().cast(pl.String)
    parts = text.str.extract_groups(r"^([+-])(\d\d):(\d\d)$").struct
    clock = (parts[0] + "1").cast(pl.Int32) * (60 * parts[1].cast(pl.Int32) + parts[2].cast(pl.Int32))
    minutes = pl.coalesce(clock, text.cast(pl.Float64, strict=False))
    valid = pl.when((minutes % 15 == 0) & (minutes.abs() <= 14 * 60)).then(minutes).cast(pl.Int32)
    distinct = values.unique().to_frame().with_columns(minutes=valid)
    return values.to_frame().join(distinct, values.name, "left", maintain_order="left")["minutes"]


def parse_times(
    values: pl.Series,
    name: str,
    offsets: pl.Series | None,
    timezone: str | None,
    time_format: str | None,
    origin: str,
) -> pl.DataFrame:
    """``time``, null where it cannot be read, and ``utc_offset`` if the local time is known.

    ``time`` has no zone if the data names none and neither does ``timezone``.
    """
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        timezone = timezone or values.dtype.time_zone
    if timezone not in (None, "local"):
        try:
            ZoneInfo(str(timezone))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(f"Unknown time zone {timezone!r}: give one like America/New_York") from None
    clock, stated = _clocks(values, time_format, origin)
    if "utc" in plain(name):
        stated = stated.fill_null(0)
    table = pl.DataFrame({"clock": clock, "stated": stated})
    table = table.with_columns(given=pl.lit(None, pl.Int32) if offsets is None else offsets)
    zoneless = (clock.is_not_null() & stated.is_null()).sum()

    if zoneless and offsets is not None and (timezone == "local" or "local" in plain(name)):
        table = table.with_columns(stated=pl.coalesce("stated", "given"))
    elif zoneless and timezone in (None, "local"):
        if offsets is not None:
            raise InputError(
                f"{origin} has UTC offsets, but its times name no zone. Say which they are: "
                "--timezone UTC or --timezone local"
            )
        if zoneless < clock.count():
            example = values.filter(clock.is_not_null() & stated.is_null())[0]
            raise InputError(
                f"{origin} has times with a zone and without, like {example!r}. Give their --timezone"
            )
        return table.select(time="clock")

    zone = "UTC" if timezone in (None, "local") else str(timezone)
    time = pl.col("clock").dt.epoch("us") - pl.col("stated").cast(pl.Int64) * 60_000_000
    time = time.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    if zoneless and timezone not in (None, "local"):
        local = pl.col("clock").dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        time = pl.coalesce(time, local)
    table = table.with_columns(time=time)
    if offsets is None and zone == "UTC" and not (stated != 0).any():
        return table.select("time")
    fallback = pl.col("stated") if zone == "UTC" else zone_offset(pl.col("time"))
    return table.select(
        "time",
        utc_offset="given" if offsets is not None and zone == "UTC" else pl.coalesce("given", fallback),
    )


def zone_offset(time: pl.Expr) -> pl.Expr:
    """Minutes ahead of UTC, in the zone that ``time`` carries."""
    return (time.dt.base_utc_offset() + time.dt.dst_offset()).dt.total_minutes().cast(pl.Int32)


def _clocks(values: pl.Series, time_format: str | None, origin: str) -> tuple[pl.Series, pl.Series]:
    """What the clock showed, with no zone; and the offset in minutes where the value states one."""
    unstated, utc = (pl.repeat(offset, len(values), dtype=pl.Int32, eager=True) for offset in (None, 0))
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        return values.dt.convert_time_zone("UTC").dt.replace_time_zone(None).dt.cast_time_unit("us"), utc
    if values.dtype in (pl.Datetime, pl.Date):
        return values.cast(pl.Datetime("us")), unstated
    text = values.cast(pl.String)
    sample = text.gather_every(1 + len(text) // 200).drop_nulls()

    def mostly(pattern: str) -> bool:
        return 2 * sample.str.contains(pattern).sum() > len(sample)

    if time_format in _PER_SECOND or (time_format is None and mostly(r"^\d+(\.\d+)?$")):
        return _unix(text, time_format, origin), utc
    if time_format is not None:
        try:
            parsed = text.str.to_datetime(time_format, time_unit="us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"Cannot use the time format {time_format!r}: {error}") from None
        parsed = parsed.set(parsed.dt.year() < 100, None) if "%Y" in time_format else parsed
        clock, stated = _clocks(parsed, None, origin)
        if "z" not in "".join(re.findall(r"%[:#]*(.)", time_format)):
            return clock, stated
        offset = _stated(text.str.extract(r"\d:\d\d(?:\.\d+)?\s*([+-]\d\d(?::?\d\d)?)")).fill_null(0)
        return (clock.dt.epoch("us") + offset.cast(pl.Int64) * 60_000_000).cast(pl.Datetime("us")), offset

    # The two spellings of the large public files need no regular expression.
    for pattern in ("%Y-%m-%dT%H:%M:%SZ", "%a %b %d %H:%M:%S +0000 %Y"):
        if sample.str.to_datetime(pattern, strict=False).has_nulls():
            continue
        clock = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        if clock.count() == text.count() and not (clock.dt.year() < 1000).any():
            return clock, utc
    return _spelled(_year_first(text, origin) if mostly(_YEAR_LAST) else text)


def _spelled(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Dates with the year first, or in Foursquare's spelling, in any mix."""
    text = text.str.replace(r"^\w{3} (\w{3}) +(\d+) ([\d:]+) (\S+) (\d{4})$", "$5-$1-$2 $3$4")
    text = text.str.replace(r"^(\d{4})[-/.](\w+)[-/.](\d+)(?:T|,? +)?", "$1-$2-$3 ")
    stated = _stated(text.str.extract(rf":.*?({_ZONE})"))
    text = text.str.replace(rf"(:.*?){_ZONE}", "$1").str.replace(r"-(\d+) $", "-$1 00:00")
    text = text.set(~text.str.contains(r"^\d{4}-"), None)  # or 01-02-12 would pass for the year 1
    clock = pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True)
    for pattern in (*(f"%Y-%m-%d{clock}" for clock in _CLOCKS), "%Y-%b-%d %H:%M:%S"):
        if clock.count() < text.count():
            parsed = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
            clock = clock.zip_with(clock.is_not_null(), parsed)
    return clock, stated


def _stated(zones: pl.Series) -> pl.Series:
    clock = zones.str.strip_chars().str.replace(r"^(Z|UTC|GMT)$", "+00").str.replace(":", "", literal=True)
    digits = clock.str.pad_end(5, "0").cast(pl.Int32)
    return digits.sign() * (digits.abs() // 100 * 60 + digits.abs() % 100)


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


def _unix(text: pl.Series, unit: str | None, origin: str) -> pl.Series:
    # A spreadsheet's 1.33E+09 has lost its digits.
    numbers = text.set(~text.str.contains(r"^-?\d+(\.\d+)?$"), None).cast(pl.Float64)
    low, high = _PLAUSIBLE_SECONDS if unit is None else (-1e10, 1e11)
    if unit is None:
        typical = numbers.to_frame().select(pl.first().median()).item()
        unit = next((unit for unit, scale in _PER_SECOND.items() if low <= typical / scale <= high), None)
        if unit is None:
            raise InputError(
                f"{origin} has times like {typical:.15g}, which is no usual Unix time. "
                "Give --time-format: s, ms, or a pattern like %Y%m%d"
            )
    micros = pl.first() * (1e6 / _PER_SECOND[unit])
    plausible = pl.when(micros.is_between(low * 1e6, high * 1e6)).then(micros.round())
    return numbers.to_frame().select(plausible.cast(pl.Int64).cast(pl.Datetime("us"))).to_series()
