"""Every file format and in-memory table as a frame of flat columns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.delimited import read_delimited

SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".gz", ".inter")


def read_file(
    path: Path, chosen: Mapping[str, str], keys: tuple[str, ...], encoding: str | None
) -> pl.DataFrame:
    if path.suffix.lower() not in (".parquet", ".pq"):
        return read_delimited(path, chosen, keys, encoding)
    try:
        return pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def read_frame(source: Any, chosen: Mapping[str, str]) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if type(source).__module__.startswith("pandas"):
        return pl.DataFrame(source)
    raise InputError(f"Expected a path, or a polars or pandas frame, not {type(source).__name__}")


def companion_places(path: Path) -> Path | None:
    item = path.with_suffix(".item")
    return item if path.suffix == ".inter" and item.is_file() else None
