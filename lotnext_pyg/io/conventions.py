"""Bring later input to the time convention that a model was trained with."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from datetime import timezone as fixed_zone
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.io.times.numbers import PLAUSIBLE_SECONDS
from lotnext_pyg.io.times.offsets import named_zone, zone_offset
from lotnext_pyg.io.times.spellings import read_clocks
from lotnext_pyg.io.times.strays import believable_seconds

_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")
_PLAIN_UNIX_END = 1_900_000_000  # from here on, ten digits may spell a year, month, day and hour
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_HAS_ZONE = (
    "These times name a zone, but those that the model was trained on named none, so the two "
    "cannot be compared. Give them as in training, or train again with --timezone"
)
_LACKS_ZONE = "These times name no zone, but those that the model was trained on did. Give their --timezone"


@dataclass(frozen=True)
class TimeConvention:
    """How the times that a model was trained on stand to UTC, and when they were."""

    zone: str | None  # None if the times named no zone
    local: bool  # whether hours of the day were local, by an offset from UTC
    shifted: bool = True  # whether any of those offsets was other than 0
    first_year: int | None = None
    last_year: int | None = None

    def __post_init__(self) -> None:
        # A zone's hours are local even in the months when they equal UTC's.
        object.__setattr__(self, "local", self.local or self.timezone is not None)

    @classmethod
    def of(cls, table: pl.DataFrame) -> "TimeConvention":
        local = "utc_offset" in table and table["utc_offset"].count() > 0
        shifted = local and bool((table["utc_offset"] != 0).any())
        years = table.select(first=pl.min("time").dt.year(), last=pl.max("time").dt.year()).row(0)
        return cls(_zone_of(table["time"]), local, shifted, *years)

    def spanning(self, first: float, last: float) -> "TimeConvention":
        """With the years of these Unix times, if it was saved with none."""
        if self.first_year is not None:
            return self
        first_year, last_year = ((_EPOCH + timedelta(seconds=end)).year for end in (first, last))
        return replace(self, first_year=first_year, last_year=last_year)

    @property
    def timezone(self) -> str | None:
        """What to read later check-ins with."""
        return None if self.zone in ("UTC", "Etc/UTC") else self.zone

    def conform(self, table: pl.DataFrame, skip_bad_rows: bool = False) -> pl.DataFrame:
        """Later check-ins, with offsets only if the model knows local hours.

        Args:
            table: What ``read_checkins`` returned.
            skip_bad_rows: Drop rows that are dated far from the model's years, rather than refuse them.
        """
        zoned = _zone_of(table["time"]) is not None
        if zoned != (self.zone is not None):
            raise InputError(_HAS_ZONE if zoned else _LACKS_ZONE)
        table = self._believable(table, skip_bad_rows)
        if not self.local:
            return table.drop("utc_offset", strict=False)
        if "utc_offset" in table:
            return table
        if self.timezone is not None:
            return table.with_columns(
                utc_offset=zone_offset(pl.col("time").dt.convert_time_zone(self.timezone))
            )
        if self.shifted:
            raise InputError(
                "The model was trained on local hours, but these times are in UTC alone. "
                "Add a utc_offset column, or give the --timezone where they were made"
            )
        return table

    def asked(self, values: pl.Series, timezone: str | None) -> pl.DataFrame:
        """Moments that a caller asks about, on this run's axis of time.

        Args:
            values: Text, datetimes or Unix numbers.
            timezone: As in ``read_checkins``. By default, the run's zone.

        Returns:
            ``seconds``; ``utc_offset`` in minutes, null where only the user's last check-in can tell; and
            ``is_clock``, true where ``seconds`` is a local clock, from which that offset must yet be taken.
        """
        zone = named_zone(timezone) or self.timezone or _zone_of(values)
        rows = [self._placed(moment, zone) for moment in _moments(values)]
        low, high = self._believable_seconds()
        for index, (seconds, _, _) in enumerate(rows):
            if not low <= seconds <= high:
                raise InputError(self._too_far(values[index]))
        columns = {"seconds": pl.Float64, "utc_offset": pl.Int32, "is_clock": pl.Boolean}
        return pl.DataFrame(
            [
                pl.Series(name, [row[n] for row in rows], dtype)
                for n, (name, dtype) in enumerate(columns.items())
            ]
        )

    def _placed(self, moment: datetime, zone: str | None) -> tuple[float, int | None, bool]:
        if self.zone is None:
            if moment.tzinfo or zone:
                raise InputError(_HAS_ZONE)
            return moment.replace(tzinfo=UTC).timestamp(), 0, False
        if moment.tzinfo is None and zone is None:
            if not self.local:
                raise InputError(_LACKS_ZONE)
            return moment.replace(tzinfo=UTC).timestamp(), None, True
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=ZoneInfo(str(zone)))
        if not self.local:
            return moment.timestamp(), 0, False
        where = self.timezone if zone == "UTC" else zone
        shown = moment if where is None else moment.astimezone(UTC).astimezone(ZoneInfo(where))
        minutes = (shown.utcoffset() or timedelta()) // timedelta(minutes=1)
        return moment.timestamp(), minutes if minutes or where else None, False

    def _believable_seconds(self) -> tuple[float, float]:
        return believable_seconds(self.first_year or 1900, self.last_year or 1970)

    def _too_far(self, time: object) -> str:
        years = " to ".join(dict.fromkeys(map(str, (self.first_year, self.last_year))))
        trained = "" if self.first_year is None else f" ({years})"
        return f"The time {time} lies too far from those that the model was trained on{trained}"

    def _believable(self, table: pl.DataFrame, skip_bad_rows: bool) -> pl.DataFrame:
        low, high = self._believable_seconds()
        seconds = table["time"].dt.epoch("s")
        stray = (seconds < low) | (seconds > high)
        if not stray.any():
            return table
        user, time = table.filter(stray).select("user", "time").row(0)
        fault = f"{self._too_far(time)}, in a check-in of the user {user!r}"
        if not skip_bad_rows:
            raise InputError(
                f"{fault}. Bad rows: {stray.sum():,} of {len(table):,}; --skip-bad-rows drops them"
            )
        warnings.warn(f"Dropped {stray.sum():,} bad rows of {len(table):,}. {fault}", InputWarning, 4)
        return table.filter(~stray)


def _zone_of(times: pl.Series) -> str | None:
    return getattr(times.dtype, "time_zone", None)


def _moments(values: pl.Series) -> list[datetime]:
    """Each value as a datetime, which has an offset if the value states one."""
    if len(values) == 1 and (moment := _plain_moment(values[0])):
        return [moment]
    clocks, offsets = read_clocks(values, None, None, "The question")
    if len(unread := values.filter(~clocks.dt.year().is_between(1000, 2999).fill_null(False))):
        raise InputError(f"{unread[0]!r} is not a time that can be read. Give one like 2024-05-01 09:30")
    return [
        clock if minutes is None else clock.replace(tzinfo=fixed_zone(timedelta(minutes=minutes)))
        for clock, minutes in zip(clocks, offsets, strict=True)
    ]


def _plain_moment(value: Any) -> datetime | None:
    """The usual spellings of one moment, for which a pass through polars would take most of a request."""
    if isinstance(value, datetime) and 1000 <= value.year < 3000:
        return value
    if isinstance(value, int | float) and PLAUSIBLE_SECONDS[0] <= value < _PLAIN_UNIX_END:
        return _EPOCH + timedelta(seconds=value)
    if isinstance(value, str) and _ISO.fullmatch(value):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    return None
