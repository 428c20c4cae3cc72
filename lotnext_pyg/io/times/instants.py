"""Clocks, offsets and the ``timezone`` option, put together as instants."""

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.times.columns import named_offset, names_local
from lotnext_pyg.io.times.offsets import MINUTE, at_offset, in_zone, named_zone, possible, zone_offset
from lotnext_pyg.io.times.spellings import read_clocks
from lotnext_pyg.io.times.strays import without_strays

_CLOCK, _STATED, _GIVEN, _TIME = map(pl.col, ("clock", "stated", "given", "time"))


def parse_times(
    values: pl.Series,
    name: str,
    offsets: pl.Series | None,
    timezone: str | None,
    time_format: str | None,
    origin: str,
) -> pl.DataFrame:
    """``time``, null where it cannot be read or believed, and ``utc_offset`` if the local time is known.

    ``time`` has no zone if the data names none and neither does ``timezone``.

    Args:
        values: The times, as ``time_column`` selects them.
        name: Their column's name, which may say that they are in UTC or local.
        offsets: What ``parse_offsets`` made of a column of offsets.
        timezone: A zone's name, ``"UTC"`` or ``"local"``.
        time_format: A ``strftime`` pattern, or the unit of Unix times.
        origin: What to call the source in a message.
    """
    if offsets is not None and offsets.count() == 0:
        offsets = None
    beside = None
    if isinstance(values.dtype, pl.Struct) and values.struct.fields == ["utc", "local"]:
        values, beside = values.struct.unnest()
    zone = named_zone(timezone or getattr(values.dtype, "time_zone", None))
    local = names_local(name) and (offsets is not None or zone not in (None, "UTC"))
    clock, stated = read_clocks(values, time_format, zone, origin, local=local)
    if (named := named_offset(name)) is not None:
        stated = stated.fill_null(named)
    clock = without_strays(clock)
    _check_dated(clock, origin)
    table = pl.DataFrame({"clock": clock, "stated": stated})
    if beside is not None and offsets is None:
        offsets = _offsets_between(table, read_clocks(beside, time_format, None, origin)[0])
    on_local_clocks = offsets is not None and (local or timezone == "local")
    if offsets is not None and offsets.dtype == pl.String:
        offsets = _offsets_in_zones(table.with_columns(zone=offsets), "local" if on_local_clocks else zone)
    table = table.with_columns(given=pl.lit(None, pl.Int32) if offsets is None else offsets)
    zoneless = clock.is_not_null() & stated.is_null()

    if on_local_clocks:
        table = table.with_columns(stated=pl.coalesce(_STATED, _GIVEN))
    elif zone is None and zoneless.any():
        if offsets is not None:
            raise InputError(
                f"{origin} has UTC offsets, but its times name no zone. Say which they are: "
                "--timezone UTC or --timezone local"
            )
        if zoneless.sum() < clock.count():
            example = values.filter(zoneless)[0]
            raise InputError(
                f"{origin} has times with a zone and without, like {example!r}. Give their --timezone"
            )
        return table.select(time=_CLOCK)

    table = table.with_columns(time=_instants(table, zone))
    if zone not in (None, "UTC"):
        return table.select(_TIME, utc_offset=pl.coalesce(_GIVEN, zone_offset(_TIME)))
    if offsets is not None:
        return table.select(_TIME, utc_offset=pl.coalesce(_GIVEN, pl.when(_STATED != 0).then(_STATED)))
    if ((stated != 0) & clock.is_not_null()).any():
        return table.select(_TIME, utc_offset=_STATED)
    return table.select(_TIME)


def _instants(table: pl.DataFrame, zone: str | None) -> pl.Expr:
    """A stated offset fixes the instant. Without one, the clock is that of the zone."""
    time = at_offset(_CLOCK, _STATED).dt.convert_time_zone(zone or "UTC")
    return pl.coalesce(time, in_zone(_CLOCK, zone)) if zone and table["stated"].has_nulls() else time


def _offsets_between(table: pl.DataFrame, local_clock: pl.Series) -> pl.Series | None:
    utc = table.select(at_offset(_CLOCK, _STATED)).to_series()
    offsets = possible(((local_clock.dt.epoch("us") - utc.dt.epoch("us")) / MINUTE).round())
    return offsets if offsets.count() else None


def _offsets_in_zones(table: pl.DataFrame, clocks_in: str | None) -> pl.Series:
    """Each row's offset in its own ``zone``."""
    offsets = pl.repeat(None, len(table), dtype=pl.Int32, eager=True)
    for (zone,), rows in table.with_row_index().drop_nulls("zone").group_by("zone"):
        time = _instants(rows, zone if clocks_in == "local" else clocks_in).dt.convert_time_zone(zone)
        offset = zone_offset(time)
        if clocks_in == "local":  # a skipped hour must keep the offset that placed it
            shift = (_CLOCK.dt.epoch("us") - time.dt.epoch("us")) // MINUTE
            offset = pl.when(_STATED.is_null()).then(shift).otherwise(offset).cast(pl.Int32)
        offsets.scatter(rows["index"], rows.select(offset).to_series())
    return offsets


def _check_dated(clock: pl.Series, origin: str) -> None:
    ends = clock.to_frame("at").select(first=pl.min("at").dt.date(), last=pl.max("at").dt.date()).row(0)
    if set(map(str, ends)) <= {"1899-12-30", "1899-12-31", "1900-01-01"}:
        raise InputError(
            f"The times of {origin} are clocks with no date. "
            "Name the column of dates too, as in --columns time=DATE+CLOCK"
        )
