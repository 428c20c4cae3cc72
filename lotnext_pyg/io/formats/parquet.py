"""Parquet and GeoParquet files."""

import base64
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from lotnext_pyg.errors import InputError, needs_extra
from lotnext_pyg.io.formats.fields import wants_points
from lotnext_pyg.io.formats.frames import as_polars
from lotnext_pyg.io.formats.points import projected
from lotnext_pyg.io.limits import read_bytes

_ODD_OFFSET = re.compile(rb"[+-]\d\d:(?:15|30|45)\0")  # polars panics on a zone like +05:30


def read_parquet(path: Path, chosen: Mapping[str, str]) -> pl.DataFrame:
    """The table in a Parquet or GeoParquet file."""
    is_packed = path.suffix.lower() in (".zip", ".gz")
    with io.BytesIO(read_bytes(path, has_lines=False)) if is_packed else path.open("rb") as file:
        try:
            metadata = pl.read_parquet_metadata(file)
            file.seek(0)
            if _ODD_OFFSET.search(base64.b64decode(metadata.get("ARROW:schema", ""))):
                with needs_extra("arrow"):
                    from pyarrow import parquet
                frame = as_polars(parquet.read_table(file), chosen)
            else:
                frame = pl.read_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None
    geo = json.loads(metadata.get("geo", "{}"))
    if geo and wants_points(frame.columns, chosen):
        main = geo["primary_column"]
        system = geo["columns"][main].get("crs")
        if isinstance(system, dict) and system.get("type") == "ProjectedCRS":
            raise projected(str(path), system.get("name", "projected"))
        frame = frame.drop(geo["columns"].keys() - {main})
    return frame
