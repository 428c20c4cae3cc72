"""Offsets from UTC, in minutes, and the zones that give them."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from lotnext_pyg.errors import InputError

OFFSET = r"[+-](?:[01]?\d|2[0-3])(?::?[0-5]\d)?"
ZONE = rf"(?:(?:UTC|GMT)?{OFFSET}|Z|UTC|GMT)"
MINUTE = 60_000_000  # microseconds
_MAX_MINUTES = 14 * 60
# The size of any real offset shows its unit. Each entry is the least size, and the minutes in one unit.
_UNITS = ((3_600_000, 1 / 60_000), (3600, 1 / 60), (15, 1), (0, 60))


def is_zone(name: str) -> bool:
    """Whether this is the name of a time zone, such as ``Europe/Paris``."""
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return False
    return True


def named_zone(timezone: str | None) -> str | None:
    """The zone that the ``timezone`` option names, if it names one."""
    if timezone in (None, "local"):
        return None
    if not is_zone(str(timezone)):
        raise InputError(f"Unknown time zone {timezone!r}: give one like America/New_York")
    return "UTC" if timezone == "Etc/UTC" else str(timezone)


def parse_offsets(values: pl.Series) -> pl.Series:
    """A column of offsets as minutes, or one of zones as their names. Null where a cell is neither."""
    if values.dtype == pl.Duration:
        return possible(values.dt.total_seconds() / 60)
    distinct = values.unique().drop_nulls()
    text = distinct.cast(pl.String).str.strip_chars()
    zones = [name for name in text.filter(text.str.contains(r"^[A-Z]\w+/")).head(1000) if is_zone(name)]
    if zones:
        read = text.set(~text.is_in([*zones, "UTC"]), None)
    else:
        # +0300 and +03 are clocks, while +180 is a number.
        spelled = text.str.contains(r":|^[A-Z]|^[+-]?[01]\d[0-5]\d$|^[+-]0\d$")
        numbers = text.set(spelled, None).str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)
        signed = text.set(~spelled, None).str.replace(r"^(\d)", "+$1")
        unit = _unit(values, distinct, numbers)
        read = possible(spelled_offsets(signed).cast(pl.Float64).fill_null((numbers * unit).round(3)))
    return _spread(values, distinct, read)


def _unit(values: pl.Series, distinct: pl.Series, numbers: pl.Series) -> float:
    sizes = _spread(values, distinct, numbers.abs())
    typical = sizes.filter(sizes > 0).to_frame().select(pl.first().quantile(0.5, "higher")).item() or 0
    return next(minutes for least, minutes in _UNITS if typical >= least)


def _spread(values: pl.Series, distinct: pl.Series, read: pl.Series) -> pl.Series:
    """For each value, what was read from its equal among the distinct ones."""
    lookup = pl.DataFrame({"value": distinct, "read": read})
    return values.to_frame("value").join(lookup, "value", "left", maintain_order="left")["read"]


def possible(minutes: pl.Series) -> pl.Series:
    """Null where no zone has that offset."""
    return minutes.set((minutes % 15 != 0) | (minutes.abs() > _MAX_MINUTES), None).cast(pl.Int32)


def spelled_offsets(text: pl.Series) -> pl.Series:
    """``Z``, ``UTC``, ``+03``, ``+0300``, ``+03:00`` and ``GMT+3`` as minutes; null for other text."""
    distinct = text.unique()
    clock = distinct.str.replace(r"^(Z|UTC|GMT)$", "+0")
    parts = clock.str.extract_groups(r"^(?:UTC|GMT)?([+-])(\d\d?)(?::?([0-5]\d))?(?::00)?$").struct
    sign = (parts[0] + "1").cast(pl.Int32)
    minutes = 60 * parts[1].cast(pl.Int32) + parts[2].cast(pl.Int32).fill_null(0)
    return _spread(text, distinct, sign * minutes)


def zone_offset(time: pl.Expr) -> pl.Expr:
    """Minutes ahead of UTC, in the zone that ``time`` carries."""
    return (time.dt.base_utc_offset() + time.dt.dst_offset()).dt.total_minutes().cast(pl.Int32)


def at_offset(clock: pl.Expr, minutes: pl.Expr) -> pl.Expr:
    """The instant at which a clock so far ahead of UTC showed this."""
    return (clock.dt.epoch("us") - minutes.cast(pl.Int64) * MINUTE).cast(pl.Datetime("us", "UTC"))


def in_zone(clock: pl.Expr, zone: str) -> pl.Expr:
    """The instant at which a zone's clocks showed this. Around a change, the earlier offset holds."""

    def placed(shown: pl.Expr) -> pl.Expr:
        return shown.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")

    day = pl.duration(hours=24)
    skipped = pl.when(placed(clock).is_null()).then(clock)
    return pl.coalesce(placed(clock), placed(skipped - day) + day)
