"""Times that are written as numbers: Unix times, dates with no separators, and spreadsheets' days."""

import warnings

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning

NUMBER = r"^-?\d+([.,]\d+)?$"  # a spreadsheet's 1.33E+09 has lost its digits
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
PLAUSIBLE_SECONDS = (631_152_000, 4_102_444_800)  # 1990 to 2100: in this range, the unit is plain to see
NOT_DATES = (
    "Day and slot numbers, as in HuMob, name no date. Choose the date of day 0, add the days and the "
    "slots' minutes to it, and give the result as the time, as in 2024-05-01 09:30"
)
_PLAUSIBLE_DAYS = (32_874, 54_789)  # 1990 to 2050, as spreadsheets count
_DAYS_TO_1970 = 25_569


def numbered_clocks(
    text: pl.Series, sample: pl.Series, unit: str | None, origin: str
) -> tuple[pl.Series, bool]:
    """The times, and whether they are Unix times, which are in UTC. The others name no zone."""
    if unit is None and _are_digits_of_dates(sample):
        return _from_digits(text), False
    numbers = _numbers(text)
    usual = _numbers(sample).drop_nulls()
    if unit in (None, "s") and 10 * usual.is_between(*_PLAUSIBLE_DAYS).sum() > 8 * len(usual):
        if unit is not None:
            message = f"{origin} has a spreadsheet's day numbers. They are read as days, not as seconds"
            warnings.warn(message, InputWarning, 2)
        days = numbers.set(~numbers.is_between(1, 1e6), None) - _DAYS_TO_1970
        return _as_datetimes((days * 86_400).round() * 1e6), False
    low, high = PLAUSIBLE_SECONDS if unit is None else (-1e10, 1e11)
    micros = numbers * (1e6 / PER_SECOND[unit or _unix_unit(numbers, origin)])
    return _as_datetimes(micros.set(~micros.is_between(low * 1e6, high * 1e6), None)), True


def _numbers(text: pl.Series) -> pl.Series:
    return text.set(~text.str.contains(NUMBER), None).str.replace(",", ".", literal=True).cast(pl.Float64)


def _as_datetimes(micros: pl.Series) -> pl.Series:
    return micros.round().cast(pl.Int64).cast(pl.Datetime("us"))


def _from_digits(text: pl.Series) -> pl.Series:
    digits = text.str.extract(r"^((?:19|2\d)\d{6}(?:\d\d){0,3})(?:\.0)?$").str.pad_end(14, "0")
    return digits.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)


def _are_digits_of_dates(sample: pl.Series) -> bool:
    dates = _from_digits(sample)
    # Some Unix times of the years 2030 to 2033 spell an hour of the 1900s, but seldom several together.
    by_chance = sample.str.contains(r"^19\d{8}(\.0)?$").any() and dates.drop_nulls().n_unique() < 5
    return 2 * dates.count() > len(sample) and not by_chance


def _unix_unit(numbers: pl.Series, origin: str) -> str:
    typical = numbers.to_frame().select(pl.first().quantile(0.5, "lower")).item()
    for unit, scale in PER_SECOND.items():
        if PLAUSIBLE_SECONDS[0] <= typical / scale <= PLAUSIBLE_SECONDS[1]:
            return unit
    advice = "If they count from 1970, give their unit as --time-format: s or ms. Otherwise give a pattern"
    raise InputError(
        f"{origin} has times like {typical:.15g}, which is neither a date nor a usual Unix time. "
        + (NOT_DATES if abs(typical) < 1e7 else advice)
    )
