"""Result tables as CSV, JSON, Parquet or GeoJSON."""

import io
import json
import os
import warnings
from datetime import datetime
from pathlib import Path

import polars as pl

from lotnext_pyg.errors import InputError, InputWarning
from lotnext_pyg.files import write_file

FORMATS = ("csv", "json", "parquet", "geojson")
# What a spreadsheet would run. Plain ids such as -5, +4420 and @name call nothing, and stay as they are.
_FORMULA = r"^\s*(=|[-+@].*[^\w.-])"


def format_of(path: str | os.PathLike[str] | None, given: str | None = None) -> str:
    """The output format: the ``given`` one, or else that of the path's suffix, or else CSV."""
    name = given or ("csv" if path is None else Path(path).suffix.lower().removeprefix("."))
    if name not in FORMATS:
        raise InputError(f"Unknown output format {name!r}: choose from {', '.join(FORMATS)}")
    return name


def table_bytes(table: pl.DataFrame, format: str = "csv") -> bytes:
    """A table as the content of a file in one of ``FORMATS``."""
    if format == "geojson":
        return json.dumps(_features(table), default=datetime.isoformat).encode()
    buffer = io.BytesIO()
    writers = {
        "csv": lambda file: _as_text(table).write_csv(file),
        "json": table.write_json,
        "parquet": table.write_parquet,
    }
    writers[format](buffer)  # type: ignore[operator]
    return buffer.getvalue()


def write_table(table: pl.DataFrame, path: str | os.PathLike[str], format: str | None = None) -> None:
    """Write a table in the format that the path's suffix names."""
    content = table_bytes(table, format_of(path, format))
    write_file(path, content)


def _as_text(table: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String)
    if not any(
        table.select(text.str.contains(_FORMULA).any()).rows()[0] if pl.String in table.dtypes else ()
    ):
        return table
    message = "In this CSV, ' precedes text that a spreadsheet would run. JSON and Parquet keep it as it is"
    warnings.warn(message, InputWarning, 3)
    return table.with_columns(
        pl.when(text.str.contains(_FORMULA)).then("'" + text).otherwise(text).name.keep()
    )


def _features(table: pl.DataFrame) -> dict[str, object]:
    if "lat" not in table:
        raise InputError("GeoJSON needs coordinates, which this table lacks. Choose another format")
    features = [
        {
            "type": "Feature",
            "geometry": None if lat is None else {"type": "Point", "coordinates": [lon, lat]},
            "properties": properties,
        }
        for lat, lon, properties in zip(
            table["lat"], table["lon"], table.drop("lat", "lon").to_dicts(), strict=True
        )
    ]
    return {"type": "FeatureCollection", "features": features}
