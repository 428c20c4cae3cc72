"""Who is asked about, when, and from where."""

import re
import warnings
from dataclasses import dataclass, fields
from datetime import date
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl

from lotnext_pyg.data import Checkins
from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.io.conventions import TimeConvention
from lotnext_pyg.io.options import ReadingOptions
from lotnext_pyg.io.queries import read_queries, standard_times
from lotnext_pyg.predictor.filters import checked_point

ACCURACY_M = 50.0
_UNIX_OR_ZONED = re.compile(r"^[\d.]+$|:.*(z|utc|gmt|[+-]\d\d)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Asking:
    """The arguments of ``NextPOI.predict`` that say what is asked."""

    users: Any = None
    at: Any = None
    timezone: str | None = None
    position: Any = None
    accuracy_m: float | None = None
    queries: Any = None

    def columns(self, options: ReadingOptions) -> tuple[Any, pl.Series | None, np.ndarray, np.ndarray]:
        """The users, and the times, ``[2]`` positions and accuracies: one for all, or one for each."""
        if self.accuracy_m is not None and not (
            isinstance(self.accuracy_m, Real) and 0 <= self.accuracy_m < np.inf
        ):
            raise InputError(f"accuracy_m must be 0 metres or more, not {self.accuracy_m!r}")
        users = self.users
        at = _as_series(self.at)
        if at is not None and options.time_format is not None:
            at = standard_times(at, options)
        position = np.full(2, np.nan) if self.position is None else checked_point(self.position, "position")
        if (position == 0).all():  # as in check-ins, this is what a phone gives when it has no fix
            position = np.full(2, np.nan)
        accuracy = np.array(ACCURACY_M if self.accuracy_m is None else self.accuracy_m, np.float64)
        if self.queries is not None:
            table = read_queries(self.queries, options)
            for column, name in {"user": "users", "at": "at", "lat": "position"}.items():
                if column in table and getattr(self, name) is not None:
                    raise InputError(f"queries has a {column} column, so leave out {name}")
            users = table["user"]
            at = table.get_column("at", default=at)
            if "lat" in table or "lon" in table:
                position = _positions(table)
            if "accuracy_m" in table:
                given = _numbers(table, "accuracy_m")
                if (given < 0).any() or np.isinf(given).any():
                    raise InputError("queries has an accuracy_m that is not 0 metres or more")
                accuracy = np.where(np.isnan(given), accuracy, given)
        elif self.accuracy_m is not None and self.position is None:
            raise InputError("accuracy_m needs a position")
        return users, at, position, accuracy


def _as_series(at: Any) -> pl.Series | None:
    if at is None:
        return None
    if isinstance(at, np.generic):
        at = (at.astype("datetime64[us]") if isinstance(at, np.datetime64) else at).item()
    if isinstance(at, date):
        at = at.isoformat() if at == at else None  # pandas' NaT is a datetime too
    if not isinstance(at, str | int | float) or isinstance(at, bool):
        raise InputError(
            f"at takes one time, such as '2024-05-01 19:00', not {at!r}. For several, give queries"
        )
    return pl.Series([at.strip() if isinstance(at, str) else at])


def _numbers(table: pl.DataFrame, name: str) -> np.ndarray:
    if name not in table:
        raise InputError(f"queries has no {name} column. Give both lat and lon, or neither")
    given = (
        table[name] if table[name].dtype.is_numeric() else table[name].cast(pl.String).str.replace(",", ".")
    )
    numbers = given.cast(pl.Float64, strict=False)
    if numbers.count() < given.count():
        raise InputError(
            f"queries has a {name} that is not a number: {given.filter(numbers.is_null()).drop_nulls()[0]!r}"
        )
    return numbers.to_numpy()


def _positions(table: pl.DataFrame) -> np.ndarray:
    position = np.stack([_numbers(table, "lat"), _numbers(table, "lon")], axis=1)
    unknown = np.isnan(position).all(1) | (position == 0).all(1)
    for row in np.flatnonzero(~unknown & ~(abs(position) <= (90, 180)).all(1))[:1]:
        checked_point(tuple(position[row].tolist()), f"Row {row + 1} of queries")
    return np.where(unknown[:, None], np.nan, position)


@dataclass(frozen=True)
class Questions:
    """N questions about one history."""

    user: np.ndarray
    start: np.ndarray  # the user's rows run from here
    stop: np.ndarray  # up to here
    time: np.ndarray  # Unix seconds; NaN if not given
    utc_offset: np.ndarray
    position: np.ndarray  # [N, 2] degrees; NaN if not given
    accuracy_m: np.ndarray

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, which: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))


def asked_times(
    at: pl.Series | None, history: Checkins, last_row: np.ndarray, times: TimeConvention, timezone: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each question's Unix time, NaN if it has none, and its offset.

    ``last_row`` is -1 for a user with no row.
    """
    seconds = np.full(len(last_row), np.nan)
    offset = np.zeros(len(last_row), np.int32)
    if at is None or at.null_count() == len(at) or len(last_row) == 0:
        return seconds, offset
    given = np.ones(len(last_row), bool)
    if at.has_nulls():
        given = at.is_not_null().to_numpy()
        at = at.drop_nulls()
    if timezone is None and times.zone is not None and not times.local and not _names_a_zone(at):
        timezone = "UTC"
        message = "The asked time names no zone, and is taken as UTC, in which the model was trained"
        warnings.warn(message, InputWarning, 5)
    moments = times.asked(at, timezone)
    seen = last_row >= 0
    offset[seen] = history.utc_offset.numpy()[last_row[seen]]
    stated = moments["utc_offset"].to_numpy()  # NaN for null
    offset[given] = np.where(np.isnan(stated), offset[given], stated)
    seconds[given] = moments["seconds"].to_numpy() - 60 * offset[given] * moments["is_clock"].to_numpy()
    return seconds, offset


def _names_a_zone(at: pl.Series) -> bool:
    if at.dtype == pl.String:
        return all(map(_UNIX_OR_ZONED.search, at.to_list()))
    return at.dtype.is_numeric() or getattr(at.dtype, "time_zone", None) is not None


def require_later(questions: Questions, history: Checkins, users: pl.Series, zone: str | None) -> None:
    """A question must not come before what it is answered from."""
    seen = np.flatnonzero(questions.stop > questions.start)
    last = history.time.numpy()[questions.stop[seen] - 1]
    if len(early := np.flatnonzero(questions.time[seen] < last - 1e-6)):
        first = seen[early[0]]
        asked, latest = (
            as_datetimes(np.array([one]), zone)[0] for one in (questions.time[first], last[early[0]])
        )
        others = f", as it is for {len(early) - 1:,} more" if len(early) > 1 else ""
        raise InputError(
            f"The asked time, {asked}, is before the last check-in of the user "
            f"{users[int(questions.user[first])]!r}, "
            f"at {latest}{others}. Ask about a later time"
        )


def as_datetimes(seconds: np.ndarray, zone: str | None) -> pl.Series:
    """Unix times as a column of datetimes, null for NaN."""
    return pl.Series((seconds * 1e6).round(), nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us", zone))
