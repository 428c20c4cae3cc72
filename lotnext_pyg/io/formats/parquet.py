"""Parquet and GeoParquet files."""

import io
import json
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.formats.fields import wants_points
from lotnext_pyg.io.formats.points import projected
from lotnext_pyg.io.limits import read_bytes


def read_parquet(path: Path, chosen: Mapping[str, str]) -> pl.DataFrame:
    is_packed = path.suffix.lower() in (".zip", ".gz")
    with io.BytesIO(read_bytes(path, has_lines=False)) if is_packed else path.open("rb") as file:
        try:
            geo = json.loads(pl.read_parquet_metadata(file).get("geo", "{}"))
            file.seek(0)
            frame = pl.read_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None
    if geo and wants_points(frame.columns, chosen):
        main = geo["primary_column"]
        system = geo["columns"][main].get("crs")
        if isinstance(system, dict) and system.get("type") == "ProjectedCRS":
            raise projected(str(path), system.get("name", "projected"))
        frame = frame.drop(geo["columns"].keys() - {main})
    return frame
