"""Check-in files to one checked table."""

import os
from pathlib import Path

import polars as pl

from lotnext_pyg.errors import InputError

SNAP_COLUMNS = ("user", "time", "lat", "lon", "poi")
_LAYOUT = "five tab-separated fields with no header: user, ISO time, latitude, longitude, POI"
Source = str | os.PathLike[str] | pl.DataFrame


def read_checkins(source: Source) -> pl.DataFrame:
    """Read a SNAP-layout file, gzipped or not, as ``user, poi, time, lat, lon``, oldest first."""
    if isinstance(source, pl.DataFrame):
        return source.sort("time", maintain_order=True)
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    try:
        lines = pl.read_lines(path, glob=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"Cannot read {path} as {_LAYOUT}: {str(error).splitlines()[0]}") from None
    fields = pl.col("line").str.strip_prefix("\ufeff").str.splitn("\t", 5).struct.rename_fields(SNAP_COLUMNS)
    text = lines.select(fields.struct.unnest())
    text = text.select(pl.all().str.strip_chars().replace("", None)).with_row_index("line", offset=1)
    text = text.filter(pl.any_horizontal(pl.col(SNAP_COLUMNS).is_not_null()))
    if text.is_empty():
        raise InputError(f"{path} is empty")
    time = pl.col("time").str.replace("Z$", "+00:00")
    table = text.select(
        "user",
        "poi",
        time.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", time_zone="UTC", strict=False),
        pl.col("lat", "lon").cast(pl.Float64, strict=False),
    )
    for column, limit in {"time": None, "user": None, "poi": None, "lat": 90, "lon": 180}.items():
        bad = table[column].is_null()
        if column == "poi":
            bad |= table[column].str.contains("\t", literal=True)
        if limit:
            bad = text[column].is_not_null() & (bad | (table[column].abs() > limit))
        if bad.any():
            row = text.filter(bad).row(0, named=True)
            fault = "is missing" if row[column] is None else f"{row[column]!r} is not valid"
            raise InputError(f"{path}, line {row['line']}: the {column} {fault}. Expected {_LAYOUT}")
    unknown = (
        pl.col("lat").is_null() | pl.col("lon").is_null() | ((pl.col("lat") == 0) & (pl.col("lon") == 0))
    )
    return _oldest_first(table.with_columns(pl.when(~unknown).then(pl.col("lat", "lon"))))


def _oldest_first(table: pl.DataFrame) -> pl.DataFrame:
    """Sort by time. Equal times keep the file's order, reversed where it runs newest first."""
    gaps = table.select(pl.col("time").to_physical().diff().over("user")).to_series()
    newest_first = (gaps < 0).sum() > 9 * (gaps > 0).sum()
    return (table.reverse() if newest_first else table).sort("time", maintain_order=True)
