"""Dates that lie so far from the rest that they are slips or placeholders."""

import time
from datetime import datetime

import polars as pl

YEAR = 365.25 * 86_400  # seconds
_FAR_YEARS = 35
_RARE_YEARS = 10
_RARE_SHARE = 0.05
_CALENDAR = (datetime(1000, 1, 1), datetime(3000, 1, 1))


def without_strays(clock: pl.Series) -> pl.Series:
    """Null where a long gap with no check-in parts a time from the main stretch of them."""
    micros = clock.to_physical()
    first, last = micros.to_frame("at").select(first=pl.min("at") / 1e6, last=pl.max("at") / 1e6).row(0)
    if first is None or (first > 0 and last < time.time() and last - first < _RARE_YEARS * YEAR):
        return clock
    clock = clock.set(~clock.is_between(*_CALENDAR), None)
    if clock.count() == 0:
        return clock
    days = clock.drop_nulls().dt.epoch("d").cast(pl.Int64)
    low, high = _main_stretch(days.rename("day").value_counts(name="rows").sort("day"))
    return clock.set(~clock.dt.epoch("d").is_between(low, high), None)


def _main_stretch(days: pl.DataFrame) -> tuple[int, int]:
    """The first and last day that belong, of a table of each ``day`` and its ``rows``."""
    today = time.time() / 86_400
    stretches = (
        days.group_by(
            (pl.col("day").diff().fill_null(0) > 366).cum_sum().alias("stretch"), maintain_order=True
        )
        .agg(start=pl.min("day"), end=pl.max("day"), rows=pl.sum("rows"))
        .to_dicts()
    )
    # A stretch in the past wins over one in the future, even where it has fewer rows.
    main = max(stretches, key=lambda stretch: (stretch["start"] <= today, stretch["rows"], stretch["start"]))
    low = main["start"]
    high = main["end"]
    total = days["rows"].sum()

    def apart(gap_days: int, beyond: pl.Expr, future: bool) -> bool:
        share = int(days.filter(beyond)["rows"].sum()) / int(total)
        if gap_days > _FAR_YEARS * 365:
            return future or share < 0.5
        return share <= _RARE_SHARE and gap_days > max(_RARE_YEARS * 365, high - low)

    for later in stretches[main["stretch"] + 1 :]:
        if apart(later["start"] - high, pl.col("day") > high, later["start"] > today):
            break
        high = later["end"]
    for earlier in reversed(stretches[: main["stretch"]]):
        if apart(low - earlier["end"], pl.col("day") < low, False):
            break
        low = earlier["start"]
    return low, high


def believable_seconds(first_year: int, last_year: int) -> tuple[float, float]:
    """The Unix times that later input may have, for a model that was trained on these years."""
    start = (first_year - 1970) * YEAR
    end = (last_year + 1 - 1970) * YEAR
    return start - _FAR_YEARS * YEAR, max(end, time.time()) + _RARE_YEARS * YEAR
