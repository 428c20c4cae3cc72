"""Files, folders, globs and data frames as one frame whose columns are named by role."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import polars as pl

from lotnext_pyg.errors import InputError
from lotnext_pyg.io.columns import assign
from lotnext_pyg.io.delimited import LINE, SURPLUS, read_delimited
from lotnext_pyg.io.times import time_column

if TYPE_CHECKING:
    import pandas

Source = Union[str, os.PathLike[str], pl.DataFrame, pl.LazyFrame, "pandas.DataFrame"]
_TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".txt", ".gz", ".inter")


@dataclass(frozen=True)
class Cells:
    """Values as they were given, with each row's ``part`` (an index into ``places``) and ``line``."""

    frame: pl.DataFrame
    origin: str
    places: list[str]  # how to begin naming a row of each part
    time_name: str

    def row_name(self, index: int) -> str:
        """Where a row came from, as in ``visits.csv, line 7``."""
        return f"{self.places[self.frame['part'][index]]} {self.frame['line'][index]}"


def load(source: Source, chosen: Mapping[str, str], keys: tuple[str, ...], encoding: str | None) -> Cells:
    if isinstance(source, str | os.PathLike):
        origin = os.fspath(source)
        parts = {str(path): _read_file(path, chosen, keys, encoding) for path in _files(origin)}
    else:
        origin = "The table"
        parts = {origin: _frame(source)}
    frames: list[pl.DataFrame] = []
    places, time_names = [], set()
    for name, frame in parts.items():
        found = assign(
            [column for column in frame.columns if column not in (LINE, SURPLUS)], chosen, keys, name
        )
        columns = {role: pl.col(names[0]) for role, names in found.items()}
        if "time" in keys:
            columns["time"], time_name = time_column(frame, found["time"], name)
            time_names.add(time_name)
        if SURPLUS in frame:
            columns["surplus"] = pl.col(SURPLUS)
        line = pl.col(LINE) if LINE in frame else pl.int_range(1, pl.len() + 1, dtype=pl.UInt32)
        frames.append(
            frame.with_columns(line.alias(LINE)).select(**columns, line=LINE).with_columns(part=len(frames))
        )
        places.append(f"{name}, {'line' if LINE in frame else 'row'}")
    if len(time_names) > 1 or len({frame.schema.get("time") for frame in frames}) > 1:
        raise InputError(f"The files of {origin} differ in their time column. Read them one by one")
    frame = pl.concat(frames, how="diagonal_relaxed")
    if frame.is_empty():
        raise InputError(f"{origin} is empty: it has no rows")
    return Cells(frame, origin, places, "".join(time_names))


def _files(name: str) -> list[Path]:
    path = Path(name)
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if not any(part[0] in "._" for part in file.relative_to(path).parts)
        ]
        if files := sorted(
            file for file in found if file.is_file() and file.suffix.lower() in _TABLE_SUFFIXES
        ):
            return files
        raise InputError(f"The folder {name} has no file ending in {', '.join(_TABLE_SUFFIXES)}")
    if files := sorted(file for file in map(Path, glob(name, recursive=True)) if file.is_file()):  # noqa: PTH207
        return files
    raise InputError(f"{name} is not a regular file" if path.exists() else f"{name} does not exist")


def _read_file(
    path: Path, chosen: Mapping[str, str], keys: tuple[str, ...], encoding: str | None
) -> pl.DataFrame:
    if path.suffix.lower() not in (".parquet", ".pq"):
        return read_delimited(path, chosen, keys, encoding)
    try:
        return pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _frame(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if type(source).__module__.startswith("pandas"):
        return pl.DataFrame(source)
    raise InputError(f"Expected a path, or a polars or pandas frame, not {type(source).__name__}")
