"""Which columns hold the time, and what their names say of its zone."""

import re

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.columns import ambiguous, candidates, plain
from lotnext_pyg.io.times.numbers import NOT_DATES
from lotnext_pyg.io.times.offsets import OFFSET, spelled_offsets
from lotnext_pyg.io.times.spellings import DATE

_TIME_WORDS = "(?:checkin|date|time|stamp|ts)"
_STHGCN_LOCAL = "utctimeoffset"  # "the UTC time, offset"
# The days on which spreadsheets and libraries put a clock that has no date.
_DAY_ZERO = r"^(?:1899-12-3[01]|19(?:00|04|70)-01-01|(?:30.12|12.30).1899)[ T]"


def names_utc(name: str) -> bool:
    """
    >>> [names_utc(name) for name in ("UTCTime", "created_at_utc", "checkout_clock", "UTCTimeOffset")]
    [True, True, False, False]
    """
    return _has_word(name, "utc") and not plain(name).startswith(_STHGCN_LOCAL)


def names_local(name: str) -> bool:
    """Whether a column's name says that its times are local."""
    return _has_word(name, "local") or plain(name) == _STHGCN_LOCAL


def named_offset(name: str) -> int | None:
    """The minutes that a name such as ``utc_time`` or ``Time (UTC+2)`` states."""
    if found := re.search(rf"(?i)utc ?({OFFSET})", name):
        return spelled_offsets(pl.Series([found[1]]))[0]
    return 0 if names_utc(name) else None


def _has_word(name: str, word: str) -> bool:
    words = [plain(name), *re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    return any(re.fullmatch(f"{_TIME_WORDS}*{word}{_TIME_WORDS}*", found.lower()) for found in words)


def time_column(frame: pl.DataFrame, columns: list[str], origin: str) -> tuple[pl.Expr, str]:
    """The one column, or the date and clock columns, that hold the time; and the name that they go by.

    A UTC time with the local time beside it comes as a struct of ``utc`` and ``local``.
    """

    def holding(pattern: str) -> list[str]:
        samples = {name: frame[name].drop_nulls().head(50).cast(pl.String) for name in columns}
        return [
            name for name, sample in samples.items() if 2 * sample.str.contains(pattern).sum() > len(sample)
        ]

    if len(columns) == 1:
        return _with_local_time(frame, columns[0]), columns[0]
    clocks = holding(rf"{_DAY_ZERO}|^\d{{1,2}}:\d\d")
    dates = holding(rf"^({DATE}([ T]00?:00(:00(\.0+)?)?)?|(19|20)\d{{6}})$")
    dates = [name for name in dates if name not in clocks]
    whole = [name for name in columns if name not in dates + clocks]
    if any(map(names_utc, whole)):  # GETNext's local time carries a false +00:00
        whole = [name for name in whole if not names_local(name)]
    if len(whole) == 1:
        return _with_local_time(frame, whole[0]), whole[0]
    if not whole and len(dates) == len(clocks) == 1:
        date = pl.col(dates[0]).cast(pl.String).str.replace("[ T].*", "")
        date = date.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
        clock = pl.col(clocks[0]).cast(pl.String).str.replace(_DAY_ZERO, "")
        return pl.concat_str(date, clock, separator=" "), clocks[0]
    if holding(r"^\d{1,4}$") == columns:
        raise InputError(f"In {origin}, {' and '.join(map(repr, columns))} hold small numbers. {NOT_DATES}")
    raise ambiguous("time", whole or columns, origin)


def _with_local_time(frame: pl.DataFrame, name: str) -> pl.Expr:
    if names_utc(name) and not candidates("utc_offset", frame.columns, {}):
        twins = (plain(name).replace("utc", "local"), _STHGCN_LOCAL)
        for other in frame.columns:
            if plain(other) in twins and frame[other].count():
                return pl.struct(utc=pl.col(name), local=pl.col(other))
    return pl.col(name)
